"""`autoscaler plan`: makes one decision on a demand file, and prints it as text or JSON."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.config.demand_file import Situation, StatedNode, load_situation
from autoscaler.control.decide.planner_input import DEFAULT_IDLE_TIMEOUT, within_settings
from autoscaler.model.amounts import GPU, Resources
from autoscaler.model.catalogue import InstanceType, Offering, PriceSource
from autoscaler.model.demand import Kind, Shape, counted
from autoscaler.model.prepaid import allot
from autoscaler.model.values import format_price
from autoscaler.planner import planning
from autoscaler.planner.packing import devices
from autoscaler.planner.snapshot import Buyable, Launch, NodeView, Plan
from autoscaler.planner.unplaced import describe_unplaced

_MOST_LISTED = 5


@dataclass(frozen=True)
class OfflinePlan:
    types: Mapping[str, InstanceType]
    situation: Situation
    plan: Plan
    seconds: float
    unknown_sizes: Sequence[str] = ()  # of types and patterns

    def plain(self) -> dict[str, Any]:
        plan = self.plan
        return {
            "launch": [
                {
                    "type": launch.type_name,
                    "count": launch.count,
                    **self._where(launch),
                    "holds": [self._entry(hold.kind, hold.name, hold.shape, hold.count) for hold in launch.holds],
                    "reason": launch.reason,
                    "runner_up": launch.runner_up,
                }
                for launch in plan.launch
            ],
            "terminate": [ending.node_id for ending in plan.terminate],
            "unplaced": [
                {
                    **self._entry(entry.kind, entry.name, entry.shape, entry.count),
                    "cause": entry.cause,
                    "reason": entry.reason,
                }
                for entry in plan.unplaced
            ],
            "kept": dict(plan.kept),
            "hourly_cost": round(plan.hourly_cost, 6),
            "lower_bound": 0.0 if self.unknown_sizes else round(plan.lower_bound, 6),
            "unknown_sizes": list(self.unknown_sizes),
            "planning_s": round(self.seconds, 6),
        }

    def text(self) -> str:
        plan = self.plan
        alike: dict[tuple[str, Offering], list[Launch]] = {}
        for launch in plan.launch:
            alike.setdefault((launch.type_name, self._offering(launch)), []).append(launch)
        unpriced = {
            name
            for name, _ in alike
            if name in self.unknown_sizes and self.types[name].price_source is PriceSource.ESTIMATE
        }
        lines = [_unknown_sizes_line(self.unknown_sizes)] if self.unknown_sizes else []
        for (name, offering), launches in alike.items():
            lines += _launch_lines(self.types[name], offering, launches, name in unpriced)
        lines += _node_lines("terminate", ((ending.node_id, ending.reason) for ending in plan.terminate))
        lines += _node_lines("keep", plan.kept.items())
        lines += [f"cannot place {describe_unplaced(entry)}" for entry in plan.unplaced]
        if unpriced:
            lines.append("cannot tell what the launches cost")
        elif plan.launch:
            proof = "" if self.unknown_sizes else _proof(plan)
            lines.append(f"the launches cost {format_price(plan.hourly_cost)}{proof}")
        elif not plan.terminate and not plan.unplaced:
            lines.append("nothing to do")
        return "\n".join(lines)

    def _offering(self, launch: Launch) -> Offering:
        return launch.offering or self.types[launch.type_name].offerings[0]

    def _where(self, launch: Launch) -> dict[str, Any]:
        offering, provider = self._offering(launch), self.types[launch.type_name].provider
        return {
            "provider": provider or None,
            "zone": offering.zone or None,
            "market": offering.market,
            "prepaid": offering.prepaid,
        }

    @cached_property
    def _indexes(self) -> dict[tuple[Kind, object], int]:
        situation = self.situation
        names: dict[Kind, Iterable[object]] = {
            Kind.DEMAND: (entry.name for entry in situation.demand),
            Kind.GANG: (gang.name for gang in situation.gangs),
            Kind.REQUEST: (request.name for request in situation.requests),
            Kind.HEADROOM: (shape for shape, _ in situation.headroom),
        }
        return {(kind, name): index for kind in names for index, name in enumerate(names[kind])}

    def _entry(self, kind: Kind, name: str, shape: Shape | None, count: int) -> dict[str, Any]:
        which = shape.plain() if shape and kind in (Kind.GANG, Kind.REQUEST) else {}
        return {kind: self._indexes[kind, shape if kind is Kind.HEADROOM else name], "count": count, **which}


def _unknown_sizes_line(names: Sequence[str]) -> str:
    which = f"sizes of {names[0]} and {len(names) - 1:,} more are" if names[1:] else f"size of {names[0]} is"
    return f"cannot tell what a loop would do: the {which} not known offline; use --online. With the known sizes:"


def _launch_lines(kind: InstanceType, offering: Offering, launches: Sequence[Launch], is_unpriced: bool) -> list[str]:
    count, price = sum(launch.count for launch in launches), offering.price
    is_estimate = kind.price_source is PriceSource.ESTIMATE and price == kind.price
    cost = f"{'an estimated ' * is_estimate}{format_price(price)}{' each' * (count > 1)}"
    head = f"launch {count:,} x {kind.name}{offering.aside} at {'an unknown price' if is_unpriced else cost}"
    if len(launches) == 1:
        runner_up = launches[0].runner_up
        return [f"{head} for {launches[0].reason}", *([f"  next best: {runner_up}"] if runner_up else [])]
    largest = sorted(launches, key=lambda launch: -launch.count)[:_MOST_LISTED]
    lines = [head, *(f"  {launch.count:,} for {launch.reason}" for launch in largest)]
    if rest := count - sum(launch.count for launch in largest):
        lines.append(f"  {rest:,} for other mixes, which --json lists")
    return lines


def _node_lines(verb: str, reasons: Iterable[tuple[str, str]]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for node_id, reason in reasons:
        by_reason.setdefault(reason, []).append(node_id)
    for reason, ids in by_reason.items():
        rest = f" and {len(ids) - _MOST_LISTED:,} more" if len(ids) > _MOST_LISTED else ""
        yield f"{verb} {', '.join(ids[:_MOST_LISTED])}{rest}: {reason}"


def _proof(plan: Plan) -> str:
    if plan.lower_bound >= plan.hourly_cost * (1 - 1e-9):
        return ", the cheapest possible"
    if plan.lower_bound < plan.hourly_cost / 2:
        return ""
    excess = math.ceil((plan.hourly_cost / plan.lower_bound - 1) * 1000) / 10
    return f", at most {excess:g}% above the cheapest possible"


def decide_once(
    config: Config, types: Sequence[InstanceType], demand_file: Path, unknown_sizes: Sequence[str] = ()
) -> OfflinePlan:
    settings = config.settings
    headroom = counted((entry.shape, entry.count) for entry in settings.headroom)
    by_name = {kind.name: kind for kind in types}
    situation = load_situation(demand_file, by_name, headroom)
    offers, nodes = (
        tuple(Buyable(each, each.offerings[0].price) for each in types),
        tuple(map(_view, _with_prepaid(situation.nodes))),
    )
    snapshot = within_settings(
        settings, offers, nodes, situation.demand, situation.gangs, situation.requests, config.types_key
    )
    started = time.perf_counter()
    plan = planning.plan(snapshot)
    return OfflinePlan(by_name, situation, plan, time.perf_counter() - started, unknown_sizes)


def _with_prepaid(nodes: Sequence[StatedNode]) -> Iterator[StatedNode]:
    types = {node.type.name: node.type for node in nodes if node.type.prepaid or node.type.reserved}
    prepaid = {
        node_id
        for each in types.values()
        for node_id in allot(each, ((node.id, node.offering) for node in nodes if node.type is each))[0]
    }
    return (replace(node, offering=node.offering.as_prepaid()) if node.id in prepaid else node for node in nodes)


def _view(node: StatedNode) -> NodeView:
    kind = node.type
    free, free_gpus = _room_left(kind.resources, node.running)
    return NodeView(
        node.id,
        kind.name,
        node.state,
        kind.resources,
        free,
        kind.labels_in(node.offering),
        node.offering.price,
        busy=node.busy,
        idle_s=node.idle_s,
        idle_timeout=DEFAULT_IDLE_TIMEOUT if kind.idle_timeout is None else kind.idle_timeout,
        holds=node.holds,
        free_gpus=free_gpus,
        offering=node.offering,
    )


@lru_cache(maxsize=64)
def _room_left(total: Resources, running: tuple[Resources, ...]) -> tuple[Resources, tuple[int, ...] | None]:
    gpus = devices.left_after([bundle[GPU] for bundle in running if GPU in bundle], total.get(GPU, 0))
    return total.minus(Resources.total(running)), gpus
