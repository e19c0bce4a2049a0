"""Nodes that hold nothing: past their idle timeout, over a limit, retired, or booting for work that has found room."""

from collections.abc import Iterator

from autoscaler.control.decide.idle_timeout import usual_price
from autoscaler.control.decision import Action, Disruption, Memory
from autoscaler.control.records import Reason, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import Cause, Plan, Snapshot

UNNEEDED_FOR = 120.0  # so a node that boots quickly is never called off: its first minute is billed anyway
TYPE_REMOVED = Why(Reason.TYPE_REMOVED, "its type is no longer in the config")


def idle_nodes(plan: Plan) -> Iterator[Disruption]:
    for each in plan.terminate:
        yield Disruption(
            each.node_id, Action.DRAIN, Why(Reason.OVER_LIMIT if each.over_limit else Reason.IDLE, each.reason)
        )


def leaving_nodes(cluster: ClusterSnapshot, snapshot: Snapshot) -> Iterator[Disruption]:
    """Whatever their idle timeout, as soon as nothing is lost by it."""
    for view in [each for each in snapshot.nodes if each.leaving and each.state in (State.BOOTING, State.READY)]:
        node, member = cluster.nodes[view.id], cluster.members.get(view.id)
        why = node.leaving or (TYPE_REMOVED if cluster.catalogue.is_removed(node.type_name) else None)
        if why and (not view.busy or (why.reason is Reason.CONSOLIDATION and member and member.movable)):
            yield Disruption(node.id, Action.DRAIN, why)


def requests_wait(cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan) -> bool:
    """With no engine to say what is busy, a leaving node stays until other nodes cover the requests.

    As far as waiting could help: under a limit, the leaving node itself stands in its successor's way.
    """
    if cluster.has_engine:
        return False
    booting = (plan.placed.get(node.id, ()) for node in snapshot.nodes if node.state in ON_THE_WAY)
    coming = [hold.kind for holds in (*booting, *(launch.holds for launch in plan.launch)) for hold in holds]
    return Kind.REQUEST in (*coming, *(entry.kind for entry in plan.unplaced if entry.cause is not Cause.LIMIT))


def unneeded_boots(
    cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan, memory: Memory, timers: Timers
) -> tuple[Memory, list[Disruption]]:
    """Only under `idle_timeout: auto`."""
    booting = State.BOOTING
    since = {
        view.id: memory.unneeded_since.get(view.id, cluster.now)
        for view in (snapshot.nodes if cluster.observation and cluster.usage.needs else ())
        if view.state is booting and view.holds and not (view.leaving or view.queued)
        if view.id not in plan.placed and view.id not in plan.kept and usual_price(cluster, view.type_name) is not None
    }
    why = Why(Reason.UNNEEDED, f"still booting, and nothing has needed it for {format_duration(UNNEEDED_FOR)}")
    due = [Disruption(node_id, Action.DRAIN, why) for node_id, at in since.items() if timers.passed(at + UNNEEDED_FOR)]
    return memory._replace(unneeded_since=since), due
