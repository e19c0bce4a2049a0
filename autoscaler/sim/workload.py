"""What a simulation replays."""

from dataclasses import dataclass

from autoscaler.model.demand import Request, Shape

MAX_TASKS = 2_000_000


@dataclass(frozen=True, slots=True)
class Task:
    submit_s: float
    duration_s: float
    shape: Shape
    priority: int = 0
    movable: bool = False
    line: int = 0  # in its file


@dataclass(frozen=True)
class Workload:
    tasks: tuple[Task, ...]  # in the order of submission
    requests: tuple[tuple[float, tuple[Request, ...]], ...] = ()  # all that stand from each moment on
    warnings: tuple[str, ...] = ()
