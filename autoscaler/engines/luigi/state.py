"""Luigi's record of tasks and workers, with what pools add to it.

Additions are plain data, after Luigi's three entries or as attributes of its tasks, so that either luigid loads the
other's file.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from luigi.scheduler import SimpleTaskState
from luigi.task_status import BATCH_RUNNING, PENDING, RUNNING

from autoscaler.engines.luigi.retention import was_lost

POOL = "pool"  # in a worker's info


class State(SimpleTaskState):  # type: ignore[misc]
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.once_offered: set[str] = set()
        self.catalogue: list[str] = []  # resources of the loop's instance types
        self.lease = 0.0  # for how long after a call the loop counts as present
        self._is_stale = False

    def get_state(self) -> tuple[Any, ...]:
        ours = {"pools": (self.once_offered, self.catalogue, self.lease), "is_stale": self._is_stale}
        return *super().get_state(), ours

    def set_state(self, state: Sequence[Any]) -> None:
        super().set_state(state)
        if isinstance(state[-1], dict) and len(state) > 3 and "pools" in state[-1]:
            self.once_offered, self.catalogue, self.lease = state[-1]["pools"]
            self._is_stale = state[-1].get("is_stale", False)

    def load(self) -> None:
        """A crash leaves the file of the last orderly stop, whose waiting tasks may have run since."""
        super().load()
        for task in self.get_active_tasks_by_status(PENDING, RUNNING, BATCH_RUNNING) if self._is_stale else ():
            task.may_be_done = not task.failures
        if self._tasks:
            self._is_stale = True
            self.dump()
        self._is_stale = False

    def get_batcher(self, worker_id: str, family: str) -> Any:
        """Luigi batches only for the worker that scheduled the tasks, so an assistant would run each on its own."""
        worker = self._active_workers.get(worker_id)
        if worker and worker.assistant and worker.info.get(POOL) is not None:
            return self.any_batcher(family)
        return super().get_batcher(worker_id, family)

    def any_batcher(self, family: str) -> Any:
        return next((each[family] for each in reversed(self._task_batchers.values()) if family in each), (None, 1))

    def one_for_each_batch(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Leaves out the tasks that would run in a batch with an earlier one."""
        batcher, sizes = cache(self.any_batcher), Counter[str]()
        for task in tasks:
            names, most = batcher(task.family) if task.status == PENDING and task.is_batchable() else (None, 1)
            if names:
                key = repr(
                    (task.family, task.resources, [each for each in task.params.items() if each[0] not in names])
                )
                sizes[key] += 1
                if (sizes[key] - 1) % max(most, 1):
                    continue
            yield task

    def adopt(self, worker: str, running: Mapping[str, Any], make_task: Any) -> None:
        """Takes a worker's word for what it runs, or those tasks would be started a second time."""
        for task_id, resources in running.items():
            new = make_task(task_id=task_id, status=PENDING, deps=None, resources=resources)
            task = self.get_task(task_id, setdefault=new)
            if task.status == PENDING or was_lost(task):
                self.set_status(task, RUNNING)
                task.worker_running, task.resources_running = worker, dict(resources or {})
                task.time_running = time.time()
