"""Collects the jobs that a reader finds, and an account of what it read and left out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from autoscaler.model import limits
from autoscaler.model.amounts import ACCELERATORS, CPU, Resources
from autoscaler.model.demand import Shape
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector
from autoscaler.model.values import format_duration, plural
from autoscaler.sim.gangs import share_of
from autoscaler.sim.moments import EPOCH_SECONDS
from autoscaler.sim.workload import LONGEST_LEAD, MAX_TASKS, Task, Workload

NEVER_RAN, NOT_ENDED, STEP = "never ran", "had not ended", "a step of another job"
_MOST_DAMAGED = 0.05  # of the rows; more says that the file is not what it was taken for


class Jobs:
    def __init__(self, path: Path, declared: Collection[str]) -> None:
        """`declared` are the resources that the types have. With none, any resource counts."""
        self.path, self.declared = path, declared
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.tasks: list[Task] = []
        self._bundles = 0
        self._shapes: dict[tuple[object, ...], Shape] = {}
        self._undeclared: set[str] = set()
        self._left_out: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}
        self._damaged, self._first_damage = 0, ""

    def counts(self, resource: str) -> bool:
        """Work that needs CPUs or accelerators cannot do without them. Types often leave the rest undeclared."""
        return not self.declared or resource in self.declared or resource == CPU or resource in ACCELERATORS

    def shape(self, totals: Mapping[str, int], nodes: int = 1, selector: Selector | None = None) -> Shape:
        """What a job with these totals needs on each of its nodes."""
        key = nodes, selector, *totals.items()
        if key not in self._shapes:
            if nodes > limits.MAX_NODES:
                raise BadInput(f"is over the limit of {limits.MAX_NODES:,} nodes")
            kept = Resources((name, amount) for name, amount in totals.items() if amount and self.counts(name))
            self._undeclared.update(name for name, amount in totals.items() if amount and name not in kept)
            self._shapes[key] = Shape(share_of(kept, nodes), selector or Selector())
        return self._shapes[key]

    def add(self, task: Task, count: int = 1) -> None:
        self._bundles += count * task.nodes
        if self._bundles > MAX_TASKS:
            raise TooMany(f"{self.path}:{task.line}: is over the limit of {MAX_TASKS:,} tasks")
        self.tasks += [task] * count

    def leave_out(self, line: int, reason: str) -> None:
        self._left_out[reason] += 1
        self._first_lines.setdefault(reason, line)

    @contextmanager
    def reading(self, line: int) -> Iterator[None]:
        """For a log that a program wrote, where a crash or a full disk may have spoilt a few lines among many."""
        try:
            yield
        except TooMany:
            raise
        except BadInput as error:
            self._damaged += 1
            self._first_damage = self._first_damage or f"{self.path}:{line}: {error}"
            if self._damaged > max(1000, len(self.tasks)):
                raise BadInput(self._first_damage) from None

    def workload(self, source: str) -> Workload:
        """`source` says what the file was read as."""
        tasks, warnings = self._dated(self._in_order()), self.warnings
        left_out = ", ".join(
            f"{count:,} ({reason}; {'the first on ' * (count > 1)}line {self._first_lines[reason]})"
            for reason, count in self._left_out.most_common()
        )
        if self._damaged > (max(1, _MOST_DAMAGED * len(tasks)) if tasks else 0):
            raise BadInput(self._first_damage)
        if not tasks:
            if left_out:
                raise BadInput(f"{self.path}: has no job that ran. Rows left out: {left_out}")
            return Workload((), warnings=(f"{self.path}: has no tasks",))
        if self._damaged:
            warnings.append(f"{self._first_damage}; left out, of {plural(self._damaged, 'row')} that cannot be read")
        if self._undeclared:
            names = " or ".join(sorted(self._undeclared)[:5])
            warnings.append(f"{self.path}: no type has {names}, so what jobs ask of it is ignored")
        gangs = sum(task.nodes > 1 for task in tasks)
        span = max(task.submit_s + task.duration_s for task in tasks) - tasks[0].submit_s
        read = f"{self.path}: read as {source}: {plural(len(tasks), 'task')} over {format_duration(span)}"
        notes = [read + f", {gangs:,} on several nodes" * bool(gangs), *self.notes]
        notes += [f"rows left out: {left_out}"] if left_out else []
        workload = Workload(tasks, warnings=tuple(warnings), notes=tuple(notes))
        return workload.counted_from(tasks[0].submit_s) if tasks[0].submit_s > LONGEST_LEAD else workload

    def _dated(self, tasks: tuple[Task, ...]) -> tuple[Task, ...]:
        """Among dates, the epoch's first day stands for no date, and would make the replay decades long."""
        if not tasks or tasks[0].submit_s > LONGEST_LEAD or int(tasks[-1].submit_s) not in EPOCH_SECONDS:
            return tasks
        undated = bisect_right(tasks, LONGEST_LEAD, key=lambda task: task.submit_s)
        if int(tasks[undated].submit_s) not in EPOCH_SECONDS:
            return tasks
        for task in tasks[:undated]:
            self.leave_out(task.line, "no submit time")
        return tasks[undated:]

    def _in_order(self) -> tuple[Task, ...]:
        """Ties are broken by content, so that the order of the rows changes nothing."""
        ranks = {shape: (sorted(shape.resources.items()), shape.selector) for shape in self._shapes.values()}

        def rank(task: Task) -> tuple[object, ...]:
            return task.submit_s, ranks[task.shape], task.duration_s, task.priority, task.movable, task.nodes

        return tuple(sorted(self.tasks, key=rank))


class TooMany(BadInput):
    """No fault of one row."""
