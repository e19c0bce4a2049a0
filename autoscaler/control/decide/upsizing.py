"""Buys one size up where work has been arriving one task at a time, and a shared node would have been cheaper."""

from collections.abc import Sequence
from dataclasses import replace

from autoscaler.control.decide.idle_timeout import is_oversized, usual_price
from autoscaler.control.decide.replacement import reserve
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.model.amounts import ACCELERATORS, GPU, UNIT, Resources
from autoscaler.model.demand import Kind, Shape
from autoscaler.model.values import format_price
from autoscaler.planner.launches import purpose
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Buyable, Cause, Launch, Plan, Snapshot
from autoscaler.planner.type_index import index_of

LATELY = 4 * 3600.0
LEAST_GAIN = 1.25  # the price of the separate nodes over that of the shared one
MOST_EXPENSIVE = 3.0  # times the price of the planned node
_NODES_WEIGHED = 50

_Load = tuple[Resources, float]  # what runs on a node, and the price of the cheapest node that holds it


def upsized(cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan) -> Plan:
    """Only a lone node is changed: where several are planned, the planner has seen enough to choose the size."""
    if len(plan.launch) != 1 or any(entry.cause is not Cause.IMPOSSIBLE for entry in plan.unplaced):
        return plan
    launch = plan.launch[0]
    small = index_of(snapshot.types).offer(launch.type_name)
    is_plain = (
        launch.count == 1 and {hold.kind for hold in launch.holds} == {Kind.DEMAND} and not small.type.min_workers
    )
    if not is_plain or (launch.offering and launch.offering.prepaid) or usual_price(cluster, launch.type_name) is None:
        return plan
    held = Resources.total(_in_whole_gpus(hold.shape.resources).times(hold.count) for hold in launch.holds)
    loads = _recent_loads(cluster, snapshot, small)
    choices = [
        (_gain(offer, held, small.price, loads), offer)
        for offer in (snapshot.types if loads else ())
        if _could_stand_in(offer, small, launch, held) and usual_price(cluster, offer.type.name) is not None
        if not is_oversized(cluster, offer.type.name, cluster.now)
    ]
    gain, large = max(choices, key=lambda choice: choice[0], default=(0.0, small))
    if (
        gain < LEAST_GAIN
        or gain <= _gain(small, held, small.price, loads)
        or reserve(Budget(snapshot), large.type.name)
    ):
        return plan
    apart = format_price(gain * large.price)
    reason = f"{purpose(launch.holds)}, with room for more: like work on nodes of its own costs {apart}"
    runner_up = f"{small.type.name} at {format_price(small.price)}"
    return replace(
        plan,
        launch=(replace(launch, type_name=large.type.name, reason=reason, runner_up=runner_up, offering=None),),
        hourly_cost=large.price,
    )


def _could_stand_in(offer: Buyable, small: Buyable, launch: Launch, held: Resources) -> bool:
    node_type = offer.type
    return (
        small.price < offer.price <= MOST_EXPENSIVE * small.price
        and not (offer.why_not or node_type.dedicated)
        and node_type.resources.keys() == small.type.resources.keys()
        and held.fits_in(node_type.resources)
        and (node_type.provider, node_type.region) == (small.type.provider, small.type.region)
        and all(hold.shape.selector.matches(node_type.labels_in(offer.choices[0])) for hold in launch.holds)
    )


def _recent_loads(cluster: ClusterSnapshot, snapshot: Snapshot, small: Buyable) -> list[_Load]:
    """Of the busy nodes that were bought lately for work of this sort, the newest first."""
    sort, since = ACCELERATORS.intersection(small.type.resources), cluster.now - LATELY
    loads = []
    for view in snapshot.nodes[: -_NODES_WEIGHED - 1 : -1]:
        if view.owned and view.busy and cluster.nodes[view.id].created_at >= since:
            used = _in_whole_gpus(view.total.minus(view.free))
            if (
                used
                and ACCELERATORS.intersection(used) == sort
                and (price := cluster.catalogue.price_alone(Shape(used)))
            ):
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
