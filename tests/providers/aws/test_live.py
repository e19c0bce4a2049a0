"""`autoscaler run` in a process of its own, against a moto server."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import boto3
import pytest

from autoscaler import request_resources
from autoscaler.control.ports.clock import SystemClock
from tests.support.ec2 import REGION, Ec2, moto_server
from tests.support.ec2_account import ONE_TYPE, user_data_of, written_config
from tests.support.processes import autoscaler, running_loop


@pytest.fixture
def server():
    with moto_server() as url, Ec2(SystemClock()).installed() as layer:
        layer.url, layer.client = url, boto3.client("ec2", REGION, endpoint_url=url)
        yield layer


def ids(nodes):
    return sorted(node["id"] for node in nodes)


def test_a_killed_loop_buys_nothing_twice_and_its_fleet_is_guarded_adopted_and_ended(server, tmp_path):
    image = next(iter(server.backend.amis))
    stranger = server.client.run_instances(ImageId=image, InstanceType="m5.large", MinCount=1, MaxCount=1)
    launched, killed = threading.Event(), threading.Event()
    server.after["RunInstances"].append(lambda: (launched.set(), killed.wait(100)))
    config = written_config(ONE_TYPE, {"endpoint_url": server.url}, interval=0.2)
    with running_loop(tmp_path, config) as loop:
        request_resources(num_cpus=12)
        loop.wait_for(launched.is_set)
        loop.kill()
        killed.set()
    fleet = sorted({each.id for each in server.alive()} - {stranger["Instances"][0]["InstanceId"]})
    with running_loop(tmp_path, config) as loop:
        loop.wait_for(lambda: loop.types("ready") == ["m5.xlarge"] * 3)
        loop.wait_ticks(3)
        assert (ids(loop.status()["nodes"]), len(loop.status()["requests"])) == (fleet, 1)
        second = autoscaler("run", tmp_path / "config.yaml", "--state-dir", tmp_path / "second")
        assert (second.returncode, "belong to another loop" in second.stderr) == (1, True)
        loop.kill()
    shutil.rmtree(loop.state_dir)
    with running_loop(tmp_path, config, "--adopt") as loop:
        loop.wait_for(lambda: ids(loop.status()["nodes"]) == fleet)
        down = autoscaler("down", tmp_path / "config.yaml", "--yes")
        assert (down.returncode, loop.process.wait(60)) == (0, 0), down.stderr
    assert loop.log().endswith("stopping for `autoscaler down`\n") and "leaving" not in loop.log()
    assert (server.types(), len(server.sent("RunInstances"))) == (["m5.large"], 2)


@pytest.mark.engine
def test_an_instances_user_data_joins_dask_and_runs_a_task(server, tmp_path):
    distributed = pytest.importorskip("distributed")
    types = {"m5.large": {"resources": {"CPU": 1, "licence": 1}, "setup_commands": ["export SET_UP=yes"]}}
    cluster = distributed.LocalCluster(n_workers=0, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0")
    engine = {"type": "dask", "address": cluster.scheduler_address}
    config = written_config(types, {"endpoint_url": server.url}, engine=engine, interval=0.2, idle_timeout=1)
    with cluster, distributed.Client(cluster) as client, running_loop(tmp_path, config) as loop:
        task = client.submit(os.getenv, "SET_UP", resources={"licence": 1})
        (instance,) = loop.wait_for(server.alive)
        (tmp_path / "user-data").write_text(user_data_of(server.client, instance.id))
        path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
        environment = os.environ | {"AUTOSCALER_NODE_ID": instance.id, "PATH": path, "TMPDIR": str(tmp_path)}
        node = subprocess.Popen(["bash", "user-data"], cwd=tmp_path, env=environment, start_new_session=True)
        try:
            assert task.result(timeout=120) == "yes"
            loop.wait_for(lambda: loop.types("ready") == ["m5.large"])
            assert ids(loop.status()["nodes"]) == [instance.id]
            task.release()
            loop.wait_for(lambda: not server.alive())
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(node.pid, signal.SIGKILL)
            node.wait()
