"""Runs trials in several processes. Run as a program, it is one of those processes.

The standard library's pools cannot end a task that has started, and their workers outlive a parent that is killed.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait

from autoscaler.advise.changes import NONE
from autoscaler.advise.trial import Abandoned, Result, Study, Trial
from autoscaler.model.errors import AutoscalerError, describe_error

_POLL_S = 0.25


class Pool:
    """With one job, trials run in this process. Deadlines are by time.monotonic, which all processes share."""

    def __init__(self, study: Study, jobs: int, on_progress: Callable[[int], None]) -> None:
        self.jobs, self._study, self._on_progress = jobs, study, on_progress
        self.results: dict[Trial, Result | None] = {}  # None: no valid config. An abandoned trial is left out.
        self.refusals: list[str] = []  # why, for each None
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle: list[Connection] = []
        self._busy: dict[Connection, Trial | None] = {}  # None: it is starting

    def run(self, trials: Sequence[Trial], deadline: float) -> None:
        """Starts them in order, and returns once all have a result, or at the deadline."""
        queue = [trial for trial in dict.fromkeys(trials) if trial not in self.results]
        if self.jobs == 1:
            self._run_here(queue, deadline)
            return
        with _uninterrupted():
            while len(self._processes) < min(self.jobs, len(queue)):
                self._start()
        try:
            while (queue or any(each in trials for each in self._busy.values())) and time.monotonic() < deadline:
                while queue and self._idle:
                    self._busy[link := self._idle.pop()] = queue[0]
                    link.send((queue.pop(0), deadline))
                ready = wait(list(self._busy), min(_POLL_S, max(0.0, deadline - time.monotonic())))
                for link in [each for each in self._busy if each in ready]:
                    self._receive(link)
                self._on_progress(len(self.results))
        except (EOFError, ConnectionError):
            raise AutoscalerError("a replay's process has died, perhaps for lack of memory; try fewer --jobs") from None

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()
        for link in (*self._idle, *self._busy):
            link.close()

    def _run_here(self, queue: Sequence[Trial], deadline: float) -> None:
        def is_late() -> bool:
            self._on_progress(len(self.results))
            return time.monotonic() >= deadline

        with suppress(Abandoned):
            for trial in queue:
                self._keep(trial, self._study.run(trial, is_late))

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
            # In a group of its own it gets no Ctrl-C, and so prints no traceback.
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=environment, process_group=0
            )
        self._processes.append(process)
        self._busy[Connection(ours.detach())] = None

    def _receive(self, link: Connection) -> None:
        answer, trial = link.recv(), self._busy.pop(link)
        self._idle.append(link)
        if trial is None:
            link.send(self._study)
        elif isinstance(answer, AutoscalerError):
            raise answer
        elif answer is not None:
            self._keep(trial, answer)

    def _keep(self, trial: Trial, answer: Result | str) -> None:
        if isinstance(answer, str):
            self.results[trial] = None
            self.refusals.append(answer)
        else:
            self.results[trial] = answer.for_as_long_as(self.results.get((NONE, trial[1])) or answer)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back, so that no process is started without being noted."""
    held: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            signal.raise_signal(signal.SIGINT)


def _serve(link: Connection) -> None:
    parent, deadline = os.getppid(), 0.0
    link.send(None)
    study: Study = link.recv()

    def is_late() -> bool:
        return time.monotonic() >= deadline or os.getppid() != parent

    while True:
        trial, deadline = link.recv()
        answer: object
        try:
            answer = study.run(trial, is_late)
        except Abandoned:
            answer = None
        except Exception as error:
            answer = AutoscalerError(f"a replay failed: {describe_error(error)} (--jobs 1 runs it in this process)")
        link.send(answer)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
