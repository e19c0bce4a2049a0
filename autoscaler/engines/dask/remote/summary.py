"""The scheduler's workers and ready tasks, as plain data. It counts, and leaves the judging to the loop."""

import contextlib
import functools
import platform
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import distributed

from .tasks import Load, Needs, has_actors, is_brief, is_movable, is_tied, least_memory, measured_duration, needs_of

# Dask warns where a worker's version of one of these differs from the scheduler's.
_SHARED_PACKAGES = ("cloudpickle", "lz4", "msgpack", "numpy", "pandas", "toolz", "tornado")


@dataclass
class _Batch:
    waiting: int = 0
    priority: float = float("-inf")
    elapsed: list[float] = field(default_factory=list)  # of each one that runs


def describe_worker(load: Load, target: float, is_needed: bool) -> dict[str, Any]:
    worker = load.worker
    running = Counter((needs_of(task) or (), task not in worker.long_running) for task in load.running)
    lasting = [task for task in worker.processing if not is_brief(task, worker, target)]
    return {
        "threads": worker.nthreads,
        "resources": {str(name): float(amount) for name, amount in worker.resources.items()},
        "is_paused": worker.status.name not in ("init", "running"),
        "running": [(dict(needs), has_thread, count) for (needs, has_thread), count in running.items()],
        "oldest_s": max((worker.executing.get(task, 0.0) for task in load.running), default=None),
        "tasks": len(worker.processing),
        "is_pinned": bool(lasting or is_needed or has_actors(worker)),
        "is_held": bool(is_needed or has_actors(worker) or worker.long_running),
        "is_movable": not (is_needed or has_actors(worker)) and all(map(is_movable, lasting)),
        "results": len(worker.has_what),
        "result_bytes": worker.nbytes,
        "memory_limit": worker.memory_limit or 0,
    }


def describe_batches(scheduler: Any, loads: Iterable[Load], target: float) -> list[dict[str, Any]]:
    """Tasks that are ready or running, by function and needs."""
    batches: dict[tuple[Any, Needs, float], _Batch] = {}

    def add_waiting(prefix: Any, needs: Needs, count: int, task: Any) -> None:
        batch = batches.setdefault((prefix, needs, least_memory(task)), _Batch())
        batch.waiting += count
        batch.priority = max(batch.priority, -task.priority[0] if task.priority else 0)

    waiting = list(scheduler.unrunnable)
    for load in loads:
        waiting += load.waiting
        for task in load.running:
            if task not in load.worker.long_running:
                batch = batches.setdefault((task.prefix, needs_of(task) or (), least_memory(task)), _Batch())
                batch.elapsed.append(load.worker.executing.get(task, 0.0))
    for task in waiting:
        if (needs := needs_of(task)) is not None and not is_tied(task):
            add_waiting(task.prefix, needs, 1, task)
    # The queue can hold millions of tasks, all of them plain, and Dask has counted them already.
    for prefix in scheduler.task_prefixes.values() if scheduler.queued else ():
        if queued := prefix.states.get("queued"):
            add_waiting(prefix, (), queued, scheduler.queued.peek())
    return [_describe(*key, batch, target) for key, batch in batches.items()]


def _describe(prefix: Any, needs: Needs, least: float, batch: _Batch, target: float) -> dict[str, Any]:
    measured, finished_s = measured_duration(prefix), prefix.all_durations.get("compute", 0)
    return {
        "function": prefix.name,
        "needs": dict(needs),
        "least_memory": least,
        "waiting": batch.waiting,
        "running": len(batch.elapsed),
        "long": sum(2 * elapsed >= target for elapsed in batch.elapsed),
        "priority": int(max(-1e9, min(1e9, batch.priority))) if batch.waiting else 0,
        "duration_s": measured,
        "elapsed_s": statistics.median(batch.elapsed) if batch.elapsed else 0.0,
        # A duration with no work behind it is the user's own word, from `default-task-durations`.
        "seen_s": None if measured is not None and not finished_s else finished_s + sum(batch.elapsed),
    }


@functools.cache
def describe_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "distributed": distributed.__version__}
    for name in _SHARED_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
