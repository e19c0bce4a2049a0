"""Who is served when not everything can be, and the reasons that the others get."""

import pytest

from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, Shape
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Cause
from tests.planner.making import (
    G1,
    G4,
    L,
    S,
    bought,
    changed,
    foreign,
    node,
    offer,
    pending,
    plan,
    request,
    shape,
    snapshot,
)


def short(decided):
    return {entry.name: entry.count for entry in decided.unplaced}


def test_what_can_never_be_placed_is_explained_and_the_rest_is_served():
    decided = plan([S, G4], pending(GPU=999, name="many"), pending(GPUs=1, name="typo"), pending(CPU=1))
    assert bought(decided) == {"s": 1}
    assert {entry.name: (entry.cause, entry.reason) for entry in decided.unplaced} == {
        "many": (
            Cause.IMPOSSIBLE,
            "needs 999 GPU; the most on any type is 4 (g4); add a larger type to available_instance_types",
        ),
        "typo": (
            Cause.IMPOSSIBLE,
            "needs GPUs, an unknown resource: no type has it (did you mean GPU?)"
            "; if not, add it to a type's resources in available_instance_types",
        ),
    }


TEAM = offer("t", 0.2, {"CPU": 4}, labels={"team": "infra"})


@pytest.mark.parametrize(
    ("types", "wanted", "reason"),
    [
        ([G1], Shape(Resources.of({"gpu": 1})), "needs gpu, an unknown resource: no type has it (did you mean GPU?)"),
        ([TEAM], shape(memory="1GiB"), "needs memory, which no type declares"),
        ([L, G1], shape(CPU=8, GPU=1), "needs 1 GPU; no type with {CPU 8} has any"),
        ([TEAM], shape({"team": "infr"}), "no type has labels that match team=infr (did you mean infra?)"),
        ([TEAM], shape({"teams": "infra"}), "no type has labels that match teams=infra (did you mean team?)"),
        ([TEAM, L], shape({"team": "infra"}, CPU=8), "needs 8 CPU; the most on any type where team=infra is 4 (t)"),
    ],
)
def test_the_reason_names_what_is_missing_and_the_key_to_change(types, wanted, reason):
    (entry,) = plan(types, Demand(wanted, 1)).unplaced
    cause, _, remedy = entry.reason.rpartition("; ")
    assert cause == reason and remedy.endswith("available_instance_types")


@pytest.mark.parametrize(
    ("kind", "limits", "cause", "reason"),
    [
        (changed(S, max_workers=2), {}, Cause.LIMIT, "s is at its max_workers of 2"),
        (S, {"max_workers": 2}, Cause.LIMIT, "the cluster's max_workers of 2 is reached"),
        (S, {"max_hourly_cost": 0.5}, Cause.LIMIT, "max_hourly_cost of $0.50/h leaves $0.10/h, and s costs $0.20/h"),
        (offer("s", 0.2, {"CPU": 4}, 1, "the quota is used up"), {}, Cause.UNAVAILABLE, "the quota is used up"),
    ],
)
def test_a_node_on_its_way_out_counts_toward_each_limit_and_the_limit_is_named(kind, limits, cause, reason):
    decided = plan([kind], node(kind, state="terminating"), pending(3, CPU=4), **limits)
    assert bought(decided) == {"s": 1}
    assert [(entry.count, entry.cause, entry.reason) for entry in decided.unplaced] == [(2, cause, reason)]


def test_a_budget_that_is_met_exactly_is_not_lost_to_rounding():
    assert bought(plan([S], pending(9, CPU=4), max_hourly_cost=0.6)) == {"s": 3}


def test_work_that_only_a_foreign_node_can_hold_waits_for_it():
    decided = plan([S], foreign("head", licence=1), pending(2, licence=1), max_workers=0)
    (entry,) = decided.unplaced
    assert (list(decided.placed), entry.count, entry.cause) == (["head"], 1, Cause.LIMIT)
    assert "node head" in entry.reason


@pytest.mark.parametrize("scale", [1, 100])
def test_the_higher_priority_is_served_first_and_then_as_much_as_fits(scale):
    high, low = pending(scale, 1, "high", CPU=4), pending(100 * scale, 0, "low", CPU=1)
    decided = plan([S, L], high, low, max_workers=scale)
    assert (bought(decided), short(decided)) == ({"l": scale}, {"low": 88 * scale})


def test_many_priorities_are_served_in_order():
    demand = [pending(40, -rank, str(rank), CPU=1 + rank % 2) for rank in range(8)]
    decided = plan([S, L], *demand, max_hourly_cost=15.0)
    assert short(decided) == {"5": 30, "6": 40, "7": 40}


def test_a_higher_priority_takes_the_node_that_was_bought_for_a_lower_one():
    low = request(name="low", CPU=4)
    booting = node(S, state="booting", holds=plan([S], low).launch[0].holds)
    assert short(plan([S], booting, low, request(priority=1, name="high", CPU=4), max_workers=1)) == {"low": 1}


def test_headroom_gets_only_what_the_work_leaves():
    decided = plan([S, G1], pending(priority=-5, CPU=4), headroom=((shape(GPU=1), 1),), max_hourly_cost=0.5)
    assert (bought(decided), [entry.kind for entry in decided.unplaced]) == ({"s": 1}, ["headroom"])


def test_upscaling_speed_paces_pending_work_and_not_requests():
    first = plan([S], pending(100, CPU=4), upscaling_speed=1.0)
    assert (bought(first), first.unplaced[0].count, first.unplaced[0].cause) == ({"s": 5}, 95, Cause.PACED)
    fleet = [*(node(S, using={"CPU": 4}) for _ in range(20)), *(node(S, state="booting") for _ in range(4))]
    assert bought(plan([S], *fleet, pending(100, CPU=4), upscaling_speed=0.5)) == {"s": 6}
    assert bought(plan([S], request(100, CPU=4), upscaling_speed=1.0)) == {"s": 100}


def test_a_request_is_hopeless_only_if_neither_time_nor_stock_could_help():
    crowded = snapshot([offer("s", 0.2, {"CPU": 4}, 0, "no stock")], request(8, 9, "other", CPU=1), max_workers=2)
    assert planning.why_never(crowded, request(8, CPU=1)) is None
    assert planning.why_never(crowded, request(9, CPU=1)) == "the cluster's max_workers of 2 is reached"
    assert planning.why_never(crowded, request(CPU=9)).startswith("needs 9 CPU; the most on any type is 4 (s);")
