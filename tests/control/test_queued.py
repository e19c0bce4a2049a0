"""Nodes that wait in a batch queue."""

from dataclasses import replace

import pytest

from autoscaler.api.status import describe_status
from autoscaler.control.ports.provider import Phase
from tests.support.fakes import FakeCloud
from tests.support.world import World, types

DAY = 86_400


class Queue(FakeCloud):
    has_queue = True

    def __init__(self, clock):
        super().__init__(clock)
        self.held = set()

    def create(self, order):
        machine = super().create(order)
        machine.joins = False
        self.held.add(machine.id)
        return machine

    def start(self, joins=True):
        for machine in map(self.machines.get, self.held):
            machine.joins, machine.launched_at = joins, self.clock.now()
        self.held.clear()

    def _instance(self, machine):
        instance = super()._instance(machine)
        is_queued = machine.id in self.held and self.is_up(machine)
        return replace(instance, phase=Phase.PENDING, queued=True) if is_queued else instance


def site(catalogue=None, **settings):
    return World(catalogue, cloud_class=Queue, interval=60, join_timeout=600, **settings)


@pytest.mark.parametrize("engine", [True, False])
def test_a_job_keeps_its_place_however_long_it_waits(engine):
    world = site(engine=engine)
    world.request(2, CPU=4)
    world.run_to(DAY / 8)
    world.restart()
    world.run_to(DAY / 4)
    world.cloud.start()
    world.run_for(300)
    assert (world.cloud.launched, world.cloud.terminated) == (["s", "s"], [])
    assert [node.state for node in world.loop.view.nodes] == ["ready", "ready"]


def test_the_join_timeout_counts_from_the_jobs_start():
    world = site()
    world.submit(CPU=4)
    world.run_to(3600)
    world.cloud.start(joins=False)
    world.run_for(480)
    assert world.cloud.terminated == []
    world.run_for(180)
    assert world.cloud.terminated == ["i-1"]


def test_jobs_that_nothing_needs_are_cancelled_after_the_idle_timeout_the_youngest_first():
    world = site()
    world.submit(CPU=4)
    world.run_to(120)
    world.submit(2, CPU=4)
    world.run_to(3600)
    del world.engine.pending[1:]
    world.run_for(180)
    assert world.cloud.terminated == []
    world.run_for(180)
    assert sorted(world.cloud.terminated) == ["i-2", "i-3"]
    assert not world.loop.view.failures


def test_work_that_comes_back_in_time_finds_its_job_still_queued():
    world = site()
    for _ in range(5):
        world.submit(CPU=4)
        world.run_for(120)
        world.engine.pending.clear()
        world.run_for(120)
    assert (world.cloud.launched, world.cloud.terminated) == (["s"], [])


def test_a_minimum_keeps_its_jobs():
    world = site(types(s={"min_workers": 2}))
    world.submit(3, CPU=4)
    world.run_to(600)
    world.engine.pending.clear()
    world.run_to(3600)
    assert (len(world.cloud.launched), world.cloud.terminated) == (3, ["i-3"])


def test_a_lowered_limit_cancels_queued_jobs_at_once():
    world = site()
    world.submit(3, CPU=4)
    world.run_to(600)
    world.edit(max_workers=1)
    world.run_for(120)
    assert sorted(world.cloud.terminated) == ["i-2", "i-3"]


def test_status_says_that_a_job_is_in_the_queue():
    world = site()
    world.submit(CPU=4)
    world.run_to(3600)
    status = describe_status(world.loop)
    assert status["nodes"][0]["why_up"] == "in the queue for 1h; once it starts, it has 10m to join"
    assert status["waiting"][0]["reasons"] == [{"count": 1, "reason": "s nodes are in the queue"}]


class TestQueueTimeout:
    def site(self, **settings):
        world = site(types("l", s={"queue_timeout": 600}), **settings)
        create = world.cloud.create
        world.cloud.create = lambda order: (
            create(order) if order.type_name == "s" else FakeCloud.create(world.cloud, order)
        )
        return world

    def test_the_next_type_is_bought_once_and_the_job_is_cancelled(self):
        world = self.site()
        world.submit(CPU=4)
        world.run_to(540)
        assert world.cloud.launched == ["s"]
        world.run_to(3600)
        assert (world.cloud.launched, world.cloud.terminated, world.engine.pending) == (["s", "l"], ["i-1"], [])

    def test_the_queue_is_tried_again_for_later_work(self):
        world = self.site()
        world.submit(CPU=4, duration=10)
        world.run_to(1800)
        world.submit(CPU=4)
        world.tick()
        assert world.cloud.launched == ["s", "l", "s"]

    def test_at_a_limit_the_job_gives_up_its_slot(self):
        world = self.site(max_workers=1, engine=False)
        world.request(1, CPU=4)
        world.run_to(1200)
        assert (world.cloud.launched, world.alive()) == (["s", "l"], ["l"])

    @pytest.mark.parametrize("obstacle", [{"max_hourly_cost": 0.5}, {"catalogue": types(s={"queue_timeout": 600})}])
    def test_with_nothing_else_to_buy_the_job_keeps_its_place(self, obstacle):
        world = self.site()
        world.edit(**obstacle)
        world.submit(CPU=4)
        world.run_to(3600)
        assert (world.cloud.launched, world.cloud.terminated) == (["s"], [])
