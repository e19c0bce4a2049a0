"""Grid Engine's accounting file, as accounting(5) describes it."""

import json
import re
from functools import lru_cache
from itertools import islice

from autoscaler.config.table import numbered_lines
from autoscaler.model import limits
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, parse_amount
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count, parse_duration
from autoscaler.sim.formats.jobs import NEVER_RAN, STEP, Jobs
from autoscaler.sim.workload import Task, Workload

_RECORD = re.compile(
    r"(?:[^:]*:){5}[0-9]+:[^:]*:[^:]*:"
    r"(?P<submission_time>[0-9]{1,13}):(?P<start_time>[0-9]{1,13}):(?P<end_time>[0-9]{1,13}):"
    r"(?:[^:]*:){22}(?P<granted_pe>[^:]*):(?P<slots>[0-9]+):(?:[^:]*:){4}"
    # A request may have colons of its own, as in h_rt=1:00:00.
    r"(?P<category>(?:[^:]|:(?=[0-9]{1,2}(?::[0-9]{1,2})?(?:[ ,]|:[0-9]+\.)))*+):[^:]*:(?P<pe_taskid>[^:]*):.*"
)
_TIMES = ("submission_time", "start_time", "end_time")
# Sites differ in which of these they use. The first that a job has is taken.
_MEMORY = (
    *("m_mem_free", "mem_free", "mem_per_core", "h_rss", "h_data"),
    *("mem", "memory", "virtual_free", "vf", "h_vmem", "s_vmem"),
)
_GPUS = ("gpu", "gpus", "ngpus", "num_gpus", "gpu_card", "cuda")
_ONE_HOST = re.compile(r"(?i)none|smp|shm|share|thread|\bomp|openmp|serial|local|single|multicore|onenode")
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?)([kKmMgGtT]?)")


def is_accounting_file(text: str) -> bool:
    records = (line for _, line in numbered_lines(text[:100_000]) if not line.startswith("#"))
    return any(map(_fields, islice(records, 3)))


def read_accounting_file(text: str, jobs: Jobs) -> Workload:
    declared = tuple(sorted(jobs.declared))
    for number, line in numbered_lines(text):
        if line.startswith("#") or len(line) < 2:
            continue
        with jobs.reading(number):
            if not (record := _fields(line)):
                raise BadInput(f"expected the fields of accounting(5), got {shown(line)}")
            submit, start, end = (_seconds(record[name]) for name in _TIMES)
            if record["pe_taskid"] not in ("NONE", ""):
                jobs.leave_out(number, STEP)
            elif not start or end < start:
                jobs.leave_out(number, NEVER_RAN)
            else:
                slots = max(1, parse_count(record["slots"]))
                shape = jobs.shape(_totals(record["category"], slots, declared))
                divisible = slots > 1 and not _ONE_HOST.search(record["granted_pe"] or "NONE")
                seconds = parse_duration(round(end - start, 3))
                jobs.add(Task(submit or start, seconds, shape, line=number, divisible=divisible))
    jobs.notes.append("slots are CPUs; a job's memory request is for each slot, and its GPUs are for the whole job")
    return jobs.workload("Grid Engine's accounting file")


def _fields(line: str) -> dict[str, str] | None:
    """Open Cluster Scheduler 9 writes a record as one line of JSON, and leaves out the fields that are empty."""
    if not (line := line.strip()).startswith("{"):
        return found.groupdict() if (found := _RECORD.fullmatch(line)) else None
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not all(type(record.get(name)) is int and 0 <= record[name] < 10**16 for name in (*_TIMES, "slots")):
        return None
    # Its manual and its source spell this one differently.
    record.setdefault("pe_taskid", record.get("pe_task_id"))
    return {name: "" if record.get(name) is None else str(record[name]) for name in _RECORD.groupindex}


def _seconds(text: str) -> float:
    """Univa's and Altair's releases count in milliseconds, and the JSON records in microseconds."""
    number = int(text)
    return number / (1 if number < 10**11 else 1000 if number < 10**14 else 10**6)


@lru_cache(maxsize=4096)
def _totals(category: str, slots: int, declared: tuple[str, ...]) -> dict[str, int]:
    lists = re.findall(r"(?:^|\s)-l\s(\S+)", re.sub(r"-soft(?:\s-[ql]\s\S+)*", "", category))
    asked = dict(entry.partition("=")[::2] for each in lists for entry in each.split(","))
    totals = {CPU: slots * UNIT}
    if size := next(filter(None, (_SIZE.fullmatch(asked.get(name, "")) for name in _MEMORY)), None):
        # A small letter counts in thousands, and a capital in 1,024s.
        unit = size[2] + "i" * size[2].isupper() or "B"
        totals[MEMORY] = min(parse_amount(MEMORY, size[1] + unit) * slots, limits.MAX_AMOUNT * UNIT)
    own = {name: name for name in declared if name not in (CPU, MEMORY)}
    for written, name in (dict.fromkeys(_GPUS, GPU) | own).items():
        if value := asked.get(written, "").lower():
            count = {"true": "1", "false": "0"}.get(value, value)
            totals[name] = parse_amount(name, count) if count[0].isdigit() else UNIT
    # No type has these, so they are only named in a warning. Limits such as h_rt hold nothing.
    unknown = asked.keys() - {*_MEMORY, *_GPUS, *declared} if declared else ()
    return totals | {name: UNIT for name in unknown if _SIZE.fullmatch(asked[name]) and name[:2] not in ("h_", "s_")}
