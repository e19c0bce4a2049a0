"""What is launched, and what is not."""

import pytest

from autoscaler.control.ports.engine import Member
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, Request
from tests.support.world import World, shape, types


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("cheap", "ab")
def test_the_cheaper_of_two_equal_types_is_bought_whatever_its_name_or_place(order, cheap):
    size = {"CPU": 8, "memory": "64GiB"}
    world = World({name: {"resources": size, "price": 0.50 if name == cheap else 0.62} for name in order})
    world.submit(CPU=8)
    world.run_to(200)
    assert world.cloud.launched == [cheap]


@pytest.mark.parametrize("gap", [0, 20])
def test_two_small_gpu_nodes_beat_one_large_in_any_order_of_arrival(gap):
    world = World(types("g1", "g4"))
    world.submit(CPU=2, GPU=1, memory="13GiB")
    world.run_to(gap - 1)
    world.submit(CPU=2, GPU=1, memory="13GiB")
    world.run_to(200)
    assert world.cloud.launched == ["g1", "g1"]


def test_booting_nodes_count_and_the_log_has_one_line_for_the_one_decision():
    world = World()
    world.submit(10, CPU=1)
    world.run_to(3600)
    assert world.cloud.launched == ["s"] * 3
    (line,) = world.log()
    assert line.startswith("launch 3 x s at $0.20/h each for ")
    assert "{CPU 1}" in line


def joining_trainers():
    world = World(types(t={"resources": {"CPU": 1, "trainer": 1}, "price": 0.1}))
    world.submit(64, CPU=1, trainer=1)
    world.run_to(55)
    for machine in world.cloud.alive()[30:]:
        machine.launched_at += 60
    world.engine.extra_demand = [Demand(shape(CPU=1, trainer=1), 3)]
    world.tick()
    assert sum(entry.count for entry in world.loop.view.snapshot.demand) == 37
    return world


def test_work_that_is_briefly_counted_twice_buys_nothing():
    world = joining_trainers()
    world.engine.extra_demand = []
    world.run_to(300)
    assert len(world.cloud.launched) == 64


def test_nor_does_work_that_is_counted_twice_just_after_its_node_has_joined():
    world = World(types("s"))
    world.submit(CPU=4)
    while world.states() != ["ready"]:
        world.tick()
    world.engine.extra_demand = [Demand(shape(CPU=4), 1)]
    world.tick()
    world.engine.extra_demand = []
    world.run_for(60)
    assert world.cloud.launched == ["s"]


def test_an_excess_that_is_still_there_on_the_second_look_is_bought():
    world = joining_trainers()
    world.tick()
    assert len(world.cloud.launched) == 67


def test_minimums_are_kept_and_restored():
    world = World(types(s={"min_workers": 2}))
    world.run_to(1000)
    assert world.cloud.launched == ["s", "s"]
    world.cloud.reclaim("i-1", notice=0)
    world.run_for(5)
    assert world.alive() == ["s", "s"]


@pytest.mark.parametrize(
    ("catalogue", "settings", "limit"),
    [
        (types(s={"max_workers": 3}), {}, "max_workers"),
        (types("s"), {"max_workers": 3}, "max_workers"),
        (types("s"), {"max_hourly_cost": 0.6}, "max_hourly_cost"),
    ],
)
def test_a_limit_holds_and_the_shortfall_is_logged_once(catalogue, settings, limit):
    world = World(catalogue, **settings)
    world.submit(10, CPU=4)
    world.run_to(600)
    assert world.cloud.launched == ["s"] * 3
    (line,) = world.log("unplaced")
    assert line.startswith("cannot place 7 x {CPU 4}")
    assert limit in line


def test_a_node_that_is_still_terminating_counts_toward_the_limit():
    world = World(types(s={"max_workers": 3}))
    world.cloud.shutdown = 120
    world.submit(2, CPU=4)
    world.submit(CPU=4, duration=1)
    world.run_to(365)
    assert len(world.cloud.terminated) == 1
    world.submit(2, CPU=4)
    world.run_to(480)
    assert len(world.cloud.launched) == 3
    world.run_to(900)
    assert (len(world.cloud.launched), len(world.alive())) == (4, 3)


def test_a_node_that_is_not_ours_is_capacity_and_is_left_alone():
    world = World()
    head = Resources.parse({"CPU": 8})
    world.engine.others = [Member("head", head, head, busy=False)]
    world.request(12, CPU=1)
    world.run_to(100)
    world.loop.requests.release("default")
    world.run_to(1000)
    assert (world.cloud.launched, world.engine.drain_calls) == (["s"], ["i-1"])


def test_a_bundle_in_bytes_fits_a_type_in_units():
    world = World()
    world.submit(16, memory=1073741824)
    world.run_to(100)
    assert world.cloud.launched == ["s"]


def test_a_type_without_memory_cannot_hold_a_bundle_that_names_it():
    world = World({"s": {"resources": {"CPU": 4}}})
    world.submit(16, memory=1073741824)
    world.run_to(100)
    assert world.cloud.launched == []
    assert "memory" in world.loop.view.plan.unplaced[0].reason


def test_headroom_is_bought_again_when_work_takes_it():
    world = World(headroom=[{"resources": {"CPU": 4}}])
    world.run_to(1000)
    assert world.cloud.launched == ["s"]
    world.submit(CPU=4, duration=100)
    world.tick()
    assert world.alive() == ["s", "s"]
    world.run_to(2000)
    assert (world.alive(), len(world.cloud.launched)) == (["s"], 2)


def test_an_estimated_price_is_called_one():
    world = World({"s": {"resources": {"CPU": 4}}})
    world.submit(CPU=1)
    world.tick()
    assert "an estimated $" in world.log("launch")[0]


def test_one_line_for_nodes_with_many_different_loads_still_says_whose_they_are():
    world = World()
    world.loop.requests.put(Request("train", tuple((shape(CPU=3 + tenths / 10), 1) for tenths in range(5))))
    world.tick()
    (line,) = world.log("launch")
    assert line.startswith("launch 5 x s at $0.20/h each for request train (1 x ")
    assert line.endswith(" and 2 more)")
