"""Finds nodes whose work or requests would cost less elsewhere, by asking what the planner would do without them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from autoscaler.control.decide.planner_input import work_of
from autoscaler.control.decision import Saving
from autoscaler.control.ports.engine import Member
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import Market
from autoscaler.model.demand import Bundles, Demand, Kind, counted
from autoscaler.model.values import format_price
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Buyable, Cause, Launch, NodeView, Snapshot

LEAST_SHARE_SAVED = 0.1
_LARGEST_GROUP = 4
_MOST_PLANS = 12  # in one search, which a tick waits for
_MOST_CANDIDATES = 50
MOST_NODES = 200  # whose room is looked at
_MOST_SHAPES = 50  # on one node, or in all requests, since each plan of a search packs them
_THIN = 0.95  # the share of its price that a node's work is worth


def find_savings(snapshot: Snapshot, members: Mapping[str, Member]) -> list[Saving]:
    """Among the nodes that `members` names. No two savings share a node, and each is what it would save alone."""
    snapshot, candidates = _narrowed(snapshot, members)
    work = {view.id: bundles for view in candidates if (bundles := work_of(members[view.id])) or not view.busy}
    waste = {view.id: _waste(view, snapshot.types) for view in candidates if view.id in work}
    thin = [view for view in candidates if view.id in waste and waste[view.id] > (1 - _THIN) * view.price]
    thin.sort(key=lambda view: -waste[view.id])
    savings, plans = [], 0
    while thin and plans < _MOST_PLANS:
        groups = list(_groups(thin))
        plans += len(groups)
        found = filter(None, (_saving(snapshot, group, work) for group in groups))
        # By the node, so that nodes which each save alone are not tied into one larger move.
        best = max(found, key=lambda saving: round(saving.dollars_an_hour / len(saving.node_ids), 9), default=None)
        if best:
            savings.append(best)
        thin = [view for view in thin[1:] if not (best and view.id in best.node_ids)]
    return sorted(savings, key=lambda saving: -saving.dollars_an_hour)


def _narrowed(snapshot: Snapshot, members: Mapping[str, Member]) -> tuple[Snapshot, list[NodeView]]:
    """In a large fleet only the emptiest nodes are candidates and room, so that a search takes a bounded time."""
    own_offer = {offer.type.name: (offer,) for offer in snapshot.types}
    emptiest = sorted(snapshot.nodes, key=lambda view: -_waste(view, own_offer.get(view.type_name, ())))
    candidates = [view for view in emptiest if view.id in members and view.price]
    candidates = [view for view in candidates if len(members[view.id].running) <= _MOST_SHAPES]
    if len(emptiest) <= MOST_NODES and sum(len(request.bundles) for request in snapshot.requests) <= _MOST_SHAPES:
        return snapshot, candidates[:_MOST_CANDIDATES]
    # The requests stay covered, as no node that counts toward one is a candidate.
    candidates = [view for view in candidates if not _is_requested(view)][:_MOST_CANDIDATES]
    nodes = {view.id: view for view in (*candidates, *[each for each in emptiest if each.busy][:MOST_NODES])}
    minimums = Counter({offer.type.name: offer.type.min_workers for offer in snapshot.types})
    for view in emptiest:
        if view.id not in nodes and view.serving and minimums[view.type_name] > 0:
            minimums[view.type_name] -= 1
            nodes[view.id] = view._replace(free=Resources(), free_gpus=None, holds=())
    return replace(snapshot, nodes=tuple(nodes.values()), requests=()), candidates


def _is_requested(view: NodeView) -> bool:
    return any(hold.kind is Kind.REQUEST for hold in view.holds)


def _waste(view: NodeView, offers: Sequence[Buyable]) -> float:
    """The node's price, less that of its work's share of the type on which that share is cheapest."""
    used = view.total.minus(view.free)
    if not view.busy:
        used = Resources.total(
            each.shape.resources.times(each.count) for each in view.holds if each.kind is Kind.REQUEST
        )
    shares = (
        offer.price * max((amount / offer.type.resources[name] for name, amount in used.items()), default=0.0)
        for offer in offers
        if (used.fits_in(offer.type.resources) if view.busy else used.keys() <= offer.type.resources.keys())
    )
    return view.price - min(shares, default=view.price)


def _groups(thin: Sequence[NodeView]) -> Iterator[Sequence[NodeView]]:
    """The thinnest node, alone and with the next ones that have the same kinds of resources."""
    alike = [view for view in thin if view.total.keys() == thin[0].total.keys()][:_LARGEST_GROUP]
    return (alike[:size] for size in range(1, len(alike) + 1))


def _saving(snapshot: Snapshot, group: Sequence[NodeView], work: Mapping[str, Bundles]) -> Saving | None:
    ids = tuple(view.id for view in group)
    moved = tuple(Demand(*bundle) for bundle in counted(bundle for node_id in ids for bundle in work[node_id]))
    minimums = {offer.type.name for offer in snapshot.types if offer.type.min_workers}
    others = tuple(view for view in snapshot.nodes if view.id not in ids and _stays(view, minimums))
    plan = planning.plan(replace(snapshot, nodes=others, demand=moved, gangs=(), upscaling_speed=None))
    launched, price = sum(launch.count for launch in plan.launch), sum(view.price for view in group)
    # What no type holds is no obstacle, unless it is on these very nodes.
    held = {(hold.name, hold.shape) for view in group for hold in view.holds if hold.kind is Kind.REQUEST}
    is_short = any(
        entry.cause is not Cause.IMPOSSIBLE or entry.kind is Kind.DEMAND or (entry.name, entry.shape) in held
        for entry in plan.unplaced
    )
    if is_short or (launched > 1 and moved) or price - plan.hourly_cost < LEAST_SHARE_SAVED * price:
        return None
    old = ", ".join(f"{count} x {name}" for name, count in Counter(view.type_name for view in group).items())
    new = " and ".join(_describe(*each, snapshot.types) for each in _by_type(plan.launch).items()) or "the other nodes"
    what = "the work" if moved else "what requests hold"
    description = f"{what} on {old} ({', '.join(ids)}) at {format_price(price)} would fit on {new}"
    return Saving(ids, round(price - plan.hourly_cost, 6), description, plan.launch)


def _stays(view: NodeView, minimums: Collection[str]) -> bool:
    """An idle node is no free room, as it is about to go, unless min_workers or a request keeps it."""
    return view.busy or not view.owned or view.type_name in minimums or _is_requested(view)


def _by_type(launches: Sequence[Launch]) -> Counter[str]:
    return Counter(launch.type_name for launch in launches for _ in range(launch.count))


def _describe(type_name: str, count: int, offers: Sequence[Buyable]) -> str:
    offer = next(offer for offer in offers if offer.type.name == type_name)
    is_spot = any(each.price == offer.price and each.market is Market.SPOT for each in offer.type.offerings)
    one = f"{'spot ' * is_spot}{type_name} at {format_price(offer.price)}"
    return f"one {one}" if count == 1 else f"{count} x {one} each"
