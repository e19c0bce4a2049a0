"""Nodes that are broken, interrupted or undersized, or have missed a deadline."""

from collections.abc import Iterator

from autoscaler.control.decide.gates import is_blind_too_long
from autoscaler.control.decide.replacement import retire
from autoscaler.control.decision import Action, Disruption
from autoscaler.control.records import Reason, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration


def findings(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    for node_id, why in cluster.findings.items():
        node = cluster.nodes[node_id]
        if node.state is State.TERMINATING:
            continue
        if why.reason is Reason.BROKEN:
            yield Disruption(node_id, Action.TERMINATE, why)
        elif not node.leaving or (why.reason is Reason.INTERRUPTED and not node.leaves_for(why.reason)):
            yield retire(node_id, why)
    for node in filter(
        None, map(cluster.nodes.get, sorted(cluster.observation.departed if cluster.observation else ()))
    ):
        if node.state in (State.BOOTING, State.READY) and node.id not in cluster.members:
            yield Disruption(node.id, Action.DRAIN, node.leaving or Why(Reason.DEPARTED, "its worker has exited"))


def unanswered_drains(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    timeout = cluster.settings.drain_timeout
    silence = min(timeout, cluster.settings.silence_timeout)
    for node in (each for each in cluster.unsteady.values() if each.state is State.DRAINING):
        timers.look_again()
        if not cluster.has_engine and node.drain:
            yield Disruption(node.id, Action.TERMINATE, node.drain)
        elif cluster.observation and cluster.now >= max(node.since, cluster.sighted_since) + timeout:
            text = f"its drain has had no answer for {format_duration(timeout)}"
            if node.id in cluster.members:
                yield Disruption(node.id, Action.KEEP, Why(Reason.DRAIN_TIMEOUT, text))
            elif node.silent_since is not None and cluster.now >= node.silent_since + silence:
                why = Why(Reason.DRAIN_TIMEOUT, f"{text}, and the engine no longer lists it")
                yield Disruption(node.id, Action.TERMINATE, why)


def busy_again(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    """An engine may forget a drain, as over a restart, while terminating the node keeps failing."""
    for node in (each for each in cluster.unsteady.values() if each.state is State.TERMINATING):
        member = cluster.members.get(node.id) if cluster.observed_at and cluster.observed_at > node.since else None
        if node.drain and node.running and not node.terminated and member and member.busy and not member.movable:
            yield Disruption(node.id, Action.KEEP, Why(node.drain.reason, "it has taken work since it was drained"))


def overdue(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    settings, silence = cluster.settings, cluster.settings.silence_timeout
    if is_blind_too_long(cluster):
        why = Why(Reason.BLIND, "the engine has been silent for max_blind_time")
        ending = (node for node in cluster.nodes.values() if node.state not in (State.REQUESTED, State.TERMINATING))
        yield from (Disruption(node.id, Action.TERMINATE, why) for node in ending)
    if cluster.observation is None:
        return
    for node in cluster.unsteady.values():
        if node.state is State.BOOTING and not node.queued:
            node_type = cluster.catalogue.types.get(node.type_name)
            timeout = node_type.join_timeout if node_type else settings.join_timeout
            # A node cannot join an engine that is down.
            grace_until = cluster.sighted_since + min(timeout / 2, silence)
            if timers.passed(max(node.since + timeout, node.left_queue_at + timeout, grace_until)):
                text = f"did not join within {format_duration(timeout)}" + (f" ({node.detail})" if node.detail else "")
                yield Disruption(node.id, Action.DRAIN, Why(Reason.NOT_JOINED, text))
        elif node.state is State.READY and node.silent_since is not None and timers.passed(node.silent_since + silence):
            text = f"has not been heard from for {format_duration(silence)}"
            yield Disruption(node.id, Action.DRAIN, Why(Reason.SILENT, text))
