"""Works out whether each request is waiting, met or impossible, and why."""

from collections.abc import Iterable, Mapping

from autoscaler.control.decision import Progress, RequestState
from autoscaler.control.records import StoredRequest
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import State
from autoscaler.model.values import plural
from autoscaler.planner.snapshot import Cause, Plan, Snapshot


def assess(
    requests: Iterable[StoredRequest], snapshot: Snapshot, plan: Plan, held_up: Mapping[str, str]
) -> dict[str, Progress]:
    """`held_up` has the reason for each type whose planned launches are not being made."""
    if not snapshot.requests:
        return {}
    serving: dict[str, dict[str, bool]] = {}
    for node in snapshot.nodes if plan.placed else ():
        for hold in plan.placed.get(node.id, ()):
            if hold.kind is Kind.REQUEST:
                serving.setdefault(hold.name, {})[node.id] = node.state is State.READY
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
        booting = sum(not is_ready for is_ready in nodes.values())
        reason = waits.get(name) or (f"booting: {booting} of its {plural(len(nodes), 'node')}" if booting else "")
        state = RequestState.IMPOSSIBLE if name in impossible else RequestState.WAITING if reason else RequestState.MET
        progress[name] = Progress(
            stored.revision, state, reason or f"covered by {plural(len(nodes), 'ready node')}", tuple(nodes)
        )
    return progress
