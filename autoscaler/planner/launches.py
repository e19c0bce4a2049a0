"""Turns a draft into launches, each with its reason and the next best choice."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from autoscaler.model.amounts import Resources
from autoscaler.model.bounds import describe_bound
from autoscaler.model.catalogue import Offering
from autoscaler.model.demand import Hold, Kind, Shape, counted, describe_bundles
from autoscaler.model.values import format_price
from autoscaler.planner.claims import Need
from autoscaler.planner.draft import Draft
from autoscaler.planner.node_groups import NodeGroup, Space, Tier
from autoscaler.planner.snapshot import Buyable, Launch
from autoscaler.planner.spreading import Spreader

_MOST_OWNERS_NAMED = 3
_MOST_RIVALS = 60
_MOST_COMPARED = 2_000  # launches that are given a runner-up; one tick orders about as many nodes of a type
_ORDER = {kind: place for place, kind in enumerate(Kind)}


def launches_of(groups: Iterable[NodeGroup], draft: Draft) -> tuple[Launch, ...]:
    alike: dict[tuple[Tier, int, frozenset[Hold]], NodeGroup] = {}
    for group in groups:
        if group.is_new:
            key = group.tier, id(group.offer), frozenset(group.holds())
            alike[key] = group._replace(number=group.number + alike[key].number) if key in alike else group
    launches, spreader = list[Launch](), Spreader(draft.snapshot.nodes, draft.price_left)
    for at, group in enumerate(alike.values()):
        assert group.offer
        is_for_gang = any(claim.gang for claim, _ in group.given)
        for offering, number in spreader.spread(group.offer, group.number, together=is_for_gang):
            launches.append(_launch(group._replace(number=number), offering, draft, at < _MOST_COMPARED))
    return tuple(launches)


def purpose(holds: Sequence[Hold], nodes: int = 1) -> str:
    """Such as "pending 4 x {CPU 1} and request train (1 x {GPU 1})"."""
    owners: dict[tuple[Kind, str], list[tuple[Shape, int]]] = {}
    for hold in sorted(holds, key=lambda hold: _ORDER[hold.kind]):
        name = hold.name if hold.kind in (Kind.GANG, Kind.REQUEST) or hold.name.startswith("to ") else ""
        owners.setdefault((hold.kind, name), []).append((hold.shape, hold.count * nodes))
    parts = []
    for (kind, name), shapes in list(owners.items())[:_MOST_OWNERS_NAMED]:
        bundles = describe_bundles(counted(shapes))
        is_plain = kind is Kind.DEMAND
        parts.append(f"pending {bundles} {name}".strip() if is_plain else f"{kind} {name}".strip() + f" ({bundles})")
    if len(owners) > len(parts):
        parts.append(f"{len(owners) - len(parts)} others")
    return " and ".join(parts)


def _launch(group: NodeGroup, offering: Offering, draft: Draft, is_compared: bool) -> Launch:
    index, holds = draft.index, group.holds()
    node_type, what = index.by_name[group.example.type_name], purpose(holds, group.number)
    launch = partial(Launch, node_type.name, group.number, holds, offering=offering)
    if group.tier is Tier.NEW_MINIMUM:
        reason = describe_bound("min_workers", node_type.min_workers) + (f", with room for {what}" if what else "")
        return launch(reason)
    if not is_compared or len(index.by_name) == 1:
        return launch(what)
    rivals = index.everything & ~index.places[node_type.name] & ~index.prepaid
    for claim, _ in group.given:
        rivals &= index.eligible(claim.need)
    second = _second_best(group, rivals, draft)
    if second is None:
        return launch(f"{what}, which no other type holds")
    price, number, offer = second
    runner_up = f"{number} x {offer.type.name} at {format_price(price)}" + (" in all" if number > 1 else "")
    why = "the cheapest fit"
    if price < group.example.price * group.number - 1e-9 and offer.cost > offer.price and draft.allowed(offer) >= 1:
        runner_up += ", not counting the work that its spot interruptions waste"
    elif price < group.example.price * group.number - 1e-9:
        why = "the best fit within the limits"
        runner_up += f", but {draft.obstacle(offer)[1]}" if draft.allowed(offer) < 1 else ", beyond the limits"
    return launch(f"{what}, as {why}", runner_up)


def _second_best(group: NodeGroup, rivals: int, draft: Draft) -> tuple[float, int, Buyable] | None:
    """The cheapest way to hold the same on one other type: its price, how many nodes, and the type."""
    index = draft.index
    loads: dict[bool, dict[Need, int]] = {}
    for claim, count in group.given:
        load = loads.setdefault(claim.kind is Kind.REQUEST, {})
        load[claim.need] = load.get(claim.need, 0) + count
    can_regroup = all(len(load) == 1 and next(iter(load)).apart < 0 for load in loads.values())
    for load in () if can_regroup else loads.values():
        for name, amount in Resources.total(need.resources.times(count) for need, count in load.items()).items():
            rivals &= index.with_at_least(name, amount)
    best: tuple[float, int, Buyable] | None = None
    for tried, offer in enumerate(index.members(rivals)):
        if best and (offer.price >= best[0] or tried > _MOST_RIVALS or not can_regroup):
            break
        number = group.number
        if can_regroup:
            wanted = [(need, count * group.number) for load in loads.values() for need, count in load.items()]
            space = Space.of(offer.type.resources)
            number = max(math.ceil(count / space.most(need, count)) for need, count in wanted)
        if best is None or offer.price * number < best[0]:
            best = offer.price * number, number, offer
    return best
