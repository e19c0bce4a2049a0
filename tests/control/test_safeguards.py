"""Guards that an ordinary run never meets."""

import re

import pytest

from autoscaler.control.ports.engine import Drain
from autoscaler.control.ports.provider import TRIAL_OWNER, Misconfigured
from tests.support.world import HangingCalls, World, failing, once, types


def test_an_idle_node_is_drained_and_not_evicted():
    world, evicted = World(), []
    world.engine.evict = lambda node_id: evicted.append(node_id) or Drain.DONE
    world.submit(CPU=4, duration=10)
    world.run_to(500)
    assert (evicted, world.engine.drain_calls) == ([], ["i-1"])


def test_while_nobody_reports_missing_members_prove_nothing():
    world = World()
    world.submit(CPU=4)
    world.run_to(100)
    world.engine_reports(members=(), unheard=True)
    world.run_to(3000)
    assert (world.engine.drain_calls, world.alive()) == ([], ["s"])
    assert "nothing has reported" in world.problems()


def test_but_a_first_node_that_never_reports_still_goes_at_its_deadline():
    world = World(interval=60)
    world.engine_reports(members=(), unheard=True)
    world.request(1, CPU=4)
    world.run_to(660)
    assert world.cloud.terminated == ["i-1"]


def test_adopting_takes_what_is_there_at_the_start_and_nothing_later():
    world = World(types(s={"min_workers": 1}))
    world.restart(adopt=True)
    world.run_to(100)
    stranger = world.stranger()
    world.run_to(3000)
    assert stranger in world.cloud.alive()
    assert [node.id for node in world.loop.view.nodes] == ["i-1"]


def test_the_node_of_a_trial_is_neither_adopted_nor_in_the_way():
    world = World(types(s={"min_workers": 1}))
    trial = world.stranger(TRIAL_OWNER)
    world.restart(adopt=True)
    world.run_to(1700)
    assert (len(world.loop.view.nodes), world.problems()) == (1, "")
    world.run_to(3000)
    assert trial in world.cloud.alive() and re.search(
        f"`autoscaler trial` has run for 30m.*{trial.id}", world.problems()
    )
    world.cloud.terminate([trial.id])
    world.tick()
    assert world.problems() == ""


def test_nothing_is_launched_before_the_first_listing():
    world = World(types(s={"min_workers": 1}))
    world.cloud.fault = failing("list")
    world.run_to(1000)
    assert world.cloud.orders == []


def test_a_drain_under_way_waits_while_the_engine_is_silent():
    world = World()
    world.engine.drain = lambda node_id: Drain.PENDING
    world.submit(CPU=4, duration=10)
    world.run_to(400)
    assert [node.state for node in world.loop.view.nodes] == ["draining"]
    del world.engine.drain
    world.engine.fault = failing("observe")
    world.run_to(3000)
    assert (world.engine.drain_calls, world.states(), world.log("keep")) == ([], ["draining"], [])


def test_a_refused_replay_does_not_disprove_the_first_call():
    world = World(max_workers=1)
    world.cloud.visible_after, world.cloud.fault = 55, once(TimeoutError(), ("launch", "after"))
    world.submit(CPU=4)
    world.tick()
    world.cloud.fault = once(Misconfigured("AuthFailure"), ("launch", "before"))
    counted = []
    world.run_to(100, each=lambda: counted.append(len(world.loop.view.nodes)))
    assert (set(counted), world.cloud.fault.fired) == ({1}, True)


def test_an_order_that_is_found_in_part_counts_in_full_until_the_rest_would_show():
    world = World(max_workers=2)
    world.cloud.fault = once(TimeoutError(), ("launch", "after"))
    world.submit(2, CPU=4)
    world.tick()
    world.cloud.machines["i-2"].launched_at += 50
    world.run_to(300)
    assert (world.cloud.launched, len(world.cloud.orders), world.log("adopt")) == (["s", "s"], 1, [])


def test_a_successor_is_not_bought_past_the_cost_limit():
    world = World(types(s={"min_workers": 1}), max_hourly_cost=0.39)
    world.run_to(100)
    world.edit(types(s={"min_workers": 1, "node_config": {"ImageId": "new"}}))
    world.run_to(1000)
    assert world.cloud.launched == ["s"]
    assert "max_hourly_cost" in world.log("rollout")[-1]


def test_several_successors_together_stay_within_the_limit():
    world, sizes = World(types(s={"min_workers": 4}), max_workers=5, interval=20), []
    world.run_to(100)
    world.edit(types(s={"min_workers": 4, "node_config": {"ImageId": "new"}}))
    world.run_to(700, each=lambda: sizes.append(len(world.alive())))
    assert (max(sizes), len(world.cloud.terminated)) == (5, 4)


@pytest.mark.parametrize(("drained", "old_one_leaves_for"), [("i-1", "manual"), ("i-2", None)])
def test_a_successor_takes_over_only_if_neither_node_has_been_told_to_go(drained, old_one_leaves_for):
    world = World(types(s={"min_workers": 1}), interval=20)
    world.run_to(100)
    world.edit(types(s={"min_workers": 1, "node_config": {"ImageId": "new"}}))
    world.run_for(40)
    world.submit(2, CPU=4)
    world.engine.schedule()
    world.overrides.change_drains(add={drained})
    world.run_for(20)
    old = world.loop.view.nodes[0]
    assert (old.id, old.leaving and old.leaving.reason) == ("i-1", old_one_leaves_for)


def test_max_blind_time_passes_over_a_node_that_has_no_instance_yet():
    world = World(types(s={"min_workers": 1}), max_blind_time=60, interval=20)
    world.run_to(100)
    world.engine.fault, world.cloud.fault = failing("observe"), failing("launch")
    world.request(2, CPU=4)
    world.run_for(100)
    assert (world.cloud.terminated, world.states()) == (["i-1"], ["requested"])


@pytest.mark.parametrize(
    ("bounds", "ordered"),
    [
        ({"LARGEST_ORDER": 2, "_MOST_ORDERS_OF_A_TYPE": 1}, [2, 2, 1, 1]),
        ({"LARGEST_ORDER": 2, "MOST_OPEN_ORDERS": 3}, [2, 2, 1]),
        ({"limits.MAX_NODES": 4}, [3, 1]),
    ],
)
def test_orders_are_bounded_in_size_in_number_and_by_the_most_nodes_that_a_loop_handles(bounds, ordered, monkeypatch):
    world = World(types(s={"min_workers": 3}, l={"min_workers": 3}))
    for name, value in bounds.items():
        monkeypatch.setattr(f"autoscaler.control.decide.provisioning.{name}", value)
    world.restart(calls := HangingCalls({"launch"}))
    world.run_for(10)
    calls.let_go()
    assert sorted((order.count for order in world.cloud.orders), reverse=True) == ordered


def test_a_types_own_join_timeout_counts():
    world = World(types(s={"min_workers": 1, "join_timeout": 900}), interval=60)
    world.cloud.boot = 800
    world.run_to(1000)
    assert (world.cloud.launched, world.states()) == (["s"], ["ready"])


def test_the_drain_timeout_does_not_run_while_a_cordoned_node_finishes_its_work():
    world = World(interval=20, drain_timeout=60)
    world.submit(CPU=4)
    world.run_to(100)
    world.overrides.change_drains(add={"i-1"})
    world.run_for(100)
    assert (world.log("keep"), world.cloud.machines["i-1"].cordoned) == ([], True)
