"""upscaling_speed holds launches back. It does not choose them, or it would favour large and dear nodes."""

import math
from collections import Counter

from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.planner.claims import Claim
from autoscaler.planner.draft import Draft
from autoscaler.planner.rooms import Room, Tier

_ALWAYS_ALLOWED = 5


def pace(draft: Draft) -> tuple[list[Room], Counter[Claim], str]:
    """The rooms without the launches that must wait, the bundles that wait with them, and why."""
    snapshot = draft.snapshot
    if snapshot.upscaling_speed is None or not draft.bought:
        return draft.rooms, Counter(), ""
    states = Counter(node.state for node in snapshot.nodes if node.owned)
    most = max(_ALWAYS_ALLOWED, math.ceil(round(snapshot.upscaling_speed * states[State.READY], 6)))
    rooms = [room for room in draft.rooms if not _is_paced(room)]
    allowed = most - sum(states[state] for state in ON_THE_WAY) - sum(room.number for room in rooms if room.is_new)
    waiting = sorted(filter(_is_paced, draft.rooms), key=lambda room: -max(claim.priority for claim, _ in room.given))
    begun = {gang for room in rooms if room.is_new for gang in _gangs(room)}
    held_back: list[Room] = []
    while waiting:
        count, held_back = len(begun), []
        for room in waiting:
            # A gang is of no use in part, so once begun it is launched whole.
            gangs = _gangs(room)
            number = room.number if gangs and (allowed > 0 or gangs & begun) else max(0, min(room.number, allowed))
            going, rest = room.split(number)
            if number:
                rooms.append(going)
                begun |= gangs
                allowed -= number
            held_back += [rest] if rest else []
        waiting = held_back if len(begun) > count else []
    paced: Counter[Claim] = Counter()
    for room in held_back:
        for claim, each in room.given:
            paced[claim] += each * room.number
    return rooms, paced, f"upscaling_speed of {snapshot.upscaling_speed:g} lets {most} nodes boot at once"


def _is_paced(room: Room) -> bool:
    return room.tier is Tier.NEW and all(claim.kind is not Kind.REQUEST for claim, _ in room.given)


def _gangs(room: Room) -> set[Claim]:
    return {claim.siblings[0] for claim, _ in room.given if claim.gang}
