"""What the engine is told about a node that is to go, and what it can say about one that has."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.provider import Notice
from tests.support.world import World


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
