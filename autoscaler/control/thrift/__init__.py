"""Lowers the bill beyond what a single plan can: policies that draw on what happened before."""

from dataclasses import dataclass, field

from autoscaler.control.context import Context
from autoscaler.control.launcher import Purchase
from autoscaler.control.retirer import Retirer
from autoscaler.planner.snapshot import Plan, Snapshot


@dataclass(frozen=True, slots=True)
class Saving:
    node_ids: tuple[str, ...]
    dollars_an_hour: float
    description: str


@dataclass
class Thrift:
    context: Context
    retirer: Retirer
    savings: tuple[Saving, ...] = field(default=())

    def before_planning(self, snapshot: Snapshot) -> Snapshot:
        """Called on every tick that can see the engine. The snapshot's nodes are this tick's own, to change."""
        return snapshot

    def after_planning(self, snapshot: Snapshot, plan: Plan, planned: list[Purchase], may_act: bool) -> list[Purchase]:
        """Updates `savings`. If it may act, it drains or marks nodes, and returns what to buy besides `planned`."""
        return []
