import pytest

from autoscaler.planner import planning
from autoscaler.planner.snapshot import Cause
from tests.planner.making import L, S, bought, carried_out, gang, node, offer, pending, plan, snapshot

TWO = {"CPU": 2}


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("STRICT_SPREAD", {"s": 4}), ("SPREAD", {"s": 2}), ("PACK", {"s": 2}), ("STRICT_PACK", {"l": 1})],
)
def test_only_a_strict_strategy_costs_more(strategy, expected):
    assert bought(plan([S, L], gang(strategy, *[TWO] * 4))) == expected


def test_at_one_price_a_pack_gang_gets_one_node():
    assert bought(plan([S, L], gang("PACK", *[TWO] * 8))) == {"l": 1}


def test_a_spread_gang_that_lost_a_node_gets_that_one_node_again():
    types = [offer(name, 0.2, {"CPU": 4, name: 1}) for name in ("R1", "R2", "R3")]
    survivors = [node(kind, kind.type.name, using={kind.type.name: 1}) for kind in types[1:]]
    assert bought(plan(types, *survivors, gang("STRICT_SPREAD", {"R1": 1}, placed_on=["R2", "R3"]))) == {"R1": 1}


def test_a_spread_gang_avoids_the_nodes_that_hold_its_other_bundles():
    assert bought(plan([S], node(S, "a", using=TWO), gang("STRICT_SPREAD", TWO, placed_on=["a"]))) == {"s": 1}


def test_spread_gangs_share_nodes_with_each_other_and_stay_settled():
    before = snapshot([S], *(gang("STRICT_SPREAD", TWO, TWO, TWO, name=str(number)) for number in range(30)))
    decided = planning.plan(before)
    assert bought(decided) == {"s": 45}
    assert not planning.plan(carried_out(before, decided)).launch


def test_a_gang_that_the_limit_cuts_short_gets_nothing_and_blocks_no_other_work():
    big, small = gang("STRICT_SPREAD", *[TWO] * 3, name="big", priority=9), gang("PACK", TWO, TWO, name="small")
    decided = plan([S], big, small, pending(CPU=4), max_workers=2)
    assert bought(decided) == {"s": 2}
    assert [(entry.name, entry.count, entry.reason) for entry in decided.unplaced] == [
        ("big", 3, "all or nothing: the cluster's max_workers of 2 is reached")
    ]


def test_an_impossible_gang_gets_nothing_and_blocks_no_other():
    impossible = gang("PACK", TWO, {"CPU": 99}, name="a"), gang("STRICT_PACK", TWO, TWO, TWO, name="b")
    decided = plan([S], *impossible, gang("PACK", TWO, name="c"))
    assert [hold.name for launch in decided.launch for hold in launch.holds] == ["c"]
    remedy = "add a larger type to available_instance_types"
    assert {entry.name: (entry.cause, entry.reason) for entry in decided.unplaced} == {
        "a": (Cause.IMPOSSIBLE, f"needs 99 CPU; the most on any type is 4 (s); {remedy}"),
        "b": (Cause.IMPOSSIBLE, f"STRICT_PACK on one node needs 6 CPU; the most on any type is 4 (s); {remedy}"),
    }


def test_the_gpu_shares_of_a_strict_pack_gang_each_need_one_device():
    types = [offer("two", 2, {"GPU": 2}), offer("four", 4, {"GPU": 4})]
    shares = gang("STRICT_PACK", *[{"GPU": 0.6}] * 3)
    assert bought(plan(types, shares)) == {"four": 1}
    assert "cannot be arranged" in plan(types[:1], shares).unplaced[0].reason


def test_upscaling_speed_does_not_split_a_gang():
    wide = gang("STRICT_SPREAD", *[TWO] * 8)
    assert bought(plan([S], wide, upscaling_speed=1.0)) == {"s": 8}
    held_back = plan([S], *(node(S, state="booting") for _ in range(5)), wide, upscaling_speed=1.0)
    assert (held_back.launch, held_back.placed, held_back.unplaced[0].cause) == ((), {}, Cause.PACED)
