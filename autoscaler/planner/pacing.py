"""Delays launches for `upscaling_speed`. It runs after the choice of types, or it would favour large nodes."""

import math
from collections import Counter

from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.planner.claims import Claim
from autoscaler.planner.draft import Draft
from autoscaler.planner.node_groups import NodeGroup, Tier

_ALWAYS_ALLOWED = 5


def pace(draft: Draft) -> tuple[list[NodeGroup], Counter[Claim], str]:
    """The groups without the launches that must wait, the bundles that wait with them, and why."""
    snapshot = draft.snapshot
    if snapshot.upscaling_speed is None or not draft.bought:
        return draft.groups, Counter(), ""
    states = Counter(node.state for node in snapshot.nodes if node.owned)
    most = max(_ALWAYS_ALLOWED, math.ceil(round(snapshot.upscaling_speed * states[State.READY], 6)))
    groups = [group for group in draft.groups if not _is_paced(group)]
    allowed = most - sum(states[state] for state in ON_THE_WAY) - sum(group.number for group in groups if group.is_new)
    waiting = sorted(
        filter(_is_paced, draft.groups), key=lambda group: -max(claim.priority for claim, _ in group.given)
    )
    begun = {gang for group in groups if group.is_new for gang in _gangs(group)}
    held_back: list[NodeGroup] = []
    while waiting:
        count, held_back = len(begun), []
        for group in waiting:
            # A gang is of no use in part, so once begun it is launched whole.
            gangs = _gangs(group)
            number = group.number if gangs and (allowed > 0 or gangs & begun) else max(0, min(group.number, allowed))
            going, rest = group.split(number)
            if number:
                groups.append(going)
                begun |= gangs
                allowed -= number
            held_back += [rest] if rest else []
        waiting = held_back if len(begun) > count else []
    paced: Counter[Claim] = Counter()
    for group in held_back:
        for claim, each in group.given:
            paced[claim] += each * group.number
    return groups, paced, f"upscaling_speed of {snapshot.upscaling_speed:g} lets {most} nodes boot at once"


def _is_paced(group: NodeGroup) -> bool:
    return group.tier is Tier.NEW and all(claim.kind is not Kind.REQUEST for claim, _ in group.given)


def _gangs(group: NodeGroup) -> set[Claim]:
    return {claim.siblings[0] for claim, _ in group.given if claim.gang}
