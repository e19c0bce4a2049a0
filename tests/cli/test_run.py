"""`run` and `down` as real processes, on the local provider."""

import json
import os
import shutil
import socket
import subprocess

import psutil
import pytest

from autoscaler import AutoscalerError, LoopNotRunning, request_resources
from autoscaler.client.connection import Connection
from autoscaler.model.errors import BadInput
from autoscaler.service.state_folder import StateFolder
from tests.support.processes import autoscaler, running_loop, wait_for, write_yaml
from tests.support.world import types

CONFIG = {"cluster_name": "c", "interval": 0.1, "provider": "local", "available_instance_types": types("s")}


def node_processes(loop):
    records = (json.loads(path.read_text()) for path in (loop.state_dir / "nodes").glob("*.json"))
    return [psutil.Process(record["pid"]) for record in records]


def have_ended(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


def test_requests_and_nodes_survive_a_kill_and_a_clean_exit_stops_the_nodes(tmp_path, cli):
    with running_loop(tmp_path, CONFIG) as loop:
        request = request_resources(num_cpus=8)
        request.wait(60)
        before, processes = json.loads(cli("status", "--json").out), node_processes(loop)
        loop.kill()
    with running_loop(tmp_path, CONFIG) as loop:
        loop.wait_ticks(3)
        assert {node["id"] for node in loop.status()["nodes"]} == {node["id"] for node in before["nodes"]}
        assert (request.ready, before["hourly_cost"], len(processes)) == (True, 0.4, 2)
        assert "launch" not in loop.log()
        assert loop.stop() == 0
    wait_for(lambda: have_ended(processes))


def test_the_folder_takes_one_loop_and_its_token_is_the_owners_alone(tmp_path):
    with running_loop(tmp_path, CONFIG, env={**os.environ, "AUTOSCALER_TOKEN": "chosen-token"}) as loop:
        second = autoscaler("run", tmp_path / "config.yaml", "--state-dir", loop.state_dir)
        assert (second.returncode, f"process {loop.process.pid}" in second.stderr) == (1, True)
        assert (loop.token, (loop.state_dir / "token").stat().st_mode & 0o777) == ("chosen-token", 0o600)
        assert loop.address.startswith("http://127.0.0.1:")
        assert "chosen-token" not in loop.log() + json.dumps(loop.status())


def test_down_asks_first_then_stops_the_loop_its_nodes_and_its_requests(tmp_path):
    with running_loop(tmp_path, CONFIG) as loop:
        request_resources(num_cpus=4).wait(60)
        processes = node_processes(loop)
        assert autoscaler("down", tmp_path / "config.yaml").returncode == 2
        assert loop.types() == ["s"]
        assert autoscaler("down", tmp_path / "config.yaml", input="y\n").returncode == 0
        assert loop.process.wait(30) == 0
        wait_for(lambda: have_ended(processes))
    with running_loop(tmp_path, CONFIG) as loop:
        assert (loop.status()["requests"], loop.types()) == ([], [])


def test_a_corrupt_ledger_stops_run_with_a_message_and_does_not_stop_down(tmp_path):
    with running_loop(tmp_path, CONFIG) as loop:
        request_resources(num_cpus=4).wait(60)
        processes = node_processes(loop)
        loop.kill()
    for path in loop.state_dir.glob("ledger.db*"):
        path.write_bytes(b"junk" * 2000)
    where = tmp_path / "config.yaml", "--state-dir", loop.state_dir
    done = autoscaler("run", *where)
    assert (done.returncode, "is corrupt" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert autoscaler("down", *where, "--yes").returncode == 0
    wait_for(lambda: have_ended(processes))


def test_down_signals_no_process_that_merely_has_the_loops_number(tmp_path):
    folder, bystander = StateFolder("c", tmp_path), subprocess.Popen(["sleep", "600"])
    try:
        with folder.locked():
            (tmp_path / "lock").write_text(str(bystander.pid))
            done = autoscaler("down", write_yaml(tmp_path / "c.yaml", CONFIG), "--state-dir", tmp_path, "--yes")
        assert (done.returncode, "stop it there first" in done.stderr, bystander.poll()) == (1, True, None)
    finally:
        bystander.kill()


def test_a_config_without_a_provider_is_bad_input_for_run(tmp_path):
    done = autoscaler("run", write_yaml(tmp_path / "c.yaml", {**CONFIG, "provider": None}))
    assert (done.returncode, done.stderr.count("\n"), "needs a provider" in done.stderr) == (2, 1, True)
    assert not StateFolder("c").path.exists()


def test_tls_is_served_and_only_the_loops_certificate_is_trusted(tmp_path, cli, monkeypatch):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout k.pem -out c.pem -subj /CN=loop.example"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    with running_loop(tmp_path, {**CONFIG, "api": {"tls_cert": "c.pem", "tls_key": "k.pem"}}) as loop:
        assert loop.address.startswith("https://")
        assert json.loads(cli("status", "--json").out)["nodes"] == []
        with pytest.raises(AutoscalerError, match="not trusted"):
            Connection(loop.address, loop.token).call("GET", "/v1/status")
        with pytest.raises(LoopNotRunning, match=r"gave no answer.*https://"):
            Connection(loop.address.replace("https", "http"), loop.token).call("GET", "/v1/status")
        monkeypatch.setenv("AUTOSCALER_CA_FILE", shutil.copy(tmp_path / "c.pem", str(tmp_path / "copy.pem")))
        assert json.loads(cli("status", "--json").out)["nodes"] == []
        for wrong in ("missing.pem", "k.pem"):
            with pytest.raises(BadInput, match=f"AUTOSCALER_CA_FILE.*{wrong}"):
                Connection(loop.address, loop.token, str(tmp_path / wrong)).call("GET", "/v1/status")
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-users"))
        with pytest.raises(AutoscalerError, match="set AUTOSCALER_ADDRESS to a name that the certificate has"):
            Connection(loop.address, loop.token, str(tmp_path / "copy.pem")).call("GET", "/v1/status")


def test_a_loop_that_does_not_answer_is_not_said_to_be_missing(monkeypatch):
    monkeypatch.setattr("autoscaler.client.connection._TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as frozen, pytest.raises(LoopNotRunning, match="gave no answer within"):
        Connection(f"http://127.0.0.1:{frozen.getsockname()[1]}", "token").call("GET", "/v1/status")
