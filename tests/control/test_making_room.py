"""Work that a limit holds back does not wait for nodes that nothing needs."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.engine import Drain
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand
from tests.support.world import World, shape, types


def at_the_limit(catalogue=None, nodes=2, **settings):
    world = World(catalogue or types("s", "g1"), idle_timeout=3600, **settings)
    world.submit(nodes, duration=10, CPU=4)
    world.run_to(200)
    assert world.alive() == ["s"] * nodes
    return world


def storing(world, can_hand_over=True):
    """Every node of type s is busy with results, which only `evict` moves."""
    observe, drain, evicted = world.engine.observe, world.engine.drain, []

    def with_results():
        seen = observe()
        holders = [each for each in seen.members if "GPU" not in each.total]
        movable = can_hand_over and len(holders) > 1
        members = [replace(m, busy=True, can_hand_over=movable) if m in holders else m for m in seen.members]
        return replace(seen, members=tuple(members))

    world.engine.observe, world.engine.drain = with_results, lambda node_id: Drain.REFUSED
    world.engine.evict = lambda node_id: evicted.append(node_id) or drain(node_id)
    return evicted


@pytest.mark.parametrize("limit", [{"max_workers": 3}, {"max_hourly_cost": 1.45}])
def test_only_as_many_idle_nodes_go_as_the_work_needs(limit):
    world = at_the_limit(nodes=3, **limit)
    world.cloud.shutdown = 60
    world.submit(GPU=1)
    world.run_for(200)
    assert (world.alive(), world.engine.pending) == (["g1", "s", "s"], [])
    assert "to make room for pending 1 x {GPU 1}" in world.log("drain")[0]


@pytest.mark.parametrize(
    "catalogue", [types("s", g1={"max_workers": 0}), types("g1", s={"min_workers": 2}), types("s", g1={"price": 9})]
)
def test_no_node_goes_where_that_would_not_help(catalogue):
    world = at_the_limit(catalogue, max_workers=2, max_hourly_cost=5)
    world.submit(GPU=1)
    world.run_for(600)
    assert world.cloud.terminated == []


def test_a_raised_limit_is_weighed_again():
    world = at_the_limit(types("s", g1={"max_workers": 0}), max_workers=2)
    world.submit(GPU=1)
    world.run_for(60)
    world.edit(types("s", "g1"))
    world.run_for(30)
    assert world.alive() == ["g1", "s"]


def test_nodes_under_a_request_stay():
    world = at_the_limit(max_workers=2)
    world.request(2, CPU=4)
    world.submit(GPU=1)
    world.run_for(600)
    assert world.cloud.terminated == []


def test_headroom_is_no_reason():
    world = at_the_limit(max_workers=2)
    world.edit(headroom=[{"resources": {"GPU": 1}}])
    world.run_for(600)
    assert world.cloud.terminated == []


def test_with_no_engine_the_idle_timeout_is_kept_as_work_may_still_run():
    world = World(types("s", "g1"), engine=False, max_workers=1, idle_timeout=3600)
    world.request(1, CPU=4)
    world.run_to(200)
    world.request(1, GPU=1)
    world.run_for(600)
    assert world.cloud.terminated == []


def test_one_node_hands_over_its_results_and_the_last_keeps_them():
    world = at_the_limit(max_workers=2)
    evicted = storing(world)
    world.submit(2, GPU=1)
    world.run_for(300)
    assert (world.alive(), len(evicted)) == (["g1", "s"], 1)


def test_a_node_with_results_is_not_exchanged_for_its_like():
    world = at_the_limit(max_workers=2)
    evicted, observe = storing(world), world.engine.observe
    world.engine.observe = lambda: replace(
        observe(), members=tuple(replace(each, free=Resources()) for each in observe().members)
    )
    world.engine.extra_demand = [Demand(shape(CPU=1), 1)]
    world.run_for(300)
    assert evicted == []


def test_results_that_cannot_be_moved_keep_their_nodes():
    world = at_the_limit(max_workers=2)
    evicted = storing(world, can_hand_over=False)
    world.submit(GPU=1)
    world.run_for(300)
    assert (world.alive(), evicted) == (["s", "s"], [])


def test_after_a_refusal_another_node_is_asked():
    world = at_the_limit(max_workers=2)
    drain, asked = world.engine.drain, []

    def refuse_the_first(node_id):
        asked.append(node_id)
        return Drain.REFUSED if node_id == asked[0] else drain(node_id)

    world.engine.drain = refuse_the_first
    world.submit(GPU=1)
    world.run_for(30)
    assert world.alive() == ["g1", "s"]


def test_a_protected_node_is_passed_over_for_another():
    world = at_the_limit(max_workers=2, interval=20)
    world.overrides.change_protected(add={"i-2"})
    world.submit(GPU=1)
    world.run_for(60)
    assert (world.cloud.terminated, world.loop.view.decision.deferred) == (["i-1"], {})


def test_idle_nodes_go_together_and_are_not_evicted():
    world, evicted = at_the_limit(max_workers=2, interval=20), []
    world.engine.evict = evicted.append
    world.submit(2, GPU=1)
    world.tick()
    assert (len(world.cloud.terminated), evicted) == (2, [])


def test_no_node_hands_over_its_results_while_another_does():
    world = at_the_limit(nodes=3, max_workers=3, interval=20)
    storing(world)
    world.engine.evict = lambda node_id: Drain.PENDING
    world.submit(2, GPU=1)
    world.run_for(60)
    assert sorted(world.states()) == ["draining", "ready", "ready"]


def test_a_node_that_lacks_a_new_resource_of_its_type_gives_way_under_that_types_limit():
    world = at_the_limit(types(s={"max_workers": 2}), interval=20)
    world.edit(types(s={"max_workers": 2, "resources": {"CPU": 4, "GPU": 1}}))
    world.submit(GPU=1)
    world.run_for(140)
    assert (len(world.cloud.terminated), world.engine.pending) == (1, [])


def test_no_node_goes_early_for_headroom():
    world = at_the_limit(max_workers=2)
    world.edit(headroom=[{"resources": {"GPU": 1}}])
    world.submit(CPU=999)
    world.run_for(600)
    assert world.cloud.terminated == []
