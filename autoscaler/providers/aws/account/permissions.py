"""The one table from which every IAM policy comes.

`operator` runs up, down, logs, trial and validate --online. `head` is the loop, wherever it runs. `node` is a worker.
"""

import itertools
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Any, Literal

from autoscaler.providers.aws.account.names import key_prefix
from autoscaler.providers.aws.account.scope import Scope
from autoscaler.providers.aws.tags import CLUSTER

__all__ = ["TABLE", "Principal", "Row", "Scope", "Topic", "key_prefix", "manual_policy", "policy", "rendered"]

Principal = Literal["operator", "head", "node"]
Topic = Literal[
    "instances", "secret", "objects", "notices", "group", "key", "roles", "bucket", "queue", "spot", "record"
]


@dataclass(frozen=True)
class Row:
    """Actions and resources are separated by spaces. `Scope.values` has the {fields}."""

    principal: Principal
    topic: Topic
    reason: str
    actions: str
    resources: str
    condition: tuple[str, str, str] | None = None
    """Operator, key and values."""
    element: Literal["Resource", "NotResource"] = "Resource"


_HAS_TAG = ("StringEquals", f"aws:ResourceTag/{CLUSTER}", "{cluster}")
_GETS_TAG = ("StringEquals", f"aws:RequestTag/{CLUSTER}", "{cluster}")
_TO_EC2 = ("StringEquals", "iam:PassedToService", "{ec2_service}")
_IN_PREFIX = ("StringLike", "s3:prefix", "{prefix}*")
_KEYS = "{s3}:{used_bucket}/{prefix}"
_SPOT_ROLE = "{iam}:role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot"

# The operator also has every row of the head.
# fmt: off
TABLE: tuple[Row, ...] = (
    Row("node", "secret", "read the engine's secrets", "ssm:GetParameter", "{secret}"),
    Row("node", "objects", "fetch files, set-up and secrets", "s3:GetObject",
        f"{_KEYS}files/* {_KEYS}synced/* {_KEYS}scripts/* {_KEYS}secrets"),
    Row("node", "objects", "leave its log and its state", "s3:PutObject", f"{_KEYS}logs/* {_KEYS}nodes/*"),

    Row("head", "instances", "list instances, and look up types, networks, images, prices and reservations",
        "ec2:DescribeInstances ec2:DescribeInstanceTypes ec2:DescribeInstanceTypeOfferings ec2:DescribeSubnets "
        "ec2:DescribeSecurityGroups ec2:DescribeRouteTables ec2:DescribeImages ec2:DescribeLaunchTemplateVersions "
        "ec2:DescribeSpotPriceHistory ec2:DescribeCapacityReservations pricing:GetProducts", "*"),
    Row("head", "instances", "launch instances that carry the cluster's tag", "ec2:RunInstances",
        "{ec2}:instance/*", _GETS_TAG),
    # A launch is checked against each thing that it refers to, and always against the new instance too.
    Row("head", "instances", "use what a launch refers to, such as an image or a subnet", "ec2:RunInstances",
        "arn:{partition}:ec2:*:*:instance/*", element="NotResource"),
    Row("head", "instances", "tag at launch, and never later", "ec2:CreateTags", "*",
        ("StringEquals", "ec2:CreateAction", "RunInstances")),
    Row("head", "instances", "end the cluster's instances, and read why one did not boot",
        "ec2:TerminateInstances ec2:GetConsoleOutput", "{ec2}:instance/*", _HAS_TAG),
    Row("head", "instances", "give nodes their role", "iam:PassRole", "{node_role}", _TO_EC2),
    Row("head", "instances", "look up images", "ssm:GetParameter",
        "arn:{partition}:ssm:{region}::parameter/aws/service/* {image_parameter}"),
    Row("head", "instances", "hold the lease, by which one loop alone acts",
        "ssm:GetParametersByPath ssm:PutParameter ssm:DeleteParameters", "{lease} {lease}/*"),
    Row("head", "record", "read what `up` made", "ssm:GetParameter", "{record}"),
    Row("head", "secret", "keep the engine's secrets", "ssm:GetParameter ssm:PutParameter ssm:DeleteParameter",
        "{secret}"),
    Row("head", "objects", "list the cluster's keys", "s3:ListBucket", "{s3}:{used_bucket}", _IN_PREFIX),
    Row("head", "objects", "send files and read logs", "s3:GetObject s3:PutObject s3:DeleteObject", f"{_KEYS}*"),
    Row("head", "objects", "see that the bucket is the cluster's", "s3:GetBucketTagging", "{s3}:{bucket}"),
    Row("head", "notices", "take spot warnings",
        "sqs:GetQueueUrl sqs:GetQueueAttributes sqs:ReceiveMessage sqs:DeleteMessage sqs:ChangeMessageVisibility",
        "{used_queue}"),

    Row("operator", "instances", "start a head that was stopped", "ec2:StartInstances", "{ec2}:instance/*", _HAS_TAG),
    Row("operator", "instances", "give the head its role", "iam:PassRole", "{head_role}", _TO_EC2),
    Row("operator", "instances", "see whether a subnet has a way out", "ec2:DescribeVpcEndpoints", "*"),
    Row("operator", "group", "find security groups", "ec2:DescribeSecurityGroups", "*"),
    Row("operator", "group", "make a group that carries the cluster's tag", "ec2:CreateSecurityGroup",
        "{ec2}:security-group/*", _GETS_TAG),
    Row("operator", "group", "make it in a VPC, which may be shared", "ec2:CreateSecurityGroup",
        "arn:{partition}:ec2:{region}:*:vpc/*"),
    Row("operator", "group", "tag it as it is made", "ec2:CreateTags", "*",
        ("StringEquals", "ec2:CreateAction", "CreateSecurityGroup")),
    Row("operator", "group", "set its rules, and remove it",
        "ec2:AuthorizeSecurityGroupIngress ec2:RevokeSecurityGroupIngress ec2:DeleteSecurityGroup",
        "{ec2}:security-group/*", _HAS_TAG),
    Row("operator", "key", "find key pairs", "ec2:DescribeKeyPairs", "*"),
    Row("operator", "key", "import and remove the cluster's key pair, and tag it",
        "ec2:ImportKeyPair ec2:DeleteKeyPair ec2:CreateTags", "{ec2}:key-pair/{key_pair}"),
    Row("operator", "roles", "make and remove the two roles",
        "iam:GetRole iam:CreateRole iam:TagRole iam:DeleteRole iam:GetRolePolicy iam:PutRolePolicy "
        "iam:ListRolePolicies iam:DeleteRolePolicy iam:ListAttachedRolePolicies iam:DetachRolePolicy",
        "{iam}:role/{head} {iam}:role/{node}"),
    Row("operator", "roles", "make and remove their instance profiles",
        "iam:GetInstanceProfile iam:CreateInstanceProfile iam:TagInstanceProfile iam:DeleteInstanceProfile "
        "iam:AddRoleToInstanceProfile iam:RemoveRoleFromInstanceProfile",
        "{iam}:instance-profile/{head} {iam}:instance-profile/{node}"),
    Row("operator", "roles", "put each role in its profile", "iam:PassRole", "{iam}:role/{head} {iam}:role/{node}",
        _TO_EC2),
    Row("operator", "roles", "find the role of a profile that the file names", "iam:GetInstanceProfile",
        "{iam}:instance-profile/{named_profile} {iam}:instance-profile/*/{named_profile}"),
    Row("operator", "bucket", "make and remove the bucket",
        "s3:CreateBucket s3:DeleteBucket s3:ListBucket s3:GetBucketTagging s3:PutBucketTagging s3:GetBucketPolicy "
        "s3:PutBucketPolicy s3:DeleteBucketPolicy s3:GetBucketPublicAccessBlock s3:PutBucketPublicAccessBlock "
        "s3:GetLifecycleConfiguration s3:PutLifecycleConfiguration", "{s3}:{bucket}"),
    Row("operator", "bucket", "find the cluster's keys in every bucket that it has used", "s3:ListBucket",
        "{s3}:{used_bucket} {s3}:{former_bucket}", _IN_PREFIX),
    Row("operator", "bucket", "remove those keys", "s3:DeleteObject",
        f"{_KEYS}* {{s3}}:{{bucket}}/{{prefix}}* {{s3}}:{{former_bucket}}/{{prefix}}*"),
    Row("operator", "queue", "make and remove the queue",
        "sqs:GetQueueUrl sqs:GetQueueAttributes sqs:SetQueueAttributes sqs:CreateQueue sqs:TagQueue "
        "sqs:ListQueueTags sqs:DeleteQueue", "{sqs}:{queue}"),
    Row("operator", "queue", "make and remove the rule that writes to it",
        "events:DescribeRule events:PutRule events:TagResource events:ListTagsForResource events:DeleteRule "
        "events:ListTargetsByRule events:PutTargets events:RemoveTargets", "{events}:rule/{queue}"),
    # IAM checks a role that does not exist under its name alone.
    Row("operator", "spot", "see whether EC2 has its role for spot", "iam:GetRole",
        f"{_SPOT_ROLE} {{iam}}:role/AWSServiceRoleForEC2Spot"),
    Row("operator", "spot", "make that role", "iam:CreateServiceLinkedRole", _SPOT_ROLE,
        ("StringEquals", "iam:AWSServiceName", "spot.amazonaws.com")),
    Row("operator", "record", "keep the record of what was made",
        "ssm:GetParameter ssm:PutParameter ssm:DeleteParameter ssm:AddTagsToResource ssm:ListTagsForResource",
        "{record}"),
)
# fmt: on


def rows(principal: Principal) -> list[Row]:
    return [row for row in TABLE if row.principal == principal or (principal, row.principal) == ("operator", "head")]


def policy(principal: Principal, scope: Scope, topics: Collection[Topic] | None = None) -> dict[str, Any]:
    """The whole policy, or its part for some topics."""
    return document(statements(principal, scope, topics))


def statements(principal: Principal, scope: Scope, topics: Collection[Topic] | None = None) -> list[dict[str, Any]]:
    """Rows with the same resources and condition share a statement, since IAM limits a policy's size."""
    values = scope.values()
    actions: dict[tuple[str, tuple[str, ...], tuple[str, str, str] | None], list[str]] = {}
    for row in rows(principal):
        if (topics is None or row.topic in topics) and (resources := _filled(row.resources, values)):
            actions.setdefault((row.element, tuple(resources), row.condition), []).extend(row.actions.split())
    found = []
    for (element, targets, condition), allowed in actions.items():
        statement: dict[str, Any] = {"Effect": "Allow", "Action": _short(allowed), element: _short(targets)}
        if condition:
            operator, key, wanted = condition
            statement["Condition"] = {operator: {key: _short(_filled(wanted, values))}}
        found.append(statement)
    return found


def document(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": list(parts)}


def rendered(written: Mapping[str, Any]) -> str:
    """JSON to paste, with a statement on each line."""
    lines = ",\n".join(f"  {json.dumps(statement)}" for statement in written["Statement"])
    return f'{{"Version": "{written["Version"]}", "Statement": [\n{lines}\n]}}'


def manual_policy(principal: Principal) -> str:
    return rendered(policy(principal, Scope.placeholders()))


def _filled(templates: str, values: Mapping[str, tuple[str, ...]]) -> list[str]:
    filled = []
    for template in templates.split():
        keys = [key for _, key, _, _ in Formatter().parse(template) if key]
        for chosen in itertools.product(*(values[key] for key in keys)):
            filled.append(template.format_map(dict(zip(keys, chosen, strict=True))))
    return filled


def _short(items: Iterable[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(items))
    return distinct[0] if len(distinct) == 1 else distinct
