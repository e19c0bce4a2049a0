"""`autoscaler run` under a real Ray Train job."""

import os

import pytest

from tests.support.processes import autoscaler, running_loop
from tests.support.ray_cluster import NEEDS_RAY, cluster_file, needs, ray_head

pytestmark = [*NEEDS_RAY, needs("a Train that watches drains", "train/v2/_internal/execution/preemption.py")]

TRAIN = """
import os, threading, time
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def steps(config):
    with open(config["folder"] + "/starts", "a") as starts:
        print(os.environ["RAY_CLOUD_INSTANCE_ID"], file=starts)
    while not os.path.exists(config["folder"] + "/finish"):
        time.sleep(0.1)

def fit(folder, workers):
    try:
        DataParallelTrainer(
            steps,
            train_loop_config={"folder": folder},
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=True),
            run_config=ray.train.RunConfig(storage_path=folder),
        ).fit()
        outcomes.append("finished")
    except Exception as error:
        outcomes.append(str(error))

outcomes = []
"""


@pytest.mark.timeout(600)
def test_a_job_too_large_buys_nothing_and_a_drained_node_ends_with_its_job(tmp_path):
    file = cluster_file({"gpu": {"resources": {"CPU": 1, "GPU": 1}, "max_workers": 2}}, idle_timeout_minutes=60)
    with ray_head() as head, running_loop(tmp_path, file) as loop, head.driver() as run:
        loop.wait_ticks(2)
        run(f"{TRAIN}\nthreading.Thread(target=fit, args=({str(tmp_path)!r}, 3)).start()")
        loop.wait_for(lambda: loop.types() or run("answer = outcomes"), 200)
        loop.wait_ticks(2)
        assert loop.types() == []
        assert 'only has a maximum of {"GPU": 2}' in run("answer = outcomes.pop()")

        run(f"threading.Thread(target=fit, args=({str(tmp_path)!r}, 1)).start()")
        starts = tmp_path / "starts"
        node_id = loop.wait_for(lambda: starts.exists() and starts.read_text().strip(), 200)
        where = {**os.environ, "AUTOSCALER_ADDRESS": loop.address, "AUTOSCALER_TOKEN": loop.token}
        assert autoscaler("drain", node_id, env=where).returncode == 0
        loop.wait_for(lambda: f"{node_id} takes work until it is idle" in str(loop.status()))
        assert run("answer = ray._private.state.state.get_draining_nodes()") == {}
        undone = autoscaler("drain", node_id, "--undo", env=where)
        assert (undone.returncode != 0, "stays" in undone.stdout) == (True, False)

        (tmp_path / "finish").touch()
        assert loop.wait_for(lambda: run("answer = outcomes")) == ["finished"]
        loop.wait_for(lambda: node_id not in [node["id"] for node in loop.status()["nodes"]])
        assert starts.read_text().split() == [node_id]
