"""Seeded runs under faults and crashes; and the loop broken on purpose, to show that the invariants bite."""

import logging
from dataclasses import replace

import pytest

from autoscaler.control.departures import Departures
from autoscaler.control.fleet import Fleet
from autoscaler.control.inventory import Inventory
from autoscaler.control.launcher import Launcher
from autoscaler.control.leases import Leases
from autoscaler.control.retirer import Retirer
from autoscaler.control.survey import Survey
from tests.support.chaos import Chaos, Violation


@pytest.fixture(autouse=True)
def quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("seed", range(200))
def test_the_invariants_hold(seed):
    assert Chaos(seed).run() is None


def ignoring(**changes):
    original = Survey.snapshot
    return lambda self, *arguments: replace(original(self, *arguments), **changes)


def forgetful_leases(self, ledger, clock, original=Leases.__init__):
    original(self, ledger, clock)
    self._leases = {}


def giving_up_at_once(self, listed_at, may_replay):
    for launch in list(self._context.fleet.launches.values()):
        self._context.fleet.close_launch(launch)


SABOTAGE = {
    "no drain": (Retirer, "drain", Retirer.terminate, "terminated while busy"),
    "no total limit": (Survey, "snapshot", ignoring(max_workers=None), "limit was exceeded"),
    "no cost limit": (Survey, "snapshot", ignoring(max_hourly_cost=None), "limit was exceeded"),
    "no demand": (Survey, "snapshot", ignoring(demand=()), "feasible demand is served"),
    "no intent": (Fleet, "save", lambda self: None, "ledger does not know"),
    "no owner check": (Inventory, "_ours", lambda self, listed: {each.id: each for each in listed}, "stranger"),
    "no patience": (
        Launcher,
        "settle_unknown",
        giving_up_at_once,
        "is not counted|ledger does not know",
    ),
    "no deadlines": (Departures, "release_overdue", lambda self, overdue: None, "never true"),
    "requests in memory": (Leases, "__init__", forgetful_leases, "request was lost"),
}


@pytest.mark.parametrize(("owner", "name", "broken", "violation"), SABOTAGE.values(), ids=SABOTAGE)
def test_a_broken_loop_is_caught(monkeypatch, owner, name, broken, violation):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Violation, match=violation):
        for seed in range(250):
            Chaos(seed).run()
