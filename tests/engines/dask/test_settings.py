import subprocess
import sys

import pytest

from autoscaler.control.ports.engine import EngineContext
from autoscaler.engines.dask.worker_main import shares
from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import create_engine, read_config
from tests.support.dask_stock import write_certificates

FILES = {"ca_file": "ca.pem", "cert": "cert.pem"}


def config_with(provider="local", **engine):
    types = {"s": {"resources": {"CPU": 4}}}
    return read_config({"provider": provider, "engine": {"type": "dask", **engine}, "available_instance_types": types})


def engine_with(folder, **settings):
    pytest.importorskip("distributed", reason="Dask is not installed")
    return create_engine(EngineContext(config_with(**settings), folder))


@pytest.mark.parametrize(
    ("written", "address"),
    [
        ("127.0.0.1", "tcp://127.0.0.1:8786"),
        (" TCP://localhost:9000/ ", "tcp://localhost:9000"),
        ("[::1]:9000", "tcp://[::1]:9000"),
    ],
)
def test_addresses_as_people_write_them(tmp_path, written, address):
    assert engine_with(tmp_path, address=written).describe() == {"Dask scheduler": address}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"address": "http://127.0.0.1:8787"}, "engine.address: expected a scheduler's address"),
        ({"address": "127.0.0.1:99999"}, "expected a scheduler's address"),
        ({"address": "127.0.0.1; true"}, "expected a scheduler's address"),
        ({"address": "127.0.0.1", "port": 1}, "put the port in the address"),
        ({"address": "tcp://127.0.0.1", "tls": FILES}, "write tls://"),
        ({"processes": 0}, "not below 1"),
        ({"host": "127.0.0.1"}, "unknown key"),
        ({"worker_options": {"nthreads": 2}}, "is set by the engine"),
        ({"node_tls": FILES | {"key": "-----BEGIN PRIVATE KEY-----"}}, "not its contents"),
    ],
)
def test_bad_settings_are_refused_offline(settings, message):
    with pytest.raises(BadInput, match=message):
        config_with(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"address": "tls://127.0.0.1"}, "TLS needs certificates"),
        ({"address": "127.0.0.1", "tls": FILES}, "engine.tls.ca_file: there is no file"),
        ({"address": "127.0.0.1", "tls": dict.fromkeys(FILES, __file__)}, "cannot be used together"),
        ({"address": "127.0.0.1", "worker_options": {"local_directroy": "x"}}, "did you mean local_directory"),
    ],
)
def test_what_only_dask_can_judge_is_refused_at_the_start(tmp_path, settings, message):
    with pytest.raises(BadInput, match=message):
        engine_with(tmp_path, **settings)


def test_dasks_own_tls_configuration_passes_through(tmp_path):
    dask, tls = pytest.importorskip("dask", reason="Dask is not installed"), write_certificates(tmp_path)
    own = {"ca-file": tls["ca_file"], "client.cert": tls["cert"], "client.key": tls["key"]}
    own |= {"worker.cert": "/only/on/the/node.pem", "ciphers": "ECDHE-ECDSA-AES128-GCM-SHA256"}
    with dask.config.set({f"distributed.comm.tls.{key}": value for key, value in own.items()}):
        engine = engine_with(tmp_path, provider=None, address="127.0.0.1")
    script = engine.join_script(config_with().types[0])

    assert engine.address == "tls://127.0.0.1:8786"
    assert own["worker.cert"] in script
    assert own["ciphers"] in script
    assert list(engine.secrets()) == ["AUTOSCALER_DASK_TLS_CA_FILE"]
    with dask.config.set({"distributed.comm.require-encryption": True}), pytest.raises(BadInput, match="write tls://"):
        engine_with(tmp_path, address="tcp://127.0.0.1")


def test_only_the_local_provider_runs_without_an_address():
    assert config_with().obstacles == ()
    assert any("only on the local provider" in obstacle for obstacle in config_with("aws").obstacles)


def test_checking_a_config_does_not_import_dask():
    code = "import sys, autoscaler.engines.dask; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("resources", "processes", "parts"),
    [
        ({"CPU": 2.5, "GPU": 1, "x": 0.3}, 8, [{"CPU": 1.5, "GPU": 1, "x": 0.3}, {"CPU": 1}]),
        ({"CPU": 3, "memory": 7}, 2, [{"CPU": 2, "memory": 4}, {"CPU": 1, "memory": 3}]),
        ({"slots": 4}, 4, [{"slots": 4}]),
    ],
)
def test_processes_share_out_whole_units(resources, processes, parts):
    assert shares(resources, processes) == parts


def test_a_local_provider_beside_a_queue_does_not_keep_the_scheduler_on_loopback(monkeypatch):
    from autoscaler.engines.dask import listening

    written = {"providers": {"here": "local", "campus": "slurm"}, "engine": "dask"}
    written["available_instance_types"] = {name: {"provider": name} for name in written["providers"]}
    assert "interface: auto" in read_config(written).obstacles[0]
    config = read_config(written | {"engine": {"type": "dask", "interface": "auto"}})
    monkeypatch.setattr(listening, "_own_addresses", lambda: {"wan0": ["198.18.1.9"], "eth0": ["198.18.2.9"]})
    monkeypatch.setattr(listening, "_source_for", {"node1": "198.18.2.9"}.get)
    monkeypatch.setattr("autoscaler.providers.batch.commands.run", lambda *_: "node1\n")
    assert (config.obstacles, listening.listening_host(config.engine.settings, config)) == ((), "198.18.2.9")
