import random
from dataclasses import replace

import pytest

from autoscaler.control.decide import decide, savings
from autoscaler.control.records import Reason
from autoscaler.model.catalogue import Market
from autoscaler.model.demand import Request, Shape
from autoscaler.model.labels import Selector
from autoscaler.sim.cloud import Conditions, StockLimit
from autoscaler.sim.outcome import outcome_of
from tests.sim.rig import prepared, rentals, task
from tests.support.world import World, failing, shape, types

THIN = {
    "c": {"resources": {"CPU": 4, "memory": "8GiB"}, "price": 0.154},
    "m": {"resources": {"CPU": 4, "memory": "16GiB"}, "price": 0.173},
}
ON = {"enabled": True}


class Watched:
    """A replay, with every saving that it reported, and the most nodes that were being emptied at once."""

    def __init__(self, *arguments, **settings):
        self.replay = prepared(*arguments, **settings)
        self.replay.loop.reports_savings = True
        self.savings, self.most_emptied, self.successors = [], 0, set()
        self.replay.run(self._look)
        self.outcome, self.nodes = outcome_of(self.replay), rentals(self.replay)

    def _look(self):
        view = self.replay.loop.view
        self.savings += view.decision.memory.savings
        self.successors.update(node.id for node in view.nodes if node.replaces)
        self.most_emptied = max(self.most_emptied, sum(node.leaves_for(Reason.CONSOLIDATION) for node in view.nodes))


def two_thin_nodes(movable):
    return [task(at, 3600, movable, CPU=2, memory="7GiB") for at in (0, 100)]


@pytest.mark.parametrize(
    ("movable", "settings"),
    [
        (True, {}),
        (False, {"consolidation": ON}),
        (True, {"consolidation": {**ON, "max_nodes": 0}}),
        (True, {"consolidation": ON, "max_workers": 2}),
    ],
)
def test_a_saving_is_reported_though_nothing_may_be_moved(movable, settings):
    run = Watched(two_thin_nodes(movable), THIN, **settings)
    assert {(len(saving.node_ids), saving.dollars_an_hour) for saving in run.savings} == {(2, 0.135)}
    assert "2 x c" in run.savings[0].description and "one m at $0.173/h" in run.savings[0].description
    assert (run.outcome.launches, run.outcome.restarts) == (2, 0)


@pytest.mark.parametrize("idle_timeout", [0, "5m"])
@pytest.mark.parametrize("budget", [1, 2])
def test_two_thin_nodes_give_way_to_one_that_is_started_first(budget, idle_timeout):
    run = Watched(two_thin_nodes(True), THIN, consolidation={**ON, "max_nodes": budget}, idle_timeout=idle_timeout)
    assert [name for name, *_ in run.nodes] == ["c", "c", "m"]
    ready_at = run.replay.cloud.rentals[2].ready_at
    assert all(ready_at <= end < ready_at + 300 for *_, end in run.nodes[:2])
    assert (run.outcome.tasks_finished, run.outcome.restarts, run.most_emptied) == (2, 2, budget)


def test_work_moves_into_the_room_of_another_busy_node_with_no_launch():
    tasks = [task(0, 200, CPU=3), task(0, 5000, CPU=1), task(100, 5000, True, CPU=2)]
    run = Watched(tasks, types("s"), consolidation=ON)
    assert len(run.nodes) == 2 and run.nodes[1][2] < 400
    assert run.outcome.restarts == 1


@pytest.mark.parametrize("catalogue", [types("s", "l"), types("s", l={"min_workers": 1})])
def test_a_thin_node_stays_if_it_is_the_cheapest_type_or_a_minimum(catalogue):
    run = Watched([task(100, 3600, True, CPU=1)], catalogue, consolidation=ON)
    assert (len(run.nodes), run.savings) == (1, [])


def test_work_that_lands_badly_is_not_moved_again_and_again():
    tasks = [task(0, 9000, CPU=6), task(100, 9000, CPU=7), task(200, 9000, True, CPU=3), task(200, 9000, True, CPU=4)]
    short = [task(0, 250, CPU=4), task(100, 150, CPU=3)]
    run = Watched(tasks + short, {"t": {"resources": {"CPU": 10}, "price": 1}}, placement="first", consolidation=ON)
    assert (run.outcome.tasks_finished, run.outcome.restarts, run.outcome.launches) == (6, 2, 4)


@pytest.mark.parametrize("minimum", [0, 250])
def test_a_search_in_a_large_fleet_plans_with_few_of_its_nodes(minimum, monkeypatch):
    world = World(types(s={"min_workers": minimum}))
    world.submit(600, CPU=3)
    world.run_to(65)
    for machine in world.cloud.alive():
        machine.tasks[0].shape = shape(CPU=1)
    sizes, plan = [], savings.planning.plan
    monkeypatch.setattr(savings.planning, "plan", lambda snapshot: sizes.append(len(snapshot.nodes)) or plan(snapshot))
    world.run_to(125)
    assert world.loop.view.decision.memory.savings[0].dollars_an_hour >= 0.2
    assert len(sizes) < 20 and max(sizes) <= savings.MOST_NODES + minimum


class TestTwoNodesThatBecomeThin:
    """The fake engine refuses to give up a busy node, so the node that is chosen stays cordoned."""

    @pytest.fixture
    def world(self):
        world = World(consolidation=ON, interval=20)
        world.members_are(movable=True)
        world.submit(2, CPU=3)
        world.run_to(100)
        for machine in world.cloud.alive():
            machine.tasks[0].shape = shape(CPU=1)
        return world

    def cordoned(self, world):
        return [machine.id for machine in world.cloud.alive() if machine.cordoned]

    def test_nothing_moves_for_a_saving_that_has_been_seen_only_once(self, world):
        while not world.loop.view.decision.memory.savings:
            world.tick()
        assert world.log("retire") == []
        world.run_for(200)
        assert len(self.cordoned(world)) == 1

    @pytest.mark.parametrize(
        "change",
        [lambda world: world.members_are(movable=False), lambda world: world.edit(consolidation={"enabled": False})],
    )
    def test_a_move_is_called_off_once_it_is_no_longer_allowed(self, world, change):
        world.run_for(200)
        assert (len(self.cordoned(world)), world.log("keep")[-1].endswith("holds work")) == (1, True)
        change(world)
        world.run_for(20)
        assert self.cordoned(world) == []

    def test_no_second_move_starts_while_one_is_under_way(self, world):
        world.submit(2, CPU=4)
        world.run_for(80)
        for machine in world.cloud.alive():
            machine.tasks[0].shape = shape(CPU=1)
        world.run_for(400)
        assert len(self.cordoned(world)) <= world.config.settings.consolidation.max_nodes

    def test_nothing_moves_while_work_waits_at_a_limit(self, world):
        world.edit(types("s", g1={"max_workers": 0}, g4={"max_workers": 1}), max_hourly_cost=1)
        world.submit(GPU=1)
        world.run_for(200)
        assert world.loop.view.decision.memory.savings and world.log("retire") == []

    def test_a_saving_goes_with_its_node(self, world):
        world.edit(consolidation={"enabled": False})
        world.run_for(100)
        saving, other = world.loop.view.decision.memory.savings
        others = {key: node for key, node in world.loop.view.cluster.nodes.items() if key not in saving.node_ids}
        cluster = replace(world.loop.view.cluster, nodes=others, unsteady={})
        assert decide(cluster, world.loop.view.decision.memory, savings.planning.plan).memory.savings == (other,)

    def test_nothing_moves_while_the_provider_cannot_list(self, world):
        world.cloud.fault = failing("list")
        world.run_for(200)
        assert world.log("retire") == []

    def test_work_moves_where_savings_are_not_reported(self, world):
        world.loop.reports_savings = False
        world.run_for(200)
        assert len(self.cordoned(world)) == 1


class TestSpotReturns:
    BOTH = types(s={"market": "both", "spot_price": 0.07})
    SHORTAGE = Conditions(stock=(StockLimit("s", 0, Market.SPOT, until=600),))
    STREAM = tuple(task(at, 100, True) for at in [0, *range(165, 1800, 100)] for _ in range(3))

    def test_new_launches_are_spot_again_and_the_saving_on_the_old_ones_is_reported(self):
        run = Watched([*self.STREAM, task(1000, 500)], self.BOTH, self.SHORTAGE, return_to_spot=False)
        assert [each.instance.market for each in run.replay.cloud.rentals] == [Market.ON_DEMAND] * 3 + [Market.SPOT]
        assert {saving.dollars_an_hour for saving in run.savings} == {0.13}

    def test_fallback_nodes_are_swapped_one_at_a_time_with_the_new_node_first(self):
        run = Watched(self.STREAM, self.BOTH, self.SHORTAGE, consolidation=ON, return_to_spot=False)
        old = run.replay.cloud.rentals[:3]
        new = [each for each in run.replay.cloud.rentals if each.instance.id in run.successors]
        assert [each.instance.market for each in new] == [Market.SPOT] * 3
        ends = sorted(each.ended_at for each in old)
        assert all(successor.ready_at <= end for successor, end in zip(new, ends, strict=True))
        assert all(end <= later.launched_at for end, later in zip(ends, new[1:], strict=False))
        assert run.most_emptied == 1 and run.outcome.tasks_finished == len(self.STREAM)


class TestAnExpensiveIdleNodeThatOnlyARequestKeeps:
    @pytest.fixture
    def world(self):
        catalogue = {
            "cpu": {"resources": {"CPU": 4}, "price": 0.2},
            "gpu": {"resources": {"CPU": 4, "GPU": 1}, "price": 10},
        }
        world = World(catalogue, idle_timeout=600)
        world.submit(GPU=1, duration=100)
        world.run_to(100)
        world.request(4, CPU=1)
        world.run_to(700)
        assert world.loop.view.decision.memory.savings == ()
        return world

    def test_the_saving_is_shown_once_the_node_would_have_idled_out(self, world):
        world.run_to(1500)
        (saving,) = world.loop.view.decision.memory.savings
        assert saving.description == "what requests hold on 1 x gpu (i-1) at $10.00/h would fit on one cpu at $0.20/h"
        assert (saving.dollars_an_hour, world.alive()) == (9.8, ["gpu"])

    def test_consolidation_replaces_it_once_and_the_request_stays_met(self, world):
        world.edit(consolidation=ON)
        states = set()
        world.run_to(4000, each=lambda: states.add(world.loop.view.decision.progress["default"].state))
        assert (world.alive(), len(world.cloud.launched), states) == (["cpu"], 2, {"met"})

    def test_work_that_lands_on_it_meanwhile_runs_to_its_end(self, world):
        world.edit(consolidation=ON)
        while len(world.cloud.launched) == 1 and world.clock.time < 2000:
            world.tick()
        world.submit(GPU=1, duration=500)
        world.run_for(450)
        assert world.alive() == ["cpu", "gpu"]
        world.run_for(1000)
        assert (world.alive(), world.engine.finished, len(world.cloud.launched)) == (["cpu"], 2, 2)

    def test_it_stays_if_no_type_could_hold_what_is_requested_of_it(self, world):
        world.members_are(labels={"rack": "7"})
        on_rack = Shape(shape(CPU=1).resources, Selector.parse({"rack": "7"}))
        world.requests.put(Request("default", ((on_rack, 1),)))
        world.edit(consolidation=ON)
        world.run_to(3000)
        assert (world.loop.view.decision.memory.savings, world.alive()) == ((), ["gpu"])

    def test_several_smaller_nodes_replace_it_and_it_waits_for_the_last(self, world):
        small = {"cpu": {"resources": {"CPU": 2}, "price": 0.1}}
        world.edit(small | {"gpu": {"resources": {"CPU": 4, "GPU": 1}, "price": 10}}, consolidation=ON)
        while len(world.cloud.launched) == 1 and world.clock.time < 2000:
            world.tick()
        assert "would fit on 2 x cpu at $0.10/h each" in world.log("launch")[-1]
        world.cloud.machines["i-3"].joins = False
        world.run_for(200)
        assert world.states() == ["ready", "ready", "booting"]
        world.cloud.machines["i-3"].joins = True
        states = set()
        world.run_to(4000, each=lambda: states.add(world.loop.view.decision.progress["default"].state))
        assert (world.alive(), len(world.cloud.launched), states) == (["cpu", "cpu"], 3, {"met"})

    def test_a_limit_that_is_in_the_way_is_named(self, world):
        world.edit(consolidation=ON, max_workers=1)
        world.run_to(1500)
        (saving,) = world.loop.view.decision.memory.savings
        assert saving.description.endswith("; new nodes start first, but the cluster's max_workers of 1 is reached")
        assert world.alive() == ["gpu"]

    def test_a_protected_node_stays(self, world):
        world.edit(consolidation=ON)
        world.overrides.change_protected(add=frozenset({"i-1"}))
        world.run_to(2000)
        assert world.alive() == ["gpu"]

    def test_an_upgrade_replaces_no_such_node(self, world):
        fleet = world.loop.state.fleet
        fleet.put(fleet.nodes["i-1"]._replace(may_return_to_spot=False))
        world.edit(consolidation=ON)
        world.run_to(2000)
        assert world.alive() == ["gpu"]


def test_work_is_not_moved_to_several_new_nodes():
    gpu = {"gpu": {"resources": {"CPU": 4, "GPU": 1}, "price": 10}}
    world = World(gpu, interval=20)
    world.submit(2, CPU=1)
    world.run_to(100)
    world.edit(gpu | {"one": {"resources": {"CPU": 1}, "price": 0.1}, "two": {"resources": {"CPU": 2}, "price": 5}})
    world.run_for(200)
    assert world.loop.view.decision.memory.savings == ()


@pytest.mark.parametrize("seed", range(12))
def test_requests_on_leftover_nodes_stay_met_while_the_fleet_settles_at_no_higher_cost(seed):
    rng = random.Random(seed)
    catalogue = {
        f"t{n}": {"resources": {"CPU": rng.choice((2, 4, 8, 16)), f"t{n}": 1}, "price": rng.choice((0.1, 0.3, 1, 5))}
        for n in range(4)
    }
    world = World(catalogue, interval=30, idle_timeout=120, consolidation=ON, max_workers=rng.choice((8, 12, 50)))
    for name in catalogue:
        world.submit(rng.randint(1, 2), duration=60, **{name: 1})
    world.run_to(120)
    world.request(rng.randint(1, 6), "a", CPU=1)
    world.request(1, "b", CPU=2)
    world.run_to(480)
    cost, states = world.loop.view.hourly_cost, set()
    world.run_to(2400, each=lambda: states.update(each.state for each in world.loop.view.decision.progress.values()))
    launched = len(world.cloud.launched)
    world.run_to(3600)
    assert (states, len(world.cloud.launched)) == ({"met"}, launched)
    assert world.loop.view.hourly_cost <= cost
