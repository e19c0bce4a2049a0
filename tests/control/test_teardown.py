"""Ending every instance, for `down` and for a loop that stops its nodes."""

import logging

import pytest

from autoscaler.api.explain import explain
from autoscaler.control.teardown import clear, terminate_all
from autoscaler.model.errors import AutoscalerError
from tests.support.world import World, failing, once, types


def tear_down(world, **options):
    """What was ended, and how long that took."""
    started = world.clock.time
    ended = terminate_all(world.cloud, world.ledger, world.clock.now, sleep=world.sleep, **options)
    return ended, world.clock.time - started


def recorded(world, table):
    return len(world.ledger.read(table, lambda *_: None))


def just_launched(times_out=None):
    world = World(types(s={"min_workers": 1}))
    world.cloud.fault = once(TimeoutError(), ("launch", times_out))
    world.tick()
    return world


@pytest.mark.parametrize("times_out", [None, "after"])
@pytest.mark.parametrize("listed_after", [0, 40])
def test_it_waits_for_a_new_instance_until_that_is_listed_and_no_longer(times_out, listed_after):
    world = just_launched(times_out)
    world.cloud.visible_after = listed_after
    ended, seconds = tear_down(world)
    assert (ended, world.alive(), recorded(world, "nodes"), recorded(world, "launches")) == (["i-1"], [], 0, 0)
    assert 0 < seconds < listed_after + 2 + 5 * bool(listed_after)


def test_an_order_that_brought_nothing_is_waited_for_as_long_as_listings_may_lag(caplog):
    world = just_launched("before")
    with caplog.at_level(logging.INFO, "autoscaler"):
        assert tear_down(world) == ([], pytest.approx(63, abs=3))
    assert (caplog.text.count("waiting up to 1m for new instances"), world.log("gone")) == (1, [])


@pytest.mark.parametrize(("times_out", "seconds"), [(None, 10), ("before", 0.2)])
def test_an_old_record_is_not_waited_for_as_long(times_out, seconds, caplog):
    world = just_launched(times_out)
    world.cloud.machines.clear()
    world.sleep(700)
    with caplog.at_level(logging.INFO, "autoscaler"):
        assert tear_down(world) == ([], pytest.approx(seconds))
    assert ("does not list 1 node on record, such as i-1" in caplog.text) is (times_out is None)


@pytest.mark.parametrize("after_a_failed_call", [False, True])
def test_a_few_seconds_of_empty_listings_do_not_hide_the_nodes_on_record(after_a_failed_call):
    world = just_launched()
    world.sleep(700)
    world.cloud.fault = once(ConnectionError(), ("terminate", "before" * after_a_failed_call))
    true_listing, start = world.cloud.list, world.clock.time + 0.1 * after_a_failed_call
    world.cloud.list = lambda: [] if start <= world.clock.time < start + 8 else true_listing()
    assert (tear_down(world)[0], world.alive()) == (["i-1"], [])


def test_an_instance_that_outlasts_every_call_fails_it_and_stays_on_record():
    world = just_launched()
    world.cloud.terminate = lambda ids: None
    with pytest.raises(AutoscalerError, match=r"instances still exist, such as i-1 \(1 in all\)"):
        tear_down(world)
    assert (recorded(world, "nodes"), 180 < world.clock.time < 195) == (1, True)


@pytest.mark.parametrize("call", ["list", "terminate"])
def test_a_provider_that_keeps_failing_is_given_twenty_seconds(call):
    world = just_launched()
    world.cloud.fault = failing(call)
    with pytest.raises(AutoscalerError, match="no route"):
        tear_down(world)
    assert (recorded(world, "nodes"), 25 <= world.clock.time <= 30) == (1, True)


def test_one_failed_call_does_not_cut_the_wait_for_a_new_instance_short():
    world = just_launched()
    world.cloud.visible_after, world.cloud.fault = 50, once(ConnectionError(), ("list", "before"))
    assert tear_down(world)[0] == ["i-1"]


def test_stopping_terminates_only_the_loops_own_instances():
    world = just_launched()
    stranger = world.stranger()
    assert (tear_down(world, owners={world.ledger.owner()})[0], world.cloud.alive()) == (["i-1"], [stranger])


def test_the_records_of_another_provider_stay():
    catalogue = types(s={"provider": "campus", "min_workers": 1}, l={"provider": "cloud", "min_workers": 2})
    world = World(catalogue, providers={"campus": "local", "cloud": "local"})
    world.sites["cloud"].fault = failing("launch")
    world.tick()
    terminate_all(world.sites["campus"], world.ledger, world.clock.now, sleep=world.sleep, name="campus")
    assert (world.alive(), recorded(world, "nodes"), recorded(world, "launches")) == ([], 2, 1)


def test_it_leaves_an_event_for_each_node_and_request():
    world = World()
    world.request(1, "train", CPU=4)
    world.run_to(100)
    clear(world.ledger, "requests")
    tear_down(world)
    world.restart()
    assert explain(world.loop, "i-1")[0].summary == "gone: terminate i-1 (s): the cluster was shut down"
    assert "i-1 (s) is gone after" in world.log("gone")[0]
    assert "cleared" in explain(world.loop, "train")[0].summary
