import threading

import pytest

from autoscaler.control.calls import ThreadedCalls
from tests.support.processes import wait_for
from tests.support.world import HangingCalls, World, failing, types


def test_a_launch_that_hangs_delays_no_other_decision_and_is_not_repeated():
    world = World(types("s", "g1"), interval=0.2)
    world.restart(ThreadedCalls())
    hang, launch = threading.Event(), world.cloud.launch
    world.cloud.launch = lambda order: (order.type_name != "s" or hang.wait()) and launch(order)

    def after_a_tick():
        world.tick()
        return world.cloud.launched

    world.submit(CPU=4)
    wait_for(lambda: after_a_tick() == [] and world.loop.view.nodes)
    world.submit(CPU=4, GPU=1)
    wait_for(lambda: after_a_tick() == ["g1"])
    hang.set()
    wait_for(lambda: after_a_tick() == ["g1", "s"] and {node.state for node in world.loop.view.nodes} == {"booting"})


def test_an_engine_that_hangs_is_a_silent_engine():
    world = World(interval=0.2)
    world.restart(ThreadedCalls())
    hang = threading.Event()
    world.engine.observe = hang.wait
    world.run_to(31)
    assert "does not answer" in world.loop.health_problems()[0]
    hang.set()


def test_hung_calls_are_bounded_in_each_lane_and_forgotten_in_the_end(monkeypatch):
    monkeypatch.setattr("autoscaler.control.calls._MOST_HUNG", 2)
    calls = HangingCalls({"list"})

    def error_of(lane, now):
        calls.start(lane, lambda: None, now)
        (result,) = calls.collect(now + 120)
        return str(result.error)

    assert [error_of("list", now) for now in (0, 200)] == ["no answer within 2m"] * 2
    calls.hanging = set()
    assert (error_of("list", 400), error_of("observe", 400)) == ("2 earlier calls have not returned", "None")
    calls.collect(7 * 3600)
    assert error_of("list", 7 * 3600) == "None"


def test_a_cordon_that_lands_after_it_was_called_off_is_lifted_again():
    world = World(interval=20)
    world.submit(CPU=4)
    world.restart(calls := HangingCalls({"cordon"}))
    world.run_to(100)
    world.overrides.change_drains(add={"i-1"})
    world.tick()
    calls.hanging = set()
    world.overrides.change_drains(remove={"i-1"})
    world.run_for(200)
    calls.let_go()
    world.tick()
    assert not world.cloud.machines["i-1"].cordoned


def test_a_drain_that_is_confirmed_after_it_was_called_off_terminates_nothing():
    world = World(interval=10, idle_timeout=0, drain_timeout=30)
    world.restart(calls := HangingCalls({"drain"}))
    world.submit(CPU=4, duration=10)
    while not world.log("keep"):
        world.tick()
    calls.let_go()
    world.tick()
    assert (world.states(), world.cloud.terminated) == (["ready"], [])


@pytest.mark.parametrize("lane", ["drain", "cordon"])
def test_calls_to_the_engine_are_bounded_and_the_rest_follow(lane, monkeypatch):
    monkeypatch.setattr("autoscaler.control.act._MOST_ENGINE_CALLS", 2)
    world = World(interval=20, idle_timeout=0)
    world.restart(calls := HangingCalls({lane}))
    world.submit(3, CPU=4, duration=40 if lane == "drain" else 1000)
    world.run_to(80)
    world.overrides.change_drains(add={"i-1", "i-2", "i-3"} if lane == "cordon" else set())
    world.run_for(40)
    assert sum(each == lane for each, _ in calls.open) == 2
    calls.hanging = set()
    calls.let_go()
    world.tick()
    assert all(each.drained or each.cordoned for each in world.cloud.machines.values())


def test_a_termination_that_was_accepted_is_repeated_only_every_two_minutes():
    world, asked_at = World(interval=20, idle_timeout=0), []
    world.cloud.terminate = lambda ids: asked_at.append(world.clock.time)
    world.submit(CPU=4, duration=10)
    world.run_to(320)
    assert asked_at == [80, 200, 320]


@pytest.mark.parametrize(("stock", "is_woken"), [(0, True), (1, True), (2, False)])
def test_a_launch_that_falls_short_wakes_the_loop(stock, is_woken):
    world, woken = World(types(s={"min_workers": 2})), []
    world.restart(calls := HangingCalls({"launch"}))
    world.cloud.stock["s"], calls.wake = stock, lambda: woken.append(True)
    world.tick()
    calls.let_go()
    assert bool(woken) is is_woken


def test_an_engine_is_told_what_cannot_be_launched_and_nothing_while_it_is_silent(monkeypatch):
    world, reports = World(types("s", "l")), []
    monkeypatch.setattr(type(world.engine), "report", lambda self, report: reports.append(report))
    world.cloud.stock["s"] = 0
    world.submit(CPU=4)
    world.tick()
    assert list(reports[-1].launch_failures) == ["s"]
    reports.clear()
    world.engine.fault = failing("observe")
    world.tick()
    assert reports == []
