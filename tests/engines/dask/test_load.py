import pytest

from autoscaler.engines.dask.load import threads_lacking
from autoscaler.engines.dask.summary import Batch


def batch(waiting, running=0, **facts):
    return Batch(needs={}, waiting=waiting, running=running, **facts)


@pytest.mark.parametrize(
    ("batches", "lacking"),
    [
        pytest.param([batch(12)], 12, id="a few unknown tasks get a thread each"),
        pytest.param([batch(10_000)], 4, id="many unknown tasks get a probe"),
        pytest.param([batch(1)] * 1000, 4, id="even with a name each"),
        pytest.param([batch(9_000, 4, duration_s=0.001, seen_s=1)], 0, id="milliseconds need no more"),
        pytest.param([batch(10_000, duration_s=0.001, seen_s=10)], 2, id="from zero, when known"),
        pytest.param([batch(1, duration_s=0.0, seen_s=10)], 1, id="some thread has to run it"),
        pytest.param([batch(9_996, 4, elapsed_s=1.5, seen_s=6)], 2, id="a slow import buys little"),
        pytest.param([batch(96, 4, long=4, elapsed_s=30, seen_s=120)], 96, id="long ones show by running"),
        pytest.param([batch(96, 4, duration_s=1, seen_s=50)], 16, id="total work over the target"),
        pytest.param([batch(100, duration_s=600, seen_s=None)], 100, id="a stated duration is believed"),
        pytest.param([batch(8, 4, duration_s=0.001, elapsed_s=2, seen_s=9)], 6, id="short before, long now"),
        pytest.param([batch(0, 8, long=8), batch(1, duration_s=0.01)], 1, id="short behind long"),
        pytest.param([batch(0, 8, long=8), batch(500)], 4, id="unknown behind long"),
    ],
)
def test_threads_that_ready_tasks_are_worth(batches, lacking):
    assert threads_lacking(batches, 5.0) == lacking


def test_with_no_target_duration_every_task_counts():
    assert threads_lacking([batch(10_000, 4, duration_s=0.001)], 0) == 10_000
