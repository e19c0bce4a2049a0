"""A scheduler that is started here, in a process of its own, and found again after a crash of the loop."""

import contextlib
import fcntl
import hashlib
import json
import os
import signal
import site
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.config

from autoscaler.config.cluster import Config
from autoscaler.engines.dask.settings import DEFAULT_PORT, InProcessSettings, Settings
from autoscaler.model.errors import AutoscalerError

_START_PATIENCE = 120.0
_STOP_GRACE = 10.0


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scheduler = folder / "dask-scheduler.json"  # for Client(scheduler_file=...)
        self.log = folder / "dask-scheduler.log"
        self.port = folder / "dask-scheduler.port"
        self.process = folder / "dask-scheduler.lock"  # locked by the scheduler
        self.owner = folder / "dask-owner.lock"  # locked by the loop

    def identity(self) -> dict[str, Any] | None:
        """What the scheduler has said of itself, if it runs."""
        with contextlib.suppress(FileNotFoundError):
            if holder_of(self.process) is not None:
                return dict(json.loads(self.scheduler.read_text(encoding="utf-8")))
        return None


def holder_of(lock: Path) -> str | None:
    """What a living holder has written in the file. The kernel frees a lock however its holder ends."""
    with contextlib.suppress(FileNotFoundError), lock.open(encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None


def own_import_paths() -> list[str]:
    """Where this program finds its own modules, which its tasks will need too."""
    folders = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts"))
    installed = (*folders, *site.getsitepackages(), site.getusersitepackages())
    paths = (Path(entry).absolute() for entry in sys.path)
    return [str(path) for path in paths if path.exists() and not any(map(path.is_relative_to, installed))]


class EmbeddedScheduler:
    """Only for the holder of the state folder's lock."""

    def __init__(self, folder: Path, settings: Settings, tls: Mapping[str, Any], config: Config) -> None:
        self.files, self._port = Files(folder.absolute()), settings.port
        host, linger, self._first_port = "127.0.0.1", settings.death_timeout, DEFAULT_PORT
        if isinstance(settings, InProcessSettings):
            # Such a program holds the client too: nobody needs a well-known port, or wants the work after a crash.
            host, linger, self._first_port = settings.host, 0.0, 0
        self._spec = {"host": host, "tls": dict(tls), "linger": linger}
        self._digest = hashlib.sha256(json.dumps([self._spec, settings.port]).encode()).hexdigest()
        self._child: subprocess.Popen[bytes] | None = None
        self._changing = threading.Lock()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._owner = self.files.owner.open("w")
        fcntl.flock(self._owner, fcntl.LOCK_EX)
        try:
            is_same = (holder_of(self.files.process) or "").endswith(self._digest)
            self.address = str(((is_same and self.files.identity()) or self._start())["address"])
        except BaseException:
            self.close()
            raise
        # Nodes have been told this address, so from now on no other port will do.
        self._port = int(self.address.rpartition(":")[2])
        self.files.port.write_text(str(self._port), encoding="utf-8")

    def revive(self) -> None:
        with self._changing:
            if not self._owner.closed and holder_of(self.files.process) is None:
                self._start()

    def close(self) -> None:
        with self._changing:
            self._stop()
            self._owner.close()

    def _ports(self) -> list[int]:
        if self._port is not None:
            return [self._port]
        with contextlib.suppress(OSError, ValueError):
            return [int(self.files.port.read_text(encoding="utf-8")), 0]
        return [self._first_port, 0]

    def _start(self) -> dict[str, Any]:
        self._stop()
        spec = self._spec | {
            "folder": str(self.files.folder),
            "ports": self._ports(),
            "dask_config": serialized_dask_config(),
        }
        with self.files.process.open("w") as lock, self.files.log.open("wb") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # In a session of its own, so that Ctrl-C reaches the loop alone, which ends the workers first.
            self._child = child = subprocess.Popen(
                [sys.executable, "-P", "-m", "autoscaler.engines.dask.scheduler_main"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(own_import_paths())},
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            lock.write(f"{child.pid} {self._digest}")
        assert child.stdin is not None
        with contextlib.suppress(BrokenPipeError), child.stdin as orders:
            orders.write(json.dumps(spec).encode())
        deadline = time.monotonic() + _START_PATIENCE
        while child.poll() is None and time.monotonic() < deadline:
            if identity := self.files.identity():
                return identity
            time.sleep(0.05)
        last_words = self.files.log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        raise AutoscalerError(f"the Dask scheduler did not start: {last_words} (see {self.files.log})")

    def _stop(self) -> None:
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            if holder := holder_of(self.files.process):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(holder.split()[0]), signal_number)
            deadline = time.monotonic() + _STOP_GRACE
            while holder_of(self.files.process) and time.monotonic() < deadline:
                time.sleep(0.02)
        if self._child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(_STOP_GRACE)
        self.files.scheduler.unlink(missing_ok=True)


def serialized_dask_config() -> str:
    """Dask's settings in this process, `dask.config.set` included, less what a client has put there for itself."""
    settings = {
        key: dask.config.config[key] for key in ("distributed", "temporary-directory") if key in dask.config.config
    }
    return str(dask.config.serialize(json.loads(json.dumps(settings, default=str))))
