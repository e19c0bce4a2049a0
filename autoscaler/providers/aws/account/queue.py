"""The queue for spot warnings, advice and maintenance, and the EventBridge rule that writes to it."""

from functools import partial

from autoscaler.providers.aws.account.calls import Calls
from autoscaler.providers.aws.account.documents import NamedRoles, compact, grants, is_same
from autoscaler.providers.aws.account.permissions import document
from autoscaler.providers.aws.account.plan import Plan, Step
from autoscaler.providers.aws.account.scope import Scope
from autoscaler.providers.aws.api import Json
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.events import PATTERN
from autoscaler.providers.aws.tags import as_mapping

_TARGET = "queue"
_RETENTION = "300"  # seconds; the rule cannot tell clusters apart, and nobody takes the warnings about others
# SQS has an older and a newer code for each error, and which one arrives depends on botocore's version.
_NO_QUEUE = ("AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist")
_JUST_DELETED = ("AWS.SimpleQueueService.QueueDeletedRecently", "QueueDeletedRecently")
_EXISTS = ("QueueAlreadyExists", "QueueNameExists")
_NO_RULE = ("ResourceNotFoundException",)


class Queue:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._name = calls, calls.names.queue
        self._arn, self._rule_arn = calls.names.arn("sqs", self._name), calls.names.arn("events", f"rule/{self._name}")

    def steps(self, scope: Scope, named: NamedRoles | None, plan: Plan) -> list[Step]:
        if self._calls.settings.interruption_queue:
            return []
        name, policy = self._name, self._policy(scope, named or {})
        queue, rule = self._claimed("queue", self._queue()), self._claimed("EventBridge rule", self._rule())
        plan.note(queue=queue.get("QueueUrl", ""))
        steps, make = [], partial(self._make_queue, policy, plan)
        # SQS may show a queue for a minute after its deletion. The rule is deleted first, so its absence is the sign.
        if not queue or not rule:
            steps.append(Step(f"{'finish creating' if queue else 'create'} queue {name} (for spot warnings)", make))
        elif named is not None and not is_same(queue["Policy"], policy):
            steps.append(Step(f"update the policy of queue {name}", make))
        if not rule:
            steps.append(Step(f"create EventBridge rule {name} (sends spot warnings to the queue)", self._make_rule))
        elif not self._is_whole(rule):
            steps.append(Step(f"make EventBridge rule {name} send warnings and advice to the queue", self._make_rule))
        if not steps:
            plan.reused.append(f"queue and EventBridge rule {name}")
        return steps

    def update_rule(self) -> None:
        """Only the pattern, and only of the cluster's own rule. One that was switched off stays so."""
        rule = self._rule()
        is_on = self._calls.is_ours(rule.get("Tags", ())) and rule.get("State") == "ENABLED"
        if is_on and not is_same(rule.get("EventPattern"), PATTERN):
            self._make_rule()

    def rule_removal(self) -> list[Step]:
        is_ours = self._calls.is_ours(self._rule().get("Tags", ()))
        return [Step(f"delete EventBridge rule {self._name}", self._delete_rule)] if is_ours else []

    def removal(self, recorded_url: str) -> list[Step]:
        def delete() -> None:
            self._calls.send("sqs:DeleteQueue", {"QueueUrl": queue["QueueUrl"]}, accept=_NO_QUEUE)

        # Asked by name, SQS tells a user who lacks the permission that there is no such queue.
        queue = self._queue(recorded_url)
        return [Step(f"delete queue {self._name}", delete)] if self._calls.is_ours(queue.get("Tags", ())) else []

    def _policy(self, scope: Scope, named: NamedRoles) -> Json:
        from_rule = {
            "Effect": "Allow",
            "Principal": {"Service": "events.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": self._arn,
            "Condition": {"ArnEquals": {"aws:SourceArn": self._rule_arn}},
        }
        parts = [from_rule, *grants(named, scope, "notices")]
        return document({"Sid": f"autoscaler{number}", **part} for number, part in enumerate(parts))

    def _claimed(self, kind: str, found: Json) -> Json:
        if found:
            self._calls.require_ours(f"{kind} {self._name}", found["Tags"], "provider.interruption_queue")
        return found

    def _queue(self, known_url: str = "") -> Json:
        send = self._calls.send
        try:
            url = {"QueueUrl": known_url or send("sqs:GetQueueUrl", {"QueueName": self._name})["QueueUrl"]}
            tags = send("sqs:ListQueueTags", url).get("Tags", {})
            attributes = send("sqs:GetQueueAttributes", {**url, "AttributeNames": ["All"]}).get("Attributes", {})
        except AwsError as error:
            if error.code in _NO_QUEUE:
                return {}
            raise
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        return {**url, "Tags": listed, "Policy": attributes.get("Policy")}

    def _rule(self) -> Json:
        if not (rule := self._calls.send("events:DescribeRule", {"Name": self._name}, accept=_NO_RULE)):
            return {}
        answer = self._calls.send("events:ListTagsForResource", {"ResourceARN": rule["Arn"]}, accept=_NO_RULE)
        return {**rule, "Tags": answer.get("Tags", ())} if answer else {}

    def _targets(self) -> list[Json]:
        return list(
            self._calls.send("events:ListTargetsByRule", {"Rule": self._name}, accept=_NO_RULE).get("Targets", ())
        )

    def _is_whole(self, rule: Json) -> bool:
        is_on = rule.get("State") == "ENABLED" and is_same(rule.get("EventPattern"), PATTERN)
        return is_on and any(target["Arn"] == self._arn for target in self._targets())

    def _make_queue(self, policy: Json, plan: Plan) -> None:
        # CreateQueue and PutRule succeed on a thing that exists, whoever made it since the plan.
        self._claimed("queue", self._queue())
        send, named = self._calls.send, {"QueueName": self._name}
        parameters = {**named, "tags": as_mapping(self._calls.tags)}
        made = send("sqs:CreateQueue", parameters, accept=_EXISTS, wait_out=_JUST_DELETED, seconds=90)
        url = (made or send("sqs:GetQueueUrl", named, wait_out=_NO_QUEUE))["QueueUrl"]
        attributes = {"Policy": compact(policy), "MessageRetentionPeriod": _RETENTION}
        # A role that SQS has not yet learnt of makes the policy an invalid value.
        not_ready = (*_NO_QUEUE, "InvalidAttributeValue")
        send("sqs:SetQueueAttributes", {"QueueUrl": url, "Attributes": attributes}, wait_out=not_ready)
        plan.note(queue=url)

    def _make_rule(self) -> None:
        self._claimed("EventBridge rule", self._rule())
        rule = {"Name": self._name, "EventPattern": compact(PATTERN), "State": "ENABLED", "Tags": self._calls.tags}
        self._calls.send("events:PutRule", rule, wait_out=("ConcurrentModificationException",))
        self._change_targets("PutTargets", {"Targets": [{"Id": _TARGET, "Arn": self._arn}]})

    def _change_targets(self, action: str, parameters: Json) -> None:
        not_ready = (*_NO_RULE, "ConcurrentModificationException")
        answer = self._calls.send(f"events:{action}", {"Rule": self._name, **parameters}, wait_out=not_ready)
        # The call succeeds even where its entries fail.
        for failed in answer.get("FailedEntries", ()):
            raise AwsError(action, failed.get("ErrorCode", ""), failed.get("ErrorMessage", ""))

    def _delete_rule(self) -> None:
        if ids := [target["Id"] for target in self._targets()]:
            self._change_targets("RemoveTargets", {"Ids": ids})
        self._calls.send("events:DeleteRule", {"Name": self._name}, accept=_NO_RULE)
