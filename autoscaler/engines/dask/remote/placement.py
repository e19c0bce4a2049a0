"""Keeps tasks off workers that Dask would give them to. Dask has no setting for it."""

from typing import Any

from .features import Features
from .patches import Patches
from .tasks import fits, least_memory, needs_of, worker_needed

_STIMULUS = "autoscaler-placement"


class Placement:
    def __init__(self, scheduler: Any, features: Features, patches: Patches) -> None:
        self._scheduler, self._features, self._patches, self._is_patched = scheduler, features, patches, False
        self._ordinary: list[dict[str, float]] = []
        self._reserved: set[Any] = set()  # workers of dedicated types, which take no ordinary task
        self._finishing: set[Any] = set()  # cordoned workers, which take only tasks that are tied to them
        if "shuffle placement" in features and (shuffles := scheduler.plugins.get("shuffle")):
            patches.wrap_method(shuffles, "_calculate_worker_for", self._choose_for_shuffle)

    def reserve(self, workers: set[Any], ordinary: list[dict[str, float]]) -> None:
        """A task is ordinary if one of the workers described by `ordinary` could run it."""
        before, is_changed = self._reserved, ordinary != self._ordinary
        self._reserved, self._ordinary = workers, ordinary
        self._update(workers - before, before if is_changed else before - workers)

    def reserve_too(self, worker: Any) -> None:
        self.reserve(self._reserved | {worker}, self._ordinary)

    def let_finish(self, workers: set[Any]) -> None:
        before, self._finishing = self._finishing, workers
        self._update(workers - before, before - workers)

    def take_over(self) -> None:
        """Only once there is a need, as it slows each of the scheduler's choices."""
        if not self._is_patched and "placement" in self._features:
            self._is_patched = True
            self._patches.wrap_method(self._scheduler, "valid_workers", self._valid_workers)
            self._patches.wrap_method(self._scheduler, "check_idle_saturated", self._check_idle_saturated)
            self._patches.wrap_method(self._scheduler, "decide_worker_rootish_queuing_disabled", self._decide_unqueued)

    def _update(self, barred: set[Any], freed: set[Any]) -> None:
        scheduler = self._scheduler
        if barred:
            self.take_over()
        if not self._is_patched:
            return
        for worker in (barred | freed) & scheduler.running:
            scheduler.check_idle_saturated(worker)
        for worker in freed & scheduler.running:
            scheduler.transitions(scheduler.bulk_schedule_unrunnable_after_adding_worker(worker), _STIMULUS)
            scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=_STIMULUS)

    def _valid_workers(self, original: Any, task: Any) -> Any:
        valid = original(task)
        if task.worker_restrictions or task.host_restrictions:
            return valid
        if valid and (least := least_memory(task)):
            valid = {worker for worker in valid if worker.resources.get("memory", 0) >= least}
        barred = self._finishing
        if self._reserved and self._is_ordinary(task):
            barred = barred | self._reserved
        return (self._scheduler.running if valid is None else valid) - barred if barred else valid

    def _is_ordinary(self, task: Any) -> bool:
        needs = worker_needed(task)
        return needs is not None and any(fits(needs, offered) for offered in self._ordinary)

    def _check_idle_saturated(self, original: Any, worker: Any, *arguments: Any, **keywords: Any) -> None:
        original(worker, *arguments, **keywords)
        if worker in self._reserved or worker in self._finishing:
            # The scheduler's queue, which holds only plain tasks, is served from this set.
            self._scheduler.idle_task_count.discard(worker)

    def _decide_unqueued(self, original: Any, task: Any) -> Any:
        worker = original(task)
        is_barred = worker in self._reserved or worker in self._finishing
        return self._scheduler.decide_worker_non_rootish(task) if is_barred else worker

    def _choose_for_shuffle(self, original: Any, spec: Any) -> Any:
        """Dask deals a shuffle's outputs out to every worker, closed or unfit, unless its barrier names some."""
        from distributed.shuffle._core import barrier_key

        barrier, workers = self._scheduler.tasks[barrier_key(spec.id)], self._scheduler.workers.values()
        before, output = barrier.worker_restrictions, next(iter(barrier.dependents), barrier)
        barred = self._finishing | (self._reserved if self._is_ordinary(output) else set())
        live = (each for each in workers if each.status.name in ("running", "paused") and each not in barred)
        chosen = [each.address for each in live if fits(needs_of(output) or (), each.resources)]
        if not before and len(chosen) < len(workers):
            barrier.worker_restrictions = chosen
        try:
            return original(spec)
        finally:
            barrier.worker_restrictions = before
