"""The `Clock` interface, through which the loop reads the time, so that tests and replays can supply their own."""

import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since the epoch. Times are stored, so they must mean the same after a restart."""


def _steady() -> float:
    """On Linux the monotonic clock stands still while the machine is suspended, and instances age meanwhile."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class SystemClock:
    """The wall clock as it stood at start-up, run on steadily: a step of the system time fires no deadline."""

    def __init__(self) -> None:
        self._offset = time.time() - _steady()

    def now(self) -> float:
        return self._offset + _steady()


class VirtualClock:
    def __init__(self, start: float = 0.0) -> None:
        self.time = start

    def now(self) -> float:
        return self.time
