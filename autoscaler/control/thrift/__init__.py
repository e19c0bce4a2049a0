"""Lowers the bill beyond what a single plan can: policies that draw on what happened before.

All but consolidation apply only to types whose idle timeout is `auto`. Those react only to waiting work, to a node
that joins, falls idle or is put to use, and to their own timers, which is what lets a simulation skip other ticks.
"""

from autoscaler.control.context import Context
from autoscaler.control.launcher import Purchase
from autoscaler.control.retirer import Retirer
from autoscaler.control.thrift.cancelling import Cancelling
from autoscaler.control.thrift.closing import Closing
from autoscaler.control.thrift.consolidation import Consolidation
from autoscaler.control.thrift.history import History
from autoscaler.control.thrift.idling import set_idle_timeouts
from autoscaler.control.thrift.savings import Saving
from autoscaler.control.thrift.sizing import sized_for_recent_work
from autoscaler.planner.snapshot import Plan, Snapshot

__all__ = ["Saving", "Thrift"]


class Thrift:
    def __init__(self, context: Context, retirer: Retirer) -> None:
        self._context, self._history = context, History(context)
        self._closing = Closing(context, retirer, self._history)
        self._cancelling = Cancelling(context, retirer, self._history)
        self.consolidation = Consolidation(context, retirer)

    @property
    def savings(self) -> tuple[Saving, ...]:
        return self.consolidation.savings

    def before_planning(self, snapshot: Snapshot) -> Snapshot:
        """Called on every tick that can see the engine. The snapshot's nodes are this tick's own, to change."""
        if self._context.engine is not None:
            self._history.observe(snapshot)
            set_idle_timeouts(self._context, self._history, snapshot)
            self._closing.offer_room(snapshot)
            self.consolidation.keep_successors(snapshot)
        return snapshot

    def after_planning(self, snapshot: Snapshot, plan: Plan, planned: list[Purchase], may_act: bool) -> list[Purchase]:
        """Updates `savings`. If it may act, it marks nodes, changes `planned`, and returns what to buy besides."""
        if self._context.engine is None:
            return []
        if may_act:
            self._closing.open_and_close(snapshot, plan)
            self._cancelling.cancel_unneeded(snapshot, plan)
            planned[:] = sized_for_recent_work(self._context, self._history, snapshot, plan, planned)
        return self.consolidation.advance(snapshot, plan, planned, may_act)
