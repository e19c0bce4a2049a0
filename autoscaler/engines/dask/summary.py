"""Typed classes for the scheduler's summary of workers and tasks, which remote/summary.py writes."""

from typing import Any

from pydantic import BaseModel

from autoscaler.model.amounts import CPU, UNIT, Resources

CROWDED = 0.6  # of the memory limit: above it nodes are added, as by Dask's Adaptive


class Worker(BaseModel):
    threads: int
    resources: dict[str, float]
    is_paused: bool
    running: list[tuple[dict[str, float], bool, int]]  # needs, whether they take a thread, count
    oldest_s: float | None  # for how long its oldest task has run
    tasks: int
    is_pinned: bool  # it is held, or has tasks that are restricted or may last
    is_held: bool  # by what need not end while it is cordoned: an actor, a seceded task, a shuffle
    is_movable: bool
    results: int
    result_bytes: int
    memory_limit: int  # 0: none

    @property
    def total(self) -> Resources:
        return with_threads(Resources.of(self.resources), self.threads * UNIT)


class Node(BaseModel):
    announced: dict[str, Any]  # empty unless this cluster's join script started it
    workers: list[Worker]
    is_closed: bool = False
    is_draining: bool = False
    only_shuffles: bool = False  # if it is held at all, then by shuffles that could start again
    unsaved: int | None = None  # for a closed node: the results that have no copy in a safer place
    restricted_idle_s: float | None = None

    @property
    def is_whole(self) -> bool:
        return bool(len(self.workers) >= self.announced.get("processes", 0))

    @property
    def is_pinned(self) -> bool:
        return any(worker.is_pinned for worker in self.workers)

    @property
    def is_held(self) -> bool:
        return any(worker.is_held for worker in self.workers)

    @property
    def runs_tasks(self) -> bool:
        """Whether it runs any task. Seceded tasks do not count, since they may be waiting for others."""
        return any(has_thread for worker in self.workers for _, has_thread, _ in worker.running)

    @property
    def at_risk(self) -> int:
        """The results that would be lost with it."""
        return self.results if self.unsaved is None else self.unsaved

    @property
    def threads(self) -> int:
        return sum(worker.threads for worker in self.workers)

    @property
    def results(self) -> int:
        return sum(worker.results for worker in self.workers)

    @property
    def result_bytes(self) -> int:
        return sum(worker.result_bytes for worker in self.workers)

    @property
    def memory_limit(self) -> float:
        return sum(worker.memory_limit or float("inf") for worker in self.workers)


class Batch(BaseModel):
    """The ready and running tasks of one function with the same needs."""

    needs: dict[str, float]
    waiting: int
    running: int
    function: str = ""
    least_memory: float = 0.0  # of its worker, where it has run out of memory before
    long: int = 0  # those that have run for half the target duration already
    priority: int = 0
    duration_s: float | None = None  # None until one has finished
    elapsed_s: float = 0.0  # the median of those that run
    seen_s: float | None = 0.0  # the work that the two rest on; None where the user has stated the duration


class Summary(BaseModel):
    nodes: dict[str, Node] = {}
    batches: list[Batch] = []
    plain_idle_s: float | None = None  # since a plain task last ended, anywhere
    scatter_waits: bool = False
    most_held: float = 0.0  # the results that a worker may be handed, as a share of its memory limit
    warnings: list[str] = []
    versions: dict[str, str] = {}  # the scheduler's, by package, and under `python`

    @property
    def result_bytes(self) -> int:
        """Those of a draining node are being copied, and would count twice."""
        return sum(node.result_bytes for node in self.nodes.values() if not node.is_draining)


def with_threads(resources: Resources, amount: int) -> Resources:
    """A thread counts as a CPU, and as the same CPU that a `CPU` resource stands for."""
    return Resources({**resources, CPU: amount}) if amount > resources.get(CPU, 0) else resources
