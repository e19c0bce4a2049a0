"""What the engine is told about a node that is to go, and what it can say about one that has."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.engine import Drain
from autoscaler.control.ports.provider import Notice, Phase
from tests.support.world import HangingCalls, World, failing, once, types


@pytest.fixture
def world():
    world = World()
    world.submit(CPU=4)
    world.run_to(200)
    world.told = []
    world.engine.cordon = lambda node_id: world.told.append((node_id, None))
    world.engine.evacuate = lambda node_id, deadline: world.told.append((node_id, deadline))
    return world


def test_a_warning_passes_its_deadline_on_also_after_a_drain_and_a_restart(world):
    world.overrides.change_drains(add=frozenset({"i-1"}))
    world.run_for(10)
    world.cloud.pending_notices = [Notice("i-1", "taken back", deadline=333)]
    world.run_for(10)
    world.restart()
    world.run_for(10)
    assert world.told == [("i-1", None), ("i-1", 333), ("i-1", 333)]


def test_so_does_one_that_comes_while_the_cordon_is_under_way(world):
    world.restart(calls := HangingCalls())
    world.tick()
    calls.hanging = {"cordon"}
    world.overrides.change_drains(add={"i-1"})
    world.tick()
    world.cloud.pending_notices = [Notice("i-1", "taken back", deadline=333)]
    world.tick()
    calls.hanging = set()
    calls.let_go()
    world.tick()
    assert world.told == [("i-1", None), ("i-1", 333)]


def test_a_warning_that_comes_before_its_instance_is_known_is_kept():
    world = World(types(s={"min_workers": 1}))
    world.cloud.fault = once(TimeoutError(), ("launch", "after"))
    world.tick()
    world.cloud.pending_notices, world.cloud.fault = [Notice("i-1", "taken back")], failing("list")
    world.run_for(10)
    world.cloud.fault = failing()
    world.tick()
    assert world.log("retire") == ["cordon i-1 (s): taken back"]


def test_warnings_that_cannot_be_read_are_reported(world):
    world.cloud.notices = lambda: 1 / 0
    world.run_for(10)
    assert len(world.log("notices")) == 1


def test_a_silent_node_is_drained_and_never_evicted(world):
    evicted, world.cloud.machines["i-1"].silent = [], True
    world.engine.evict = evicted.append
    world.edit(silence_timeout=20)
    world.run_for(30)
    assert (evicted, world.cloud.terminated) == ([], ["i-1"])


def test_a_warning_with_no_deadline_cordons(world):
    world.cloud.pending_notices = [Notice("i-1", "taken back")]
    world.run_for(10)
    assert world.told == [("i-1", None)]


def test_a_wall_time_passes_its_end_on(world):
    listed = world.cloud.list
    world.cloud.list = lambda: [replace(each, leave_by=300, ends_at=900) for each in listed()[:1]] + listed()[1:]
    world.run_to(290)
    assert world.told == []
    world.run_to(310)
    assert world.told == [("i-1", 900)]
    world.restart()
    world.run_for(20)
    assert world.told == [("i-1", 900)] * 2


def test_a_node_that_has_left_the_engine_for_good_is_terminated_at_once(world):
    world.cloud.machines["i-1"].silent = True
    world.run_for(30)
    assert world.cloud.terminated == []
    world.engine_reports(departed=frozenset({"i-1", "someone-elses"}))
    world.tick()
    assert world.cloud.terminated == ["i-1"]


def test_one_that_is_also_broken_or_already_draining_is_removed_once(world):
    world.submit(CPU=4)
    world.run_for(70)
    world.engine.drain = lambda node_id: Drain.PENDING
    world.listed_as(phase=Phase.BROKEN)
    world.tick()
    world.engine_reports(members=(), departed=frozenset({"i-1", "i-2"}))
    world.run_for(10)
    assert (world.cloud.terminated, world.log("drain")) == (["i-1"], ["drain i-2 (s): its worker has exited"])


def test_a_node_that_is_a_member_again_has_not_left(world):
    world.engine_reports(departed=frozenset({"i-1"}))
    world.run_for(30)
    assert world.engine.drain_calls == []


def test_a_cordon_that_the_engine_cannot_undo_is_not_called_off(world):
    world.engine.can_uncordon = False
    world.restart()
    world.overrides.change_drains(add=frozenset({"i-1"}))
    world.run_for(10)
    world.overrides.change_drains(remove=frozenset({"i-1"}))
    world.run_for(10)
    assert world.loop.view.nodes[0].leaving and world.log("keep") == []


def test_a_node_that_takes_work_while_terminating_it_fails_is_kept():
    world = World(idle_timeout=30)
    world.submit(duration=10, CPU=4)
    world.cloud.fault = failing("terminate")
    world.run_to(200)
    assert [node.state for node in world.loop.view.nodes] == ["terminating"]
    world.restart()
    world.cloud.machines["i-1"].drained = False
    world.submit(duration=600, CPU=4)
    world.run_for(10)
    world.cloud.fault = failing()
    world.run_for(700)
    assert (world.engine.finished, world.engine.interrupted, world.cloud.terminated[-1]) == (2, 0, "i-1")


@pytest.mark.parametrize(
    ("member", "is_accepted"),
    [({"busy": False}, False), ({"busy": True, "movable": True}, False), ({"busy": True}, True)],
)
def test_but_not_if_no_work_is_at_stake_or_the_provider_has_accepted_the_call(member, is_accepted):
    world = World(idle_timeout=0, interval=20)
    world.submit(duration=10, CPU=4)
    world.engine.drain, world.cloud.terminate = lambda node_id: Drain.DONE, lambda ids: is_accepted or 1 / 0
    world.run_to(100)
    world.members_are(**member)
    world.cloud.terminate = lambda ids: 1 / 0
    world.run_for(200)
    assert (world.states(), world.log("keep")) == (["terminating"], [])


def test_nor_on_an_observation_from_before_the_drain_was_done():
    world = World(interval=20)
    world.submit(CPU=4, duration=60)
    world.run_to(100)
    world.overrides.change_drains(add={"i-1"})
    world.cloud.fault, world.engine.drain = failing("terminate"), lambda node_id: Drain.PENDING
    world.run_to(140)
    world.members_are(busy=True)
    world.engine.drain = lambda node_id: Drain.DONE
    world.tick()
    world.loop.tick(poll=False)
    assert (world.states(), world.log("keep")) == (["terminating"], [])


def test_work_that_is_marked_movable_is_waited_for_when_a_person_drains_its_node(world):
    world.members_are(movable=True)
    world.overrides.change_drains(add={"i-1"})
    world.run_for(20)
    assert world.engine.drain_calls == []


def test_a_silent_node_whose_drain_is_refused_stays_and_is_a_problem(world):
    world.edit(silence_timeout=20)
    world.engine_reports(members=())
    world.run_for(40)
    assert (world.cloud.terminated, "may hold work" in world.problems()) == ([], True)


def test_a_node_that_the_engine_has_lost_is_a_problem_before_it_is_replaced(world):
    world.cloud.machines["i-1"].silent = True
    world.run_for(30)
    assert world.problems() == ""
    world.run_for(60)
    assert "no longer lists a node, which goes at silence_timeout: i-1 (s)" in world.problems()


@pytest.mark.parametrize("fault", [failing("launch"), failing()])
def test_under_a_lowered_limit_no_working_node_goes_for_one_that_is_on_its_way(fault):
    world = World(engine=False)
    world.request(2, CPU=4)
    world.run_to(400)
    world.cloud.fault = fault
    world.request(4, CPU=4)
    world.tick()
    world.edit(max_workers=2)
    world.run_for(400)
    assert [each.id for each in world.cloud.alive()] == ["i-1", "i-2"] and len(world.loop.view.nodes) == 2


def test_a_node_near_its_wall_time_is_not_left_for_the_provider_to_end():
    world = World(idle_timeout=3600)
    world.submit(CPU=4, duration=10)
    world.run_to(200)
    world.listed_as(leave_by=200, ends_at=300)
    world.run_to(230)
    assert world.cloud.terminated == ["i-1"]
    assert [event.kind for event in world.ledger.events(100) if event.warning] == ["retire"]


class TestAnEngineThatRefusesEveryDrain:
    @pytest.fixture
    def world(self):
        world = World(idle_timeout=120, interval=20)
        world.submit(CPU=4, duration=10)
        world.engine.drain = lambda node_id: Drain.REFUSED
        world.run_to(1500)
        assert world.problems() == ""
        return world

    def test_a_node_that_is_reported_idle_all_the_while_is_a_problem_until_it_goes(self, world):
        world.run_to(2400)
        assert "i-1 (s) is reported idle, but the engine has refused to drain it for 30m" in world.problems()
        world.run_for(600, each=lambda: world.problems() or pytest.fail("the problem comes and goes"))
        del world.engine.drain
        world.run_for(200)
        assert (world.alive(), world.problems()) == ([], "")

    def test_work_on_the_node_starts_the_count_again(self, world):
        world.submit(CPU=4, duration=100)
        world.run_to(3300)
        assert (world.alive(), world.problems()) == (["s"], "")


def test_under_a_lowered_limit_another_node_goes_in_place_of_a_protected_one():
    world = World(types("s", "g1"), idle_timeout=3600)
    world.submit(CPU=4, duration=10)
    world.submit(GPU=1, CPU=4, duration=10)
    world.run_to(200)
    (expensive,) = [node.id for node in world.loop.view.nodes if node.type_name == "g1"]
    world.overrides.change_protected(add={expensive})
    world.edit(max_workers=1)
    world.run_for(60)
    assert world.alive() == ["g1"]


def test_a_cordon_that_fails_is_no_problem_once_its_node_has_gone():
    world = World()
    world.submit(CPU=4, duration=300)
    world.run_to(100)
    world.engine.cordon = lambda node_id: 1 / 0
    world.overrides.change_drains(add={"i-1"})
    world.run_for(20)
    assert "a cordon could not be set" in world.problems()
    world.run_for(400)
    assert (world.alive(), world.problems()) == ([], "")


def test_a_drain_that_failed_is_no_problem_once_the_engine_has_agreed():
    world = World(idle_timeout=60)
    world.submit(CPU=4, duration=10)
    world.cloud.shutdown, world.engine.fault = 300, failing("drain")
    world.run_to(200)
    assert "a drain failed" in world.problems()
    world.engine.fault = failing()
    world.run_for(20)
    assert (world.states(), world.problems()) == (["terminating"], "")
