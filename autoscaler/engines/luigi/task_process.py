"""The process of one task on an assistant. Nodes are sent this file's text.

Luigi's processes share a process group and a queue for their results. One task's `kill 0` then ends them all, one that
dies while it writes blocks the rest, and one that exits with 0 and no result is waited for without end.
"""

import json
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import luigi
from luigi.task_status import DONE, FAILED

from autoscaler.engines.luigi.parameters import NOTES, notes_for

KILL_AFTER = 10.0


class TaskProcess(luigi.worker.ContextManagedTaskProcess):  # type: ignore[misc]
    notes: Mapping[str, Any]

    def start(self) -> None:
        self.results, self._writer = multiprocessing.Pipe(duplex=False)
        self.result_queue = SimpleNamespace(put=self._send)
        with self._writer:
            super().start()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setpgid(0, 0)
        threading.Thread(target=self._end_with_worker, daemon=True).start()
        if self.notes.get("may_be_done") and self.task.complete():
            self._send((None, DONE, "", [], []))
        else:
            super().run()

    def _end_with_worker(self) -> None:
        """A queue that kills the job's process group would miss this one, and the task would then run twice."""
        while os.getppid() == self._parent_pid:
            time.sleep(0.5)
        os.killpg(0, signal.SIGKILL)

    def _send(self, result: Any) -> None:
        _, status, *rest = result
        self._writer.send_bytes(json.dumps([status or FAILED, *rest], default=str).encode())

    def _run_get_new_deps(self) -> Any:
        """As in Luigi, but the tasks that it yields get their notes."""
        steps, paths = self.task.run(), None
        while isinstance(steps, Generator):
            try:
                wanted = steps.send(paths)
            except StopIteration:
                break
            if not isinstance(wanted, luigi.DynamicRequirements):
                wanted = luigi.DynamicRequirements(wanted)
            if not wanted.complete(self.check_complete):
                return [
                    (task.task_module, task.task_family, {**task.to_str_params(), NOTES: notes_for(task, {})})
                    for task in wanted.flat_requirements
                ]
            paths = wanted.paths
        return None

    def result(self) -> Any:
        """The status, its explanation, and the missing and the new dependencies; or None while it runs."""
        has_ended = not self.is_alive()
        if self.results.poll():
            with suppress(EOFError, OSError):
                return json.loads(self.results.recv_bytes())
            self.join(0.1)  # its end of the pipe closes just before it has ended
        if has_ended:
            if self.exitcode == -signal.SIGTERM:
                time.sleep(1)  # the whole node may be stopping, which is no failure of the task's
            event, why = luigi.Event.PROCESS_FAILURE, f"died unexpectedly with exit code {self.exitcode}"
        elif self.timeout_time and time.time() > self.timeout_time:
            self.terminate()
            event, why = luigi.Event.TIMEOUT, f"timed out after {self.worker_timeout} seconds and was terminated."
        else:
            return None
        message = f"Task {self.task.task_id} {why}"
        luigi.worker.logger.error(message)
        self.task.trigger_event(event, self.task, message)
        return FAILED, message, [], []

    def terminate(self) -> None:
        """Luigi waits without end for a task that ignores SIGTERM."""
        timer = threading.Timer(KILL_AFTER, self.kill)
        timer.start()
        super().terminate()
        self.join()
        timer.cancel()
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGTERM)
