"""How a job is shared out among several nodes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from autoscaler.model import limits
from autoscaler.model.amounts import ACCELERATORS, CPU, UNIT, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape
from autoscaler.sim.workload import Task, Workload

_WORTH_FEWER_NODES = 1.5  # times the price of the cheapest way to split a job


def share_of(totals: Resources, nodes: int) -> Resources:
    """On each node. Accelerators are not split between nodes."""
    if nodes == 1:
        return totals
    return Resources(
        (name, math.ceil(amount / UNIT / nodes) * UNIT if name in ACCELERATORS else max(1, amount // nodes))
        for name, amount in totals.items()
    )


def with_gangs(workload: Workload, types: Sequence[InstanceType], split_all: bool = False) -> Workload:
    """Gives each divisible task its number of nodes. With `split_all`, also each that no type holds."""
    if not split_all and not any(task.divisible for task in workload.tasks):
        return workload
    best = cache(lambda shape: _best_split(shape, types))
    fits = cache(lambda shape: any(kind.could_hold(shape) for kind in types))

    def placed(task: Task) -> Task:
        if not (task.divisible or (split_all and task.nodes == 1 and not fits(task.shape))):
            return task
        nodes, shape = best(task.shape)
        return replace(task, shape=shape, nodes=nodes, divisible=False)

    return replace(workload, tasks=tuple(map(placed, workload.tasks)))


def _best_split(shape: Shape, types: Sequence[InstanceType]) -> tuple[int, Shape]:
    totals, ways = shape.resources, []
    processes = max((amount // UNIT for name, amount in totals.items() if name in (CPU, *ACCELERATORS)), default=1)
    for kind in types:
        if kind.max_workers == 0 or not totals.keys() <= kind.resources.keys():
            continue
        nodes = max((-(-amount // kind.resources[name]) for name, amount in totals.items()), default=1)
        part = Shape(share_of(totals, nodes), shape.selector)
        if nodes <= min(max(1, processes), limits.MAX_NODES) and kind.could_hold(part):
            ways.append((nodes, nodes * kind.price, part))
    most = _WORTH_FEWER_NODES * min((price for _, price, _ in ways), default=0.0)
    return min(((n, part) for n, price, part in ways if price <= most), key=lambda way: way[0], default=(1, shape))
