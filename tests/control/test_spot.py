"""Spot that runs out and comes back, losses, prepaid nodes, and nodes that a person protects."""

from collections import Counter
from dataclasses import replace

import pytest

from autoscaler.api.capacity import describe_capacity
from autoscaler.api.status import describe_status
from autoscaler.client.capacity import Capacity
from autoscaler.control.ports.provider import Notice, Phase, Resolved
from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.demand import Request, Shape
from autoscaler.model.labels import Selector
from tests.support.fakes import FakeCloud
from tests.support.world import World, failing, shape, types

HOUR = 3600


class Zoned(FakeCloud):
    zones = "abcdef"

    def resolve(self, config):
        def offerings(kind):
            prices = {Market.SPOT: kind.price * 0.3, Market.ON_DEMAND: kind.price}
            return tuple(Offering(prices[market], market, zone) for market in kind.markets for zone in self.zones)

        return Resolved(tuple(replace(kind, provider_offerings=offerings(kind)) for kind in config.types))


def cluster(catalogue=None, *, spot=True, engine=True, entry=None, **settings):
    catalogue = catalogue or types(s={"market": "both", **(entry or {})})
    world = World(catalogue, cloud_class=Zoned, engine=engine, **{"interval": 10, **settings})
    world.cloud.stock = {} if spot else {(name, "spot"): 0 for name in catalogue}
    return world


def markets(world):
    return dict(Counter(str(each.order.offering.market) for each in world.cloud.alive() if world.cloud.is_up(each)))


class TestShortage:
    def test_six_empty_zones_cost_one_tick(self):
        world = cluster(spot=False)
        world.submit(CPU=4)
        world.tick()
        assert markets(world) == {"on-demand": 1}

    def test_the_last_zone_with_stock_is_found_in_that_tick(self):
        world = cluster()
        world.cloud.stock = {("s", "spot", zone): 0 for zone in "abcde"} | {("s", "spot", "f"): 2}
        world.submit(3, CPU=4)
        world.tick()
        assert markets(world) == {"spot": 2, "on-demand": 1}

    def test_so_do_forty_empty_types(self):
        entry = {"resources": {"CPU": 4}, "market": "both"}
        world = cluster({f"t{n}": {**entry, "price": 0.2 + n / 1000} for n in range(40)}, spot=False)
        world.submit(CPU=4)
        world.tick()
        assert (world.alive(), markets(world)) == (["t0"], {"on-demand": 1})

    def test_slow_refusals_end_the_search_sooner(self):
        world = cluster(spot=False)
        world.cloud.fault = lambda call, moment: world.sleep(1.5) if (call, moment) == ("launch", "before") else None
        world.submit(CPU=4)
        while not world.cloud.alive():
            world.loop.tick()
        assert len(world.cloud.orders) == 4


class TestReturning:
    def test_nodes_under_a_minimum_return_new_node_first_and_the_tries_are_not_logged(self):
        world, ready = cluster(spot=False, entry={"min_workers": 4}), []
        world.run_to(100)
        logged = len(world.log())
        world.run_to(1000)
        assert (markets(world), len(world.log())) == ({"on-demand": 4}, logged)
        world.cloud.stock = {}
        world.run_for(400, lambda: ready.append(len(world.engine.members())))
        assert (markets(world), min(ready), len(world.cloud.launched)) == ({"spot": 4}, 4, 8)
        assert "replacing on-demand nodes" in world.log("launch")[-1]

    def test_as_many_return_as_there_is_stock_for(self):
        world = cluster(spot=False, entry={"min_workers": 4})
        world.run_to(100)
        world.cloud.stock = {("s", "spot"): 3}
        world.run_for(900)
        assert (markets(world), len(world.cloud.launched)) == ({"spot": 3, "on-demand": 1}, 7)

    @pytest.mark.parametrize("obstacle", [{"return_to_spot": False}, {"max_workers": 1}, {"max_hourly_cost": 0.25}])
    def test_not_beyond_a_limit_or_against_the_config(self, obstacle):
        world = cluster(spot=False, entry={"min_workers": 1}, **obstacle)
        world.run_to(100)
        world.cloud.stock = {}
        world.run_for(900)
        assert markets(world) == {"on-demand": 1}
        notes = "".join(describe_status(world.loop)["notes"])
        assert ("s cannot return to spot" in notes and next(iter(obstacle)) in notes) is all(obstacle.values())

    @pytest.mark.parametrize(("idle_timeout", "launches"), [(300, 1), (HOUR, 2)])
    def test_an_idle_node_is_replaced_unless_it_is_about_to_go(self, idle_timeout, launches):
        world = cluster(spot=False, idle_timeout=idle_timeout)
        world.submit(duration=10, CPU=4)
        world.run_to(100)
        world.cloud.stock = {}
        world.run_for(400)
        assert len(world.cloud.launched) == launches

    def test_several_that_return_together_stay_within_the_limit(self):
        world, sizes = cluster(spot=False, entry={"min_workers": 3}, max_workers=4, interval=20), []
        world.run_to(100)
        world.cloud.stock = {}
        world.run_for(600, lambda: sizes.append(len(world.alive())))
        assert (max(sizes), markets(world)) == (4, {"spot": 3})

    def test_a_protected_node_is_not_replaced(self):
        world = cluster(spot=False, entry={"min_workers": 1}, interval=30)
        world.run_to(100)
        world.overrides.change_protected(add={"i-1"})
        world.cloud.stock = {}
        world.run_for(400)
        assert world.cloud.launched == ["s"]

    def test_a_busy_node_goes_as_its_work_ends(self):
        world = cluster(spot=False)
        world.submit(duration=600, CPU=4)
        world.run_to(100)
        world.cloud.stock = {}
        world.run_for(400)
        assert markets(world) == {"on-demand": 1, "spot": 1} and world.cloud.machines["i-1"].cordoned
        assert world.engine.drain_calls == []
        world.submit(CPU=4)
        world.run_for(300)
        assert (markets(world), world.engine.finished, world.engine.interrupted) == ({"spot": 1}, 1, 0)

    def test_a_node_whose_work_goes_on_and_on_takes_work_again_and_is_left_alone(self):
        world = cluster(spot=False, interval=60)
        world.submit(CPU=1)
        world.run_to(120)
        world.cloud.stock = {}
        world.run_for(3 * HOUR)
        assert (markets(world), len(world.cloud.launched)) == ({"on-demand": 1}, 2)
        assert not world.cloud.machines["i-1"].cordoned

    def test_but_one_that_is_full_stays_cordoned(self):
        world = cluster(spot=False, interval=60)
        world.submit(CPU=4, memory="16GiB")
        world.run_to(120)
        world.cloud.stock = {}
        world.run_for(HOUR + 120)
        assert world.cloud.machines["i-1"].cordoned

    def test_where_a_cordon_is_final_a_busy_node_returns_only_once_it_is_idle(self):
        world = cluster(spot=False, entry={"min_workers": 1})
        world.engine.can_uncordon = False
        world.restart()
        world.submit(duration=900, CPU=4)
        world.run_to(100)
        world.cloud.stock = {}
        world.run_to(900)
        assert world.cloud.launched == ["s"]
        world.run_for(300)
        assert markets(world) == {"spot": 1} and not world.cloud.machines["i-1"].cordoned

    def test_movable_work_is_moved(self):
        world, evicted = cluster(spot=False), []
        world.members_are(movable=True, oldest_s=HOUR / 2)
        world.engine.evict = lambda node_id: evicted.append(node_id) or world.engine.drain(node_id)
        world.submit(CPU=4)
        world.run_to(100)
        world.cloud.stock = {}
        world.run_for(300)
        assert set(evicted) == {"i-1"}

    @pytest.mark.parametrize(("movable", "after"), [(False, "on-demand"), (True, "spot")])
    def test_with_no_engine_the_request_must_allow_it(self, movable, after):
        world = cluster(spot=False, engine=False)
        world.requests.put(Request("r", ((shape(CPU=4), 2),), movable=movable), None)
        world.run_to(100)
        world.restart()
        world.cloud.stock = {}
        world.run_for(900)
        assert markets(world) == {after: 2}

    def test_and_so_must_each_request_on_the_node(self):
        world = cluster(spot=False, engine=False, interval=30)
        for name, movable in (("a", True), ("b", False)):
            world.requests.put(Request(name, ((shape(CPU=2), 1),), movable=movable), None)
        world.run_to(100)
        world.cloud.stock = {}
        world.run_for(400)
        assert world.cloud.launched == ["s"]

    def test_a_request_for_on_demand_keeps_it(self):
        world = cluster()
        world.requests.put(
            Request("r", ((Shape(shape(CPU=4).resources, Selector.parse({"market": "!spot"})), 1),)), None
        )
        world.run_to(900)
        assert (markets(world), len(world.cloud.launched)) == ({"on-demand": 1}, 1)

    def test_spot_that_is_taken_back_at_once_each_time_is_soon_left_alone(self):
        world = cluster(entry={"min_workers": 1}, interval=30)

        def take_back():
            for each in world.engine.members():
                is_due = world.clock.time >= each.launched_at + 120 and not each.reclaimed
                if is_due and each.order.offering.market is Market.SPOT:
                    world.cloud.reclaim(each.id)

        world.run_to(3 * HOUR, take_back)
        launched = len(world.cloud.launched)
        world.run_for(3 * HOUR, take_back)
        assert launched <= 25 and len(world.cloud.launched) - launched <= 4


class TestLosses:
    def after_a_loss(self, duration):
        world = cluster(interval=60, max_workers=1)
        world.submit(5 * HOUR // duration + 1, duration, CPU=4)
        world.run_to(4 * HOUR)
        world.engine.pending.clear()
        world.edit(max_workers=None)
        world.cloud.reclaim("i-1")
        world.run_for(600)
        return world

    def test_long_work_that_was_lost_runs_on_demand_also_after_a_restart_and_until_that_has_faded(self):
        world = self.after_a_loss(10 * HOUR)
        assert markets(world) == {"on-demand": 1}
        world.restart()
        world.submit(CPU=4)
        world.run_for(300)
        assert markets(world) == {"on-demand": 2}
        world.sleep(7 * 24 * HOUR)
        world.submit(2, CPU=4)
        world.run_for(300)
        assert "spot" in markets(world)

    def test_short_work_stays_on_spot_in_another_zone(self):
        world = self.after_a_loss(600)
        world.submit(CPU=4)
        world.run_for(120)
        assert {(each.order.offering.market, each.order.offering.zone) for each in world.cloud.alive()} == {
            ("spot", "b")
        }

    def test_a_warned_node_is_left_for_the_provider_to_take_unless_it_is_in_its_successors_way(self):
        for limit, terminated in ((None, []), (1, ["i-1"])):
            world = cluster(entry={"min_workers": 1}, max_workers=limit)
            world.run_to(200)
            world.cloud.reclaim("i-1")
            world.run_for(60)
            assert (world.cloud.terminated, len(world.cloud.launched)) == (terminated, 2)

    def test_so_it_is_where_pending_work_needs_its_place(self):
        world = cluster(max_workers=1)
        world.submit(duration=10, CPU=4)
        world.run_to(100)
        world.cloud.reclaim("i-1")
        world.tick()
        world.submit(CPU=4)
        world.tick()
        assert world.cloud.terminated == ["i-1"]

    @pytest.mark.parametrize(("deadline", "ended_at"), [(220, 370), (HOUR, 110), (None, 110)])
    def test_a_warned_node_is_not_left_for_long(self, deadline, ended_at):
        world = cluster(entry={"min_workers": 1})
        world.run_to(100)
        world.cloud.pending_notices = [Notice("i-1", "taken back", deadline)]
        world.run_to(400)
        assert world.cloud.machines["i-1"].ends_at == ended_at

    @pytest.mark.parametrize(
        ("age", "market", "selector", "replaced_by"),
        [
            (60, "both", {}, "spot"),
            (HOUR, "both", {}, "on-demand"),
            (HOUR, "spot", {}, "spot"),
            (HOUR, "both", {"market": "spot"}, "spot"),
        ],
    )
    def test_old_work_on_a_warned_node_gets_on_demand_if_it_may(self, age, market, selector, replaced_by):
        world = cluster(entry={"market": market})
        world.submit(CPU=4)
        world.run_to(100)
        running = ((Shape(shape(CPU=4).resources, Selector.parse(selector)), 1),)
        world.members_are(oldest_s=age, running=running)
        world.cloud.reclaim("i-1")
        world.tick()
        assert world.cloud.orders[1].offering.market == replaced_by

    def test_a_warned_node_is_replaced_though_the_engine_does_not_say_what_runs_there(self):
        world = cluster()
        world.members_are(running=(), oldest_s=None)
        world.submit(CPU=4)
        world.run_to(100)
        world.cloud.reclaim("i-1")
        world.tick()
        assert len(world.cloud.launched) == 2

    def test_a_node_that_fails_by_itself_does_not_count_against_spot(self):
        world = cluster(entry={"min_workers": 1})
        world.run_to(300)
        world.cloud.machines["i-1"].ends_at = 300
        world.run_for(20)
        assert world.cloud.orders[1].offering == world.cloud.orders[0].offering

    def test_one_that_is_taken_back_with_no_warning_does(self):
        world = cluster(entry={"min_workers": 1})
        world.run_to(300)
        world.cloud.reclaim("i-1", notice=0)
        world.run_for(20)
        assert world.cloud.orders[1].offering.zone == "b"

    def test_advice_moves_even_old_work_and_to_on_demand_if_need_be_and_keeps_new_nodes_from_the_zone(self):
        world = cluster()
        world.members_are(oldest_s=HOUR)
        world.submit(CPU=4)
        world.run_to(100)
        world.cloud.stock = {("s", "spot", zone): 0 for zone in "bcdef"}
        world.cloud.pending_notices = [Notice("i-1", "EC2 advises a rebalance", is_advice=True)]
        world.run_for(20)
        assert markets(world) == {"spot": 1, "on-demand": 1}
        world.submit(2, CPU=4)
        world.tick()
        assert markets(world)["spot"] == 1

    def test_advice_starts_a_replacement_in_another_zone_and_kills_no_work(self):
        world = cluster()
        world.submit(duration=600, CPU=4)
        world.run_to(100)
        world.cloud.pending_notices = [Notice("i-1", "EC2 advises a rebalance", is_advice=True)]
        world.run_for(20)
        assert [each.order.offering.zone for each in world.cloud.alive()] == ["a", "b"]
        assert "replacing i-1 early: EC2 advises a rebalance" in world.log("launch")[-1]
        assert not world.cloud.machines["i-1"].cordoned and "EC2 advises a rebalance" in world.log("advice")[0]
        world.run_for(600)
        assert ("i-1" in world.cloud.terminated, world.engine.finished, len(world.cloud.launched)) == (True, 1, 2)


def test_a_node_is_told_its_labels():
    world, told = cluster(), []
    world.engine.join_script = lambda kind: told.append(kind.node_labels) or ""
    world.submit(CPU=4)
    world.tick()
    assert told == [{"instance-type": "s", "zone": "a", "market": "spot"}]


def test_prepaid_nodes_are_billed_apart_and_the_next_takes_over_from_one_that_goes():
    world = World(types(s={"prepaid": 1}), max_hourly_cost=0.2)
    world.submit(3, CPU=4)
    world.run_to(100)
    status = describe_status(world.loop)
    assert (status["hourly_cost"], status["prepaid_hourly_cost"], len(status["nodes"])) == (0.2, 0.2, 2)
    world.engine.pending.clear()
    world.cloud.machines["i-1"].tasks.clear()
    world.run_for(500)
    assert [(node.id, node.offering.price) for node in world.loop.view.nodes] == [("i-2", 0.0)]


def test_a_protected_node_outlasts_its_timeout_a_lower_limit_an_edit_and_a_restart():
    world = World()
    world.submit(2, duration=10, CPU=4)
    world.run_to(100)
    world.overrides.change_protected(add=frozenset({"i-2"}))
    world.edit(types(s={"node_config": {"ImageId": "new"}}), max_workers=0)
    world.restart()
    world.run_for(900)
    assert (world.cloud.terminated, len(world.cloud.launched)) == (["i-1"], 2)
    world.overrides.change_protected(remove=frozenset({"i-2"}))
    world.run_for(20)
    assert world.alive() == []


@pytest.mark.parametrize(
    ("cause", "goes"),
    [
        (lambda world: setattr(world.cloud.machines["i-1"], "silent", True), False),
        (lambda world: world.overrides.change_drains(add={"i-1"}), True),
        (lambda world: world.listed_as(phase=Phase.BROKEN), True),
    ],
    ids=["silent", "drained", "broken"],
)
def test_protection_outlasts_silence_and_ends_with_a_node_that_is_broken_or_drained_by_a_person(cause, goes):
    world = World(types(s={"min_workers": 1}), interval=50)
    world.run_to(100)
    world.overrides.change_protected(add={"i-1"})
    cause(world)
    world.run_for(400)
    vars(world.cloud).pop("list", None)
    world.tick()
    assert (world.cloud.terminated, world.overrides.protected) == ((["i-1"], set()) if goes else ([], {"i-1"}))


def test_max_resources_counts_a_node_whose_type_has_been_removed():
    world = World(types("s", "l"), max_resources={"CPU": 20})
    world.submit(CPU=5)
    world.run_to(100)
    world.edit(types("s"))
    world.engine.fault = failing("observe")
    world.restart()
    world.request(3, CPU=4)
    world.run_for(100)
    assert world.alive() == ["l", "s"]


def test_the_capacity_knows_of_zones_markets_and_max_resources():
    world = cluster(types("g4", s={"market": "both"}, l={}), max_resources={"CPU": 22})
    world.tick()
    capacity = Capacity(describe_capacity(world.loop.view.snapshot))
    assert capacity.obtainable["CPU"] == 22 and capacity.can_fit({"CPU": 4}, {"market": "spot", "zone": "f"})
    assert not capacity.can_fit({"CPU": 5}, {"market": "spot"}) and not capacity.can_fit({"GPU": 1})


def test_a_limit_on_a_resource_that_no_type_has_gets_a_warning():
    (warning,) = World(max_resources={"GPUs": 8, "gpu": 8}).config.warnings
    assert warning.endswith("max_resources.GPUs: no type declares it (did you mean GPU?)")


def test_a_node_is_not_moved_to_cheaper_on_demand_capacity_in_the_name_of_spot():
    world = cluster(spot=False, entry={"min_workers": 1})
    world.run_to(100)
    offerings = (Offering(0.06, Market.SPOT, "a"), Offering(0.2, zone="a"), Offering(0.1, zone="b"))
    world.cloud.resolve = lambda config: Resolved((replace(config.types[0], provider_offerings=offerings),))
    world.run_to(2000)
    assert len(world.cloud.launched) == 1


def test_only_a_launch_of_spot_ends_the_wait_for_spot():
    world = cluster(spot=False, spot_wait=60)
    world.submit(CPU=4)
    world.run_to(100)
    world.submit(CPU=4)
    world.tick()
    assert markets(world) == {"on-demand": 2}


def test_hours_of_work_that_was_kept_lower_what_a_loss_counts():
    def surcharge(hours):
        world = cluster(entry={"min_workers": 1}, interval=120)
        world.run_to(hours * HOUR)
        world.cloud.reclaim("i-1", notice=0)
        world.run_for(400)
        return world.loop.state.availability.losses.surcharge("s", Offering(0.06, Market.SPOT, "a"))

    assert 1 < surcharge(2) < surcharge(0.2)


def test_a_notice_is_forgotten_once_it_is_applied_or_its_instance_never_shows():
    world = cluster(entry={"min_workers": 1}, interval=60)
    world.run_to(300)
    world.cloud.pending_notices = [Notice(name, "advice", is_advice=True) for name in ("i-1", "i-unknown")]
    world.tick()
    (provider,) = world.loop.state.providers.values()
    assert list(provider.listing._notices) == ["i-unknown"]
    world.run_for(1000)
    assert provider.listing._notices == {}
