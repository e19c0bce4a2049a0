"""The key with which the user logs in to the head."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from autoscaler.client.discovery import make_private_folder
from autoscaler.client.remote import heads_folder
from autoscaler.config.cluster import Config
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.account import Account
from autoscaler.providers.aws.catalogue import settings_of


@dataclass(frozen=True)
class LoginKey:
    path: Path
    is_own: bool

    def public(self, makes: bool) -> str:
        """Empty if it cannot be told, as for a key with a passphrase."""
        if self.is_own and not self.path.exists():
            if not makes:
                return "ssh-ed25519 to-be-made"
            self._make()
        if words := _keygen("-y", "-P", "", "-f", str(self.path)).split()[:2]:
            return " ".join(words)
        with contextlib.suppress(OSError, UnicodeError):
            return " ".join(Path(f"{self.path}.pub").read_text(encoding="utf-8-sig").split()[:2])
        return ""

    def _make(self) -> None:
        make_private_folder(self.path.parent)
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            _keygen("-q", "-t", "ed25519", "-N", "", "-C", "autoscaler", "-f", f"{folder}/key")
            # A link never replaces the key that another `up` has made meanwhile.
            with contextlib.suppress(FileExistsError):
                os.link(f"{folder}/key", self.path)


def login_key(config: Config, account: Account) -> LoginKey:
    """The file's, or else the one of `ray up`, or else one that is kept for all of this user's clusters."""
    settings = settings_of(config)
    if settings.ssh_private_key:
        if not (path := config.path(settings.ssh_private_key)).is_file():
            raise BadInput(config.document.located(f"there is no file {path}", ("provider", "ssh_private_key")))
        return LoginKey(path, is_own=False)
    if settings.key_name and (path := Path.home() / ".ssh" / f"{settings.key_name}.pem").is_file():
        return LoginKey(path, is_own=False)
    if not settings.key_name and (rays := account.ray_key_pair()):
        return LoginKey(rays[1], is_own=False)
    return LoginKey(heads_folder() / "id_ed25519", is_own=True)


def _keygen(*arguments: str) -> str:
    if not shutil.which("ssh-keygen"):
        raise BadInput("this needs OpenSSH's ssh and ssh-keygen; install them")
    return subprocess.run(["ssh-keygen", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
