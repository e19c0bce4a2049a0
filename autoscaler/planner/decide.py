"""One decision: what to launch, what to let go, and what cannot be served."""

from collections import Counter
from dataclasses import dataclass, field

from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Hold, Kind, Request, Shape, counted, describe_bundles
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import Buyable, Cause, Launch, NodeView, Plan, Snapshot, Termination, Unplaced


@dataclass
class _Room:
    node: NodeView
    free: Resources
    unrequested: Resources
    holds: list[Hold] = field(default_factory=list)

    def take(self, kind: Kind, name: str, shape: Shape, wanted: int) -> int:
        room = self.unrequested if kind is Kind.REQUEST else self.free
        count = min([wanted, *(room.get(key, 0) // amount for key, amount in shape.resources.items())])
        if not count or not shape.selector.matches(self.node.labels):
            return 0
        setattr(self, "unrequested" if kind is Kind.REQUEST else "free", room.minus(shape.resources.times(count)))
        self.holds.append(Hold(kind, name, shape, count))
        return count


def plan(snapshot: Snapshot) -> Plan:
    serving = sorted((n for n in snapshot.nodes if n.serving), key=lambda n: (n.owned, n.state != "ready", not n.busy))
    rooms = [_Room(node, node.free, node.total) for node in serving]
    existing = len(rooms)
    owned = [node for node in snapshot.nodes if node.owned]
    counts = Counter(node.type_name for node in owned)
    bought: Counter[str] = Counter()
    spent = [sum(node.price for node in owned)]

    def may_buy(offer: Buyable) -> bool:
        name = offer.type.name
        bounds = [
            (offer.type.max_workers, counts[name] + 1),
            (offer.available, bought[name] + 1),
            (snapshot.max_workers, counts.total() + 1),
            (snapshot.max_hourly_cost, spent[0] + offer.price - 1e-9),
        ]
        return all(most is None or after <= most for most, after in bounds)

    def buy(offer: Buyable) -> _Room:
        kind = offer.type
        counts[kind.name] += 1
        bought[kind.name] += 1
        spent[0] += offer.price
        node = NodeView("", kind.name, State.REQUESTED, kind.resources, kind.resources, kind.node_labels, offer.price)
        rooms.append(_Room(node, kind.resources, kind.resources))
        return rooms[-1]

    alive = Counter(node.type_name for node in serving if node.owned)
    for offer in snapshot.types:
        while alive[offer.type.name] + bought[offer.type.name] < offer.type.min_workers and may_buy(offer):
            buy(offer)

    claims = [(d.priority, Kind.DEMAND, d.name, d.shape, d.count) for d in snapshot.demand]
    claims += [(g.priority, Kind.GANG, g.name, *bundle) for g in snapshot.gangs for bundle in g.bundles]
    claims += [(r.priority, Kind.REQUEST, r.name, *bundle) for r in snapshot.requests for bundle in r.bundles]
    unplaced = []
    for _, kind, name, shape, left in sorted(claims, key=lambda c: (-c[0], c[1], -c[3].resources.get("GPU", 0))):
        for room in rooms:
            left -= room.take(kind, name, shape, left)
        fitting = [offer for offer in snapshot.types if shape.fits(offer.type.resources, offer.type.node_labels)]
        fitting = [offer for offer in fitting if not offer.type.dedicated] or fitting
        while left and (allowed := [offer for offer in fitting if may_buy(offer)]):
            left -= buy(_cheapest(allowed, shape, left)).take(kind, name, shape, left)
        if left:
            resting = next((offer.why_not for offer in fitting if offer.why_not), "")
            cause = Cause.UNAVAILABLE if resting else Cause.LIMIT if fitting else Cause.IMPOSSIBLE
            reason = resting or ("a limit is reached" if fitting else f"no type can hold {shape}")
            unplaced.append(Unplaced(kind, name, shape, left, cause, reason))

    placed = {room.node.id: tuple(room.holds) for room in rooms[:existing] if room.holds}
    launches = Counter((room.node.type_name, tuple(room.holds)) for room in rooms[existing:])
    return Plan(
        tuple(Launch(name, count, holds, _purpose(holds)) for (name, holds), count in launches.items()),
        _release(snapshot, serving, placed, alive),
        tuple(unplaced),
        placed,
        {node_id: _purpose(holds) for node_id, holds in placed.items()},
        sum(room.node.price for room in rooms[existing:]),
    )


def why_never(snapshot: Snapshot, request: Request) -> str | None:
    """Why the request could not be met even with the cluster to itself and everything in stock."""
    types = tuple(Buyable(offer.type, offer.type.offerings[0].price) for offer in snapshot.types)
    others = tuple(node for node in snapshot.nodes if not node.owned)
    alone = Snapshot(types, others, (), (), (request,), (), snapshot.max_workers, snapshot.max_hourly_cost)
    return next((entry.reason for entry in plan(alone).unplaced), None)


def _cheapest(offers: list[Buyable], shape: Shape, wanted: int) -> Buyable:
    def price_per_bundle(offer: Buyable) -> tuple[float, float, str]:
        held = min([wanted, *(offer.type.resources[key] // amount for key, amount in shape.resources.items())])
        return round(offer.price / held, 9), offer.price, offer.type.name

    return min(offers, key=price_per_bundle)


def _purpose(holds: tuple[Hold, ...]) -> str:
    return describe_bundles(counted((hold.shape, hold.count) for hold in holds)) or "min_workers"


def _release(
    snapshot: Snapshot, serving: list[NodeView], placed: dict[str, tuple[Hold, ...]], alive: Counter[str]
) -> tuple[Termination, ...]:
    types = {offer.type.name: offer.type for offer in snapshot.types}
    released = []
    for node in reversed(serving):
        kind = types.get(node.type_name)
        if kind is None or not node.owned or node.busy or node.state is not State.READY:
            continue
        bounds = [(kind.max_workers, alive[kind.name]), (snapshot.max_workers, alive.total())]
        over = any(most is not None and count > most for most, count in bounds)
        idled_out = node.id not in placed and node.idle_s >= node.idle_timeout
        if alive[kind.name] > kind.min_workers and (over or idled_out):
            alive[kind.name] -= 1
            released.append(
                Termination(node.id, "over max_workers" if over else f"idle for {format_duration(node.idle_s)}")
            )
    return tuple(released)
