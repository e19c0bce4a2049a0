"""Keeps locks and listening sockets from the children that a user's program forks, which may outlive it."""

import os
from contextlib import suppress

_kept: dict[int, os.stat_result] = {}


def keep_from_forks(descriptor: int) -> None:
    _kept[descriptor] = os.fstat(descriptor)


def _drop_in_child() -> None:
    while _kept:
        descriptor, identity = _kept.popitem()
        # The number may have been reused since. It stays taken, because an object of the parent's may close it later.
        with suppress(OSError), open(os.devnull, "rb") as nothing:
            if os.path.samestat(os.fstat(descriptor), identity):
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(after_in_child=_drop_in_child)
