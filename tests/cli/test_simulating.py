import json
import re

import pytest
from typer.testing import CliRunner

from autoscaler.cli import app
from autoscaler.model.errors import AutoscalerError, BadInput

CONFIG = "idle_timeout: {}\navailable_instance_types:\n  '<b>s': {{resources: {{CPU: 4}}, price: 3.6}}\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.yaml").write_text(CONFIG.format("5m"))
    (tmp_path / "quick.yaml").write_text(CONFIG.format("1m"))
    (tmp_path / "t.csv").write_text("submit_s,duration_s,CPU\n0,600,4\n0,600,4\n0,1,99\n")


def simulate(line):
    return CliRunner().invoke(app, ["simulate", *line.split()], catch_exceptions=False)


def test_json_stands_alone_and_a_task_that_fits_nothing_is_named_beside_it():
    result = simulate("slow.yaml t.csv --boot 2m --placement first --stock <b>s/on-demand=1 --json")
    answer = json.loads(result.stdout)
    assert [answer[key] for key in ("cost", "tasks_finished", "mean_wait_s", "p95_wait_s")] == [1.62, 2, 420, 720]
    assert "the task on line 4 did not finish: {CPU 99} fits no type" in result.stderr


def test_it_says_when_a_limit_blocks_the_return_to_spot(tmp_path):
    entry = "{resources: {CPU: 4}, price: 3.6, spot_price: 1, market: both, min_workers: 1}"
    (tmp_path / "stock.csv").write_text("at_s,type,zone,spot_stock\n0,s,a,0\n600,s,a,1\n")
    for most, is_blocked in ((1, True), (9, False)):
        (tmp_path / "c.yaml").write_text(f"max_workers: {most}\navailable_instance_types: {{s: {entry}}}")
        text = simulate("c.yaml t.csv --stock-file stock.csv --until 1h").stdout
        assert bool(re.search("a limit kept s from returning to spot.*max_workers", text)) is is_blocked


def test_configs_stand_side_by_side():
    text = simulate("slow.yaml quick.yaml t.csv").stdout
    assert re.search(r"slow.yaml +quick.yaml\nBill +\$1.92 +\$1.44\n", text)
    assert "-25.0%" in text
    assert [each["cost"] for each in json.loads(simulate("slow.yaml quick.yaml t.csv --json").stdout)] == [1.92, 1.44]


def test_the_report_needs_no_other_file_and_keeps_names_as_text(tmp_path):
    simulate("slow.yaml quick.yaml t.csv --report out.html")
    page = (tmp_path / "out.html").read_text()
    assert all(text in page for text in ("Demand for CPU", "Fleet, in nodes", "Cost so far", "$1.92", "&lt;b&gt;s"))
    assert not re.search(r"<b>|src=|href=|url\(|nan", page)


def test_beside_a_saving_stands_all_that_qualifies_it(tmp_path):
    (tmp_path / "small.yaml").write_text("available_instance_types: {s: {resources: {CPU: 1}, market: spot}}")
    (tmp_path / "t.csv").write_text("submit_s,duration_s,CPU\n0,600,4\n0,600,1\n")
    for _ in range(2):
        text = simulate("slow.yaml small.yaml t.csv --stock s=7 --spot-life 900h --report out.html").stdout
    page = (tmp_path / "out.html").read_text()
    box = re.findall(r"<section>.*?</section>", page)[1]
    for words in ("-$1.91 (-99.5%)", "1 of 2 tasks did not finish", "not for the same work", "price is an estimate"):
        assert words in box and words in text
    assert "longest 1m" in box and "stock s=7, a mean spot life of 900h" in page


def test_it_says_what_it_read_and_fails_if_nothing_ran(tmp_path):
    (tmp_path / "t.csv").write_text("when,duration,cores\n0,600,8\n5,,8\n")
    (tmp_path / "wide.csv").write_text("submit,duration,CPU,GPU\n0,5,1,0\n0,5,8,0\n0,5,8,1\n")
    said = simulate("slow.yaml t.csv --column submit=when --split --json").stderr
    assert "1 task over 10m" in said and "CPU is cores" in said and "1 (no duration; line 3)" in said
    assert "--split runs 1 of them on several nodes" in simulate("slow.yaml wide.csv").stdout
    with pytest.raises(AutoscalerError, match=r"no task finished.*fits no type"):
        simulate("slow.yaml t.csv --column submit=when")


def test_a_trace_with_no_tasks_costs_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("submit_s,duration_s,CPU\n")
    result = simulate("slow.yaml t.csv --json --report out.html")
    assert json.loads(result.stdout)["cost"] == 0 and "has no tasks" in result.stderr


def test_a_floor_is_priced_over_a_stock_file(tmp_path):
    entry = "{resources: {CPU: 4}, price: 3.6, spot_price: 1.8, market: both, min_workers: 2}"
    (tmp_path / "floor.yaml").write_text(f"available_instance_types: {{s: {entry}}}")
    (tmp_path / "none.csv").write_text("submit_s,duration_s,CPU\n")
    (tmp_path / "stock.csv").write_text("at_s,type,zone,spot_stock\n0,s,a,2\n6000,s,a,2\n")
    answer = json.loads(simulate("floor.yaml none.csv --stock-file stock.csv --json").stdout)
    assert (answer["cost"], answer["floor_covered"]) == (6, 0.99)
    assert "--until 6000 holds the minimums" in simulate("floor.yaml t.csv --stock-file stock.csv").stderr
    with pytest.raises(BadInput, match="no config has any of its types"):
        simulate("slow.yaml t.csv --stock-file stock.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("t.csv", "expected a config and a trace"),
        ("slow.yaml none.csv", "none.csv: cannot be read"),
        ("slow.yaml t.csv --placement best", "--placement: expected first, tight or spread"),
        ("slow.yaml t.csv --boot soon", "--boot: expected a duration"),
        ("slow.yaml t.csv --stock m=1", "--stock: no config has the type 'm'"),
        ("slow.yaml t.csv --report t.csv", "is one of the inputs"),
        ("--report quick.yaml slow.yaml t.csv", "quick.yaml is there already, and is not an HTML page"),
        ("slow.yaml t.csv --column CPU", "--column: expected MEANING=COLUMN"),
        ("slow.yaml t.csv --report no/out.html", "a folder that exists"),
    ],
)
def test_bad_arguments_are_refused(line, message):
    with pytest.raises(BadInput, match=message):
        simulate(line)
