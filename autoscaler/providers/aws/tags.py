"""The tags that mark an instance as this cluster's, and the checks on a user's own tags."""

from collections.abc import Iterable, Mapping
from typing import Any

from autoscaler.control.ports.provider import Order
from autoscaler.model.errors import BadInput, shown

_PREFIX = "autoscaler:"
CLUSTER, OWNER, TOKEN, TYPE, FINGERPRINT = (
    _PREFIX + key for key in ("cluster", "owner", "token", "type", "fingerprint")
)
HEAD_OWNER = "head"  # no loop has this name
MOST_USER_TAGS = 44  # EC2 takes 50; five are ours, and one is Name
_LONGEST_KEY, _LONGEST_VALUE = 127, 256


def own_tags(cluster_name: str, order: Order) -> dict[str, str]:
    return {
        CLUSTER: cluster_name,
        OWNER: order.owner,
        TOKEN: order.token,
        TYPE: order.type_name,
        FINGERPRINT: order.fingerprint,
    }


def default_name(cluster_name: str, type_name: str) -> str:
    return f"{cluster_name}-{type_name}"[:_LONGEST_VALUE]


def parse_tags(written: object) -> dict[str, str]:
    if not isinstance(written, Mapping):
        raise BadInput(f"expected tags such as {{team: ml}}, got {shown(written)}")
    tags = {}
    for key, value in written.items():
        if isinstance(value, dict | list):
            raise BadInput(f"expected text, got {shown(value)}", str(key))
        tags[str(key)] = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        check_tag(str(key), tags[str(key)], str(key))
    return tags


def check_tag(key: str, value: str, *at: str | int) -> None:
    if key.lower().startswith(("aws:", _PREFIX)):
        raise BadInput(f"the tag {shown(key)} is reserved, as is every key that starts with aws: or {_PREFIX}", *at)
    if not 0 < len(key) <= _LONGEST_KEY:
        raise BadInput(f"expected a tag key of 1 to {_LONGEST_KEY} characters, got {shown(key)}", *at)
    if len(value) > _LONGEST_VALUE:
        raise BadInput(f"the value of tag {shown(key)} is over EC2's limit of {_LONGEST_VALUE} characters", *at)


def as_mapping(tags: Iterable[Mapping[str, str]]) -> dict[str, str]:
    return {tag.get("Key", ""): tag.get("Value", "") for tag in tags}


def by_resource(specifications: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, str]]:
    """EC2's TagSpecifications as one mapping for each resource type. A later tag wins."""
    merged: dict[str, dict[str, str]] = {}
    for each in specifications:
        merged.setdefault(each.get("ResourceType", "instance"), {}).update(as_mapping(each.get("Tags", ())))
    return merged


def as_specifications(tags: Mapping[str, Mapping[str, str]]) -> list[dict[str, Any]]:
    return [
        {"ResourceType": resource, "Tags": [{"Key": key, "Value": value} for key, value in sorted(pairs.items())]}
        for resource, pairs in sorted(tags.items())
        if pairs
    ]


def on_instance_and_volumes(tags: Mapping[str, str]) -> list[dict[str, Any]]:
    return as_specifications({"instance": tags, "volume": tags})
