"""Runs in a worker's nanny, which outlives the worker and alone can tell what it died of."""

import asyncio
import contextlib
import re
import signal
from pathlib import Path
from typing import Any

_EXITS_WITHIN = 2.0
_LOOK_EVERY = 0.02


def oom_kills(root: Path = Path("/")) -> int:
    """How many processes the kernel has killed for memory: in this control group if it counts them, else anywhere."""
    files = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                files.append(f"sys/fs/cgroup{group}/memory.events")
            elif "memory" in controllers.split(","):
                files.append(f"sys/fs/cgroup/memory{group}/memory.oom_control")
    for name in (*files, "proc/vmstat"):
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", (root / name).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


async def watch(dask_worker: Any, address: str) -> None:
    """The nanny lets go of a process as soon as it has exited."""
    process = dask_worker.process.process
    dask_worker.autoscaler_watches = address, process, process.pid, oom_kills()


async def died_of_memory(dask_worker: Any, address: str) -> bool:
    watched, process, pid, kills = dask_worker.autoscaler_watches
    for _ in range(int(_EXITS_WITHIN / _LOOK_EVERY) if watched == address else 0):
        if dask_worker.memory_manager._last_terminated_pid == pid:
            return True
        if process.exitcode is not None:
            return bool(process.exitcode == -signal.SIGKILL) and oom_kills() > kills
        await asyncio.sleep(_LOOK_EVERY)
    return False
