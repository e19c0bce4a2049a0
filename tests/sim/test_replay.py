import random

import pytest
from pytest import approx

from autoscaler.model.catalogue import Market
from autoscaler.model.demand import Request
from autoscaler.sim import bound
from autoscaler.sim.cloud import Conditions, StockLimit
from autoscaler.sim.outcome import outcome_of
from autoscaler.sim.workload import Workload
from tests.sim.rig import S, prepared, rentals, replayed, simulated, task
from tests.support.world import shape

SPOT = {"s": {**S, "market": "spot", "spot_price": 1.8}}
MIXED = {
    "s": {"resources": {"CPU": 4}, "price": 0.2, "market": "both", "spot_price": 0.1},
    "l": {"resources": {"CPU": 16}, "price": 0.5},
    "g1": {"resources": {"CPU": 4, "GPU": 1}, "price": 1},
    "g4": {"resources": {"CPU": 16, "GPU": 4}, "price": 2.5},
    "g8": {"resources": {"CPU": 64, "GPU": 8}, "price": 12},
}


def random_tasks(seed, count=30):
    draw = random.Random(seed)
    shapes = [{"CPU": 1}, {"CPU": 3}, {"CPU": 2, "GPU": 0.6}, *[{"CPU": 4, "GPU": 1}] * 3, {"GPU": 8}]
    return [
        task(draw.uniform(0, 1500), draw.choice([0, 2, 90, 250, 600]), draw.random() < 0.7, **draw.choice(shapes))
        for _ in range(count)
    ]


def test_one_task_pays_for_its_boot_its_work_and_the_idle_timeout():
    outcome = simulated([task(0, 600, CPU=1)])
    assert outcome.cost == approx(0.96)
    assert outcome.cost_split == approx({"booting": 0.06, "work": 0.15, "stranded": 0.45, "idle": 0.3})
    assert (outcome.mean_wait_s, outcome.launches, outcome.duration_s) == (60, 1, 960)
    assert outcome.utilisation == approx({"CPU": 150 / 960}, abs=1e-4)
    assert outcome.lower_bound == approx(0.15)


def test_a_task_within_the_idle_timeout_reuses_the_node_and_a_later_one_boots_another():
    outcome = simulated([task(0, 600), task(900, 100), task(5000, 40)])
    assert outcome.cost == approx(1.3 + 0.4)
    assert (outcome.mean_wait_s, outcome.p95_wait_s, outcome.launches) == (40, 60, 2)


def test_a_task_waits_for_the_next_tick_and_so_does_the_idle_clock():
    assert rentals(replayed([task(0, 100), task(2, 101)])) == [("s", 0, 460), ("s", 5, 470)]


def test_a_node_is_billed_for_at_least_a_minute():
    assert simulated([task(0, 5)], conditions=Conditions(boot_s=10), idle_timeout=0).cost == approx(0.06)


@pytest.mark.parametrize("limit", [{"max_workers": 1}, {"conditions": Conditions(stock=(StockLimit("s", 1),))}])
def test_tasks_queue_behind_a_limit_and_a_higher_priority_goes_first(limit):
    outcome = simulated([task(0, 100), task(0, 100), task(10, 40, priority=1)], **limit)
    assert outcome.cost == approx(0.06 + 0.24 + 0.3)
    assert outcome.mean_wait_s == approx((50 + 100 + 200) / 3, abs=0.001)


def test_min_workers_are_billed_from_the_start_to_the_last_task_even_on_spot():
    outcome = simulated([task(100, 900)], {"s": {**SPOT["s"], "min_workers": 1}}, Conditions(spot_life_s=10**6))
    assert (outcome.cost, outcome.mean_wait_s) == (approx(0.5), 0)


def test_a_request_keeps_its_nodes_until_it_is_cleared():
    requests = ((0.0, (Request("a", ((shape(CPU=1), 8),)),)), (1000.0, ()))
    assert simulated(Workload((), requests)).cost == approx(2 * 1.3)


def test_gpu_shares_do_not_span_devices():
    assert simulated([task(0, 100, GPU=0.6)] * 3, {"g": {"resources": {"GPU": 2}, "price": 1}}).launches == 2


@pytest.mark.parametrize(("rule", "neighbour"), [("first", 0), ("tight", 1), ("spread", 2)])
def test_the_engine_places_by_its_own_rule(rule, neighbour):
    tasks = [task(0, 900, CPU=7), task(100, 900, CPU=8), task(200, 900, CPU=6), task(300, 9, CPU=1)]
    runs = replayed(tasks, {"t": {"resources": {"CPU": 10}, "price": 1}}, placement=rule).engine.runs
    assert runs[3].worker is runs[neighbour].worker


def test_a_task_that_fits_no_type_is_reported_and_the_others_run():
    outcome = simulated([task(0, 600), task(0, 5, GPU=1), task(9, 5, GPU=1)])
    assert (outcome.cost, outcome.tasks_finished, outcome.tasks_unfinished) == (approx(0.96), 1, 2)
    assert "{GPU 1} fits no type" in outcome.unfinished[0].reason


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ({"max_workers": 0}, "max_workers"),
        ({"conditions": Conditions(stock=(StockLimit("s", 0),))}, "left waiting"),
        ({"conditions": Conditions(boot_s=700)}, "did not join within 10m"),
        ({"types": SPOT, "conditions": Conditions(spot_life_s=100)}, "given up after losing its node 10 times"),
    ],
)
def test_a_task_that_can_never_finish_ends_the_replay_and_is_reported(obstacle, cause):
    outcome = simulated([task(0, 10**6)], **obstacle)
    assert (outcome.tasks_finished, outcome.tasks_unfinished) == (0, 1)
    assert cause in outcome.unfinished[0].reason


def test_spot_losses_restart_tasks_and_follow_the_seed():
    first, again, other = (
        simulated([task(0, 900)] * 6, SPOT, Conditions(spot_life_s=1500, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first.tasks_finished == 6 and first.restarts > 0


def test_empty_time_takes_no_ticks():
    assert replayed([task(0, 10**7), task(10**8, 5)]).loop.view.ticks < 30


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (1, {"placement": "first"}),
        (2, {"placement": "spread", "interval": 7.3, "max_workers": 4}),
        (3, {"conditions": Conditions(400, (StockLimit("s", 1, Market.SPOT),), spot_life_s=900)}),
        (4, {"consolidation": {"enabled": True}}),
        (5, {"headroom": [{"resources": {"CPU": 2}}], "idle_timeout": 45}),
    ],
)
def test_skipping_ticks_changes_nothing(seed, settings):
    skipping, ticking = (prepared(random_tasks(seed), MIXED, **{"idle_timeout": "auto", **settings}) for _ in "12")
    skipping.run()
    ticking.run(every_tick=True)
    assert rentals(skipping) == rentals(ticking)
    assert outcome_of(skipping) == outcome_of(ticking)
    assert skipping.loop.view.ticks < ticking.loop.view.ticks


def test_the_loop_cannot_tell_a_duration_before_the_task_ends():
    def launches_before_any_end(duration):
        tasks = [task(100 * n, duration, CPU=4, GPU=1) for n in range(12)]
        return [each[:2] for each in rentals(replayed(tasks, MIXED, idle_timeout="auto"))]

    assert launches_before_any_end(2000) == launches_before_any_end(10**6)


@pytest.mark.parametrize("seed", range(4))
def test_the_bill_is_the_sum_of_its_parts_and_above_both_bounds(seed, monkeypatch):
    replay = replayed(random_tasks(seed), MIXED, Conditions(boot_s=0), idle_timeout=0)
    outcome = outcome_of(replay)
    monkeypatch.setattr(bound, "_MOST_PAIRS", 0)
    assert 0 < outcome_of(replay).lower_bound <= outcome.lower_bound <= outcome.cost
    assert outcome.cost == approx(sum(use.cost for use in outcome.types.values()), abs=1e-4)


@pytest.mark.parametrize(("cpus", "hours"), [(3, 12), (2, 6), (1.5, 6), (1.2, 4), (1, 3)])
def test_the_bound_knows_how_many_tasks_share_a_node(cpus, hours):
    assert simulated([task(0, 3600, CPU=cpus)] * 12).lower_bound == approx(3.6 * hours)
