"""One decision on a demand file, and its two printed forms."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.config.demand_file import Situation, StatedNode, load_situation
from autoscaler.control.shortfall import describe_unplaced
from autoscaler.control.survey import DEFAULT_IDLE_TIMEOUT
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Kind, Shape, counted
from autoscaler.model.values import format_price
from autoscaler.planner import decide
from autoscaler.planner.snapshot import Buyable, NodeView, Plan, Snapshot


@dataclass(frozen=True)
class Decision:
    situation: Situation
    plan: Plan
    seconds: float

    def plain(self) -> dict[str, Any]:
        plan = self.plan
        return {
            "launch": [
                {
                    "type": launch.type_name,
                    "count": launch.count,
                    "holds": [self._entry(hold.kind, hold.name, hold.shape, hold.count) for hold in launch.holds],
                    "reason": launch.reason,
                }
                for launch in plan.launch
            ],
            "terminate": [ending.node_id for ending in plan.terminate],
            "unplaced": [
                {**self._entry(entry.kind, entry.name, entry.shape, entry.count), "reason": entry.reason}
                for entry in plan.unplaced
            ],
            "hourly_cost": round(plan.hourly_cost, 6),
            "lower_bound": round(plan.lower_bound, 6),
            "planning_s": round(self.seconds, 6),
        }

    def text(self) -> str:
        plan = self.plan
        lines = [f"launch {launch.count} x {launch.type_name} for {launch.reason}" for launch in plan.launch]
        lines += [f"terminate {ending.node_id}: {ending.reason}" for ending in plan.terminate]
        lines += [f"cannot place {describe_unplaced(entry)}" for entry in plan.unplaced]
        if plan.launch:
            lines.append(f"the launches cost {format_price(plan.hourly_cost)}")
        return "\n".join(lines) or "nothing to do"

    def _entry(self, kind: Kind, name: str, shape: Shape | None, count: int) -> dict[str, Any]:
        if kind is Kind.HEADROOM:
            return {kind: [kept for kept, _ in self.situation.headroom].index(shape), "count": count}  # type: ignore[arg-type]
        return {kind: int(name), "count": count, **(shape.plain() if shape and kind is not Kind.DEMAND else {})}


def decide_once(config: Config, types: Sequence[InstanceType], demand_file: Path) -> Decision:
    settings = config.settings
    headroom = counted((entry.shape, entry.count) for entry in settings.headroom)
    situation = load_situation(demand_file, {kind.name: kind for kind in types}, headroom)
    snapshot = Snapshot(
        tuple(Buyable(kind, kind.offerings[0].price) for kind in types),
        tuple(map(_view, situation.nodes)),
        situation.demand,
        situation.gangs,
        situation.requests,
        headroom,
        settings.max_workers,
        settings.max_hourly_cost,
        settings.upscaling_speed,
    )
    started = time.perf_counter()
    plan = decide.plan(snapshot)
    return Decision(situation, plan, time.perf_counter() - started)


def _view(node: StatedNode) -> NodeView:
    kind = node.type
    return NodeView(
        node.id,
        kind.name,
        node.state,
        kind.resources,
        kind.resources.minus(Resources.total(node.running)),
        kind.node_labels,
        kind.offerings[0].price,
        busy=node.busy,
        idle_s=node.idle_s,
        idle_timeout=DEFAULT_IDLE_TIMEOUT if kind.idle_timeout is None else kind.idle_timeout,
        holds=node.holds,
    )
