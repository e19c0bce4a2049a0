import os
import shutil
from pathlib import Path

import pytest

from tests.support.queues import SUBMIT, private_queue, queued, stand_in

dask = pytest.importorskip("dask", reason="needs dask")
distributed = pytest.importorskip("distributed", reason="needs dask")
pytestmark = pytest.mark.engine

CONFIGS = Path(__file__).parents[3] / "configs"


@pytest.fixture(params=["sge", "slurm"])
def queue(request):
    with private_queue(request.param) as name:
        yield name


def test_one_task_in_the_middle_of_a_graph_gets_one_job_in_the_long_queue(queue, tmp_path, monkeypatch):
    from autoscaler.dask import HeterogeneousCluster, restrict

    def bottleneck(numbers):
        assert (os.environ.get("SLURM_JOB_PARTITION") or os.environ["QUEUE"]) == "q_1day"
        return sum(numbers)

    submissions = tmp_path / "submissions"
    stand_in(
        tmp_path, monkeypatch, SUBMIT[queue], f'echo "$*" >>{submissions}; exec {shutil.which(SUBMIT[queue])} "$@"'
    )
    monkeypatch.chdir(tmp_path)
    first = [dask.delayed(lambda number: number + 1)(number) for number in range(100)]
    middle = restrict(dask.delayed(bottleneck)(first), {"q_1day": 1})
    last = [dask.delayed(lambda total, number: total + number)(middle, number) for number in range(100)]

    with HeterogeneousCluster(CONFIGS / f"{queue}.yaml", host="127.0.0.1") as cluster:
        cluster.scale(1, instance_type="default")
        # On a queue, tasks of unknown length would get a job each, and this machine runs them all.
        cluster.adapt(minimum=0, maximum_jobs=3)
        with distributed.Client(cluster) as client:
            assert client.compute(dask.delayed(sum)(last)).result(timeout=200) == 100 * 5050 + 4950

    jobs = submissions.read_text().splitlines()
    assert sum("as+q_1day+" in job for job in jobs) == 1
    assert len(jobs) <= 5
    assert queued(queue) == []
