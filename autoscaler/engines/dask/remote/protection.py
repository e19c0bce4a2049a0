"""Workers that work still needs, though they may run nothing now."""

import logging
from typing import Any

from .features import Features
from .tasks import fits, is_barrier, is_tied, needs_of

_UNFINISHED = ("waiting", "no-worker", "processing")
_MOST_RUNS = 3  # of a shuffle that is restarted to free a slot


class Protection:
    def __init__(self, scheduler: Any, features: Features) -> None:
        self._scheduler, self._features = scheduler, features
        self._tied: dict[str, set[Any]] = {}  # keys, by address or host; those that are over drop out when looked at
        self._barriers: set[Any] = set()

    def note(self, task: Any) -> None:
        if is_barrier(task):
            self._barriers.add(task)
        for place in self._places(task):
            self._tied.setdefault(place, set()).add(task.key)

    def forget(self, address: str) -> None:
        self._tied.pop(address, None)

    def needed(self, restart_shuffles: bool = False) -> set[Any]:
        workers = list(self._scheduler.workers.values())
        may_go = self._may_go(workers, ("shuffle",) if restart_shuffles and self._shuffles_can_restart() else ())
        self._barriers = {task for task in self._barriers if task.state in _UNFINISHED}
        with_barrier = (task.processing_on for task in self._barriers if task.processing_on)
        return set(workers).difference(may_go).union(with_barrier, filter(self._has_tied_task, workers))

    def _shuffles_can_restart(self) -> bool:
        shuffles = self._scheduler.plugins.get("shuffle") if "shuffle runs" in self._features else None
        return bool(shuffles and all(len(runs) < _MOST_RUNS for runs in shuffles._shuffles.values()))

    def _may_go(self, workers: list[Any], unasked: tuple[str, ...]) -> list[Any]:
        """As Dask's own `workers_to_close` asks. The shuffle plug-in keeps the workers of a P2P shuffle or rechunk."""
        if "vetoes" not in self._features:
            return [] if any(worker.processing for worker in workers) else workers
        for name, plugin in list(self._scheduler.plugins.items()):
            if name not in unasked and (veto := getattr(plugin, "valid_workers_downscaling", None)):
                try:
                    workers = list(veto(self._scheduler, list(workers)))
                except Exception:
                    logging.getLogger("distributed.scheduler").exception("%r failed, so every worker stays", plugin)
                    return []
        return workers

    def _has_tied_task(self, worker: Any) -> bool:
        for place in (worker.address, worker.host) if self._tied else ():
            keys, over, is_found = self._tied.get(place, set()), [], False
            for key in keys:
                task = self._scheduler.tasks.get(key)
                if task is None or task.state not in _UNFINISHED or place not in self._places(task):
                    over.append(key)
                elif task.processing_on in (None, worker) and fits(needs_of(task) or (), worker.resources):
                    is_found = True
                    break
            keys.difference_update(over)
            if is_found:
                return True
        return False

    def _places(self, task: Any) -> list[str]:
        if not is_tied(task):
            return []
        return [*(task.worker_restrictions or ()), *map(self._scheduler.coerce_hostname, task.host_restrictions or ())]
