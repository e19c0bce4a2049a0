"""Keeps scheduled maintenance in a file until it is due, since AWS announces it only once, days ahead."""

import contextlib
import json
from collections.abc import Container, Iterable
from datetime import UTC, datetime
from pathlib import Path

from autoscaler.control.ports.provider import Notice
from autoscaler.providers.aws.events import Event

_NEAR = 3600.0  # time for a replacement to boot, and for work to end or move
_KEPT_AFTER_START = 24 * 3600.0

_Key = tuple[str, str]  # the instance, and the event's code


class Maintenance:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._starts: dict[_Key, float] = {}
        self._told: dict[_Key, Notice] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._starts = {(str(each), str(code)): float(at) for each, code, at in json.loads(path.read_bytes())}

    def notices(self, events: Iterable[Event], ours: Container[str], now: float) -> list[Notice]:
        """Those that are new or have changed, given the events that have arrived since the last call."""
        starts, undated = dict(self._starts), []
        for event in events:
            key = event.instance_id, event.code
            if event.is_over:
                starts.pop(key, None)
            elif event.starts_at is None:
                undated.append(Notice(event.instance_id, f"EC2 plans maintenance ({event.code})", is_advice=True))
            else:
                starts[key] = event.starts_at
        self._keep({key: at for key, at in starts.items() if now < at + _KEPT_AFTER_START})
        due = {key: _notice(*key, at, now) for key, at in self._starts.items() if key[0] in ours}
        told, self._told = self._told, due
        return undated + [notice for key, notice in due.items() if notice != told.get(key)]

    def _keep(self, starts: dict[_Key, float]) -> None:
        if starts != self._starts:
            self._starts = starts
            with contextlib.suppress(OSError):
                draft = self._path.with_suffix(".draft")
                draft.write_text(json.dumps([(*key, at) for key, at in starts.items()]), encoding="utf-8")
                draft.replace(self._path)


def _notice(instance_id: str, code: str, starts_at: float, now: float) -> Notice:
    reason = f"EC2 plans maintenance from {datetime.fromtimestamp(starts_at, UTC):%Y-%m-%d %H:%M} UTC ({code})"
    # Work on the network leaves the instance running, and a deadline would have its work stopped.
    if now < starts_at - _NEAR or "NETWORK" in code:
        return Notice(instance_id, reason, is_advice=True)
    return Notice(instance_id, reason, starts_at)
