"""Builds the native `head` key from a Ray file's head node type and `head_` keys."""

import re
from typing import Any

from autoscaler.config.fields import validated
from autoscaler.config.ray_dialect.commands import Commands
from autoscaler.config.ray_dialect.head_start import start_commands
from autoscaler.config.ray_dialect.reading import Part
from autoscaler.config.schema import HeadEntry
from autoscaler.model.errors import BadInput
from autoscaler.model.values import parse_name

_DEFAULT_TYPE, _DEFAULT_GIB = "m5.large", 256
_EC2_TYPE = re.compile(r"[a-z][a-z-]*\d[a-z0-9-]*\.[a-z0-9-]+")
_KEYS = ("head_node", "head_setup_commands", "head_start_ray_commands")


def translate_head(top: Part, own_type: Part | None, commands: Commands, native: dict[str, Any]) -> None:
    """`run` has no use for the head, so a mistake in Ray's keys for it stops only `up`."""
    written = top.take("head")
    over = top.holding("head", {"instance_type": written} if isinstance(written, str) else written)
    validated(HeadEntry, over.copy().take_all(), "head")
    keys = top.copy()
    for key in _KEYS:
        top.take(key)
    try:
        setup = [*(keys.lines("head_setup_commands") or ()), *(over.lines("setup_commands") or ())]
        start = start_commands(keys, native["engine"])
        head = _machine(keys, own_type, native["provider"].get("run_as"))
        head |= commands.for_head(setup, start, over.peek("install_engine"))
        native["head"] = _overlaid(head, over)
    except BadInput as error:
        top.refuse_head(error)


def _machine(top: Part, own_type: Part | None, user: object) -> dict[str, Any]:
    legacy = top.part("head_node")
    head = {"runs_tasks": True, "instance_type": _DEFAULT_TYPE, "resources": legacy.take("resources")}
    validated(HeadEntry, head, "head_node")
    node_config = legacy.take_all()
    if own_type is not None:
        source, name = own_type.part("node_config"), str(own_type.path[-1])
        node_config |= source.take_all()
        head |= {key: own_type.take(key) for key in ("resources", "labels", "price")}
        head |= {"instance_type": name} if _EC2_TYPE.fullmatch(name) else {}
        if subnets := own_type.take("subnets"):
            node_config.setdefault("SubnetIds", subnets)
        own_type.stands_for(("head",))
    elif node_config or head["resources"]:
        source = legacy
        legacy.stands_for(("head",))
    else:
        root = "/dev/xvda" if user == "ec2-user" else "/dev/sda1"
        node_config = {"BlockDeviceMappings": [{"DeviceName": root, "Ebs": {"VolumeSize": _DEFAULT_GIB}}]}
        return {"runs_tasks": True, "instance_type": _DEFAULT_TYPE, "node_config": node_config}
    source.stands_for(("head", "node_config"))
    source.stands_for(("head", "instance_type"), "InstanceType")
    try:
        head["instance_type"] = parse_name(node_config.pop("InstanceType", head["instance_type"]))
    except BadInput as error:
        raise error.under(*source.path, "InstanceType") from None
    head["node_config"] = {key: value for key, value in node_config.items() if key not in ("MinCount", "MaxCount")}
    return {key: value for key, value in head.items() if value is not None}


def _overlaid(head: dict[str, Any], over: Part) -> dict[str, Any]:
    """Mappings merge key by key."""
    if "instance_type" in over or "InstanceType" in (over.peek("node_config") or ()):
        head = {key: value for key, value in head.items() if key not in ("instance_type", "price")}
    for key, value in over.take_all().items():
        if isinstance(value, dict) and isinstance(head.get(key), dict):
            head[key] = head[key] | value
            for name in value:
                over.stands_for(("head", key, name), key, name)
        else:
            head[key] = value
            over.stands_for(("head", key), key)
    return head
