"""A Luigi assistant with a pool, on which no task can end another. Nodes are sent this file's text."""

import importlib
import json
import logging
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.setup_logging import InterfaceLogging

from autoscaler.engines.luigi.client import PatientClient, Terminated, raise_terminated
from autoscaler.engines.luigi.parameters import NOTES, CannotSend, NotingWorker, applied, load_task, log
from autoscaler.engines.luigi.task_process import TaskProcess

MOST_PROCESSES = 1024
LEAST_BYTES = 2**20
LONGEST_IMPORT, SURVIVED = 600, 77


class Announcing(PatientClient):
    """Repeats the pool and the running tasks, so that a scheduler that has forgotten the worker learns them again."""

    worker: "Assistant"
    pool: Mapping[str, float]
    has_asked = False

    def about(self) -> dict[str, Any]:
        running = dict(self.worker.held)
        info = {"pool": self.pool, "workers": self.worker.worker_processes, "busy_processes": len(running)}
        return {"info": {**info, **({"assistant": True} if self.has_asked else {})}, "running": running}

    def get_work(self, **call: Any) -> Any:
        self.has_asked = True
        return super().get_work(**call, **self.about())

    def ping(self, **call: Any) -> Any:
        return super().ping(**call, **self.about())


class Results(luigi.worker.DequeQueue):  # type: ignore[misc]
    def close(self) -> None:
        pass


class Assistant(NotingWorker):
    """Luigi's worker calls a task's own code at many points, and ends with all of its tasks if that raises."""

    def __init__(self, scheduler: Announcing, name: str, processes: int) -> None:
        super().__init__(scheduler, name, processes, assistant=True, keep_alive=True, force_multiprocessing=True)
        self._task_result_queue = Results()
        self.held: dict[str, Any] = {}  # the resources of each task, until all that follows from it is reported
        self._granted: Mapping[str, Any] = {}  # the notes of the task that is about to start

    @contextmanager
    def _failing_alone(self, task_ids: Sequence[str], notes: Mapping[str, Any]) -> Iterator[None]:
        self.options = notes.get("options", {})
        try:
            with applied(self.options):
                yield
        except KeyboardInterrupt:
            raise
        except BaseException:
            log.exception("%s failed", ", ".join(task_ids))
            outcome = {"status": "FAILED", "expl": json.dumps(traceback.format_exc()), "assistant": True}
            for task_id in task_ids:
                kept = self._scheduler.get_running_task_resources(task_id)["resources"]
                self._scheduler.add_task(worker=self._id, task_id=task_id, resources=kept, **outcome)
                self._running_tasks.pop(task_id, None)
                self.held.pop(task_id, None)

    def _get_work(self) -> Any:
        # Luigi keeps all that a worker has ever seen, for its summary, and counts it toward `task_limit`.
        self._scheduled_tasks = {task_id: process.task for task_id, process in self._running_tasks.items()}
        for history in (self._add_task_history, self._get_work_response_history, self._batch_families_sent):
            history.clear()
        return super()._get_work()

    def _get_work_task_id(self, reply: Mapping[str, Any]) -> Any:
        if "task_family" not in reply:
            return None
        self._granted = reply["task_params"].get(NOTES, {})
        with self._failing_alone(reply.get("batch_task_ids") or [reply["task_id"]], self._granted):
            try_import(reply["task_module"])
            task = load_task(reply["task_module"], reply["task_family"], reply["task_params"])
            if reply["task_id"] not in (None, task.task_id):
                raise CannotSend(
                    f"here it has another id, {task.task_id}: this node has other code for the task, or a "
                    "parameter's text does not give its value back"
                )
            resources = json.loads(json.dumps(task.process_resources()))
            task_id = super()._get_work_task_id(reply)
            self._scheduled_tasks[task_id], self.held[task_id] = task, resources
            return task_id
        return None

    def _run_task(self, task_id: str) -> None:
        with self._failing_alone([task_id], self._granted):
            self._config.timeout = luigi.worker.worker().timeout  # the submitter's, if it gave one
            super()._run_task(task_id)

    def _create_task_process(self, task: Any) -> Any:
        process = super()._create_task_process(task)
        process.__class__, process.notes = TaskProcess, self._granted
        return process

    def _purge_children(self) -> None:
        """`TaskProcess.result` does this."""

    def _handle_next_task(self) -> None:
        running = dict(self._running_tasks)
        multiprocessing.connection.wait([process.results for process in running.values()], self._config.wait_interval)
        for task_id, process in running.items():
            with self._failing_alone([task_id], process.notes):
                if result := process.result():
                    process.results.close()
                    self._task_result_queue.put((task_id, *result))
                    super()._handle_next_task()
                    del self.held[task_id]


def try_import(module: Any) -> None:
    """In a process of its own first, as an import can crash the interpreter."""

    def attempt() -> None:
        with suppress(BaseException):
            __import__(module)
        os._exit(SURVIVED)

    if module and module not in sys.modules:
        trial = multiprocessing.Process(target=attempt)
        with luigi.worker.fork_lock:
            trial.start()
        try:
            trial.join(LONGEST_IMPORT)
        finally:
            trial.kill()
        if trial.exitcode != SURVIVED:
            how = "did not end" if trial.exitcode is None else f"ended the process with exit code {trial.exitcode}"
            raise ImportError(f"importing {module} {how}")


def processes_for(pool: Mapping[str, float]) -> int:
    """One for each unit, so that the pool is the limit. A process exists only while its task runs."""
    units = sum(math.ceil(amount) for amount in pool.values() if amount < LEAST_BYTES)
    return min(units or os.cpu_count() or 1, MOST_PROCESSES)


def assist(address: str, name: str, pool: Mapping[str, float], processes: int, flags: Sequence[str] = ()) -> None:
    multiprocessing.set_start_method("fork", force=True)
    signal.signal(signal.SIGTERM, raise_terminated)
    luigi.worker.load_task = load_task  # Luigi has no hook for it
    with CmdlineParser.global_instance(["Task", *flags]):
        core = luigi.interface.core()
        InterfaceLogging.setup(core)
        if core.log_level == "DEBUG" and "--log-level" not in " ".join(flags):
            log.setLevel(logging.INFO)  # or it logs each poll
        scheduler = Announcing(address)
        scheduler.be_patient()  # a worker that gives up on its scheduler kills its tasks
        scheduler.pool, scheduler.worker = pool, Assistant(scheduler, name, processes or processes_for(pool))
        try:
            with scheduler.worker:
                scheduler.worker.run()
        except Terminated:
            sys.exit(143)
        finally:
            scheduler.tell("pool_leave", worker=name)


def join(address: str, modules: Sequence[str], folder: str, memory_unit: int, processes: int) -> None:
    sys.path.append(folder)
    for module in modules:
        importlib.import_module(module)
    pool = json.loads(os.environ["AUTOSCALER_RESOURCES"])
    if "memory" in pool and memory_unit > 1:
        pool["memory"] /= memory_unit
    assist(address, os.environ["AUTOSCALER_NODE_ID"], pool, processes)


if __name__ == "__main__":
    join(**json.loads(sys.argv[1]))
