"""What a person reads is true, is about what they asked, and names a change that they can make."""

import pytest

from autoscaler.api.access import Viewer
from autoscaler.api.explain import explain
from autoscaler.api.requests import RequestRoutes
from autoscaler.api.status import describe_status
from autoscaler.cli.status_text import status_text
from autoscaler.cli.terminal import show
from autoscaler.client.connection import Connection
from autoscaler.control.ports.engine import Member
from autoscaler.control.ports.provider import Phase
from autoscaler.model.amounts import Resources
from autoscaler.service.plugins import read_config
from tests.support.served import TOKEN, VIEWER, served
from tests.support.world import HangingCalls, World, failing, types


def the_request(world):
    (request,) = describe_status(world.loop)["requests"]
    return request


def facts(world, name, label):
    return [text for key, text in explain(world.loop, name)[0].facts if key == label and text]


def test_only_a_token_that_may_read_logs_gets_the_lines_quoted_from_one():
    world = World()
    world.submit(CPU=4)
    world.tick()
    world.listed_as(phase=Phase.ENDED, failure="failed with status 1 in: set-up\npassword=hunter2")
    world.run_to(40)
    paths = "/v1/status", "/v1/events", "/v1/explain?name=i-1", "/v1/gone"
    with served(world) as loop:
        plain, logs = (Connection(loop.address, each.token) for each in (VIEWER, Viewer(TOKEN, reads_logs=True)))
        for path in paths:
            told = str(plain.call("GET", path))
            assert "status 1 in: set-up" in told and "hunter2" not in told, path
        assert plain.call("GET", "/v1/gone?search=hunter2")["total"] == 0
        assert all("hunter2" in str(each.call("GET", path)) for each in (loop, logs) for path in paths[:3])


def test_an_explanation_leaves_out_the_problems_of_other_things():
    world = World(types("s", "g1"))
    world.cloud.stock.update(g1=0)
    world.request(1, "fine", CPU=4)
    world.request(1, "train", GPU=1)
    world.run_to(100)
    assert "request train" in world.problems()
    assert facts(world, "fine", "problem") == facts(world, "s", "problem") == []
    assert facts(world, "fine", "elsewhere") == ["the cluster has 1 other problem, which `autoscaler status` lists"]
    assert facts(world, "train", "problem") == facts(world, "g1", "problem") == [world.problems()]


class TestARequestThatTheLimitsCanNeverAllow:
    @pytest.fixture
    def world(self):
        world = World(max_workers=2)
        world.request(3, "train", CPU=4)
        world.run_to(100)
        return world

    def test_it_is_called_impossible_everywhere_and_keeps_its_json_state(self, world, capsys):
        alone = RequestRoutes(world.loop).get_request("train")
        assert (alone["state"], the_request(world)["state"]) == ("impossible", "waiting")
        assert the_request(world)["never_met_because"] == alone["reason"]
        show(*status_text(describe_status(world.loop), everything=True))
        assert "impossible (stuck)" in capsys.readouterr().out
        assert explain(world.loop, "train")[0].summary.startswith("impossible: ")
        assert "is impossible" in facts(world, "CPU=4", "request train")[0]

    def test_it_is_possible_again_once_the_limit_is_raised(self, world):
        routes = RequestRoutes(world.loop)
        assert routes.get_request("train")["state"] == "impossible"
        world.edit(max_workers=3)
        world.run_for(10)
        assert routes.get_request("train")["state"] == "waiting"

    def test_one_that_only_waits_for_another_to_end_is_not(self, world):
        world.request(2, "train", CPU=4)
        world.request(1, "second", CPU=4)
        world.tick()
        (stuck,) = [each for each in describe_status(world.loop)["requests"] if each["stuck"]]
        assert stuck["never_met_because"] == ""


def test_a_request_says_whether_its_nodes_are_requested_queued_or_booting():
    world = World()
    world.request(1, CPU=4)
    world.run_to(10)
    assert the_request(world)["reason"] == "booting: 1 of its 1 node"
    world.listed_as(phase=Phase.PENDING, queued=True)
    world.restart(calls := HangingCalls())
    world.run_for(10)
    calls.hanging = {"launch"}
    world.request(3, CPU=4)
    world.run_for(10)
    assert the_request(world)["reason"] == "requested: 2, queued: 1 of its 3 nodes"


def test_a_met_request_says_when_the_engine_cannot_confirm_it():
    world = World()
    world.request(1, CPU=4)
    world.run_to(100)
    world.engine.fault = failing("observe")
    world.run_for(10)
    assert the_request(world)["reason"] == "covered by 1 ready node when the engine last answered"


def test_a_spot_node_with_no_known_spot_price_has_an_estimated_cost():
    spot = {"market": "spot", "min_workers": 1}
    world = World(types(s=spot, g1={**spot, "spot_price": 0.3}))
    world.run_to(100)
    rows = describe_status(world.loop)["types"]
    assert {row["name"]: row["price_is_estimate"] for row in rows} == {"s": True, "g1": False}


def test_a_type_gives_its_price_in_each_market():
    world = World(types(s={"market": "both", "spot_price": 0.05}))
    world.tick()
    assert facts(world, "s", "costs") == ["$0.05/h (config), spot", "$0.20/h (config), on-demand"]


def test_launches_for_the_same_reason_are_not_told_as_one():
    world = World()
    for _ in range(2):
        world.submit(2, CPU=4)
        world.run_for(100)
    (bought,) = facts(world, "s", "launched")
    assert bought.startswith("2 x s in each of 2 launches for pending 2 x {CPU 4}")


class TestRemedies:
    @pytest.mark.parametrize("bundle", [{"CPU": 64}, {"disk": 1}, {"CPU": 4}])
    def test_a_ray_file_is_told_rays_key(self, bundle):
        world = World()
        kinds = {"s": {"resources": {"CPU": 4}, "max_workers": 2, "node_config": {}}}
        world.config = read_config({"available_node_types": kinds})
        world.restart()
        world.cloud.stock.update(s=0)
        world.request(1, **bundle)
        world.run_to(20)
        told = str(the_request(world))
        assert "available_node_types" in told and "available_instance_types" not in told

    def test_no_limit_is_blamed_when_only_a_larger_type_helps(self):
        world, size = World(), Resources.parse({"CPU": 64})
        world.engine.others.append(Member("head", size, size, busy=False))
        world.request(2, CPU=64)
        world.run_to(10)
        request = the_request(world)
        assert request["stuck"] and "add a larger type" in request["reason"] and request["remedy"] == ""

    def test_a_dry_run_does_not_ask_for_a_resume_that_it_would_refuse(self):
        world = World()
        world.overrides.set_paused(True)
        world.restart(dry_run=True)
        world.request(1, CPU=4)
        world.tick()
        status = describe_status(world.loop)
        assert "paused" in status["headline"]["text"] and "resume" not in status["headline"]["text"]
        assert the_request(world)["remedy"] == "Start the loop without --dry-run, and then run `autoscaler resume`."

    def test_a_limit_that_leaving_nodes_fill_is_not_to_be_raised(self):
        world = World(max_workers=1)
        world.request(1, CPU=4)
        world.run_to(200)
        world.cloud.fault = failing("terminate")
        world.overrides.change_drains(add=frozenset(["i-1"]))
        world.run_for(20)
        assert the_request(world)["remedy"].startswith("The limit counts 1 node being removed. If that is not enough,")
