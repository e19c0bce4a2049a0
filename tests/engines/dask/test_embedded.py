"""`autoscaler run` with a scheduler of its own."""

import json
import time
from pathlib import Path

import psutil
import pytest
import yaml

pytest.importorskip("distributed", reason="Dask is not installed")

from distributed import Client

from autoscaler.control.ports.engine import EngineContext
from autoscaler.model.errors import AutoscalerError
from autoscaler.service.plugins import create_engine, read_config
from tests.support.dask_stock import write_certificates
from tests.support.processes import autoscaler, free_port, running_loop, wait_for

pytestmark = pytest.mark.engine

EXAMPLE = yaml.safe_load((Path(__file__).parents[3] / "configs" / "local-dask.yaml").read_text())


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_work_goes_on_through_a_killed_loop_and_down_leaves_nothing(tmp_path):
    def until_told():
        with (tmp_path / "starts").open("a") as starts:
            starts.write("x")
        while not (tmp_path / "finish").exists():
            time.sleep(0.05)
        return 42

    config = EXAMPLE | {"interval": 0.2, "engine": {"type": "dask", "port": free_port()}}
    scheduler_file = tmp_path / "state" / "dask-scheduler.json"
    with running_loop(tmp_path, config) as first, Client(scheduler_file=str(scheduler_file)) as client:
        assert json.loads(scheduler_file.read_text())["address"] in first.log()
        future = client.submit(until_told, resources={"bigmem": 1})
        first.wait_for((tmp_path / "starts").exists)
        (node,) = first.wait_for(lambda: first.status()["nodes"])
        processes = psutil.Process(first.process.pid).children(recursive=True)
        first.kill()

        with running_loop(tmp_path, config) as second:
            second.wait_for(lambda: second.types("ready") == ["large"])
            (tmp_path / "finish").touch()
            assert (future.result(60), (tmp_path / "starts").read_text()) == (42, "x")
            assert [each["id"] for each in second.status()["nodes"]] == [node["id"]]
            second.kill()

        assert autoscaler("down", tmp_path / "config.yaml", "--state-dir", tmp_path / "state", "--yes").returncode == 0
        wait_for(lambda: not alive(processes))
        assert not scheduler_file.exists()


def test_its_scheduler_speaks_tls_and_comes_back_on_the_same_port(tmp_path):
    def engine_with(**settings):
        return create_engine(EngineContext(read_config(EXAMPLE | {"engine": {"type": "dask", **settings}}), tmp_path))

    from autoscaler.engines.dask.embedded import holder_of

    tls = write_certificates(tmp_path / "tls")
    engine = engine_with(port=0, tls=tls)
    try:
        assert engine.address.startswith("tls://127.0.0.1:")
        scheduler = psutil.Process(int((tmp_path / "dask-scheduler.lock").read_text().split()[0]))
        assert {each.laddr.ip for each in scheduler.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
        scheduler.kill()
        # A killed process shows as dead a moment before its last thread has let go of its files.
        wait_for(lambda: holder_of(tmp_path / "dask-scheduler.lock") is None)
        seen = engine.observe()
        assert (seen.members, "was started again, and its tasks and results are lost" in seen.warnings[0]) == ((), True)
        assert (tmp_path / "dask-scheduler.log.1").exists()
    finally:
        engine.close()

    again = engine_with(tls=tls)
    try:
        assert again.address == engine.address
        taken = {"type": "dask", "port": int(engine.address.rpartition(":")[2])}
        with pytest.raises(AutoscalerError, match=r"cannot listen on 127\.0\.0\.1"):
            create_engine(EngineContext(read_config(EXAMPLE | {"engine": taken}), tmp_path / "other"))
    finally:
        again.close()
