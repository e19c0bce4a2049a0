"""Translates a Ray file's `available_node_types`, or the older `worker_nodes`."""

import os
from typing import Any

from autoscaler.config.ray_dialect.commands import Commands
from autoscaler.config.ray_dialect.reading import Part
from autoscaler.config.schema import TypeEntry
from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.model.values import parse_count

DEFAULT_MAX_WORKERS = 2
_NATIVE = "available_instance_types"
_LEGACY_WORKER = "ray-legacy-worker-node-type"
_DEFAULT_HEAD = "ray.head.default"
_DEFAULT_WORKER = "ray.worker.default"
_DEFAULT_AWS_WORKER = {"InstanceType": "m5.large", "InstanceMarketOptions": {"MarketType": "spot"}}
_IGNORED = {"priority": "the cheapest type that fits is launched"}


def translate_types(top: Part, commands: Commands, cloud: str) -> tuple[dict[str, Any], Part | None]:
    """The native entries, and the head's type as it is written."""
    if "available_node_types" in top and _NATIVE in top:
        raise top.error(_NATIVE, "says the same as available_node_types; keep one of them")
    key = _NATIVE if _NATIVE in top else "available_node_types"
    if key not in top:
        return _single_type(top, commands, cloud), None
    section, head = top.part(key), top.text("head_node_type")
    top.stands_for((_NATIVE,), key)
    names = section.all_keys
    if head is not None and names and head not in names:
        hint = did_you_mean(head, map(str, names))
        raise top.error("head_node_type", f"{shown(head)} is not one of {key}{hint}")
    head = _DEFAULT_HEAD if head is None else head
    parts = {name: section.part(name) for name in names}
    heads = parts[head].copy() if head in parts else None
    return {name: _entry(part, name, name == head, commands, cloud) for name, part in parts.items()}, heads


def _entry(part: Part, name: str, is_head: bool, commands: Commands, cloud: str) -> dict[str, Any]:
    entry = commands.for_type(part)
    entry |= part.duration_as("idle_timeout_s", 1, (_NATIVE, name, "idle_timeout"))
    # As in Ray, the head's type is a worker's too only if it has a max_workers of its own.
    if is_head and "max_workers" not in part:
        entry["max_workers"] = 0
        if _count(part, "min_workers"):
            part.warn("min_workers", "is ignored: the head's type has no workers unless it has max_workers")
    is_bought = entry.get("max_workers", part.peek("max_workers")) != 0
    entry["node_config"] = _node_config(part.part("node_config"), is_bought or not is_head)
    entry |= part.rest(TypeEntry.model_fields, _IGNORED)
    return _with_local_size(entry) if cloud == "local" else entry


def _single_type(top: Part, commands: Commands, cloud: str) -> dict[str, Any]:
    """The one type of a file from before Ray had several, or Ray's default for a file that names none."""
    top.ignore("head_node_type", "the file has no available_node_types")
    workers = top.part("worker_nodes")
    resources = workers.take("resources")
    node_config = _node_config(workers)
    name = _LEGACY_WORKER if node_config or resources else _DEFAULT_WORKER
    if name == _DEFAULT_WORKER:
        if cloud != "aws":
            raise top.error("available_node_types", f"is required, as {cloud or 'this file'} has no default types here")
        top.warn("available_node_types", "is missing, so workers are Ray's default: m5.large on the spot market")
    elif cloud == "aws":
        node_config.setdefault("InstanceType", _DEFAULT_AWS_WORKER["InstanceType"])
    for native, key in (((), "worker_nodes"), (("node_config",), "worker_nodes"), (("min_workers",), "min_workers")):
        top.stands_for((_NATIVE, name, *native), key)
    least, most = _count(top, "min_workers") or 0, _count(top, "max_workers")
    most = DEFAULT_MAX_WORKERS if most is None else most
    top.put_back("max_workers", most)
    if least > most:
        top.warn("min_workers", f"is taken as {most}, since it cannot exceed max_workers")
    entry = {
        "node_config": _DEFAULT_AWS_WORKER if name == _DEFAULT_WORKER else node_config,
        "resources": resources,
        "min_workers": min(least, most),
        **commands.for_type(top.holding("worker_nodes", None)),
    }
    return {name: _with_local_size(entry) if cloud == "local" else entry}


def _node_config(part: Part, is_for_workers: bool = True) -> dict[str, Any]:
    for key in ("MinCount", "MaxCount"):
        part.ignore(key, "each launch has its own count")
    if part.flag("DisableApiTermination") and is_for_workers:
        part.refuse("DisableApiTermination", "would keep idle nodes from being terminated")
    market = part.part("InstanceMarketOptions")
    spot = market.part("SpotOptions")
    for key, usual in (("SpotInstanceType", "one-time"), ("InstanceInterruptionBehavior", "terminate")):
        if spot.text(key) not in (None, usual) and is_for_workers:
            spot.refuse(
                key, f"only {usual} is supported, as EC2 would otherwise restart nodes that the loop terminated"
            )
    market.put_back("SpotOptions", spot.take_all())
    part.put_back("InstanceMarketOptions", market.take_all())
    return part.take_all()


def _with_local_size(entry: dict[str, Any]) -> dict[str, Any]:
    """A Ray node that is not told how many CPUs it has takes the machine's."""
    resources = entry.get("resources") or {}
    if not isinstance(resources, dict) or any(str(name).lower() == "cpu" for name in resources):
        return entry
    return {**entry, "resources": {"CPU": os.cpu_count() or 1, **resources}}


def _count(part: Part, key: str) -> int | None:
    value = part.take(key)
    try:
        return None if value is None else parse_count(value)
    except BadInput as error:
        raise error.under(*part.path, key) from None
