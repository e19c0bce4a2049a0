"""HeterogeneousCluster on the local provider, with real worker processes."""

import os
import re
import socket
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

import dask
from distributed import Client

from autoscaler.control.ports.provider import Resolved
from autoscaler.dask import HeterogeneousCluster, restrict
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.providers.local import LocalProvider
from tests.support.dask_rig import rigs
from tests.support.processes import autoscaler, free_port, wait_for, write_yaml

pytestmark = pytest.mark.engine

CONFIG = {
    "max_workers": 3,
    "idle_timeout": 1,
    "interval": 0.2,
    "provider": "local",
    "available_instance_types": {
        "default": {"resources": {"CPU": 4}, "price": 1, "max_workers": 2},
        "long": {"resources": {"CPU": 1, "q_1day": 1}, "price": 0.5, "dedicated": True},
    },
}


@pytest.fixture
def leftovers(monkeypatch):
    """Whatever this test has started, however it was orphaned, and still runs."""
    mark = uuid.uuid4().hex
    monkeypatch.setenv("STARTED_BY_TEST", mark)

    def find():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("STARTED_BY_TEST") == mark and process.pid != os.getpid():
                    found.append(process.cmdline()[:4])
        return found

    return find


def test_scale_then_adapt_runs_a_graph_with_one_restricted_task(tmp_path, leftovers):
    def where(*_):
        return os.environ["AUTOSCALER_NODE_TYPE"]

    with HeterogeneousCluster(str(write_yaml(tmp_path / "config.yaml", CONFIG))) as cluster:
        cluster.scale(1, instance_type="default")
        cluster.adapt(minimum=0, maximum=48)
        client = Client(cluster)
        client.wait_for_workers(1, timeout=90)
        assert cluster.get_client() is client
        assert re.fullmatch(r"HeterogeneousCluster\(default, 'tcp://127.0.0.1:\d+', workers=1, .*", repr(cluster))
        assert re.fullmatch(r"http://127.0.0.1:\d+/status", cluster.dashboard_link)

        before = [dask.delayed(where)(number) for number in range(100)]
        middle = restrict(dask.delayed(where)(before), {"q_1day": 1})
        after = [dask.delayed(where)(middle, number) for number in range(100)]
        assert dask.compute(before, middle, after) == (["default"] * 100, "long", ["default"] * 100)
        with pytest.raises(ValueError, match="restrict"):
            client.compute(dask.delayed(abs)(1), resources={("key",): {"q_1day": 1}}).result(60)
        wait_for(lambda: not cluster.workers)

    client.close()
    cluster.close()
    assert leftovers() == []
    with pytest.raises(AutoscalerError, match="is closed"):
        cluster.scale(1)


def test_scale_alone_fixes_the_size_and_zero_means_zero(leftovers, caplog, monkeypatch):
    monkeypatch.setattr("autoscaler.engines.dask.reports.PATIENCE", 0.2)
    with HeterogeneousCluster(CONFIG, n_workers=1) as cluster, Client(cluster) as client:
        for call, message in (
            (lambda: cluster.scale(1, "defualt"), "did you mean default"),
            (lambda: cluster.scale(3), "over the max_workers of default in the config, 2"),
            (lambda: cluster.scale(-1), "n: expected a whole number"),
            (lambda: cluster.scale(cores=9), "3 nodes are over the max_workers of default"),
            (cluster.scale, "needs a number of workers, or jobs="),
            (lambda: cluster.adapt(minimum=2, maximum=1), "minimum 2 is over maximum 1"),
        ):
            with pytest.raises(BadInput, match=message):
                call()
        with pytest.raises(AutoscalerError, match="only the providers slurm and sge"):
            cluster.job_script()
        _unserved = client.submit(abs, 1, resources={"q_1day": 1})
        held = client.map(abs, range(20))
        assert client.gather(held) == list(range(20))
        assert list(cluster.workers.values()) == ["default"]
        wait_for(lambda: re.search(r"is stalled.*scale\(\) has fixed.*call adapt\(\)", caplog.text), 30)

        cluster.scale(0)
        wait_for(lambda: not cluster.workers)
        client.shutdown()
        assert leftovers() == []


def test_the_minimum_makes_room_for_another_type_and_then_returns_to_the_default():
    with HeterogeneousCluster(CONFIG) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=1, maximum=1)
        wait_for(lambda: cluster.workers)
        assert client.submit(abs, -1, resources={"q_1day": 1}).result(45) == 1
        assert cluster._service.loop.health_problems() == []
        wait_for(lambda: list(cluster.workers.values()) == ["default"])


def test_after_scale_a_node_at_its_wall_time_hands_its_data_to_a_successor(monkeypatch):
    ending, listed = set(), LocalProvider.list
    times = {"leave_by": time.time(), "ends_at": time.time() + 600}
    monkeypatch.setattr(
        LocalProvider, "list", lambda self: [replace(i, **times) if i.id in ending else i for i in listed(self)]
    )
    with HeterogeneousCluster(CONFIG) as cluster, Client(cluster) as client:
        cluster.scale(jobs=1)
        scattered = client.scatter("precious", timeout=90)
        ending.update(wait_for(lambda: [key for key in cluster.workers if key.startswith("local")]))
        wait_for(lambda: not ending & cluster.workers.keys(), 45)
        assert (scattered.result(30), len(cluster.workers)) == ("precious", 1)


def test_on_the_configs_own_scheduler_it_adapts_and_leaves_the_scheduler_running(tmp_path):
    with rigs(tmp_path) as make_rig:
        scheduler = make_rig().scheduler
        config = CONFIG | {"idle_timeout": "1h", "engine": {"type": "dask", "address": scheduler.address}}
        with HeterogeneousCluster(config) as cluster:
            assert cluster.scheduler_address == scheduler.address
            cluster.adapt(minimum=1, maximum=2)
            cluster.wait_for_workers(1, timeout=90)
            assert cluster.adapt(minimum=0).maximum == 2

            cluster.scale(0)
            wait_for(lambda: not cluster.workers)
            with Client(cluster) as client:
                assert client.submit(abs, -1).result(90) == 1
            cluster.adapt(wait_count=2, interval="100ms")
            wait_for(lambda: not cluster.workers)
        assert scheduler.status.name == "running"
        assert "autoscaler-default" not in scheduler.plugins


def test_tasks_that_follow_a_scale_at_once_buy_nothing_under_the_old_limits(monkeypatch):
    with HeterogeneousCluster(CONFIG) as cluster, Client(cluster) as client:
        loop, may_resolve = cluster._service.loop, threading.Event()
        monkeypatch.setattr(LocalProvider, "resolve", lambda _, config: may_resolve.wait(60) and Resolved(config.types))
        cluster.adapt().stop()
        _held = client.submit(abs, 1)
        wait_for(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        later = loop.view.ticks + 5
        wait_for(lambda: loop.view.ticks > later)
        may_resolve.set()
        wait_for(lambda: loop.view.plan.unplaced or cluster.workers)
        assert cluster.workers == {}


def test_two_clusters_never_share_a_name():
    with HeterogeneousCluster(CONFIG) as first, HeterogeneousCluster(CONFIG) as second:
        assert (first.name, second.name) == ("default", "default-2")
        with pytest.raises(AutoscalerError, match=r"cluster default is running already.*name="):
            HeterogeneousCluster(CONFIG | {"cluster_name": "default"})
        with first.get_client() as client:
            assert client.scheduler_info()["address"] == first.scheduler_address != second.scheduler_address


def test_a_script_that_never_closes_leaves_nothing_and_its_own_modules_reach_the_workers(tmp_path, leftovers):
    (tmp_path / "own_module.py").write_text("def answer():\n    return 42\n")
    script = f"""
        from distributed import Client
        from autoscaler import HeterogeneousCluster
        import own_module
        client = Client(HeterogeneousCluster({CONFIG!r}))
        held = client.submit(own_module.answer)
        print(held.result())
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout, done.stderr, leftovers()) == (0, "42\n", "", [])


def test_the_demo_shows_two_types_come_and_go_and_leaves_nothing(tmp_path, leftovers):
    done = subprocess.run(
        [sys.executable, "-m", "autoscaler.dask.demo"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert (done.returncode, done.stderr) == (0, "")
    story = r"launch \d x small.*launch 1 x large.*the sum is 32839950.*back to zero"
    assert re.search(story, done.stdout, re.DOTALL), done.stdout
    assert (leftovers(), list(tmp_path.iterdir())) == ([], [])


def test_a_scheduler_that_cannot_be_as_asked_is_an_error_or_a_warning(tmp_path, leftovers, caplog):
    (notes := tmp_path / "notes.json").write_text('{"address": "mine"}')
    with pytest.raises(BadInput, match="no interface 'ib9' with an address, but lo"):
        HeterogeneousCluster(CONFIG, interface="ib9")
    with pytest.raises(BadInput, match="did you mean dashboard_address"):
        HeterogeneousCluster(CONFIG, scheduler_options={"dashbord_address": ":1"})
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInput, match="is not a scheduler file"):
        port = taken.getsockname()[1]
        HeterogeneousCluster(CONFIG, scheduler_options={"dashboard_address": f"127.0.0.1:{port}"}, scheduler_file=notes)
    assert f"port {port} is not available" in caplog.text
    assert (notes.read_text(), leftovers()) == ('{"address": "mine"}', [])


def test_down_closes_the_cluster_and_lets_its_program_go_on(tmp_path, leftovers):
    path = write_yaml(tmp_path / "cluster.yaml", CONFIG)
    program = f"""
        import sys, time
        from autoscaler.dask import HeterogeneousCluster
        cluster = HeterogeneousCluster({str(path)!r}, n_workers=1)
        cluster.wait_for_workers(1)
        print("up", flush=True)
        while cluster.status.name != "closed":
            time.sleep(0.01)
        with HeterogeneousCluster({str(path)!r}) as second:
            sys.stdin.read()
            print(len(cluster.scheduler_info["workers"]), second.status.name)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(program)], **pipes) as process:
        assert process.stdout.readline() == "up\n"
        assert autoscaler("down", path, "--yes").returncode == 0
        out, err = process.communicate("", 60)
    assert (process.returncode, out, "`autoscaler down` is closing" in err) == (0, "0 running\n", True)
    wait_for(lambda: not leftovers())


def test_a_forked_child_does_not_keep_a_killed_programs_cluster_from_down(tmp_path, leftovers):
    path = write_yaml(tmp_path / "cluster.yaml", CONFIG | {"api": {"port": (port := free_port())}})
    program = f"""
        import os, sys
        from autoscaler.dask import HeterogeneousCluster
        HeterogeneousCluster({str(path)!r}, n_workers=1).wait_for_workers(1)
        if os.fork() == 0:
            print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(program)], **pipes) as process:
        assert process.stdout.readline() == "forked\n"
        process.kill()
        process.wait()
        done = autoscaler("down", path, "--yes")
        assert (done.returncode, "terminated 1 instance" in done.stdout) == (0, True), done.stderr
        socket.create_server(("127.0.0.1", port)).close()
        wait_for(lambda: len(leftovers()) == 1)
