import pytest

from autoscaler.model.errors import AutoscalerError, BadInput
from tests.support.ec2 import moto_server
from tests.support.ec2_account import aws_config


def diagnose(account, types=None, provider=None):
    config = aws_config(types, provider)
    return account.provider_for(config).diagnose(config)


def test_a_sound_config_has_no_problem_and_nothing_is_changed(account, ec2):
    account.start()
    account.launch()
    assert diagnose(account, {"m5.large": {"market": "both"}, "m6g.*": {}}) == []
    assert [each.get("DryRun") for each in ec2.sent("RunInstances")[1:] + ec2.sent("TerminateInstances")] == [True] * 4
    assert len(ec2.alive()) == 1


def test_every_problem_is_listed_at_once(account, ec2):
    vpc, (in_e,) = account.subnets("e")
    group = account.client.create_security_group(GroupName="far", Description="x", VpcId=vpc)["GroupId"]
    types = {
        "r5.large": {},
        "m5.xlage": {},
        "m5.large": {"subnets": ["subnet-00000000"], "node_config": {"ImageId": "ami-00000000"}},
        "m6g.large": {"node_config": {"ImageId": account.image("x86_64")}},
        "g5.xlarge": {"subnets": [in_e]},
        "c5.large": {"node_config": {"SecurityGroupIds": [group, "sg-00000000"]}},
        "c5.xlarge": {"node_config": {"IamInstanceProfile": {"Name": "absent"}}},
    }
    ec2.refuse("RunInstances", "UnauthorizedOperation", message="No. Encoded authorization failure message: abc")
    problems = "\n".join(diagnose(account, types, {"interruption_queue": "absent"})) + "\n"
    for expected in (
        "r5.large: RunInstances: UnauthorizedOperation: No.\n",
        "did you mean m5.xlarge?",
        "m5.large: us-east-1 has no subnet subnet-00000000",
        "m5.large.node_config.ImageId: ami-00000000 is not an available image",
        "is for x86_64, but m6g.large is arm64",
        "g5.xlarge is not offered in us-east-1e",
        f"security group {group} is in {vpc}",
        "there is no security group sg-00000000",
        "c5.xlarge: RunInstances: NoSuchEntity",
        "GetQueueUrl",
    ):
        assert expected in problems


def test_a_wrong_shared_subnet_is_told_once_and_hides_nothing(account):
    provider = {"subnets": ["subnet-00000000"], "security_groups": ["sg-00000000"]}
    problems = "\n".join(diagnose(account, {"m5.large": {}, "c5.*": {}}, provider))
    assert (problems.count("has no subnet"), "provider.subnets" in problems) == (1, True)
    assert "there is no security group sg-00000000" in problems


def test_bad_credentials_are_told_once(account, ec2):
    ec2.refuse("DescribeInstances", "AuthFailure")
    (problem,) = diagnose(account)
    assert "AuthFailure" in problem


def test_an_unknown_profile_or_no_region_is_bad_input(account, monkeypatch):
    with pytest.raises(BadInput, match="absent"):
        account.start(provider={"profile": "absent"})
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.delenv("AWS_REGION", raising=False)
    with pytest.raises(BadInput, match=r"provider\.region is needed"):
        account.start(provider={"region": None})


def test_with_an_endpoint_not_even_a_role_is_assumed_elsewhere(account, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        "[profile keys]\naws_access_key_id=a\naws_secret_access_key=b\n"
        "[profile role]\nsource_profile=keys\nrole_arn=arn:aws:iam::123456789012:role/r\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with moto_server() as emulator, moto_server() as elsewhere:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", elsewhere)
        with pytest.raises(AutoscalerError, match="credentials must not need AWS itself"):
            account.start(provider={"profile": "role", "endpoint_url": emulator})
        assert account.start(provider={"profile": "role", "endpoint_url": elsewhere})
