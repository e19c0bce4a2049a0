"""What can be told about the scheduler's tasks: their needs, their durations, and which of them really run."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

Needs = tuple[tuple[str, float], ...]
_ROUNDING = 1e-9
_MOMENT = 2.0  # seconds
LEAST_MEMORY = "autoscaler-least-memory"  # the annotation of a task that is run again with more memory


def needs_of(task: Any) -> Needs | None:
    """None for a restriction that no worker could ever meet, as it is not names and amounts."""
    if not task.resource_restrictions:
        return ()
    items = task.resource_restrictions.items()
    if not all(isinstance(name, str) and isinstance(amount, Real) and math.isfinite(amount) for name, amount in items):
        return None
    return tuple(sorted((name, float(amount)) for name, amount in items))


def least_memory(task: Any) -> float:
    return float(task.annotations.get(LEAST_MEMORY, 0)) if task.annotations else 0.0


def worker_needed(task: Any) -> Needs | None:
    """What a worker must have in all, which for a task that has run out of memory can be more than it takes."""
    needs, least = needs_of(task), least_memory(task)
    return tuple(sorted({**dict(needs), "memory": least}.items())) if least and needs else needs


def fits(needs: Iterable[tuple[str, float]], room: Mapping[str, float]) -> bool:
    return all(name in room and amount <= room[name] + _ROUNDING for name, amount in needs)


def is_tied(task: Any) -> bool:
    """To workers or hosts by name, so that no new node could run it."""
    return bool(task.worker_restrictions or task.host_restrictions) and not task.loose_restrictions


def is_barrier(task: Any) -> bool:
    """Of a P2P shuffle. Dask drops the whole shuffle when its barrier is released, as any task is in order to move."""
    return isinstance(task.key, str) and task.key.startswith("shuffle-barrier-")


def has_actors(worker: Any) -> bool:
    """Dask goes on listing an actor that was taken from the worker before it started."""
    return any(task.processing_on is worker or task in worker.has_what for task in worker.actors)


def is_movable(task: Any) -> bool:
    return (task.annotations or {}).get("movable") is True and not task.actor


def measured_duration(prefix: Any) -> float | None:
    """Dask's moving average jumps with one slow task, and the mean lags behind; the lower buys less by mistake."""
    finished, total = prefix.state_counts.get("memory", 0), prefix.all_durations.get("compute", 0)
    estimates = [total / finished] if finished and total else []
    if prefix.duration_average >= 0:
        estimates.append(prefix.duration_average)
    return min(estimates, default=None)


def is_brief(task: Any, worker: Any, target: float) -> bool:
    """Plain work that will be over in a moment: a node can wait for it and then go."""
    if task.resource_restrictions or task.actor or is_tied(task) or task in worker.long_running:
        return False
    duration = measured_duration(task.prefix)
    return duration is not None and max(duration, worker.executing.get(task, 0)) < min(target, _MOMENT)


class Load:
    """A worker's tasks. Dask calls them all `processing`, though only as many run as threads and resources allow."""

    def __init__(self, worker: Any, even_if_paused: bool = False) -> None:
        self.worker, self.threads, self.room = worker, worker.nthreads, dict(worker.resources)
        self._starts_tasks = even_if_paused or worker.status.name == "running"
        self.running: list[Any] = []
        self.waiting: list[Any] = []
        unconfirmed = []
        for task in worker.processing:
            if task in worker.executing or task in worker.long_running:
                self.running.append(task)
                self.reserve(task)
            else:
                unconfirmed.append(task)
        for task in sorted(unconfirmed, key=lambda task: task.priority or ()):
            if self.has_room_for(task):
                self.running.append(task)
                self.reserve(task)
            else:
                self.waiting.append(task)
        self._starts_tasks = worker.status.name == "running"

    def has_room_for(self, task: Any) -> bool:
        if self.threads <= 0 or not self._starts_tasks:
            return False
        needs = needs_of(task)
        return needs is not None and fits(needs, self.room)

    def reserve(self, task: Any) -> None:
        self.threads -= task not in self.worker.long_running
        for name, amount in needs_of(task) or ():
            self.room[name] = self.room.get(name, 0) - amount
