"""What is broken drops out alone, and whatever costs money or blocks work is a problem."""

from dataclasses import replace

import pytest

from autoscaler.api.metrics import render_metrics
from autoscaler.api.status import describe_status
from autoscaler.control.ports.engine import Drain
from autoscaler.control.ports.provider import Misconfigured, Resolved
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Request, Shape
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector
from tests.support.fakes import FakeCloud
from tests.support.world import HangingCalls, World, failing, once, types

NEW_IMAGE = {"node_config": {"ImageId": "new"}}


def shown_everywhere(world, words):
    status, metrics = describe_status(world.loop), render_metrics(world.loop).decode()
    return words in world.problems() and words in " ".join(status["problems"]) and "autoscaler_healthy 0" in metrics


def always_shown(world, words, seconds):
    seen = []
    world.run_for(seconds, each=lambda: seen.append(words in world.problems()))
    return all(seen) and shown_everywhere(world, words)


class CloudThatCompletesTypes(FakeCloud):
    """As on EC2, sizes, labels and a part of the fingerprint are not in the config."""

    error, unusable = None, {}

    def resolve(self, config):
        if self.error:
            raise self.error
        completed = {"resources": Resources.parse({"CPU": 4}), "provider_parameters": {"a": 1}, "labels": {"os": "x"}}
        usable = tuple(replace(each, **completed) for each in config.types if each.name not in self.unusable)
        return Resolved(usable, unusable=self.unusable) if self.unusable else Resolved(usable)


class TestTypesThatCannotBeResolved:
    def running(self, engine=True):
        world = World(
            {"a": {"price": 1}, "b": {"price": 2}}, engine=engine, cloud_class=CloudThatCompletesTypes, interval=30
        )
        wanted = Shape(Resources.parse({"CPU": 4}), Selector.parse({"os": "x"}))
        world.requests.put(Request("train", ((wanted, 2),)))
        world.run_to(300)
        return world

    @pytest.mark.parametrize("engine", [True, False])
    @pytest.mark.parametrize("error", [ConnectionError("no route"), BadInput("no route")])
    def test_the_loop_starts_keeps_its_fleet_and_tries_again(self, engine, error):
        world = self.running(engine)
        world.cloud.error = error
        world.restart()
        world.request(1, "more", CPU=4)
        world.run_for(700)
        assert shown_everywhere(world, "no route")
        assert "impossible" not in {each["state"] for each in describe_status(world.loop)["requests"]}
        world.cloud.error = None
        world.run_for(100)
        assert (world.cloud.launched, world.cloud.terminated, world.problems()) == (["a"] * 3, [], "")

    def test_meanwhile_idle_nodes_still_go(self):
        world = self.running()
        world.cloud.error = ConnectionError()
        world.restart()
        world.requests.release("train")
        world.run_for(360)
        assert world.alive() == []

    @pytest.mark.parametrize("restart", [True, False])
    def test_one_unusable_type_drops_out_alone(self, restart):
        world = self.running(engine=False)
        world.cloud.unusable = {"a": "subnet-1 does not exist"}
        world.restart() if restart else world.run_for(900)
        world.request(1, "more", CPU=4)
        world.run_for(1000)
        assert (world.cloud.terminated, world.cloud.launched[2]) == ([], "b")
        assert shown_everywhere(world, "subnet-1 does not exist")
        world.cloud.unusable = {}
        world.run_for(35)
        assert world.problems() == ""

    def test_an_edit_to_the_limits_of_an_unusable_type_counts(self):
        world = self.running(engine=False)
        world.cloud.unusable = {"a": "subnet-1 does not exist"}
        world.edit({"a": {"price": 1, "max_workers": 1}})
        world.run_for(30)
        assert world.alive() == ["a"]

    def test_a_first_start_with_a_wrong_config_is_still_refused(self):
        world = World({"a": {}}, cloud_class=CloudThatCompletesTypes)
        world.cloud.error = BadInput("no such type")
        with pytest.raises(BadInput, match="no such type"):
            world.restart()


@pytest.mark.parametrize("lane", ["list", "observe", "launch", "drain", "terminate", "cordon", "notices"])
def test_a_call_that_hangs_is_a_problem_throughout_and_is_made_again(lane):
    world = World(interval=60)
    world.restart(calls := HangingCalls())
    world.submit(CPU=4, duration=10)
    world.submit(CPU=4)
    if lane != "launch":
        world.run_to(100)
        world.overrides.change_drains(add=frozenset({"i-2"}))
    calls.hanging = {lane}
    world.run_to(600)
    seen = []
    world.run_for(3 * 3600, each=lambda: seen.append(world.problems()))
    assert all(seen)
    calls.hanging = set()
    world.run_for(2000)
    assert (world.alive(), world.engine.pending, world.problems()) == (["s"], [], "")


def test_a_launch_that_lands_hours_late_exceeds_no_limit():
    world = World(interval=60, max_workers=2)
    world.restart(calls := HangingCalls({"launch"}))
    world.submit(2, CPU=4)
    world.run_for(3 * 3600)
    calls.hanging = set()
    world.run_for(600)
    calls.let_go()
    world.run_for(100)
    assert (world.cloud.launched, world.engine.pending, world.problems()) == (["s", "s"], [], "")


class TestWhatCostsMoneyOrBlocksWork:
    def test_a_termination_that_is_denied(self):
        world = World()
        world.cloud.fault = failing("terminate")
        world.submit(CPU=4, duration=10)
        world.run_to(400)
        assert always_shown(world, "terminating failed", 1000)
        world.cloud.fault = failing()
        world.run_for(30)
        assert world.problems() == ""

    def test_but_no_longer_once_a_person_has_ended_the_instance(self):
        world = World(interval=20, idle_timeout=0)
        world.cloud.fault = failing("terminate")
        world.submit(CPU=4, duration=10)
        world.run_to(100)
        assert "terminating failed" in world.problems()
        world.cloud.machines["i-1"].ends_at = 100
        world.run_for(40)
        assert world.problems() == ""

    def test_a_termination_that_has_no_effect(self):
        world = World()
        world.cloud.terminate = lambda ids: None
        world.submit(CPU=4, duration=10)
        world.run_to(1400)
        assert shown_everywhere(world, "still exists")

    def test_a_drain_that_never_ends(self):
        world = World()
        world.engine.drain = lambda node_id: Drain.PENDING
        world.submit(CPU=4, duration=10)
        world.run_to(1000)
        assert always_shown(world, "drain", 1500)

    def test_a_minimum_whose_nodes_all_fail(self):
        world = World(types(s={"min_workers": 2, "node_config": {"ImageId": "broken"}}), interval=60)
        world.run_to(660)
        assert always_shown(world, "did not join", 4 * 3600)
        world.edit(types(s={"min_workers": 2}))
        world.run_for(100)
        assert world.problems() == ""

    @pytest.mark.parametrize("minimum", [0, 1])
    def test_launches_that_are_refused(self, minimum):
        world = World(types(s={"min_workers": minimum}))
        world.cloud.launch = lambda order: once(Misconfigured("UnauthorizedOperation"), ("", ""))("", "")
        world.submit(1 - minimum, CPU=4)
        world.run_to(10)
        assert always_shown(world, "UnauthorizedOperation", 300)

    def test_a_refusal_that_a_more_expensive_type_hides(self):
        world = World(types("s", "l"))
        world.cloud.fault = once(Misconfigured("InvalidAMIID"), ("launch", "before"))
        world.submit(CPU=4)
        world.run_to(60)
        assert world.alive() == ["l"] and shown_everywhere(world, "InvalidAMIID")

    def test_but_not_a_shortage_that_another_type_makes_up_for(self):
        world = World(types("s", "l"))
        world.cloud.stock["s"] = 0
        world.submit(CPU=4)
        world.run_to(300, each=lambda: pytest.fail(world.problems()) if world.problems() else None)

    def test_the_metrics_say_which_kind_of_problem_it_is(self):
        world = World()
        world.cloud.fault = failing("list")
        world.tick()
        metrics = render_metrics(world.loop).decode()
        assert 'autoscaler_problems{topic="provider"} 1' in metrics and 'problems{topic="engine"} 0' in metrics


class TestADryRun:
    def test_it_shows_a_rollout_and_its_extent(self):
        world = World(types(s={"min_workers": 5}))
        world.run_to(100)
        world.edit(types(s={"min_workers": 5, **NEW_IMAGE}))
        world.restart(dry_run=True)
        world.run_for(100)
        (line,) = world.log("dry-run")
        assert line.startswith("would launch 1 x s") and "replacing i-1" in line
        assert "5 nodes of s" in world.log("drift")[0]
        assert len(world.cloud.launched) == 5

    def test_it_shows_every_kind_of_removal_and_makes_none(self):
        world = World(types("s", "g1"))
        world.submit(3, CPU=4)
        world.run_to(100)
        world.overrides.change_drains(add=frozenset({"i-1"}))
        world.cloud.machines["i-2"].silent = True
        world.restart(dry_run=True)
        world.run_for(400)
        said = {line.split(" (")[0] for line in world.log("dry-run") if "launch" not in line}
        assert said == {"would cordon i-1", "would drain i-2"}
        assert (world.engine.drain_calls, world.cloud.machines["i-1"].cordoned) == ([], False)


class TestCordons:
    @pytest.fixture
    def world(self):
        world = World()
        world.submit(CPU=4)
        world.run_to(100)
        world.overrides.change_drains(add=frozenset({"i-1"}))
        world.tick()
        assert world.cloud.machines["i-1"].cordoned
        return world

    def test_an_undo_just_before_a_restart_is_carried_out(self, world):
        world.overrides.change_drains(remove=frozenset({"i-1"}))
        world.restart()
        world.tick()
        assert not world.cloud.machines["i-1"].cordoned

    def test_a_failed_uncordon_is_a_problem_and_is_repeated(self, world):
        world.engine.uncordon = lambda node_id: 1 / 0
        world.overrides.change_drains(remove=frozenset({"i-1"}))
        world.run_for(100)
        assert "ZeroDivisionError" in world.problems()
        del world.engine.uncordon
        world.tick()
        assert (world.cloud.machines["i-1"].cordoned, world.problems()) == (False, "")

    def test_a_cordon_that_the_engine_lost_with_the_node_is_set_again(self, world):
        machine = world.cloud.machines["i-1"]
        machine.silent, machine.cordoned = True, False
        tasks = list(machine.tasks)
        world.tick()
        machine.silent, machine.tasks = False, tasks
        world.tick()
        assert machine.cordoned


@pytest.mark.parametrize(("port", "call"), [("cloud", "list"), ("cloud", "launch"), ("engine", "observe")])
def test_an_answer_that_makes_no_sense_is_a_failed_call(port, call):
    world = World()
    world.submit(CPU=4)
    setattr(getattr(world, port), call, lambda *_: None)
    world.run_to(60)
    assert world.problems() and "ticks are failing" not in world.problems()
    delattr(getattr(world, port), call)
    world.run_to(200)
    assert (world.alive(), world.problems()) == (["s"], "")
