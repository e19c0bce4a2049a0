"""What is refused or warned of without asking AWS."""

import random
import subprocess
import sys

import pytest

from autoscaler.model.errors import BadInput
from autoscaler.service.offline import resolve_types
from tests.support.ec2_account import aws_config, written_config

SPOT = {"MarketType": "spot"}


def tagged(**tags):
    pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
    return {"TagSpecifications": [{"ResourceType": "instance", "Tags": pairs}]}


@pytest.mark.parametrize(
    ("node_config", "message"),
    [
        ({"ImageID": "ami-1"}, r"node_config.ImageID: .*\(did you mean ImageId\?\)"),
        ({"ImageId": "ubuntu"}, "ImageId: expected ami-"),
        ({"BlockDeviceMappings": [{"Ebs": {"VolumeSize": "big"}}]}, r"Mappings\[0\].Ebs.VolumeSize: expected a whole"),
        ({"BlockDeviceMappings": [{"Ebs": {"VolumeType": "gp33"}}]}, r"did you mean gp3\?"),
        ({"IamInstanceProfile": "nodes"}, "IamInstanceProfile: expected a mapping"),
        ({"EbsOptimized": "maybe"}, "expected true or false"),
        ({"MaxCount": 5}, "MaxCount: is set for each launch"),
        ({"ClientToken": "x"}, "ClientToken: is set for each launch"),
        ({"DisableApiTermination": True}, "DisableApiTermination: would keep"),
        ({"InstanceMarketOptions": {"SpotOptions": {"SpotInstanceType": "persistent"}}}, "expected one-time"),
        ({"SubnetId": "subnet-1", "SubnetIds": ["subnet-2"]}, "both SubnetIds and SubnetId"),
        ({"UserData": "IyEvYmluL2Jhc2g="}, "UserData: .*not base64"),
        ({"UserData": "#cloud-config\n#" + random.Random(0).randbytes(15_000).hex()}, "over EC2's limit of 16,384"),
        (tagged(**{"autoscaler:cluster": "theirs"}), "is reserved"),
        (tagged(**{"AWS:x": "y"}), "is reserved"),
        (tagged(**{"k" * 128: "y"}), "1 to 127 characters"),
        (tagged(key="v" * 257), "limit of 256"),
        (tagged(**{f"k{number}": "" for number in range(45)}), "has 45 instance tags"),
        ({**tagged(**{"a b": ""}), "MetadataOptions": {"InstanceMetadataTags": "enabled"}}, "no slash or space"),
    ],
)
def test_a_wrong_node_config_is_refused_by_name(node_config, message):
    with pytest.raises(BadInput, match=message):
        aws_config({"m5.large": {"node_config": node_config}})
    with pytest.raises(BadInput, match=message):
        aws_config(provider={"node_config": node_config})


@pytest.mark.parametrize(
    ("name", "entry", "message"),
    [
        ("m5.large", {"market": "on-demand", "node_config": {"InstanceMarketOptions": SPOT}}, "market: is on-demand"),
        ("m5.large", {"subnets": ["a"], "node_config": {"SubnetIds": ["b"]}}, "subnets: node_config names subnets"),
        ("m5.large", {"match": {"CPU": 2}}, "is one type"),
        ("m5.*", {"price": 1}, "price: cannot be set on an entry that stands for many"),
        ("m5.*", {"min_workers": 1}, "min_workers: cannot be set"),
        ("m5.*", {"prepaid": 1}, "prepaid: cannot be set"),
        ("m5.*", {"resources": {"CPU": 1}}, "resources.CPU: cannot be set"),
        ("m[56].*", {}, "expected a pattern"),
        ("any", {"match": {"CPUs": 2}}, r"match.CPUs: unknown key \(did you mean CPU\?\)"),
        ("any", {"match": {"CPU": [8, 2]}}, "the minimum, 8, is over the maximum, 2"),
        ("any", {"match": {"CPU": {"from": 2}}}, "expected an amount"),
        ("any", {"match": {"memory": {"min": 16}}}, "did you mean 16GiB"),
        ("any", {"match": {"architecture": "sparc"}}, "expected x86_64, arm64"),
    ],
)
def test_an_entry_that_contradicts_itself_is_refused(name, entry, message):
    with pytest.raises(BadInput, match=message):
        aws_config({name: entry})


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ({"region": "us-east-1a"}, "region: expected a region"),
        ({"endpoint_url": "localhost:5000"}, "endpoint_url: expected a URL"),
        ({"availability_zones": ["eu-west-1a"]}, "expected zones of us-east-1"),
        ({"security_groups": ["default"]}, "names go under security_group_names"),
        ({"run_as": "two words"}, "run_as: expected a user name"),
        ({"tags": {"autoscaler:owner": "me"}}, "is reserved"),
    ],
)
def test_a_wrong_setting_is_refused(provider, message):
    with pytest.raises(BadInput, match=message):
        aws_config(provider=provider)


def test_a_types_subnets_do_not_silently_give_way_to_inherited_interfaces():
    provider = {"node_config": {"NetworkInterfaces": [{"SubnetId": "subnet-1"}]}}
    with pytest.raises(BadInput, match="inherits NetworkInterfaces in subnet-1"):
        aws_config({"m5.large": {"node_config": {"SubnetIds": ["subnet-2"]}}}, provider)


def test_run_needs_a_limit_and_real_type_names():
    assert aws_config().obstacles == aws_config(max_workers=None, max_hourly_cost=5).obstacles == ()
    assert "max_workers or max_hourly_cost" in aws_config(max_workers=None).obstacles[0]
    assert "small: is not the name of an EC2 type" in aws_config({"small": {}}).obstacles[0]


def test_a_type_that_is_never_launched_stops_nothing():
    config = aws_config({"head": {"max_workers": 0, "node_config": {"DisableApiTermination": True}}})
    assert (config.obstacles, resolve_types(config).warnings) == ((), ())


def test_only_an_edit_that_changes_the_nodes_is_drift():
    def fingerprint(**provider):
        entry = {"node_config": {"KeyName": "own"}}
        return resolve_types(aws_config({"m5.large": entry}, provider)).types[0].fingerprint

    cosmetic = [{"subnets": ["subnet-1"]}, {"interruption_queue": "q"}, {"key_name": "overridden"}, {"run_as": "root"}]
    real = [{"instance_profile": "p"}, {"run_as": "ubuntu"}, {"node_config": {"ImageId": "ami-1"}}, {"tags": {"a": 1}}]
    assert {fingerprint(**each) for each in cosmetic} == {fingerprint()}
    assert len({fingerprint(**each) for each in [{}, *real]}) == 1 + len(real)


def test_a_config_is_checked_without_boto3_or_a_socket():
    program = f"""
import sys
sys.addaudithook(lambda event, _: event == "socket.connect" and sys.exit("opened a socket"))
from autoscaler.service.offline import resolve_types
from autoscaler.service.plugins import read_config
resolve_types(read_config({written_config({"m5.*": {}, "c5.large": {"node_config": {"KeyName": "k"}}})!r}))
assert "boto3" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_type_has_its_region_while_aws_does_not_answer_so_that_the_cluster_stays_there():
    assert aws_config(provider={"region": "us-west-2"}).types[0].region == "us-west-2"
