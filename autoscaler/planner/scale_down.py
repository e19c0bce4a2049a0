"""Chooses the idle nodes to terminate, and says why the others stay."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from autoscaler.model.bounds import describe_bound
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import NodeView, Snapshot, Termination
from autoscaler.planner.type_index import TypeIndex


def scale_down(
    snapshot: Snapshot, index: TypeIndex, needed: Collection[str]
) -> tuple[list[Termination], Mapping[str, str]]:
    """The nodes to terminate, and those that only a minimum keeps. Over a lowered limit even a needed node goes."""
    spare = [node for node in snapshot.nodes if not node.busy and node.owned and node.serving]
    has_limits = index.has_limits or snapshot.max_resources or snapshot.max_workers is not None
    has_bounds = has_limits or snapshot.max_hourly_cost is not None or index.minimums
    if not any(has_bounds or node.idle_s >= node.idle_timeout for node in spare):
        return [], {}
    idle = [node for node in reversed(spare) if node.state is State.READY or node.queued]
    idle.sort(key=lambda n: (n.id in needed, not n.queued, n.idle_s < n.idle_timeout, -n.price, -n.idle_s))
    staying = Staying(snapshot, index, needed)
    going: dict[str, Termination] = {}
    # A type's own limit comes first, since what goes for it counts toward the shared ones too.
    for reason_for, is_limit in (
        (staying.over_type_limit, True),
        (lambda node: "" if node.id in needed else _idled_out(node), False),
        (staying.over_cluster_limit, True),
    ):
        for node in idle:
            if node.id not in going and (reason := reason_for(node)) and staying.may_lose(node):
                staying.lose(node)
                text = f"{'queued' if node.queued else 'idle'}, and {reason}" if is_limit else reason
                going[node.id] = Termination(node.id, text, is_limit)
    kept = {
        node.id: f"{node.type_name} has a {describe_bound('min_workers', staying.minimum(node))}"
        for node in (spare if index.minimums else ())
        if node.id not in going and not staying.may_lose(node)
    }
    return list(going.values()), kept


def _idled_out(node: NodeView) -> str:
    what = "queued, and not needed" if node.queued else "idle"
    return f"{what} for {format_duration(node.idle_s)}" if node.idle_s >= node.idle_timeout else ""


class Staying:
    """The nodes that are not on their way out, each at its lowest price: a rise in price terminates none."""

    def __init__(self, snapshot: Snapshot, index: TypeIndex, needed: Collection[str] = ()) -> None:
        nodes = [node for node in snapshot.nodes if node.owned and node.serving]
        self._types, self._needed, self._budget = index.by_name, needed, _at_lowest_prices(snapshot, nodes)
        # A node that is needed does not go for one that may never come. If that one does come, it goes itself.
        self._present = _at_lowest_prices(snapshot, [n for n in nodes if n.state is State.READY or n.queued])
        self._ready = Counter([node.type_name for node in nodes if node.state is State.READY])

    def minimum(self, node: NodeView) -> int:
        return self._types[node.type_name].min_workers if node.type_name in self._types else 0

    def may_lose(self, node: NodeView) -> bool:
        """A booting node stands in for no ready one, since it may never join."""
        count = self._ready[node.type_name] if node.state is State.READY else self._budget.count(node.type_name)
        return count > self.minimum(node)

    def lose(self, node: NodeView) -> None:
        for budget in (self._budget, self._present):
            budget.add(node.type_name, node.price - node.price_rise, -1)
        self._ready[node.type_name] -= node.state is State.READY

    def over_type_limit(self, node: NodeView) -> str:
        budget = self._present if node.id in self._needed else self._budget
        return budget.over_type_limit(self._types[node.type_name]) if node.type_name in self._types else ""

    def over_cluster_limit(self, node: NodeView) -> str:
        budget = self._present if node.id in self._needed else self._budget
        return budget.over_node_limit() or (budget.over_cost_limit() if node.price else "")


def _at_lowest_prices(snapshot: Snapshot, nodes: Sequence[NodeView]) -> Budget:
    budget = Budget(snapshot, nodes)
    budget.price -= sum([node.price_rise for node in nodes])
    return budget
