"""Edits to the config while the loop runs."""

import pytest
import yaml

from autoscaler.control.ports.clock import VirtualClock
from autoscaler.control.ports.provider import Resolved
from autoscaler.service.runtime import config_reader
from tests.support.world import World, types

NEW_IMAGE = {"node_config": {"ImageId": "new"}}


def images(world):
    return [machine.order.request["image"] for machine in world.cloud.alive()]


class EditedWorld(World):
    def __init__(self, path, text):
        self.path = path
        path.write_text(text)
        self.clock = VirtualClock()
        super().__init__(read=config_reader(path, lambda: self.clock.time))

    def max_workers(self):
        return self.loop.view.snapshot.types[0].type.max_workers


def config_text(**entry):
    return yaml.safe_dump({"idle_timeout": 300, "available_instance_types": types(s=entry)}, sort_keys=False)


def test_a_lowered_limit_takes_the_idle_nodes_and_a_broken_file_changes_nothing(tmp_path):
    world = EditedWorld(tmp_path / "c.yaml", config_text(max_workers=5))
    world.submit(2, CPU=4)
    world.submit(3, CPU=4, duration=10)
    world.run_to(100)
    world.path.write_text(config_text(max_workers=2))
    world.run_for(5)
    assert [bool(machine.tasks) for machine in world.cloud.alive()] == [True, True]
    world.path.write_text("available_instance_types: {s: [")
    world.submit(CPU=4)
    world.run_to(1000)
    assert (len(world.alive()), world.max_workers()) == (2, 2)
    (report,) = world.log("config-error")
    assert "c.yaml:1" in report
    world.path.write_text(config_text(max_workers=3))
    world.run_for(5)
    assert len(world.alive()) == 3
    assert "config-error" not in world.loop.view.messages


@pytest.mark.parametrize("kept", [0, 30, -2, None])
def test_a_half_saved_or_missing_file_is_reported_and_the_last_good_one_stays(tmp_path, kept):
    text = config_text(max_workers=10)
    world = EditedWorld(tmp_path / "c.yaml", text)
    if kept is None:
        world.path.unlink()
    else:
        world.path.write_text(text[:kept])
    world.run_to(60)
    assert (world.max_workers(), len(world.log("config-error"))) == (10, 1)


def test_a_file_that_only_lost_its_last_lines_counts_once_it_stays_so(tmp_path):
    world = EditedWorld(tmp_path / "c.yaml", config_text(max_workers=10))
    world.path.write_text(config_text())
    world.run_for(25)
    assert world.max_workers() == 10
    assert "may be half-saved" in world.log("config-error")[0]
    world.tick()
    assert world.max_workers() is None


OLD = (
    "idle_timeout: 300\navailable_instance_types:\n  s:\n    resources: {CPU: 4}\n    price: 0.2\n    max_workers: 2\n"
)
ADDED = "  t:\n    resources: {CPU: 4}\n    price: 0.3\n    max_workers: 0\n"


@pytest.mark.parametrize("new", [OLD.replace("300", "200"), OLD + ADDED, OLD[18:] + OLD[:18]])
def test_an_edit_that_is_saved_in_two_writes_never_counts_in_part(tmp_path, new):
    world = EditedWorld(tmp_path / "c.yaml", OLD)
    world.submit(30, CPU=4)
    for cut in (at + step for at, letter in enumerate(new[:-1]) if letter in ":\n" for step in (1, 3)):
        world.path.write_text(new[: min(cut, len(new) - 1)])
        world.run_for(20)
        world.path.write_text(OLD)
        world.tick()
    world.path.write_text(new)
    world.run_for(5)
    assert (world.cloud.launched, world.loop.view.config.document.data) == (["s", "s"], yaml.safe_load(new))


def test_any_edit_is_read_twice(tmp_path):
    world = EditedWorld(tmp_path / "c.yaml", "max_workers: 2\n" + config_text())
    world.submit(30, CPU=4)
    world.path.write_text("max_workers: 50\n" + config_text())
    world.tick()
    world.path.write_text("max_workers: 50\n" + config_text(max_workers=3))
    world.run_for(5)
    assert len(world.cloud.launched) == 3


def test_a_price_file_that_is_half_saved_waits_too(tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text("instance_type,price\nt,1\ns,10\n")
    world = EditedWorld(tmp_path / "c.yaml", "price_file: prices.csv\navailable_instance_types: {s: {}, t: {}}\n")
    for text, price in (("t,2\n", 10), ("t,2\ns,1", 10), ("t,2\ns,11\n", 11)):
        prices.write_text("instance_type,price\n" + text)
        world.run_for(20)
        assert world.loop.view.snapshot.types[0].price == price


def test_a_cosmetic_edit_replaces_nothing(tmp_path):
    entry = "resources: {CPU: 4, memory: 16GiB}, price: 0.2, min_workers: 1, node_config: {ImageId: a, KeyName: k}"
    world = EditedWorld(tmp_path / "c.yaml", f"available_instance_types: {{s: {{{entry}}}}}\n")
    world.run_to(100)
    entry = "node_config: {KeyName: k, ImageId: a}, min_workers: 1, price: $0.25, resources: {memory: 16Gi, cpu: '4'}"
    world.path.write_text(f"# tidied\nidle_timeout: 1m\navailable_instance_types: {{s: {{{entry}}}}}\n")
    world.run_to(2000)
    assert (world.cloud.launched, world.cloud.terminated, world.loop.view.hourly_cost) == (["s"], [], 0.25)


def test_a_new_cluster_name_waits_for_a_restart():
    world = World()
    world.edit(cluster_name="other", max_workers=7)
    world.tick()
    settings = world.loop.view.config.settings
    assert (settings.cluster_name, settings.max_workers) == ("default", 7)
    assert world.log("config-warning") == ["the change to cluster_name takes effect at the next start"]


def test_nodes_of_a_removed_type_go_when_idle():
    world = World()
    world.submit(CPU=4, duration=10)
    world.submit(CPU=4, duration=500)
    world.run_to(100)
    world.edit(types("l"))
    world.tick()
    assert world.alive() == ["s"]
    world.run_to(560)
    assert (world.alive(), world.engine.interrupted) == ([], 0)


@pytest.mark.parametrize("catalogue", [types("l"), types(s=NEW_IMAGE)])
def test_with_no_engine_a_request_protects_its_node_from_an_edit(catalogue):
    world = World(engine=False)
    world.request(4, CPU=1)
    world.run_to(100)
    world.edit(catalogue)
    world.restart()
    world.run_to(1000)
    assert (world.cloud.launched, world.cloud.terminated) == (["s"], [])
    world.loop.requests.release("default")
    world.run_to(1500)
    assert world.alive() == []


def test_a_new_image_rolls_out_new_before_old_a_few_at_a_time_and_waits_for_busy_nodes():
    world = World(types(s={"min_workers": 10}))
    world.submit(CPU=4, duration=2000)
    world.run_to(100)
    world.edit(types(s={"min_workers": 10, **NEW_IMAGE}))
    sizes = []
    world.run_to(1000, each=lambda: sizes.append((len(world.engine.members()), len(world.alive()))))
    assert (min(joined for joined, _ in sizes), max(alive for _, alive in sizes)) == (10, 13)
    assert images(world) == [None] + ["new"] * 9
    world.run_to(2200)
    assert (images(world), len(world.cloud.launched), world.engine.interrupted) == (["new"] * 10, 20, 0)


def test_a_new_image_that_never_joins_is_tried_one_node_at_a_time_and_the_old_nodes_stay():
    world = World(types(s={"min_workers": 3, "max_workers": 4}), interval=20)
    world.run_to(100)
    world.edit(types(s={"min_workers": 3, "max_workers": 4, "node_config": {"ImageId": "broken"}}))
    trials = []
    world.run_to(4 * 3600, each=lambda: trials.append(images(world).count("broken")))
    assert (max(trials), images(world).count(None)) == (1, 3)
    assert 1 < len(world.cloud.terminated) < 9
    assert "paused" in world.log("rollout")[0]
    assert "did not join" in world.log("rollout")[0]


def test_a_rollout_with_no_room_under_the_limit_says_so():
    world = World(types(s={"min_workers": 1}), max_workers=1)
    world.run_to(100)
    world.edit(types(s={"min_workers": 1, **NEW_IMAGE}))
    world.run_to(1000)
    assert images(world) == [None]
    assert "max_workers of 1 is reached" in world.log("rollout")[0]


def test_an_outdated_node_counts_toward_max_replacing_until_it_has_gone():
    world = World(types(s={"min_workers": 3}), max_replacing=1)
    world.cloud.shutdown = 200
    world.run_to(100)
    world.edit(types(s={"min_workers": 3, **NEW_IMAGE}))
    sizes = []
    world.run_to(1500, each=lambda: sizes.append(len(world.alive())))
    assert (max(sizes), images(world)) == (4, ["new"] * 3)


def test_the_provider_is_asked_about_the_types_only_every_quarter_of_an_hour():
    world, asked = World(interval=60), []
    world.cloud.resolve = lambda config: asked.append(world.clock.time) or Resolved(config.types)
    world.run_to(2000)
    assert asked == [900, 1800]
