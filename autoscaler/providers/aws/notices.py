"""Warnings and advice about instances, which EventBridge sends to an SQS queue that clusters may share."""

import threading
from collections.abc import Container, Sequence

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Notice
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.events import HEALTH, REBALANCE, WARNING, Event, events_in
from autoscaler.providers.aws.lookups import batches
from autoscaler.providers.aws.maintenance import Maintenance

_A_CALL = 10
_MOST_CALLS = 50
# With no wait, SQS asks only some of its servers, and may miss a lone message. The read time-out is longer than this.
_WAIT, _SHORTEST_WAIT = 10, 1
_PATIENCE = 0.2  # for a message that is there already, which would otherwise wait for the next tick
_WARNING_TIME = 120.0
_STALE_AFTER = 600.0
_TAKEN = "EC2 is taking this spot instance back within two minutes"
_AT_RISK = "EC2 says that this spot instance is at a raised risk of being taken back"


def queue_url(api: Api, url_or_name: str) -> str:
    if "://" in url_or_name:
        return url_or_name
    name = url_or_name.rpartition(":")[2]  # an ARN ends with the name
    return str(api.call("sqs", "GetQueueUrl", {"QueueName": name})["QueueUrl"])


class InterruptionQueue:
    def __init__(self, api: Api, url_or_name: str, clock: Clock, maintenance: Maintenance) -> None:
        self._api, self._queue, self._clock, self._maintenance = api, url_or_name, clock, maintenance
        self._poller, self._lock = threading.Thread(), threading.Lock()
        self._arrived: dict[Event, float] = {}  # with the time at which it was sent
        self._handles: list[str] = []  # of their messages
        self._to_delete: list[str] = []
        self._error: Exception | None = None

    def url(self) -> str:
        self._queue = queue_url(self._api, self._queue)
        return self._queue

    def notices(self, ours: Container[str]) -> list[Notice]:
        """What has arrived since the last call. The polling goes on in a thread that nothing waits for."""
        arrived = self._hand_over(ours)
        if not self._poller.is_alive():
            answered = threading.Event()
            self._poller = threading.Thread(target=self._poll, args=(ours, answered), name="sqs", daemon=True)
            self._poller.start()
            answered.wait(_PATIENCE)
            arrived += self._hand_over(ours)
        if (error := self._error) and not arrived:
            raise error.with_traceback(None)
        # Advice first, so that it does not take the place of a warning about the same instance.
        return sorted(arrived, key=lambda notice: not notice.is_advice)

    def _hand_over(self, ours: Container[str]) -> list[Notice]:
        """Their messages are deleted only after this, so that a loop which stops first leaves them to the next."""
        with self._lock:
            arrived, self._arrived = self._arrived, {}
            self._to_delete += self._handles
            self._handles = []
        events = sorted(arrived, key=arrived.__getitem__)  # SQS keeps no order
        notices = self._maintenance.notices((each for each in events if each.kind == HEALTH), ours, self._clock.now())
        for event in events:
            if event.kind == WARNING:
                notices.append(Notice(event.instance_id, _TAKEN, arrived[event] + _WARNING_TIME))
            elif event.kind == REBALANCE:
                notices.append(Notice(event.instance_id, _AT_RISK, is_advice=True))
        return notices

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
        """One about several instances goes back too, if some of them may be another cluster's."""
        events, sent_at = events_in(message["Body"]), int(message["Attributes"]["SentTimestamp"]) / 1000
        own = [each for each in events if each.instance_id in ours]
        self._arrived |= dict.fromkeys(own, sent_at)
        if not events or (own != events and self._clock.now() <= sent_at + _STALE_AFTER):
            return False
        (self._handles if own else self._to_delete).append(message["ReceiptHandle"])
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
