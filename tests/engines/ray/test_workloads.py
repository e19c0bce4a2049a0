"""The short form of tools/compare_ray.py. No scaler can do better than to run each task once, so Ray's is left out."""

import pytest

from tests.support.ray_cluster import NEEDS_RAY
from tools.compare_ray import run_cases, under_ours

pytestmark = NEEDS_RAY


@pytest.mark.timeout(600)
def test_with_stragglers_at_the_limit_and_nodes_coming_and_going_each_task_runs_once(tmp_path):
    with under_ours(tmp_path) as head, head.driver() as ask:
        outcome = run_cases(head, ask, tmp_path, ["objects", "actors"], straggle=8, timeout=400)
    assert outcome.finished, outcome.log
    assert (len(outcome.runs), set(outcome.runs.values())) == (13 + 6, {1})
    assert outcome.ended > 0
