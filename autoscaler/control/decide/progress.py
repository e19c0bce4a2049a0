"""Works out whether each request is waiting, met or impossible, and why."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from autoscaler.control.decision import Progress, RequestState
from autoscaler.control.records import StoredRequest
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import State
from autoscaler.model.values import plural
from autoscaler.planner.snapshot import Cause, NodeView, Plan, Snapshot

_UNSEEN = "not listed since the loop started; a node that stays missing for some minutes is replaced"


def assess(
    requests: Iterable[StoredRequest],
    cluster: ClusterSnapshot,
    snapshot: Snapshot,
    plan: Plan,
    held_up: Mapping[str, str],
) -> dict[str, Progress]:
    """`held_up` has the reason for each type whose planned launches are not being made."""
    if not snapshot.requests:
        return {}
    serving: dict[str, dict[str, NodeView]] = {}
    for node in snapshot.nodes if plan.placed else ():
        for hold in plan.placed.get(node.id, ()):
            if hold.kind is Kind.REQUEST:
                serving.setdefault(hold.name, {})[node.id] = node
    waits = {
        hold.name: held_up.get(launch.type_name, "its nodes are being launched")
        for launch in plan.launch
        for hold in launch.holds
        if hold.kind is Kind.REQUEST
    }
    impossible = set()
    for entry in sorted(plan.unplaced, key=lambda entry: entry.cause is Cause.IMPOSSIBLE):
        if entry.kind is Kind.REQUEST:
            waits[entry.name] = f"{entry.count} x {entry.shape}: {entry.reason}"
            if entry.cause is Cause.IMPOSSIBLE:
                impossible.add(entry.name)
    progress = {}
    for stored in requests:
        name = stored.request.name
        nodes = serving.get(name, {})
        reason = waits.get(name) or _on_the_way(nodes.values()) or _unseen(nodes, cluster)
        state = RequestState.IMPOSSIBLE if name in impossible else RequestState.WAITING if reason else RequestState.MET
        progress[name] = Progress(
            stored.revision, state, reason or f"covered by {plural(len(nodes), 'ready node')}", tuple(nodes)
        )
    return progress


def _on_the_way(nodes: Collection[NodeView]) -> str:
    """Such as "queued: 2, booting: 1 of its 4 nodes". Empty if all are ready."""
    stages = ["queued" if node.queued else node.state for node in nodes if node.state is not State.READY]
    if not stages:
        return ""
    counts = sorted(Counter(stages).items(), reverse=True)
    return f"{', '.join(f'{stage}: {count}' for stage, count in counts)} of its {plural(len(nodes), 'node')}"


def _unseen(node_ids: Collection[str], cluster: ClusterSnapshot) -> str:
    """A ledger, above all a restored one, may hold nodes that have long gone."""
    known = cluster.nodes
    count = sum(key not in cluster.members and key in known and not known[key].listed for key in node_ids)
    return f"{count} of its {plural(len(node_ids), 'node')} {_UNSEEN}" if count else ""
