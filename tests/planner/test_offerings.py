"""Where a node is bought: zones, markets, regions, prepaid capacity, and the limits that several types share."""

import random
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.demand import Kind
from autoscaler.planner import packing, planning
from autoscaler.planner.packing import tiny
from autoscaler.planner.snapshot import Cause
from tests.planner.making import G1, G4, L, S, bought, changed, ended, gang, node, pending, plan, request, snapshot

SPOT, ON_DEMAND = Market.SPOT, Market.ON_DEMAND


def sold(buyable, zones="abc", spot=None, out=(), **settings):
    """On demand in each zone, and as spot at the given price for each."""
    offerings = [Offering(buyable.price, ON_DEMAND, zone) for zone in zones]
    offerings += [Offering(price, SPOT, zone) for zone, price in zip(zones, spot or (), strict=False)]
    node_type = replace(buyable.type, provider_offerings=tuple(offerings), **settings)
    left = tuple(each for each in node_type.offerings if (each.market, each.zone) not in out)
    return replace(buyable, type=node_type, price=left[0].price, offerings=left)


def there(buyable, market, zone, **facts):
    offering = next(each for each in buyable.type.offerings if (each.market, each.zone) == (market, zone))
    return node(buyable, offering=offering, **facts)._replace(labels=buyable.type.labels_in(offering))


def where(plan):
    counts = Counter()
    for launch in plan.launch:
        counts[f"{launch.type_name} {launch.offering}"] += launch.count
    return dict(counts)


def in_one_zone(*bundles, **facts):
    return replace(gang("STRICT_SPREAD", *bundles, **facts), same="zone")


BOTH = sold(S, spot=[0.06, 0.07, 0.09])


class TestSelecting:
    def test_work_that_must_not_be_interrupted_gets_on_demand_and_the_rest_spot(self):
        for selector in ("on-demand", "!spot"):
            result = plan([BOTH], pending(CPU=4, where={"market": selector}), pending(2, CPU=4))
            assert (where(result), result.hourly_cost) == ({"s on-demand in a": 1, "s spot in a": 2}, 0.32)

    def test_other_work_fills_the_room_that_it_leaves(self):
        assert where(plan([BOTH], pending(CPU=2, where={"market": "!spot"}), pending(CPU=2))) == {"s on-demand in a": 1}

    def test_a_zone(self):
        assert where(plan([BOTH], pending(CPU=4, where={"zone": "in(c,d)"}))) == {"s spot in c": 1}

    def test_a_types_limit_holds_over_all_of_its_offerings(self):
        work = [pending(2, priority, CPU=4, where={"zone": zone}) for priority, zone in enumerate("abc")]
        result = plan([changed(BOTH, max_workers=3)], *work)
        assert where(result) == {"s spot in c": 2, "s spot in b": 1}
        assert {entry.reason for entry in result.unplaced} == {"s is at its max_workers of 3"}

    def test_a_zone_without_stock_is_waited_for_and_an_unknown_one_is_impossible(self):
        offer = sold(S, ["east-1a", "east-1b"], out=[(ON_DEMAND, "east-1b")])
        short, wrong = (
            plan([offer], pending(CPU=1, where={"zone": zone})).unplaced[0] for zone in ("east-1b", "esat-1b")
        )
        assert (short.cause, short.reason) == (Cause.UNAVAILABLE, "no more of s (on-demand in east-1b) is in stock")
        assert wrong.cause is Cause.IMPOSSIBLE and "did you mean east-1b" in wrong.reason

    def test_a_declared_label_wins(self):
        offer = changed(BOTH, labels={"zone": "lab"})
        assert plan([offer], pending(CPU=1, where={"zone": "lab"})).launch
        assert plan([offer], pending(CPU=1, where={"zone": "a"})).unplaced[0].cause is Cause.IMPOSSIBLE

    def test_a_node_in_another_market_is_no_room(self):
        assert plan([BOTH], there(BOTH, SPOT, "a"), request(CPU=1, where={"market": "on-demand"})).hourly_cost == 0.2


class TestSpreading:
    EVEN = sold(S, "abcdef", spot=[0.06] * 6)

    def test_zones_at_one_price_get_equal_shares(self):
        assert list(where(plan([self.EVEN], pending(12, CPU=4))).values()) == [2] * 6

    def test_nodes_that_are_up_count(self):
        nodes = [there(self.EVEN, SPOT, zone, using={"CPU": 4}) for zone in "abcef"]
        assert where(plan([self.EVEN], *nodes, pending(CPU=4))) == {"s spot in d": 1}

    def test_a_zone_that_is_not_close_in_price_gets_none_nor_does_on_demand_spread(self):
        assert where(plan([sold(S, spot=[0.06, 0.062, 0.07])], pending(4, CPU=4))) == {
            "s spot in a": 2,
            "s spot in b": 2,
        }
        assert where(plan([sold(S)], pending(4, CPU=4))) == {"s on-demand in a": 4}

    def test_the_cost_limit_comes_first(self):
        result = plan([sold(S, spot=[0.06, 0.062])], pending(4, CPU=4), max_hourly_cost=0.24)
        assert where(result) == {"s spot in a": 4}

    def test_losses_count_against_a_price_and_not_against_the_cost_limit(self):
        risky = replace(BOTH, surcharges={BOTH.choices[0]: 2.0})
        other = sold(changed(S, name="t"), spot=[0.1])
        assert where(plan([risky, other], pending(CPU=4))) == {"t spot in a": 1}
        assert where(plan([risky, other], pending(CPU=4), max_hourly_cost=0.06)) == {"s spot in a": 1}


class TestOneZone:
    def test_the_cheapest_zone_that_has_all_of_it(self):
        types = [sold(S, spot=[0.01, 0.07, 0.09]), sold(G1, "bc")]
        result = plan(types, in_one_zone({"CPU": 4}, {"CPU": 4}, {"GPU": 1}))
        assert where(result) == {"s spot in b": 2, "g1 on-demand in b": 1}

    def test_all_or_nothing(self):
        result = plan([sold(S, "a"), sold(G1, "b", max_workers=1)], in_one_zone({"CPU": 4}, {"GPU": 1}))
        assert not result.launch and [entry.kind for entry in result.unplaced] == [Kind.GANG]

    def test_it_stays_with_the_nodes_that_were_bought_for_it_until_their_zone_runs_out(self):
        wanted = in_one_zone(*[{"CPU": 4}] * 4)
        (launch,) = plan([sold(S, "c")], wanted).launch
        first = there(sold(S), ON_DEMAND, "c", state="booting", holds=launch.holds)
        assert where(plan([sold(S, spot=[0.01])], first, wanted)) == {"s on-demand in c": 3}
        assert where(plan([sold(S, out=[(ON_DEMAND, "c")])], first, wanted)) == {"s on-demand in a": 4}

    def test_the_zone_of_its_placed_bundles_and_its_own_selector_are_kept(self):
        busy = there(BOTH, SPOT, "c", id="x", using={"CPU": 4})
        assert where(plan([BOTH], busy, in_one_zone({"CPU": 4}, placed_on=["x"]))) == {"s spot in c": 1}
        assert where(plan([BOTH], in_one_zone({"CPU": 4, "where": {"zone": "!a"}}, {"CPU": 4}))) == {"s spot in b": 2}
        torn = in_one_zone({"CPU": 4, "where": {"zone": "a"}}, {"CPU": 4, "where": {"zone": "b"}})
        assert plan([BOTH], torn).unplaced[0].cause is Cause.IMPOSSIBLE

    def test_types_with_no_zone_go_together(self):
        site = changed(replace(S, price=0.0), name="site", price=0.0, max_workers=2)
        assert bought(plan([S], in_one_zone({"CPU": 4}, {"CPU": 4}))) == {"s": 2}
        assert bought(plan([site, BOTH], in_one_zone(*[{"CPU": 4}] * 2))) == {"site": 2}
        assert bought(plan([site, BOTH], in_one_zone(*[{"CPU": 4}] * 3))) == {"s": 3}


class TestOneRegion:
    EAST, WEST = changed(S, region="east", max_workers=1), changed(L, region="west")

    def test_an_empty_cluster_takes_the_region_that_serves_most_for_least(self):
        assert bought(plan([self.EAST, self.WEST], pending(CPU=4))) == {"s": 1}
        assert bought(plan([self.EAST, self.WEST], pending(5, CPU=4))) == {"l": 2}
        assert bought(plan([self.EAST, self.WEST], pending(5, CPU=4), multi_region=True)) == {"s": 1, "l": 1}

    def test_it_stays_there_unless_work_selects_another(self):
        things = [self.EAST, self.WEST], node(self.EAST, using={"CPU": 4})
        (entry,) = plan(*things, pending(CPU=8)).unplaced
        assert entry.reason.startswith("the cluster is in east, and l in west would hold it")
        assert bought(plan(*things, pending(CPU=8, where={"region": "west"}))) == {"l": 1}

    def test_work_that_a_limit_holds_back_is_told_of_the_other_region(self):
        (entry,) = plan([self.EAST, self.WEST], node(self.EAST, using={"CPU": 4}), pending(CPU=4)).unplaced
        assert entry.reason.startswith("s is at its max_workers of 1; the cluster is in east, and l in west would")

    def test_other_work_does_not_take_the_nodes_of_work_that_selects_another_and_so_grow_it(self):
        east, west = changed(S, region="east"), changed(S, name="w", region="west", price=0.01)
        nodes = node(east, using={"CPU": 4}), node(west)
        wanted = pending(CPU=4, where={"region": "west"}), pending(CPU=4)
        assert bought(plan([east, west], *nodes, *wanted)) == {"s": 1}
        assert bought(plan([east, west], *nodes, pending(CPU=4))) == {}


@pytest.mark.parametrize("demand", [pending(2, CPU=4, where={"market": "on-demand"}), in_one_zone(*[{"CPU": 4}] * 2)])
def test_saying_where_a_node_is_bought_does_not_select_a_dedicated_type(demand):
    assert "g1" not in bought(plan([sold(S, max_workers=1), sold(G1, dedicated=True)], demand))


def test_but_a_label_of_that_name_which_the_type_declares_does():
    types = [changed(S, max_workers=1, labels={"zone": "a"}), changed(G1, dedicated=True, labels={"zone": "a"})]
    assert bought(plan(types, pending(2, CPU=4, where={"zone": "a"}))) == {"s": 1, "g1": 1}


def test_a_gang_in_one_zone_stays_in_the_clusters_region():
    east, west = sold(S, ["east-a"], region="east"), sold(changed(S, name="w"), ["west-a"], [0.01], region="west")
    busy = there(east, ON_DEMAND, "east-a", using={"CPU": 4})
    assert bought(plan([east, west], busy, in_one_zone({"CPU": 4}))) == {"s": 1}
    assert bought(plan([east, west], busy, in_one_zone({"CPU": 4, "where": {"region": "west"}}))) == {"w": 1}


def test_a_gang_that_must_agree_in_a_misspelt_label_gets_a_hint():
    (entry,) = plan([BOTH], replace(in_one_zone({"CPU": 4}), same="markte")).unplaced
    assert "did you mean market" in entry.reason


class TestPrepaid:
    def test_it_is_filled_first_even_where_another_type_is_cheaper(self):
        result = plan([BOTH, sold(L, prepaid=2)], pending(9, CPU=4))
        assert (where(result), result.hourly_cost) == ({"l prepaid in a": 2, "s spot in a": 1}, 0.06)

    def test_on_demand_nodes_use_it_up_and_spot_ones_do_not(self):
        offer = changed(BOTH, prepaid=2)
        nodes = [there(offer, market, "a", using={"CPU": 4}) for market in (SPOT, ON_DEMAND)]
        assert where(plan([offer], *nodes, pending(2, CPU=4))) == {"s prepaid in a": 1, "s spot in a": 1}

    def test_a_reservation_is_in_its_zone_and_a_minimum_fills_it(self):
        offer = changed(BOTH, reserved={"c": 1}, prepaid=1, min_workers=3)
        assert where(plan([offer])) == {"s prepaid in a": 1, "s prepaid in c": 1, "s spot in a": 1}

    def test_zones_share_it_and_it_counts_toward_max_workers(self):
        work = [pending(CPU=4, where={"zone": zone}) for zone in "abc"]
        assert plan([sold(S, prepaid=2)], *work).hourly_cost == 0.2
        (entry,) = plan([sold(S, prepaid=1, max_workers=2)], pending(3, CPU=4)).unplaced
        assert (entry.count, entry.cause) == (1, Cause.LIMIT)


class TestSharedLimits:
    def test_max_resources_counts_the_nodes_that_exist(self):
        things = [S, G1, G4], node(G4, using={"GPU": 4}), pending(8, GPU=1), pending(CPU=40, priority=-1)
        result = plan(*things, max_resources=Resources.parse({"GPU": 6}))
        assert bought(result) == {"g1": 2}
        assert {entry.reason for entry in result.unplaced} == {"max_resources of 6 GPU is reached"}

    def test_a_type_that_is_larger_than_what_is_left(self):
        (entry,) = plan([G4], pending(GPU=1), max_resources=Resources.parse({"GPU": 3})).unplaced
        assert entry.reason == "max_resources of 3 GPU leaves 3, and g4 has 4"
        assert planning.why_never(snapshot([G4], max_resources=Resources.parse({"GPU": 3})), request(GPU=1))

    def test_a_lowered_limit_takes_only_idle_nodes_that_have_the_resource(self):
        nodes = [node(S, "cpu"), node(G1, "old"), node(G1, "new"), node(G1, "busy", using={"GPU": 1})]
        assert ended(plan([S, G1], *nodes, max_resources=Resources.parse({"GPU": 2}))) == ["new"]

    def test_the_types_of_one_entry_share_its_limit(self):
        family = [changed(each, family=("m*", 2)) for each in (S, L)]
        result = plan(family, node(family[0], using={"CPU": 4}), pending(5, CPU=4))
        assert bought(result) == {"l": 1}
        assert result.unplaced[0].reason == "the total_max_workers of 2 for m* is reached"

    @settings(max_examples=40)
    @given(st.integers(0, 2**32), st.booleans())
    def test_within_them_as_much_is_served_as_can_be_at_the_least_price(self, seed, by_dynamic_programming):
        dice = random.Random(seed)
        types = [replace(each, price=round(each.price * dice.uniform(0.5, 1.5), 2)) for each in (S, L, G1, G4)]
        types = [changed(each, price=each.price, family=("f", 2) if dice.random() < 0.4 else None) for each in types]
        most, cpus, count = dice.choice([8, 20, 52]), dice.choice([1, 3, 4]), dice.randint(1, 14)

        def outcome(numbers):
            served = min(
                count,
                sum(n * (each.type.resources.plain()["CPU"] // cpus) for n, each in zip(numbers, types, strict=True)),
            )
            return count - served, round(sum(n * each.price for n, each in zip(numbers, types, strict=True)), 6)

        def is_allowed(numbers):
            pairs = list(zip(numbers, types, strict=True))
            in_family = sum(n for n, each in pairs if each.type.family)
            return in_family <= 2 and sum(n * each.type.resources.plain()["CPU"] for n, each in pairs) <= most

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(packing, "pack", packing.pack.__wrapped__)
            if not by_dynamic_programming:
                patch.setattr(tiny, "solve", lambda table: False)
            result = plan(types, pending(count, CPU=cpus), max_resources=Resources.parse({"CPU": most}))
        numbers = [bought(result).get(each.type.name, 0) for each in types]
        assert is_allowed(numbers)
        assert outcome(numbers) == min(
            map(outcome, filter(is_allowed, product(range(14), range(4), range(14), range(2))))
        )
