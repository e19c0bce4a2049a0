"""Writes the demand that a running loop sees, in the format of `recording`."""

import fcntl
import json
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from autoscaler.control.journal import log
from autoscaler.control.records import plain_bundles
from autoscaler.control.survey import REPLACEMENT
from autoscaler.control.view import View
from autoscaler.model.amounts import CPU, GPU, UNIT, Resources
from autoscaler.model.demand import Bundles, Shape, Strategy
from autoscaler.model.errors import BadInput
from autoscaler.planner.snapshot import Snapshot
from autoscaler.sim.recording import HEADER, check_header, is_recording

_HEARTBEAT = 60.0  # the most that a killed loop's recording ends early by
_SHAPES_REMEMBERED = 200


class Recorder:
    """Appends to a recording, or starts one. Raises BadInput for any other file; `record` and `close` never raise."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666)
        except OSError as error:
            raise BadInput(f"{path}: cannot be written: {error.strerror}") from None
        try:
            self._claim()
        except BaseException:
            os.close(self._file)
            raise
        self._shapes: dict[Resources, None] = {}  # that have been pending, the latest last
        self._state: dict[str, Any] | None = None
        self._seen_at = self._written_at = 0.0
        self._is_failing = self._is_closed = False

    def record(self, view: View) -> None:
        if not view.ticks or "engine" in view.standing or self._is_closed:
            return
        state, self._seen_at = self._describe(view), view.at
        if state != self._state:
            if self._write({"restart": True, **state} if self._state is None else state):
                self._state = state
        elif view.at >= self._written_at + _HEARTBEAT:
            self._write({})

    def close(self) -> None:
        if self._is_closed:
            return
        if self._state is not None and self._seen_at > self._written_at:
            self._write({})
        self._is_closed = True
        with suppress(OSError):
            os.close(self._file)

    def _claim(self) -> None:
        path = self._path
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            start = os.pread(self._file, 200, 0).decode(errors="replace")
            if not start:
                self._append(HEADER)
            elif is_recording(start):
                check_header(start.partition("\n")[0], path)
            else:
                raise BadInput(f"{path}: exists and is not a recording; choose another file")
        except BlockingIOError:
            raise BadInput(f"{path}: another loop is recording to it; choose another file") from None
        except OSError as error:
            raise BadInput(f"{path}: cannot be written: {error.strerror}") from None

    def _append(self, line: str) -> None:
        """A line that a crash or a full disk has cut off is ended first, so that it spoils no other."""
        size = os.fstat(self._file).st_size
        is_cut_off = size > 0 and os.pread(self._file, 1, size - 1) != b"\n"
        data = b"\n" * is_cut_off + line.encode() + b"\n"
        while data:
            data = data[os.write(self._file, data) :]

    def _write(self, entry: dict[str, Any]) -> bool:
        try:
            self._append(json.dumps({"at": round(self._seen_at, 3), **entry}, separators=(",", ":")))
        except OSError as error:
            if not self._is_failing:
                log.warning("the recording %s cannot be written, and has a gap: %s", self._path, error.strerror)
            self._is_failing = True
            return False
        self._is_failing, self._written_at = False, self._seen_at
        return True

    def _describe(self, view: View) -> dict[str, Any]:
        pending = _pending(view.snapshot)
        for shape, _ in pending:
            self._shapes.pop(shape.resources, None)
            self._shapes[shape.resources] = None
        for stale in list(self._shapes)[:-_SHAPES_REMEMBERED]:
            del self._shapes[stale]
        members = {node.id: node.member for node in view.nodes}
        running: Counter[tuple[Shape, bool]] = Counter()
        for node in view.snapshot.nodes:
            member = members.get(node.id)
            seen = member if node.owned else node
            if seen and seen.busy:
                known = member.running if member else ()
                for shape, count in known or self._likely_bundles(seen.total.minus(seen.free)):
                    running[shape, bool(member and member.movable)] += count
        return {
            "pending": [_entry(shape, count, priority=priority) for (shape, priority), count in pending.items()],
            "running": [_entry(shape, count, movable=movable) for (shape, movable), count in running.items()],
            "requests": [
                {"name": request.name, "priority": request.priority, "bundles": plain_bundles(request.bundles)}
                for request in view.snapshot.requests
            ],
        }

    def _likely_bundles(self, used: Resources) -> Bundles:
        """For engines that tell only a node's sum: shapes that were seen pending, then the rest in equal parts."""
        bundles = []
        for resources in sorted(self._shapes, key=lambda each: (len(each), each.get(GPU, 0), each.get(CPU, 0)))[::-1]:
            if count := min((used.get(name, 0) // amount for name, amount in resources.items()), default=0):
                bundles.append((Shape(resources), count))
                used = used.minus(resources.times(count))
        if used:
            parts = max(1, (used.get(GPU) or used.get(CPU, 0)) // UNIT)
            part = Resources((name, amount // parts) for name, amount in used.items() if amount >= parts)
            bundles.append((Shape(part), parts))
        return tuple(bundles)


def _pending(snapshot: Snapshot) -> Counter[tuple[Shape, int]]:
    pending: Counter[tuple[Shape, int]] = Counter()
    for entry in snapshot.demand:
        if entry.name != REPLACEMENT:
            pending[entry.shape, entry.priority] += entry.count
    for gang in snapshot.gangs:
        bundles = gang.bundles
        if gang.strategy is Strategy.STRICT_PACK and bundles:
            together = Resources.total(shape.resources.times(count) for shape, count in bundles)
            bundles = ((Shape(together, bundles[0][0].selector), 1),)
        for shape, count in bundles:
            pending[shape, gang.priority] += count
    return pending


def _entry(shape: Shape, count: int, **more: int) -> dict[str, Any]:
    return {key: value for key, value in {**shape.plain(), **more}.items() if value or key == "resources"} | {
        "count": count
    }
