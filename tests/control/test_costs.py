import pytest

from autoscaler.control import costs
from autoscaler.control.ledger import Ledger
from tests.support.world import HangingCalls, World, types


def spans(world):
    return [span[:3] for span in world.loop.view.costs]


def two_nodes(**settings):
    return World(types(s={"min_workers": 2}), engine=False, **settings)


def test_the_history_survives_a_crash_and_the_time_without_a_loop_is_left_out(tmp_path):
    world = two_nodes(ledger=Ledger(tmp_path / "ledger"))
    world.run_to(130)
    world.ledger.close()
    world.ledger, world.clock.time = Ledger(tmp_path / "ledger"), 140
    world.restart()
    assert spans(world) == [(0, 120, 0.4)]
    world.run_to(150)
    assert spans(world) == [(0, 120, 0.4), (140, 150, 0.4)]


def test_a_clean_stop_loses_no_time():
    world = two_nodes()
    world.run_to(25)
    world.loop.finish(0)
    world.restart()
    assert spans(world) == [(0, 25, 0.4)]


def test_a_stall_is_unknown_too():
    world = two_nodes()
    world.run_to(10)
    world.clock.time = 1000
    world.run_to(1010)
    assert spans(world) == [(0, 10, 0.4), (1000, 1010, 0.4)]


def test_a_clock_that_is_set_back_leaves_one_cost_at_each_time():
    world = two_nodes()
    world.run_to(95)
    world.edit(types(s={"min_workers": 3}))
    world.run_to(195)
    world.loop_clock.offset = -150
    world.run_to(210)
    world.loop.finish(0)
    world.restart()
    assert spans(world) == [(0, 50, 0.4), (50, 60, 0.6)]


def test_only_nodes_that_exist_cost_anything():
    world = two_nodes()
    world.restart(calls := HangingCalls({"launch"}))
    world.run_to(5)
    assert (len(world.loop.view.nodes), world.loop.view.hourly_cost) == (2, 0)
    calls.let_go()
    world.run_to(15)
    assert spans(world) == [(0, 10, 0), (10, 15, 0.4)]


@pytest.mark.parametrize(
    ("entry", "saving", "is_estimate"),
    [
        ({"price": 1, "spot_price": 0.3}, 0.7, False),
        ({"price": 1}, 0, True),
        ({"spot_price": 0.01}, 0, False),
        ({}, 0, True),
    ],
)
def test_spot_saves_only_against_a_price_that_is_known(entry, saving, is_estimate):
    world = World({"t": {"resources": {"CPU": 4}, "market": "spot", "min_workers": 1, **entry}}, engine=False)
    world.tick()
    assert world.loop.view.costs[-1][3:] == (saving, is_estimate)


def test_a_long_history_is_bounded_and_keeps_its_total_and_its_gaps(monkeypatch):
    for name, value in {"MOST_SPANS": 50, "_EXACT_SPANS": 20, "_HOURLY_SPANS": 20}.items():
        monkeypatch.setattr(costs, name, value)
    world = two_nodes()
    world.tick()
    view, history = world.loop.view, world.loop.costs
    for minute in (*range(1, 101), *range(200, 301)):
        history.record(60.0 * minute, view.nodes[: 2 - minute % 2], view.cluster.catalogue, 60)
    world.loop.finish(0)
    world.restart()
    kept = spans(world)
    assert len(kept) == len(world.ledger.read("costs", lambda *_: None)) <= 50
    assert sum(end - start for start, end, _ in kept) == 200 * 60
    assert sum((end - start) * cost for start, end, cost in kept) == pytest.approx(200 * 60 * 0.3)


@pytest.mark.parametrize("row", [{}, [], "x", [1, "x", 0, 0], [-1, 0, 0, 0], [float("nan"), 0, 0, 0]])
def test_a_damaged_row_does_not_stop_the_loop(row):
    world = two_nodes()
    world.ledger.write([("costs", "7.0", row)])
    world.restart()
    world.tick()
    assert spans(world) == [(0, 0, 0.4)]
    assert len(world.ledger.read("costs", lambda *_: None)) == 1
