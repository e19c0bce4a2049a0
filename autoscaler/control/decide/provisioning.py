"""Turns purchases into orders, and settles the orders that have no answer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from autoscaler.control.decision import Gate, NewOrder, Purchase
from autoscaler.control.records import Reason, Why
from autoscaler.control.snapshot import LISTINGS_TO_CONFIRM, ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model import limits
from autoscaler.model.catalogue import InstanceType, Offering, PriceSource
from autoscaler.model.values import format_price
from autoscaler.planner.launches import purpose
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Cause, Plan, Snapshot

LARGEST_ORDER = 500
MOST_OPEN_ORDERS, _MOST_ORDERS_OF_A_TYPE = 64, 4
FIRST_REPLAY_AFTER = 10.0  # a call that timed out here may still be running there
LONGEST_REPLAY_PAUSE = 120.0

Gates = Mapping[str, Gate | None]  # by provider


def with_unusable_types(cluster: ClusterSnapshot, plan: Plan) -> Plan:
    """Nothing is called impossible while the size of a type is not known."""
    if not cluster.catalogue.unresolved:
        return plan
    name = min(cluster.catalogue.unresolved)
    reason = f"no usable type holds it, and {name} cannot be launched: {cluster.catalogue.unusable[name]}"
    unplaced = (
        replace(e, cause=Cause.UNAVAILABLE, reason=reason) if e.cause is Cause.IMPOSSIBLE else e for e in plan.unplaced
    )
    return replace(plan, unplaced=tuple(unplaced))


def awaited_jobs(cluster: ClusterSnapshot, plan: Plan) -> frozenset[str]:
    """Of the jobs that are passed over, those whose work nothing else could be bought for."""
    waiting = {(entry.kind, entry.name if entry.shape is None else entry.shape) for entry in plan.unplaced}
    return frozenset(
        node_id
        for node_id in cluster.offers.passed_over
        if any((hold.kind, key) in waiting for hold in cluster.nodes[node_id].holds for key in (hold.name, hold.shape))
    )


def held_up(cluster: ClusterSnapshot, plan: Plan, shut: Gates) -> dict[str, str]:
    choices = cluster.offers.choices
    return {
        launch.type_name: gate or f"waiting for spot: {choices[launch.type_name].why_not}"
        for launch in plan.launch
        if (gate := shut[cluster.provider_of(launch.type_name)]) or launch.offering in choices[launch.type_name].awaited
    }


def orders_for(
    cluster: ClusterSnapshot, purchases: Sequence[Purchase], shut: Gates, timers: Timers, more_waits: bool
) -> tuple[NewOrder, ...]:
    """What is beyond the bounds of one tick is planned again on the next."""
    if not purchases:
        return ()
    planned = sum(each.launch.count for each in purchases if not each.replaces)
    purchases = [each for each in purchases if not shut[cluster.provider_of(each.launch.type_name)]]
    on_trial = next((p.launch.type_name for p in purchases if p.launch.type_name in cluster.offers.shared_trial), None)
    alike: dict[tuple[str, Offering, bool], list[Purchase]] = {}
    for purchase in purchases:
        name, choice = purchase.launch.type_name, cluster.offers.choices[purchase.launch.type_name]
        offering = purchase.launch.offering or next(iter(choice.offerings), None)
        if (
            offering
            and offering not in choice.awaited
            and (name == on_trial or name not in cluster.offers.shared_trial)
        ):
            alike.setdefault((name, offering, purchase.reason is Reason.SPOT_IS_BACK), []).append(purchase)
    orders: list[NewOrder] = []
    nodes_left = limits.MAX_NODES - len(cluster.nodes)
    for (name, offering, is_a_try), group in alike.items():
        node_type, choice = cluster.catalogue.types[name], cluster.offers.choices[name]
        size = min(
            (n for each, n in choice.order_sizes.items() if each.market is offering.market), default=LARGEST_ORDER
        )
        most = min(nodes_left, size * min(MOST_OPEN_ORDERS - cluster.open_orders - len(orders), _MOST_ORDERS_OF_A_TYPE))
        wanted: list[Purchase] = []
        for purchase in group:
            wanted += [purchase] * min(purchase.launch.count, most - len(wanted))
        nodes_left -= len(wanted)
        for batch in (tuple(wanted[start : start + size]) for start in range(0, len(wanted), size)):
            why = Why(batch[0].reason, _describe(node_type, offering, batch, "" if is_a_try else choice.why_not))
            orders.append(
                NewOrder(
                    cluster.provider_of(name), node_type, offering, batch, why, is_a_try or offering in choice.retried
                )
            )
    ordered = [each for order in orders for each in order.nodes]
    if orders and (more_waits or len(ordered) < planned or any(each.replaces for each in ordered)):
        timers.look_again()
    return tuple(orders)


def settle_unanswered(
    cluster: ClusterSnapshot, snapshot: Snapshot, shut: Gates, timers: Timers
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The orders to send again, and those to abandon. Each is first looked for in listings that began after it."""
    if not cluster.open_orders:
        return (), ()
    timers.look_again()
    resend, abandon, budget = [], [], Budget(snapshot)
    is_within_limits = not (budget.over_node_limit() or budget.over_cost_limit())
    for each in cluster.unanswered:
        listed_at, may_launch = cluster.providers[each.provider].listed_at, is_within_limits and not shut[each.provider]
        confirmed_at = listed_at[0] if len(listed_at) == LISTINGS_TO_CONFIRM else -math.inf
        order, since = each.order, each.created_at if each.unknown_since is None else each.unknown_since
        pause = min(LONGEST_REPLAY_PAUSE, FIRST_REPLAY_AFTER * 2 ** min(each.attempts - 1, 10))
        # What is known of an unusable type may be from before an edit.
        is_usable, is_hung = order.type_name not in cluster.catalogue.unusable, order.token in cluster.hung_orders
        node_type = cluster.catalogue.resolved(order.type_name) if is_usable else None
        # A call that hangs may launch at any age, and only a replay can settle whether it will.
        is_open = is_hung or (len(each.waiting) == order.count and not each.is_expired(cluster.now))
        is_open &= not cluster.offers.passed_over.intersection(each.waiting)
        if each.waiting and is_open and may_launch and node_type and not budget.over_type_limit(node_type):
            resend += [order.token] if listed_at[-1] >= since + pause else []
        elif not each.waiting or (
            not is_hung and confirmed_at >= since + max(pause, cluster.providers[each.provider].lag)
        ):
            abandon.append(order.token)
    return tuple(resend), tuple(abandon)


def _describe(node_type: InstanceType, offering: Offering, batch: Sequence[Purchase], why_not_cheaper: str) -> str:
    reasons = list(dict.fromkeys(purchase.launch.reason for purchase in batch))
    why = "; ".join(reasons)
    if len(reasons) > 2 and all(purchase.launch.holds for purchase in batch):
        why = purpose([hold for purchase in batch for hold in purchase.launch.holds])
    is_estimate = node_type.price_source is PriceSource.ESTIMATE and offering.price == node_type.price
    price = "an estimated " * is_estimate + format_price(offering.price) + " each" * (len(batch) > 1)
    fallback = f" ({why_not_cheaper})" if why_not_cheaper else ""
    return f"{len(batch)} x {node_type.name}{offering.aside} at {price} for {why}{fallback}"
