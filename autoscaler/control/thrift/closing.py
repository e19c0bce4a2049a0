"""Closes a large node that was bought for one large task, so that small ones do not keep it up after that has ended."""

from autoscaler.control.context import Context
from autoscaler.control.ports.engine import Engine
from autoscaler.control.records import Exit, NodeRecord
from autoscaler.control.retirer import Retirer
from autoscaler.control.thrift.history import History
from autoscaler.model.demand import Shape
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import Cause, NodeView, Plan, Snapshot

REASON = "it is far dearer than the usual work needs, so it takes no small task that would keep it up"
CLOSED_AT_MOST = 24 * 3600.0  # what has run this long is likely to run on, and the room beside it is paid for anyway


class Closing:
    def __init__(self, context: Context, retirer: Retirer, history: History) -> None:
        self._context, self._retirer, self._history = context, retirer, history
        self._closed_at: dict[str, float] = {}
        self._closed: list[NodeView] = []

    def offer_room(self, snapshot: Snapshot) -> None:
        """The planner sees a closed node again if large work waits, or anything that it would buy a second one for."""
        nodes = self._context.fleet.nodes
        self._closed = [
            view
            for view in snapshot.nodes
            if view.leaving and view.state is State.READY and nodes[view.id].exit_reason == REASON
        ]
        for view in self._closed:
            if view.type_name in self._context.catalogue.types and self._is_wanted(view, snapshot):
                view.leaving = False

    def open_and_close(self, snapshot: Snapshot, plan: Plan) -> None:
        context, now = self._context, self._context.timers.now
        self._closed_at = {view.id: self._closed_at.get(view.id, now) for view in self._closed}
        for view in self._closed:
            node = context.fleet.nodes[view.id]
            if node.state is State.READY and (reason := self._why_open(view, plan)):
                self._retirer.reopen(node, reason)
                context.timers.look_again()
        # A closed node that could not be opened again would be lost to the next large task.
        if not self._history.put_to_use or not context.engine or type(context.engine).uncordon is Engine.uncordon:
            return
        views = {view.id: view for view in snapshot.nodes}
        for node in self._history.put_to_use:
            view = views[node.id]
            if view.busy and view.serving and self._suits_only_large_work(node) and not self._is_wanted(view, snapshot):
                context.fleet.mark_to_leave(node, Exit.CORDONED, REASON)
                context.timers.look_again()

    def _why_open(self, view: NodeView, plan: Plan) -> str | None:
        if not view.leaving:
            return "it is needed again"
        stuck = (entry.shape for entry in plan.unplaced if entry.shape and entry.cause is not Cause.IMPOSSIBLE)
        if any(shape.fits(view.free, view.labels) for shape in stuck):
            return "it has room for work that no node can be bought for"
        if self._context.timers.passed(self._closed_at[view.id] + CLOSED_AT_MOST):
            return f"its work has run for {format_duration(CLOSED_AT_MOST)}, so the room beside it may as well be used"
        return None

    def _suits_only_large_work(self, node: NodeRecord) -> bool:
        if not self._history.is_oversized(node.type_name, self._context.timers.now):
            return False
        return any(self._is_large(hold.shape, node.type_name) for hold in node.holds)

    def _is_wanted(self, view: NodeView, snapshot: Snapshot) -> bool:
        kind = self._context.catalogue.types[view.type_name]
        if (
            snapshot.requests
            or snapshot.gangs
            or snapshot.headroom
            or kind.min_workers
            or kind.idle_timeout is not None
        ):
            return True
        return any(
            entry.shape.fits(view.free, view.labels) and self._is_large(entry.shape, view.type_name)
            for entry in snapshot.demand
        )

    def _is_large(self, shape: Shape, type_name: str) -> bool:
        price = self._context.catalogue.types[type_name].offerings[0].price
        return (self._history.price_alone(shape) or 0.0) >= price / 2
