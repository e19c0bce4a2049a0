"""What the loop publishes after each tick, for other threads to read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autoscaler.config.cluster import Config
from autoscaler.control.costs import Span
from autoscaler.control.decision import Decision
from autoscaler.control.ports.provider import Head
from autoscaler.control.records import Node
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.planner.snapshot import Plan, Snapshot


@dataclass(frozen=True)
class View:
    at: float
    config: Config
    cluster: ClusterSnapshot
    decision: Decision
    nodes: tuple[Node, ...]  # after the decision was carried out
    hourly_cost: float  # of those that exist
    costs: tuple[Span, ...] = ()
    messages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # problems and notes, by topic
    failures: Mapping[str, str] = field(default_factory=dict)  # by type: how its last node failed
    head: Head | None = None
    call_errors: Mapping[str, int] = field(default_factory=dict)  # since the start, by lane
    ticks: int = 0
    tick_seconds: float = 0.0

    @property
    def stale_after(self) -> float:
        """A loop that publishes no view for so many seconds has stalled."""
        return max(30.0, 6 * self.config.settings.interval)

    @property
    def snapshot(self) -> Snapshot:
        return self.decision.snapshot

    @property
    def plan(self) -> Plan:
        return self.decision.plan
