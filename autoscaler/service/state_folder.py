"""A cluster's state folder: its lock, its token and its ledger."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from autoscaler.client.discovery import state_home
from autoscaler.model.errors import AutoscalerError, BadInput


class FolderInUse(AutoscalerError):
    def __init__(self, folder: Path, pid: int | None) -> None:
        super().__init__(f"another loop is already running on the state folder {folder} (process {pid or 'unknown'})")
        self.pid = pid


class StateFolder:
    def __init__(self, cluster_name: str, chosen: Path | None = None) -> None:
        self.path = (chosen or state_home() / cluster_name).expanduser().absolute()
        self.ledger = self.path / "ledger.db"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel frees the lock when its holder dies, however that happens."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise AutoscalerError(f"the state folder {self.path} cannot be used: {error.strerror}") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                holder = os.read(descriptor, 32).strip()
                raise FolderInUse(self.path, int(holder) if holder.isdigit() else None) from None
            os.pwrite(descriptor, f"{os.getpid():<20}".encode(), 0)
            yield
        finally:
            os.close(descriptor)

    def is_open_in(self, pid: int) -> bool:
        try:
            return any(file.path == str((self.path / "lock").resolve()) for file in psutil.Process(pid).open_files())
        except psutil.Error:
            return False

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
