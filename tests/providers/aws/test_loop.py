"""The real loop and provider on a virtual clock."""

import json
import threading

import boto3
import pytest

from autoscaler.control.ports.engine import Drain, Engine, Observation
from tests.support.ec2 import REGION, lose_reply
from tests.support.ec2_account import Ec2World
from tests.support.processes import wait_for

ONE_ZONE = {"availability_zones": ["us-east-1a"]}
SMALL = {"m5.xlarge": {"price": 0.20}}
LARGE = {"m5.4xlarge": {"price": 0.80}}


class Killed(BaseException):
    """Nothing in the loop catches it."""


class NobodyJoins(Engine):
    def schedule(self):
        pass

    def observe(self):
        return Observation()

    def drain(self, node_id):
        return Drain.DONE

    def join_script(self, kind):
        return "false"


def markets(ec2):
    return [each.get("InstanceMarketOptions", {}).get("MarketType", "on-demand") for each in ec2.sent("RunInstances")]


def test_with_no_spot_stock_the_same_tick_buys_on_demand_and_spot_is_unavailable_for_a_while(account, ec2):
    ec2.stock = lambda name, zone, market: 0 if market == "spot" else 99
    world = Ec2World(account, {"m5.xlarge": {"price": 0.20, "spot_price": 0.07, "market": "both"}, **LARGE}, ONE_ZONE)
    world.request(2, CPU=4)
    world.tick()
    assert world.alive() == ["m5.xlarge"] * 2
    world.request(3, CPU=4)
    world.run_for(200)
    assert markets(ec2) == ["spot", "on-demand", "on-demand"]
    world.request(4, CPU=4)
    world.tick()
    assert markets(ec2)[3:] == ["spot", "on-demand"]


def test_with_no_stock_in_any_zone_a_larger_type_is_bought(account, ec2):
    ec2.stock = lambda name, zone, market: 99 * (name == "m5.4xlarge")
    world = Ec2World(account, SMALL | LARGE)
    world.request(2, CPU=4)
    world.run_for(40)
    assert world.alive() == ["m5.4xlarge"]
    assert len({each["SubnetId"] for each in ec2.sent("RunInstances")[:-1]}) == len(ec2.sent("RunInstances")) - 1 > 1


def test_a_partial_fill_is_completed_in_the_next_zone(account, ec2):
    ec2.stock = lambda *_: 3
    world = Ec2World(account, SMALL)
    world.request(5, CPU=4)
    world.run_for(30)
    assert sorted(each.placement.zone for each in ec2.alive()) == ["us-east-1a"] * 3 + ["us-east-1b"] * 2


def test_a_quota_holds_back_its_whole_group_and_no_other(account, ec2):
    ec2.quotas = {("acdhimrtz", "on-demand"): 8}
    world = Ec2World(account, SMALL | {"m5.4xlarge": {"price": 0.81}, "x2iedn.xlarge": {"price": 0.83}})
    world.request(4, CPU=4)
    world.run_for(60)
    assert world.alive() == ["m5.xlarge"] * 2 + ["x2iedn.xlarge"] * 2
    assert "m5.4xlarge" not in {each["InstanceType"] for each in ec2.sent("RunInstances")}
    failures = "\n".join(world.log("launch-failed"))
    assert "quota holds back standard on-demand instances" in failures
    assert "no stock" not in failures


@pytest.mark.parametrize("lag", [0, 20])
def test_a_crash_between_the_launch_and_its_record_buys_nothing_twice(account, ec2, lag):
    def kill():
        raise Killed

    ec2.listing_lag = lag
    ec2.after["RunInstances"].append(kill)
    world = Ec2World(account, SMALL)
    world.request(1, CPU=4)
    with pytest.raises(Killed):
        world.tick()
    world.restart()
    world.run_for(60)
    assert list(world.loop.state.fleet.nodes) == [each.id for each in ec2.alive()]
    assert world.alive() == ["m5.xlarge"]
    # It is replayed only where looking by tag finds nothing.
    assert len(ec2.sent("RunInstances")) == (2 if lag else 1)


def test_a_lost_reply_and_a_slow_listing_buy_nothing_twice(account, ec2):
    ec2.listing_lag = 200
    ec2.after["RunInstances"].append(lose_reply)
    world = Ec2World(account, SMALL, interval=20)
    world.request(2, CPU=4)
    world.run_for(400)
    assert (world.alive(), world.log("lost")) == (["m5.xlarge"] * 2, [])


def test_an_instance_that_cannot_be_listed_and_never_joins_counts_and_is_ended_on_time(account, ec2):
    ec2.after["RunInstances"].append(lambda: ec2.refuse("DescribeInstances", "InternalError", times=20))
    world = Ec2World(account, SMALL, engine=NobodyJoins(), max_workers=1, interval=30)
    world.request(2, CPU=4)
    began = account.clock.now()
    world.run_to(began + 590)
    assert (world.alive(), len(ec2.sent("RunInstances"))) == (["m5.xlarge"], 1)
    world.run_to(began + 630)
    assert world.alive() == []


def test_a_stopped_instance_is_terminated_and_replaced(account, ec2):
    world = Ec2World(account, SMALL, settle_time=0)
    world.request(1, CPU=4)
    world.run_for(10)
    (stopped,) = ec2.alive()
    stopped.stop()
    world.run_for(80)
    assert [each.state for each in (stopped, *ec2.alive())] == ["terminated", "running"]


def test_a_spot_warning_buys_the_replacement_at_once_and_leaves_other_clusters_theirs(account, ec2):
    sqs, events = boto3.client("sqs", REGION), boto3.client("events", REGION)
    url = sqs.create_queue(QueueName="warnings")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    events.put_rule(Name="spot", EventPattern=json.dumps({"source": ["aws.ec2"]}))
    events.put_targets(Rule="spot", Targets=[{"Id": "queue", "Arn": arn}])

    def waiting():
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        return [int(sqs.get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"][key]) for key in names]

    def tick_until(condition):
        wait_for(lambda: (world.loop.tick(), condition())[1], 20)

    world = Ec2World(account, {"m5.xlarge": {"price": 0.07, "market": "spot"}}, {"interruption_queue": "warnings"})
    world.request(1, CPU=4)
    world.run_for(10)
    (warned,) = ec2.alive()
    sqs.send_message(QueueUrl=url, MessageBody="not JSON")
    for instance_id in [*(f"i-{number:017x}" for number in range(11)), warned.id]:
        detail = json.dumps({"instance-id": instance_id, "instance-action": "terminate"})
        events.put_events(
            Entries=[{"Source": "aws.ec2", "DetailType": "EC2 Spot Instance Interruption Warning", "Detail": detail}]
        )
    tick_until(lambda: len(ec2.alive()) == 2)
    (replacement,) = (each for each in ec2.alive() if each is not warned)
    assert replacement.placement.zone != warned.placement.zone
    tick_until(lambda: sum(waiting()) == 12)
    wait_for(lambda: waiting() == [12, 0], 10)
    account.sleep(700)
    tick_until(lambda: (ec2.alive(), sum(waiting())) == ([replacement], 1))
    wait_for(lambda: "sqs" not in [thread.name for thread in threading.enumerate()], 15)


def test_an_unannounced_spot_loss_is_replaced_and_not_held_against_the_type(account, ec2):
    world = Ec2World(account, {"m5.xlarge": {"price": 0.07, "market": "spot"}})
    world.request(1, CPU=4)
    world.run_for(10)
    ec2.end(ec2.alive()[0].id, "Server.SpotInstanceTermination")
    world.run_for(5)
    assert (world.alive(), world.log("backoff")) == (["m5.xlarge"], [])
