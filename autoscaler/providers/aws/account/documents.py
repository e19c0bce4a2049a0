"""Builds and compares IAM policy documents."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from autoscaler.providers.aws.account.permissions import Principal, Topic, statements
from autoscaler.providers.aws.account.scope import Scope

NamedRoles = Mapping[Principal, tuple[str, ...]]
"""The ARNs of the roles in the profiles that the file names."""


def compact(document: Mapping[str, Any]) -> str:
    return json.dumps(document, separators=(",", ":"))


def is_same(found: str | Mapping[str, Any] | None, wanted: Mapping[str, Any] | None) -> bool:
    """AWS reorders lists, and writes a list of one item as that item."""
    return _canonical(json.loads(found) if found and isinstance(found, str) else found or None) == _canonical(wanted)


def _canonical(value: Any) -> str:
    if isinstance(value, Mapping):
        return repr(sorted((key, _canonical(each)) for key, each in value.items()))
    if isinstance(value, list):
        return _canonical(value[0]) if len(value) == 1 else repr(sorted(map(_canonical, value)))
    return repr(value)


def grants(named: NamedRoles, scope: Scope, topic: Topic) -> Iterable[dict[str, Any]]:
    """Statements for a resource's own policy. Within one account they suffice, so the roles need no change."""
    for principal, roles in named.items():
        if roles:
            for statement in statements(principal, scope, [topic]):
                yield {**statement, "Principal": {"AWS": sorted(set(roles))}}
