"""What is terminated, and what is not."""

import pytest

from autoscaler.control.ports.engine import Drain
from autoscaler.control.ports.provider import Notice
from tests.support.fakes import Task
from tests.support.world import World, failing, shape, types


def idle_since_100(count=1, **settings):
    world = World(**settings)
    world.submit(count, CPU=4, duration=40)
    world.run_to(100)
    return world


def test_an_idle_node_goes_on_time_while_another_stays_busy():
    world = World(types("s", "g1"))
    world.submit(CPU=4, GPU=1, duration=40)
    world.submit(CPU=4, duration=40)
    world.run_to(95)
    world.run_to(395, each=lambda: world.submit(GPU=1, duration=5))
    assert world.alive() == ["g1", "s"]
    world.tick()
    assert world.alive() == ["g1"]


def test_a_thin_but_busy_node_is_left_as_it_is():
    world = World()
    world.submit(CPU=1)
    world.run_to(3660)
    assert (world.cloud.launched, world.engine.drain_calls) == (["s"], [])


def test_a_task_that_lands_just_before_the_drain_keeps_its_node():
    world = idle_since_100()

    def task_lands(call, moment):
        if call == "drain":
            world.cloud.machines["i-1"].tasks.append(Task(shape(CPU=1), 10**6))

    world.engine.fault = task_lands
    world.run_to(2000)
    assert (world.engine.drain_calls, world.cloud.terminated) == (["i-1"], [])
    assert "refused" in world.log("keep")[0]


def test_a_node_that_vanishes_during_its_drain_does_not_stop_the_loop():
    world = idle_since_100(3)

    def vanish(call, moment):
        if call == "drain" and world.engine.drain_calls[-1] == "i-2":
            world.cloud.reclaim("i-2", notice=0)
            raise KeyError("i-2")

    world.engine.fault = vanish
    world.run_to(420)
    assert (world.alive(), world.loop.view.nodes) == ([], ())


def test_a_drain_with_no_answer_is_called_off():
    world = idle_since_100(drain_timeout=60)
    world.engine.drain = lambda node_id: Drain.PENDING
    world.run_to(470)
    assert [node.state for node in world.loop.view.nodes] == ["ready"]
    assert "no answer" in world.log("keep")[0]


def test_a_silent_engine_terminates_nothing_and_the_log_says_what_that_costs():
    world = idle_since_100(2)
    world.engine.fault = failing("observe")
    world.run_to(3000)
    assert world.alive() == ["s", "s"]
    assert "$0.40/h to keep 2 nodes" in world.loop.health_problems()[0]
    assert len(world.log("engine")) == 4
    world.engine.fault = failing()
    world.run_to(3295)
    assert (world.alive(), world.loop.health_problems()) == (["s", "s"], [])
    world.run_to(3310)
    assert world.alive() == []


def test_max_blind_time_ends_the_fleet_and_buys_no_other():
    world = idle_since_100(catalogue=types(s={"min_workers": 1}), max_blind_time="30m", interval=20)
    world.engine.fault = failing("observe")
    world.run_to(1900)
    assert world.alive() == ["s"]
    world.run_to(4000)
    assert (world.alive(), world.cloud.launched) == ([], ["s"])


def test_a_provider_that_cannot_list_shrinks_nothing():
    world = idle_since_100()
    world.cloud.fault = failing("list")
    world.run_to(2000)
    assert (world.alive(), len(world.loop.view.nodes)) == (["s"], 1)
    world.cloud.fault = failing()
    world.tick()
    assert world.alive() == []


def test_a_failed_termination_is_tried_again_and_reported():
    world = idle_since_100()
    world.cloud.fault = failing("terminate")
    world.run_to(2000)
    assert world.loop.view.hourly_cost == pytest.approx(0.2)
    assert (len(world.log("terminate-failed")), len(world.log("stuck"))) == (1, 1)
    world.cloud.fault = failing()
    world.run_for(20)
    assert world.alive() == []


def test_a_node_that_stops_answering_is_terminated_at_its_deadline_and_replaced():
    world = World(types(s={"min_workers": 1}))
    world.run_to(495)
    world.cloud.machines["i-1"].silent = True
    world.run_to(795)
    assert (world.cloud.terminated, len(world.cloud.launched)) == ([], 1)
    world.run_to(810)
    assert (world.cloud.terminated, world.alive()) == (["i-1"], ["s"])


def test_a_paused_loop_does_only_what_it_is_told():
    world = idle_since_100(2)
    world.loop.overrides.set_paused(True)
    world.loop.overrides.change_drains(add=frozenset({"i-2"}))
    world.restart()
    world.request(40, CPU=1)
    world.run_to(1000)
    assert (world.cloud.terminated, len(world.cloud.launched)) == (["i-2"], 2)
    world.loop.overrides.set_paused(False)
    world.tick()
    assert len(world.alive()) == 10


def test_a_dry_run_says_what_it_would_do_once_and_does_nothing():
    world = idle_since_100(catalogue=types("s", "g1"))
    world.restart(dry_run=True)
    world.submit(GPU=1)
    world.cloud.pending_notices = notices = [Notice("i-9", "for the real loop")]
    world.run_to(2000)
    assert world.cloud.pending_notices == notices
    said = [line.split(" at ")[0].split(":")[0] for line in world.log("dry-run")]
    assert said == ["would launch 1 x g1", "would drain i-1 (s)"]
    assert (world.cloud.launched, world.engine.drain_calls) == (["s"], [])
