"""Against `dask scheduler` and workers from the join script, none of which has this package."""

import signal
import time
from types import SimpleNamespace

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

from distributed import Client

from autoscaler.engines.dask import link
from autoscaler.model.errors import AutoscalerError
from tests.engines.contract import EngineContract, member
from tests.support.dask_stock import AWKWARD, Stock, engine_for, write_certificates
from tests.support.processes import wait_for

pytestmark = pytest.mark.engine


class TestContract(EngineContract):
    @pytest.fixture
    def rig(self, tmp_path):
        def until_told(_):
            while not (tmp_path / "finish").exists():
                time.sleep(0.05)

        def finish():
            (tmp_path / "finish").touch()
            client.gather(futures)
            futures.clear()

        with Stock(tmp_path) as stock, Client(stock.address) as client:
            (engine, kind), futures = engine_for(tmp_path, stock.address, {"CPU": 2}), []
            yield SimpleNamespace(
                engine=engine,
                join=lambda: stock.join(engine, kind),
                submit=lambda count: futures.extend(client.map(until_told, range(count))),
                finish=finish,
            )
            engine.close()


def test_a_node_and_the_engine_outlast_a_frozen_and_a_restarted_scheduler(tmp_path, monkeypatch):
    with Stock(tmp_path) as stock:
        resources = {"CPU": 3, "memory": "1GiB", AWKWARD: 1}
        engine, kind = engine_for(tmp_path, stock.address, resources, processes=2)
        rig, node_id = SimpleNamespace(engine=engine), stock.join(engine, kind)
        with Client(stock.address) as client:
            client.wait_for_workers(2, timeout=90)
            workers = client.scheduler_info()["workers"].values()
        assert {each["name"]: (each["nthreads"], each["memory_limit"], each["resources"]) for each in workers} == {
            f"{node_id}-0": (2, 2**29, {"CPU": 2, "memory": 2**29, AWKWARD: 1}),
            f"{node_id}-1": (1, 2**29, {"CPU": 1, "memory": 2**29}),
        }
        engine.cordon(node_id)

        stock.scheduler.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patched, pytest.raises(AutoscalerError, match="did not answer"):
            patched.setattr(link, "CALL_TIMEOUT", 0.3)
            engine.observe()
        stock.restart()

        back = wait_for(lambda: member(rig, node_id), describe=stock.log)
        assert (back.total, back.free) == (kind.resources, {})
        engine.uncordon(node_id)
        wait_for(lambda: member(rig, node_id).free == kind.resources)


def test_tls_reaches_the_scheduler_and_the_nodes_but_not_the_join_script(tmp_path, monkeypatch):
    tls, strangers = write_certificates(tmp_path / "ours"), write_certificates(tmp_path / "theirs")
    options = ["--tls-ca-file", tls["ca_file"], "--tls-cert", tls["cert"], "--tls-key", tls["key"]]
    with Stock(tmp_path, *options, protocol="tls") as stock:
        engine, kind = engine_for(tmp_path, stock.address, {"CPU": 1}, tls=tls)
        by_paths, _ = engine_for(tmp_path, stock.address, {"CPU": 1}, tls=tls, node_tls=tls)
        nodes = {stock.join(engine, kind), stock.join(by_paths, kind)}

        wait_for(lambda: {each.id for each in engine.observe().members} == nodes, describe=stock.log)
        with Client(stock.address, security=engine.security) as client:
            assert client.submit(abs, -1).result(60) == 1
            assert all(address.startswith("tls://") for address in client.nthreads())
        key_line = (tmp_path / "ours" / "key.pem").read_text().splitlines()[1]
        assert key_line in engine.secrets()["AUTOSCALER_DASK_TLS_WORKER_KEY"]
        assert key_line not in engine.join_script(kind)
        assert by_paths.secrets() == {}

        monkeypatch.setattr(link, "CONNECT_TIMEOUT", 2)
        with pytest.raises(AutoscalerError, match="TLS handshake failed"):
            engine_for(tmp_path, stock.address, {"CPU": 1}, tls=strangers)[0].observe()
