"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, and -1 for unknown."""

import re
from collections.abc import Iterator
from itertools import islice

from autoscaler.config.table import numbered_lines
from autoscaler.model import limits
from autoscaler.model.amounts import CPU, MEMORY, UNIT
from autoscaler.model.errors import BadInput, shown
from autoscaler.sim.formats.jobs import NEVER_RAN, Jobs
from autoscaler.sim.workload import Task, Workload

_FIELDS = 18
_NUMBER = r"-?[0-9]{1,20}(?:\.[0-9]{0,20})?(?:[eE][+-]?[0-9]{1,2})?"
# Some tools add fields of their own at the end.
_RECORD = re.compile(rf"\s*((?:{_NUMBER}\s+){{{_FIELDS - 1}}}{_NUMBER})(?:\s.*)?")
_PARTIAL, _CANCELLED = (2, 3, 4), 5


def is_swf(text: str) -> bool:
    first = [line for _, line in islice(_records(text[:1_000_000]), 3)]
    has_header = text[:1000].lstrip().startswith(";")
    return any(map(_RECORD.fullmatch, first if has_header else first[:1]))


def read_swf(text: str, jobs: Jobs) -> Workload:
    parts: list[tuple[float, Task]] = []
    whole: set[float] = set()
    for number, line in _records(text):
        with jobs.reading(number):
            if not (record := _RECORD.fullmatch(line)):
                raise BadInput(f"expected {_FIELDS} numbers, got {shown(line.strip())}")
            fields = [float(field) for field in record[1].split()]
            job, status = fields[0], fields[10]
            if not (task := _task(fields, number, jobs)):
                continue
            if status in _PARTIAL:
                parts.append((job, task))
            else:
                whole.add(job)
                jobs.add(task)
    # A job that was swapped out has a line for each part, and usually one more that sums them up.
    for job, task in parts:
        if job in whole:
            jobs.leave_out(task.line, "a part of a job that has its own line")
        else:
            jobs.add(task)
    jobs.notes.append("processors are CPUs, on as many nodes as they take; memory is as requested, or else as used")
    return jobs.workload("the Standard Workload Format")


def _records(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(text) if not line.lstrip().startswith((";", "#")))


def _task(fields: list[float], line: int, jobs: Jobs) -> Task | None:
    _, submit, _, seconds, allocated, _, used_kib, requested, _, requested_kib, status, *_ = fields
    processors = allocated if allocated > 0 else requested
    if seconds < 0 or (seconds == 0 and (status == _CANCELLED or allocated <= 0)):
        jobs.leave_out(line, NEVER_RAN)
    elif submit < 0 or processors < 1:
        jobs.leave_out(line, "no submit time" if submit < 0 else "no count of processors")
    else:
        memory = int(max(0, requested_kib if requested_kib > 0 else used_kib) * 1024 * processors)
        if submit > 10**10 or seconds > limits.MAX_SECONDS or processors > limits.MAX_COUNT:
            raise BadInput("its times or its count of processors are too large")
        if memory > limits.MAX_AMOUNT * processors:
            raise BadInput("its memory is too large")
        shape = jobs.shape({CPU: int(processors) * UNIT, MEMORY: memory * UNIT})
        return Task(submit, seconds, shape, line=line, divisible=processors > 1)
    return None
