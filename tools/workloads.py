"""Seeded synthetic workloads of different characters, and variations of a trace."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import replace

from autoscaler.model.amounts import GPU, UNIT, Resources
from autoscaler.model.demand import Shape
from autoscaler.sim.workload import Task, Workload

HOUR, DAY = 3600, 86400


def _shape(cpus: float, gib: float, gpus: float = 0) -> Shape:
    return Shape(Resources.parse({"CPU": cpus, "memory": f"{gib}GiB", "GPU": gpus}))


_CPU_SHAPES = [_shape(1, 2), _shape(2, 8), _shape(4, 8), _shape(4, 28), _shape(8, 30), _shape(16, 32)]
_WHOLE_GPU = _shape(8, 0, 1)
_GPU_SHAPES = [_shape(3, 12, 1), _shape(7, 28, 1), _shape(12, 44, 1), _shape(20, 90, 2), _shape(40, 180, 4)]


def _workload(tasks: Iterable[tuple[float, float, Shape]]) -> Workload:
    made = (Task(float(round(submit)), float(round(duration) + 1), shape) for submit, duration, shape in tasks)
    return Workload(tuple(sorted(made, key=lambda task: task.submit_s)))


def _arrivals(draw: random.Random, per_hour: float, days: float) -> list[float]:
    return [draw.uniform(0, days * DAY) for _ in range(int(per_hour * days * 24))]


def _lasting(draw: random.Random, median: float, spread: float) -> float:
    return min(3 * DAY, draw.lognormvariate(math.log(median), spread))


def steady(draw: random.Random) -> Workload:
    """CPU tasks of about ten minutes, thirty an hour."""
    return _workload((at, _lasting(draw, 600, 0.7), draw.choice(_CPU_SHAPES)) for at in _arrivals(draw, 30, 3))


def office_hours(draw: random.Random) -> Workload:
    """Short CPU and GPU jobs for nine hours a day, and none at night."""
    times = (at for at in _arrivals(draw, 25, 7) if at % DAY < 9 * HOUR)
    return _workload((at, _lasting(draw, 240, 1.2), draw.choice(_CPU_SHAPES + _GPU_SHAPES[:3])) for at in times)


def sweeps(draw: random.Random) -> Workload:
    """A burst of 10 to 60 equal tasks every few hours."""
    bursts = [(at, draw.choice(_CPU_SHAPES + _GPU_SHAPES[:3])) for at in _arrivals(draw, 0.3, 7)]
    return _workload(
        (at, _lasting(draw, 1200, 0.6), shape) for at, shape in bursts for _ in range(draw.randint(10, 60))
    )


def training(draw: random.Random) -> Workload:
    """GPU jobs of 1 to 4 GPUs, from minutes to days, among CPU tasks."""
    shapes = _GPU_SHAPES + _GPU_SHAPES[:3] + _CPU_SHAPES[2:]
    return _workload((at, _lasting(draw, 1800, 1.7), draw.choice(shapes)) for at in _arrivals(draw, 5, 12))


def sparse(draw: random.Random) -> Workload:
    """One task an hour."""
    shapes = _CPU_SHAPES + _GPU_SHAPES
    return _workload((at, _lasting(draw, 600, 1.0), draw.choice(shapes)) for at in _arrivals(draw, 1, 14))


def short_tasks(draw: random.Random, days: float) -> Workload:
    """A one-GPU task of ten minutes, every two and a half: four run at once."""
    return _workload((at, 599, _WHOLE_GPU) for at in range(draw.randrange(150), int(days * DAY), 150))


def long_tasks(draw: random.Random, days: float) -> Workload:
    """One-GPU tasks of two hours to four days, of which about eight run at once."""
    hours = math.log(2), math.log(96)
    return _workload((at, HOUR * math.exp(draw.uniform(*hours)), _WHOLE_GPU) for at in _arrivals(draw, 1 / 3, days))


SYNTHETIC: dict[str, Callable[[random.Random], Workload]] = {
    make.__name__.replace("_", " "): make for make in (steady, office_hours, sweeps, training, sparse)
}


def with_whole_gpus(workload: Workload) -> Workload:
    def rounded(shape: Shape) -> Shape:
        return Shape(Resources({k: -(-n // UNIT) * UNIT if k == GPU else n for k, n in shape.resources.items()}))

    return Workload(tuple(replace(task, shape=rounded(task.shape)) for task in workload.tasks))


def repeated(workload: Workload, times: int, apart: float) -> Workload:
    copies = (replace(task, submit_s=task.submit_s + n * apart) for n in range(times) for task in workload.tasks)
    return Workload(tuple(sorted(copies, key=lambda task: task.submit_s)))
