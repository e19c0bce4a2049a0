"""What a user who lacks a permission is told, and that granting it is enough."""

from dataclasses import asdict

import pytest

from autoscaler.providers.aws.account import Denied, read_record
from autoscaler.providers.aws.account.permissions import policy
from tests.support.aws_setup import (
    ACCOUNT,
    CLUSTER,
    NAMES,
    aws_fixture,  # noqa: F401
    client,
    joined,
    policy_in,
    without,
)
from tests.support.iam import RELEASED_POLICY, scope_of
from tests.support.iam_policies import listed

OPERATOR = policy("operator", scope_of(CLUSTER))
NOTHING = {"Version": "2012-10-17", "Statement": []}


def lacking(action):
    """Unlike a Deny, this can be mended by a grant."""
    kept = [{**each, "Action": [*set(listed(each["Action"])) - {action}]} for each in OPERATOR["Statement"]]
    return {**OPERATOR, "Statement": kept}


def advice_from(run):
    try:
        return "\n".join(run().warnings)
    except Denied as denial:
        return str(denial)


def actions_in(document):
    return {action for each in document["Statement"] for action in listed(each["Action"])}


@pytest.mark.parametrize(
    "action",
    [
        *("iam:GetRole", "iam:PassRole", "iam:CreateServiceLinkedRole", "ec2:CreateTags", "ec2:DescribeKeyPairs"),
        *("s3:PutBucketPolicy", "sqs:TagQueue", "events:PutTargets", "ssm:AddTagsToResource"),
    ],
)
def test_one_grant_is_enough_for_up(aws, action):
    aws.operator = lacking(action)
    aws.operator = joined(aws.operator, policy_in(advice_from(aws.up)))
    plan = aws.up()
    assert plan.warnings == [] and all(asdict(plan.record()).values())


@pytest.mark.parametrize("action", ["sqs:ListQueueTags", "iam:GetRole", "s3:DeleteObject", "ssm:DeleteParameter"])
def test_one_grant_is_enough_for_removal(aws, action):
    aws.up()
    client("s3").put_object(Bucket=NAMES.bucket, Key="autoscaler/demo/logs/i-1", Body=b"x")
    aws.operator = lacking(action)
    aws.operator = joined(aws.operator, policy_in(advice_from(aws.down)))
    aws.down()
    assert aws.state() == {}


def test_a_queue_that_sqs_hides_is_not_taken_for_removed(aws):
    aws.up()
    aws.operator = without(OPERATOR, "sqs:*")
    with pytest.raises(Denied, match="sqs:DeleteQueue"):
        aws.down()


@pytest.mark.parametrize("granted", [NOTHING, RELEASED_POLICY(ACCOUNT, CLUSTER, "nodes", "queue")])
def test_the_administrator_is_asked_once_and_before_anything_is_made(aws, granted):
    aws.operator = granted
    with pytest.raises(Denied, match=r"Or name what exists already: .*provider\.instance_profile") as denial:
        aws.plan()
    aws.operator = joined(granted, policy_in(str(denial.value)))
    assert aws.changes == [] and aws.up().warnings == []
    # `up` goes on to send files and to launch the head.
    assert actions_in(policy_in(str(denial.value))) == actions_in(OPERATOR)


def test_a_policy_that_is_too_long_for_iam_is_printed_as_two(aws):
    aws.operator = NOTHING
    advice = advice_from(lambda: aws.up("x" * 63))
    aws.operator = policy_in(advice)
    assert "these policies" in advice and aws.up("x" * 63).warnings == []


def test_the_administrator_is_not_asked_for_what_the_file_names(aws):
    aws.operator = NOTHING
    needs = {"security_group": False, "public_key": None, "needs_node_profile": False, "has_head": False, "spot": False}
    asked = actions_in(policy_in(advice_from(lambda: aws.up(needs=needs, interruption_queue="theirs"))))
    assert not asked & {"iam:CreateRole", "ec2:CreateSecurityGroup", "ec2:ImportKeyPair", "sqs:CreateQueue"}


def test_a_denial_after_a_warning_asks_for_both(aws):
    aws.operator = without(OPERATOR, "iam:CreateServiceLinkedRole", "ec2:ImportKeyPair")
    assert actions_in(policy_in(advice_from(aws.up))) >= {"iam:CreateServiceLinkedRole", "ec2:ImportKeyPair"}


def test_a_denied_bucket_asks_for_its_keys_too(aws):
    aws.operator = without(OPERATOR, "s3:*")
    advice = advice_from(aws.up)
    assert "provider.bucket" in advice and actions_in(policy_in(advice)) >= {"s3:CreateBucket", "s3:PutObject"}


def test_a_cluster_can_do_without_the_queue_and_the_spot_role(aws):
    aws.operator = without(OPERATOR, "sqs:*", "events:*", "iam:CreateServiceLinkedRole")
    plan = aws.up()
    assert len(plan.warnings) == 2 and read_record(aws.api, CLUSTER).queue == ""
    assert "leave the queue and rule for spot warnings unchecked" in aws.down()[0]
    assert aws.state() == {}


def test_a_user_who_may_read_less_takes_nothing_from_a_running_cluster(aws):
    needs = {
        "head_profile": aws.profile("heads"),
        "node_profiles": (aws.profile("nodes"),),
        "needs_node_profile": False,
    }
    aws.up(needs=needs)
    before, whole = aws.state(), aws.iam.operator
    for denied in (["iam:GetInstanceProfile"], ["sqs:*", "events:*"], ["sqs:GetQueueUrl", "sqs:CreateQueue"]):
        aws.operator = without(whole, *denied)
        aws.up(needs=needs)
        assert aws.state() == before, denied


def test_a_profile_that_cannot_be_read_stops_the_making_of_the_heads_role(aws):
    needs = {"node_profiles": (aws.profile("nodes"),)}
    aws.operator = OPERATOR
    aws.operator = joined(OPERATOR, policy_in(advice_from(lambda: aws.up(needs=needs))))
    aws.up(needs=needs)
    assert "role/site/nodes-role" in aws.state()["role", NAMES.head]


def test_the_released_policy_reads_no_record_and_removal_says_what_it_left(aws):
    aws.operator = RELEASED_POLICY(ACCOUNT, CLUSTER, "nodes", "queue")
    assert all(said.startswith("leave ") for said in aws.down())
    assert (read_record(aws.api, CLUSTER), aws.changes) == (None, [])
