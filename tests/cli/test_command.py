"""The command as a whole, and how `run` speaks."""

import configparser
import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import httpx
import typer

from autoscaler.cli import app, lifecycle
from autoscaler.client.connection import Connection
from autoscaler.client.discovery import running_loops
from tests.support.processes import autoscaler, running_loop, write_yaml
from tests.support.world import types

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands
LOCAL = {"provider": "local", "interval": 0.1, "available_instance_types": types("s")}


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "autoscaler", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"boto3", "fastapi", "numpy", "pydantic", "rich.console", "yaml"}
    assert "..." not in done.stdout.partition("Commands:")[2]


def test_version_is_the_installed_one(cli):
    assert cli("--version").out == f"autoscaler {version('hetero-autoscaler')}\n"


def test_the_shell_completes_commands():
    asking = {"_AUTOSCALER_COMPLETE": "complete_bash", "COMP_WORDS": "autoscaler ex", "COMP_CWORD": "1"}
    assert autoscaler(env={**os.environ, **asking}).stdout.split() == ["exec", "explain"]


def test_the_example_unit_starts_a_command_that_exists():
    unit = configparser.ConfigParser()
    unit.read(ROOT / "configs/autoscaler.service")
    _, name, *arguments = shlex.split(unit["Service"]["ExecStart"])
    assert COMMANDS[name].make_context(name, arguments).params["log_format"] == "json"


def test_the_demo_names_the_extra_that_it_lacks(cli, monkeypatch):
    monkeypatch.setattr(lifecycle, "find_spec", lambda name: None)
    done = cli("demo")
    assert (done.code, "[dask]" in done.err) == (2, True)


def test_with_json_logs_every_line_is_json_and_the_printed_link_opens(tmp_path):
    with running_loop(tmp_path, LOCAL, "--log-format", "json") as loop:
        loop.call("PUT", "/v1/requests/a", {"num_cpus": 1})
        loop.wait_for(lambda: loop.types("ready"))
        link = re.search(r"http://\S+token=\w+", loop.log())[0]
        assert "<title>autoscaler" in httpx.get(link, trust_env=False).text
    lines = [json.loads(line) for line in loop.log().splitlines()]
    assert [(line["level"], line["subject"]) for line in lines if line.get("kind") == "launch"] == [("info", "s")]
    assert loop.token not in loop.log()


def test_with_json_logs_a_failure_to_start_is_json_too(tmp_path):
    done = autoscaler("run", tmp_path / "missing.yaml", "--log-format", "json")
    assert (done.returncode, json.loads(done.stderr)["level"]) == (2, "error")


def test_a_dry_run_beside_the_real_loop_shows_an_edit_and_changes_nothing(tmp_path, cli):
    def files():
        """Readers of a SQLite file note themselves in its shared memory."""
        found = (tmp_path / "state").rglob("*")
        return {path: path.read_bytes() for path in found if path.is_file() and not path.name.endswith("-shm")}

    edited = write_yaml(tmp_path / "edited.yaml", {**LOCAL, "available_instance_types": types(s={"min_workers": 3})})
    with running_loop(tmp_path, LOCAL) as real:
        real.call("PUT", "/v1/requests/a", {"num_cpus": 1})
        real.wait_for(lambda: real.types("ready"))
        real.wait_ticks(2)
        before = files()
        with running_loop(tmp_path, edited, "--dry-run", "--record", tmp_path / "demand.jsonl") as dry:
            dry.wait_for(lambda: "would launch 2 x s" in dry.log())
            assert "does not see the real loop's requests change" in dry.log()
            (entry,) = (each for each in running_loops() if each.dry_run)
            Connection(entry.address, entry.token()).call("DELETE", "/v1/requests/a")
            assert json.loads(cli("status", "--json").out)["dry_run"] is False
        real.wait_ticks(2)
        assert files() == before
        assert (real.types("ready"), len(real.status()["requests"])) == (["s"], 1)
