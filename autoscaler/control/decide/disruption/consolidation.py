"""Reports what moving work would save and, if allowed, moves it, a few nodes at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from autoscaler.control.decide.idle_timeout import search_pause
from autoscaler.control.decide.planner_input import work_of
from autoscaler.control.decide.replacement import reserve, retire
from autoscaler.control.decide.savings import find_savings
from autoscaler.control.decision import Action, Disruption, Memory, Purchase, Saving
from autoscaler.control.ports.engine import Member
from autoscaler.control.records import Node, Reason, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_price
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Cause, Plan, Snapshot

Found = tuple[Memory, list[Purchase], list[Disruption]]


def call_off(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    for node, member in _being_emptied(cluster):
        if node.state is State.READY and not (member.movable and cluster.settings.consolidation.enabled):
            yield Disruption(node.id, Action.KEEP, Why(Reason.CONSOLIDATION, "it has work that may not be moved"))


def search(
    cluster: ClusterSnapshot,
    snapshot: Snapshot,
    plan: Plan,
    memory: Memory,
    timers: Timers,
    reports: bool,
    may_move: bool,
) -> Found:
    is_enabled, members = cluster.settings.consolidation.enabled, cluster.members
    if not (reports or is_enabled) or cluster.observation is None:
        return memory, [], []
    if moving := {shape.resources for _, member in _being_emptied(cluster) for shape, _ in work_of(member)}:
        used = memory.used_before if memory.moved else {key: _used(member) for key, member in members.items()}
        memory = memory._replace(moved=memory.moved | moving, used_before=used)

    held = _kept_only_by_requests(cluster, snapshot, timers)

    def is_in_use(node_id: str) -> bool:
        node = cluster.nodes.get(node_id)
        return (
            node is not None
            and node.state is State.READY
            and not node.leaving
            and node_id in members
            and (members[node_id].busy or node_id in held)
        )

    memory = memory._replace(savings=tuple(each for each in memory.savings if all(map(is_in_use, each.node_ids))))
    if not any(map(is_in_use, cluster.nodes)) or not timers.passed(memory.next_search_at):
        return memory, [], []
    in_use = {node_id: members[node_id] for node_id in cluster.nodes if is_in_use(node_id)}
    savings = tuple(find_savings(snapshot, in_use)) if reports else ()
    savings = tuple(_with_obstacle(snapshot, each) for each in savings) if is_enabled else savings
    memory = memory._replace(savings=savings, next_search_at=cluster.now + search_pause(cluster))
    timers.passed(memory.next_search_at)
    return _move(cluster, snapshot, in_use, memory) if is_enabled and may_move and _is_calm(plan) else (memory, [], [])


def _kept_only_by_requests(cluster: ClusterSnapshot, snapshot: Snapshot, timers: Timers) -> set[str]:
    """Idle nodes that would otherwise have gone by now."""
    idle = [view for view in snapshot.nodes if view.owned and not view.busy] if snapshot.requests else []
    return {
        view.id
        for view in idle
        if (node := cluster.nodes[view.id]).idle_since is not None and node.requested
        if timers.passed(node.idle_since + view.idle_timeout)
    }


def _move(cluster: ClusterSnapshot, snapshot: Snapshot, in_use: Mapping[str, Member], memory: Memory) -> Found:
    most = cluster.settings.consolidation.max_nodes
    if not most or any(node.leaves_for(Reason.CONSOLIDATION) or node.replaces for node in cluster.nodes.values()):
        return memory, [], []
    took = frozenset(
        node_id
        for node_id, member in in_use.items()
        if member.busy
        if node_id in memory.took_moved_work
        or any(each.fits_in(_used(member).minus(memory.used_before.get(node_id, {}))) for each in memory.moved)
    )
    movable = {
        key: member
        for key, member in in_use.items()
        if (member.movable if member.busy else not cluster.nodes[key].is_from_first_release)
        if key not in took and key not in cluster.protected
    }
    savings = find_savings(snapshot, movable)
    # A saving that is gone by the next search would not have paid for the restart.
    lasting = [saving for saving in savings if saving.node_ids in memory.seen_before]
    seen = frozenset(saving.node_ids for saving in savings)
    memory = memory._replace(moved=frozenset(), used_before={}, took_moved_work=took, seen_before=seen)
    for saving in lasting:
        # The rest of a larger group follows at later searches, once the new node is there to take its work.
        first = saving.node_ids[:most]
        text = f"consolidation, to save {format_price(saving.dollars_an_hour)}: {saving.description}"
        if not saving.launches:
            return memory, [], [retire(node_id, Why(Reason.CONSOLIDATION, text)) for node_id in first]
        if not _obstacle(snapshot, saving):
            launches = (replace(launch, reason=text) for launch in saving.launches)
            return memory, [Purchase(launch, Reason.CONSOLIDATION, first) for launch in launches], []
    return memory, [], []


def _obstacle(snapshot: Snapshot, saving: Saving) -> str | None:
    budget = Budget(snapshot)
    obstacles = (reserve(budget, launch.type_name) for launch in saving.launches for _ in range(launch.count))
    return next(filter(None, obstacles), None)


def _with_obstacle(snapshot: Snapshot, saving: Saving) -> Saving:
    is_under_way = any(view.leaving for view in snapshot.nodes)
    if is_under_way or not (obstacle := _obstacle(snapshot, saving)):
        return saving
    return saving._replace(description=f"{saving.description}; new nodes start first, but {obstacle}")


def _being_emptied(cluster: ClusterSnapshot) -> list[tuple[Node, Member]]:
    leaving = [node for node in cluster.unsteady.values() if node.leaves_for(Reason.CONSOLIDATION)]
    return [(node, member) for node in leaving if (member := cluster.members.get(node.id)) and member.busy]


def _used(member: Member) -> Resources:
    return member.total.minus(member.free)


def _is_calm(plan: Plan) -> bool:
    """Nothing waits, since room that waiting work is about to take is no room for moved work."""
    is_placing = any(hold.kind in (Kind.DEMAND, Kind.GANG) for holds in plan.placed.values() for hold in holds)
    return not is_placing and all(entry.cause is Cause.IMPOSSIBLE for entry in plan.unplaced)
