"""Reads DescribeInstances. botocore takes a millisecond for each instance, and most are as they were last time."""

import hashlib
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Generic, TypeVar
from xml.etree.ElementTree import Element, fromstring

from autoscaler.providers.aws.api import Api, Json

T = TypeVar("T")

_PLAIN_FIELDS = {
    "CapacityReservationId": "capacityReservationId",
    "InstanceLifecycle": "instanceLifecycle",
    "PublicIpAddress": "ipAddress",
    "PrivateIpAddress": "privateIpAddress",
}


class Listing(Generic[T]):
    """Every listing asks EC2 anew. Only the parsing is spared, for each reservation whose text is the same."""

    def __init__(self, api: Api, parameters: Json, convert: Callable[[Json], T]) -> None:
        """`convert` is given an instance as botocore would give it, with only the fields that `_described` names."""
        self._api, self._parameters, self._convert = api, parameters, convert
        self._known: dict[bytes, Sequence[T]] = {}

    def read(self) -> list[T]:
        found = list(self._api.pages("ec2", "DescribeInstances", self._parameters, "Reservations", parse=self._page))
        self._known = dict(found)
        return [each for _, instances in found for each in instances]

    def _page(self, body: bytes) -> Json:
        frame, reservations = _cut_out(body, b"instancesSet")
        root = fromstring(frame)
        listed = root.find("{*}reservationSet")
        if listed is None or not root.tag.endswith("DescribeInstancesResponse"):
            raise ValueError("the answer is not a list of instances")
        sets = listed.findall("{*}item/{*}instancesSet")
        if len(sets) != len(listed) or any(map(len, sets)):
            raise ValueError("the answer has a reservation that cannot be read")
        return {"Reservations": list(map(self._reservation, reservations)), "NextToken": root.findtext("{*}nextToken")}

    def _reservation(self, text: bytes) -> tuple[bytes, Sequence[T]]:
        key = _digest(text)
        if (instances := self._known.get(key)) is None:
            instances = [self._convert(_described(item)) for item in fromstring(b"<set>%b</set>" % text)]
        return key, instances


def _cut_out(text: bytes, name: bytes) -> tuple[bytes, list[bytes]]:
    """The text with every element of this name emptied, and what each held. XML escapes any `<` in a value."""
    opening, closing = b"<%b>" % name, b"</%b>" % name
    rest, contents, at = [], [], 0
    while (start := text.find(opening, at)) >= 0:
        start += len(opening)
        if (end := text.find(closing, start)) < 0:
            raise ValueError("the answer is truncated")
        rest.append(text[at:start])
        contents.append(text[start:end])
        at = end
    return b"".join([*rest, text[at:]]), contents


def _digest(reservation: bytes) -> bytes:
    """EC2 promises no order of an instance's tags, so the digest does not depend on it."""
    rest, tag_sets = _cut_out(reservation, b"tagSet")
    digest = hashlib.sha256(rest)
    for tags in tag_sets:
        digest.update(b"\0" + b"<item>".join(sorted(map(bytes.strip, tags.split(b"<item>")))))
    return digest.digest()


def _described(item: Element) -> Json:
    described = {
        "InstanceId": _required(item, "instanceId"),
        "InstanceType": _required(item, "instanceType"),
        "State": {"Name": _required(item, "instanceState", "name")},
        "StateReason": {"Code": _text(item, "stateReason", "code"), "Message": _text(item, "stateReason", "message")},
        "Placement": {"AvailabilityZone": _text(item, "placement", "availabilityZone")},
        "Tags": [
            {"Key": _text(tag, "key"), "Value": _text(tag, "value")} for tags in item.findall("tagSet") for tag in tags
        ],
        **{field: _text(item, name) for field, name in _PLAIN_FIELDS.items()},
    }
    launched_at = _text(item, "launchTime")
    return {**described, "LaunchTime": datetime.fromisoformat(launched_at)} if launched_at else described


def _text(element: Element, *path: str) -> str:
    # One step at a time, since a path with a slash is followed in Python and not in C.
    for name in path:
        if (child := element.find(name)) is None:
            return ""
        element = child
    return element.text or ""


def _required(element: Element, *path: str) -> str:
    if not (text := _text(element, *path)):
        raise ValueError(f"the answer has an instance with no {path[0]}")
    return text
