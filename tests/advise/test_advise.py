"""The command, on small traces whose best config is known."""

import json
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from autoscaler.advise import parts
from autoscaler.cli import app
from autoscaler.model.errors import AutoscalerError, BadInput

LEVERS = {"types", "idle-timeout", "minimums", "headroom"}
BIG = "big: {resources: {CPU: 16}, price: 3.6}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "LEAST_TASKS", 2)
    Path("prices.csv").write_text("type,vcpus,price\nbig,16,3.6\nsmall,4,0.9\ntiny,1,0.1\n")


def write(types, tasks, settings="idle_timeout: 1m"):
    Path("c.yaml").write_text(f"{settings}\navailable_instance_types:\n  {types}\n")
    rows = "".join(f"{','.join(map(str, task))}\n" for task in tasks)
    Path("t.csv").write_text(f"submit_s,duration_s,CPU\n{rows}")


def hourly(count=4, seconds=600, cpus=4):
    return [(3600 * hour, seconds, cpus) for hour in range(count)]


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def command(options="", only=""):
    return f"advise c.yaml t.csv --jobs 1 --keep {','.join(LEVERS - {only})} {options}"


def advise(options="", only=""):
    answer = json.loads(run(command(f"{options} --json", only)))
    answer["changes"] = [change["text"] for step in answer["steps"] for change in step["changes"]]
    assert (answer["config"] is not None) == Path("c.advised.yaml").exists()
    return answer


def test_it_adds_the_type_that_fits_and_simulate_agrees():
    write(BIG, [*hourly(), (9, 9, 99)])
    answer = advise("--price-file prices.csv", only="types")
    assert (answer["verdict"], answer["changes"], answer["saving"]) == ("cheaper", ["add small"], 0.75)
    assert answer["reported_on"] == "held_out"
    old, new = json.loads(run("simulate c.yaml c.advised.yaml t.csv --json"))
    assert [old["cost"], new["cost"]] == [answer[each]["whole"]["cost"] for each in ("present", "best")]
    run("validate c.advised.yaml")


def test_it_keeps_the_users_files_comments_and_encoding_and_names_stay_text():
    write("'<b>x': {resources: {CPU: 16}, price: 3.6, min_workers: 1}  # naïve", hourly())
    Path("c.yaml").write_bytes(old := b"\xef\xbb\xbf" + Path("c.yaml").read_bytes().replace(b"\n", b"\r\n"))
    Path("c.yaml").chmod(0o600)
    Path("c.advised.yaml").write_text("mine")
    text = run(command("--wait 2m --report out.html", only="minimums"))
    assert "The new config is c.advised-2.yaml." in text
    assert re.search(r"set min_workers of <b>x to 0 +\$", text)
    new = Path("c.advised-2.yaml")
    assert new.read_bytes().startswith(b"\xef\xbb\xbf# Written by")
    assert new.read_bytes().endswith(b"\r\n" + old[3:].replace(b"min_workers: 1", b"min_workers: 0"))
    assert (Path("c.yaml").read_bytes(), Path("c.advised.yaml").read_text()) == (old, "mine")
    assert new.stat().st_mode & 0o777 == 0o600
    page = Path("out.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("entry", "settings", "keep", "expected"),
    [
        (", min_workers: 1}", "idle_timeout: 2h", "types", {"idle-timeout", "minimum"}),
        (", min_workers: 1, idle_timeout: 2h}", "", "types", {"idle-timeout", "minimum"}),
        ("}", "idle_timeout: 2h\nheadroom: [{resources: {CPU: 4}}]", "types", {"idle-timeout", "headroom"}),
        (", min_workers: 1}", "idle_timeout: 2h", "idle-timeout", {"add", "minimum"}),
    ],
)
def test_changes_that_save_only_together_are_found(entry, settings, keep, expected):
    write(BIG[:-1] + entry, hourly(seconds=60), settings)
    answer = json.loads(run(f"advise c.yaml t.csv --jobs 1 --wait 2m --json --price-file prices.csv --keep {keep}"))
    assert {change["lever"] for step in answer["steps"] for change in step["changes"]} == expected
    assert answer["saving"] > 0.5


@pytest.mark.parametrize(("cpus", "expected"), [(16, ["set min_workers of small to 0"]), (4, [])])
def test_a_minimum_stays_only_if_it_serves_a_request_sooner(cpus, expected):
    write(f"{BIG}\n  small: {{resources: {{CPU: 4}}, price: 1, min_workers: 1}}", [])
    request = {"name": "a", "priority": 0, "bundles": [{"resources": {"CPU": cpus}, "labels": {}, "count": 1}]}
    moments = [(0, [{"resources": {"CPU": 16}, "count": 1}], []), (60, [], []), (600, [], [request]), (900, [], [])]
    lines = [{"at": at, "pending": [], "running": running, "requests": asked} for at, running, asked in moments]
    Path("t.csv").write_text("\n".join(map(json.dumps, [{"format": "autoscaler-recording", "version": 1}, *lines])))
    answer = advise("--until 2h", only="minimums")
    assert answer["changes"] == expected
    assert any("served requests later" in note for note in answer["notes"]) == (not expected)


def test_it_says_why_a_slightly_cheaper_config_is_not_advised():
    write(BIG, hourly(), "idle_timeout: 70s")
    answer = json.loads(run("advise c.yaml t.csv --jobs 1 --json --price-file prices.csv --keep minimums,headroom"))
    assert [step["changes"][0]["text"] for step in answer["steps"]] == ["add small"]
    assert any("cost a little less" in note for note in answer["notes"])


def test_by_default_the_wait_may_not_grow():
    write(BIG[:-1] + ", min_workers: 1}", hourly())
    assert advise(only="minimums")["verdict"] == "nothing-cheaper"


def test_a_shorter_wait_is_bought_as_cheaply_as_it_can_be_or_is_said_to_be_out_of_reach():
    write(BIG, [(300 + 900 * number, 600, 4) for number in range(4)])
    assert advise("--wait 1s", only="types")["verdict"] == "wait-not-met"
    answer = advise("--wait 1s", only="minimums")
    assert (answer["verdict"], answer["changes"]) == ("faster", ["set min_workers of big to 1"])


def test_a_config_that_would_break_a_limit_is_passed_over_and_the_report_says_so():
    write(BIG, hourly(), "idle_timeout: 1m\nmax_workers: 1")
    notes = advise("--wait 1s", only="minimums")["notes"]
    assert any("max_workers" in note and "not valid" in note for note in notes)


def test_a_saving_that_does_not_hold_on_the_held_out_part_is_not_advised():
    write(BIG, [*hourly(2), (7200, 600, 16), (10800, 600, 16)])
    answer = advise("--price-file prices.csv", only="types")
    assert (answer["verdict"], answer["saving"]) == ("does-not-hold", 0)
    assert "On the held-out part of the trace it saves less than 1%" in answer["summary"]


def test_a_trace_that_is_too_short_to_split_is_said_to_be():
    write(BIG, hourly(1), "idle_timeout: 1h")
    answer = advise(only="idle-timeout")
    assert (answer["changes"], answer["reported_on"]) == (["set idle_timeout to 1m"], "whole")
    assert "cannot be split" in answer["notes"][0]
    assert "not checked on other work" in answer["summary"]


@pytest.mark.parametrize(
    ("extra", "last_cpus", "expected"), [("", 4, ["drop big"]), ("", 8, []), (", labels: {a: b}", 4, [])]
)
def test_a_type_is_dropped_only_if_nothing_needs_it(extra, last_cpus, expected):
    # Four tasks get one big node, and the long one then keeps it up.
    bursts = [(at, seconds, 4) for at in (0, 9000) for seconds in (60, 60, 60, 7200)]
    types = f"big: {{resources: {{CPU: 16}}, price: 3{extra}}}\n  small: {{resources: {{CPU: 4}}, price: 1}}"
    write(types, [*bursts, (20000, 60, last_cpus)])
    assert advise(only="types")["changes"] == expected


def test_it_does_not_win_by_leaving_tasks_unfinished():
    # Without the big type nothing is bought, as the other is out of stock, and the bill is zero.
    write(f"{BIG}\n  small: {{resources: {{CPU: 4}}, price: 9}}", hourly(1))
    assert advise("--stock small=0 --wait 9h", only="types")["verdict"] == "nothing-cheaper"


def test_spot_is_tried_only_when_asked_for_and_only_at_a_known_price():
    write(BIG, hourly())
    assert any("No type was tried on spot" in note for note in advise("--spot")["notes"])
    write(BIG[:-1] + ", spot_price: 0.9}", hourly())
    assert advise()["changes"] == []
    answer = advise("--spot")
    assert (answer["changes"], answer["saving"]) == (["launch big on spot, or else on demand"], 0.75)
    assert "never taken back" in answer["summary"]


def test_spot_is_not_tried_for_a_type_that_the_stock_file_leaves_out():
    write(BIG[:-1] + ", spot_price: 0.9}\n  other: {resources: {CPU: 1}, price: 9}", hourly())
    Path("stock.csv").write_text("at_s,type,zone,spot_stock\n0,other,a,1\n")
    result = CliRunner().invoke(app, command("--spot --stock-file stock.csv").split())
    assert "No type was tried on spot" in result.stdout
    assert "warning" not in result.stderr


def test_it_says_when_spot_is_billed_at_the_price_on_demand():
    write(BIG[:-1] + ", market: both}", hourly(1))
    assert any("no spot price is known for big" in note for note in advise()["notes"])


def test_only_the_nodes_that_run_enough_are_prepaid_and_their_price_is_in_the_bill():
    write(BIG, [*hourly(4, 3500, 16), *hourly(4, 300, 16)], "idle_timeout: 1m\nmax_hourly_cost: 10")
    assert advise("--wait 2m")["changes"] == []
    answer = advise("--wait 2m --prepaid-discount 40%")
    assert (answer["changes"], answer["limits"]) == (["set prepaid of big to 1"], {"max_hourly_cost": 7.84})
    assert answer["best"]["whole"]["prepayment"] == pytest.approx(4 * 3.6 * 0.6, rel=0.02)
    assert "c.advised.yaml: the two bills leave out different prepaid" in run("simulate c.yaml c.advised.yaml t.csv")


def test_the_report_has_no_negative_zero_and_says_that_a_queue_has_no_wait():
    write(BIG, [(300 + 900 * number, 600, 4) for number in range(4)], "idle_timeout: 1m\nprovider: slurm")
    text = run(command(only="minimums"))
    assert re.search(r" 0\.0%", text) and "-0.0%" not in text
    assert "with no wait in the queue" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--prepaid-discount 40", "--prepaid-discount: expected a discount such as 40% or 0.4"),
        ("--keep all", "--keep: expected one of types"),
        ("--wait soon", "--wait: expected a duration"),
        ("--output t.csv", "is there already"),
        ("--output no/c.yaml", "cannot be written in"),
        ("--output ../elsewhere.yaml --price-file prices.csv", "must be beside the config"),
        ("--price-file none.csv", r"--price-file: \S*none.csv: cannot be read"),
        ("--report c.yaml", "is one of the inputs"),
        ("--report new --output ./new", "is where the new config goes"),
        ("--report c.advised.yaml", "is where the new config goes"),
    ],
)
def test_bad_options_are_refused_before_the_search(options, message):
    write(BIG, hourly())
    with pytest.raises(BadInput, match=message):
        advise(options)


def test_a_budget_that_allows_no_replay_is_an_error():
    write(BIG, hourly())
    with pytest.raises(AutoscalerError, match="give a longer --budget"):
        advise("--budget 0.001")


def test_ctrl_c_ends_the_replays_processes_and_writes_nothing():
    write(BIG, hourly(2000))
    line = [sys.executable, "-m", "autoscaler", "advise", "c.yaml", "t.csv", "--jobs", "2"]
    # A shell starts its background jobs with SIGINT ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while len(children := psutil.Process(process.pid).children()) < 2 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not any(child.is_running() for child in children)
    assert not Path("c.advised.yaml").exists()


def test_several_processes_give_the_answer_of_one():
    write(BIG, hourly())
    answer = advise("--price-file prices.csv --jobs 2", only="types")
    assert (answer["changes"], answer["saving"]) == (["add small"], 0.75)


@pytest.mark.parametrize("limit", ["max_workers: 1", "max_hourly_cost: 5", "max_resources: {CPU: 17}"])
def test_no_minimum_takes_the_room_that_another_type_needs(limit):
    tasks = [(300 + 900 * number, 600, 4) for number in range(4)]
    write(f"{BIG}\n  gpu: {{resources: {{CPU: 2, GPU: 1}}, price: 2}}", tasks, f"idle_timeout: 1m\n{limit}")
    answer = advise("--wait 1s", only="minimums")
    assert answer["verdict"] == "wait-not-met" and any("no room for a node of gpu" in each for each in answer["notes"])


@pytest.mark.parametrize(("seconds", "expected"), [(600, ["set min_workers of long to 0"]), (4000, [])])
def test_no_task_is_moved_to_a_job_whose_wall_time_would_kill_it(seconds, expected):
    short = "short: {resources: {CPU: 4}, price: 1}"
    long = "long: {resources: {CPU: 16}, price: 12, min_workers: 1, node_config: {walltime: 7d}}"
    tasks = [(600 + 7200 * number, seconds, 4) for number in range(4)]
    write(f"{short}\n  {long}", tasks, "idle_timeout: 1m\nprovider: {type: slurm, walltime: 1h}")
    assert advise("--wait 2m", only="minimums")["changes"] == expected


def test_a_minimum_that_both_configs_keep_is_billed_for_the_same_time():
    write(f"{BIG}\n  floor: {{resources: {{CPU: 1}}, price: 36, min_workers: 1}}", hourly(1), "idle_timeout: 1h")
    answer = advise("--wait 2m", only="idle-timeout")
    old, new = (answer[each]["whole"]["cost"] for each in ("present", "best"))
    assert old - new == pytest.approx(3.54, abs=0.01)
    assert "the two bills cover different times" in run("simulate c.yaml c.advised.yaml t.csv")
    assert "different times" not in run("simulate c.yaml c.advised.yaml t.csv --until 2h")


def test_the_first_line_says_that_tasks_are_left_out_and_the_new_config_where_its_prices_are_from():
    write(BIG, [*hourly(), (9, 9, 99)])
    assert "leave out 1 task" in advise("--price-file prices.csv", only="types")["summary"]
    assert "# - set price_file to prices.csv" in Path("c.advised.yaml").read_text()
