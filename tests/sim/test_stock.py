from dataclasses import replace

import pytest
from pytest import approx

from autoscaler.control.ports.provider import NoStock, Order
from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.demand import Request, Shape
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector
from autoscaler.sim.cloud import Conditions
from autoscaler.sim.outcome import outcome_of
from autoscaler.sim.replay import Replay
from autoscaler.sim.stock import Change, SpotStock, on_one_clock, read_stock
from autoscaler.sim.workload import Workload
from tests.sim.rig import S, prepared, replayed, simulated, task
from tests.support.world import shape

SPOT = {**S, "market": "spot", "spot_price": 1.8}


def stock(*rows):
    return SpotStock(tuple(Change(float(at), "s", zone, most) for at, zone, most in rows))


def move_to(replay, moment):
    replay.clock.time = moment
    replay.cloud.catch_up()
    replay.engine.catch_up()


def launch(replay, count, offering, type_name="s"):
    token = str(len(replay.cloud.rentals))
    return replay.cloud.launch(Order(token, "", type_name, "", offering, count, {}))


def test_the_files_zones_become_the_types_in_each_of_its_markets():
    replay = prepared([], {"s": {**SPOT, "market": "both"}}, Conditions(spot_stock=stock((0, "a", 1), (5, "b", 0))))
    offered = {(each.market, each.zone, each.price) for each in replay.config.types[0].offerings}
    assert offered == {("spot", "a", 1.8), ("spot", "b", 1.8), ("on-demand", "a", 3.6), ("on-demand", "b", 3.6)}


def test_nodes_beyond_the_stock_are_warned_once_and_then_leave_room():
    changes = stock((0, "a", 3), (100, "a", 1), (110, "a", 1), (120, "a", 2))
    replay, spot = prepared([], {"s": SPOT}, Conditions(spot_stock=changes)), Offering(1.8, Market.SPOT, "a")
    move_to(replay, 0)
    assert len(launch(replay, 5, spot)) == 3
    move_to(replay, 100)
    assert [notice.deadline for notice in replay.cloud.notices()] == [220, 220]
    move_to(replay, 110)
    assert not replay.cloud.notices()
    with pytest.raises(NoStock):
        launch(replay, 1, spot)
    move_to(replay, 120)
    assert len(launch(replay, 5, spot)) == 1
    move_to(replay, 220)
    assert sum(each.reclaimed for each in replay.cloud.list()) == 2


def test_entries_of_one_ec2_type_share_its_stock():
    types = {name: {**SPOT, "node_config": {"InstanceType": "s"}} for name in "xy"}
    replay, spot = prepared([], types, Conditions(spot_stock=stock((0, "a", 3)))), Offering(1.8, Market.SPOT, "a")
    move_to(replay, 0)
    assert [len(launch(replay, 2, spot, name)) for name in "xy"] == [2, 1]


def test_with_no_tasks_a_floor_is_held_to_the_last_row():
    changes = stock((0, "a", 2), (880, "a", 1), (2000, "a", 1))
    outcome = simulated([], {"s": {**SPOT, "min_workers": 2}}, Conditions(spot_stock=changes))
    last = outcome.types["s"].hours * 3600 - 2000  # the life of the node that was lost
    assert outcome.duration_s == 2000 and 880 <= round(last) <= 1000
    assert outcome.floor_covered == approx((2000 - 60 + last - 60) / 4000, abs=1e-5)


@pytest.mark.parametrize(("until", "span"), [(0, 160), (100, 160), (5000, 5000)])
def test_with_tasks_the_replay_ends_with_them_or_when_it_is_told_to(until, span):
    conditions = Conditions(spot_stock=stock((0, "a", 2), (9000, "a", 0)), until=until)
    outcome = simulated([task(0, 100)], {"s": {**SPOT, "min_workers": 1}}, conditions)
    assert (outcome.duration_s, outcome.cost) == (span, approx(span / 2000))


def test_a_task_waits_for_stock_that_returns_after_many_hours():
    outcome = simulated([task(0, 100)], {"s": SPOT}, Conditions(spot_stock=stock((0, "a", 0), (30000, "a", 1))))
    assert outcome.tasks_finished == 1 and outcome.max_wait_s > 30000


def test_requests_are_covered_by_the_share_of_their_bundles_that_ready_nodes_hold():
    requests = ((0.0, (Request("a", ((shape(CPU=1), 8),)),)), (1000.0, ()))
    assert simulated(Workload((), requests)).floor_covered == approx(0.94)
    assert simulated(Workload((), requests), max_workers=1).floor_covered == approx(0.47)
    assert simulated([task(0, 5)]).floor_covered == 1


def test_work_selects_a_market_and_members_tell_their_labels_and_oldest_task():
    steady = Shape(shape(CPU=1).resources, Selector.parse({"market": "on-demand", "zone": "b"}))
    tasks = [replace(task(at, 500), shape=steady) for at in (0, 100)]
    conditions = Conditions(spot_stock=stock((0, "a", 9), (0, "b", 9)))
    replay = prepared(tasks, {"s": {**SPOT, "market": "both"}}, conditions)
    move_to(replay, 0)
    launch(replay, 1, Offering(1.8, Market.SPOT, "b"))
    launch(replay, 1, Offering(3.6, Market.ON_DEMAND, "b"))
    for moment in (60, 100, 200):
        move_to(replay, moment)
        members = replay.engine.observe().members
    assert [(each.labels["market"], each.oldest_s) for each in members] == [("spot", None), ("on-demand", 140)]


@pytest.mark.parametrize("paid", [{"prepaid": 1}, {"reserved": {"": 1}}])
def test_whichever_node_runs_is_the_prepaid_one(paid):
    config = prepared([], idle_timeout=0).config
    config = replace(config, types=(replace(config.types[0], **paid),))
    replay = Replay(config, Workload((task(0, 940), task(500, 1440))))
    replay.run()
    outcome = outcome_of(replay)
    assert (outcome.cost, outcome.prepaid_value, outcome.prepaid_hours) == approx((0.5, 2, 2 / 3.6), abs=1e-5)
    assert outcome.lower_bound == approx(0.38) and outcome.types["s"].cost == approx(0.5)


@pytest.mark.parametrize(
    ("trace_starts", "stock_starts", "expected"),
    [(200000, 0, (200000, 0)), (1.7e9, 0, (0, 0)), (1.7e9 + 50, 1.7e9, (50, 0)), (0, 1.7e9, (0, 0))],
)
def test_files_whose_times_overlap_share_a_clock(trace_starts, stock_starts, expected):
    changes = stock((stock_starts, "a", 1), (stock_starts + 200000, "a", 1))
    workload, moved = on_one_clock(Workload((task(0, 10),), origin=trace_starts), changes)
    assert (workload.tasks[0].submit_s, moved.changes[0].at) == expected


def test_skipping_ticks_changes_nothing_while_the_stock_moves():
    changes = stock((0, "a", 2), (0, "b", 0), (400, "a", 0), (700, "b", 3), (1500, "b", 1), (2400, "a", 0))
    types = {"s": {**SPOT, "market": "both", "min_workers": 2}}
    ticking = prepared([], types, Conditions(spot_stock=changes))
    ticking.run(every_tick=True)
    assert outcome_of(replayed([], types, Conditions(spot_stock=changes))) == outcome_of(ticking)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("", "has no rows"), ("0,s,a,-1", ":2: spot_stock"), ("0,s,,1", ":2: zone"), ("0,s,a,1\n0,s,a,2", ":3: line 2")],
)
def test_a_bad_stock_file_is_refused_with_its_line(tmp_path, rows, message):
    (tmp_path / "s.csv").write_text(f"at_s,type,zone,spot_stock\n{rows}\n")
    with pytest.raises(BadInput, match=message):
        read_stock(tmp_path / "s.csv")


def test_a_price_file_prices_spot_in_each_of_the_stock_files_zones(tmp_path):
    (tmp_path / "p.csv").write_text("type,price,spot_price,zone\ns,3,1,a\ns,3,2,b\n")
    types = {"s": {"resources": {"CPU": 4}, "market": "spot"}}
    conditions = Conditions(spot_stock=stock((0, "a", 1), (0, "c", 1)))
    offerings = prepared([], types, conditions, price_file=str(tmp_path / "p.csv")).config.types[0].offerings
    assert {each.zone: each.price for each in offerings} == {"a": 1, "c": 2}


def test_with_types_in_several_regions_each_has_only_its_own_zones():
    config = prepared([], {"s": SPOT}).config
    types = [replace(config.types[0], region=region) for region in ("us-east-1", "us-west-2")]
    changes = stock((0, "us-east-1a", 9), (0, "us-west-2a", 0))

    def zones(*types):
        return [[each.zone for each in kind.offerings] for kind in changes.in_its_zones(replace(config, types=types))]

    assert zones(*types) == [["us-east-1a"], ["us-west-2a"]]
    assert zones(types[0]) == [["us-east-1a", "us-west-2a"]]
