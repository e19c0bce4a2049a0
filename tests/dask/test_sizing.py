import itertools
from dataclasses import replace

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

from autoscaler.dask.config_source import Source
from autoscaler.dask.sizing import Sizing
from autoscaler.model.errors import BadInput
from autoscaler.service.runtime import config_reader
from tests.support.processes import write_yaml
from tests.support.world import World

TYPES = {
    "a": {"resources": {"CPU": 1}, "max_workers": 6},
    "b": {"resources": {"CPU": 2}, "min_workers": 1},
}
CONFIG = {"max_workers": 10, "provider": "local", "available_instance_types": TYPES}


@pytest.mark.parametrize(
    ("sizing", "bounds"),
    [
        (Sizing(), (10, (0, 6), (1, None))),
        (Sizing().scaled({"a": 3}, {}, is_adaptive=False), (10, (3, 3), (1, 1))),
        (Sizing().scaled({"a": 3}, {}, is_adaptive=True), (10, (3, 6), (1, None))),
        (Sizing().scaled({"a": 3}, {"a": 5}, is_adaptive=True), (10, (3, 3), (1, None))),
        (Sizing().scaled({"a": 0, "b": 0}, {"b": 4}, is_adaptive=False), (10, (0, 0), (1, 1))),
        (Sizing(minimum=3, maximum=48, default_type="a"), (10, (2, 6), (1, None))),
        (Sizing(at_least={"a": 5}, maximum=3), (3, (2, 6), (1, None))),
        (Sizing(maximum=0), (1, (0, 6), (1, None))),
    ],
)
def test_scale_and_adapt_narrow_the_config_and_never_widen_it(sizing, bounds):
    config = sizing.applied(config_reader(CONFIG)())
    assert (config.settings.max_workers, *((kind.min_workers, kind.max_workers) for kind in config.types)) == bounds


def sized_world(sizing, small=(), **settings):
    """Before each tick the sizing follows the fleet, as in a cluster object."""
    types = {"small": {"resources": {"CPU": 1}, "price": 1, **dict(small)}}
    types["big"] = {"resources": {"CPU": 1, "big": 1}, "price": 2}
    world = World(types, **settings)
    written, tick, world.sizing = world.config, world.tick, sizing

    def follow_and_tick():
        world.sizing = world.sizing.following(world.loop.view, written)
        world.config = world.sizing.applied(written)
        tick()

    world.tick = follow_and_tick
    world.run_for(120)
    return world


@pytest.mark.parametrize(
    ("maximum", "settings", "fleet"),
    [
        (2, {}, ["big", "small"]),
        (3, {}, ["big", "small", "small"]),
        (None, {"max_hourly_cost": 2}, ["big"]),
        (2, {"small": {"min_workers": 2}}, ["small", "small"]),
    ],
)
def test_the_minimum_of_adapt_gives_way_to_another_type_only_as_far_as_a_limit_demands(maximum, settings, fleet):
    world = sized_world(Sizing(minimum=2, maximum=maximum, default_type="small"), idle_timeout=30, **settings)
    assert world.alive() == ["small", "small"]
    world.submit(duration=200, CPU=1, big=1)
    world.run_for(200)
    assert (world.alive(), world.problems()) == (fleet, "")
    world.run_for(300)
    assert world.alive() == ["small", "small"]
    assert sum("x big" in message for message in world.log("launch")) == fleet.count("big")


def test_the_minimum_does_not_give_way_to_a_node_that_a_lowered_maximum_ends():
    world = sized_world(Sizing(minimum=1, maximum=2, default_type="small"), idle_timeout=100)
    world.submit(duration=10, CPU=1, big=1)
    world.run_for(100)
    assert world.alive() == ["big", "small"]
    world.sizing = replace(world.sizing, maximum=1)
    world.run_for(60)
    assert (world.alive(), len(world.cloud.machines)) == (["small"], 2)


@pytest.mark.parametrize(("settings", "most"), [({}, 4), ({"max_workers": 3}, 3), ({"small": {"max_workers": 3}}, 3)])
def test_only_a_written_limit_keeps_a_successor_from_coming_first(settings, most):
    world = sized_world(Sizing(is_adaptive=False, at_least={"small": 2}), **settings)
    world.submit(10, CPU=1)
    world.tick()
    counts, ending, listed = [], [], world.cloud.list
    world.cloud.list = lambda: [replace(each, leave_by=0) if each.id in ending else each for each in listed()]
    for machine in world.cloud.alive():
        ending.append(machine.id)
        world.run_for(30, lambda: counts.append(len(world.alive())))
    assert counts[-1] == most
    world.cloud.terminate(ending)
    world.run_for(150, lambda: counts.append(len(world.alive())))
    assert (max(counts), counts[-1], len(world.cloud.machines)) == (most, 2, 4)


def test_edits_and_sizing_both_reach_the_loop_even_while_the_file_is_broken(tmp_path):
    path = write_yaml(tmp_path / "config.yaml", CONFIG)
    source = Source(config_reader(path, itertools.count().__next__), None)
    assert source.read() is source.read()

    write_yaml(path, CONFIG | {"max_workers": 20})
    assert source.read().settings.max_workers == 20
    path.write_text("max_workers: [")
    source.sizing = Sizing(maximum=5)
    assert source.read().settings.max_workers == 5
    assert "config not reloaded" in source.read().warnings[0]


def test_it_starts_a_scheduler_on_any_provider_but_runs_no_other_engine():
    assert Source(config_reader(CONFIG | {"provider": "slurm", "engine": "dask"}), "127.0.0.1").read().obstacles == ()
    with pytest.raises(BadInput, match="runs Dask, not push"):
        Source(config_reader(CONFIG | {"engine": "push"}), None).read()


def test_the_programs_arguments_go_over_the_engines_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engine = {"type": "dask", "interface": "eth0", "scheduler_options": {"worker-ttl": "1m", "dashboard_address": 1}}
    options = {"dashboard_address": ":2", "scheduler_file": "s.json"}
    settings = Source(config_reader(CONFIG | {"engine": engine}), None, "ib0", options).read().engine.settings
    assert (settings.interface, settings.scheduler_file) == ("ib0", str(tmp_path / "s.json"))
    assert settings.scheduler_options == {"worker_ttl": "1m", "dashboard_address": ":2"}


@pytest.mark.parametrize(
    ("engine", "options", "message"),
    [
        ("dask", {"plugins": [object()]}, "scheduler_options.plugins: expected text, numbers and lists"),
        ("dask", {"protocol": "ucx"}, "is set by the engine"),
        ("dask", {"dashboard_address": "soon"}, "such as ':8787'"),
        ("dask", {"host": "a b"}, "expected a host's name"),
        ("dask", ":8787", "expected a mapping"),
        ({"type": "dask", "address": "127.0.0.1:1"}, {"port": 1}, "the engine has an address"),
    ],
)
def test_scheduler_options_that_cannot_hold_are_refused(engine, options, message):
    with pytest.raises(BadInput, match=message):
        Source(config_reader(CONFIG | {"engine": engine}), None, scheduler_options=options).read()


def resized_messages(first, then, **settings):
    world = sized_world(first, idle_timeout=600, **settings)
    world.submit(5, duration=100, CPU=1)
    world.run_for(30)
    reasons = [each.reason for each in world.loop.view.plan.unplaced]
    world.run_for(300)
    world.sizing = then
    world.run_for(900)
    reasons += world.loop.view.plan.kept.values()
    return "\n".join([*reasons, *world.log()])


@pytest.mark.parametrize(
    ("call", "first", "then"),
    [
        ("scale()", *(Sizing().scaled({"small": count}, {}, is_adaptive=False) for count in (2, 1))),
        ("adapt()", *(Sizing(minimum=count, maximum=count, default_type="small") for count in (2, 1))),
    ],
)
def test_messages_name_the_call_that_set_a_bound_and_no_config_key(call, first, then):
    messages = resized_messages(first, then)
    assert "_workers" not in messages and "config reloaded" not in messages
    for bound in ("minimum of 2 nodes", "maximum of 2 nodes", "minimum of 1 node", "maximum of 1 node"):
        assert f"{bound} from {call}" in messages


def test_messages_name_the_config_key_where_that_is_the_bound():
    sizing = Sizing(minimum=1, maximum=9, default_type="small")
    messages = resized_messages(sizing, sizing, small={"min_workers": 1}, max_workers=2)
    assert "min_workers of 1" in messages and "max_workers of 2" in messages
    assert "adapt()" not in messages


def test_a_size_that_cannot_be_launched_is_a_problem_that_names_the_call():
    world = sized_world(Sizing())
    world.cloud.stock["small"] = 0
    world.sizing = Sizing().scaled({"small": 2}, {}, is_adaptive=False)
    world.run_for(60)
    assert "small has 0 of its minimum of 2 nodes from scale()" in world.problems()
