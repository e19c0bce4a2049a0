"""Stops the loops on this machine, which it finds by the locks that they hold."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence

from autoscaler.model.errors import AutoscalerError
from autoscaler.service.state_folder import StateFolder

_SIGNAL_PROGRAMS_AFTER, _KILL_AFTER, _GIVE_UP_AFTER = 80.0, 90.0, 100.0


def stop_loops(folders: Sequence[StateFolder]) -> bool:
    """Stops the loops that hold these folders, and returns whether there were any."""
    started, sent = time.monotonic(), set[tuple[int, int]]()
    programs, were_any = {folder.program() for folder in folders}, False
    while holders := [pid for folder in folders for pid in folder.holders()]:
        waited, were_any = time.monotonic() - started, True
        if waited > _GIVE_UP_AFTER:
            raise AutoscalerError(f"the loop (process {holders[0]}) did not stop, even after SIGKILL")
        due = [pid for pid in holders if pid not in programs or waited > _SIGNAL_PROGRAMS_AFTER]
        for order in {(pid, signal.SIGKILL if waited > _KILL_AFTER else signal.SIGTERM) for pid in due} - sent:
            sent.add(order)
            with contextlib.suppress(ProcessLookupError):
                os.kill(*order)
        time.sleep(0.1)
    return were_any
