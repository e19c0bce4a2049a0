"""Nothing irreversible rests on one reading, on a stored time or on silence."""

from dataclasses import replace

import pytest

from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.engine import Drain
from autoscaler.control.ports.provider import Phase, Resolved
from autoscaler.control.teardown import terminate_all
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, Gang, Strategy
from tests.support.chaos_faults import Crash
from tests.support.fakes import FakeCloud
from tests.support.world import World, failing, once, shape, types

WEEK = 7 * 86400


def five_under_a_request(engine=False, **settings):
    world = World(engine=engine, max_workers=5, **settings)
    world.request(5, CPU=4)
    world.run_to(250)
    return world


def listing_is(world, change, ticks):
    true_listing = world.cloud.list
    world.cloud.list = lambda: change(true_listing())
    for _ in range(ticks):
        world.tick()
    del world.cloud.list


def all_as(phase):
    return lambda listing: [replace(each, phase=phase) for each in listing]


class TestListings:
    @pytest.mark.parametrize("engine", [False, True])
    @pytest.mark.parametrize(
        ("change", "ticks"),
        [
            (lambda listing: [], 1),
            (lambda listing: [], 25),
            (lambda listing: listing[1:], 5),
            (lambda listing: [replace(each, owner="") for each in listing], 1),
            *((all_as(phase), 1) for phase in (Phase.BROKEN, Phase.ENDING, Phase.ENDED)),
        ],
    )
    def test_a_wrong_listing_changes_nothing(self, engine, change, ticks):
        world = five_under_a_request(engine, interval=10)
        for _ in range(3):
            listing_is(world, change, ticks)
            world.run_for(20)
        assert (len(world.cloud.launched), world.cloud.terminated) == (5, [])
        assert world.log("lost") == world.log("ownership") == []

    def test_few_listings_prove_nothing_however_far_apart(self):
        world = five_under_a_request(interval=100)
        listing_is(world, lambda listing: listing[1:], 2)
        assert world.log("lost") == []

    def test_a_node_that_stays_missing_is_replaced(self):
        world = five_under_a_request()
        del world.cloud.machines["i-1"]
        world.run_for(65)
        assert (len(world.alive()), world.log("lost")) == (5, ["i-1 (s) is no longer listed"])

    def test_so_are_two_while_the_others_are_listed(self):
        world = five_under_a_request(interval=20)
        del world.cloud.machines["i-1"], world.cloud.machines["i-2"]
        world.run_for(80)
        assert (len(world.alive()), len(world.log("lost"))) == (5, 2)

    def test_so_is_one_that_is_never_listed_at_all(self):
        world = World(types(s={"min_workers": 1}), interval=20)
        world.tick()
        world.cloud.machines.clear()
        world.run_to(120)
        assert world.log("lost") == ["i-1 (s) is no longer listed"]

    @pytest.mark.parametrize(("phase", "is_gone"), [(Phase.ENDED, True), (Phase.BROKEN, False)])
    def test_a_listing_without_a_node_confirms_that_it_has_ended_and_nothing_else(self, phase, is_gone):
        world = five_under_a_request(interval=20)
        listing_is(world, lambda listing: [replace(listing[0], phase=phase), *listing[1:]], 1)
        listing_is(world, lambda listing: listing[1:], 1)
        assert (bool(world.log("gone")), world.cloud.terminated) == (is_gone, [])

    def test_a_node_that_was_given_up_and_is_listed_again_is_counted_and_ended(self):
        world = World(engine=False, interval=20)
        world.request(1, ttl=100, CPU=4)
        world.run_to(100)
        listing_is(world, lambda listing: [], 5)
        assert world.states() == []
        world.run_for(400)
        assert [event.reason for event in world.ledger.events(subject="i-1") if event.kind == "adopt"] == ["found"]
        assert world.alive() == []

    def test_a_node_that_the_provider_is_ending_is_replaced_before_it_has_ended(self):
        world = World(types(s={"min_workers": 1}), engine=False, interval=20)
        world.run_to(300)
        world.listed_as(phase=Phase.ENDING, detail="its host failed")
        world.run_for(20)
        assert world.states() == ["terminating", "booting"]
        assert world.log("lost") == ["i-1 (s) ended by itself: its host failed"]

    def test_a_terminated_node_that_is_missing_from_three_listings_is_gone_though_the_engine_lists_it(self):
        world = World(idle_timeout=0)
        world.cloud.terminate, world.engine.drain = lambda ids: None, lambda node_id: Drain.DONE
        world.submit(CPU=4, duration=10)
        world.run_to(80)
        assert world.states() == ["terminating"]
        listing_is(world, lambda listing: [], 3)
        assert world.states() == []

    def test_a_node_that_the_engine_still_sees_is_not_given_up(self):
        world = five_under_a_request(engine=True)
        listing_is(world, lambda listing: listing[1:], 30)
        assert len(world.cloud.launched) == 5
        assert "i-1" in world.problems()

    def test_a_node_that_stays_broken_is_terminated(self):
        world = five_under_a_request()
        listing_is(world, lambda listing: [replace(listing[0], phase=Phase.BROKEN), *listing[1:]], 2)
        assert world.cloud.terminated == ["i-1"]

    def test_a_cause_that_is_given_once_is_kept_until_it_is_confirmed(self):
        world = five_under_a_request()
        for failure in ("pip failed", ""):
            broken = replace(world.cloud.list()[0], phase=Phase.BROKEN, failure=failure)
            listing_is(world, lambda listing, broken=broken: [broken, *listing[1:]], 1)
        assert world.log("lost") == ["i-1 (s) is broken; pip failed"]

    def test_adopting_outlasts_a_first_listing_that_is_empty(self):
        world = five_under_a_request()
        world.ledger = Ledger()
        world.restart(adopt=True)
        listing_is(world, lambda listing: [], 1)
        world.tick()
        assert (len(world.loop.view.nodes), world.problems()) == (5, "")

    def test_an_instance_that_is_shutting_down_is_not_gone_for_one_listing_without_it(self):
        world = World(idle_timeout=0)
        world.cloud.shutdown = 100
        world.submit(CPU=4, duration=10)
        world.run_to(100)
        listing_is(world, lambda listing: [], 1)
        assert [node.state for node in world.loop.view.nodes] == ["terminating"]

    def test_a_failed_termination_is_not_taken_for_done(self):
        world = World()
        world.cloud.fault = failing("terminate")
        world.submit(CPU=4, duration=10)
        world.run_to(500)
        listing_is(world, lambda listing: [], 1)
        assert [node.state for node in world.loop.view.nodes] == ["terminating"]

    def test_an_order_is_not_given_up_on_one_listing(self):
        world = World(max_workers=2)
        world.cloud.fault = once(TimeoutError(), ("launch", "after"))
        world.submit(2, CPU=4)
        world.tick()
        listing_is(world, lambda listing: listing[:1], 13)
        world.run_for(100)
        assert world.cloud.launched == ["s", "s"]

    def test_tearing_down_does_not_stop_at_one_empty_listing(self):
        world = five_under_a_request()
        true_listing, answers = world.cloud.list, [[]]
        world.cloud.list = lambda: answers.pop() if answers else true_listing()
        terminate_all(world.cloud, world.ledger, world.clock.now, sleep=world.sleep)
        assert world.alive() == []


class CloudThatLooksUp(FakeCloud):
    def resolve(self, config):
        size = Resources.parse({"CPU": 96, "GPU": 8, "memory": "1000GiB"})
        return Resolved(tuple(replace(each, resources=size) for each in config.types))


class TestSizes:
    def world_with(self, **real):
        world = World({"p": {"price": 30}}, cloud_class=CloudThatLooksUp, interval=20)
        world.cloud.real_sizes["p"] = Resources.parse({"CPU": 96, "GPU": 8, "memory": "1000GiB", **real})
        return world

    @pytest.mark.parametrize(
        ("real", "needed"),
        [({"GPU": 7}, {"GPU": 8}), ({"CPU": 48}, {"CPU": 96}), ({"memory": "500GiB"}, {"memory": "900GiB"})],
    )
    def test_one_small_node_says_nothing_about_its_type(self, real, needed):
        world = self.world_with(**real)
        world.submit(duration=100, **needed)
        world.tick()
        world.cloud.real_sizes.clear()
        world.run_to(300)
        world.restart()
        world.run_to(2000)
        assert (world.engine.finished, world.cloud.launched, world.log("size")) == (1, ["p", "p"], [])

    def test_one_observation_says_nothing_about_its_node(self):
        world = self.world_with()
        world.submit(GPU=8, duration=10)
        world.run_to(220)
        machine = world.cloud.machines["i-1"]
        machine.resources, whole = Resources.parse({"CPU": 96}), machine.resources
        world.tick()
        machine.resources = whole
        world.run_to(300)
        assert (world.log("retire"), world.loop.view.nodes[0].settled) == ([], True)

    def test_one_large_node_says_nothing_about_its_type(self):
        world = self.world_with(GPU=16)
        world.submit(GPU=1)
        world.run_to(400)
        assert world.loop.view.snapshot.types[0].type.resources.plain()["GPU"] == 8

    def test_three_that_agree_do_even_across_restarts(self):
        world = self.world_with(GPU=7)
        world.submit(GPU=8)
        for _ in range(6):
            world.run_for(600)
            world.restart()
        world.tick()
        assert world.cloud.launched == ["p"] * 3
        assert "the most on any type is 7" in world.loop.view.plan.unplaced[0].reason

    def test_but_not_against_a_node_that_had_the_full_size(self):
        world = self.world_with(GPU=7)
        world.submit(4, GPU=7)
        world.tick()
        world.cloud.machines["i-1"].resources = world.loop.view.snapshot.types[0].type.resources
        world.run_to(400)
        assert world.log("size") == []


class TestAnEngineThatComesAndGoes:
    def flapping(self, world, silent_for=5):
        def each():
            world.engine.fault = failing("observe") if world.clock.time % 240 >= 240 - silent_for else failing()

        return each

    @pytest.mark.parametrize("silent_for", [5, 120])
    def test_idle_nodes_still_go(self, silent_for):
        world = World()
        world.submit(10, CPU=4, duration=10)
        world.run_to(600, self.flapping(world, silent_for))
        assert world.alive() == []

    def test_so_do_nodes_that_never_join_or_fall_silent(self):
        world = World()
        world.submit(2, CPU=4)
        world.tick()
        world.cloud.machines["i-1"].joins = False
        world.run_to(100)
        world.cloud.machines["i-2"].silent = True
        world.run_to(650, self.flapping(world))
        assert sorted(world.cloud.terminated) == ["i-1", "i-2"]

    def test_an_idle_node_that_is_left_out_now_and_then_still_goes(self):
        world = World()
        world.submit(CPU=4, duration=10)
        world.run_to(100)
        machine = world.cloud.machines["i-1"]
        world.run_to(400, lambda: setattr(machine, "silent", world.clock.time % 120 == 0))
        assert world.alive() == []

    def test_but_one_that_is_left_out_for_long_may_have_worked_meanwhile(self):
        world = World(interval=20, silence_timeout=900)
        world.submit(CPU=4, duration=10)
        world.run_to(100)
        world.run_to(700, lambda: setattr(world.cloud.machines["i-1"], "silent", world.clock.time < 500))
        assert world.alive() == ["s"]

    def test_time_without_the_engine_is_no_silence_of_a_node(self):
        world = World(types(s={"min_workers": 1}))
        world.run_to(100)
        world.cloud.machines["i-1"].silent = True
        world.run_for(50)
        world.engine.fault = failing("observe")
        world.run_for(280)
        world.engine.fault = failing()
        world.run_for(200)
        assert world.cloud.terminated == []


class CloudWithASpotMarket(FakeCloud):
    price = 0.10

    def resolve(self, config):
        return Resolved(tuple(replace(each, price=self.price) for each in config.types))


def test_a_rise_in_price_terminates_nothing_buys_nothing_and_is_reported():
    world = World(engine=False, cloud_class=CloudWithASpotMarket, max_hourly_cost=0.42, interval=30)
    world.request(5, CPU=4)
    world.run_to(500)
    world.cloud.price = 0.11
    world.run_to(2000)
    world.restart()
    world.run_to(3000)
    assert (len(world.cloud.launched), world.cloud.terminated) == (4, [])
    assert "$0.44/h" in world.problems() and "max_hourly_cost" in world.problems()
    world.edit(max_hourly_cost=0.35)
    world.run_for(60)
    assert (len(world.alive()), world.problems()) == (3, "")


class TestAdoptedNodesThatTheEngineDoesNotList:
    @pytest.fixture
    def world(self):
        world = World(interval=50)
        world.submit(3, CPU=4)
        world.run_to(100)
        world.ledger = Ledger()
        world.restart(adopt=True)
        return world

    @pytest.mark.parametrize("unheard", [True, False])
    def test_they_stay_and_health_fails(self, world, unheard):
        world.engine_reports(members=(), unheard=unheard)
        world.tick()
        assert bool(world.problems()) is unheard
        world.run_to(1000)
        world.restart()
        world.run_to(5000)
        assert world.engine.drain_calls == []
        assert world.problems()

    def test_a_node_of_the_new_loop_that_joins_proves_nothing_about_them(self, world):
        observe = world.engine.observe
        world.engine.observe = lambda: replace(seen := observe(), members=seen.members[3:])
        world.request(4, CPU=4)
        world.run_to(400)
        world.restart()
        world.run_to(1500)
        assert (len(world.alive()), world.engine.drain_calls) == (4, [])

    def test_one_goes_once_the_others_show_that_it_could_have_joined(self, world):
        world.cloud.machines["i-2"].silent = True
        world.run_to(1000)
        assert world.cloud.terminated == ["i-2"]


def test_after_a_node_fails_to_join_the_other_subnet_is_tried_and_kept_to():
    world = World(types(s={"subnets": ["a", "b"]}), interval=20)

    def break_subnet_a():
        for machine in world.cloud.alive():
            machine.joins = machine.order.offering.subnet != "a"

    for _ in range(3):
        world.submit(CPU=4, duration=300)
        world.run_for(2000, break_subnet_a)
        world.restart()
    assert [order.offering.subnet for order in world.cloud.orders] == list("abbb")


class TestAnOrderThatWasOpenAtACrash:
    @pytest.fixture
    def world(self):
        world = World(interval=10)
        world.clock.time = 2 * WEEK
        world.restart()
        world.cloud.fault = once(Crash(), ("launch", "before"))
        world.submit(20, CPU=4)
        with pytest.raises(Crash):
            world.tick()
        return world

    @pytest.mark.parametrize(
        "edit",
        [
            {"max_workers": 0},
            {"max_hourly_cost": 1},
            {"catalogue": types(s={"max_workers": 19})},
            {"catalogue": types("g1")},
        ],
    )
    def test_it_is_not_sent_past_a_limit(self, world, edit):
        world.engine.pending.clear()
        world.edit(**edit)
        world.restart()
        world.run_for(100)
        assert (world.cloud.orders, world.loop.view.nodes) == ([], ())

    @pytest.mark.parametrize("jump", [WEEK, -WEEK])
    def test_nor_when_it_is_old_or_of_unknown_age(self, world, jump):
        world.engine.pending.clear()
        world.clock.time += jump
        world.restart()
        world.run_for(100)
        assert (world.cloud.orders, world.loop.view.nodes) == ([], ())

    def test_otherwise_it_is_sent_with_an_event(self, world):
        world.restart()
        world.run_for(30)
        assert len(world.alive()) == 20
        assert "20 x s" in world.log("launch")[-1]


@pytest.mark.parametrize("jump", [WEEK, -WEEK])
class TestAClockThatJumpsAcrossARestart:
    def jumped(self, world, jump):
        world.loop_clock.offset += jump
        world.restart()

    def test_a_slow_node_still_has_its_time_to_join(self, jump):
        world = World()
        world.cloud.boot, world.cloud.visible_after = 500, 50
        world.submit(CPU=4)
        world.tick()
        self.jumped(world, jump)
        world.run_for(1000)
        assert (world.cloud.launched, world.cloud.terminated) == (["s"], [])

    def test_a_node_that_never_joins_still_goes_and_its_type_is_tried_again(self, jump):
        world = World(types(s={"node_config": {"ImageId": "broken"}}))
        world.submit(CPU=4)
        for _ in range(3):
            world.run_for(700)
            self.jumped(world, jump)
        world.run_for(700)
        assert len(world.cloud.terminated) >= 2


def test_listings_that_may_lag_are_no_witnesses_beside_one_wrong_listing():
    world = World(interval=10, max_workers=1)
    world.cloud.visible_after = world.cloud.listing_lag
    world.submit(duration=300, CPU=4)
    true, began_at = world.cloud.list, world.clock.time
    world.cloud.list = lambda: [] if world.clock.time == began_at + world.cloud.listing_lag else true()
    world.cloud.boot = 150
    world.loop.tick()  # the next listing follows the launch at once
    world.run_for(200)
    assert (world.log("lost"), world.cloud.launched) == ([], ["s"])


def test_time_in_which_the_loop_was_frozen_does_not_count_toward_max_blind_time():
    world = World(types(s={"min_workers": 1}), max_blind_time=300)
    world.run_to(200)
    world.engine.fault = failing("observe")
    world.tick()
    world.sleep(3600)
    world.run_for(250)
    assert world.alive() == ["s"] and "nothing is terminated before max_blind_time" in world.problems()
    world.run_for(60)
    assert world.alive() == []


@pytest.mark.parametrize(("ticks", "ended"), [(1, []), (2, ["i-1"])])
def test_one_listing_does_not_end_a_wall_time(ticks, ended):
    world = five_under_a_request()
    listing_is(world, lambda listing: [replace(listing[0], leave_by=0), *listing[1:]], ticks)
    world.run_for(200)
    assert world.cloud.terminated == ended


@pytest.mark.parametrize("count", [-3, float("nan"), 0.5])
@pytest.mark.parametrize("in_a_gang", [False, True])
def test_an_impossible_count_is_the_engines_fault_and_stops_no_tick(count, in_a_gang):
    world, gang = World(), Gang("g", Strategy.PACK, ((shape(CPU=1), count),))
    world.engine_reports(**{"gangs": (gang,)} if in_a_gang else {"demand": (Demand(shape(CPU=1), count),)})
    world.request(1, CPU=4)
    world.run_to(100)
    assert world.alive() == ["s"] and f"the engine is silent (it reported {count} bundles" in world.problems()


def test_a_busy_node_that_the_engine_lists_again_is_no_longer_silent():
    world = World()
    world.submit(CPU=4)
    world.run_to(200)
    world.engine_reports(members=())
    world.tick()
    del world.engine.observe
    world.run_for(900)
    assert (world.engine.drain_calls, world.problems()) == ([], "")


@pytest.mark.parametrize("engine", [True, False])
def test_an_instance_that_only_one_listing_shows_pushes_no_node_over_a_limit(engine):
    world = World(types("s"), max_workers=1, idle_timeout=3600, engine=engine)
    world.request(1, CPU=4)
    world.run_to(100)
    world.requests.release("default")
    (real,) = world.cloud.list()
    world.cloud.list = lambda: [real, replace(real, id="long-gone", token="old")]
    world.tick()
    del world.cloud.list
    world.run_for(900)
    assert (world.alive(), world.states()) == (["s"], ["ready"])


def test_the_reminders_of_a_silent_engine_say_how_long_it_has_been():
    world = World(types(s={"min_workers": 1}), interval=60)
    world.run_to(300)
    world.engine.fault = failing("observe")
    world.run_for(1000)
    assert [line.partition(" (")[0] for line in world.log("engine")] == [
        "the engine is silent",
        "the engine is silent for 15m",
    ]
