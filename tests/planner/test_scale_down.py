"""Which nodes go, and which stay."""

from dataclasses import replace

from autoscaler.model.demand import Hold, Kind
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Plan
from tests.planner.making import (
    G1,
    L,
    S,
    bought,
    carried_out,
    changed,
    ended,
    foreign,
    node,
    pending,
    plan,
    request,
    shape,
    snapshot,
)


def test_a_lightly_used_node_is_left_alone():
    assert plan([S, L], node(S, using={"CPU": 1})) == Plan()


def test_only_our_ready_nodes_go_and_only_once_their_idle_timeout_is_up():
    staying = [
        node(S, idle_s=299),
        node(S, idle_s=999, busy=True),
        node(S, idle_s=999, state="booting"),
        node(S, idle_s=999, leaving=True),
        foreign("head", CPU=4)._replace(idle_s=999),
    ]
    decided = plan([S, G1], *staying, node(G1, "gpu", idle_s=300))
    assert [(ending.node_id, ending.reason) for ending in decided.terminate] == [("gpu", "idle for 5m")]


def test_pending_work_goes_to_busy_nodes_so_that_idle_ones_can_go():
    fleet = node(S, "idle", idle_s=300), node(S, using={"CPU": 1})
    assert ended(plan([S], *fleet, pending(3, CPU=1))) == ["idle"]
    assert plan([S], *fleet, pending(4, CPU=1)).kept == {"idle": "needed for pending 1 x {CPU 1}"}


def test_a_request_keeps_the_cheapest_idle_nodes_that_cover_it():
    fleet = [node(kind, kind.type.name, idle_s=300) for kind in (G1, L, S)]
    assert ended(plan([S, L, G1], *fleet, request(4, CPU=1))) == ["g1", "l"]
    assert ended(plan([S, L, G1], *fleet, request(16, CPU=1))) == ["g1", "s"]


def test_a_request_stays_on_its_idle_node_until_a_busy_one_can_cover_it():
    holds = (Hold(Kind.REQUEST, "default", shape(CPU=1), 4),)
    fleet = node(S, "other"), node(S, "holder", holds=holds)
    assert list(plan([S], *fleet, request(4, CPU=1)).placed) == ["holder"]
    assert list(plan([S], *fleet, node(S, "busy", using={"CPU": 4}), request(4, CPU=1)).placed) == ["busy"]


def test_a_request_counts_ready_nodes_before_booting_ones():
    booting = node(S, state="booting", holds=(Hold(Kind.REQUEST, "default", shape(CPU=4), 1),))
    assert list(plan([S, L], booting, node(L, "ready"), request(CPU=4)).placed) == ["ready"]


def test_holds_are_followed_under_another_name():
    before = snapshot([S], pending(40, name="a", CPU=1.5), pending(20, name="b", CPU=1))
    after = carried_out(before, planning.plan(before))
    renamed = replace(after, demand=tuple(replace(entry, name="") for entry in after.demand))
    assert {hold.count for holds in planning.plan(renamed).placed.values() for hold in holds} == {1, 2}
    assert bought(planning.plan(renamed)) == {}


def test_min_workers_keeps_ready_nodes_and_a_booting_one_stands_in_for_none():
    kind = changed(S, min_workers=1)
    decided = plan([kind], node(kind, "a", idle_s=900), node(kind, "b", idle_s=400), node(kind, state="booting"))
    assert (ended(decided), decided.kept) == (["a"], {"b": "s has a min_workers of 1"})


def test_a_request_uses_the_node_that_a_minimum_keeps_anyway():
    kind = changed(L, min_workers=1)
    assert ended(plan([S, kind], node(S, "s", idle_s=300), node(kind, idle_s=300), request(CPU=4))) == ["s"]


def test_over_a_lowered_limit_idle_nodes_go_at_once_even_from_a_request():
    fleet = [node(S, using={"CPU": 1}), node(S, using={"CPU": 1}), *(node(S, name) for name in "abc")]
    for types, limits in (
        ([S], {"max_workers": 2}),
        ([S], {"max_hourly_cost": 0.4}),
        ([changed(S, max_workers=2)], {}),
    ):
        decided = plan(types, *fleet, request(20, CPU=1), **limits)
        assert (ended(decided), decided.unplaced[0].count, bought(decided)) == (["a", "b", "c"], 12, {})


def test_over_a_limit_the_dear_node_goes_and_one_that_is_leaving_counts_as_gone():
    fleet = node(S, "s"), node(L, "l"), node(S, state="terminating")
    assert ended(plan([S, L], *fleet, max_workers=1)) == ["l"]


def test_a_rise_in_price_terminates_nothing_but_a_lowered_limit_still_does():
    fleet = [node(S, name, price_rise=0.05) for name in "abcd"]
    assert ended(plan([S], *fleet, request(16, CPU=1), max_hourly_cost=0.6)) == []
    assert [each.over_limit for each in plan([S], *fleet, request(16, CPU=1), max_hourly_cost=0.5).terminate] == [True]
