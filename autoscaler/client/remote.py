"""Remembers the heads that this user has used, and opens SSH tunnels to their loops."""

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from autoscaler.client.discovery import make_private_folder, state_home
from autoscaler.model.errors import AutoscalerError, BadInput

SSH_FAILED = 255
_OPTIONS = ("ConnectTimeout=15", "ServerAliveInterval=15", "ServerAliveCountMax=3", "LogLevel=ERROR", "CheckHostIP=no")
_TUNNEL_LASTS = "8h"  # after its last use


def heads_folder() -> Path:
    return state_home() / ".heads"


@dataclass(frozen=True)
class RemoteHead:
    cluster_name: str
    instance_id: str
    host: str
    user: str
    key_file: str
    host_keys: tuple[str, ...]
    folder: str  # on the head, with its commands
    api_port: int
    certificate: str | None = None

    def remember(self) -> None:
        make_private_folder(heads_folder())
        if known_head(self.cluster_name) != self:
            forget_head(self.cluster_name)
        if self.host_keys:
            _write(self._file("hosts"), "".join(f"{self.instance_id} {key}\n" for key in self.host_keys))
        _write(self._file("json"), json.dumps(asdict(self)))

    def ssh(self, command: str, *options: str) -> list[str]:
        """To be run in `heads_folder()`, since ssh takes no long path for a socket, and no space in an option."""
        if not shutil.which("ssh"):
            raise BadInput("this needs OpenSSH's ssh; install it")
        if not os.path.exists(self.key_file):
            raise BadInput(f"there is no key {self.key_file}; on a new machine, run `autoscaler up` once")
        checking = f"StrictHostKeyChecking={'yes' if self.host_keys else 'accept-new'}"
        identity = (f"HostKeyAlias={self.instance_id}", f"UserKnownHostsFile={self._file('hosts').name}", checking)
        settings = [word for each in (*identity, "IdentitiesOnly=yes", *_OPTIONS) for word in ("-o", each)]
        return ["ssh", *options, *settings, "-i", self.key_file, "-l", self.user, "--", self.host, command]

    def entering(self, command: str | None) -> str:
        """For ssh: the command in the cluster's environment, or with None a shell there."""
        enter = shlex.join([f"{self.folder}/enter", *filter(None, [command])])
        plain = shlex.join(["bash", "-l", *(["-c", command] if command else [])])
        note = "warning: the head is not set up yet, so this is a plain login; see `autoscaler logs head --config`"
        return f"[ -x {self.folder}/enter ] && exec {enter}; echo {shlex.quote(note)} >&2; exec {plain}"

    def unreachable(self, said: str = "") -> AutoscalerError:
        cause = f" ({said.strip().splitlines()[-1]})" if said.strip() else ""
        return AutoscalerError(
            f"the head of cluster {self.cluster_name} cannot be reached at {self.user}@{self.host}{cause}. "
            "It may have been stopped or ended, or provider.ssh_from may not include this machine. "
            "`autoscaler up --dry-run` tells which, and `up` lets this machine's key in"
        )

    def tunnel(self) -> tuple[str, str]:
        """The loop's address on this machine, and its token. An ssh that stays in the background carries it."""
        with self._file("lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            port, token = 0, ""
            with contextlib.suppress(OSError, ValueError):
                port, token = json.loads(self._file("tunnel").read_text())
            # Without its ssh the port may be anyone's, and must not be sent the token.
            if not (token and _control(self.cluster_name, "check")):
                _control(self.cluster_name, "exit")
                port = _free_port(port)
                token = self._open(port)
                _write(self._file("tunnel"), json.dumps([port, token]))
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{port}", token

    def _open(self, port: int) -> str:
        (heads_folder() / _socket_name(self.cluster_name)).unlink(missing_ok=True)
        master = ("-M", "-S", _socket_name(self.cluster_name), "-o", f"ControlPersist={_TUNNEL_LASTS}")
        forward = ("-o", "ExitOnForwardFailure=yes", "-L", f"127.0.0.1:{port}:127.0.0.1:{self.api_port}")
        command = self.ssh(f"echo; cat ~/.local/state/autoscaler/{self.cluster_name}/token", *master, *forward)
        # Files and not pipes, which the background process would keep open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+", errors="replace") as errors:
            status = subprocess.call(command, cwd=heads_folder(), stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
            out.seek(0)
            errors.seek(0)
            if status == SSH_FAILED:
                raise self.unreachable(errors.read())
            if status:
                _control(self.cluster_name, "exit")
                raise AutoscalerError(f"the head of cluster {self.cluster_name} has not started its loop; see its log")
            return out.read().split()[-1]

    def _file(self, ending: str) -> Path:
        return heads_folder() / f"{self.cluster_name}.{ending}"


def known_heads() -> list[RemoteHead]:
    return list(filter(None, (known_head(path.stem) for path in sorted(heads_folder().glob("*.json")))))


def known_head(cluster_name: str) -> RemoteHead | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        written = json.loads((heads_folder() / f"{cluster_name}.json").read_text())
        written["host_keys"] = tuple(written["host_keys"])
        return RemoteHead(**{field.name: written[field.name] for field in fields(RemoteHead)})
    return None


def forget_head(cluster_name: str) -> None:
    _control(cluster_name, "exit")
    for ending in ("json", "hosts", "tunnel", "lock"):
        (heads_folder() / f"{cluster_name}.{ending}").unlink(missing_ok=True)


def _socket_name(cluster_name: str) -> str:
    return f"{hashlib.sha256(cluster_name.encode()).hexdigest()[:16]}.ssh"


def _control(cluster_name: str, verb: str) -> bool:
    if not (heads_folder() / _socket_name(cluster_name)).exists():
        return False
    command = ["ssh", "-S", _socket_name(cluster_name), "-O", verb, "head"]
    return subprocess.run(command, cwd=heads_folder(), stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def _free_port(last: int) -> int:
    """The last one if it can be had, so that a dashboard that is open goes on."""
    try:
        with socket.create_server(("127.0.0.1", last)) as server:
            return int(server.getsockname()[1])
    except OSError:
        if not last:
            raise
        return _free_port(0)


def _write(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
    draft.replace(path)
