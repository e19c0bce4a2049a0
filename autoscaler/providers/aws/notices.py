"""Spot interruption warnings, which EventBridge sends to an SQS queue that clusters may share."""

import json
import threading
from collections.abc import Container, Sequence

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Notice
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.lookups import batches

_WARNING = "EC2 Spot Instance Interruption Warning"
_A_CALL = 10
_MOST_CALLS = 50
# With no wait, SQS asks only some of its servers, and may miss a lone message. The read time-out is longer than this.
_WAIT, _SHORTEST_WAIT = 10, 1
_PATIENCE = 0.2  # for a message that is there already, which would otherwise wait for the next tick
_WARNING_TIME = 120.0
_STALE_AFTER = 600.0


class InterruptionQueue:
    def __init__(self, api: Api, url_or_name: str, clock: Clock) -> None:
        self._api, self._queue, self._clock = api, url_or_name, clock
        self._poller, self._lock = threading.Thread(), threading.Lock()
        self._arrived: dict[str, tuple[str, float]] = {}  # by instance: the receipt handle, and when it was sent
        self._to_delete: list[str] = []
        self._error: Exception | None = None

    def url(self) -> str:
        if "://" not in self._queue:
            name = self._queue.rpartition(":")[2]  # an ARN ends with the name
            self._queue = self._api.call("sqs", "GetQueueUrl", {"QueueName": name})["QueueUrl"]
        return self._queue

    def notices(self, ours: Container[str]) -> list[Notice]:
        """What has arrived since the last call. The polling goes on in a thread that nothing waits for."""
        arrived = self._hand_over()
        if not self._poller.is_alive():
            answered = threading.Event()
            self._poller = threading.Thread(target=self._poll, args=(ours, answered), name="sqs", daemon=True)
            self._poller.start()
            answered.wait(_PATIENCE)
            arrived += self._hand_over()
        if (error := self._error) and not arrived:
            raise error.with_traceback(None)
        return arrived

    def _hand_over(self) -> list[Notice]:
        """Their messages are deleted only after this, so that a loop which stops first leaves them to the next."""
        with self._lock:
            arrived, self._arrived = self._arrived, {}
            self._to_delete += [handle for handle, _ in arrived.values()]
        text = "EC2 is taking this spot instance back within two minutes"
        return [Notice(each, text, sent_at + _WARNING_TIME) for each, (_, sent_at) in arrived.items()]

    def _poll(self, ours: Container[str], answered: threading.Event) -> None:
        """Takes the events about our instances, and EC2 events that nobody has wanted. The rest go back.

        It ends once the queue is empty, since it would receive those again at once.
        """
        returned: list[str] = []
        try:
            self._delete()
            for number in range(_MOST_CALLS):
                messages = self._receive(_SHORTEST_WAIT if number else _WAIT)
                with self._lock:
                    self._error = None
                    returned += [each["ReceiptHandle"] for each in messages if not self._take(each, ours)]
                answered.set()
                if not messages:
                    break
            self._for_each("ChangeMessageVisibilityBatch", returned, VisibilityTimeout=0)
            self._delete()
        except Exception as error:
            self._error = error
            answered.set()

    def _take(self, message: Json, ours: Container[str]) -> bool:
        event, instance_id = _ec2_event(message["Body"])
        sent_at = int(message["Attributes"]["SentTimestamp"]) / 1000
        if instance_id in ours and event == _WARNING:
            self._arrived[instance_id] = message["ReceiptHandle"], sent_at
        elif instance_id in ours or (instance_id and self._clock.now() > sent_at + _STALE_AFTER):
            self._to_delete.append(message["ReceiptHandle"])
        else:
            return False
        return True

    def _receive(self, seconds: int) -> list[Json]:
        parameters = {
            "QueueUrl": self.url(),
            "MaxNumberOfMessages": _A_CALL,
            "WaitTimeSeconds": seconds,
            "VisibilityTimeout": 15,
            "MessageSystemAttributeNames": ["SentTimestamp"],
        }
        return list(self._api.call("sqs", "ReceiveMessage", parameters).get("Messages", ()))

    def _delete(self) -> None:
        with self._lock:
            handles, self._to_delete = self._to_delete, []
        self._for_each("DeleteMessageBatch", handles)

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
