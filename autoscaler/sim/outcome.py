"""The figures of a finished replay."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from autoscaler.model.demand import Demand, Shape
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Buyable, Snapshot
from autoscaler.sim.billing import Charge, charges
from autoscaler.sim.bound import lower_bound
from autoscaler.sim.coverage import floor_covered
from autoscaler.sim.engine import MOST_LOSSES, Job
from autoscaler.sim.replay import Replay
from autoscaler.sim.workload import Task

_MOST_EXPLAINED = 50


@dataclass(frozen=True)
class Unfinished:
    resources: dict[str, float]
    count: int
    line: int  # of the first such task
    reason: str


@dataclass(frozen=True)
class TypeUse:
    launches: int
    hours: float
    cost: float


@dataclass(frozen=True)
class Outcome:
    """The fields are the keys of `simulate --json`."""

    cost: float
    tasks_finished: int
    mean_wait_s: float
    p95_wait_s: float
    max_wait_s: float
    lower_bound: float
    cost_split: dict[str, float]
    utilisation: dict[str, float]
    launches: int
    restarts: int
    duration_s: float
    types: dict[str, TypeUse]
    tasks_unfinished: int
    unfinished: list[Unfinished]
    floor_covered: float
    prepaid_hours: float
    prepaid_value: float  # at list prices; no part of `cost`

    def plain(self) -> dict[str, Any]:
        return asdict(self)


def outcome_of(replay: Replay) -> Outcome:
    engine, rentals = replay.engine, replay.cloud.rentals
    end = max([replay.until, engine.last_activity, *(rental.ended_at or rental.launched_at for rental in rentals)])
    finished = [job for job in engine.jobs if job.ended_at is not None and job.losses < MOST_LOSSES]
    waits = sorted(job.waited for job in finished) or [0.0]
    hours: dict[Shape, float] = defaultdict(float)
    for job in finished:
        hours[job.task.shape] += job.task.nodes * job.task.duration_s / 3600
    billed = charges(rentals, end)
    split, unfinished = _cost_split(replay, billed), _unfinished(replay)
    return Outcome(
        cost=round(sum(split.values()), 6),
        tasks_finished=len(finished),
        mean_wait_s=round(sum(waits) / len(waits), 3),
        p95_wait_s=round(waits[math.ceil(0.95 * len(waits)) - 1], 3),
        max_wait_s=round(waits[-1], 3),
        lower_bound=round(lower_bound(hours, replay.config.types, end / 3600), 6),
        cost_split={part: round(dollars, 6) for part, dollars in split.items()},
        utilisation=_utilisation(replay, end),
        launches=len(rentals),
        restarts=sum(job.restarts for job in engine.jobs),
        duration_s=end,
        types=_by_type(billed),
        tasks_unfinished=sum(entry.count for entry in unfinished),
        unfinished=unfinished,
        floor_covered=round(floor_covered(replay, end), 6),
        prepaid_hours=round(sum(each.prepaid_seconds for each in billed) / 3600, 6),
        prepaid_value=round(sum(each.prepaid_seconds * each.rental.price for each in billed) / 3600, 6),
    )


def _cost_split(replay: Replay, charged: Sequence[Charge]) -> dict[str, float]:
    split = dict.fromkeys(("work", "stranded", "idle", "booting"), 0.0)
    for charge in charged:
        rental, billed = charge.rental, charge.seconds
        worker = replay.engine.workers.get(rental.instance.id)
        booting = billed if rental.ready_at is None else min(billed, rental.ready_at - rental.launched_at)
        busy, work = (worker.busy_seconds, worker.work_seconds) if worker else (0.0, 0.0)
        for part, seconds in zip(split, (work, busy - work, billed - booting - busy, booting), strict=True):
            split[part] += max(0.0, seconds) * charge.price / 3600
    return split


def _utilisation(replay: Replay, end: float) -> dict[str, float]:
    paid: dict[str, float] = defaultdict(float)
    used: dict[str, float] = defaultdict(float)
    for rental in replay.cloud.rentals:
        for name, amount in rental.kind.resources.items():
            paid[name] += amount * rental.seconds(end)
    for run in replay.engine.runs:
        for name, amount in run.job.task.shape.resources.items():
            used[name] += amount * ((run.ended_at or run.started_at) - run.started_at)
    return {name: round(used[name] / paid[name], 4) for name in sorted(paid)}


def _by_type(billed: Sequence[Charge]) -> dict[str, TypeUse]:
    launches = Counter(charge.rental.kind.name for charge in billed)
    hours: dict[str, float] = defaultdict(float)
    costs: dict[str, float] = defaultdict(float)
    for charge in billed:
        hours[charge.rental.kind.name] += charge.seconds / 3600
        costs[charge.rental.kind.name] += charge.seconds / 3600 * charge.price
    highest_first = sorted(costs, key=lambda name: -costs[name])
    return {name: TypeUse(launches[name], round(hours[name], 6), round(costs[name], 6)) for name in highest_first}


def _unfinished(replay: Replay) -> list[Unfinished]:
    jobs: list[Job] = replay.engine.jobs
    entries = []
    offers = tuple(Buyable(kind, kind.price) for kind in replay.config.types)
    for number, tasks in enumerate(_alike(replay.unfit)):
        alone = Snapshot(offers, demand=(Demand(tasks[0].shape, 1),), types_key=replay.config.types_key)
        causes = [entry.reason for entry in planning.plan(alone).unplaced] if number < _MOST_EXPLAINED else []
        entries.append(_entry(tasks, ": ".join(["fits no type", *causes])))
    waiting = {job.name: job.task for job in jobs if job.ended_at is None}
    reasons = {
        (gang.shape, gang.nodes) if (gang := waiting.get(entry.name)) else (entry.shape, 1): entry.reason
        for entry in replay.loop.view.plan.unplaced
    }
    otherwise = "no node with room for it became ready"
    for tasks in _alike(waiting.values()):
        entries.append(_entry(tasks, f"was left waiting: {reasons.get((tasks[0].shape, tasks[0].nodes), otherwise)}"))
    for tasks in _alike(job.task for job in jobs if job.losses >= MOST_LOSSES):
        entries.append(_entry(tasks, f"was given up after losing its node {MOST_LOSSES} times"))
    return entries


def _alike(tasks: Iterable[Task]) -> list[list[Task]]:
    groups = defaultdict(list)
    for task in tasks:
        groups[task.shape, task.nodes].append(task)
    return list(groups.values())


def _entry(tasks: list[Task], reason: str) -> Unfinished:
    shape, nodes = tasks[0].shape, tasks[0].nodes
    what = f"{shape} on each of {nodes:,} nodes" if nodes > 1 else str(shape)
    return Unfinished(shape.resources.plain(), len(tasks), min(task.line for task in tasks), f"{what} {reason}")
