"""A type's real size, learned from its nodes."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.provider import Resolved
from autoscaler.model.amounts import Resources
from tests.support.fakes import FakeCloud
from tests.support.world import World, types


def test_a_gpu_that_shows_up_late_buys_no_second_node():
    world = World(types("g1"))
    world.cloud.real_sizes["g1"] = Resources.parse({"CPU": 4, "memory": "16GiB"})
    world.submit(GPU=1)
    world.run_to(145)
    world.cloud.machines["i-1"].resources = world.config.types[0].resources
    world.run_to(1000)
    assert (world.cloud.launched, world.engine.pending, world.log("size")) == (["g1"], [], [])


def test_a_gpu_that_never_shows_up_backs_the_type_off():
    world = World(types("g1"), interval=30)
    world.cloud.real_sizes["g1"] = Resources.parse({"CPU": 4, "memory": "16GiB"})
    world.submit(GPU=1)
    world.run_to(8 * 3600)
    assert len(world.cloud.launched) < 12
    assert "short of GPU" in world.log("backoff")[0]


def test_declared_memory_that_the_machine_lacks_wastes_one_node_and_is_remembered():
    world = World(types("s", "l"))
    world.cloud.real_sizes["s"] = Resources.parse({"CPU": 4, "memory": "14.9GiB"})
    world.submit(memory="15.5GiB", duration=100)
    world.run_to(1500)
    assert world.cloud.launched == ["s", "l"]
    (warning,) = world.log("size")
    assert "14.9GiB, not 16GiB" in warning
    world.restart()
    world.submit(memory="15.5GiB")
    world.tick()
    assert world.alive() == ["l"]


class CloudThatLooksUp(FakeCloud):
    def resolve(self, config):
        assumed = Resources.parse({"CPU": 128, "memory": "939GiB"})
        return Resolved(tuple(replace(kind, resources=Resources(assumed | kind.resources)) for kind in config.types))


@pytest.mark.parametrize(
    ("declared", "first", "second"), [({}, 2, 1), ({"memory": "984GiB"}, 1, 1), ({"memory": "939GiB"}, 2, 2)]
)
def test_a_looked_up_size_rises_to_the_real_one_and_a_declared_one_does_not(declared, first, second):
    world = World({"x": {"resources": declared, "price": 8}}, cloud_class=CloudThatLooksUp)
    world.cloud.real_sizes["x"] = Resources.parse({"CPU": 128, "memory": "984GiB"})
    for expected in (first, second):
        world.submit(4, CPU=31, memory="235GiB", duration=300)
        world.tick()
        assert len(world.alive()) == expected
        world.run_for(1000)
