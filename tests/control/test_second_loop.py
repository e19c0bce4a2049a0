"""At most one loop acts on a cluster: by the provider's lease, or else by the instances' owners."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.engine import Drain
from autoscaler.control.ports.provider import Lease, Misconfigured, Phase, Unreachable
from autoscaler.control.teardown import revoke_lease
from autoscaler.model.errors import AutoscalerError
from tests.support.fakes import FakeCloud, FakeCloudWithLease
from tests.support.world import HangingCalls, World, failing, once, types

FOUR = types(s={"min_workers": 4})


def together(seconds, first, *others):
    first.run_for(seconds, each=lambda: [other.loop.tick() for other in others])


def raising(error):
    def call():
        raise error

    return call


def owners(world):
    return [machine.order.owner for machine in world.cloud.alive()]


class TestWithALease:
    @pytest.fixture
    def world(self):
        world = World(FOUR, cloud_class=FakeCloudWithLease, max_workers=4, interval=10)
        world.cloud.visible_after = 50
        return world

    def test_of_two_loops_that_start_at_zero_one_buys_and_the_other_says_why_not(self, world):
        other = world.second_loop()
        together(700, world, other)
        assert owners(world) == [other.ledger.owner()] * 4 == [order.owner for order in world.cloud.orders] * 4
        assert ("does not hold the cluster's lease" in world.problems(), other.problems()) == (True, "")

    def test_a_restart_does_not_wait_for_its_own_lease(self, world):
        world.tick()
        world.restart()
        world.tick()
        assert world.problems() == ""

    @pytest.mark.parametrize("jump", [0, 10**6])
    def test_a_dead_loops_lease_is_taken_once_it_has_been_seen_unchanged_for_its_whole_time(self, world, jump):
        world.edit(types("s"))
        world.tick()
        other = world.second_loop()
        other.loop_clock.offset = jump
        other.restart()
        other.request(1, CPU=4)
        other.run_for(110)
        assert world.alive() == []
        other.tick()
        assert world.alive() == ["s"]

    def test_a_loop_that_stops_frees_it_at_once(self, world):
        world.edit(types("s"))
        world.tick()
        world.loop.release_leases(0)
        other = world.second_loop()
        other.request(1, CPU=4)
        other.tick()
        assert world.alive() == ["s"]

    def test_a_loop_beside_anothers_fleet_does_not_keep_its_owner_from_coming_back(self, world):
        world.run_to(100)
        world.second_loop().run_for(300)
        world.restart()
        world.tick()
        assert world.problems() == ""

    @pytest.mark.parametrize("how", ["copy", "adopt"])
    def test_a_loop_that_takes_over_is_the_only_one_to_act_from_then_on(self, world, how):
        world.run_to(100)
        other = world.second_loop(world.copy_of_ledger()) if how == "copy" else world.second_loop(adopt=True)
        together(20, other, world)
        world.overrides.change_drains(add=frozenset({"i-2"}))
        world.cloud.reclaim("i-1", notice=0)
        together(700, other, world)
        assert (len(world.cloud.launched), world.cloud.terminated, other.problems()) == (5, [], "")

    @pytest.mark.parametrize("lane", ["launch", "terminate"])
    def test_it_is_checked_again_just_before_the_call(self, world, lane):
        world.restart(calls := HangingCalls({lane}))
        world.tick()
        if lane == "terminate":
            world.overrides.change_drains(add=frozenset({"i-1"}))
            world.tick()
        launched, world.cloud.lease = list(world.cloud.launched), replace(world.cloud.lease, holder="another")
        calls.let_go()
        world.tick()
        assert (world.cloud.launched, world.cloud.terminated) == (launched, [])
        assert len(world.loop.view.nodes) == len(launched)

    def test_nothing_is_bought_on_a_listing_from_before_the_lease_was_taken(self, world):
        other = world.second_loop()
        world.tick()
        other.tick()
        world.cloud.fault = failing("list")
        other.run_for(300)
        assert len(world.cloud.launched) == 4

    def test_a_node_that_recovers_while_the_loop_may_not_act_is_kept(self, world):
        world.run_to(100)
        listing, world.cloud.fault = world.cloud.list(), failing("lease")
        world.cloud.list = lambda: [replace(each, phase=Phase.BROKEN) for each in listing]
        world.run_for(30)
        del world.cloud.list
        world.cloud.fault = failing()
        world.run_for(30)
        assert world.cloud.terminated == []

    def test_while_it_cannot_be_read_nothing_is_bought_and_that_is_a_problem(self, world):
        world.cloud.fault = failing("lease")
        world.run_to(300)
        assert (world.alive(), "no route" in world.problems()) == ([], True)
        world.cloud.fault = failing()
        world.tick()
        assert (len(world.alive()), world.problems()) == (4, "")

    def test_it_is_renewed_a_few_times_a_minute_and_lasts_six_intervals(self, world):
        world.run_to(100)
        assert (world.cloud.lease.serial, world.cloud.lease.seconds) == (6, 120)
        world.edit(interval=100)
        world.run_for(100)
        assert world.cloud.lease.seconds == 600

    def test_a_loop_that_has_seen_another_hold_it_does_not_act_when_its_permission_goes(self, world):
        other = world.second_loop()
        together(0, world, other)
        world.cloud.read_lease = raising(Misconfigured("expired"))
        world.run_for(20)
        assert len(world.cloud.launched) == 4

    def test_only_its_holder_reports_to_the_engine(self, world, monkeypatch):
        reports, other = [], world.second_loop()
        monkeypatch.setattr(type(world.engine), "report", lambda self, report: reports.append(report))
        together(0, world, other)
        assert [report.plan for report in reports] == [other.loop.view.plan]

    def test_without_the_permission_the_loop_runs_and_says_what_to_grant(self, world):
        world.cloud.read_lease = raising(Misconfigured("grant ssm:GetParameter"))
        world.run_to(100)
        assert (len(world.alive()), world.problems()) == (4, "")
        assert ["grant ssm:GetParameter" in line for line in world.log("no-lease")] == [True]

    def test_a_dry_run_leaves_it_alone(self, world):
        world.restart(dry_run=True)
        world.run_to(100)
        assert (world.cloud.lease, len(world.log("dry-run"))) == (Lease(), 1)

    @pytest.mark.parametrize("is_removed", [False, True])
    def test_revoking_it_stops_every_loop_for_good_and_a_new_one_may_start(self, world, is_removed):
        world.request(1, CPU=4)
        world.tick()
        other = world.second_loop()
        together(300, world, other)
        assert revoke_lease(world.cloud)
        world.cloud.terminate(list(world.cloud.machines))
        world.cloud.lease = Lease() if is_removed else world.cloud.lease
        together(700, world, other)
        assert (world.alive(), world.requests.all()) == ([], {})
        assert world.loop.state.is_revoked and other.loop.state.is_revoked
        world.restart()
        together(10, world, other)
        assert len(world.alive()) == 4

    @pytest.mark.parametrize("restarts", [False, True])
    @pytest.mark.parametrize("by_down", [False, True])
    def test_a_missing_lease_means_down_only_if_the_nodes_have_gone_too(self, world, restarts, by_down):
        world.edit(types("s"))
        world.request(2, CPU=4)
        world.run_to(300)
        world.cloud.lease = Lease()
        world.cloud.terminate(list(world.cloud.machines) * by_down)
        if restarts:
            world.restart()
        world.run_for(900)
        assert (len(world.cloud.launched), len(world.requests.all())) == (2, 0 if by_down else 1)
        assert world.loop.state.is_revoked is (by_down and not restarts)
        if not by_down:
            assert (world.alive(), world.problems(), bool(world.cloud.lease.holder)) == (["s", "s"], "", True)
            world.restart()
            world.run_for(30)
            assert len(world.requests.all()) == 1

    def test_a_revocation_counts_although_down_failed_to_end_the_nodes(self, world):
        world.run_to(300)
        revoke_lease(world.cloud)
        world.tick()
        world.cloud.lease = Lease()
        world.run_for(60)
        assert world.loop.state.is_revoked

    def test_a_revoked_loop_leaves_the_lease_free_and_stays_stopped_when_its_permission_goes(self, world):
        world.tick()
        revoke_lease(world.cloud)
        revoked = world.cloud.lease
        world.edit(types(s={"min_workers": 5}), max_workers=5)
        world.tick()
        assert (world.cloud.lease, "`autoscaler down` has revoked" in world.problems()) == (revoked, True)
        world.cloud.read_lease = raising(Misconfigured("the role was deleted"))
        world.run_for(30)
        assert len(world.cloud.launched) == 4

    def test_a_revocation_between_two_runs_clears_the_old_requests_and_no_new_one(self, world):
        world.edit(types("s"))
        world.tick()
        for name in ("old", "replaced"):
            world.request(2, name, CPU=4)
        revoke_lease(world.cloud)
        world.restart()
        world.request(1, "replaced", CPU=4)
        world.run_for(30)
        assert (list(world.requests.all()), world.alive(), len(world.log("stop"))) == (["replaced"], ["s"], 1)

    @pytest.mark.parametrize("has_held", [False, True])
    def test_only_a_loop_that_has_never_held_it_does_without_a_store_that_cannot_be_reached(self, world, has_held):
        world.edit(types("s"))
        if has_held:
            world.tick()
        world.cloud.read_lease = raising(Unreachable("no route"))
        world.restart()
        world.request(1, CPU=4)
        world.run_for(20)
        assert world.alive() == ([] if has_held else ["s"])

    def test_a_first_start_is_no_revocation_and_keeps_the_stored_requests(self, world):
        world.request(1, CPU=4)
        for _ in range(2):
            world.restart()
            world.tick()
        assert list(world.requests.all()) == ["default"]

    def test_a_loop_that_has_held_it_goes_on_by_owners_once_its_permission_is_withdrawn(self, world):
        world.tick()
        world.cloud.read_lease = raising(Misconfigured("grant ssm:GetParameter"))
        world.edit(types(s={"min_workers": 5}), max_workers=5)
        world.tick()
        assert len(world.alive()) == 5

    def test_a_check_that_fails_before_a_launch_does_not_count_against_the_type(self, world):
        world.restart(calls := HangingCalls({"launch"}))
        world.tick()
        calls.hanging, world.cloud.fault = set(), once(ConnectionError(), ("lease", "before"))
        calls.let_go()
        assert world.alive() == []
        world.tick()
        assert len(world.alive()) == 4

    @pytest.mark.parametrize("cause", ["taken", "unreadable"])
    def test_without_it_a_drain_under_way_goes_no_further(self, world, cause):
        world.engine.drain = lambda node_id: Drain.PENDING
        world.run_to(60)
        world.overrides.change_drains(add={"i-1"})
        world.run_for(10)
        del world.engine.drain
        if cause == "taken":
            world.cloud.lease = replace(world.cloud.lease, holder="another")
        else:
            world.cloud.fault = failing("lease")
        world.run_for(30)
        assert (world.states()[0], world.engine.drain_calls) == ("draining", [])

    def test_of_two_loops_that_adopt_the_later_keeps_it(self, world):
        world.restart(adopt=True)
        world.run_to(60)
        other = world.second_loop(adopt=True)
        together(30, world, other)
        assert (bool(world.problems()), other.problems()) == (True, "")

    def test_one_wrong_reading_is_no_revocation(self, world):
        world.request(1, CPU=4)
        world.tick()
        world.cloud.read_lease = Lease
        world.tick()
        del world.cloud.read_lease
        world.tick()
        assert (world.problems(), list(world.requests.all())) == ("", ["default"])

    def test_revoking_says_when_it_cannot(self, world):
        assert not revoke_lease(World().cloud)
        world.cloud.replace_lease = lambda old, new: False
        with pytest.raises(AutoscalerError, match="may still be launching"):
            revoke_lease(world.cloud)


class TestByOwnersAlone:
    def racing(self, head_start=0, engine=True):
        world = World(FOUR, cloud_class=FakeCloud, engine=engine, max_workers=4, interval=10)
        world.cloud.visible_after = 50
        other = world.second_loop()
        for each in (world, other):
            each.request(4, CPU=4)
        world.run_for(head_start - 10)
        return world, other

    @pytest.mark.parametrize("engine", [True, False])
    @pytest.mark.parametrize("head_start", [0, 20])
    def test_the_first_to_launch_stays_and_of_equals_the_lowest_id(self, head_start, engine):
        world, other = self.racing(head_start, engine)
        together(700, world, other)
        winner = world if head_start else min(world, other, key=lambda each: each.ledger.owner())
        assert (owners(world), len(world.cloud.launched)) == ([winner.ledger.owner()] * 4, 8)
        assert [bool(each.problems()) for each in (world, other)] == [each is not winner for each in (world, other)]

    def test_a_loop_whose_own_instances_are_not_listed_yet_buys_no_more_and_gives_none_up(self):
        world = World(FOUR, interval=10)
        world.tick()
        listing, world.cloud.visible_after = world.cloud.list(), 50
        world.cloud.list = lambda: [replace(listing[0], id="i-0", owner="other", launched_at=5)]
        world.edit(types(s={"min_workers": 5}))
        world.run_for(40)
        assert (len(world.cloud.launched), world.log("retire")) == (4, [])

    def test_once_the_other_fleet_is_gone_the_one_that_gave_way_takes_work_again(self):
        world, other = self.racing(head_start=20)
        world.submit(8, CPU=4)
        together(300, world, other)
        assert [machine.cordoned for machine in world.cloud.alive()] == [False] * 4 + [True] * 4
        assert (len(other.log("retire")), other.log("keep")) == (4, [])
        world.cloud.fault = failing("list")
        other.restart()
        other.tick()
        assert other.log("keep") == []
        world.cloud.fault = failing()
        world.cloud.terminate(["i-1", "i-2", "i-3", "i-4"])
        other.run_for(40)
        assert [machine.cordoned for machine in world.cloud.alive()] == [False] * 4

    def test_the_one_that_gives_way_kills_no_work(self):
        world, other = self.racing()
        world.submit(8, duration=500, CPU=4)
        together(700, world, other)
        assert (len(world.alive()), world.engine.interrupted) == (4, 0)

    @pytest.mark.parametrize("engine", [False, True])
    def test_with_no_engine_it_keeps_a_node_that_may_be_running_a_requests_work(self, engine):
        world = World(engine=engine, interval=30)
        world.request(1, CPU=4)
        world.run_to(300)
        world.stranger().launched_at = -1
        world.run_for(150)
        assert world.cloud.terminated == (["i-1"] if engine else [])

    @pytest.mark.parametrize(("theirs", "gives_way"), [((-1, 90), True), ((1, 2), False)])
    def test_the_oldest_instance_of_each_decides(self, theirs, gives_way):
        world = World(types(s={"min_workers": 1}), interval=30)
        world.run_to(30)
        world.request(2, CPU=4)
        world.run_to(120)
        for launched_at in theirs:
            world.stranger().launched_at = launched_at
        world.run_for(90)
        assert bool(world.log("retire")) is gives_way

    def test_an_instance_that_has_ended_gives_no_claim(self):
        world = World(types(s={"min_workers": 1}), interval=30)
        world.run_to(300)
        world.stranger()
        world.cloud.reclaim("i-1", notice=0)
        world.run_for(150)
        assert len(world.cloud.orders) == 1

    def test_a_stranger_that_is_given_the_id_of_a_lost_node_is_left_alone(self):
        world = World(engine=False, interval=30)
        world.request(1, ttl=100, CPU=4)
        world.run_to(90)
        world.listed_as(owner="other", token="theirs")
        world.run_to(600)
        assert (world.cloud.terminated, world.states()) == ([], [])

    def test_one_listing_without_the_other_fleet_buys_nothing(self):
        world = World(FOUR)
        world.run_to(100)
        other = world.second_loop()
        other.run_for(20)
        world.cloud.list = list
        other.tick()
        assert len(world.cloud.launched) == 4

    def test_one_listing_with_an_older_stranger_retires_nothing(self):
        world = World(FOUR)
        world.run_to(100)
        listing = world.cloud.list()
        world.cloud.list = lambda: [*listing, replace(listing[0], id="i-0", owner="other", launched_at=-1)]
        world.tick()
        del world.cloud.list
        world.run_for(100)
        assert (world.log("retire"), world.problems()) == ([], "")


def test_a_displaced_loop_does_not_take_the_cluster_back_while_its_successor_restarts():
    world = World(engine=False, cloud_class=FakeCloudWithLease, interval=30)
    world.request(2, CPU=4)
    world.run_to(300)
    other = world.second_loop(adopt=True)
    other.request(2, CPU=4)
    other.run_for(100)
    world.requests.release("default")
    world.run_for(60)
    other.loop.release_leases(0)
    world.run_for(900)
    assert world.cloud.terminated == []
    other.restart()
    other.run_for(60)
    assert other.problems() == ""


def test_a_displaced_loop_takes_the_cluster_back_once_the_lease_has_been_free_for_half_an_hour():
    world = World(engine=False, cloud_class=FakeCloudWithLease, interval=100)
    world.tick()
    other = world.second_loop(adopt=True)
    together(0, world, other)
    other.loop.release_leases(0)
    world.request(1, CPU=4)
    world.run_for(1700)
    assert world.alive() == []
    world.tick()
    assert world.alive() == ["s"]
    world.tick()
    assert world.problems() == ""
