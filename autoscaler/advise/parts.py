"""Splits a trace in time: the earlier part to choose on, and the later part to report on."""

from dataclasses import dataclass, replace
from enum import StrEnum

from autoscaler.sim.cloud import Conditions
from autoscaler.sim.stock import SpotStock
from autoscaler.sim.workload import Task, Workload

LEAST_TASKS = 25  # in a part
_LEAST_SHARE = 0.2


class Part(StrEnum):
    CHOOSING = "choosing"
    HELD_OUT = "held_out"
    WHOLE = "whole"


@dataclass(frozen=True)
class Work:
    workload: Workload
    conditions: Conditions


def split(whole: Work) -> dict[Part, Work]:
    """Only the whole, if the trace is too short. Tasks that are submitted together stay together."""
    workload, conditions, tasks = whole.workload, whole.conditions, whole.workload.tasks
    least = max(LEAST_TASKS, int(len(tasks) * _LEAST_SHARE))
    gaps = (at for at in range(least, len(tasks) - least + 1) if tasks[at].submit_s > tasks[at - 1].submit_s)
    if (count := min(gaps, key=lambda at: abs(2 * at - len(tasks)), default=None)) is None:
        return {Part.WHOLE: whole}
    # The later part starts in the gap before its first task, so that a minimum has time to boot, as it would have had.
    cut = (tasks[count - 1].submit_s + tasks[count].submit_s) / 2
    before = tuple(each for each in workload.requests if each[0] < cut)
    after = tuple((max(0.0, at - cut), each) for at, each in (*before[-1:], *workload.requests[len(before) :]))
    earlier = Workload(_ended_by(tasks[:count], cut), (*before, (cut, ())) if before else ())
    later = Workload(tuple(replace(task, submit_s=round(task.submit_s - cut, 6)) for task in tasks[count:]), after)
    stock = _stock_from(conditions.spot_stock, cut)
    return {
        Part.CHOOSING: Work(earlier, replace(conditions, until=cut)),
        Part.HELD_OUT: Work(later, replace(conditions, spot_stock=stock, until=max(0.0, conditions.until - cut))),
        Part.WHOLE: whole,
    }


def _ended_by(tasks: tuple[Task, ...], cut: float) -> tuple[Task, ...]:
    """Left to run on, a few long tasks would keep half-empty nodes up with no new work to fill them.

    Where most of the work comes after the cut, that is what the workload is like, and the tasks stay whole.
    """
    ended = tuple(replace(task, duration_s=min(task.duration_s, cut - task.submit_s)) for task in tasks)
    kept, whole = (sum(task.duration_s * task.nodes for task in each) for each in (ended, tasks))
    return ended if 2 * kept >= whole else tasks


def _stock_from(stock: SpotStock, start: float) -> SpotStock:
    standing = {(each.type_name, each.zone): each._replace(at=0.0) for each in stock.changes if each.at <= start}
    later = (each._replace(at=each.at - start) for each in stock.changes if each.at > start)
    return SpotStock((*standing.values(), *later))
