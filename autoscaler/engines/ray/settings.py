"""The config keys of the ray engine, and the search for a head and a token that the config does not name."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from autoscaler.config.cluster import Config
from autoscaler.config.fields import Count, Duration, Section, Texts, read_by
from autoscaler.model.errors import BadInput, shown

_DEFAULT_PORT = 6379
_ADDRESS = re.compile(r"(\w[\w.-]{0,252}|\[[0-9A-Fa-f:.]{2,45}\])(?::([0-9]{1,5}))?", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_this_machine(self) -> bool:
        """Whether the host is a name such as localhost, which other machines cannot use."""
        return self.host.lower() in ("localhost", "127.0.0.1", "[::1]", "0.0.0.0")

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_address(written: object) -> Address:
    found = _ADDRESS.fullmatch(written.strip()) if isinstance(written, str) else None
    if not found or not 0 < (port := int(found[2] or _DEFAULT_PORT)) < 2**16:
        hint = ", as for `ray start --address`, not a URL" if "://" in str(written) else ""
        raise BadInput(f"expected the head's host and port, such as 10.0.0.5:6379{hint}; got {shown(written)}")
    return Address(found[1], port)


def _checked_address(written: object) -> str:
    return "auto" if written == "auto" else str(parse_address(written))


class Settings(Section):
    """The loop takes the place of Ray's own autoscaler."""

    address: Annotated[str, read_by(_checked_address, str)] = "auto"
    """The head's host and port. `auto` is `RAY_ADDRESS`, or else the head that runs on this machine."""
    worker_address: Annotated[str, read_by(_checked_address, str)] = "auto"
    """The host and port at which workers reach the head. `auto` is `address`, with the head's own IP address in place
    of `localhost`.
    """
    auth_mode: Literal["token", "disabled"] | None = None
    """Whether to send Ray's auth token. A head that ignores the token causes a warning. Default: `RAY_AUTH_MODE`, or
    else `token` if there is a token and the head asks for it.
    """
    token_file: str | None = None
    """A file with Ray's auth token. Workers get the token as a secret, never in user data. Default: `RAY_AUTH_TOKEN`,
    `RAY_AUTH_TOKEN_PATH` or `~/.ray/auth_token`.
    """
    worker_options: Texts = ()
    """More arguments for each worker's `ray start`, such as `--object-store-memory=1000000000`. Not used where a Ray
    cluster file has start commands of its own.
    """
    rejoin_timeout: Duration = 900.0
    """How long a worker that has lost its head waits for a new head before the worker ends."""
    head_port: Annotated[Count, Field(ge=1, le=65535)] = _DEFAULT_PORT
    """The port of the head that `up` starts."""
    close_busy_nodes: bool = False
    """Whether `autoscaler drain` stops new work from starting on a busy node. Ray may then lose the result of the
    node's last task.
    """
    allow_untested_version: bool = False
    """Run with a version of Ray that is older than those tested, and do not warn about a newer one."""


def find_head(settings: Settings, config: Config) -> Address:
    if settings.address != "auto":
        return parse_address(settings.address)
    for candidate in (os.environ.get("RAY_ADDRESS", "").strip(), _current_cluster()):
        if candidate not in ("auto", "local") and _ADDRESS.fullmatch(candidate):
            return parse_address(candidate)
    message = (
        "no Ray head is named, and none runs on this machine. Add `engine: {type: ray, address: HEAD_IP:6379}`, "
        "set RAY_ADDRESS=HEAD_IP:6379, or start one here with `ray start --head --no-monitor`"
    )
    raise BadInput(config.document.located(message, ("engine", "address")))


def _current_cluster() -> str:
    """What `ray start` leaves behind for `ray.init(address="auto")`."""
    temporary = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    try:
        return Path(temporary, "ray", "ray_current_cluster").read_text().strip()
    except OSError:
        return ""


def auth_mode(settings: Settings) -> str:
    """The configured mode, or empty if it depends on whether there is a token."""
    return (settings.auth_mode or os.environ.get("RAY_AUTH_MODE", "")).lower()


def find_token(settings: Settings, config: Config) -> str | None:
    """Read anew each time, as the head may be started, and its token made, after the loop."""
    if auth_mode(settings) == "disabled":
        return None
    if not settings.token_file and (token := os.environ.get("RAY_AUTH_TOKEN", "").strip()):
        return token
    named = config.path(settings.token_file) if settings.token_file else os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or Path.home() / ".ray" / "auth_token")
    try:
        return path.read_text(encoding="utf-8-sig").strip() or None
    except (OSError, UnicodeError) as error:
        if named or settings.auth_mode:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise BadInput(f"Ray's auth token cannot be read from {path}: {cause}") from None
        return None
