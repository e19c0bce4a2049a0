"""Warnings and advice, from a queue that answers as SQS may."""

import json
import queue
import time
from email.utils import formatdate

import pytest

from autoscaler.control.ports.clock import VirtualClock
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.events import HEALTH, REBALANCE, WARNING, events_in
from autoscaler.providers.aws.maintenance import Maintenance
from autoscaler.providers.aws.notices import InterruptionQueue
from tests.support.processes import wait_for

DAY = 86400


def spot_event(kind, instance_id="i-ours"):
    return json.dumps({"detail-type": kind, "detail": {"instance-id": instance_id}})


def health_event(starts_at, ids=("i-ours",), **detail):
    detail = {
        "service": "EC2",
        "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
        "eventTypeCategory": "scheduledChange",
        "startTime": formatdate(starts_at, usegmt=True),
        "affectedEntities": [{"entityValue": each} for each in ids],
        **detail,
    }
    return json.dumps({"detail-type": HEALTH, "resources": ids, "detail": detail})


class Sqs:
    """A short poll finds nothing, and a long one ends only when the test gives it an answer."""

    def __init__(self):
        self.answers, self.polls, self.deleted, self.returned = queue.Queue(), 0, [], []

    def warn(self, instance_id):
        self.send(**{instance_id: spot_event(WARNING, instance_id)})

    def send(self, **bodies):
        sent = {"SentTimestamp": str(int(time.time() * 1000))}
        self.answers.put(
            {"Messages": [{"Body": body, "ReceiptHandle": key, "Attributes": sent} for key, body in bodies.items()]}
        )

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
def warnings(sqs, tmp_path):
    maintenance = Maintenance(tmp_path / "maintenance.json")
    return InterruptionQueue(sqs, "https://sqs.invalid/1/warnings", VirtualClock(time.time()), maintenance)


@pytest.fixture
def ask(warnings):
    return lambda: [notice.instance_id for notice in warnings.notices({"i-ours"})]


def test_a_lone_warning_arrives_and_no_call_waits_for_the_poll(sqs, ask):
    assert [ask() for _ in range(3)] == [[]] * 3
    wait_for(lambda: sqs.polls == 1, 5)
    sqs.warn("i-ours")
    assert wait_for(ask, 5) == ["i-ours"]
    assert ask() == []


def test_the_deadline_is_two_minutes_after_the_warning_was_sent(sqs, warnings):
    sent_at = time.time()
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


def test_rebalance_advice_is_heard_and_comes_before_a_warning(sqs, warnings):
    sqs.send(warning=spot_event(WARNING), advice=spot_event(REBALANCE))
    advice, warning = wait_for(lambda: warnings.notices({"i-ours"}), 5)
    assert (advice.is_advice, advice.deadline, warning.is_advice) == (True, None, False)


def test_maintenance_that_also_concerns_another_cluster_is_heard_once_and_left_in_the_queue(sqs, ask):
    for _ in range(2):
        sqs.send(shared=health_event(time.time() // DAY * DAY + 9 * DAY, ["i-ours", "i-theirs"]))
    sqs.answers.put({})
    heard = ask()
    wait_for(lambda: sqs.returned == ["shared"] * 2, 5)
    assert (heard + ask(), sqs.deleted) == (["i-ours"], [])


def told(maintenance, now, *bodies, ours=("i-ours",)):
    events = [event for body in bodies for event in events_in(body)]
    return [(each.is_advice, each.deadline) for each in maintenance.notices(events, ours, now)]


def test_maintenance_is_advice_until_it_is_near_also_after_a_restart(tmp_path):
    first = Maintenance(tmp_path / "file")
    assert told(first, 0, health_event(14 * DAY)) == [(True, None)]
    assert told(first, 13 * DAY) == []
    second = Maintenance(tmp_path / "file")
    assert told(second, 13 * DAY, ours=()) == []
    assert told(second, 13 * DAY) == [(True, None)]
    assert told(second, 14 * DAY - 3000) == [(False, 14 * DAY)]
    assert told(second, 14 * DAY) == told(second, 16 * DAY) == []
    assert (tmp_path / "file").read_text() == "[]"


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (health_event(DAY, statusCode="closed"), []),
        (health_event(DAY, affectedEntities=[{"entityValue": "i-ours", "status": "RESOLVED"}]), []),
        (health_event(5 * DAY), [(True, None)]),
    ],
)
def test_maintenance_that_is_called_off_or_put_off_gives_no_warning(tmp_path, update, expected):
    maintenance = Maintenance(tmp_path / "no such folder" / "file")
    told(maintenance, 0, health_event(DAY))
    assert told(maintenance, DAY, update) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (health_event(60, ["arn:aws:ec2:us-east-1:1:instance/i-ours"]), [(False, 60)]),
        (health_event(0, startTime="1970-01-01T00:01:00Z"), [(False, 60)]),
        (health_event(60, eventTypeCode="AWS_EC2_INSTANCE_NETWORK_MAINTENANCE_SCHEDULED"), [(True, None)]),
        (health_event(60, startTime="soon"), [(True, None)]),
        (health_event(60, eventTypeCategory="issue"), []),
        (health_event(60, service="RDS"), []),
        (health_event(60, [7]), []),
    ],
)
def test_only_maintenance_that_stops_the_instance_at_a_known_time_has_a_deadline(tmp_path, body, expected):
    (tmp_path / "file").write_text('[["i-ours", ')
    assert told(Maintenance(tmp_path / "file"), 0, body) == expected
