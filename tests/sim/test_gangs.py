import re
from dataclasses import replace

import pytest
from pytest import approx

from autoscaler.sim.cloud import Conditions
from autoscaler.sim.outcome import outcome_of
from tests.sim.rig import S, prepared, replayed, simulated, task
from tests.support.world import shape


def gang(nodes, *arguments, **resources):
    return replace(task(*arguments, **resources), nodes=nodes)


def test_a_gang_starts_on_all_of_its_nodes_at_once_and_is_one_task():
    replay = replayed([task(0, 500), gang(3, 100, 200, CPU=1)], max_workers=3)
    ((start, end),) = {(run.started_at, run.ended_at) for run in replay.engine.runs[1:]}
    assert start >= 560 and end == start + 200
    assert len({run.worker for run in replay.engine.runs[1:]}) == 3
    outcome = outcome_of(replay)
    assert (outcome.tasks_finished, outcome.max_wait_s, outcome.lower_bound) == (2, start - 100, approx(0.65))


def test_a_gang_that_the_limits_do_not_allow_buys_nothing_and_is_reported():
    outcome = simulated([gang(3, 0, 200)], max_workers=2)
    assert (outcome.cost, outcome.tasks_unfinished) == (0, 1)
    assert re.search("on each of 3 nodes was left waiting: .*max_workers", outcome.unfinished[0].reason)


def test_the_loss_of_one_node_restarts_the_whole_gang():
    replay = replayed([gang(2, 0, 900)], {"s": {**S, "market": "spot"}}, Conditions(spot_life_s=1500, seed=1))
    outcome, runs = outcome_of(replay), replay.engine.runs
    assert outcome.tasks_finished == 1 and len(runs) == 2 * (outcome.restarts + 1) > 2
    assert [run.ended_at for run in runs[::2]] == [run.ended_at for run in runs[1::2]]


@pytest.mark.parametrize(("cpus", "nodes", "each"), [(3, 1, 3), (16, 1, 16), (64, 4, 16), (18, 2, 9)])
def test_a_divisible_job_takes_few_nodes_but_not_of_a_far_more_expensive_type(cpus, nodes, each):
    types = {
        "s": {"resources": {"CPU": 4}, "price": 0.22},
        "l": {"resources": {"CPU": 16}, "price": 0.8},
        "gpu": {"resources": {"CPU": 96, "GPU": 8}, "price": 30},
    }
    (split,) = prepared([replace(task(0, 9, CPU=cpus), divisible=True)], types).workload.tasks
    assert (split.nodes, split.shape) == (nodes, shape(CPU=each))


def test_a_job_that_no_type_holds_is_split_only_when_asked():
    assert simulated([task(0, 9, CPU=8)]).tasks_finished == 0
    assert simulated([task(0, 9, CPU=8)], conditions=Conditions(split=True)).launches == 2
