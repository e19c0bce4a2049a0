"""One decision a tick: what is in it, and that nothing else happens."""

import pytest

from autoscaler.api.explain import explain
from autoscaler.api.status import describe_status
from autoscaler.control.decide import decide
from autoscaler.control.decision import Memory
from autoscaler.control.ports.engine import Drain, Member
from autoscaler.control.ports.provider import Phase
from autoscaler.model.amounts import UNIT, Resources
from autoscaler.model.lifecycle import TRANSITIONS, NodeEvent, State
from autoscaler.planner import planning
from tests.support.world import World, failing, types

NEW_IMAGE = {"node_config": {"ImageId": "new"}}


def with_one_node(duration=10**6, **settings):
    world = World(interval=20, **settings)
    world.submit(CPU=4, duration=duration)
    world.run_to(100)
    return world


def steps(world, node_id="i-1"):
    return [(event.message.split()[0], event.reason) for event in world.ledger.events(subject=node_id) if event.reason]


def drained(reason):
    return [("drain", reason), ("terminate", reason)]


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (lambda world: None, drained("idle")),
        (lambda world: world.edit(max_workers=0), drained("over-limit")),
        (lambda world: world.edit(types("l")), drained("type-removed")),
        (lambda world: world.edit(types(s=NEW_IMAGE)), [("retire", "drift"), *drained("drift")]),
        (lambda world: world.overrides.change_drains(add={"i-1"}), [("cordon", "manual"), *drained("manual")]),
        (lambda world: world.cloud.reclaim("i-1"), [("cordon", "interrupted")]),
        (lambda world: world.listed_as(leave_by=200), [("cordon", "interrupted"), *drained("interrupted")]),
        (lambda world: world.listed_as(phase=Phase.BROKEN), [("terminate", "broken")]),
        (lambda world: setattr(world.cloud.machines["i-1"], "silent", True), drained("silent")),
    ],
)
def test_each_removal_is_in_a_decision_with_its_reason(cause, expected):
    world, decided = with_one_node(duration=100), []
    world.cloud.shutdown = 100
    cause(world)
    world.run_to(600, each=lambda: decided.extend(world.loop.view.decision.disruptions))
    assert steps(world)[: len(expected)] == expected
    assert (decided[0].node_id, decided[0].action, decided[0].why.reason) == ("i-1", *expected[0])


def test_the_same_snapshot_gives_the_same_decision_long_after():
    world = with_one_node(duration=10)
    world.submit(3, CPU=4)
    world.tick()
    view = world.loop.view
    world.run_for(500)
    assert decide(view.cluster, Memory(), planning.plan).orders == view.decision.orders != ()


def test_status_shows_what_was_decided_and_what_a_gate_held_back():
    world = with_one_node(duration=10, catalogue=types("s", "g1"))
    world.submit(GPU=1)
    world.tick()
    (launch,) = describe_status(world.loop)["decision"]["launch"]
    assert (launch["type"], launch["count"], launch["reason"]) == ("g1", 1, "demand")
    world.overrides.set_paused(True)
    world.run_to(500)
    (deferred,) = describe_status(world.loop)["decision"]["deferred"]
    assert (deferred["node"], deferred["reason"], deferred["because"]) == ("i-1", "idle", "the loop is paused")
    assert [line.split(":")[0] for line in world.log("pause")] == ["paused"]


def test_every_state_can_be_reached_and_has_a_way_to_gone():
    reached, ending = {State.REQUESTED}, {State.GONE}
    for _ in State:
        reached |= {to for (start, _), to in TRANSITIONS.items() if start in reached}
        ending |= {start for (start, _), to in TRANSITIONS.items() if to in ending}
    assert reached == ending == set(State)
    assert {event for _, event in TRANSITIONS} == set(NodeEvent)


class TestWhatThePlannerIsGiven:
    def test_the_engines_word_on_labels_and_on_each_gpu(self):
        world = with_one_node()
        size = world.config.types[0].resources
        world.engine_reports(members=(Member("i-1", size, size, False, {"rack": "7"}, free_gpus=(UNIT // 2,)),))
        world.tick()
        (node,) = world.loop.view.snapshot.nodes
        assert (node.labels, node.free_gpus) == (
            {"instance-type": "s", "market": "on-demand", "rack": "7"},
            (UNIT // 2,),
        )

    def test_an_outdated_node_is_not_credited_with_what_its_type_has_gained(self):
        world = with_one_node()
        world.edit(types(s={"resources": {"CPU": 4, "memory": "16GiB", "GPU": 1}}))
        world.submit(GPU=1)
        world.tick()
        assert world.alive() == ["s", "s"]

    def test_a_successor_is_no_capacity_until_it_is_ready(self):
        world = with_one_node(duration=10)
        world.edit(types(s=NEW_IMAGE))
        world.run_for(20)
        assert [(node.state, node.leaving) for node in world.loop.view.snapshot.nodes] == [
            ("ready", False),
            ("booting", True),
        ]

    def test_no_room_and_no_headroom_while_the_engine_is_silent(self):
        world = with_one_node(duration=10, headroom=[{"resources": {"CPU": 1}}])
        world.engine.fault = failing("observe")
        world.tick()
        snapshot = world.loop.view.snapshot
        assert ({(node.free, node.busy) for node in snapshot.nodes}, snapshot.headroom) == ({(Resources(), True)}, ())

    def test_an_idle_node_that_is_not_ours_has_no_timeout(self):
        world, size = with_one_node(consolidation={"enabled": True}), Resources.parse({"CPU": 1})
        world.engine.others = [Member("head", size, size, busy=False)]
        world.run_for(600)
        assert world.engine.drain_calls == []


@pytest.mark.parametrize("hinder", ["observe", "list", "pause"])
def test_nothing_is_replaced_for_drift_while_the_loop_cannot_see_or_is_paused(hinder):
    world = with_one_node(duration=10)
    world.edit(types(s=NEW_IMAGE))
    world.engine.fault = world.cloud.fault = failing(hinder)
    world.overrides.set_paused(hinder == "pause")
    world.run_for(100)
    assert world.cloud.launched == ["s"]


def test_max_replacing_of_zero_replaces_nothing_and_promises_nothing():
    world = with_one_node(duration=10, max_replacing=0)
    world.edit(types(s=NEW_IMAGE))
    world.run_for(100)
    assert (world.cloud.launched, world.log("drift")) == (["s"], [])


def test_a_pause_holds_back_even_max_blind_time():
    world = with_one_node(max_blind_time=60)
    world.engine.fault = failing("observe")
    world.overrides.set_paused(True)
    world.run_for(200)
    assert world.alive() == ["s"]


def test_a_notice_overrides_a_persons_drain_and_is_not_undone_with_it():
    world = with_one_node()
    world.overrides.change_drains(add={"i-1"})
    world.tick()
    world.cloud.reclaim("i-1")
    world.tick()
    world.overrides.change_drains(remove={"i-1"})
    world.tick()
    assert steps(world) == [("cordon", "manual"), ("cordon", "interrupted")]
    assert [event.warning for event in world.ledger.events(subject="i-1")] == [False, True]
    world.run_for(200)
    assert [event.warning for event in world.ledger.events(subject="i-1") if event.kind == "lost"] == [False]


def test_the_order_to_drain_a_node_is_forgotten_with_the_node():
    world = with_one_node(duration=10)
    world.overrides.change_drains(add={"i-1"})
    world.run_for(60)
    assert (world.alive(), world.overrides.drains) == ([], set())


class TestWithNoEngine:
    @pytest.fixture
    def world(self):
        world = World(engine=False, interval=20)
        world.request(1, CPU=4)
        world.run_to(100)
        return world

    def test_a_node_that_must_leave_waits_for_its_successor(self, world):
        world.listed_as(leave_by=0)
        world.run_for(20)
        assert "not covered by other nodes yet" in explain(world.loop, "i-1")[0].summary
        assert world.alive() == ["s", "s"]
        world.run_for(60)
        assert world.cloud.terminated == ["i-1"]

    def test_also_while_there_is_no_stock(self, world):
        world.cloud.stock["s"] = 1
        world.listed_as(leave_by=0)
        world.run_for(100)
        assert world.cloud.terminated == []

    def test_but_not_if_it_is_in_its_successors_way(self, world):
        world.edit(max_workers=1)
        world.listed_as(leave_by=0)
        world.run_for(40)
        assert (world.cloud.terminated, world.alive()) == (["i-1"], ["s"])

    def test_but_not_if_a_person_has_asked(self, world):
        world.overrides.change_drains(add={"i-1"})
        world.tick()
        assert world.cloud.terminated == ["i-1"]

    def test_the_idle_timeout_runs_from_when_the_request_ends(self, world):
        world.run_to(1000)
        world.requests.release("default")
        world.run_for(280)
        assert world.alive() == ["s"]
        world.tick()
        assert world.alive() == []


class TestDrains:
    def draining(self, answer=Drain.PENDING):
        world = with_one_node(duration=10, idle_timeout=40, drain_timeout=200)
        world.engine.drain = lambda node_id: world.engine.drain_calls.append(node_id) or answer
        world.run_to(140)
        return world

    def test_one_that_is_refused_is_not_asked_for_again_at_once(self):
        world = self.draining(Drain.REFUSED)
        world.overrides.change_drains(add={"i-1"})
        world.run_to(300)
        assert len(world.engine.drain_calls) == 4

    def test_one_that_fails_is_a_problem_until_the_engine_answers(self):
        world = self.draining()
        world.engine.drain = lambda node_id: 1 / 0
        world.tick()
        assert "ZeroDivisionError" in world.problems()
        world.engine.drain = lambda node_id: Drain.REFUSED
        world.tick()
        assert world.problems() == ""

    def test_a_node_that_falls_silent_is_not_drained_twice(self):
        world = self.draining()
        world.edit(silence_timeout=20)
        world.cloud.machines["i-1"].silent = True
        world.run_to(300)
        assert steps(world) == [("drain", "idle")]

    def test_one_with_no_answer_ends_a_node_that_the_engine_has_lost(self):
        world = self.draining()
        world.cloud.machines["i-1"].silent = True
        world.run_to(340)
        assert world.alive() == ["s"]
        world.tick()
        assert (world.alive(), steps(world)[-1]) == ([], ("terminate", "drain-timeout"))

    def test_but_an_earlier_silence_that_has_ended_does_not_count(self):
        world = self.draining()
        machine = world.cloud.machines["i-1"]
        world.run_to(400, lambda: setattr(machine, "silent", world.clock.time not in (180, 200, 220, 240)))
        assert world.alive() == ["s"]

    def test_one_that_is_called_off_is_undone_in_the_engine_and_no_problem_once_the_node_is_needed(self):
        world = self.draining()
        world.cloud.machines["i-1"].cordoned = True
        world.run_to(320)
        assert (world.cloud.machines["i-1"].cordoned, "drain" in world.problems()) == (False, True)
        world.request(1, CPU=4)
        world.run_for(20)
        assert world.problems() == ""

    def test_nor_once_the_node_has_taken_work(self):
        world = self.draining()
        world.run_to(320)
        world.members_are(busy=True)
        world.tick()
        assert world.problems() == ""

    def test_a_worker_that_exits_during_its_drain_is_no_failure_of_its_type(self):
        world = self.draining()
        world.cloud.machines["i-1"].ends_at = 0
        world.run_for(40)
        assert (world.loop.view.nodes, world.log("backoff")) == ((), [])

    def test_one_under_way_is_finished_by_a_loop_that_has_no_engine_any_more(self):
        world = self.draining()
        world.engine = None
        world.restart()
        world.tick()
        assert world.alive() == []

    def test_the_engine_is_told_once_that_a_node_is_gone(self):
        world, forgotten = with_one_node(duration=10), []
        world.engine.forget = forgotten.append
        world.run_to(600)
        assert forgotten == ["i-1"]


def test_a_node_that_worked_between_two_observations_idles_from_then():
    world = with_one_node(duration=10)
    size = world.config.types[0].resources
    world.engine_reports(members=(Member("i-1", size, size, False, idle_s=5),))
    world.run_to(1000)
    assert world.engine.drain_calls == []


def test_a_node_is_given_time_to_join_an_engine_that_was_down_for_long():
    world = World(interval=20)
    world.submit(CPU=4)
    world.tick()
    world.cloud.machines["i-1"].joins, world.engine.fault = False, failing("observe")
    world.run_to(1000)
    world.engine.fault = failing()
    world.run_for(280)
    assert world.cloud.terminated == []
    world.tick()
    assert world.cloud.terminated == ["i-1"]


def test_an_instance_that_takes_long_to_shut_down_stays_terminating_and_is_not_taken_in_again():
    world = with_one_node(duration=10, idle_timeout=40)
    world.cloud.shutdown = 100
    world.run_to(200)
    assert [node.state for node in world.loop.view.nodes] == ["terminating"]
    world.run_to(300)
    world.listed_as(phase=Phase.ENDING)
    world.tick()
    assert (world.loop.view.nodes, world.log("adopt")) == ((), [])


def test_a_reload_says_what_has_changed():
    world = World(types("s", "l"))
    world.edit(types("g1", s={"max_workers": 1}), max_workers=9)
    world.tick()
    assert world.log("config") == ["config reloaded: changed max_workers, s; added g1; removed l"]
