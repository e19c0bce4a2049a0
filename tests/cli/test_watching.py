import json
import os
import pty
import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from autoscaler.cli import watching
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, Shape
from tests.support.processes import COMMAND
from tests.support.served import TOKEN, VIEWER, served
from tests.support.world import World, failing, types

MARKUP = "[red]x[/blue] :smile:"


@contextmanager
def addressed(world, monkeypatch):
    with served(world) as loop:
        monkeypatch.setenv("AUTOSCALER_ADDRESS", loop.address)
        monkeypatch.setenv("AUTOSCALER_TOKEN", TOKEN)
        yield loop


@pytest.fixture
def world(monkeypatch):
    made = World(types("s"), max_workers=30)
    made.submit(2, CPU=3)
    made.run_to(100)
    with addressed(made, monkeypatch) as made.connection:
        yield made


def rows(done):
    return [re.split(r" {2,}", line) for line in done.out.splitlines()]


def between_looks(monkeypatch, *steps):
    """Each pause of a watching command runs the next step, and the one after the last is a Ctrl-C."""
    left = list(steps)

    def sleep(seconds):
        if not left:
            raise KeyboardInterrupt
        left.pop(0)()

    monkeypatch.setattr(watching, "time", SimpleNamespace(sleep=sleep))


def test_status_says_unknown_where_the_loop_cannot_tell_and_names_a_failure_once(cli, monkeypatch):
    broken = {"min_workers": 1, "node_config": {"ImageId": "broken"}}
    unpriced = {"resources": {"CPU": 1}, "market": "spot", "min_workers": 1}
    world = World({**types(l=broken), "t": unpriced}, interval=60)
    world.run_to(720)
    world.engine.fault = failing("observe")
    world.tick()
    with addressed(world, monkeypatch):
        done = cli("status")
    assert "spot saves an unknown amount against on-demand; not counted: 1 node" in done.out
    assert ["t (spot)", "ready", "unknown"] in [row[1:4] for row in rows(done)]
    assert done.out.count("did not join") == 1


def test_status_is_a_table_with_one_line_a_row(world, cli):
    world.engine.describe = lambda: {"scheduler": "tcp://127.0.0.1:1"}
    done = cli("status")
    assert done.out.startswith("default: 2 nodes of at most 30, $0.40/h\n")
    assert "scheduler tcp://127.0.0.1:1" in done.out
    assert ["s", "2", "75%", "0%", "$0.40/h"] in rows(done)
    assert ["i-1", "s", "ready", "75%", "1m40s", "busy with work"] in rows(done)


def test_a_long_table_is_cut_short_and_says_so(world, cli):
    world.submit(23, CPU=3)
    world.run_for(10)
    assert "and 5 more nodes; --all lists them" in cli("status").out
    assert len(re.findall(r"(?m)^i-\d+ ", cli("status", "--all").out)) == 25


@pytest.mark.parametrize("command", [["status"], ["events"], ["explain", "{odd\x1b[2J 1}"], ["explain", MARKUP]])
def test_markup_and_control_characters_are_printed_as_text(world, cli, command):
    world.request(1, MARKUP, CPU=1)
    world.engine.extra_demand.append(Demand(Shape(Resources.of({"odd\x1b[2J": 1})), 1))
    world.tick()
    done = cli(*command)
    assert done.code == 0
    assert "\x1b" not in done.out
    assert MARKUP in done.out or "odd\\x1b[2J" in done.out


def test_a_watch_outlasts_a_loop_that_is_away(world, cli, monkeypatch):
    def refuse():
        monkeypatch.setenv("AUTOSCALER_TOKEN", "wrong")

    def come_back():
        monkeypatch.setenv("AUTOSCALER_TOKEN", TOKEN)
        world.tick()

    between_looks(monkeypatch, refuse, come_back)
    done = cli("status", "--watch", "--json")
    assert [json.loads(line)["ticks"] for line in done.out.splitlines()] == [21, 22]
    assert (done.code, done.err.count("refused the token")) == (0, 1)


def test_a_watch_in_a_terminal_redraws_the_screen_and_gives_it_back(world):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with subprocess.Popen([*COMMAND, "status", "--watch"], stdout=theirs, env=environment) as process:
        os.close(theirs)
        seen = b""
        while b"busy with work" not in seen:
            seen += os.read(ours, 65536)
        process.send_signal(2)
        while b"\x1b[?1049l" not in seen:
            seen += os.read(ours, 65536)
    os.close(ours)
    assert process.returncode == 0


def test_following_events_prints_each_one_once(world, cli, monkeypatch):
    def ask():
        world.request(1, "later", CPU=1)
        world.tick()

    between_looks(monkeypatch, lambda: None, ask, lambda: None)
    printed = [json.loads(line)["message"] for line in cli("events", "--follow", "--json").out.splitlines()]
    assert printed == world.log()
    assert printed[-1] == "request later asks for 1 x {CPU 1}"


def test_explain_takes_a_shape_that_the_shell_has_split(world, cli):
    world.submit(GPU=1, CPU=2)
    world.tick()
    assert cli("explain", "{CPU", "2,", "GPU", "1}").out.startswith("shape {CPU 2, GPU 1}\n1 pending")


@pytest.mark.parametrize("command", ["explain", "drain"])
def test_an_unknown_name_is_bad_input_with_a_hint(world, cli, command):
    done = cli(command, "i-22")
    assert (done.code, done.out) == (2, "")
    assert "(did you mean i-2?)" in done.err


def test_pause_resume_and_drain_reach_the_loop(world, cli):
    cli("pause")
    assert "PAUSED" in cli("status").out
    cli("resume")
    assert not world.loop.overrides.paused
    assert "i-1 (s) is terminated once its work is done" in cli("drain", "i-1").out
    assert world.loop.overrides.drains == {"i-1"}
    cli("drain", "i-1", "--undo")
    assert not world.loop.overrides.drains


def test_the_link_is_printed_only_for_the_loops_own_token(world, cli, monkeypatch):
    assert cli("dashboard").out == VIEWER.link(world.connection.address) + "\n"
    monkeypatch.setenv("AUTOSCALER_TOKEN", VIEWER.token)
    assert (cli("status").code, cli("dashboard").code, cli("pause").code) == (0, 1, 1)


def test_types_of_a_running_loop_show_what_it_has_measured(cli, monkeypatch):
    world = World()
    world.cloud.real_sizes["s"] = Resources.parse({"CPU": 4, "memory": "15GiB"})
    world.submit(CPU=1)
    world.run_to(300)
    with addressed(world, monkeypatch):
        assert rows(cli("types"))[1][:4] == ["s", "CPU 4, memory 15GiB", "config (CPU), measured (memory)", "$0.20/h"]
