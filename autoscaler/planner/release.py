"""Which idle nodes go, and why the others stay."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration, format_price
from autoscaler.planner.market import Market
from autoscaler.planner.packing.problem import PRICE_SLACK
from autoscaler.planner.snapshot import NodeView, Snapshot, Termination


def release(snapshot: Snapshot, market: Market, needed: Collection[str]) -> tuple[list[Termination], Mapping[str, str]]:
    """The nodes to terminate, and those that only a minimum keeps. Over a limit even a needed node goes."""
    ours = [node for node in snapshot.nodes if node.owned and node.serving]
    idle = [node for node in ours if not node.busy and node.state is State.READY]
    if not idle and not market.minimums:
        return [], {}
    idle.reverse()
    idle.sort(key=lambda node: (node.id in needed, node.idle_s < node.idle_timeout, -node.price, -node.idle_s))
    fleet = _Fleet(snapshot, market, ours)
    going: dict[str, str] = {}
    # A type's own limit comes first, since what goes for it counts toward the shared ones too.
    for reason_for in (
        fleet.over_own_limit,
        lambda node: "" if node.id in needed else _idled_out(node),
        fleet.over_limit,
    ):
        for node in idle:
            if node.id not in going and (reason := reason_for(node)) and fleet.may_lose(node):
                fleet.lose(node)
                going[node.id] = reason
    kept = {
        node.id: f"min_workers of {node.type_name} is {fleet.minimum(node)}"
        for node in (ours if market.minimums else ())
        if not node.busy and node.id not in going and not fleet.may_lose(node)
    }
    return [Termination(*ending) for ending in going.items()], kept


def _idled_out(node: NodeView) -> str:
    return f"idle for {format_duration(node.idle_s)}" if node.idle_s >= node.idle_timeout else ""


class _Fleet:
    """The nodes that are not on their way out."""

    def __init__(self, snapshot: Snapshot, market: Market, nodes: list[NodeView]) -> None:
        self._snapshot, self._market = snapshot, market
        self._counts, self._total = Counter(node.type_name for node in nodes), len(nodes)
        self._ready = Counter(node.type_name for node in nodes if node.state is State.READY)
        self._price = math.fsum(node.price for node in nodes)

    def minimum(self, node: NodeView) -> int:
        place = self._market.index.get(node.type_name)
        return 0 if place is None else self._market.offers[place].type.min_workers

    def may_lose(self, node: NodeView) -> bool:
        """A booting node stands in for no ready one, since it may never join."""
        others = self._ready if node.state is State.READY else self._counts
        return others[node.type_name] > self.minimum(node)

    def lose(self, node: NodeView) -> None:
        self._counts[node.type_name] -= 1
        self._ready[node.type_name] -= 1
        self._total -= 1
        self._price -= node.price

    def over_own_limit(self, node: NodeView) -> str:
        place = self._market.index.get(node.type_name)
        most = None if place is None else self._market.offers[place].type.max_workers
        is_over = most is not None and self._counts[node.type_name] > most
        return f"idle, and {node.type_name} is over its max_workers of {most}" if is_over else ""

    def over_limit(self, node: NodeView) -> str:
        most, dearest = self._snapshot.max_workers, self._snapshot.max_hourly_cost
        if most is not None and self._total > most:
            return f"idle, and the cluster is over max_workers of {most}"
        if dearest is not None and node.price and self._price > dearest + 2 * PRICE_SLACK + dearest * 1e-12:
            return f"idle, and the cluster is over max_hourly_cost of {format_price(dearest)}"
        return ""
