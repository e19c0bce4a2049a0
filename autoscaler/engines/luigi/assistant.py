"""A stock Luigi assistant with a pool. Nodes are sent this file's text, so it imports nothing of this package."""

import contextlib
import importlib
import json
import logging
import math
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.setup_logging import InterfaceLogging

MOST_PROCESSES = 1024
LEAST_BYTES = 2**20
RETRY_EVERY, GIVE_UP_AFTER = 5, 3600


class Announcing(luigi.RemoteScheduler):  # type: ignore[misc]
    """Repeats the pool in every call, so that a scheduler that has forgotten the worker learns it again."""

    worker: Any
    has_asked = False

    def __init__(self, address: str, pool: Mapping[str, float]) -> None:
        super().__init__(address)
        self.pool, self.once = pool, luigi.RemoteScheduler(address)
        self.once._rpc_retry_attempts = 1
        # A worker that gives up on its scheduler kills its tasks, and Luigi's would after a minute.
        if not luigi.configuration.get_config().has_option("core", "rpc-retry-attempts"):
            self._rpc_retry_wait, self._rpc_retry_attempts = RETRY_EVERY, GIVE_UP_AFTER // RETRY_EVERY

    def about(self) -> dict[str, Any]:
        counts = {"workers": self.worker.worker_processes, "busy_processes": len(self.worker._running_tasks)}
        return {"pool": self.pool, **counts, **({"assistant": True} if self.has_asked else {})}

    def get_work(self, **call: Any) -> Any:
        self.has_asked = True
        reply = super().get_work(**call, info=self.about())
        try:
            if reply["task_id"] and reply["task_id"] not in self.worker._scheduled_tasks:
                luigi.task_register.load_task(reply["task_module"], reply["task_family"], reply["task_params"])
        except Exception:
            # Luigi would let this end the worker, and with it the other tasks.
            self.fail(call["worker"], reply["task_id"])
            reply["task_id"] = None
        return reply

    def fail(self, name: str, task_id: str) -> None:
        logging.getLogger("luigi-interface").exception("%s cannot be loaded", task_id)
        kept = self.get_running_task_resources(task_id)["resources"]
        outcome = {"status": "FAILED", "expl": json.dumps(traceback.format_exc())}
        self.add_task(worker=name, task_id=task_id, resources=kept, assistant=True, **outcome)

    def ping(self, **call: Any) -> Any:
        return self.once.ping(**call, info=self.about())

    def leave(self, name: str) -> None:
        with contextlib.suppress(luigi.RPCError):
            self.once._request("/api/pool_leave", {"worker": name})


def processes_for(pool: Mapping[str, float]) -> int:
    """One for each unit, so that the pool is the limit. A process exists only while its task runs."""
    units = sum(math.ceil(amount) for amount in pool.values() if amount < LEAST_BYTES)
    return min(units or os.cpu_count() or 1, MOST_PROCESSES)


def assist(address: str, name: str, pool: Mapping[str, float], processes: int, flags: Sequence[str] = ()) -> None:
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    with CmdlineParser.global_instance(["Task", *flags]):
        core = luigi.interface.core()
        InterfaceLogging.setup(core)
        if core.log_level == "DEBUG" and "--log-level" not in " ".join(flags):
            logging.getLogger("luigi-interface").setLevel(logging.INFO)  # or it logs each poll
        scheduler = Announcing(address, pool)
        options = {"assistant": True, "keep_alive": True, "force_multiprocessing": True}
        scheduler.worker = luigi.worker.Worker(scheduler, name, processes or processes_for(pool), **options)
        try:
            with scheduler.worker:
                scheduler.worker.run()
        finally:
            scheduler.leave(name)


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
