"""The lease in SSM, and what `down` and a restart make of the account as it is."""

import uuid
from dataclasses import replace

import pytest
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT

from autoscaler.control.ports.provider import Lease, Misconfigured
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.providers.aws.account.permissions import policy
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.errors import NO_ANSWER, AwsError
from autoscaler.providers.aws.lease import SsmLease
from autoscaler.service.shutdown import Shutdown
from tests.support.aws_setup import aws_fixture, client, without  # noqa: F401
from tests.support.ec2_account import Ec2World, aws_config
from tests.support.iam import RELEASED_POLICY, scope_of

TWO = {"m5.xlarge": {"price": 0.192, "min_workers": 2}}


def after(lease):
    return replace(lease, holder=uuid.uuid4().hex, serial=lease.serial + 1, epoch="e")


@pytest.fixture
def lease(aws, account):
    aws.iam.operator = policy("head", scope_of("ours"))
    return SsmLease(aws.api, "ours", account.clock)


@pytest.fixture
def released(aws):
    aws.iam.operator = aws.operator = RELEASED_POLICY(ACCOUNT, "ours", "nodes", "queue")


def tick_for(world, seconds):
    for _ in range(int(seconds / 5)):
        world.account.sleep(5)
        world.loop.tick()


def down(account, sleep=None):
    Shutdown(aws_config(TWO), account.folder / "elsewhere", account.clock, sleep or account.sleep).carry_out()


def test_of_two_writers_one_wins_however_late_the_other_is(lease, aws):
    history = [lease.read()]
    for _ in range(5):
        history.append(after(history[-1]))
        assert lease.replace(*history[-2:])
        assert not any(lease.replace(old, after(old)) for old in history[:-1])
        assert lease.read() == history[-1]
    assert lease.replace(history[-1], last := after(history[-1])) and len(aws.state()) == 2
    lease.remove()
    assert (lease.replace(last, after(last)), lease.read(), aws.state()) == (False, Lease(), {})


def test_a_write_whose_reply_was_lost_counts(lease, aws):
    def lose_the_first(operation, parameters, send):
        aws.around = lambda operation, parameters, send: send()
        send()
        raise AwsError(operation, NO_ANSWER, "timed out")

    aws.around = lose_the_first
    assert lease.replace(Lease(), new := after(Lease())) and lease.read() == new


def test_two_loops_that_start_at_zero_buy_one_fleet_and_down_stops_both(lease, account, aws):
    worlds = [Ec2World(account, TWO), Ec2World(account, TWO)]

    def run(ticks):
        for _ in range(ticks):
            account.sleep(5)
            for world in worlds:
                world.loop.tick()

    run(4)
    assert len(account.ec2.alive()) == 2 and [bool(each.loop.health_problems()) for each in worlds] == [False, True]
    aws.iam.operator = policy("operator", scope_of("ours"))
    down(account, lambda seconds: run(3) if seconds > 10 else None)
    run(2)
    assert ([each.loop.state.is_revoked for each in worlds], account.ec2.alive()) == ([True, True], [])
    assert aws.state() == {}


def test_with_the_released_permissions_the_loop_runs_and_says_what_to_grant(lease, account, released):
    with pytest.raises(Misconfigured, match=r"allow ssm:GetParametersByPath.* /autoscaler/ours/lease/\*"):
        lease.read()
    world = Ec2World(account, TWO)
    tick_for(world, 30)
    assert (len(account.ec2.alive()), world.loop.health_problems()) == (2, [])


def test_with_no_lease_down_fails_if_a_loop_that_it_cannot_reach_buys_again(account, released):
    world = Ec2World(account, TWO)
    tick_for(world, 30)
    with pytest.raises(AutoscalerError, match="a loop that this command cannot reach has launched"):
        down(account, lambda seconds: tick_for(world, seconds) if seconds > 10 else None)
    assert account.ec2.alive() == []


def test_a_deleted_subnet_takes_out_only_the_types_that_have_no_other(account):
    _, (kept, deleted) = account.subnets("a", "b")
    types = {
        "m5.large": {"subnets": [deleted]},
        "r5.*": {"subnets": [deleted]},
        "c5.large": {"subnets": [kept, deleted]},
    }
    account.client.delete_subnet(SubnetId=deleted)
    config = aws_config(types)
    resolved = account.provider_for(config).resolve(config)
    assert [(kind.name, [each.subnet for each in kind.offerings]) for kind in resolved.types] == [("c5.large", [kept])]
    assert {"m5.large", "r5.large"} < resolved.unusable.keys()
    assert all(f"has no subnet {deleted}" in why for why in resolved.unusable.values())
    with pytest.raises(BadInput, match="EC2 has no type m5"):
        account.start({"m5.lagre": {}, "c5.large": {}})


def test_a_loop_with_a_way_to_ec2_alone_runs_as_it_always_has(account, monkeypatch):
    def only_ec2(api, service, action, *more, send=Api._send):
        if service != "ec2":
            raise AwsError(action, NO_ANSWER, "Connect timeout")
        return send(api, service, action, *more)

    types = {"m5.xlarge": TWO["m5.xlarge"] | {"node_config": {"ImageId": account.image()}}}
    monkeypatch.setattr(Api, "_send", only_ec2)
    monkeypatch.setattr("autoscaler.providers.aws.api._ATTEMPTS", 1)
    world = Ec2World(account, types)
    tick_for(world, 30)
    assert (len(account.ec2.alive()), world.loop.health_problems()) == (2, [])
    down(account)
    assert account.ec2.alive() == []


def test_a_loop_that_was_dead_during_down_drops_its_requests(lease, account, aws):
    world = Ec2World(account, {"m5.xlarge": {"price": 0.192}})
    world.request(1, CPU=1)
    tick_for(world, 20)
    aws.iam.operator = policy("operator", scope_of("ours"))
    down(account)
    world.restart()
    tick_for(world, 20)
    assert (world.loop.requests.all(), account.ec2.alive()) == ({}, [])


def test_down_fails_if_it_may_read_anothers_lease_and_not_revoke_it(lease, account, aws):
    tick_for(Ec2World(account, {"m5.xlarge": {"price": 0.192}}), 10)
    aws.iam.operator = aws.operator = without(policy("operator", scope_of("ours")), "ssm:PutParameter")
    with pytest.raises(AutoscalerError, match="the lease could not be revoked: allow ssm"):
        down(account)


def test_a_loop_that_has_held_the_lease_does_not_do_without_it_when_ssm_is_unreachable(account, monkeypatch):
    def no_way_to_ssm(api, service, action, *more, send=Api._send):
        if action == "GetParametersByPath":
            raise AwsError(action, NO_ANSWER, "Connect timeout")
        return send(api, service, action, *more)

    world = Ec2World(account, {"m5.xlarge": {"price": 0.192}})
    tick_for(world, 10)
    monkeypatch.setattr(Api, "_send", no_way_to_ssm)
    monkeypatch.setattr("autoscaler.providers.aws.api._ATTEMPTS", 1)
    world.restart()
    world.request(1, CPU=1)
    tick_for(world, 20)
    assert account.ec2.alive() == [] and "lease cannot be kept" in "".join(world.loop.health_problems())
