"""The shipped alert rules, run by promtool on the series that the real loop exports under each fault."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from autoscaler.api.metrics import render_metrics
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.engine import Drain
from autoscaler.control.ports.provider import Misconfigured, Resolved
from autoscaler.control.problems import PROBLEM_TOPICS
from tests.support.fakes import FakeCloudWithLease
from tests.support.world import HangingCalls, World, failing, types

pytestmark = pytest.mark.engine

ROOT = Path(__file__).parents[2]
RULES = ROOT / "configs" / "prometheus" / "alerts.yml"
MINUTES = 40
TARGET = 'job="autoscaler",instance="head"'


def refuse(_):
    raise Misconfigured("UnauthorizedOperation")


def hanging(lane):
    return lambda world: world.loop.calls.hanging.add(lane)


def more_work(world):
    world.submit(CPU=4)


def end_work(world):
    world.cloud.machines["i-1"].tasks.clear()


def setting(part, name, value):
    return lambda world: setattr(getattr(world, part), name, value)


def unusable_type(world):
    world.cloud.resolve = lambda config: Resolved((), unusable={"s": "subnet-1 does not exist"})
    world.restart()


def lease_taken(world):
    other = world.second_loop(adopt=True)
    return other.loop.tick


def unlisted(world):
    listing = world.cloud.list
    world.cloud.list = lambda: listing()[1:]


def silent_and_undrainable(world):
    world.cloud.machines["i-1"].silent = True
    world.edit(silence_timeout=3600)


def adopted_and_absent(world):
    world.ledger = Ledger()
    world.engine_reports(members=())
    world.cloud.read_lease = lambda: None
    world.restart(adopt=True)


def stalled(world):
    world.loop.tick = lambda poll=True: None


def failed_uncordon(world):
    world.overrides.change_drains(add=frozenset({"i-1"}))
    world.loop.tick()
    world.engine.uncordon = refuse
    world.overrides.change_drains(remove=frozenset({"i-1"}))


def short_outage(world):
    until = world.clock.now() + 180
    world.cloud.fault = lambda call, moment: failing("list")(call, moment) if world.clock.now() < until else None


def failing_minimum(world):
    world.edit(types("s", l={"min_workers": 2, "node_config": {"ImageId": "broken"}}))


def lapsed_demand(world):
    observe = world.engine.observe
    world.engine.observe = lambda: replace(observe(), missing_demand="it has expired")


# Each is the alert, the topic or kind that it must fire with, and the steps that bring the fault about.
FAULTS = [
    ("NotActing", "loop", stalled),
    ("NotActing", "loop", setting("loop", "_planner", refuse), more_work),
    ("NotActing", "ledger", lambda world: world.ledger._db.execute("PRAGMA query_only = ON")),
    ("NotActing", "lease", lease_taken),
    ("NotActing", "ownership", lambda world: world.stranger()),
    ("CannotSee", "engine", setting("engine", "fault", failing("observe"))),
    ("CannotSee", "provider", setting("cloud", "fault", failing("list"))),
    ("CannotSee", "slow-call", hanging("list")),
    ("CannotSee", "slow-call", hanging("drain"), end_work),
    ("CannotSee", "slow-call", hanging("terminate"), end_work),
    ("CannotLaunch", "unanswered", hanging("launch"), more_work),
    ("CannotLaunch", "types", unusable_type),
    ("CannotLaunch", "refused", setting("cloud", "launch", refuse), more_work),
    ("CannotLaunch", "blocked", failing_minimum),
    ("CannotRemoveNodes", "cordon", failed_uncordon),
    ("CannotRemoveNodes", "drain-failed", setting("engine", "drain", lambda _: Drain.PENDING), end_work),
    ("CannotRemoveNodes", "terminate-failed", setting("cloud", "fault", failing("terminate")), end_work),
    ("CannotRemoveNodes", "stuck", setting("cloud", "terminate", lambda _: None), end_work),
    ("CannotRemoveNodes", "adopted", adopted_and_absent),
    ("OverBudget", "over-budget", lambda world: world.edit(max_hourly_cost=0.3)),
    ("Problem", "notices", setting("cloud", "notices", lambda: refuse(None))),
    ("Problem", "unlisted", unlisted),
    ("Problem", "silent", silent_and_undrainable),
    ("WorkStuck", "demand", lambda world: world.submit(CPU=64)),
    ("WorkStuck", "request", lambda world: world.edit(max_workers=2), lambda world: world.request(3, CPU=4)),
    ("DemandUnknown", "", lapsed_demand),
    ("Paused", "", lambda world: world.overrides.set_paused(True)),
    ("ConfigRefused", "", lambda world: setattr(world.loop._observer, "read_config", lambda: (None, "a mistake"))),
]


def scraped(*steps):
    """A series for each sample of a loop with two busy nodes, a minute apart. A step may return one to repeat."""
    world = World(cloud_class=FakeCloudWithLease, interval=60, idle_timeout=60)
    world.restart(HangingCalls())
    world.submit(2, CPU=4)
    world.run_to(240)
    assert len(world.alive()) == 2 and not world.problems()
    repeated, series = [each for step in steps if callable(each := step(world))], {}
    for minute in range(MINUTES + 1):
        for each in (world.engine.schedule, *repeated, world.loop.tick_safely):
            each()
        for line in render_metrics(world.loop).decode().splitlines():
            if not line.startswith("#"):
                name, _, value = line.rpartition(" ")
                series.setdefault(name, ["_"] * (MINUTES + 1))[minute] = value
        world.sleep(60)
    labelled = {n.replace("{", f"{{{TARGET},") if "{" in n else f"{n}{{{TARGET}}}": v for n, v in series.items()}
    return {f"up{{{TARGET}}}": ["1"] * (MINUTES + 1), **labelled}


def stopped(series, job):
    """As Prometheus records a target that stops answering after ten minutes."""
    return {
        name.replace('job="autoscaler"', f'job="{job}"'): [
            *values[:10],
            *(["0"] * 31 if name[:3] == "up{" else ["stale"]),
        ]
        for name, values in series.items()
    }


def case(series, query, expected):
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": " ".join(values)} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": [{"labels": "{}", "value": 1}] * expected}
        ],
    }


def fires(series, alert, detail=""):
    label = f', {"kind" if alert == "WorkStuck" else "topic"}="{detail}"' if detail else ""
    return case(series, f'group(ALERTS{{alertstate="firing", alertname="Autoscaler{alert}"{label}}})', True)


def promtool(*arguments):
    path = shutil.which("promtool") or pytest.skip("needs promtool on PATH")
    done = subprocess.run([path, *map(str, arguments)], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_are_valid_and_every_rule_and_topic_has_a_fault():
    promtool("check", "rules", "--lint-fatal", RULES)
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {f"Autoscaler{name}" for name, *_ in (*FAULTS, ["Down"])}
    assert set(PROBLEM_TOPICS) <= {detail for _, detail, *_ in FAULTS}


def test_each_fault_fires_its_alert_and_a_healthy_loop_fires_none(tmp_path):
    healthy = scraped(short_outage, more_work, end_work)
    cases = [
        case(healthy, f'group(last_over_time(ALERTS{{alertstate="firing"}}[{MINUTES}m]))', False),
        *(fires(series, "Down") for series in (stopped(healthy, "autoscaler"), stopped(healthy, "other"), {})),
        *(fires(scraped(*steps), alert, detail) for alert, detail, *steps in FAULTS),
    ]
    (tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    promtool("test", "rules", tmp_path / "cases.json")


def test_the_guides_scrape_config_is_valid_and_it_lists_every_alert(tmp_path):
    guide = (ROOT / "docs" / "guides" / "dashboard.md").read_text()
    (tmp_path / "prometheus.yml").write_text(re.search(r"(?s)```yml\n(.*?)```", guide)[1])
    (tmp_path / "autoscaler-token").write_text("token")
    shutil.copy(RULES, tmp_path)
    promtool("check", "config", tmp_path / "prometheus.yml")
    listed = re.findall(r"(?m)^\| `(Autoscaler\w+)` \|.*\| (\d+) minutes \| (\w+) \|$", guide)
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert set(listed) == {(each["alert"], each["for"][:-1], each["labels"]["severity"]) for each in group["rules"]}
