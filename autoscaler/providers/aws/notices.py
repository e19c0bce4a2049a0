"""Spot interruption warnings, which EventBridge sends to an SQS queue that clusters may share."""

import json
from collections.abc import Container, Sequence

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Notice
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.lookups import batches

_WARNING = "EC2 Spot Instance Interruption Warning"
_A_CALL = 10
_MOST_CALLS = 50
_STALE_AFTER = 600.0  # the instance went two minutes after the warning


class InterruptionQueue:
    def __init__(self, api: Api, url_or_name: str, clock: Clock) -> None:
        self._api, self._queue, self._clock = api, url_or_name, clock

    def url(self) -> str:
        if "://" not in self._queue:
            name = self._queue.rpartition(":")[2]  # an ARN ends with the name
            self._queue = self._api.call("sqs", "GetQueueUrl", {"QueueName": name})["QueueUrl"]
        return self._queue

    def notices(self, ours: Container[str]) -> list[Notice]:
        """Takes the events about our instances, and EC2 events that nobody has wanted. The rest go straight back."""
        notices = []
        taken: list[str] = []
        returned: list[str] = []
        for message in self._receive():
            event, instance_id = _ec2_event(message["Body"])
            if instance_id in ours and event == _WARNING:
                notices.append(Notice(instance_id, "EC2 is taking this spot instance back within two minutes"))
            age = self._clock.now() - int(message["Attributes"]["SentTimestamp"]) / 1000
            is_taken = instance_id in ours or (instance_id and age > _STALE_AFTER)
            (taken if is_taken else returned).append(message["ReceiptHandle"])
        # Returned first: were that to fail after a deletion, the notices would be lost.
        self._for_each("ChangeMessageVisibilityBatch", returned, VisibilityTimeout=0)
        self._for_each("DeleteMessageBatch", taken)
        return notices

    def _receive(self) -> list[Json]:
        parameters = {
            "QueueUrl": self.url(),
            "MaxNumberOfMessages": _A_CALL,
            "WaitTimeSeconds": 0,
            "VisibilityTimeout": 15,
            "MessageSystemAttributeNames": ["SentTimestamp"],
        }
        messages: list[Json] = []
        for _ in range(_MOST_CALLS):
            if not (received := self._api.call("sqs", "ReceiveMessage", parameters).get("Messages")):
                break
            messages += received
        return messages

    def _for_each(self, action: str, handles: Sequence[str], **more: int) -> None:
        for batch in batches(handles, _A_CALL):
            entries = [{"Id": str(number), "ReceiptHandle": handle, **more} for number, handle in enumerate(batch)]
            self._api.call("sqs", action, {"QueueUrl": self.url(), "Entries": entries})


def _ec2_event(body: str) -> tuple[str, str]:
    """Its type and its instance, or nothing for any other message."""
    try:
        event = json.loads(body)
        return str(event["detail-type"]), str(event["detail"]["instance-id"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return "", ""
