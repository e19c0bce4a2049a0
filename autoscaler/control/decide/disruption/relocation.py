"""Replaces a node with one of the same type: on-demand with spot, or spot at risk with spot elsewhere."""

from collections.abc import Iterator

from autoscaler.control.decide.replacement import budget_after
from autoscaler.control.decision import Action, Disruption, Purchase
from autoscaler.control.records import Node, Reason, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.model.values import format_duration, format_price
from autoscaler.planner.snapshot import Buyable, Launch, NodeView, Plan, Snapshot
from autoscaler.planner.spreading import Spreader
from autoscaler.planner.type_index import index_of

_WORTH_MOVING = 0.8  # the most that spot may cost, as a share of what the node does
_SOON = 300.0  # an idle node that goes within this time is left to go
_YOUNG, _OLD = 1800.0, 3600.0  # work that has run for long is likely to run for long yet


def successors(
    cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan, taken: list[Purchase]
) -> tuple[list[Purchase], dict[str, str]]:
    """And by type, the limit that keeps it from spot.

    The new node comes first, so trying is also how the loop finds out that spot is back.
    """
    with_spot = index_of(snapshot.types).best_on_spot if cluster.settings.return_to_spot else set()
    if not (with_spot or cluster.at_risk):
        return [], {}
    offers = {offer.type.name: offer for offer in snapshot.types if offer.available is None}
    spoken_for = {old for node in cluster.unsteady.values() if node.state in ON_THE_WAY for old in node.replaces}
    spoken_for.update(old for purchase in taken for old in purchase.replaces)
    budget, purchases, limits = budget_after(snapshot, plan), list[Purchase](), dict[str, str]()
    for purchase in taken:
        budget.take(budget.offer(purchase.launch.type_name), 1)
    spreader = Spreader(snapshot.nodes, 0.0 if budget.price_left is not None else None)
    for view in snapshot.nodes:
        is_fallback = view.type_name in with_spot and view.offering.market is Market.ON_DEMAND
        if not (is_fallback or view.id in cluster.at_risk) or view.id in spoken_for or view.type_name not in offers:
            continue
        node = cluster.nodes[view.id]
        if not (node.advice or node.may_return_to_spot):
            continue
        if not _may_move(cluster, node, view, plan) or not (offer := _instead(cluster, node, offers, plan)):
            continue
        if budget.allowed(offer) >= 1:
            ((offering, _),) = spreader.spread(offer, 1)
            budget.take(offer, 1)
            purchases.append(_purchase(cluster, node, offering))
        elif is_fallback and view.type_name not in limits:
            limits[view.type_name] = budget.obstacle(offer)[1]
    is_changing = purchases or plan.launch or cluster.unsteady
    return purchases, {} if is_changing else limits


def call_off(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    """Its free room would be wasted for as long as that work runs."""
    for node in (each for each in cluster.unsteady.values() if each.leaves_for(Reason.SPOT_IS_BACK)):
        member = cluster.members.get(node.id)
        if node.state is State.READY and member and member.free and (member.oldest_s or 0.0) > _OLD:
            yield Disruption(
                node.id, Action.KEEP, Why(Reason.SPOT_IS_BACK, f"its work has run for {format_duration(_OLD)}")
            )


def _may_move(cluster: ClusterSnapshot, node: Node, view: NodeView, plan: Plan) -> bool:
    if (
        node.state is not State.READY
        or node.leaving
        or node.id in cluster.protected
        or not cluster.catalogue.type_of(node)
    ):
        return False
    if cluster.may_run_unseen(node):
        movable = {each.request.name for each in cluster.requests if each.request.movable}
        return all(hold.name in movable for hold in node.requested)
    if not view.busy:
        return node.id in plan.kept or view.idle_timeout - view.idle_s > _SOON
    member = cluster.members.get(node.id)
    if member is None or member.movable:
        return member is not None
    # With no cordon it would go on taking work, and its successor would stand idle.
    return bool(node.advice) or (cluster.can_uncordon and (member.oldest_s or 0.0) < _YOUNG)


def _instead(cluster: ClusterSnapshot, node: Node, offers: dict[str, Buyable], plan: Plan) -> Buyable | None:
    """The type, with only the offerings that are better and suit all that the node is for."""
    offer, member = offers[node.type_name], cluster.members.get(node.id)
    shapes = [hold.shape for hold in plan.placed.get(node.id, ())]
    if member and member.busy:
        shapes += [*(hold.shape for hold in node.holds), *(shape for shape, _ in member.running)]
    here, awaited = (node.offering.market, node.offering.zone), cluster.offers.choices[node.type_name].awaited
    better = tuple(
        each
        for each in offer.choices
        if each not in awaited and (each.market, each.zone) != here
        if node.id in cluster.at_risk or offer.cost_of(each) <= _WORTH_MOVING * node.offering.price
        if node.id in cluster.at_risk or each.market is Market.SPOT
        if all(shape.selector.matches(offer.type.labels_in(each)) for shape in shapes if shape.selector)
    )
    return Buyable(offer.type, better[0].price, None, "", better, offer.surcharges) if better else None


def _purchase(cluster: ClusterSnapshot, node: Node, offering: Offering) -> Purchase:
    if advice := cluster.at_risk.get(node.id):
        reason, text = Reason.AT_RISK, f"replacing {node.id} early: {advice}"
    else:
        reason, text = Reason.SPOT_IS_BACK, f"replacing on-demand nodes at {format_price(node.offering.price)}"
    return Purchase(Launch(node.type_name, 1, (), text, offering=offering), reason, (node.id,))
