"""Buys one size up where work has been arriving one task at a time, and a shared node would have been cheaper."""

from collections.abc import Sequence
from dataclasses import replace

from autoscaler.control.context import Context
from autoscaler.control.launcher import Purchase
from autoscaler.control.rollout import Budget
from autoscaler.control.thrift.history import History, accelerators_of
from autoscaler.model.amounts import GPU, UNIT, Resources
from autoscaler.model.demand import Kind, Shape
from autoscaler.model.values import format_price
from autoscaler.planner.launches import purpose
from autoscaler.planner.snapshot import Buyable, Cause, Launch, Plan, Snapshot

LATELY = 4 * 3600.0
LEAST_GAIN = 1.25  # the price of the separate nodes over that of the shared one
DEAREST = 3.0  # times the price of the planned node
_NODES_WEIGHED = 50

_Load = tuple[Resources, float]  # what runs on a node, and the price of the cheapest node that holds it


def sized_for_recent_work(
    context: Context, history: History, snapshot: Snapshot, plan: Plan, planned: list[Purchase]
) -> list[Purchase]:
    """Only a lone node is changed: where several are planned, the planner has seen enough to choose the size."""
    if len(planned) != 1 or any(entry.cause is not Cause.IMPOSSIBLE for entry in plan.unplaced):
        return planned
    launch = planned[0].launch
    small = next(offer for offer in snapshot.types if offer.type.name == launch.type_name)
    if launch.count != 1 or {hold.kind for hold in launch.holds} != {Kind.DEMAND} or small.type.min_workers:
        return planned
    if history.usual_price(launch.type_name) is None:
        return planned
    held = Resources.total(_in_whole_gpus(hold.shape.resources).times(hold.count) for hold in launch.holds)
    loads = _recent_loads(context, history, snapshot, small)
    choices = [
        (_gain(offer, held, small.price, loads), offer)
        for offer in (snapshot.types if loads else ())
        if _could_stand_in(offer, small, launch, held) and history.usual_price(offer.type.name) is not None
        if not history.is_oversized(offer.type.name, context.timers.now)
    ]
    gain, large = max(choices, key=lambda choice: choice[0], default=(0.0, small))
    if (
        gain < LEAST_GAIN
        or gain <= _gain(small, held, small.price, loads)
        or Budget(snapshot, []).take(large.type.name)
    ):
        return planned
    apart = format_price(gain * large.price)
    reason = f"{purpose(launch.holds)}, with room for more: like work on nodes of its own costs {apart}"
    runner_up = f"{small.type.name} at {format_price(small.price)}"
    return [Purchase(replace(launch, type_name=large.type.name, reason=reason, runner_up=runner_up))]


def _could_stand_in(offer: Buyable, small: Buyable, launch: Launch, held: Resources) -> bool:
    kind = offer.type
    return (
        small.price < offer.price <= DEAREST * small.price
        and not (offer.why_not or kind.dedicated)
        and kind.resources.keys() == small.type.resources.keys()
        and held.fits_in(kind.resources)
        and all(hold.shape.selector.matches(kind.node_labels) for hold in launch.holds)
    )


def _recent_loads(context: Context, history: History, snapshot: Snapshot, small: Buyable) -> list[_Load]:
    """Of the busy nodes that were bought lately for work of this sort, the newest first."""
    sort, since = accelerators_of(small.type.resources), context.timers.now - LATELY
    loads = []
    for view in snapshot.nodes[: -_NODES_WEIGHED - 1 : -1]:
        if view.owned and view.busy and context.fleet.nodes[view.id].created_at >= since:
            used = _in_whole_gpus(view.total.minus(view.free))
            if used and accelerators_of(used) == sort and (price := history.price_alone(Shape(used))):
                loads.append((used, price))
    return loads


def _gain(offer: Buyable, held: Resources, price_of_held: float, loads: Sequence[_Load]) -> float:
    """The price of the nodes whose work one node of this type would hold, over its own."""
    room, worth = offer.type.resources.minus(held), price_of_held
    for used, price in loads:
        if used.fits_in(room):
            room, worth = room.minus(used), worth + price
    return worth / offer.price


def _in_whole_gpus(resources: Resources) -> Resources:
    return Resources({name: -(-n // UNIT) * UNIT if name == GPU else n for name, n in resources.items()})
