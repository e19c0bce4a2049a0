"""Which failures count against a type, and what clears them."""

import pytest

from autoscaler.model.amounts import Resources
from tests.support.world import TYPES, World, types

BROKEN = {"node_config": {"ImageId": "broken"}}


def fail_a_wave(world):
    """The machines that are booting end by themselves."""
    world.tick()
    for machine in world.cloud.alive():
        machine.ends_at = world.clock.time
    world.run_for(20)


def pauses(world):
    return [line.split()[4].rstrip(",") for line in world.log("backoff")]


def test_a_wave_counts_once_and_each_doubles_the_pause():
    world = World(interval=20)
    world.submit(5, CPU=4)
    fail_a_wave(world)
    world.run_for(20)
    fail_a_wave(world)
    assert (pauses(world), len(world.cloud.launched)) == (["1m", "2m"], 6)


@pytest.mark.parametrize("idle_timeout", [0, 300], ids=["drained", "settled"])
def test_a_node_that_serves_well_clears_the_count_for_good(idle_timeout):
    world = World(interval=20, idle_timeout=idle_timeout)
    world.submit(CPU=4, duration=20 + idle_timeout)
    fail_a_wave(world)
    world.run_for(340)
    world.restart()
    world.tick()
    assert world.loop.view.failures == {}


def test_so_the_next_failure_starts_at_the_shortest_pause():
    world = World(interval=20, idle_timeout=0)
    world.submit(CPU=4, duration=20)
    fail_a_wave(world)
    world.run_for(340)
    world.submit(CPU=4)
    fail_a_wave(world)
    assert pauses(world) == ["1m", "1m"]


def test_the_count_is_forgotten_after_a_day():
    world = World(interval=20)
    world.request(1, ttl=30, CPU=4)
    fail_a_wave(world)
    assert list(world.loop.view.failures) == ["s"]
    world.clock.time += 86400
    world.tick()
    assert world.loop.view.failures == {}


def test_a_node_from_before_an_edit_does_not_count_against_the_mended_type():
    world = World(types(s=BROKEN), interval=20)
    world.submit(CPU=4)
    world.tick()
    world.edit(types("s"))
    world.run_to(700)
    assert (world.cloud.terminated, world.log("backoff")) == (["i-1"], [])


def test_nor_does_a_node_that_had_settled():
    world = World(interval=20)
    world.submit(2, CPU=4)
    world.run_to(300)
    world.cloud.machines["i-1"].ends_at, world.cloud.machines["i-2"].silent = 0, True
    world.run_to(700)
    assert (world.cloud.terminated, world.log("backoff")) == (["i-2"], [])


def test_once_three_types_fail_the_unproven_share_one_trial_and_a_type_that_works_goes_on():
    broken = {name: {"resources": {name: 1}, "price": 1, **BROKEN} for name in "abcde"}
    world = World({"s": TYPES["s"], **broken}, interval=60)
    world.submit(CPU=4)
    for name in "abc":
        world.submit(**{name: 1})
    world.run_to(600)
    world.submit(3, CPU=4)
    world.submit(3, d=1)
    world.submit(3, e=1)
    world.tick()
    assert [name if name == "s" else "trial" for name in world.cloud.launched[4:]] in (
        ["s", "s", "s", "trial"],
        ["trial", "s", "s", "s"],
    )


def test_an_undersized_node_is_retired_once_its_work_is_done():
    world = World(types("g1"), interval=20)
    world.cloud.real_sizes["g1"] = Resources.parse({"CPU": 4, "memory": "16GiB"})
    world.submit(CPU=4, duration=300)
    world.run_to(340)
    assert (world.log("retire")[0].endswith("short of GPU"), world.alive()) == (True, ["g1"])
    world.tick()
    assert world.alive() == []


def test_a_warning_cordons_an_undersized_node():
    world = World(types("g1"), interval=20)
    world.cloud.real_sizes["g1"] = Resources.parse({"CPU": 4, "memory": "16GiB"})
    world.submit(CPU=4)
    world.run_to(340)
    assert not world.cloud.machines["i-1"].cordoned
    world.cloud.reclaim("i-1")
    world.tick()
    assert world.cloud.machines["i-1"].cordoned


def test_each_further_failing_type_doubles_the_pause_that_they_share():
    catalogue = {name: {"resources": {name: 1}, "price": 1} for name in "abcd"}
    world = World(catalogue, interval=10)
    for name in catalogue:
        world.submit(**{name: 1})
    fail_a_wave(world)
    world.run_for(80)
    assert len(world.cloud.launched) == 4
    world.run_for(20)
    assert len(world.cloud.launched) == 5


def test_a_node_that_joins_ends_its_types_back_off_before_it_has_settled():
    world = World(interval=10, settle_time=600)
    world.submit(3, CPU=4)
    fail_a_wave(world)
    world.run_for(150)
    assert world.alive() == ["s"] * 3


def test_a_type_that_is_removed_and_added_again_does_not_back_off():
    world = World(types("s"), interval=10)
    world.submit(CPU=4)
    fail_a_wave(world)
    world.edit(types(g1={"max_workers": 0}))
    world.tick()
    world.edit(types("s"))
    world.run_for(20)
    assert world.cloud.launched == ["s", "s"]


def test_a_node_with_less_memory_than_its_type_declares_is_not_replaced():
    world = World(types("s"), interval=20)
    world.cloud.real_sizes["s"] = Resources.parse({"CPU": 4, "memory": "8GiB"})
    world.submit(CPU=4, duration=600)
    world.run_to(500)
    assert (world.cloud.launched, world.log("retire"), world.log("backoff")) == (["s"], [], [])
