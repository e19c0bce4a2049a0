"""What is made in an account, what is reused, and what is left alone."""

import json
import re
from dataclasses import asdict

import pytest

from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.providers.aws.account import Record, read_record
from autoscaler.providers.aws.account.names import Names
from autoscaler.providers.aws.events import HEALTH, REBALANCE, WARNING
from tests.support.aws_setup import (
    ACCOUNT,
    CLUSTER,
    KEY,
    NAMES,
    OTHER_KEY,
    SPOT_ROLE,
    Setup,
    aws_fixture,  # noqa: F401
    client,
)
from tests.support.ec2 import REGION
from tests.support.iam_policies import Access, is_allowed

SSH, WITHIN = ("tcp", 22, "0.0.0.0/0"), ("-1", None, "itself")
RECORD, PREFIX = "/autoscaler/demo/resources", "autoscaler/demo/"
NOTHING = {"security_group": False, "public_key": None, "needs_node_profile": False, "has_head": False, "spot": False}
WEB = {"IpProtocol": "tcp", "FromPort": 80, "ToPort": 80, "IpRanges": [{"CidrIp": "10.1.2.3/8"}]}


def put(bucket, *keys):
    for key in keys:
        client("s3").put_object(Bucket=bucket, Key=key, Body=b"x")


def keys_in(bucket):
    return [each["Key"] for each in client("s3").list_objects_v2(Bucket=bucket).get("Contents", ())]


def group(aws, name, *rules):
    made = client("ec2").create_security_group(GroupName=name, Description="theirs", VpcId=aws.vpc)["GroupId"]
    for rule in rules:
        client("ec2").authorize_security_group_ingress(GroupId=made, IpPermissions=[rule(made)])
    return made


def ray_up(aws, home):
    """Leaves what Ray's launcher does, and gives its group's id and its private key."""
    made = group(
        aws,
        "ray-autoscaler-demo",
        lambda own: {"IpProtocol": "-1", "FromPort": -1, "ToPort": -1, "UserIdGroupPairs": [{"GroupId": own}]},
        lambda _: {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]},
    )
    # The first pair is a colleague's, whose private key is not here.
    for name in (f"ray-autoscaler_{REGION}", f"ray-autoscaler_1_{REGION}"):
        client("ec2").import_key_pair(KeyName=name, PublicKeyMaterial=OTHER_KEY)
    (home / ".ssh").mkdir()
    (private := home / ".ssh" / f"{name}.pem").touch()
    aws.profile("ray-autoscaler-v1")
    return made, private


def test_an_empty_account_gets_all_of_it_once_and_ends_empty(aws):
    assert aws.plan().steps and aws.account().removal() == [] and aws.changes == []
    plan = aws.up()
    assert sorted(aws.state()) == [
        ("bucket", NAMES.bucket),
        ("group", NAMES.group),
        ("key", NAMES.key_pair),
        ("parameter", RECORD),
        ("profile", NAMES.head),
        ("profile", NAMES.node),
        ("queue", NAMES.queue),
        ("role", NAMES.head),
        ("role", NAMES.node),
        ("rule", NAMES.queue),
    ]
    assert all(asdict(plan.record()).values()) and read_record(aws.api, CLUSTER) == plan.record()
    assert (plan.warnings, plan.reused, aws.slept) == ([], [], 0)

    again = aws.plan()
    assert (again.steps, again.warnings, again.record(), len(again.reused)) == ([], [], plan.record(), 7)

    put(NAMES.bucket, f"{PREFIX}logs/i-1", f"{PREFIX}files/a b")
    aws.down()
    assert (aws.state(), aws.down(), read_record(aws.api, CLUSTER)) == ({}, [], None)
    assert client("iam").get_role(RoleName=SPOT_ROLE)


def test_a_file_that_names_everything_gets_only_a_record(aws):
    client("s3").create_bucket(Bucket="theirs")
    put("theirs", "data", "autoscaler/demo2/files/a")
    before, named = aws.state(), {"bucket": "theirs", "interruption_queue": "theirs"}
    plan = aws.up(needs=NOTHING, ssh_from=["10.0.0.0/8"], **named)
    assert (aws.changes, plan.record()) == (["ssm:PutParameter"], Record())
    assert plan.warnings == ["provider.ssh_from has no effect, since the file names its own groups"]
    put("theirs", f"{PREFIX}logs/i-1")
    aws.down(**named)
    assert aws.state() == before


def test_keys_are_removed_from_a_bucket_that_the_file_no_longer_names(aws):
    client("s3").create_bucket(Bucket="former")
    aws.up(needs=NOTHING, bucket="former")
    put("former", "data", f"{PREFIX}logs/i-1")
    aws.up(needs=NOTHING)
    aws.down()
    assert (list(aws.state()), keys_in("former")) == ([("bucket", "former")], ["data"])


@pytest.mark.parametrize("key", ["results.csv", "autoscaler/demo2/logs/i-1"])
def test_our_bucket_stays_if_it_has_other_keys(aws, key):
    aws.up()
    put(NAMES.bucket, key, f"{PREFIX}logs/i-1")
    assert any("stays" in step for step in aws.down()) and keys_in(NAMES.bucket) == [key]


def test_an_empty_bucket_that_the_file_names_is_not_taken_for_a_half_made_one(aws):
    client("s3").create_bucket(Bucket=NAMES.bucket)
    before = aws.state()
    aws.up(bucket=NAMES.bucket)
    aws.down(bucket=NAMES.bucket)
    assert aws.state() == before


def test_the_bucket_is_private_and_keeps_files(aws):
    aws.up()
    s3, bucket = client("s3"), {"Bucket": NAMES.bucket}
    assert list(s3.get_public_access_block(**bucket)["PublicAccessBlockConfiguration"].values()) == [True] * 4
    expiring = [rule["Filter"]["Prefix"] for rule in s3.get_bucket_lifecycle_configuration(**bucket)["Rules"]]
    assert expiring and not any(f"{PREFIX}files/a".startswith(each) for each in expiring)
    policy = json.loads(s3.get_bucket_policy(**bucket)["Policy"])
    for is_secure in (True, False):
        context = {"aws:SecureTransport": str(is_secure).lower()}
        access = Access("s3:GetObject", f"arn:aws:s3:::{NAMES.bucket}/{PREFIX}a", context)
        assert is_allowed(access, "operator", [aws.iam.operator], policy) is is_secure
    aws.changes.clear()
    aws.up()
    assert aws.changes == []


def test_what_was_changed_by_hand_is_put_right(aws):
    aws.up()
    before = aws.state()
    client("iam").delete_role_policy(RoleName=NAMES.node, PolicyName="autoscaler")
    client("iam").remove_role_from_instance_profile(InstanceProfileName=NAMES.head, RoleName=NAMES.head)
    client("s3").delete_public_access_block(Bucket=NAMES.bucket)
    client("s3").delete_bucket_policy(Bucket=NAMES.bucket)
    client("s3").delete_bucket_lifecycle(Bucket=NAMES.bucket)
    client("events").disable_rule(Name=NAMES.queue)
    client("sqs").set_queue_attributes(QueueUrl=NAMES.queue, Attributes={"Policy": '{"Statement": []}'})
    aws.up()
    assert aws.state() == before


def test_a_role_is_removed_with_the_policies_that_the_user_added(aws):
    aws.up()
    text = json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]})
    client("iam").put_role_policy(RoleName=NAMES.node, PolicyName="jobs", PolicyDocument=text)
    managed = client("iam").create_policy(PolicyName="jobs", PolicyDocument=text)["Policy"]["Arn"]
    client("iam").attach_role_policy(RoleName=NAMES.node, PolicyArn=managed)
    assert aws.plan().steps == []
    aws.down()
    assert aws.state() == {} and client("iam").get_policy(PolicyArn=managed)


def test_what_ray_made_is_used_and_never_changed(aws, tmp_path):
    rays_group, private = ray_up(aws, tmp_path)
    before = aws.state()
    plan = aws.up(needs={"head_profile": "ray-autoscaler-v1"}, ssh_from=["10.0.0.0/8"], ingress=[WEB])
    assert (plan.record().security_groups, plan.record().key_name) == ((rays_group,), private.stem)
    assert aws.account().ray_key_pair() == (private.stem, private)
    assert "allows SSH from 0.0.0.0/0, beyond provider.ssh_from" in plan.warnings[0]
    assert "no rule for tcp 80 from 10.0.0.0/8" in plan.warnings[1]
    assert aws.state().items() >= before.items() and not [each for each in aws.changes if each.startswith("ec2:")]
    assert aws.plan().warnings == []
    aws.down()
    assert aws.state() == before


def test_a_later_ray_up_does_not_move_a_cluster(aws, tmp_path):
    aws.up()
    ray_up(aws, tmp_path)
    assert (aws.plan().steps, aws.account().ray_key_pair()) == ([], None)


def test_rays_key_is_not_offered_for_a_file_that_names_another(aws, tmp_path):
    _, private = ray_up(aws, tmp_path)
    assert aws.account(key_name="mine").ray_key_pair() is None
    assert aws.account(ssh_private_key="~/mine.pem").ray_key_pair() is None
    assert aws.account(key_name=private.stem).ray_key_pair() == (private.stem, private)


STRANGERS = {
    "security group": lambda aws: group(aws, NAMES.group),
    "key pair": lambda _: client("ec2").import_key_pair(KeyName=NAMES.key_pair, PublicKeyMaterial=OTHER_KEY),
    "role": lambda _: client("iam").create_role(RoleName=NAMES.node, AssumeRolePolicyDocument="{}"),
    "instance profile": lambda _: client("iam").create_instance_profile(InstanceProfileName=NAMES.head),
    "bucket": lambda _: (client("s3").create_bucket(Bucket=NAMES.bucket), put(NAMES.bucket, f"{PREFIX}a")),
    "queue": lambda _: client("sqs").create_queue(QueueName=NAMES.queue, tags={"autoscaler:cluster": "other"}),
    "EventBridge rule": lambda _: client("events").put_rule(Name=NAMES.queue, ScheduleExpression="rate(1 day)"),
    "SSM parameter": lambda _: client("ssm").put_parameter(Name=RECORD, Value="theirs", Type="String"),
}


@pytest.mark.parametrize("kind", STRANGERS)
def test_a_strangers_thing_with_our_name_is_left_alone(aws, kind):
    early = aws.plan()
    STRANGERS[kind](aws)
    before, refusal = aws.state(), f"^{kind} .* is not this cluster's"
    with pytest.raises(AutoscalerError, match=refusal):
        aws.plan()
    # It may also appear while the user reads the plan.
    with pytest.raises(AutoscalerError, match=refusal):
        for step in early.steps:
            step.run()
    aws.down()
    assert aws.state() == before


def test_only_ssh_is_open_and_ssh_from_narrows_it(aws):
    aws.up()
    assert aws.rules() == [WITHIN, SSH]
    narrow = {"ssh_from": ["203.0.113.7", "2001:db8::/32"], "ingress": [WEB]}
    assert "revoke SSH from 0.0.0.0/0" in aws.up(**narrow).steps[0].description
    assert aws.rules() == [
        WITHIN,
        ("tcp", 22, "2001:db8::/32"),
        ("tcp", 22, "203.0.113.7/32"),
        ("tcp", 80, "10.0.0.0/8"),
    ]
    assert aws.plan(**narrow).steps == []
    aws.up(ssh_from=[])
    assert aws.rules() == [WITHIN]


def test_a_group_that_the_file_names_is_made_if_missing_and_only_then_removed(aws):
    group(aws, "Theirs")
    before, needs = aws.state(), {"security_group": False, "group_names": ("Theirs", "new")}
    assert aws.up(needs=needs).record().security_groups == ()
    assert (aws.rules("new"), aws.rules("Theirs"), aws.plan(needs=needs).steps) == ([WITHIN, SSH], [], [])
    aws.down()
    assert aws.state() == before


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({**WEB, "FromPorts": 1}, "unknown key .*FromPort"),
        ({**WEB, "IpProtocol": "web"}, "expected an IpProtocol"),
        ({**WEB, "ToPort": 79}, "the lower one first"),
        ({**WEB, "ToPort": "80"}, "as numbers"),
        ({**WEB, "IpRanges": []}, "expected a source"),
        ({**WEB, "IpRanges": ["10.0.0.0/8"]}, "as a list such as"),
        ({**WEB, "IpRanges": [{"CidrIp": "::/0"}]}, "not a range of addresses"),
    ],
)
def test_a_bad_rule_is_refused_before_any_call(aws, rule, message):
    with pytest.raises(BadInput, match=rf"provider.ingress\[0\]: .*{message}"):
        aws.plan(ingress=[rule])
    assert aws.iam.allowed == []


def test_what_the_file_names_must_exist(aws):
    client("iam").create_instance_profile(InstanceProfileName="bare")
    for needs, settings, message in (
        ({}, {"bucket": "absent"}, "absent, which does not exist"),
        ({"head_profile": "absent"}, {}, "absent, which this account does not have"),
        ({"node_profiles": ("bare",)}, {}, "bare, which has no role"),
        ({"public_key": "-----BEGIN OPENSSH PRIVATE KEY-----"}, {}, "expected a public key"),
    ):
        with pytest.raises(BadInput, match=message):
            aws.plan(needs=needs, **settings)


def test_another_key_replaces_the_pair_and_another_comment_does_not(aws):
    aws.up()
    assert aws.plan(needs={"public_key": KEY.replace("laptop", "desk")}).steps == []
    assert "holds another key" in aws.up(needs={"public_key": OTHER_KEY}).warnings[0]
    assert OTHER_KEY.split()[1] in aws.state()["key", NAMES.key_pair]


def test_a_spot_warning_reaches_the_head(aws):
    url = aws.up().record().queue
    attributes = client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    # moto delivers without reading the queue's policy.
    own = client("events").describe_rule(Name=NAMES.queue)["Arn"]
    for rule, expected in ((own, True), (f"{own}2", False)):
        sending = Access("sqs:SendMessage", attributes["QueueArn"], {"aws:SourceArn": rule})
        assert is_allowed(sending, "events.amazonaws.com", [], json.loads(attributes["Policy"])) is expected
    for kind in ("EC2 Spot Instance Interruption Warning", "EC2 Instance State-change Notification"):
        event = {"Source": "aws.ec2", "DetailType": kind, "Detail": '{"instance-id": "i-1"}'}
        client("events").put_events(Entries=[event])
    with aws.iam.acting_as(NAMES.head):
        (message,) = aws.api.call("sqs", "ReceiveMessage", {"QueueUrl": url, "MaxNumberOfMessages": 10})["Messages"]
        entries = [{"Id": "0", "ReceiptHandle": message["ReceiptHandle"]}]
        aws.api.call("sqs", "DeleteMessageBatch", {"QueueUrl": url, "Entries": entries})
    assert "Interruption Warning" in message["Body"]


ODD_NAMES = ["demo", "Demo", "DEMO", "de_mo", "de.mo", "de-mo", "de--mo", "demo-", "_", "1.2.3.4", "x" * 63, "x" * 62]


@pytest.mark.parametrize("region", [REGION, "ap-southeast-2"])
def test_names_are_valid_and_never_shared(region):
    every = [Names.of(cluster, ACCOUNT, region) for cluster in ODD_NAMES]
    for field, pattern in {
        "bucket": r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]",
        "head": r"[\w+=,.@-]{1,64}",
        "node": r"[\w+=,.@-]{1,64}",
        "queue": r"[\w-]{1,64}",
        "group": r"[\w.+-]{1,255}",
    }.items():
        names = [getattr(each, field) for each in every]
        assert all(re.fullmatch(pattern, name) for name in names)
        assert len({name.lower() for name in names}) == len(names)


def test_clusters_with_like_names_do_not_touch_each_other(aws):
    aws.up()
    before = aws.state()
    for cluster in ("Demo", "_." * 31):
        assert aws.up(cluster).reused == [f"service-linked role {SPOT_ROLE}"]
        assert aws.plan(cluster).steps == []
        aws.down(cluster)
        assert aws.state() == before


def test_a_region_other_than_the_first(aws):
    other = Setup("eu-west-1", aws.iam)
    bucket = other.up().record().bucket
    assert client("s3").get_bucket_location(Bucket=bucket)["LocationConstraint"] == "eu-west-1"
    other.down()
    assert other.state() == {}


@pytest.mark.parametrize("text", ["{", "[]", '{"security_groups": "sg-1"}'])
def test_a_damaged_record_is_reported_and_written_again(aws, text):
    record = aws.up(needs=NOTHING).record()
    client("ssm").put_parameter(Name=RECORD, Value=text, Overwrite=True)
    with pytest.raises(AutoscalerError, match="run `up` again"):
        read_record(aws.api, CLUSTER)
    aws.up(needs=NOTHING)
    assert read_record(aws.api, CLUSTER) == record


@pytest.mark.parametrize("command", ["up", "run"])
def test_a_rule_for_spot_warnings_alone_is_brought_up_to_date(aws, account, command):
    url, kinds = aws.up().record().queue, {WARNING: "aws.ec2", REBALANCE: "aws.ec2", HEALTH: "aws.health"}
    former = {"source": ["aws.ec2"], "detail-type": [WARNING]}
    client("events").put_rule(Name=NAMES.queue, EventPattern=json.dumps(former))
    if command == "up":
        aws.up()
    else:
        account.start(cluster_name=CLUSTER)
        account.provider.before_launching(lambda *_: None)
    events = [{"Source": source, "DetailType": kind, "Detail": "{}"} for kind, source in kinds.items()]
    client("events").put_events(Entries=events)
    messages = client("sqs").receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]
    assert {json.loads(each["Body"])["detail-type"] for each in messages} == kinds.keys()
