"""Stock, quota and spot."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.provider import Misconfigured, NoStock, QuotaExceeded, Resolved, TooLarge
from autoscaler.model.catalogue import Offering
from tests.support.fakes import FakeCloud
from tests.support.world import TYPES, World, once, types

SPOT = {"s-spot": {**TYPES["s"], "price": 0.07, "market": "spot"}}
BOTH = {"s": {"market": "both", "spot_price": 0.07}}


def markets(world):
    return [machine.order.offering.market for machine in world.cloud.alive()]


def test_with_no_stock_the_next_tick_buys_the_next_cheapest_and_the_offering_rests():
    world = World(types("s", "l", **SPOT))
    world.cloud.stock["s-spot"] = 0
    world.submit(2, CPU=4)
    world.run_to(5)
    assert world.alive() == ["s", "s"]
    world.run_to(170, each=lambda: world.submit(CPU=4))
    assert [order.type_name for order in world.cloud.orders].count("s-spot") == 1
    world.run_to(190, each=lambda: world.submit(CPU=4))
    assert [order.type_name for order in world.cloud.orders].count("s-spot") == 2


def test_fallback_goes_on_until_a_type_works():
    world = World(types("s", "l", **SPOT))
    world.cloud.stock.update({"s-spot": 0, "s": 0})
    world.submit(2, CPU=4)
    world.run_to(10)
    assert world.alive() == ["l"]


def test_a_zone_that_is_out_of_stock_gives_way_to_the_next_and_a_partial_fill_is_replanned():
    world = World(types(s={"subnets": ["a", "b"]}))
    world.cloud.stock["s", "a"] = 2
    world.submit(5, CPU=4)
    world.run_to(100)
    assert [machine.order.offering.subnet for machine in world.cloud.alive()] == list("aabbb")
    assert world.log("launch-partial") == ["got 2 of 5 x s; the rest is planned again"]


@pytest.mark.parametrize(("catalogue", "key"), [(types("s", **SPOT), "s-spot"), (types(**BOTH), ("s", "spot"))])
class TestWaitingForSpot:
    def refused(self, catalogue, key):
        world = World(catalogue, spot_wait=180)
        world.cloud.stock[key] = 0
        world.submit(CPU=4)
        return world

    def test_spot_that_returns_in_time_is_bought(self, catalogue, key):
        world = self.refused(catalogue, key)
        world.run_to(115)
        world.cloud.stock.clear()
        world.run_to(600)
        assert markets(world) == ["spot"]

    def test_on_demand_is_bought_when_the_wait_is_over(self, catalogue, key):
        world = self.refused(catalogue, key)
        world.run_to(175)
        assert markets(world) == []
        assert "waiting for spot" in str(world.loop.view.decision.held_up)
        assert len(world.cloud.orders) <= 175 / 15 + 1
        world.tick()
        assert markets(world) == ["on-demand"]
        assert len(world.log("launch-failed")) == 1


class CloudWithFamilies(FakeCloud):
    def resolve(self, config):
        groups = {"s": "standard", "l": "standard", "x": "x"}
        offered = [(kind, Offering(kind.price, quota_group=groups[kind.name])) for kind in config.types]
        return Resolved(tuple(replace(kind, provider_offerings=(offering,)) for kind, offering in offered))


def test_a_quota_is_used_up_then_holds_back_its_whole_group_and_is_called_quota():
    world = World(types("s", "l", x={"resources": {"CPU": 4}, "price": 0.3}), cloud_class=CloudWithFamilies)
    world.cloud.quotas["standard"] = 8
    world.submit(4, CPU=4)
    world.run_to(55)
    assert world.alive() == ["s", "s", "x", "x"]
    reasons = {offer.type.name: offer.why_not for offer in world.loop.view.snapshot.types}
    assert "quota holds back standard" in reasons["l"]
    assert "stock" not in " ".join(world.log())


def test_an_order_that_is_too_large_is_halved_for_a_while():
    world = World(interval=20)
    world.cloud.fault = once(TooLarge("too many"), ("launch", "before"))
    world.submit(4, CPU=4)
    world.run_to(300)
    world.submit(4, CPU=4)
    world.tick()
    assert [order.count for order in world.cloud.orders] == [2, 2, 4]


@pytest.mark.parametrize(
    "error",
    [QuotaExceeded("too many volumes", "all"), NoStock("no addresses", "subnet"), Misconfigured("blocked", "all")],
)
def test_a_refusal_that_holds_for_every_type_is_not_tried_with_the_next(error):
    world = World(types(s={"subnets": ["a"]}, l={"subnets": ["a"]}), interval=20)
    world.cloud.fault = once(error, ("launch", "before"))
    world.submit(2, CPU=4)
    world.run_to(100)
    assert world.cloud.orders == []


def test_a_refused_type_is_tried_again_as_soon_as_it_is_edited():
    world = World()

    def refuse(call, moment):
        if call == "launch" and not world.config.types[0].node_config:
            raise Misconfigured("InvalidAMIID.NotFound")

    world.cloud.fault = refuse
    world.submit(CPU=1)
    world.run_to(30)
    assert "InvalidAMIID" in world.loop.view.plan.unplaced[0].reason
    world.edit(types(s={"node_config": {"ImageId": "good"}}))
    world.tick()
    assert world.alive() == ["s"]


def test_a_spot_notice_closes_the_node_and_buys_its_replacement_at_once():
    world = World(types(**BOTH))
    world.submit(CPU=4)
    world.run_to(300)
    world.cloud.reclaim("i-1")
    world.tick()
    assert markets(world) == ["spot", "on-demand"]
    assert world.cloud.machines["i-1"].cordoned
    world.run_to(430)
    assert (len(world.cloud.launched), world.cloud.terminated, world.engine.pending) == (2, [], [])


def test_an_unannounced_loss_is_replaced_without_blaming_the_type():
    world = World(types(**BOTH))
    world.submit(CPU=4)
    world.run_to(100)
    world.cloud.reclaim("i-1", notice=0)
    world.run_for(5)
    assert (len(world.log("lost")), world.alive(), world.log("backoff")) == (1, ["s"], [])
