"""What a simulation replays."""

from dataclasses import dataclass, replace

from autoscaler.model.demand import Request, Shape

MAX_TASKS = 2_000_000
LONGEST_LEAD = 86400.0  # a file whose first time is later than this counts from some other start


@dataclass(frozen=True, slots=True)
class Task:
    submit_s: float
    duration_s: float
    shape: Shape
    priority: int = 0
    movable: bool = False
    line: int = 0  # in its file
    nodes: int = 1  # on several it is a gang, with `shape` on each
    divisible: bool = False  # `shape` is its total, and the number of its nodes depends on the types


@dataclass(frozen=True)
class Workload:
    tasks: tuple[Task, ...]  # in the order of submission
    requests: tuple[tuple[float, tuple[Request, ...]], ...] = ()  # all that stand from each moment on
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # on what was read, and what was left out
    origin: float = 0.0  # the replay's start, in the file's own time

    def counted_from(self, origin: float) -> "Workload":
        if not (shift := self.origin - origin):
            return self
        tasks = tuple(replace(task, submit_s=round(task.submit_s + shift, 6)) for task in self.tasks)
        return replace(self, tasks=tasks, origin=origin)
