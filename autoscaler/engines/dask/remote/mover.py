"""Moves tasks that have not started. The worker is asked first, as in Dask's work stealing, so none runs twice."""

import inspect
import uuid
from collections.abc import Sequence
from typing import Any

from .patches import Patches
from .tasks import Load, is_barrier, measured_duration, worker_needed

_GIVEN_UP = ("ready", "constrained", "waiting")
_WORTH_MOVING = 1.0  # seconds; Dask's own stealing does well with shorter tasks
_MOST_AT_ONCE = 1000


class Mover:
    def __init__(self, scheduler: Any, patches: Patches) -> None:
        self._scheduler, self._stimulus = scheduler, f"autoscaler-{uuid.uuid4().hex}"
        self._asked: dict[tuple[str, Any], tuple[int, Any]] = {}
        handlers = scheduler.stream_handlers
        patches.wrap(handlers, "steal-response", handlers.get("steal-response"), self._answered)

    def recall(self, task: Any, to: Any = None) -> None:
        address = task.processing_on.address
        if (address, task.key) not in self._asked and not is_barrier(task):
            self._asked[address, task.key] = task.run_id, to
            self._scheduler.worker_send(
                address, {"op": "steal-request", "key": task.key, "stimulus_id": self._stimulus}
            )

    def forget(self, address: str) -> None:
        self._asked = {key: value for key, value in self._asked.items() if key[0] != address}

    def spread(self, loads: Sequence[Load]) -> None:
        """Dask steals only from a worker with more tasks than threads, so tasks that wait for a resource stay put."""
        scheduler, moves = self._scheduler, 0
        takers = [load for load in loads if load.threads > 0 and not load.waiting]
        hopeless = set()
        for task in (task for load in loads for task in load.waiting):
            if not takers or moves >= _MOST_AT_ONCE:
                return
            if task.actor or task.worker_restrictions or task.host_restrictions or worker_needed(task) in hopeless:
                continue
            if not self._is_worth_moving(task):
                continue
            valid = scheduler.valid_workers(task)
            able = (load for load in takers if load.has_room_for(task) and (valid is None or load.worker in valid))
            if (taker := next(able, None)) is None:
                hopeless.add(worker_needed(task))
                continue
            self.recall(task, taker.worker)
            taker.reserve(task)
            moves += 1
            if taker.threads <= 0:
                takers.remove(taker)

    def _is_worth_moving(self, task: Any) -> bool:
        measured = measured_duration(task.prefix)
        waited = max(task.processing_on.executing.values(), default=0)
        gain = max(_WORTH_MOVING if measured is None else measured, waited)
        return bool(gain >= _WORTH_MOVING and gain > task.get_nbytes_deps() / self._scheduler.bandwidth)

    async def _answered(self, original: Any, **message: Any) -> None:
        if message["stimulus_id"] != self._stimulus:
            if original and inspect.isawaitable(outcome := original(**message)):
                await outcome
            return
        run_id, to = self._asked.pop((message["worker"], message["key"]), (None, None))
        task = self._scheduler.tasks.get(message["key"])
        if task is None or task.run_id != run_id or message["state"] not in _GIVEN_UP:
            return
        if task.processing_on:
            # Or Dask would take the worker for the actor's home, should it ever hold a proxy.
            task.processing_on.actors.discard(task)
        before = task.worker_restrictions
        if to is not None and to in self._scheduler.running:
            task.worker_restrictions = {to.address}
        try:
            self._scheduler._reschedule(task.key, message["worker"], stimulus_id=self._stimulus)
        finally:
            task.worker_restrictions = before
