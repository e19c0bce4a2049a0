from dataclasses import replace

import pytest

from autoscaler.api.explain import explain, unknown_name
from autoscaler.control.decision import Saving
from autoscaler.control.ports.engine import Member
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, Gang, Request, Shape, Strategy
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector
from tests.support.world import World, shape, types, with_saving


def answer(world, name):
    (found,) = explain(world.loop, name)
    return found


def facts(world, name):
    return {fact["label"]: fact["text"] for fact in answer(world, name).plain()["facts"]}


def with_one_node(duration=10**6, **settings):
    world = World(types("s", "l"), **settings)
    world.submit(1, duration, CPU=3)
    world.run_to(100)
    return world


def broken(call, moment):
    raise ConnectionError("refused")


def reports(world, **changes):
    observe = world.engine.observe
    world.engine.observe = lambda: replace(observe(), **changes)


def test_a_busy_node_with_nothing_in_use_points_to_what_it_stores():
    world = with_one_node()
    world.members_are(free=world.cloud.machines["i-1"].resources, running=())
    world.tick()
    assert answer(world, "i-1").summary == "s, ready: busy with stored results, or with work that reserves nothing"


def test_a_node_says_why_it_was_bought_what_came_second_and_what_it_does():
    world = with_one_node()
    told = facts(world, "i-1")
    assert answer(world, "i-1").summary == "s, ready: busy with work"
    assert "1 x {CPU 3}" in told["launched for"]
    assert told["next best"] == "1 x l at $0.80/h"
    assert told["in use"] == "CPU 3 of 4, memory 0 of 16GiB"
    assert told["costs"] == "$0.20/h, on-demand; about $0.01 in 1m40s"


def test_a_booting_node_tells_its_deadline():
    world = World()
    world.submit(CPU=1)
    world.run_to(20)
    assert answer(world, "i-1").summary == "s, booting: booting for 20s; it has 10m to join"


def test_an_idle_node_tells_when_it_goes_and_the_time_is_right():
    world = with_one_node(duration=10)
    assert answer(world, "i-1").summary == "s, ready: idle for 30s; its idle timeout ends in 4m30s"
    world.run_to(100 + 265)
    assert world.cloud.terminated == []
    world.run_to(100 + 275)
    assert world.cloud.terminated == ["i-1"]


@pytest.mark.parametrize(
    ("hinder", "cause"),
    [
        (lambda world: world.loop.overrides.set_paused(True), "but the loop is paused"),
        (lambda world: world.restart(dry_run=True), "but this is a dry run"),
        (lambda world: setattr(world.cloud, "fault", broken), "but the provider cannot list"),
        (lambda world: setattr(world.engine, "fault", broken), "the engine is silent"),
        (lambda world: world.request(1, "train", CPU=4), "counts toward request train"),
        (lambda world: world.edit(types("l", s={"min_workers": 1})), "min_workers"),
    ],
)
def test_a_node_past_its_idle_timeout_names_what_keeps_it(hinder, cause):
    world = with_one_node(duration=10)
    hinder(world)
    world.run_to(600)
    assert cause in answer(world, "i-1").summary


def test_a_node_that_the_engine_has_lost_says_so():
    world = with_one_node()
    world.cloud.machines["i-1"].silent = True
    world.tick()
    assert "the engine does not list it; it is drained after a silence of 5m" in answer(world, "i-1").summary


def test_a_drained_node_waits_for_its_work():
    world = with_one_node()
    world.loop.overrides.change_drains(add=frozenset({"i-1"}))
    world.tick()
    assert "leaves once its work is done: a person asked for its drain" in answer(world, "i-1").summary


def test_a_saving_is_shown_with_its_node():
    world = with_one_node()
    world.loop.view = with_saving(world.loop.view, Saving(("i-1",), 0.1, "a smaller one would do"))
    assert facts(world, "i-1")["could save"] == "$0.10/h: a smaller one would do"


def test_a_node_that_is_gone_is_explained_from_its_events_even_after_a_restart():
    world = with_one_node(duration=10)
    world.run_to(600)
    world.restart()
    found = answer(world, "i-1")
    assert (found.kind, found.summary) == ("node", "gone: terminate i-1 (s): drained (idle for 5m)")
    assert "1 x {CPU 3}" in found.events[-1].message


def test_a_node_of_someone_else_is_said_to_be_left_alone():
    world, size = World(), Resources.parse({"CPU": 2})
    world.engine.others.append(Member("head", size, size, busy=False))
    world.tick()
    assert "never terminated" in answer(world, "head").summary


def test_a_request_over_a_limit_names_the_limit_and_the_nodes_that_it_has():
    world = World(max_workers=2)
    world.request(3, "train", ttl=600, CPU=4)
    world.run_to(100)
    told = facts(world, "train")
    assert "max_workers" in told["cannot place"]
    assert "max_workers" in told["can never be met"]
    assert told["nodes"] == "2 x s ready (i-1, i-2)"
    assert told["launched"].startswith("2 x s for request train")
    assert told["lasts"] == "for 8m15s more, unless it is renewed"


def test_a_request_that_lapsed_says_so():
    world = World()
    world.request(1, "train", ttl=20, CPU=4)
    world.run_to(40)
    assert "expired: not renewed within 20s" in answer(world, "train").summary


def test_a_request_made_in_the_engine_is_explained_too():
    world = World()
    reports(world, requests=(Request("sdk", ((shape(CPU=4), 1),)),))
    world.run_to(100)
    assert answer(world, "sdk").summary.startswith("met")
    assert facts(world, "sdk")["lasts"] == "for as long as the engine reports it"


def test_a_name_that_two_things_share_explains_both():
    world = World()
    world.request(1, "s", CPU=1)
    world.tick()
    request, kind = explain(world.loop, "s")
    assert [event.kind for event in request.events] == ["request"]
    assert [event.kind for event in kind.events] == ["launch"]


@pytest.mark.parametrize(
    "written",
    [
        "{CPU 4, GPU 1, memory 9.31GiB} where team=in(a,b)",
        "3 x {CPU 4, GPU 1, memory 9.31GiB} where team=in(a,b)",
        "CPU=4,GPU=1",
        "gpu=1, cpu=4.0",
        "CPU 4, GPU 1",
        '{"CPU": 4, "GPU": 1}',
        "memory=10GB",
        "GPU=1 where team=in(b,a)",
    ],
)
def test_a_pending_shape_is_found_however_it_is_written(written):
    world = World()
    wanted = Shape(Resources.parse({"CPU": 4, "GPU": 1, "memory": "10GB"}), Selector.parse({"team": "in(a,b)"}))
    world.engine.extra_demand += [Demand(wanted, 3), Demand(shape(CPU=4), 1)]
    world.tick()
    found = answer(world, written)
    assert (found.name, found.summary) == (str(wanted), "3 pending; 3 stuck")
    assert facts(world, written)["3 waiting"] == world.loop.view.plan.unplaced[0].reason


def test_the_exact_shape_wins_over_those_that_merely_agree():
    world = World()
    world.submit(CPU=2)
    world.submit(CPU=2, memory="1GiB")
    world.tick()
    assert answer(world, "CPU=2").name == "{CPU 2}"


def test_a_shape_tells_each_part_of_its_wait():
    world = World(max_workers=2)
    world.submit(5, CPU=4)
    world.run_to(10)
    told = facts(world, "CPU=4")
    assert told["2 waiting"] == "s nodes are booting"
    assert "max_workers" in told["3 waiting"]


def test_a_shape_that_is_not_pending_tells_whether_it_could_be_placed():
    world = World(types("s", "l"))
    world.tick()
    assert facts(world, "CPU=8") == {"fits": "l at $0.80/h"}
    assert list(facts(world, "GPU=1")) == ["could never be placed"]
    with pytest.raises(BadInput, match="memory: without a unit"):
        explain(world.loop, "memory=16")


def test_a_gang_is_explained_by_name():
    world = World(max_workers=1)
    reports(world, gangs=(Gang("group", Strategy.STRICT_SPREAD, ((shape(CPU=1), 3),)),))
    world.tick()
    assert answer(world, "group").summary == "3 pending; 3 stuck"


def test_a_type_that_is_out_of_stock_says_so():
    world = World()
    world.cloud.stock["s"] = 0
    world.submit(CPU=1)
    world.run_to(10)
    assert "none is up; launches are held back" in answer(world, "s").summary
    assert "InsufficientInstanceCapacity" in answer(world, "s").summary


def test_an_unknown_name_gets_the_nearest():
    world = World()
    world.request(1, "training", CPU=1)
    assert explain(world.loop, "trianing") == []
    assert unknown_name(world.loop, "trianing").endswith("(did you mean training?)")


@pytest.mark.parametrize("strategy", Strategy)
def test_every_bundle_of_a_gang_is_accounted_for(strategy):
    world = World()
    reports(world, gangs=(Gang("group", strategy, ((shape(CPU=1), 2), (shape(CPU=2), 1))),))
    world.run_to(10)
    assert facts(world, "group")["3 waiting"] == "s nodes are booting"


def test_a_blind_loop_does_not_just_say_that_nothing_waits():
    world = World()
    world.submit(CPU=4)
    world.engine.fault = broken
    world.tick()
    assert "the engine is silent" in facts(world, "CPU=4")["problem"]
