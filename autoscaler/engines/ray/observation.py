"""Converts the cluster state from gcs.py to the loop's `Observation`."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from autoscaler.control.ports.engine import Member, Observation
from autoscaler.engines.ray.labels import of_raylet, renamed_in_selectors
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Bundles, Demand, Gang, Request, Shape, Strategy, counted
from autoscaler.model.labels import LabelRule, Selector

Plain = Mapping[str, Any]

REQUEST_NAME = "ray.autoscaler.sdk.request_resources"
TASKS = "tasks and actors"
GROUPS = "placement groups"
HEAD = "node:__internal_head__"
OBJECT_STORE = "object_store_memory"
# Every node has one of each such resource without saying so. Serve's max_replicas_per_node asks for a share of it.
_IMPLICIT = "node:__internal_implicit_resource_"
_IN_A_GROUP = re.compile(r"_group_(?:[0-9]+_)?([0-9a-f]{36})$")
_DETAILS = re.compile(r"([0-9a-f]+):([A-Z_]+)")


def member_id(node: Plain) -> str:
    return str(node["instance_id"] or ("ray-head" if HEAD in node["total"] else f"ray-{node['ray_id'][:12]}"))


def is_of_a_group(resource: str) -> bool:
    return bool(_IN_A_GROUP.search(resource))


def live_nodes(state: Plain) -> dict[str, list[Plain]]:
    """By member. A machine may run more than one raylet."""
    nodes: dict[str, list[Plain]] = {}
    for node in state["nodes"]:
        if node["status"] != "DEAD":
            nodes.setdefault(member_id(node), []).append(node)
    return nodes


def departed_nodes(state: Plain) -> frozenset[str]:
    """Those whose raylets ended at a drain. One that died in any other way may join again."""
    drained = {node["instance_id"] for node in state["nodes"] if node["was_drained"]}
    return frozenset(drained - live_nodes(state).keys() - {""})


def observation_of(state: Plain, types: Sequence[InstanceType]) -> Observation:
    nodes, state = live_nodes(state), _with_our_labels(state, renamed_in_selectors(types))
    # A task inside a placement group waits for the group's room, and a new node would give it none.
    pending = [each for each in state["pending"] if not any(map(is_of_a_group, each["resources"]))]
    for_sale = [kind for kind in types if kind.max_workers != 0]
    pending = [_first_feasible(each, for_sale, nodes) if len(each["selectors"]) > 1 else each for each in pending]
    capped = [gang for each in pending if (gang := _one_a_node(each, nodes))]
    tasks = _bundles([each for each in pending if not _implicit_in(each)])
    groups = [_gang(group, nodes) for group in state["groups"] if group["bundles"]]
    # Tune makes hundreds of equal groups of one bundle, which are cheaper to plan as a count.
    singles = counted(gang.bundles[0] for gang in groups if _is_single(gang))
    requested = _bundles(state["requested"])
    asked = (*pending, *state["requested"], *(each for group in state["groups"] for each in group["bundles"]))
    pinned_to = {name for each in asked for name in each["resources"] if name.startswith("node:")}
    return Observation(
        members=tuple(_member(name, raylets, pinned_to) for name, raylets in nodes.items()),
        demand=(
            *(Demand(shape, count, name=TASKS) for shape, count in tasks),
            *(Demand(shape, count, name=GROUPS) for shape, count in singles),
        ),
        gangs=(*capped, *(gang for gang in groups if not _is_single(gang))),
        requests=(Request(REQUEST_NAME, requested),) if requested else (),
        warnings=tuple(
            f"a placement group wants nodes that share one {label}, which is not considered when they are launched"
            for label in sorted({group["same_label"] for group in state["groups"]} - {""})
        ),
    )


def _with_our_labels(state: Plain, names: Mapping[str, str]) -> Plain:
    def renamed(entries: Sequence[Plain]) -> list[Plain]:
        return [
            {**each, "selectors": [[(names.get(key, key), *rest) for key, *rest in one] for one in each["selectors"]]}
            for each in entries
        ]

    groups = [{**group, "bundles": renamed(group["bundles"])} for group in state["groups"]]
    return {**state, "pending": renamed(state["pending"]), "requested": renamed(state["requested"]), "groups": groups}


def _member(name: str, raylets: Sequence[Plain], pinned_to: Collection[str]) -> Member:
    def real(amounts: Mapping[str, float]) -> Resources:
        return Resources.of(
            {
                key: amount
                for key, amount in amounts.items()
                if (key in pinned_to and not key.startswith(_IMPLICIT))
                or not (key.startswith("node:") or is_of_a_group(key))
            }
        )

    # Stored objects make a node busy, but are not work that another node would have to find room for.
    free = [
        real({**node["free"], OBJECT_STORE: node["total"].get(OBJECT_STORE, 0)})
        for node in raylets
        if node["status"] != "DRAINING"
    ]
    labels = of_raylet({key: value for node in raylets for key, value in node["labels"].items()}, raylets[-1]["ray_id"])
    is_busy = any(node["status"] != "IDLE" for node in raylets)
    idle_s = None if is_busy else min(node["idle_s"] for node in raylets)
    total = Resources.total(real(node["total"]) for node in raylets)
    return Member(name, total, Resources.total(free), is_busy, labels, idle_s)


def _bundles(entries: Sequence[Plain]) -> Bundles:
    shapes = ((_shape(each), each["count"]) for each in entries)
    return counted((shape, count) for shape, count in shapes if shape.resources or shape.selector)


def _shape(entry: Plain) -> Shape:
    resources = {name: amount for name, amount in entry["resources"].items() if not name.startswith(_IMPLICIT)}
    rules = (
        LabelRule(key, tuple(sorted(values)), negated) for key, values, negated in next(iter(entry["selectors"]), ())
    )
    return Shape(Resources.of(resources), Selector(tuple(sorted(rules))))


def _first_feasible(entry: Plain, types: Sequence[InstanceType], nodes: Mapping[str, Sequence[Plain]]) -> Plain:
    """Of a task's label selector and its fallbacks, the first that a type or a present node could serve."""
    members = [_member(name, raylets, entry["resources"]) for name, raylets in nodes.items()]
    for selector in entry["selectors"]:
        shape = _shape(choice := {**entry, "selectors": [selector]})
        if any(kind.could_hold(shape) for kind in types) or any(shape.fits(m.total, m.labels) for m in members):
            return choice
    return entry


def _gang(group: Plain, nodes: Mapping[str, Sequence[Plain]]) -> Gang:
    details = _DETAILS.match(group["details"])
    if details is None:
        raise ValueError(f"a placement group is described as {group['details']!r}, which this release cannot read")
    group_id, strategy = details[1], Strategy(details[2])
    holders = (
        name
        for name, raylets in (nodes.items() if strategy is Strategy.STRICT_SPREAD else ())
        if any(f"bundle_group_{group_id}" in node["total"] for node in raylets)
    )
    bundles = counted((_shape(each), 1) for each in group["bundles"])
    return Gang(f"placement group {group_id[:12]}", strategy, bundles, placed_on=frozenset(holders))


def _is_single(gang: Gang) -> bool:
    return not gang.placed_on and sum(count for _, count in gang.bundles) == 1


def _implicit_in(entry: Plain) -> str | None:
    return next((name for name in entry["resources"] if name.startswith(_IMPLICIT)), None)


def _one_a_node(entry: Plain, nodes: Mapping[str, Sequence[Plain]]) -> Gang | None:
    """Work that is capped by the node needs other nodes, however much room the present ones have."""
    if (name := _implicit_in(entry)) is None:
        return None
    share = entry["resources"][name]
    full = (member for member, raylets in nodes.items() if all(node["free"].get(name, 1) < share for node in raylets))
    count = math.ceil(entry["count"] / max(1, int(1 / share + 1e-6)))
    bundles = ((_shape(entry), count),)
    return Gang(name.removeprefix(_IMPLICIT), Strategy.STRICT_SPREAD, bundles, placed_on=frozenset(full))
