"""Which types are bought, and how many."""

import random
from concurrent.futures import ThreadPoolExecutor

import highspy
import pytest

from autoscaler.model.demand import Kind
from autoscaler.planner import packing, planning
from autoscaler.planner.packing.highs import Program
from tests.planner.checking import check
from tests.planner.making import (
    G1,
    G4,
    L,
    S,
    bought,
    carried_out,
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
from tools.bench_planner import snapshot_of, synthetic_case


@pytest.mark.parametrize(("dear", "cheap"), ["ab", "ba"])
def test_of_two_types_of_one_size_the_cheaper_is_bought_whatever_their_names_or_order(dear, cheap):
    types = [offer(name, price, {"CPU": 8, "memory": "64GiB"}) for name, price in ((dear, 0.62), (cheap, 0.50))]
    assert bought(plan(types, pending(CPU=8))) == bought(plan(types[::-1], pending(CPU=8))) == {cheap: 1}


def test_two_small_gpu_nodes_beat_a_large_one_whether_the_work_comes_at_once_or_in_turn():
    task = {"CPU": 2, "GPU": 1, "memory": "13GiB"}
    at_once = plan([G1, G4], pending(2, **task))
    assert (bought(at_once), at_once.hourly_cost, at_once.lower_bound) == ({"g1": 2}, 2.0, 2.0)
    first = plan([G1, G4], pending(**task))
    second = plan([G1, G4], node(G1, state="booting", holds=first.launch[0].holds), pending(2, **task))
    assert bought(first) == bought(second) == {"g1": 1}


def test_unpriced_accelerator_nodes_are_not_bought_for_cpu_work():
    types = [
        offer("s", None, {"CPU": 4}),
        offer("g1", None, {"CPU": 4, "GPU": 1}),
        offer("tpu", None, {"CPU": 8, "TPU": 4}),
    ]
    assert bought(plan(types, pending(8, CPU=1))) == {"s": 2}


@pytest.mark.parametrize(("price", "cpus", "expected"), [(0.20, 1, "s"), (0.19, 1, "a"), (9.0, 6, "a")])
def test_an_accelerator_node_takes_cpu_work_only_if_it_is_cheaper_or_nothing_else_can(price, cpus, expected):
    assert bought(plan([S, offer("a", price, {"CPU": 8, "GPU": 1})], pending(CPU=cpus))) == {expected: 1}


def test_cpu_work_shares_the_node_that_gpu_work_needs():
    assert bought(plan([S, G1], pending(12, CPU=1), pending(CPU=1, GPU=1))) == {"g1": 1, "s": 3}


@pytest.mark.parametrize("cpus", [16, 4_000])
def test_at_one_price_small_nodes_are_bought_so_that_the_fleet_can_shrink_in_steps(cpus):
    assert bought(plan([S, L], pending(cpus, CPU=1))) == {"s": cpus // 4}


def test_at_one_price_large_nodes_are_bought_where_small_ones_would_use_up_max_workers():
    assert bought(plan([S, L], pending(16, CPU=1), max_workers=5)) == {"l": 1}


def test_at_one_price_the_roomier_type_is_bought():
    assert bought(plan([S, offer("t", 0.20, {"CPU": 4, "memory": "32GiB"})], pending(CPU=1))) == {"t": 1}


def test_bundles_that_add_up_to_a_types_memory_fit_one_node():
    assert bought(plan([S], pending(16, memory=1073741824))) == {"s": 1}


def test_large_demand_is_planned_as_groups():
    assert bought(plan([L], pending(1_000, CPU=15))) == {"l": 1_000}
    full = [node(L, using={"CPU": 16}) for _ in range(1_337)]
    assert bought(plan([L], *full, pending(13_315, CPU=2))) == {"l": 1_665}
    huge = plan([S], pending(10**9, CPU=1), pending(10**9, memory="4GiB"))
    assert (bought(huge), len(huge.launch)) == ({"s": 250_000_000}, 1)


def test_a_bundle_that_needs_nothing_needs_one_node():
    assert bought(plan([L, offer("bare", 0.01, {})], pending(10**9))) == {"bare": 1}
    assert bought(plan([S], node(S, using={"CPU": 4}), pending(5))) == {}


@pytest.mark.parametrize("cpus", [8, 800])
def test_no_more_free_nodes_are_taken_than_are_needed(cpus):
    assert bought(plan([S, offer("own", 0, {"CPU": 4})], pending(cpus, CPU=1))) == {"own": cpus // 4}


def test_existing_room_goes_to_the_bundle_that_would_cost_most_to_buy_for():
    types = [offer("cpu", 0.1, {"CPU": 8}), offer("mem", 0.9, {"CPU": 8, "memory": "16GiB"})]
    decided = plan(types, foreign("head", CPU=8, memory="4GiB"), pending(CPU=8), pending(CPU=1, memory="2GiB"))
    assert bought(decided) == {"cpu": 1}


def test_free_gpu_shares_on_two_devices_do_not_add_up():
    two = offer("two", 2.0, {"GPU": 2})
    used = node(two, using={"GPU": 1.2}, free_gpus=(4_000, 4_000))
    assert bought(plan([two], used, pending(GPU=0.6))) == {"two": 1}
    assert bought(plan([two], used, pending(2, GPU=0.4))) == {}
    assert bought(plan([two], pending(300, GPU=0.6), pending(300, GPU=0.4))) == {"two": 150}


@pytest.mark.parametrize(
    ("selector", "expected"), [("ml", "ml"), ("!web", "none"), ("in(ml,web)", "web"), ("!in(ml,web)", "none")]
)
def test_selectors_choose_among_labelled_types(selector, expected):
    types = [offer(team, price, {"CPU": 4}, labels={"team": team}) for team, price in (("web", 0.1), ("ml", 0.3))]
    decided = plan([*types, offer("none", 0.2, {"CPU": 4})], pending(CPU=1, where={"team": selector}))
    assert bought(decided) == {expected: 1}


QUEUE = offer("queue", 0.05, {"CPU": 4, "q_1day": 1}, dedicated=True, labels={"queue": "long"})


@pytest.mark.parametrize(
    ("demand", "expected"),
    [
        (pending(CPU=1), "s"),
        (pending(CPU=1, where={"queue": "!short"}), "s"),
        (pending(CPU=1, q_1day=1), "queue"),
        (pending(CPU=1, where={"queue": "long"}), "queue"),
        (pending(CPU=1, where={"instance-type": "in(queue,s)"}), "queue"),
    ],
)
def test_a_dedicated_type_is_bought_only_for_what_it_alone_offers_or_what_names_it(demand, expected):
    assert bought(plan([S, QUEUE], demand)) == {expected: 1}


def test_a_dedicated_type_is_no_way_around_another_types_limit():
    assert bought(plan([changed(S, max_workers=1), QUEUE], pending(8, CPU=1))) == {"s": 1}
    assert bought(plan([changed(S, max_workers=0), QUEUE], pending(4, CPU=1))) == {"queue": 1}


def test_a_node_for_min_workers_is_room():
    decided = plan([changed(L, min_workers=1), S], pending(20, CPU=1))
    assert (bought(decided), decided.lower_bound) == ({"l": 1, "s": 1}, 1.0)
    assert decided.launch[0].reason == "min_workers of 1, with room for pending 16 x {CPU 1}"


def test_a_request_is_a_floor_on_capacity_and_does_not_add_to_the_work():
    assert bought(plan([S], node(S, using={"CPU": 4}), request(8, CPU=1))) == {"s": 1}
    assert bought(plan([S], pending(8, CPU=1), request(8, CPU=1))) == {"s": 2}
    assert bought(plan([S, G1], pending(CPU=4), request(GPU=1))) == {"g1": 1}
    assert bought(plan([S], request(8, name="a", CPU=1), request(4, name="b", CPU=1))) == {"s": 3}


def test_headroom_is_kept_free_beside_pending_work():
    headroom = ((shape(CPU=2), 2),)
    assert bought(plan([S], node(S), headroom=headroom)) == {}
    (launch,) = plan([S], node(S), pending(CPU=1), headroom=headroom).launch
    assert (launch.count, {hold.kind for hold in launch.holds}) == (1, {Kind.HEADROOM})


def test_a_launch_says_what_it_is_for_and_what_came_second():
    (launch,) = plan([S, L, G1], pending(12, CPU=1)).launch
    assert (launch.reason, launch.runner_up) == ("pending 12 x {CPU 1}, as the cheapest fit", "1 x l at $0.80/h")
    (launch,) = plan([offer("s", 0.2, {"CPU": 4}, 0, "s is out of stock"), L], request(name="train", CPU=4)).launch
    assert launch.reason == "request train (1 x {CPU 4}), as the best fit within the limits"
    assert launch.runner_up == "1 x s at $0.20/h, but s is out of stock"


def test_a_launch_speaks_of_other_types_only_if_there_are_any():
    assert [each.reason for each in plan([L], pending(CPU=8)).launch] == ["pending 1 x {CPU 8}"]
    (launch,) = plan([S, L], pending(CPU=8)).launch
    assert launch.reason == "pending 1 x {CPU 8}, which no other type holds"


def cut_up_nodes(nodes, seed):
    """Bundles made by cutting `l` nodes into three, so that as many nodes hold them with nothing to spare."""
    dice, demand = random.Random(seed), []
    for _ in range(nodes):
        cpus, gib = sorted(dice.sample(range(1, 16), 2)), sorted(dice.sample(range(4, 64, 4), 2))
        for start, end in zip(
            ((0, 0), *zip(cpus, gib, strict=True)), (*zip(cpus, gib, strict=True), (16, 64)), strict=True
        ):
            demand.append(pending(CPU=end[0] - start[0], memory=f"{end[1] - start[1]}GiB"))
    return demand


@pytest.mark.parametrize(("nodes", "within"), [(8, 1.0), (12, 1.0), (300, 1.005)])
def test_a_perfect_packing_is_found_and_stands_once_launched(nodes, within):
    before = snapshot([L], *cut_up_nodes(nodes, seed=nodes))
    decided = planning.plan(before)
    check(before, decided)
    assert bought(decided)["l"] <= nodes * within
    assert decided.lower_bound == pytest.approx(nodes * 0.8)
    assert not planning.plan(carried_out(before, decided)).launch


def test_booting_nodes_that_remember_nothing_are_packed_as_tightly():
    assert bought(plan([L], *(node(L, state="booting") for _ in range(10)), *cut_up_nodes(10, seed=1))) == {}


@pytest.mark.parametrize(("shapes", "names", "most_count"), [(1_000, 2, 2), (40, 2, 20_000), (200, 50, 0)])
def test_very_many_shapes_or_resources_get_a_sound_plan(shapes, names, most_count, monkeypatch):
    monkeypatch.setattr(packing, "_MOST_KINDS", 30)  # so that the bulkiest shapes, which are packed with care, are few
    dice, names = random.Random(0), [f"r{number}" for number in range(names)]
    types = [offer(f"t{size}", size / 100, dict.fromkeys(names, size)) for size in (100, 250)]
    demand = [
        pending(1 + most_count // (rank + 1) ** 2, **{name: dice.randint(10, 90) for name in dice.sample(names, 2)})
        for rank in range(shapes)
    ]
    situation = snapshot(types, *demand)
    decided = planning.plan(situation)
    check(situation, decided)
    assert not decided.unplaced
    assert decided.hourly_cost < decided.lower_bound * (1.2 if len(names) == 2 else 3)


@pytest.mark.parametrize(("bundles", "shapes", "best_known"), [(200, 30, 195.1), (1_000, 60, 946.72)])
def test_a_problem_of_middling_size_is_packed_well_with_few_linear_programs(bundles, shapes, best_known, monkeypatch):
    solved, solve = [], Program.solve
    monkeypatch.setattr(Program, "solve", lambda program: solved.append(1) or solve(program))
    assert planning.plan(snapshot_of(synthetic_case(bundles, shapes))).hourly_cost <= best_known * 1.005
    assert len(solved) <= 150


def test_a_program_that_has_used_highs_with_more_threads_gets_the_same_plan():
    def after_other_use():
        other = highspy.Highs()
        other.silent()
        other.setOptionValue("threads", 3)
        other.addVar(1, 2)
        other.run()
        packing.pack.cache_clear()
        return planning.plan(before)

    before = snapshot_of(synthetic_case(60, 12))
    # HiGHS keeps its number of threads for each thread that calls it.
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(after_other_use).result()
    packing.pack.cache_clear()
    assert theirs == planning.plan(before)


def test_an_engine_can_say_what_demand_is_for():
    (launch,) = plan([S], pending(name="to run load again", CPU=1), pending(name="7", CPU=2)).launch
    assert "pending 1 x {CPU 1} to run load again" in launch.reason and "7" not in launch.reason
