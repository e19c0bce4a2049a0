"""Launching, listing and terminating, against EC2's faults."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.provider import (
    Misconfigured,
    NoStock,
    Phase,
    QuotaExceeded,
    Rejected,
    TokenSpent,
    TooLarge,
)
from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.aws.rate_limits import Pacer
from tests.providers.contract import ProviderContract, alive
from tests.support.ec2 import lose_reply
from tests.support.ec2_account import aws_config


class TestAws(ProviderContract):
    @pytest.fixture
    def new_provider(self, account):
        def new(cluster="ours"):
            config = aws_config(cluster_name=cluster)
            provider = account.provider_for(config)
            provider.resolve(config)
            return provider

        return new

    @pytest.fixture
    def kind(self, account):
        return account.start()["m5.xlarge"]


@pytest.fixture
def started(account):
    account.start()
    return account


def counts(ec2):
    return [(each["MinCount"], each["MaxCount"]) for each in ec2.sent("RunInstances")]


def test_an_order_takes_what_stock_there_is(started, ec2):
    assert len(started.launch(2)) == 2
    ec2.stock = lambda *_: 5
    assert len(started.launch(10)) == 3
    assert counts(ec2) == [(1, 2), (1, 10), (7, 7)]


def test_an_order_is_completed_where_only_the_minimum_is_filled_and_its_replay_adds_nothing(started, ec2):
    ec2.fills_only_min_count = True
    order = started.order(4)
    ec2.after["RunInstances"].extend([lambda: None, lose_reply])
    with pytest.raises(AutoscalerError) as caught:
        started.provider.launch(order)
    assert not isinstance(caught.value, Rejected)
    assert {each.id for each in started.provider.launch(order)} == {each.id for each in ec2.alive()}
    assert counts(ec2) == [(1, 4), (3, 3)] * 2
    assert [each.token for each in started.provider.list()] == [order.token] * 4


def test_an_order_that_launched_some_is_never_called_rejected(started, ec2):
    ec2.fills_only_min_count = True
    ec2.before["RunInstances"].append(lambda: None)
    ec2.refuse("RunInstances", "AuthFailure")
    with pytest.raises(AutoscalerError) as caught:
        started.launch(3)
    assert not isinstance(caught.value, Rejected)


def test_each_refusal_names_its_remedy_and_is_sent_once(started, ec2):
    for code, remedy, scope in [
        ("InsufficientInstanceCapacity", NoStock, "offering"),
        ("InsufficientVolumeCapacity", NoStock, "offering"),
        ("UnfulfillableCapacity", NoStock, "offering"),
        ("Unsupported", NoStock, "offering"),
        ("ReservationCapacityExceeded", NoStock, "offering"),
        ("SpotMaxPriceTooLow", NoStock, "offering"),
        ("InsufficientFreeAddressesInSubnet", NoStock, "subnet"),
        ("VcpuLimitExceeded", QuotaExceeded, "group"),
        ("InstanceLimitExceeded", QuotaExceeded, "group"),
        ("MaxSpotInstanceCountExceeded", QuotaExceeded, "group"),
        ("VolumeLimitExceeded", QuotaExceeded, "all"),
        ("ResourceCountExceeded", TooLarge, None),
        ("RequestResourceCountExceeded", TooLarge, None),
        ("UnauthorizedOperation", Misconfigured, "type"),
        ("AuthFailure", Misconfigured, "all"),
        ("PendingVerification", Misconfigured, "all"),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", Misconfigured, "market"),
        ("InvalidAMIID.NotFound", Misconfigured, "type"),
        ("InvalidUserData.Malformed", Misconfigured, "type"),
    ]:
        ec2.calls.clear()
        ec2.refuse("RunInstances", code)
        with pytest.raises(remedy, match=code) as caught:
            started.launch()
        assert (getattr(caught.value, "scope", None), len(ec2.sent("RunInstances"))) == (scope, 1), code


def test_an_unknown_outcome_is_neither_resent_nor_called_rejected(started, ec2):
    codes = ("InternalError", "ServiceUnavailable", "Unavailable", "IdempotentParameterMismatch")
    for code in codes:
        ec2.refuse("RunInstances", code)
    ec2.after["RunInstances"].append(lose_reply)
    for _ in range(len(codes) + 1):
        with pytest.raises(AutoscalerError) as caught:
            started.launch()
        assert not isinstance(caught.value, Rejected)
    assert len(ec2.sent("RunInstances")) == len(codes) + 1


def test_throttling_and_a_fresh_profile_are_retried_with_the_same_request(started, ec2):
    ec2.refuse("RunInstances", "RequestLimitExceeded", times=2)
    ec2.refuse(
        "RunInstances", "InvalidParameterValue", message="Value (x) is invalid. Invalid IAM Instance Profile name"
    )
    assert len(started.launch()) == 1
    assert ec2.sent("RunInstances") == ec2.sent("RunInstances")[:1] * 4


def test_a_token_whose_instances_have_ended_is_spent(started):
    order = started.order()
    started.provider.terminate([each.id for each in started.provider.launch(order)])
    with pytest.raises(TokenSpent):
        started.provider.launch(order)


def test_launches_are_paced_so_that_none_is_throttled(started, ec2, monkeypatch):
    began = started.clock.now()
    for _ in range(9):
        started.launch()
    assert (ec2.throttled, started.clock.now() - began) == (0, pytest.approx(2, abs=0.01))
    monkeypatch.setattr(Pacer, "wait", lambda *_: None)
    started.launch()
    assert ec2.throttled > 0


def test_instances_are_paced_too_but_not_those_that_were_refused(started, ec2):
    began = started.clock.now()
    ec2.stock = lambda *_: 0
    for _ in range(3):
        with pytest.raises(NoStock):
            started.launch(500)
    assert started.clock.now() == began
    pacer = Pacer(started.clock, started.sleep)
    for _ in range(3):
        pacer.wait("RunInstances", 500)
    assert started.clock.now() - began == pytest.approx(250)


def test_a_listing_is_whole_or_fails(started, ec2):
    launched = {started.launch()[0] for _ in range(3)}
    ec2.page_size = 1
    ec2.refuse("DescribeInstances", "RequestLimitExceeded")
    assert set(alive(started.provider)) == launched
    ec2.before["DescribeInstances"].append(lambda: None)
    ec2.refuse("DescribeInstances", "Unavailable", times=5)
    with pytest.raises(AutoscalerError, match="DescribeInstances: Unavailable"):
        started.provider.list()


def test_a_listing_tells_how_each_instance_ended(started, ec2):
    stopped, reclaimed, failed = started.launch(3)
    started.client.stop_instances(InstanceIds=[stopped])
    ec2.end(reclaimed, "Server.SpotInstanceTermination")
    ec2.end(failed, "Client.VolumeLimitExceeded")
    listed = {each.id: each for each in started.provider.list()}
    assert [(listed[key].phase, listed[key].reclaimed) for key in (stopped, reclaimed, failed)] == [
        (Phase.BROKEN, False),
        (Phase.ENDED, True),
        (Phase.ENDED, False),
    ]
    assert "Client.VolumeLimitExceeded" in listed[failed].detail


def test_ids_that_are_unknown_or_protected_spare_no_other(started):
    protected, *others = started.launch(4)
    started.client.modify_instance_attribute(InstanceId=protected, DisableApiTermination={"Value": True})
    with pytest.raises(AutoscalerError, match=f"^{protected} could not be terminated: .*OperationNotPermitted"):
        started.provider.terminate([protected, "i-0123456789abcdef0", *others])
    assert set(alive(started.provider)) == {protected}


def test_an_instance_too_young_to_be_known_is_not_taken_for_gone(started, ec2):
    ec2.listing_lag = 60
    with pytest.raises(AutoscalerError, match="NotFound"):
        started.provider.terminate(started.launch())
    ec2.listing_lag = 2
    started.provider.terminate(started.launch())
    assert len(ec2.alive()) == 1


def test_terminating_goes_in_batches_and_an_outage_does_not_split_them(started, ec2):
    ec2.refuse("TerminateInstances", "AuthFailure", times=3)
    with pytest.raises(AutoscalerError, match="1000 more"):
        started.provider.terminate([f"i-{number:017x}" for number in range(1001)])
    assert [len(each["InstanceIds"]) for each in ec2.sent("TerminateInstances")] == [500, 500, 1]


def test_a_stored_order_is_replayed_as_it_was_after_an_edit_and_a_restart(started, ec2):
    order = started.order(2)
    first = started.provider.launch(order)
    started.start(provider={"tags": {"team": "new"}, "node_config": {"EbsOptimized": True}})
    assert [each.id for each in started.provider.launch(replace(order))] == [each.id for each in first]
    assert len(ec2.alive()) == 2
