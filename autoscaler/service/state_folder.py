"""A cluster's state folder: its lock, its token and its ledger."""

import fcntl
import glob
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from autoscaler.client.discovery import make_private_folder, state_home
from autoscaler.control.journal import log
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.forking import keep_from_forks

_SHARED_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "panfs", "ceph", "afs", "wekafs", "fuse.")
_LONGEST_DOWN = 600.0


class FolderInUse(AutoscalerError):
    def __init__(self, folder: Path, holder: str) -> None:
        super().__init__(f"another loop is already running on the state folder {folder} ({holder})")


class StateFolder:
    def __init__(self, cluster_name: str, chosen: Path | None = None) -> None:
        self.path = (chosen or state_home() / cluster_name).expanduser().absolute()
        self.ledger = self.path / "ledger.db"

    @contextmanager
    def locked(self, patience: float = 0.0) -> Iterator[None]:
        """The kernel frees the lock when its holder dies, however that happens."""
        try:
            make_private_folder(self.path)
            descriptor = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise AutoscalerError(f"the state folder {self.path} cannot be used: {error.strerror}") from None
        with open(descriptor, "rb", buffering=0) as file:
            keep_from_forks(file)
            self._take(descriptor, time.monotonic() + patience)
            with self._on_one_host():
                os.pwrite(descriptor, f"{os.getpid():<20}".encode(), 0)
                yield

    @contextmanager
    def being_ended(self) -> Iterator[None]:
        """Tells the loop that `down` is what stops it. A lock on the folder itself cannot outlast a killed `down`.

        Waits for any other `down`, which holds the loop's lock and would be taken for a loop.
        """
        deadline = time.monotonic() + _LONGEST_DOWN
        if self.is_being_ended():
            log.info("waiting for another `autoscaler down` to finish")
        with ExitStack() as stack:
            with suppress(OSError, AutoscalerError):
                self._take(stack.enter_context(self._opened()), deadline)
            yield

    def wait_for_down(self) -> None:
        deadline = time.monotonic() + _LONGEST_DOWN
        while self.is_being_ended():
            if time.monotonic() > deadline:
                raise AutoscalerError(f"`autoscaler down` is still ending the cluster in {self.path}")
            time.sleep(0.1)

    def is_being_ended(self) -> bool:
        try:
            with self._opened() as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if another thread has just forked
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def mark_as_program(self) -> None:
        """Asks `down` not to signal this process, which is the user's own and watches `is_being_ended`."""
        (self.path / "program").write_text(str(os.getpid()))

    def program(self) -> int | None:
        with suppress(OSError, ValueError):
            return int((self.path / "program").read_text())
        return None

    @contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def holders(self) -> list[int]:
        """The other processes of this machine that hold its lock, also if the folder has been deleted under them."""
        lock, found = str(self.path.resolve() / "lock"), []
        for link in glob.glob("/proc/[0-9]*/fd/*"):
            with suppress(OSError):
                if os.readlink(link) == f"{lock} (deleted)" and _is_locking(link):
                    found.append(int(link.split("/")[2]))
        with suppress(OSError, ValueError, psutil.Error):
            # The number may be another machine's or container's, and so mean some other process here.
            named = psutil.Process(int(Path(lock).read_text()))
            found += [named.pid] * any(file.path == lock for file in named.open_files())
        return sorted(set(found) - {os.getpid()})

    def _take(self, descriptor: int, deadline: float) -> None:
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    holder = os.read(descriptor, 32).strip().decode(errors="replace")
                    raise FolderInUse(self.path, f"process {holder if holder.isdigit() else 'unknown'}") from None
            except OSError as error:
                message = f"the state folder {self.path} cannot be locked ({error.strerror})"
                raise AutoscalerError(f"{message}; choose one on a local disk with --state-dir") from None
            time.sleep(0.1)

    @contextmanager
    def _on_one_host(self) -> Iterator[None]:
        """On a network file system a lock may hold only within a host, and the ledger is safe only within one."""
        if not self._is_shared():
            yield
            return
        mark, host = self.path / "host", socket.gethostname()
        # Making a link is one step on every such system.
        with suppress(FileExistsError):
            mark.symlink_to(host)
        if (other := os.readlink(mark)) != host:
            raise FolderInUse(self.path, f"on the host {other}; if that loop has died, delete {mark}")
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)

    def _is_shared(self) -> bool:
        path = self.path.resolve()
        mounts = [each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)]
        return bool(mounts) and max(mounts, key=lambda each: len(each.mountpoint)).fstype.startswith(_SHARED_SYSTEMS)

    def token(self) -> str:
        """AUTOSCALER_TOKEN, or else the last run's, so that clients and workers outlast a restart."""
        file = self.path / "token"
        stored = file.read_text(errors="replace").strip() if file.exists() else ""
        token = os.environ.get("AUTOSCALER_TOKEN", "").strip() or stored or secrets.token_urlsafe(32)
        if not (token.isascii() and token.isprintable()):
            raise BadInput(f"the token in AUTOSCALER_TOKEN or {file} must be printable ASCII")
        if token != stored:
            draft = file.with_suffix(".tmp")
            draft.unlink(missing_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as opened:
                opened.write(token)
            draft.replace(file)
        file.chmod(0o600)
        return token


def _is_locking(link: str) -> bool:
    """Not a pager or a backup that only has the file open."""
    return "FLOCK" in Path(link.replace("/fd/", "/fdinfo/")).read_text()
