"""Frees slots for work that a limit holds back, without waiting for idle timeouts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from autoscaler.control.decide.replacement import budget_after
from autoscaler.control.decision import Action, Disruption, Memory
from autoscaler.control.records import Reason, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import SERVING, State
from autoscaler.planner.launches import purpose
from autoscaler.planner.scale_down import Staying
from autoscaler.planner.snapshot import Cause, NodeView, Plan, Snapshot
from autoscaler.planner.type_index import index_of


def make_room(
    cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan, memory: Memory, planner: Callable[[Snapshot], Plan]
) -> tuple[Memory, list[Disruption]]:
    held_back = {
        (e.kind, e.name, e.shape) for e in plan.unplaced if e.cause is Cause.LIMIT and e.kind is not Kind.HEADROOM
    }
    if not held_back or plan.resume_at:
        return memory, []
    staying = tuple(view for view in snapshot.nodes if not view.owned or cluster.nodes[view.id].state in SERVING)
    snapshot = replace(snapshot, nodes=staying, headroom=())
    spare = _spare(cluster, snapshot, plan)
    ids = {view.id for view in spare}
    situation = (
        held_back,
        ids,
        len(staying),
        snapshot.types,
        snapshot.max_workers,
        snapshot.max_hourly_cost,
        snapshot.max_resources,
    )
    if not spare or situation == memory.no_room_in:
        return memory, []
    without = planner(replace(snapshot, nodes=tuple(view for view in staying if view.id not in ids)))
    going = _in_the_way(snapshot, without, spare) if _waiting(without) < _waiting(plan) else []
    if not going:
        return memory._replace(no_room_in=situation), []
    why = Why(Reason.MAKE_ROOM, f"to make room for {purpose([hold for each in without.launch for hold in each.holds])}")
    # Two nodes that hand over at once could each count on the other.
    is_moving = any(node.state is State.DRAINING for node in cluster.nodes.values())
    going = [view for view in going if not view.busy] or ([] if is_moving else going[:1])
    return memory, [Disruption(view.id, Action.DRAIN, why) for view in going]


def _spare(cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan) -> list[NodeView]:
    """Those that nothing needs, in the order in which they would go.

    With no engine, a ready node may still run work for as long as its idle timeout.
    """
    unneeded = [
        view
        for view in reversed(snapshot.nodes)
        if view.owned
        and (view.queued or (view.state is State.READY and cluster.has_engine))
        and not view.leaving
        and view.id not in plan.placed
        if not view.busy or _may_hand_over(cluster, view, plan)
        if cluster.now >= cluster.nodes[view.id].retry_at and view.id not in cluster.protected
    ]
    staying, spare = Staying(snapshot, index_of(snapshot.types)), []
    for view in sorted(unneeded, key=lambda view: (view.busy, not view.queued, -view.price, -view.idle_s)):
        if staying.may_lose(view):
            staying.lose(view)
            spare.append(view)
    return spare


def _may_hand_over(cluster: ClusterSnapshot, view: NodeView, plan: Plan) -> bool:
    """Not for work that the node could run itself: its like would be bought in its place, over and over."""
    if view.id not in cluster.members or not cluster.members[view.id].can_hand_over:
        return False
    shapes = (entry.shape for entry in plan.unplaced if entry.cause is Cause.LIMIT)
    return any(shape is None or not shape.fits(view.total, view.labels) for shape in shapes)


def _waiting(plan: Plan) -> int:
    return sum(entry.count for entry in plan.unplaced if entry.kind is not Kind.HEADROOM)


def _in_the_way(snapshot: Snapshot, plan: Plan, spare: Sequence[NodeView]) -> list[NodeView]:
    """As few of the spare nodes as let the plan's launches in."""
    budget, index, going = budget_after(snapshot, plan), index_of(snapshot.types), []
    for view in spare:
        node_type = index.by_name.get(view.type_name)
        is_over = budget.over_node_limit() or (view.price and budget.over_cost_limit())
        if is_over or (node_type and budget.over_type_limit(node_type)):
            budget.add(view.type_name, view.price, -1)
            going.append(view)
    return going
