"""Which nodes are let go, and why."""

from autoscaler.control.context import Context
from autoscaler.control.records import Exit, NodeRecord
from autoscaler.control.retirer import Retirer
from autoscaler.control.steering import Steering
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import ON_THE_WAY, SERVING, State
from autoscaler.planner.snapshot import Cause, Plan, Snapshot

ORDERED = "a person asked for its drain"


class Departures:
    def __init__(self, context: Context, retirer: Retirer, steering: Steering) -> None:
        self._context, self._retirer, self._steering = context, retirer, steering
        self._was_paused = False

    def take_orders(self) -> None:
        """Raises LedgerError."""
        context, steering = self._context, self._steering
        if steering.paused != self._was_paused:
            self._was_paused = steering.paused
            message = (
                "paused: nothing is launched or let go until `autoscaler resume`" if steering.paused else "resumed"
            )
            context.journal.record("pause", "", message, warning=steering.paused)
        for node in filter(None, map(context.fleet.nodes.get, sorted(steering.drains))):
            if node.exit is not Exit.DOOMED and node.exit_reason != ORDERED and node.state in SERVING:
                context.fleet.mark_to_leave(node, Exit.CORDONED, ORDERED)
        for node in context.fleet.nodes.values():
            if node.exit_reason == ORDERED and node.id not in steering.drains and node.state in SERVING:
                self._retirer.reopen(node, "its drain was called off")
        if gone := steering.drains.difference(context.fleet.nodes):
            steering.change_drains(remove=gone)

    def release_idle(self, plan: Plan) -> None:
        for ending in plan.terminate:
            self._retirer.drain(self._context.fleet.nodes[ending.node_id], ending.reason)

    def release_leaving(self, snapshot: Snapshot, plan: Plan) -> None:
        """Nodes that have to go, whatever their idle timeout, as soon as nothing is lost by it."""
        context = self._context
        leaving = [view for view in snapshot.nodes if view.leaving and view.state in (State.BOOTING, State.READY)]
        # With no engine to say what is busy, a node is protected until the requests stand on other nodes.
        must_wait = bool(leaving) and context.engine is None and not _requests_are_covered(snapshot, plan)
        for view in leaving:
            node = context.fleet.nodes[view.id]
            is_ordered = node.exit_reason == ORDERED
            is_successor = node.exit is None and node.type_name in context.catalogue.types
            if is_successor or (not is_ordered and (self._steering.paused or must_wait)):
                continue
            if not view.busy or (node.exit is Exit.EVICTED and node.member and node.member.movable):
                self._retirer.drain(node, node.exit_reason or "its type is no longer in the config")

    def release_overdue(self, overdue: list[tuple[NodeRecord, str]]) -> None:
        for node, cause in overdue:
            if node.state in (State.BOOTING, State.READY):
                self._retirer.drain(node, cause)
                if not node.settled and node.exit is None:
                    self._context.blame_type(node, cause)

    def release_all(self, reason: str) -> None:
        for node in list(self._context.fleet.nodes.values()):
            if node.state not in (State.REQUESTED, State.TERMINATING):
                self._retirer.terminate(node, reason)


def _requests_are_covered(snapshot: Snapshot, plan: Plan) -> bool:
    """As far as waiting could help: under a limit, the leaving node itself stands in its successor's way."""
    booting = (plan.placed.get(node.id, ()) for node in snapshot.nodes if node.state in ON_THE_WAY)
    coming = [hold for holds in (*booting, *(launch.holds for launch in plan.launch)) for hold in holds]
    short = [entry for entry in plan.unplaced if entry.cause is not Cause.LIMIT]
    return not any(hold.kind is Kind.REQUEST for hold in coming) and not any(e.kind is Kind.REQUEST for e in short)
