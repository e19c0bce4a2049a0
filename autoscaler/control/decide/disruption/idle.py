"""Drains idle nodes that are past their idle timeout, over a limit, or retired."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

from autoscaler.control.decision import Action, Disruption
from autoscaler.control.records import EVICTING, Node, Reason, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.planner.snapshot import Cause, Plan, Snapshot

_WARNING_TIME = 150.0
TYPE_REMOVED = Why(Reason.TYPE_REMOVED, "its type is no longer in the config")


def idle_nodes(plan: Plan) -> Iterator[Disruption]:
    for each in plan.terminate:
        yield Disruption(
            each.node_id, Action.DRAIN, Why(Reason.OVER_LIMIT if each.over_limit else Reason.IDLE, each.reason)
        )


def leaving_nodes(cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan, timers: Timers) -> Iterator[Disruption]:
    """Whatever their idle timeout, as soon as nothing is lost by it."""
    leaving = [each for each in snapshot.nodes if each.leaving and each.state in (State.BOOTING, State.READY)]
    if not leaving:
        return

    @cache
    def is_at_a_limit() -> bool:
        serving = Counter(view.type_name for view in snapshot.nodes if view.serving)
        for launch in plan.launch:
            serving[launch.type_name] += launch.count
        is_short = any(serving[offer.type.name] < offer.type.min_workers for offer in snapshot.types)
        return is_short or any(entry.cause is Cause.LIMIT for entry in plan.unplaced)

    for view in leaving:
        node, member = cluster.nodes[view.id], cluster.members.get(view.id)
        why = node.leaving or (TYPE_REMOVED if cluster.catalogue.is_removed(node.type_name) else None)
        is_free = not view.busy or (node.leaves_for(*EVICTING) and member and member.movable)
        if why and is_free and not _is_left_to_the_provider(node, is_at_a_limit, timers):
            yield Disruption(node.id, Action.DRAIN, why)


def _is_left_to_the_provider(node: Node, is_at_a_limit: Callable[[], bool], timers: Timers) -> bool:
    """A spot node that EC2 takes back within its first hour is not billed, unless we end it first."""
    if not (node.reclaimed and node.ends_at and node.ends_at <= timers.now + _WARNING_TIME):
        return False
    return not timers.passed(node.ends_at + _WARNING_TIME) and not is_at_a_limit()


def requests_wait(cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan) -> bool:
    """With no engine to say what is busy, a leaving node stays until other nodes cover the requests.

    As far as waiting could help: under a limit, the leaving node itself stands in its successor's way.
    """
    if cluster.has_engine:
        return False
    booting = (plan.placed.get(node.id, ()) for node in snapshot.nodes if node.state in ON_THE_WAY)
    coming = [hold.kind for holds in (*booting, *(launch.holds for launch in plan.launch)) for hold in holds]
    return Kind.REQUEST in (*coming, *(entry.kind for entry in plan.unplaced if entry.cause is not Cause.LIMIT))
