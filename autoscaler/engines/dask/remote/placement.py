"""Keeps ordinary tasks off the workers of dedicated types. Dask has no setting for it."""

from typing import Any

from .patches import Patches
from .tasks import fits, needs_of


class Placement:
    def __init__(self, scheduler: Any, patches: Patches) -> None:
        self._scheduler, self._patches, self._is_patched = scheduler, patches, False
        self._ordinary: list[dict[str, float]] = []
        self.workers: set[Any] = set()

    def reserve(self, workers: set[Any], ordinary: list[dict[str, float]]) -> None:
        """A task is ordinary if one of the workers described by `ordinary` could run it."""
        scheduler, before = self._scheduler, self.workers
        is_changed = ordinary != self._ordinary
        self.workers, self._ordinary = workers, ordinary
        if workers and not self._is_patched:
            self._is_patched = True
            for name, wrapper in (
                ("valid_workers", self._valid_workers),
                ("check_idle_saturated", self._check_idle_saturated),
                ("decide_worker_rootish_queuing_disabled", self._decide_without_queue),
            ):
                self._patches.wrap(vars(scheduler), name, getattr(scheduler, name), wrapper)
        for worker in (before ^ workers) & scheduler.running:
            scheduler.check_idle_saturated(worker)
        for worker in (before if is_changed else before - workers) & scheduler.running:
            scheduler.transitions(
                scheduler.bulk_schedule_unrunnable_after_adding_worker(worker), "autoscaler-placement"
            )
            scheduler.stimulus_queue_slots_maybe_opened(stimulus_id="autoscaler-placement")

    def add(self, worker: Any) -> None:
        self.reserve(self.workers | {worker}, self._ordinary)

    def _valid_workers(self, original: Any, task: Any) -> Any:
        valid = original(task)
        if not self.workers or task.worker_restrictions or task.host_restrictions:
            return valid
        needs = needs_of(task)
        if needs is None or not any(fits(needs, offered) for offered in self._ordinary):
            return valid
        return (self._scheduler.running if valid is None else valid) - self.workers

    def _check_idle_saturated(self, original: Any, worker: Any, *arguments: Any, **keywords: Any) -> None:
        original(worker, *arguments, **keywords)
        if worker in self.workers:
            # The scheduler's queue, which holds only plain tasks, is served from this set.
            self._scheduler.idle_task_count.discard(worker)

    def _decide_without_queue(self, original: Any, task: Any) -> Any:
        worker = original(task)
        return self._scheduler.decide_worker_non_rootish(task) if worker in self.workers else worker
