"""Spot warnings, from a queue that answers as SQS may."""

import json
import queue
import time

import pytest

from autoscaler.control.ports.clock import SystemClock
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.notices import InterruptionQueue
from tests.support.processes import wait_for


class Sqs:
    """A short poll finds nothing, and a long one ends only when the test gives it an answer."""

    def __init__(self):
        self.answers, self.polls, self.deleted, self.returned = queue.Queue(), 0, [], []

    def warn(self, instance_id):
        event = {"detail-type": "EC2 Spot Instance Interruption Warning", "detail": {"instance-id": instance_id}}
        sent = {"SentTimestamp": str(int(time.time() * 1000))}
        self.answers.put({"Messages": [{"Body": json.dumps(event), "ReceiptHandle": instance_id, "Attributes": sent}]})

    def call(self, service, action, parameters):
        if action != "ReceiveMessage":
            handles = self.deleted if action == "DeleteMessageBatch" else self.returned
            handles += [entry["ReceiptHandle"] for entry in parameters["Entries"]]
            return {}
        self.polls += 1
        answer = self.answers.get() if parameters["WaitTimeSeconds"] else {}
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture
def sqs():
    yield (fake := Sqs())
    fake.answers.put({})


@pytest.fixture
def ask(sqs):
    warnings = InterruptionQueue(sqs, "https://sqs.invalid/1/warnings", SystemClock())
    return lambda: [notice.instance_id for notice in warnings.notices({"i-ours"})]


def test_a_lone_warning_arrives_and_no_call_waits_for_the_poll(sqs, ask):
    assert [ask() for _ in range(3)] == [[]] * 3
    wait_for(lambda: sqs.polls == 1, 5)
    sqs.warn("i-ours")
    assert wait_for(ask, 5) == ["i-ours"]
    assert ask() == []


def test_the_deadline_is_two_minutes_after_the_warning_was_sent(sqs):
    warnings, sent_at = InterruptionQueue(sqs, "https://sqs.invalid/1/warnings", SystemClock()), time.time()
    sqs.warn("i-ours")
    (notice,) = wait_for(lambda: warnings.notices({"i-ours"}), 5)
    assert sent_at + 119.9 <= notice.deadline <= time.time() + 120


def test_a_warning_stays_in_the_queue_until_the_loop_has_it_and_anothers_goes_straight_back(sqs, ask):
    ask()
    sqs.warn("i-ours")
    sqs.warn("i-theirs")
    sqs.answers.put({})
    wait_for(lambda: sqs.returned == ["i-theirs"], 5)
    assert sqs.deleted == []
    assert ask() == ["i-ours"]
    wait_for(lambda: ask() == [] and sqs.deleted == ["i-ours"], 5)


def test_a_failure_is_reported_until_a_poll_succeeds(sqs, ask):
    def fails():
        try:
            ask()
        except AwsError:
            return True
        return False

    sqs.answers.put(AwsError("ReceiveMessage", "AccessDenied", "no"))
    wait_for(lambda: fails() and sqs.polls == 2, 5)
    assert fails()
    sqs.answers.put({})
    wait_for(lambda: not fails(), 5)
