"""How many nodes of each type the account has paid for already."""

import logging
from datetime import UTC, datetime

import pytest

A, B = "us-east-1a", "us-east-1b"
IN_A = {"availability_zones": A}


def entry(max_workers=None, **node_config):
    return {"price": 1, "max_workers": max_workers, "node_config": {"InstanceType": "m5.large", **node_config}}


def reserved(types):
    return {name: kind.reserved for name, kind in types.items() if kind.reserved}


def test_it_counts_what_is_free_and_what_its_own_nodes_use(account, ec2):
    fingerprint = account.start({"one": entry()})["one"].fingerprint
    for zone, count in ((A, 4), (A, 1), (B, 2)):
        ec2.reserve("m5.large", zone, count)
    assert reserved(account.resolve()) == {"one": {A: 5, B: 2}}
    account.start({"one": entry()}, IN_A, cluster_name="theirs")
    account.launch(2)
    assert reserved(account.start({"one": entry()}, IN_A)) == {"one": {A: 3}}
    ids = account.launch(4)
    assert reserved(account.resolve()) == {"one": {A: 3}}
    account.provider.terminate(ids)
    assert (reserved(account.resolve()), account.types["one"].fingerprint) == ({"one": {A: 3}}, fingerprint)


def test_two_entries_of_one_type_count_no_place_twice(account, ec2):
    ec2.reserve("m5.large", A, 6)
    assert reserved(account.start({"one": entry(5), "two": entry()}, IN_A)) == {"one": {A: 5}, "two": {A: 1}}
    account.launch(4, "two")
    assert reserved(account.resolve()) == {"one": {A: 2}, "two": {A: 4}}
    ec2.capacity_reservations[0]["AvailableInstanceCount"] = 6  # as read before the launch
    assert reserved(account.resolve()) == {"one": {A: 2}, "two": {A: 4}}


def test_a_reservation_that_a_launch_would_not_fill_for_free_does_not_count(account, ec2):
    for fields in (
        {"State": "pending"},
        {"InstanceMatchCriteria": "targeted"},
        {"InstancePlatform": "Windows"},
        {"Tenancy": "dedicated"},
        {"OwnerId": "999999999999"},
        {"ReservationType": "capacity-block"},
        {"OutpostArn": "arn:aws:outposts:us-east-1:1:outpost/op-1"},
        {"PlacementGroupArn": "arn:aws:ec2:us-east-1:1:placement-group/near"},
        {"InstanceType": "m5.xlarge"},
    ):
        ec2.reserve("m5.large", A, 1, **fields)
    written = {
        "plain": entry(),
        "alone": entry(Placement={"Tenancy": "dedicated"}),
        "near": entry(Placement={"GroupName": "near"}),
    }
    assert reserved(account.start(written)) == {"alone": {A: 1}, "near": {A: 1}}


def test_a_type_that_opts_out_has_none(account, ec2):
    ec2.reserve("m5.large", A, 3)
    none = {"CapacityReservationSpecification": {"CapacityReservationPreference": "none"}}
    account.client.create_launch_template(LaunchTemplateName="apart", LaunchTemplateData=none)
    written = {
        "none": entry(**none),
        "template": entry(LaunchTemplate={"LaunchTemplateName": "apart"}),
        "target": entry(CapacityReservationSpecification={"CapacityReservationTarget": {"CapacityReservationId": "x"}}),
        "spot": {**entry(), "market": "spot"},
        "unused": entry(0),
        "both": {**entry(), "market": "both"},
    }
    assert reserved(account.start(written)) == {"both": {A: 3}}


@pytest.mark.parametrize(
    ("action", "code"), [("DescribeCapacityReservations", "UnauthorizedOperation"), ("DescribeInstances", "Blocked")]
)
def test_a_failure_is_noted_once_and_keeps_what_was_known_until_it_ends(account, ec2, caplog, action, code):
    caplog.set_level(logging.INFO, "autoscaler")
    ec2.reserve("m5.large", A, 3)
    ec2.reserve("m5.large", B, 1, EndDate=datetime.fromtimestamp(account.clock.now() + 3000, UTC))
    account.start({"one": entry()})
    ec2.refuse(action, code, times=2)
    assert reserved(account.resolve()) == reserved(account.resolve()) == {"one": {A: 3, B: 1}}
    assert len(ec2.before[action]) == 1
    account.sleep(4000)
    assert (reserved(account.resolve()), account.warnings) == ({"one": {A: 3}}, "")
    assert caplog.text.count("capacity reservations cannot be read") == 1
    ec2.capacity_reservations.clear()
    account.sleep(4000)
    assert reserved(account.resolve()) == {}
