"""What EC2 receives."""

import base64
import json
import random

import boto3
import pytest

from autoscaler.control.ports.provider import Misconfigured
from autoscaler.model.catalogue import Market
from autoscaler.model.errors import BadInput
from tests.support.ec2 import REGION
from tests.support.ec2_account import tags_in, user_data_of

SECRET = "hunter2 it's $ecret"


def test_a_plain_launch_is_tagged_needs_imdsv2_and_ends_with_its_system(account):
    request = account.request({})
    assert (request["InstanceType"], request["ImageId"]) == ("m5.xlarge", account.image())
    assert request["MetadataOptions"] == {"HttpTokens": "required", "HttpPutResponseHopLimit": 2}
    assert request["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert "InstanceMarketOptions" not in request
    assert tags_in(request) == tags_in(request, "volume")
    assert tags_in(request) == {
        "Name": "ours-m5.xlarge",
        "autoscaler:cluster": "ours",
        "autoscaler:owner": "owner-1",
        "autoscaler:token": request["ClientToken"],
        "autoscaler:type": "m5.xlarge",
        "autoscaler:fingerprint": account.types["m5.xlarge"].fingerprint,
    }


def test_a_types_parameters_merge_over_the_providers(account):
    boto3.client("iam").create_instance_profile(InstanceProfileName="nodes")
    provider = {
        "instance_profile": "nodes",
        "key_name": "shared",
        "tags": {"team": "ml", "cost": 7},
        "node_config": {"MetadataOptions": {"HttpPutResponseHopLimit": 1}, "EbsOptimized": True},
    }
    own_tags = [{"Key": "Name", "Value": "mine"}, {"Key": "team", "Value": "infra"}]
    node_config = {
        "KeyName": "own",
        "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": "100"}}],
        "TagSpecifications": [{"ResourceType": "instance", "Tags": own_tags}],
    }
    request = account.request({"node_config": node_config}, provider)
    assert (request["KeyName"], request["EbsOptimized"], request["IamInstanceProfile"]) == (
        "own",
        True,
        {"Name": "nodes"},
    )
    assert request["MetadataOptions"] == {"HttpTokens": "required", "HttpPutResponseHopLimit": 1}
    assert request["BlockDeviceMappings"][0]["Ebs"] == {"VolumeSize": 100}
    assert (
        tags_in(request).items() >= {"Name": "mine", "team": "infra", "cost": "7", "autoscaler:cluster": "ours"}.items()
    )


def test_rays_spot_options_are_honoured_and_left_off_on_demand(account):
    node_config = {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": {"MaxPrice": 0.1}}}
    assert account.request({}, {"node_config": node_config})["InstanceMarketOptions"] == {
        "MarketType": "spot",
        "SpotOptions": {"MaxPrice": "0.1", "SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"},
    }
    assert [each.market for each in account.provider.list()] == [Market.SPOT]
    assert "InstanceMarketOptions" not in account.request(
        {"market": "both", "spot_price": 9, "node_config": node_config}
    )


def test_subnets_and_named_groups_go_where_ec2_takes_them(account):
    vpc, subnets = account.subnets("b", "a")
    group = account.client.create_security_group(GroupName="workers", Description="x", VpcId=vpc)["GroupId"]
    provider = {"security_group_names": ["workers"]}
    request = account.request({"node_config": {"SubnetIds": subnets}}, provider)
    assert (request["SubnetId"], request["SecurityGroupIds"]) == (subnets[0], [group])
    request = account.request({"subnets": subnets[1], "node_config": {"NetworkInterfaces": [{}]}}, provider)
    assert request["NetworkInterfaces"] == [{"DeviceIndex": 0, "SubnetId": subnets[1], "Groups": [group]}]
    assert not request.keys() & {"SubnetId", "SecurityGroupIds", "SecurityGroups"}
    with pytest.raises(BadInput, match="no security group named workers"):
        account.start(provider=provider)


def test_a_launch_template_is_pinned_and_nothing_of_it_is_lost(account, ec2):
    data = {
        "InstanceType": "m6g.large",
        "ImageId": account.image("arm64"),
        "UserData": base64.b64encode(b"#!/bin/sh\necho from the template").decode(),
        "InstanceMarketOptions": {"MarketType": "spot"},
        "TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": "from", "Value": "template"}]}],
    }
    made = account.client.create_launch_template(LaunchTemplateName="base", LaunchTemplateData=data)["LaunchTemplate"]
    kind = account.start({"worker": {"node_config": {"LaunchTemplate": {"LaunchTemplateName": "base"}}}})["worker"]
    (instance,), request = account.launch(), ec2.sent("RunInstances")[0]
    assert (kind.resources.plain()["CPU"], kind.markets) == (2, (Market.SPOT,))
    assert request["LaunchTemplate"] == {"LaunchTemplateId": made["LaunchTemplateId"], "Version": "1"}
    assert (request["ImageId"], tags_in(request)["from"]) == (data["ImageId"], "template")
    assert "echo from the template" in user_data_of(account.client, instance)
    with pytest.raises(BadInput, match="no such launch template"):
        account.start({"worker": {"node_config": {"LaunchTemplate": {"LaunchTemplateName": "other"}}}})


def test_the_default_image_suits_the_architecture_and_the_accelerator(account, monkeypatch):
    def image_of(name):
        return account.order(name=name).request["ImageId"]

    types = {"m6g.large": {}, "g5.xlarge": {}, "m5.large": {"node_config": {"ImageId": "latest_dlami"}}}
    account.start(types)
    assert [image_of(name) for name in types] == [account.image("arm64"), account.image(), account.image()]
    assert "g5.xlarge: SSM has no /aws/service/deeplearning/" in account.warnings
    # moto has no Deep Learning images, and nobody may write under /aws/.
    monkeypatch.setattr("autoscaler.providers.aws.images._NVIDIA", "/nvidia/{architecture}/{system}")
    for system, image in (("amazon-linux-2023", "ami-00000001"), ("ubuntu-24.04", "ami-00000002")):
        boto3.client("ssm", REGION).put_parameter(Name=f"/nvidia/x86_64/{system}", Value=image, Type="String")
    account.start(types)
    assert [image_of("g5.xlarge"), image_of("m5.large")] == ["ami-00000001", "ami-00000002"]


def test_a_newer_image_behind_a_parameter_is_used_and_is_no_drift(account):
    seen = []
    for image in ("ami-00000001", "ami-00000002"):
        boto3.client("ssm", REGION).put_parameter(Name="/team/image", Value=image, Type="String", Overwrite=True)
        account.sleep(900)
        account.resolve() if seen else account.start(provider={"node_config": {"ImageId": "resolve:ssm:/team/image"}})
        assert account.order().request["ImageId"] == image
        seen.append(account.types["m5.xlarge"].fingerprint)
    assert seen[0] == seen[1]


def test_secrets_are_in_a_secure_string_before_the_launch_and_nowhere_else(account, ec2):
    account.start(secrets={"TOKEN": SECRET})
    assert "needs an instance_profile" in account.warnings
    order = account.order(join_script="join")
    ssm, stored = boto3.client("ssm", REGION), []
    read = {"Name": "/autoscaler/ours/secrets", "WithDecryption": True}
    ec2.before["RunInstances"].append(lambda: stored.append(ssm.get_parameter(**read)["Parameter"]))
    (instance,) = account.provider.launch(order)
    assert (stored[0]["Type"], "hunter2" in stored[0]["Value"]) == ("SecureString", True)
    described = account.client.describe_instances(InstanceIds=[instance.id])
    assert "hunter2" not in json.dumps(order.request) + user_data_of(account.client, instance.id) + str(described)


def test_nothing_is_launched_if_the_secrets_cannot_be_stored(account, ec2):
    for provider, secret in (({"secret_parameter": "/aws/reserved"}, SECRET), ({}, SECRET * 1000)):
        account.start(provider=provider, secrets={"TOKEN": secret})
        with pytest.raises(Misconfigured, match=r"(?i)ssm") as caught:
            account.launch()
        assert "hunter2" not in str(caught.value)
    assert ec2.alive() == []


def test_a_join_script_that_overfills_the_user_data_is_refused(account):
    account.start()
    with pytest.raises(BadInput, match="16 KB"):
        account.order(join_script=random.Random(0).randbytes(15_000).hex())
