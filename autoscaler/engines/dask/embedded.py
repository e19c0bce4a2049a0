"""A scheduler that is started here, in a process of its own, and found again after a crash of the loop."""

import contextlib
import fcntl
import hashlib
import json
import math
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

from autoscaler.client.discovery import make_private_folder
from autoscaler.config.cluster import Config
from autoscaler.control.journal import log
from autoscaler.engines.dask.listening import listening_host
from autoscaler.engines.dask.settings import DEFAULT_PORT, InProcessSettings, Settings
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.forking import keep_from_forks

_START_PATIENCE = 120.0
_STOP_GRACE = 10.0
_WARN_FOR = 600.0
_APPLIED_HERE = ("host", "interface", "port", "scheduler_file")


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scheduler = folder / "dask-scheduler.json"  # for Client(scheduler_file=...)
        self.log = folder / "dask-scheduler.log"
        self.last_log = folder / "dask-scheduler.log.1"  # of one that ended by itself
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


def _address_in(path: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if path.is_file() and (identity := json.loads(path.read_text(encoding="utf-8")))["type"] == "Scheduler":
            return str(identity["address"])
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
        self.files, self._port = Files(folder.absolute()), settings.scheduler_port
        linger, self._first_port = settings.death_timeout, DEFAULT_PORT
        if isinstance(settings, InProcessSettings):
            # Such a program holds the client too: nobody needs a well-known port, or wants the work after a crash.
            linger, self._first_port = 0.0, 0
        options = {key: value for key, value in settings.scheduler_options.items() if key not in _APPLIED_HERE}
        self._spec: dict[str, Any] = {"host": listening_host(settings, config), "tls": dict(tls), "linger": linger}
        # Only where there are any, so that a scheduler from before an upgrade is still taken for the same.
        self._spec |= {"options": options} if options else {}
        self._digest = hashlib.sha256(json.dumps([self._spec, self._port]).encode()).hexdigest()
        written = settings.scheduler_file or settings.scheduler_options.get("scheduler_file")
        self._users_file = config.path(str(written)).absolute() if written else None
        self.address, self._revived_at, self._is_reviving = "", -math.inf, False
        self._child: subprocess.Popen[bytes] | None = None
        self._changing = threading.Lock()
        make_private_folder(folder)
        self._owner = self.files.owner.open("w")
        keep_from_forks(self._owner)
        fcntl.flock(self._owner, fcntl.LOCK_EX)
        try:
            is_same = (holder_of(self.files.process) or "").endswith(self._digest)
            identity = (is_same and self.files.identity()) or self._start()
            self.address = str(identity["address"])
            self._announce(identity)
        except BaseException:
            self.close()
            raise
        # Nodes have been told this address, so from now on no other port will do.
        self._port = int(self.address.rpartition(":")[2])
        self.files.port.write_text(str(self._port), encoding="utf-8")

    def revive(self) -> None:
        with self._changing:
            if not self._owner.closed and holder_of(self.files.process) is None:
                # The log of a start that fails must not replace the one that has the cause.
                if not self._is_reviving:
                    self._is_reviving = True
                    with contextlib.suppress(OSError):
                        self.files.log.replace(self.files.last_log)
                self._start()
                self._revived_at, self._is_reviving = time.time(), False

    def warnings(self) -> tuple[str, ...]:
        if time.time() >= self._revived_at + _WARN_FOR:
            return ()
        when = time.strftime("%H:%M:%S", time.localtime(self._revived_at))
        what = f"at {when} the scheduler had ended and was started again, and its tasks and results are lost"
        return (f"{what}; see {self.files.last_log}",)

    def close(self) -> None:
        with self._changing:
            self._stop()
            self._owner.close()
            if self._users_file and _address_in(self._users_file) == self.address:
                with contextlib.suppress(OSError):
                    self._users_file.unlink()

    def _announce(self, identity: Mapping[str, Any]) -> None:
        if self.address.startswith("tcp://") and "://127." not in self.address:
            message = "whoever can reach the scheduler at %s can run code on this cluster; engine.tls prevents that"
            log.warning(message, self.address)
        wanted = str(self._spec.get("options", {}).get("dashboard_address") or 0).rpartition(":")[2]
        if wanted not in ("0", str(port := identity["services"].get("dashboard"))):
            log.warning("port %s is not available, so Dask's dashboard is on port %s", wanted, port)
        if (path := self._users_file) is None:
            return
        if path.exists() and not (path.is_file() and (_address_in(path) or not path.stat().st_size)):
            raise BadInput(f"scheduler_file: {path} exists, and is not a scheduler file")
        try:
            # Clients wait for the file to appear, so it has to be whole by then.
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            draft.write_text(json.dumps(identity), encoding="utf-8")
            draft.replace(path)
        except OSError as error:
            raise BadInput(f"scheduler_file: {path} cannot be written: {error.strerror}") from None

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
        with self.files.process.open("w") as lock, self.files.log.open("wb") as output:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # In a session of its own, so that Ctrl-C reaches the loop alone, which ends the workers first.
            self._child = child = subprocess.Popen(
                [sys.executable, "-P", "-m", "autoscaler.engines.dask.scheduler_main"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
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
        cause = last_words or ("it hangs" if child.returncode is None else f"it ended with status {child.returncode}")
        raise AutoscalerError(f"the Dask scheduler did not start: {cause} (see {self.files.log})")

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
