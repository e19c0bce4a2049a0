"""Lost replies, crashes, other owners, and nodes that never work."""

import pytest

from autoscaler.control.ledger import Ledger, LedgerError
from autoscaler.control.ports.provider import NoStock, Resolved
from tests.support.chaos_faults import Crash
from tests.support.world import TYPES, HangingCalls, World, once, types

BROKEN = {"node_config": {"ImageId": "broken"}}


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("lag", [0, 20, 55])
def test_a_crash_around_the_launch_call_ends_with_one_tracked_instance(moment, lag):
    world = World()
    world.cloud.visible_after, world.cloud.fault = lag, once(Crash(), ("launch", moment))
    world.submit(CPU=4)
    with pytest.raises(Crash):
        world.tick()
    world.restart()
    world.run_to(1000)
    assert (world.cloud.launched, [node.id for node in world.loop.view.nodes]) == (["s"], ["i-1"])


def test_after_a_lost_reply_the_listing_is_searched_before_any_replay():
    world = World()
    world.cloud.fault = once(TimeoutError(), ("launch", "after"))
    world.submit(2, CPU=4)
    world.run_to(1000)
    assert (len(world.cloud.orders), world.alive()) == (1, ["s", "s"])


def test_a_launch_that_is_not_found_is_replayed_as_it_was_even_after_an_edit():
    world = World()
    world.cloud.visible_after, world.cloud.fault = 50, once(TimeoutError(), ("launch", "after"))
    world.submit(CPU=4)
    world.tick()
    world.edit(types(s={"node_config": {"ImageId": "newer"}}))
    world.run_to(55)
    first, replay = world.cloud.orders
    assert (replay, world.alive()) == (first, ["s"])


def test_an_instance_that_never_joins_counts_until_its_deadline_even_if_listing_fails():
    world = World(types(s={**BROKEN, "max_workers": 1}))

    def listing_fails(call, moment):
        if call == "list" and world.cloud.launched:
            raise ConnectionError

    world.cloud.fault = listing_fails
    world.submit(2, CPU=4)
    world.run_to(595)
    assert (world.cloud.launched, world.cloud.terminated) == (["s"], [])
    world.tick()
    assert world.cloud.terminated == ["i-1"]


def test_a_dead_instances_successor_is_tracked_by_its_own_id():
    world = World()
    world.submit(CPU=4, duration=500)
    world.run_to(300)
    world.cloud.machines["i-1"].ends_at = 300
    world.run_to(2000)
    assert (world.cloud.terminated, world.alive()) == (["i-2"], [])


@pytest.mark.parametrize("type_count", [1, 40])
def test_a_bad_image_cannot_burn_money_all_night_even_across_restarts(type_count):
    world = World({f"s{number}": {**TYPES["s"], **BROKEN} for number in range(type_count)}, interval=60)
    world.submit(10, CPU=4)
    for _ in range(6):
        world.run_for(2 * 3600)
        world.restart()
    world.tick()
    whole_waves = min(type_count, 3)
    assert 10 < len(world.cloud.launched) <= 10 * whole_waves + 12
    assert "did not join within 10m" in world.loop.view.plan.unplaced[0].reason


def test_a_failing_type_gives_way_to_another_and_comes_back_once_it_is_mended():
    world = World(types("l", s=BROKEN))
    world.submit(CPU=4, duration=100)
    world.run_to(1500)
    assert world.cloud.launched == ["s", "l"]
    world.edit(types("l", "s"))
    world.submit(2, CPU=4)
    world.tick()
    assert world.alive() == ["s", "s"]


def test_one_bad_machine_among_good_ones_does_not_hold_its_type_back():
    world = World()
    world.submit(3, CPU=4)
    world.tick()
    world.cloud.machines["i-2"].joins = False
    world.run_to(605)
    assert (len(world.cloud.launched), world.log("backoff")) == (4, [])


class TestLostStateFolder:
    @pytest.fixture
    def world(self):
        world = World(types(s={"min_workers": 1}))
        world.submit(2, CPU=4, duration=1000)
        world.run_to(100)
        world.ledger = Ledger()
        return world

    def test_another_loops_fleet_is_neither_touched_nor_bought_again(self, world):
        world.restart()
        world.run_to(3000)
        assert (len(world.cloud.launched), world.engine.drain_calls) == (2, [])
        assert "--adopt" in world.loop.health_problems()[0]

    def test_adopting_takes_it_over_for_good(self, world):
        world.restart(adopt=True)
        world.tick()
        world.restart()
        world.run_to(3000)
        assert (len(world.cloud.launched), world.alive(), world.loop.health_problems()) == (2, ["s"], [])


class FullDisk(Ledger):
    is_full = False

    def write(self, changes=(), events=()):
        if self.is_full:
            raise LedgerError("the ledger cannot be written: database or disk is full")
        super().write(changes, events)


def test_with_a_full_disk_nothing_is_launched_but_idle_nodes_still_go():
    world = World(types("s", "g1"), ledger=FullDisk())
    world.submit(CPU=4, duration=10)
    world.run_to(100)
    world.ledger.is_full = True
    world.submit(GPU=1)
    world.run_to(1000)
    assert (world.cloud.launched, world.alive()) == (["s"], [])
    assert "disk is full" in world.loop.health_problems()[0]
    world.ledger.is_full = False
    world.tick()
    assert (world.alive(), world.loop.health_problems()) == (["g1"], [])


def test_a_failing_tick_is_reported_once_and_does_not_end_the_loop():
    world = World()
    world.restart(planner=lambda snapshot: 1 / 0)
    for _ in range(3):
        world.loop.tick_safely()
    assert world.loop.health_problems() == ["ticks are failing: ZeroDivisionError: division by zero"]


def test_an_adopted_owner_is_remembered_with_its_instances_age_and_price():
    world = World(types(s={"min_workers": 1}), interval=20)
    world.run_to(100)
    old_owner, world.ledger = world.ledger.owner(), Ledger()
    world.restart(adopt=True)
    world.tick()
    assert [(node.created_at, node.offering.price) for node in world.loop.view.nodes] == [(0, 0.2)]
    world.restart()
    world.stranger(old_owner)
    world.tick()
    assert (len(world.loop.view.nodes), world.problems()) == (2, "")


def test_a_tick_that_fails_between_the_ledger_and_the_call_loses_no_order():
    world = World()
    world.submit(CPU=4)
    world.loop._executor.launch = lambda *_: 1 / 0
    world.loop.tick_safely()
    del world.loop._executor.launch
    world.run_to(30)
    assert (world.alive(), world.problems()) == (["s"], "")


@pytest.mark.parametrize("method", ["launch", "prepare"])
def test_a_provider_that_starts_nothing_or_cannot_prepare_is_not_asked_on_every_tick(method):
    world = World()
    setattr(world.cloud, method, lambda *arguments: [] if method == "launch" else 1 / 0)
    world.submit(CPU=4)
    world.run_to(100)
    assert (len(world.log("launch-failed")), world.loop.view.nodes) == (1, ())


def test_replays_come_ever_more_rarely_and_end_in_an_event():
    world, sent_at = World(max_workers=1), []
    world.cloud.launch = lambda order: sent_at.append(world.clock.time) or 1 / 0
    world.submit(CPU=4)
    world.run_to(700)
    assert sent_at[:9] == [0, 10, 30, 70, 150, 270, 390, 510, 645]
    assert (len(world.log("launch-unknown")), world.log("launch-failed")) == (
        2,
        ["1 of 1 x s never appeared, and count no longer"],
    )


class TestALaunchThatHangs:
    @pytest.fixture
    def world(self):
        world = World(types(s={"min_workers": 2}), interval=20)
        world.restart(HangingCalls({"launch"}))
        world.tick()
        world.loop.calls.hanging = set()
        return world

    def test_it_counts_at_any_age_and_is_sent_again_once_that_is_allowed(self, world):
        (token,) = world.loop.state.fleet.orders
        world.overrides.set_paused(True)
        world.run_to(900)
        assert world.states() == ["requested"] * 2
        world.overrides.set_paused(False)
        world.tick()
        assert [order.token for order in world.cloud.orders] == [token]

    def test_its_late_refusal_does_not_disprove_a_replay(self, world):
        world.cloud.visible_after, world.cloud.fault = 55, once(TimeoutError(), ("launch", "after"))
        while not world.cloud.launched:
            world.tick()
        world.cloud.fault = once(NoStock("none left"), ("launch", "before"))
        world.loop.calls.let_go()
        world.tick()
        assert world.states() == ["requested"] * 2

    @pytest.mark.parametrize("has_ended", [False, True])
    def test_an_instance_that_is_listed_before_the_reply_is_taken_in_once(self, world, has_ended):
        (opened,) = world.loop.state.fleet.orders.values()
        world.cloud.launch(opened.order)
        world.cloud.machines["i-2"].launched_at += 1000
        world.tick()
        if has_ended:
            world.cloud.reclaim("i-1", notice=0)
            world.run_for(20)
        world.loop.calls.let_go()
        world.tick()
        ids = [node.id for node in world.loop.view.nodes]
        assert ("i-1" in ids, "i-2" in ids, world.log("adopt")) == (not has_ended, True, [])


def test_an_instance_beyond_what_was_ordered_is_counted():
    world = World(types(s={"min_workers": 1}))
    world.cloud.fault = once(TimeoutError(), ("launch", "after"))
    world.tick()
    world.cloud.create(world.cloud.orders[0])
    world.tick()
    assert [node.id for node in world.loop.view.nodes] == ["i-1", "i-2"]


def test_types_are_not_launched_while_the_provider_cannot_prepare_for_that():
    def refuse(progress):
        raise ConnectionError("no bucket")

    world = World(types(s={"min_workers": 1}))
    world.run_to(100)
    world.edit(types(s={"min_workers": 2}))
    world.restart()
    world.cloud.before_launching = refuse
    world.loop.before_launching(lambda *_: None)
    assert "no bucket" in world.loop.state.catalogue.current.unusable["s"]
    world.run_for(60)
    assert world.alive() == ["s"]
    del world.cloud.before_launching
    world.run_for(60)
    assert world.alive() == ["s", "s"]


def test_a_type_that_was_never_resolved_keeps_its_node_and_its_place_in_the_catalogue():
    world = World(types("s", "l"), engine=False)
    world.request(1, CPU=4)
    world.run_to(100)
    world.cloud.resolve = lambda config: Resolved(config.types[1:], unusable={"s": "its subnet is gone"})
    world.restart()
    world.run_for(600)
    assert ("s" in world.loop.view.cluster.catalogue.types, world.cloud.terminated) == (True, [])


def test_an_instance_that_is_first_seen_while_it_ends_counts_until_it_has_gone():
    world = World(types(s={"min_workers": 1}), max_workers=1)
    world.cloud.shutdown, world.cloud.fault = 100, once(TimeoutError(), ("launch", "after"))
    world.tick()
    world.cloud.terminate(["i-1"])
    world.run_for(30)
    assert [(node.id, node.state) for node in world.loop.view.nodes] == [("i-1", "terminating")]


def test_a_request_is_not_met_by_nodes_that_nothing_has_seen_since_the_start():
    world = World()
    world.request(2, CPU=4)
    world.run_to(200)
    world.cloud.machines.clear()
    world.restart()
    world.run_for(20)
    progress = world.loop.view.decision.progress["default"]
    assert (progress.state, progress.reason.startswith("2 of its 2 nodes not listed since")) == ("waiting", True)
