"""Registers running loops in files, by which the same user's programs find them."""

import fcntl
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from itertools import takewhile
from pathlib import Path

from autoscaler.model.forking import keep_from_forks


@dataclass(frozen=True)
class RunningLoop:
    cluster_name: str
    address: str
    state_dir: str
    certificate: str | None = None
    dry_run: bool = False
    config_file: str = ""
    locations: dict[str, dict[str, str]] = field(default_factory=dict, compare=False)  # by provider

    def token(self) -> str:
        return Path(self.state_dir, "token").read_text().strip()


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "autoscaler")


def make_private_folder(folder: Path) -> None:
    """`mkdir` gives its mode to the last folder alone, and the state folder may be among the ones before it."""
    for each in reversed([folder, *takewhile(lambda parent: not parent.exists(), folder.parents)]):
        each.mkdir(mode=0o700, exist_ok=True)


def _entries_folder() -> Path:
    # No cluster's name starts with a dot, so this is nobody's state folder.
    return state_home() / ".running"


@contextmanager
def announced(loop: RunningLoop) -> Iterator[None]:
    """The entry is locked while its loop lives, so no token goes to a port that someone else has taken since."""
    folder = _entries_folder()
    make_private_folder(folder)
    draft = folder / f"{uuid.uuid4().hex}.tmp"
    with draft.open("w") as file:
        keep_from_forks(file)
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(asdict(loop), file)
        file.flush()
        entry = draft.rename(draft.with_suffix(".json"))
        try:
            yield
        finally:
            entry.unlink(missing_ok=True)


def running_loops() -> list[RunningLoop]:
    loops = []
    for entry in sorted(_entries_folder().glob("*.json")):
        with suppress(OSError, ValueError), entry.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                written = json.load(file)
                loops.append(
                    RunningLoop(
                        **{each.name: written[each.name] for each in fields(RunningLoop) if each.name in written}
                    )
                )
            else:
                entry.unlink()
    return loops
