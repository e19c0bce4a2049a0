"""Calls off a slow launch whose work has found room elsewhere."""

from autoscaler.control.context import Context
from autoscaler.control.retirer import Retirer
from autoscaler.control.thrift.history import History
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import Plan, Snapshot

UNNEEDED_FOR = 120.0  # so a node that boots quickly is never called off: its first minute is billed anyway


class Cancelling:
    def __init__(self, context: Context, retirer: Retirer, history: History) -> None:
        self._context, self._retirer, self._history = context, retirer, history
        self._unneeded_since: dict[str, float] = {}

    def cancel_unneeded(self, snapshot: Snapshot, plan: Plan) -> None:
        context = self._context
        self._unneeded_since = {
            view.id: self._unneeded_since.get(view.id, context.timers.now)
            for view in snapshot.nodes
            if view.state is State.BOOTING and view.holds and not view.leaving
            if view.id not in plan.placed and view.id not in plan.kept
            if self._history.usual_price(view.type_name) is not None
        }
        for node_id, since in self._unneeded_since.items():
            node = context.fleet.nodes[node_id]
            if node.state is State.BOOTING and context.timers.passed(since + UNNEEDED_FOR):
                self._retirer.drain(
                    node, f"still booting, and nothing has needed it for {format_duration(UNNEEDED_FOR)}"
                )
