"""What the engine is told about a node that is to go, and what it can say about one that has."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.provider import Notice
from tests.support.world import World, failing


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


def test_a_node_that_has_left_the_engine_for_good_is_terminated_at_once(world):
    world.cloud.machines["i-1"].silent = True
    world.run_for(30)
    assert world.cloud.terminated == []
    world.engine_reports(departed=frozenset({"i-1", "someone-elses"}))
    world.tick()
    assert world.cloud.terminated == ["i-1"]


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
