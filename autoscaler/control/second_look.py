"""Engines briefly count work as both running and pending, so a small excess waits for a second look."""

from collections import Counter
from dataclasses import replace

from autoscaler.control.context import Context
from autoscaler.control.survey import REPLACEMENT
from autoscaler.model.demand import Kind, Shape
from autoscaler.model.lifecycle import ON_THE_WAY
from autoscaler.planner.snapshot import Plan, Snapshot

_JUST_JOINED = 15.0
_SMALL_SHARE = 0.25  # of what the booting nodes were bought for


class SecondLook:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._doubted: set[Shape] = set()

    def without_doubtful(self, snapshot: Snapshot, plan: Plan) -> Snapshot | None:
        """The snapshot to plan with instead, if part of its demand is in doubt for the first time."""
        doubted_before, self._doubted = self._doubted, set()
        excess: Counter[Shape] = Counter()
        for launch in plan.launch:
            for hold in launch.holds:
                if hold.kind is Kind.DEMAND and hold.name != REPLACEMENT and hold.shape not in doubted_before:
                    excess[hold.shape] += hold.count * launch.count
        explicable = self._explicable() if excess else {}
        doubtful = {shape: count for shape, count in excess.items() if count <= explicable.get(shape, 0)}
        if not doubtful:
            return None
        self._doubted = set(doubtful)
        self._context.timers.look_again()
        demand = []
        for entry in sorted(snapshot.demand, key=lambda entry: entry.priority):
            withheld = min(entry.count, doubtful.get(entry.shape, 0))
            if withheld:
                doubtful[entry.shape] -= withheld
            if withheld < entry.count:
                demand.append(replace(entry, count=entry.count - withheld))
        return replace(snapshot, demand=tuple(demand))

    def _explicable(self) -> dict[Shape, float]:
        """How many bundles of each shape could be counted twice, now that nodes are joining for them."""
        context = self._context
        recently = context.timers.now - max(_JUST_JOINED, 2 * context.settings.interval)
        counts: dict[Shape, float] = {}
        for node in context.fleet.nodes.values():
            is_booting = node.state in ON_THE_WAY
            if is_booting or (node.joined_at is not None and node.joined_at >= recently):
                for hold in node.holds:
                    if hold.kind is Kind.DEMAND:
                        counts[hold.shape] = counts.get(hold.shape, 0) + hold.count * (
                            _SMALL_SHARE if is_booting else 1
                        )
        return counts
