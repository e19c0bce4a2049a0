"""Engines briefly count work as both running and pending, so a small excess waits for the next observation."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from autoscaler.control.decide.planner_input import REPLACEMENT
from autoscaler.control.decision import Memory
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.demand import Kind, Shape
from autoscaler.model.lifecycle import ON_THE_WAY
from autoscaler.planner.snapshot import Cause, Plan, Snapshot

_JUST_JOINED = 15.0
_SMALL_SHARE = 0.25  # of what the booting nodes were bought for


def plan_without_doubtful(
    cluster: ClusterSnapshot, snapshot: Snapshot, memory: Memory, planner: Callable[[Snapshot], Plan], timers: Timers
) -> tuple[Plan, Memory]:
    snapshot = replace(snapshot, resume_at=memory.resume_at) if memory.resume_at else snapshot
    plan, excess = planner(snapshot), defaultdict[Shape, int](int)
    confirmed = memory.doubted if cluster.observed_at != memory.doubted_at else frozenset()
    for launch in plan.launch:
        for hold in launch.holds:
            if hold.kind is Kind.DEMAND and hold.name != REPLACEMENT and hold.shape not in confirmed:
                excess[hold.shape] += hold.count * launch.count
    # A plan that has used all of its effort leaves none for a second one.
    is_partial = any(entry.cause is Cause.DEFERRED for entry in plan.unplaced)
    explicable = _explicable(cluster) if excess and not is_partial else {}
    doubtful = {shape: count for shape, count in excess.items() if count <= explicable.get(shape, 0)}
    memory = memory._replace(doubted=frozenset(doubtful), doubted_at=cluster.observed_at, resume_at=plan.resume_at)
    if doubtful or is_partial:
        timers.look_again()
    if not doubtful:
        return plan, memory
    demand = []
    for entry in sorted(snapshot.demand, key=lambda entry: entry.priority):
        withheld = min(entry.count, doubtful.get(entry.shape, 0))
        if withheld:
            doubtful[entry.shape] -= withheld
        if withheld < entry.count:
            demand.append(replace(entry, count=entry.count - withheld))
    return planner(replace(snapshot, demand=tuple(demand))), memory


def _explicable(cluster: ClusterSnapshot) -> dict[Shape, float]:
    """How many bundles of each shape could be counted twice, now that nodes are joining for them."""
    recently = cluster.now - max(_JUST_JOINED, 2 * cluster.settings.interval)
    counts: dict[Shape, float] = {}
    for node in cluster.nodes.values():
        is_booting = node.state in ON_THE_WAY
        if is_booting or (node.joined_at is not None and recently <= node.joined_at <= cluster.now):
            for hold in (hold for hold in node.holds if hold.kind is Kind.DEMAND):
                counts[hold.shape] = counts.get(hold.shape, 0) + hold.count * (_SMALL_SHARE if is_booting else 1)
    return counts
