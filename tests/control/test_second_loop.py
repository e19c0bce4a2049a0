"""At most one loop acts on a cluster: by the provider's lease, or else by the instances' owners."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.provider import Lease, Misconfigured, Phase
from autoscaler.control.teardown import revoke_lease
from autoscaler.model.errors import AutoscalerError
from tests.support.fakes import FakeCloud, FakeCloudWithLease
from tests.support.world import HangingCalls, World, failing, once, types

FOUR = types(s={"min_workers": 4})


def together(seconds, first, *others):
    first.run_for(seconds, each=lambda: [other.loop.tick() for other in others])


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
        world.cloud.read_lease = lambda: once(Misconfigured("expired"), ("", ""))("", "")
        world.run_for(20)
        assert len(world.cloud.launched) == 4

    def test_only_its_holder_reports_to_the_engine(self, world, monkeypatch):
        reports, other = [], world.second_loop()
        monkeypatch.setattr(type(world.engine), "report", lambda self, report: reports.append(report))
        together(0, world, other)
        assert [report.plan for report in reports] == [other.loop.view.plan]

    def test_without_the_permission_the_loop_runs_and_says_what_to_grant(self, world):
        def denied():
            raise Misconfigured("grant ssm:GetParameter")

        world.cloud.read_lease = denied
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
        with pytest.raises(AutoscalerError, match="may still be buying"):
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
        world.cloud.terminate(["i-1", "i-2", "i-3", "i-4"])
        other.run_for(40)
        assert [machine.cordoned for machine in world.cloud.alive()] == [False] * 4

    def test_the_one_that_gives_way_kills_no_work(self):
        world, other = self.racing()
        world.submit(8, duration=500, CPU=4)
        together(700, world, other)
        assert (len(world.alive()), world.engine.interrupted) == (4, 0)

    def test_one_listing_without_the_other_fleet_buys_nothing(self):
        world = World(FOUR)
        world.run_to(100)
        other = world.second_loop()
        other.tick()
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
