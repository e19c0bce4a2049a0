"""Parses the EventBridge events that say an instance will be lost, or may be."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

WARNING = "EC2 Spot Instance Interruption Warning"
REBALANCE = "EC2 Instance Rebalance Recommendation"
HEALTH = "AWS Health Event"
PATTERN = {"source": ["aws.ec2", "aws.health"], "detail-type": [WARNING, REBALANCE, HEALTH]}

_INSTANCE = re.compile(r"(?:^|/)(i-\w+)$")  # an id, or an ARN


@dataclass(frozen=True, slots=True)
class Event:
    """About one instance. The other fields are for maintenance."""

    kind: str
    instance_id: str
    code: str = ""  # such as AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED
    starts_at: float | None = None
    is_over: bool = False  # or called off


def events_in(body: str) -> list[Event]:
    """Empty for a message that is no event about instances."""
    try:
        event = json.loads(body)
        kind, detail = str(event["detail-type"]), event["detail"]
        return _maintenance(event, detail) if kind == HEALTH else [Event(kind, str(detail["instance-id"]))]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return []


def _maintenance(event: Any, detail: Any) -> list[Event]:
    if (detail["service"], detail["eventTypeCategory"]) != ("EC2", "scheduledChange"):
        return []
    statuses = dict.fromkeys(event.get("resources") or ())
    statuses |= {each["entityValue"]: each.get("status") for each in detail.get("affectedEntities") or ()}
    is_resolved = {
        found[1]: status == "RESOLVED" for name, status in statuses.items() if (found := _INSTANCE.search(name))
    }
    code, starts_at = str(detail.get("eventTypeCode", "")), _time(str(detail.get("startTime")))
    is_closed = detail.get("statusCode") == "closed"
    return [Event(HEALTH, each, code, starts_at, is_closed or resolved) for each, resolved in is_resolved.items()]


def _time(text: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            time = parse(text)
        except (ValueError, OverflowError):
            continue
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None
