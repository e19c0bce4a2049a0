"""Keeps locks and listening sockets from the children that a user's program forks, which may outlive it."""

import os
from contextlib import suppress
from typing import Protocol
from weakref import WeakSet


class _Open(Protocol):
    def fileno(self) -> int: ...


_kept: WeakSet[_Open] = WeakSet()


def keep_from_forks(opened: _Open) -> None:
    """Until it is closed."""
    _kept.add(opened)


def _drop_in_child() -> None:
    for opened in _kept:
        # The number stays taken, because the object that owns it may still close it.
        with suppress(OSError, ValueError), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), opened.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_drop_in_child)
