"""Replaces nodes whose launch parameters have changed: as they fall idle, a few at a time, new before old."""

from collections import Counter

from autoscaler.control.context import Context
from autoscaler.control.launcher import Purchase
from autoscaler.control.records import NodeRecord
from autoscaler.model.lifecycle import ON_THE_WAY, SERVING, State
from autoscaler.planner.snapshot import Buyable, Launch, Plan, Snapshot


def hand_over(context: Context) -> None:
    """Marks the nodes whose successors are ready."""
    fleet = context.fleet
    for successor in fleet.nodes.values():
        if not successor.replaces or successor.state is not State.READY or successor.exit:
            continue
        for old in filter(None, map(fleet.nodes.get, successor.replaces)):
            if old.exit is None and old.state in SERVING:
                fleet.mark_to_leave(old, successor.replaced_exit, f"replaced by {successor}")
        successor.replaces = ()
        fleet.changed(successor)


def successors(context: Context, snapshot: Snapshot, plan: Plan, planned: list[Purchase]) -> list[Purchase]:
    nodes, types = context.fleet.nodes.values(), context.catalogue.types
    outdated = [
        node for node in nodes if node.type_name in types and node.fingerprint != types[node.type_name].fingerprint
    ]
    if not outdated:
        context.journal.notes("rollout", ())
        return []
    spoken_for = {old for node in nodes if node.state in ON_THE_WAY for old in node.replaces}
    under_way = Counter(node.type_name for node in outdated if node.id in spoken_for or _is_going(node))
    spoken_for.update(ending.node_id for ending in plan.terminate)
    proven = {node.type_name for node in nodes if node.state is State.READY and context.current_type(node)}
    budget = Budget(snapshot, planned)
    purchases, pauses = [], {}
    for node in outdated:
        is_idle = node.idle_since is not None and not context.is_protected(node)
        if node.state is not State.READY or node.exit or not is_idle or node.id in spoken_for:
            continue
        if under_way.total() >= context.settings.max_replacing:
            break
        if node.type_name not in proven and under_way[node.type_name]:
            continue
        if obstacle := budget.take(node.type_name):
            if not under_way:
                pauses[node.type_name] = f"replacing the outdated nodes of {node.type_name} is paused: {obstacle}"
            continue
        under_way[node.type_name] += 1
        reason = f"replacing {node.id}, whose launch parameters have changed"
        purchases.append(Purchase(Launch(node.type_name, 1, (), reason), (node.id,)))
    context.journal.notes("rollout", pauses.values())
    return purchases


def _is_going(node: NodeRecord) -> bool:
    return node.state not in SERVING or (node.exit is not None and node.idle_since is not None)


class Budget:
    """What the limits leave for launches beside those that are planned."""

    def __init__(self, snapshot: Snapshot, planned: list[Purchase]) -> None:
        self._snapshot = snapshot
        self._offers = {offer.type.name: offer for offer in snapshot.types}
        self._existing = Counter(node.type_name for node in snapshot.nodes if node.owned)
        self._bought: Counter[str] = Counter()
        self._cost = sum(node.price for node in snapshot.nodes if node.owned)
        for purchase in planned:
            self._add(self._offers[purchase.launch.type_name], purchase.launch.count)

    def take(self, type_name: str) -> str | None:
        """Counts one more node in, or says what forbids it."""
        offer, snapshot = self._offers[type_name], self._snapshot
        if offer.available is not None and self._bought[type_name] >= offer.available:
            return offer.why_not
        bounds = (
            (
                f"max_workers of {type_name}",
                offer.type.max_workers,
                self._existing[type_name] + self._bought[type_name] + 1,
            ),
            ("max_workers", snapshot.max_workers, self._existing.total() + self._bought.total() + 1),
            ("max_hourly_cost", snapshot.max_hourly_cost, self._cost + offer.price - 1e-9),
        )
        for name, most, then in bounds:
            if most is not None and then > most:
                return f"{name} leaves no room to start the new node first"
        self._add(offer, 1)
        return None

    def _add(self, offer: Buyable, count: int) -> None:
        self._bought[offer.type.name] += count
        self._cost += offer.price * count
