"""The status never says that all is well when it is not, or when the loop cannot tell."""

from dataclasses import replace

import pytest

from autoscaler.api.explain import explain
from autoscaler.api.gone import GoneNodes
from autoscaler.api.metrics import render_metrics
from autoscaler.api.spending import describe_spending
from autoscaler.api.status import describe_status
from autoscaler.control.ports.provider import Head
from autoscaler.engines.push.board import Board
from autoscaler.model.demand import Demand, Gang, Request, Strategy
from tests.support.world import HangingCalls, World, failing, shape, types

SPOT = {"resources": {"CPU": 4}, "market": "spot", "min_workers": 2}


def headline(world):
    return tuple(describe_status(world.loop)["headline"].values())


def facts(world, name):
    return dict(explain(world.loop, name)[0].facts)


class TestTheHeadline:
    def test_it_counts_requests_that_are_impossible_or_held_back(self):
        world = World(engine=False, max_hourly_cost=0.3)
        world.request(1, "huge", CPU=64)
        world.request(3, "wide", CPU=4)
        world.run_to(100)
        assert headline(world) == ("stuck", "2 requests are stuck.")

    def test_it_counts_every_kind_of_waiting_work(self):
        world = World(max_workers=0, headroom=[{"resources": {"CPU": 1}}])
        world.submit(3, CPU=1)
        gang, request = Gang("g", Strategy.PACK, ((shape(CPU=1), 2),)), Request("sdk", ((shape(CPU=1), 1),))
        world.engine_reports(gangs=(gang,), requests=(request,))
        world.tick()
        assert headline(world) == ("stuck", "1 request and 6 bundles are stuck.")
        assert describe_status(world.loop)["stuck"] == {"demand": 3, "gang": 2, "headroom": 1, "request": 1}

    def test_work_that_only_waits_for_its_turn_is_not_stuck(self):
        world = World(upscaling_speed=1)
        world.submit(20, CPU=4)
        world.request(1, CPU=4)
        world.tick()
        assert world.loop.view.plan.unplaced
        assert headline(world) == ("running", "1 request and 20 bundles are waiting, and nothing is stuck.")

    def test_a_pause_is_named_with_the_request_that_it_holds_back(self):
        world = World(engine=False)
        world.overrides.set_paused(True)
        world.request(1, CPU=1)
        world.tick()
        state, text = headline(world)
        assert state == "paused" and "1 request is stuck" in text and "autoscaler resume" in text

    def test_a_refused_edit_is_named(self):
        world = World()
        world.loop._observer.read_config = lambda: (None, "max_workers: expected a number")
        world.tick()
        assert headline(world)[0] == "config error"

    def test_nothing_is_known_before_the_first_tick(self):
        assert headline(World()) == ("unknown", "What is waiting is unknown: the loop has not finished a tick yet.")

    @pytest.mark.parametrize(
        ("trouble", "cause"),
        [
            (lambda world: (setattr(world.engine, "fault", failing("observe")), world.tick()), "the engine is silent"),
            (lambda world: world.sleep(600), "the last tick ended 10m5s ago"),
        ],
    )
    def test_a_loop_that_cannot_see_says_unknown(self, trouble, cause):
        world = World()
        world.tick()
        assert headline(world) == ("running", "Nothing is waiting.")
        trouble(world)
        assert headline(world) == ("failing", f"There is 1 problem. What is waiting is unknown: {cause}.")

    @pytest.mark.parametrize("count", [0, 5])
    def test_pushed_demand_that_has_lapsed_is_unknown_until_it_is_sent_again(self, count):
        world = World(max_workers=0)
        board = Board(world.clock, 30)
        world.engine.observe = board.observe
        world.tick()
        assert headline(world)[0] == "unknown"
        board.push("etl", (Demand(shape(CPU=1), count),) if count else (), (), None)
        world.run_for(60)
        state, text = headline(world)
        assert state == "unknown" and "etl" in text
        assert "etl" in facts(world, "CPU=1")["unknown"]
        board.push("etl", (), (), None)
        world.tick()
        assert headline(world) == ("running", "Nothing is waiting.")

    def test_a_source_that_ends_with_an_empty_report_is_not_missed_while_another_reports(self):
        world = World()
        board = Board(world.clock, 30)
        world.engine.observe = board.observe
        board.push("finished", (), (), None)
        world.run_for(60, each=lambda: board.push("live", (), (), None))
        assert headline(world)[0] == "running"


@pytest.mark.parametrize(
    ("hinder", "words"),
    [
        (lambda world: world.edit(max_workers=0), "max_workers"),
        (lambda world: world.edit(max_hourly_cost=0.01), "max_hourly_cost"),
        (lambda world: world.edit(types(s={"resources": {"CPU": 1}})), "available_instance_types"),
        (lambda world: world.cloud.stock.update(s=0), "available_instance_types"),
        (lambda world: world.overrides.set_paused(True), "autoscaler resume"),
        (lambda world: world.restart(dry_run=True), "--dry-run"),
        (lambda world: setattr(world.cloud, "fault", failing("list")), "problem"),
    ],
)
def test_all_that_is_stuck_says_what_to_change(hinder, words):
    world = World()
    hinder(world)
    world.submit(CPU=4)
    world.request(1, "train", CPU=2)
    world.run_to(10)
    status = describe_status(world.loop)
    (waiting,), (request,) = status["waiting"], status["requests"]
    assert waiting["stuck"] and words in waiting["reasons"][0]["reason"] + waiting["remedy"]
    assert request["stuck"] and words in request["reason"] + request["remedy"]
    assert words in str(facts(world, "CPU=4")) and words in str(facts(world, "train"))


class TestOnlyWhatExistsIsPaidFor:
    def test_requested_nodes(self):
        world = World()
        world.restart(calls := HangingCalls())
        world.submit(CPU=4)
        world.tick()
        calls.hanging = {"launch"}
        world.submit(9, CPU=4)
        world.run_to(20)
        status = describe_status(world.loop)
        assert (status["hourly_cost"], status["ordered_hourly_cost"]) == (0.2, 1.8)
        assert [each["hourly_cost"] for each in (*status["types"], *status["places"])] == [0.2, 0.2]
        assert explain(world.loop, "s")[0].summary.startswith("1 up at $0.20/h, and 9 not started yet")
        assert facts(world, status["nodes"][-1]["id"])["costs"].startswith("nothing yet")
        assert [part["count"] for part in status["waiting"][0]["reasons"] if "booting" in part["reason"]] == [1]

    def test_time_in_a_queue(self):
        world, in_queue = World(types(s={"min_workers": 1, "price": 36}), interval=60), [True]
        world.cloud.boot, instance = 3660, world.cloud._instance
        world.cloud._instance = lambda machine: replace(instance(machine), queued=in_queue[0])
        world.run_to(3540)
        assert describe_status(world.loop)["hourly_cost"] == 0
        in_queue[0] = False
        world.run_to(3660)
        assert facts(world, "i-1")["costs"].endswith("about $0.60 in 1m")


class TestSpot:
    def test_the_saving_is_against_the_on_demand_price_and_leaves_out_what_is_not_known(self):
        prices = {"known": {"price": 1, "spot_price": 0.25}, "guess": {"spot_price": 0.01}, "same": {"price": 1}}
        world = World({name: {**SPOT, **each} for name, each in prices.items()}, engine=False, interval=600)
        world.run_to(3600)
        spot = describe_status(world.loop)["spot"]
        assert spot == {"nodes": 6, "unpriced_nodes": 4, "hourly_saving": 1.5, "saved": 1.5, "since": 0}
        assert facts(world, "i-1")["spot saves"]

    def test_spending_leaves_out_the_time_without_a_loop(self):
        world = World({"t": {**SPOT, "price": 1, "spot_price": 0.25}}, engine=False, interval=600)
        world.run_to(3600)
        world.clock.time = 36_000
        world.restart()
        world.run_to(39_600)
        spending = describe_spending(world.loop.view, 39_600)
        assert (spending["spent"], spending["spot_saved"], spending["unknown"]) == (1, 3, [(3600, 36_000)])
        last = describe_spending(world.loop.view, 39_600, 7200)
        assert (last["start"], last["spent"], last["unknown"]) == (32_400, 0.5, [(32_400, 36_000)])
        assert describe_spending(world.loop.view, 50_000)["unknown"][-1] == (39_600, 50_000)


def test_nodes_are_summed_by_provider_zone_and_market():
    catalogue = {"a": {**SPOT, "provider": "cloud", "price": 1}, **types(s={"min_workers": 1, "provider": "campus"})}
    world = World(catalogue, providers={"campus": {"type": "local"}, "cloud": {"type": "local"}})
    world.run_to(100)
    places = describe_status(world.loop)["places"]
    assert [(each["provider"], each["market"], each["states"], each["hourly_cost"]) for each in places] == [
        ("cloud", "spot", {"ready": 2}, 2),
        ("campus", "on-demand", {"ready": 1}, 0.2),
    ]


def test_the_head_is_explained_and_a_missing_price_is_not_called_free():
    world = World()
    world.cloud.listed_head = lambda: Head("i-head", "m6i.large", 0, "running")
    world.tick()
    assert facts(world, "head") == facts(world, "i-head")
    assert "unknown" in facts(world, "head")["costs"]


def test_every_gone_node_is_found_with_its_reason_also_after_a_restart():
    world = World(idle_timeout=10, interval=30)
    gone = GoneNodes(world.ledger)
    world.submit(110, 10, CPU=4)
    world.run_to(60)
    world.cloud.reclaim("i-7", notice=0)
    assert gone.search("") == []
    world.run_to(600)
    for index in (gone, GoneNodes(world.ledger)):
        assert len(index.search("")) == len(world.cloud.launched) == len(index.search("(s)"))
        assert [node["id"] for node in index.search("ENDED itself")] == ["i-7"]
        assert "idle" in index.search("i-110")[0]["reason"]


@pytest.mark.parametrize("read", [describe_status, render_metrics, lambda loop: explain(loop, "default")])
def test_an_answer_is_made_from_one_view_even_if_a_tick_ends_meanwhile(read, monkeypatch):
    world = World()
    world.request(1, CPU=1)
    world.tick()
    views = [world.loop.view]
    monkeypatch.setattr(type(world.loop), "view", property(lambda _: views.pop()), raising=False)
    assert read(world.loop) and views == []
