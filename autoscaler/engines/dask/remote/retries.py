"""Runs tasks again on a worker with more memory, after their own has died for lack of it."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes

from .placement import Placement
from .tasks import LEAST_MEMORY, fits, is_barrier, is_tied, least_memory, needs_of

_MORE, _MUCH_MORE = 1.2, 1.9  # times the memory that was too little; a step that nearly doubles it is preferred
_USABLE = 0.85  # of a type's memory: a machine has a little less than its type says
_WARN_FOR, _MOST_WARNINGS = 600.0, 20
_STIMULUS = "autoscaler-retry"
_RUNS_AGAIN = "and runs again"


@dataclass
class _Retry:
    # As the user gave them.
    resources: Any
    workers: Any
    hosts: Any
    is_loose: bool
    moves: int = 0
    is_shared: bool = False  # other tasks ran beside it, so it may be innocent
    is_given_up: bool = False


class Retries:
    def __init__(self, scheduler: Any, placement: Placement) -> None:
        self._scheduler, self._placement = scheduler, placement
        self.most_moves = 0
        self.sizes: list[dict[str, float]] = []  # the resources of each worker that the limits would let be bought
        self.limiter = ""  # what has set those limits
        self.by_key: dict[Any, _Retry] = {}
        self._warned_at: dict[str, float] = {}

    def out_of_memory(self, worker: Any, running: list[Any]) -> None:
        """Just before the worker is removed. Nothing tells which of the tasks it was, so they move together."""
        had = worker.resources.get("memory") or worker.memory_limit
        suspects = [task for task in running if _can_move(task)] if had else []
        moved = [task for task in suspects if self._move(task, had, len(suspects), len(running) > 1)]
        # Dask fails a task after a few deaths. This one is accounted for, and each task moves only so often.
        for task in worker.processing if moved else ():
            task.suspicious -= 1

    def ended(self, task: Any, state: str) -> None:
        """A task that died alone keeps its need, in case its result is lost and it is computed again."""
        if state == "memory" and self.by_key[task.key].is_shared:
            self._restore(task)
        elif state in ("erred", "forgotten"):
            self._restore(task)
            del self.by_key[task.key]

    def give_up(self, sizes: Collection[float] | None) -> None:
        """Tasks that wait for a worker of one of these sizes, or else all, go back to Dask's own rules."""
        for task in [self._scheduler.tasks[key] for key in self.by_key if key in self._scheduler.tasks]:
            # A shuffle ties its tasks to workers as it goes, whatever their memory.
            is_hopeless = sizes is None or is_tied(task) or (least_memory(task) in sizes and task.state == "no-worker")
            if is_hopeless and least_memory(task) and task.state != "processing":
                self._take_back(task, _RUNS_AGAIN)
                self._warn(task, f"cannot get a worker with {format_bytes(int(least_memory(task)))}, and runs on any")
                self.by_key[task.key].is_given_up = True
                self._restore(task)
                if task.state == "no-worker":
                    self._scheduler.transitions({task.key: "released"}, _STIMULUS)

    def warnings(self) -> list[str]:
        since = time.monotonic() - _WARN_FOR
        self._warned_at = dict([each for each in self._warned_at.items() if each[1] > since][-_MOST_WARNINGS:])
        return list(self._warned_at)

    def _move(self, task: Any, had: float, sharers: int, is_shared: bool) -> bool:
        own = task.resource_restrictions, task.worker_restrictions, task.host_restrictions, task.loose_restrictions
        retry = self.by_key.get(task.key) or _Retry(*own)
        death = f"was running when a worker with {format_bytes(int(had))} ran out of memory"
        if retry.is_given_up or not self.most_moves:
            return False
        if retry.moves >= self.most_moves:
            self._warn(task, f"{death}, and has used up memory_retries")
            return False
        size = self._next_size(task, had)
        if size is None and 0 < (task.resource_restrictions or {}).get("memory", 0) < least_memory(task):
            # It may still fit the largest worker, if it has that to itself.
            size, sharers = had, 1
        if size is None:
            self._warn(task, f"{death}, and {self.limiter} allows no type with more")
            return False
        least = float(int(_USABLE * size))
        retry.moves, retry.is_shared, self.by_key[task.key] = retry.moves + 1, is_shared, retry
        self._placement.take_over()
        needs = retry.resources or {}
        task.resource_restrictions = {**needs, "memory": max(least // sharers, needs.get("memory", 0))}
        task.annotations = {**(task.annotations or {}), LEAST_MEMORY: max(least, task.resource_restrictions["memory"])}
        # Loose restrictions, resources among them, give way as soon as no worker meets them.
        task.worker_restrictions, task.host_restrictions, task.loose_restrictions = None, None, False
        self._warn(task, f"{death}, {_RUNS_AGAIN} on one with {format_bytes(int(size))}, unless its input was lost")
        return True

    def _next_size(self, task: Any, had: float) -> float | None:
        needs = [(name, amount) for name, amount in needs_of(task) or () if name != "memory"]
        workers = (*self.sizes, *(worker.resources for worker in self._scheduler.running))
        larger = {each["memory"] for each in workers if each.get("memory", 0) >= _MORE * had and fits(needs, each)}
        return min((size for size in larger if size >= _MUCH_MORE * had), default=max(larger, default=None))

    def _restore(self, task: Any) -> None:
        if least_memory(task):
            retry = self.by_key[task.key]
            task.annotations = {name: value for name, value in task.annotations.items() if name != LEAST_MEMORY}
            task.resource_restrictions = retry.resources
            if not is_tied(task):
                task.worker_restrictions, task.host_restrictions = retry.workers, retry.hosts
                task.loose_restrictions = retry.is_loose

    def _warn(self, task: Any, text: str) -> None:
        self._warned_at[_subject(task) + text] = time.monotonic()

    def _take_back(self, task: Any, words: str) -> None:
        for text in [text for text in self._warned_at if text.startswith(_subject(task)) and words in text]:
            del self._warned_at[text]


def _subject(task: Any) -> str:
    return f"a Dask task of {task.prefix.name} "


def _can_move(task: Any) -> bool:
    """An output of a shuffle runs where the shuffle says."""
    is_output = any(map(is_barrier, (task, *task.dependencies)))
    return not (task.actor or is_tied(task) or is_output or needs_of(task) is None)
