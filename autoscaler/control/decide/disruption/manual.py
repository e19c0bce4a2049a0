"""Drains the nodes that a person asked to drain, and this loop's nodes when it yields to a second loop."""

from collections.abc import Iterator

from autoscaler.control.decide.replacement import retire
from autoscaler.control.decision import Action, Disruption
from autoscaler.control.records import Reason, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.lifecycle import SERVING, State


def drains(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    for node in filter(None, map(cluster.nodes.get, sorted(cluster.manual_drains))):
        if node.state in SERVING and not node.leaves_for(Reason.INTERRUPTED, Reason.MANUAL):
            yield retire(node.id, Why(Reason.MANUAL, "a person asked for its drain"))
    for node in [each for each in cluster.unsteady.values() if each.leaving and each.state in SERVING]:
        if node.leaves_for(Reason.MANUAL) and node.id not in cluster.manual_drains:
            yield Disruption(node.id, Action.KEEP, Why(Reason.MANUAL, "its drain was called off"))
        elif (
            node.leaves_for(Reason.SECOND_LOOP)
            and not cluster.yields_to_rival
            and cluster.providers[node.provider].listed_at
        ):
            yield Disruption(node.id, Action.KEEP, Why(Reason.SECOND_LOOP, "no other loop has an older instance now"))


def make_way(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    """With no engine, a node that has covered a request for long enough to settle is taken to run its work."""
    for node in cluster.nodes.values() if cluster.must_make_way else ():
        if (
            node.state in (State.BOOTING, State.READY)
            and not node.leaving
            and not (node.settled and cluster.may_run_unseen(node))
        ):
            yield retire(node.id, Why(Reason.SECOND_LOOP, "another loop was first to launch for this cluster"))
