"""The format of `run --record`, and how the counts that it holds become tasks.

One JSON object a line. The first names the format; each later one has `at`, and, if anything has changed, all of
`pending`, `running` and `requests`. Every release reads every earlier version.
"""

import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Request, Shape
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector
from autoscaler.model.values import format_duration, parse_count, parse_number, parse_priority, plural
from autoscaler.sim.workload import MAX_TASKS, Task, Workload

FORMAT, VERSION = "autoscaler-recording", 1
HEADER = json.dumps({"format": FORMAT, "version": VERSION})
LONGEST_BRIDGED_GAP = 600.0  # across a quicker restart, the work is taken to have gone on


def is_recording(text: str) -> bool:
    first = text[:200].lstrip().partition("\n")[0]
    return first.startswith("{") and FORMAT in first


def check_header(line: str, path: Path) -> None:
    try:
        version = int(json.loads(line)["version"])
    except (ValueError, KeyError, TypeError, OverflowError):
        raise BadInput(f"{path}:1: the recording's first line is damaged; expected {HEADER}") from None
    if version > VERSION:
        raise BadInput(f"{path}: has format {version}, and this release reads up to {VERSION}; upgrade the autoscaler")


@dataclass(frozen=True)
class _Seen:
    pending: Counter[Shape] = field(default_factory=Counter)
    running: Counter[Shape] = field(default_factory=Counter)
    requests: tuple[Request, ...] = ()
    priorities: Mapping[Shape, int] = field(default_factory=dict)
    movable: frozenset[Shape] = frozenset()


class _Tasks:
    """Counts carry no identity, so the bundles of a shape are taken to start and end in the order of their arrival."""

    def __init__(self) -> None:
        self.ended: list[Task] = []
        self._arrived = 0
        self._waiting: dict[Shape, deque[tuple[float, int, int]]] = {}  # submission, priority, line
        self._running: dict[Shape, deque[tuple[float, int, int, float]]] = {}  # and start
        self._before = _Seen()

    def follow(self, at: float, seen: _Seen, line: int) -> None:
        for shape in {**self._before.pending, **self._before.running, **seen.pending, **seen.running}:
            waiting, running = self._waiting.setdefault(shape, deque()), self._running.setdefault(shape, deque())
            total = seen.pending[shape] + seen.running[shape]
            while running and (len(running) > seen.running[shape] or len(running) + len(waiting) > total):
                submit_s, priority, first_line, start = running.popleft()
                movable = shape in self._before.movable
                self.ended.append(Task(submit_s, at - start, shape, priority, movable, first_line))
            while len(running) + len(waiting) > total:
                submit_s, priority, first_line = waiting.popleft()
                self.ended.append(Task(submit_s, 0.0, shape, priority, line=first_line))
            arrivals = total - len(running) - len(waiting)
            self._arrived += arrivals
            if self._arrived > MAX_TASKS:
                raise BadInput(f"is over the limit of {MAX_TASKS:,} tasks")
            waiting.extend([(at, seen.priorities.get(shape, 0), line)] * arrivals)
            while len(running) < seen.running[shape]:
                running.append((*waiting.popleft(), at))
        self._before = seen


def parse_recording(text: str, path: Path) -> Workload:
    header, *lines = text.lstrip().split("\n")
    check_header(header, path)
    tasks, warnings = _Tasks(), []
    requests: list[tuple[float, tuple[Request, ...]]] = []
    first: float | None = None
    now = 0.0

    def follow(seen: _Seen, line: int) -> None:
        tasks.follow(now, seen, line)
        if seen.requests != (requests[-1][1] if requests else ()):
            requests.append((now, seen.requests))

    for number, entry in _entries(lines):
        if entry is None:
            warnings.append(f"{path}:{number}: the line is cut off, and is ignored")
            continue
        try:
            at = float(parse_number(entry["at"], "seconds since the epoch", 10**10))
            first = at if first is None else first
            if entry.get("restart") and at - first - now > LONGEST_BRIDGED_GAP:
                follow(_Seen(), number)
            now = max(now, round(at - first, 3))
            if "pending" in entry:
                follow(_seen(entry), number)
        except BadInput as error:
            raise BadInput(f"{path}:{number}: {error}") from None
        except (KeyError, TypeError, AttributeError):
            raise BadInput(f"{path}:{number}: is not a line of a recording") from None
    follow(_Seen(), len(lines))
    note = f"{path}: read as a recording: {plural(len(tasks.ended), 'task')} over {format_duration(now)}"
    in_order = tuple(sorted(tasks.ended, key=lambda task: task.submit_s))
    return Workload(in_order, tuple(requests), tuple(warnings), (note,))


def _entries(lines: list[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, start=2):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError):
            yield number, None


def _seen(entry: Mapping[str, Any]) -> _Seen:
    requests = tuple(
        Request(str(each["name"]), tuple(_counts(each["bundles"]).items()), parse_priority(each.get("priority", 0)))
        for each in entry["requests"]
    )
    priorities = {_shape(each): parse_priority(each["priority"]) for each in entry["pending"] if "priority" in each}
    movable = frozenset(_shape(each) for each in entry["running"] if each.get("movable"))
    return _Seen(_counts(entry["pending"]), _counts(entry["running"]), requests, priorities, movable)


def _counts(bundles: list[Mapping[str, Any]]) -> Counter[Shape]:
    counts: Counter[Shape] = Counter()
    for bundle in bundles:
        counts[_shape(bundle)] += parse_count(bundle["count"])
    return counts


def _shape(bundle: Mapping[str, Any]) -> Shape:
    amounts = {name: float(parse_number(n, "an amount", 10**14)) for name, n in bundle["resources"].items()}
    return Shape(Resources.of(amounts), Selector.parse(bundle.get("labels")))
