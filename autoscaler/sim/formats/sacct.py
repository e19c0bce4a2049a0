"""The output of Slurm's sacct, parsable or in columns, with any choice of fields that holds the facts."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement, dropwhile, islice
from typing import TypeVar

from autoscaler.config.table import Row, folded, numbered_lines, rows_under
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, parse_amount
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count, parse_duration
from autoscaler.sim.formats.columns import GPU_SHARE, guess
from autoscaler.sim.formats.jobs import NEVER_RAN, NOT_ENDED, STEP, Jobs
from autoscaler.sim.moments import Timestamps, parse_offset, parse_seconds
from autoscaler.sim.workload import Task, Workload

T = TypeVar("T")
Record = Mapping[str, str]  # the fields that have a value

COMMAND = "sacct -a -X -P -S 2026-01-01 -o JobID,Submit,Elapsed,AllocTRES,State"
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_NODES = ("allocnodes", "nnodes", "reqnodes")
_TRES = ("alloctres", "reqtres")
_ONLY_SACCT_HAS = {"alloccpus", "reqcpus", "reqmem", "elapsedraw", "jobidraw", "cputimeraw"}
_BLANK_ON_STEPS = ("user", "uid", "partition", "qos", "timelimit", "timelimitraw", "reqtres")
_FREE_TEXT = ("jobname", "constraints", "submitline", "comment", "admincomment", "workdir", *_TRES, "nodelist")
_MOST_TRIES = 100
_OTHER_NAMES = {"submits": "submit", "durations": "elapsed"}
_NO_VALUE = ("", "Unknown", "None", "None assigned")
# What tells a row whose cells are in their places, after a delimiter in a job's name or comment.
_LOOKS_LIKE = {
    **dict.fromkeys(("submit", "start", "end", "eligible"), re.compile(r"[0-9].{7,}")),
    **dict.fromkeys(("elapsed", "cputime"), re.compile(r"[0-9:.-]+")),
    **dict.fromkeys((*_CPUS, *_NODES, "jobid", "elapsedraw"), re.compile(r"[0-9].*")),
    **dict.fromkeys(_TRES, re.compile(r"\w+=.*")),
    "state": re.compile(r"[A-Z_]{2,}.*"),
}
_SIZE = re.compile(r"(?i)([0-9]{1,20}(?:\.[0-9]{0,20})?)([KMGTP]?)([cn]?)\??")
_USUAL_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T")
_OTHER_DATE = re.compile(r"\b[0-9]{1,2}[/.][0-9]{1,2}[/.][0-9]{2,4}(?= [0-9])")  # after a spreadsheet
_NOT_RESOURCES = ("billing", "energy", "fs/disk", "vmem", "pages", "gres/gpumem", "gres/gpuutil")


def is_sacct(header: Row) -> bool:
    names = {cell.lower() for cell in header.cells}
    has_id = "jobid" in names and bool(
        names & {"ncpus", "nnodes", "exitcode"} and names & {"submit", "start", "elapsed"}
    )
    has_tres = any(folded(name) in _TRES for name in names)
    if has_tres or any(map(_is_added_resource, header.cells)):
        return has_tres
    return has_id or bool(names & _ONLY_SACCT_HAS) or {"NCPUS", "Submit"} <= {*header.cells}


def _is_added_resource(name: str) -> bool:
    """Such a column would be lost here, so its file is read as a table."""
    column = guess(name, ())
    return column is not None and column.role in (GPU, GPU_SHARE, MEMORY) and folded(name) != "reqmem"


def read_sacct(text: str, header: Row, delimiter: str, jobs: Jobs, submit: str = "") -> Workload:
    """`submit` names the field to take for the time of submission."""
    names = [_OTHER_NAMES.get(name, name) for name in map(folded, header.cells)]
    reader = _Reader(names, jobs, header.line, folded(submit), text)
    for row in _rows(text, header, delimiter, jobs):
        if row.cells[:2] != header.cells[:2] and any(cell.strip("-") for cell in row.cells):
            with jobs.reading(row.line):
                if reason := reader.take(_record(row.cells, names, delimiter), row.line):
                    jobs.leave_out(row.line, reason)
    return reader.workload()


def _rows(text: str, header: Row, delimiter: str, jobs: Jobs) -> Iterator[Row]:
    lines = dropwhile(lambda each: each[0] < header.line, numbered_lines(text))
    _, written = next(lines)
    if delimiter == " ":
        _, rule = next(lines, (0, ""))
        spans = [found.span() for found in re.finditer("-+", rule)]
        if rule.strip("- ") or len(spans) != len(list(filter(None, header.cells))):
            raise BadInput(f"{jobs.path}:{header.line}: expected sacct's line of dashes below; run `{COMMAND}`")
        for number, line in lines:
            data = line.encode()  # sacct pads by bytes
            yield Row(number, tuple(data[start:end].decode(errors="replace").strip() for start, end in spans))
    elif delimiter == "|" and '"' not in written:  # sacct quotes nothing, so a quote is a part of a name
        yield from (Row(number, tuple(map(str.strip, line.split("|")))) for number, line in lines)
    else:
        yield from rows_under(header, delimiter, text, jobs.path)


def _record(cells: Sequence[str], names: Sequence[str], delimiter: str) -> Record:
    def named(values: Sequence[str]) -> Record:
        return {name: value for name, value in zip(names, values, strict=False) if value not in _NO_VALUE}

    extra = len(cells) - len(names)
    if extra == 0 or (extra < 0 and not any(names[extra:])):
        return named(cells)
    free = [names.index(name) for name in _FREE_TEXT if name in names and 0 < extra < _MOST_TRIES]
    for joins in islice(combinations_with_replacement(free, max(1, extra)), _MOST_TRIES):
        joined = list(cells)
        for at in sorted(joins):
            joined[at : at + 2] = [delimiter.join(joined[at : at + 2])]
        record = named(joined)
        if all(pattern.fullmatch(record[name]) for name, pattern in _LOOKS_LIKE.items() if name in record):
            return record
    raise BadInput(f"has {len(cells)} fields, and the header has {len(names)}")


class _Reader:
    def __init__(self, names: Sequence[str], jobs: Jobs, line: int, submit: str, text: str) -> None:
        self._names, self._jobs, self._has_billing = set(names), jobs, "billing=" in text
        self._submit = submit or next((name for name in ("submit", "eligible", "start", "end") if name in names), "")
        self._id = next((name for name in ("jobidraw", "jobid") if name in names), "")
        self._timestamps = Timestamps(() if _USUAL_TIME.search(text) else _OTHER_DATE.findall(text))
        self._seen: dict[object, Task] = {}
        self._running = 0
        has_length = self._names & {"elapsed", "elapsedraw", "cputime", "cputimeraw"} or {"start", "end"} <= self._names
        facts = {submit or "Submit": self._submit in names, "Elapsed": has_length}
        facts["AllocTRES"] = self._names & {*_TRES, *_CPUS}
        if missing := [name for name, is_there in facts.items() if not is_there]:
            raise BadInput(f"{jobs.path}:{line}: this output of sacct has no {' or '.join(missing)}; run `{COMMAND}`")

    def take(self, record: Record, line: int) -> str:
        """Tells why it is left out, if it is."""
        jobs, state = self._jobs, record.get("state", "").upper()
        if self._is_step(record):
            return STEP
        if state.startswith(("PENDING", "REVOKED")) or self._lacks(record, "start"):
            return NEVER_RAN
        totals, nodes = _totals(record)
        if (seconds := self._seconds(record, totals[CPU] / UNIT)) is None:
            return NOT_ENDED
        if not seconds and (self._lacks(record, "alloctres") or not state.startswith(("COMPLETED", "FAILED"))):
            return NEVER_RAN
        if not totals[CPU]:
            return "no count of CPUs"
        submit = max(0.0, self._moment(record, self._submit) - seconds * (self._submit == "end"))
        shape = jobs.shape(totals, nodes or 1)
        task = Task(submit, seconds, shape, line=line, nodes=nodes or 1, divisible=not nodes and totals[CPU] > UNIT)
        self._running += state.startswith("RUNNING")
        # Exports of one month after another both list the jobs that ran across their border.
        job = record.get(self._id, "+")
        key = line if job.endswith("+") else (job, record.get("jobid"), record.get("cluster"), submit)
        earlier = self._seen.get(key)
        self._seen[key] = earlier if earlier and earlier.duration_s >= seconds else task
        return "listed twice" if earlier else ""

    def workload(self) -> Workload:
        jobs = self._jobs
        for task in self._seen.values():
            jobs.add(task)
        if self._submit != "submit":
            jobs.notes.append(f"a job is taken to be submitted at its {self._submit.replace('end', 'start')} time")
        if self._running:
            jobs.notes.append(f"{self._running:,} still running, and replayed for their time so far")
        if not self._names & {*_TRES, "allocgres", "reqgres"}:
            jobs.notes.append("it does not tell which jobs had GPUs; the field AllocTRES does")
        if not (self._id or self._names & {*_BLANK_ON_STEPS} or (self._has_billing and "jobname" in self._names)):
            jobs.warnings.append(f"{jobs.path}: with no JobID, steps may count as jobs; add it, or run sacct with -X")
        return jobs.workload("the output of sacct")

    def _lacks(self, record: Record, name: str) -> bool:
        return name in self._names and name not in record

    def _is_step(self, record: Record) -> bool:
        job = record.get(self._id, "+")
        if "." in job or not job.endswith("+"):
            return "." in job
        # The id is missing or cut short, so what only whole jobs have must tell.
        tres = record.get("alloctres", "billing=")
        is_unbilled = self._has_billing and "billing=" not in tres and not tres.endswith("+")
        is_blank = any(self._lacks(record, name) for name in ("reqmem", *_BLANK_ON_STEPS))
        return is_unbilled or is_blank or record.get("jobname") in ("batch", "extern")

    def _seconds(self, record: Record, cpus: float) -> float | None:
        if (seconds := _first(record, ("elapsedraw", "elapsed"), _parse_elapsed)) is not None:
            return seconds
        if "start" in record and "end" in record:
            return parse_duration(max(0.0, self._moment(record, "end") - self._moment(record, "start")))
        total = _first(record, ("cputimeraw", "cputime"), _parse_cpu_time)
        return None if total is None else parse_duration(round(total / (cpus or 1), 3))

    def _moment(self, record: Record, name: str) -> float:
        text = record.get(name, "")
        return parse_offset(text) if text.isdigit() else self._timestamps.parse(text)


def _first(record: Record, names: Sequence[str], parse: Callable[[str], T]) -> T | None:
    name = next((name for name in names if name in record), None)
    if name and record[name].endswith("+"):
        raise BadInput(f"{shown(record[name])} is cut short; run sacct with -P")
    return parse(record[name]) if name else None


def _totals(record: Record) -> tuple[dict[str, int], int]:
    """And the number of nodes, which is 0 where the fields do not tell it."""
    totals = dict(_first(record, _TRES, _parse_tres) or {})
    nodes = totals.pop("node", 0) // UNIT or _first(record, _NODES, _parse_count) or 0
    nodes = nodes or _first(record, ("nodelist",), _count_hosts) or 0
    totals[CPU] = totals.get(CPU) or (_first(record, _CPUS, _parse_count) or 0) * UNIT
    if MEMORY not in totals and (asked := _first(record, ("reqmem",), _parse_size)):
        # Slurm before 21.08 says whether it is for each CPU or node. Later ones give the job's total.
        size, per = asked
        totals[MEMORY] = size * {"c": totals[CPU] // UNIT, "n": nodes or 1, "": 1}[per]
    if GPU not in totals:
        allocated, asked_for = (_first(record, (name,), _count_gpus) or 0 for name in ("allocgres", "reqgres"))
        totals[GPU] = (allocated or asked_for * (nodes or 1)) * UNIT
    return totals, nodes


@lru_cache(maxsize=4096)
def _parse_tres(text: str) -> Mapping[str, int]:
    totals: dict[str, int] = {}
    by_model = 0
    for entry in text.split(","):
        name, equals, value = entry.strip().partition("=")
        if not (name := name.lower()) or not equals:
            raise BadInput(f"expected resources such as cpu=4,mem=16G, got {shown(text)}")
        if name == "mem":
            totals[MEMORY] = _parse_size(value)[0]
        elif name.startswith("gres/gpu:"):
            by_model += _parse_count(value) * UNIT
        elif name in ("cpu", "node") or (name.startswith(("gres/", "license/")) and name not in _NOT_RESOURCES):
            name = {"cpu": CPU, "gres/gpu": GPU}.get(name, entry.partition("=")[0].rpartition("/")[2])
            if ":" not in name:
                totals[name] = _parse_count(value) * UNIT if name in (CPU, GPU, "node") else _parse_other(name, value)
    return {GPU: by_model} | totals if by_model else totals


def _parse_other(name: str, text: str) -> int:
    return parse_amount(name, text + "i" * text[-1:].isalpha())


def _parse_size(text: str) -> tuple[int, str]:
    if not (found := _SIZE.fullmatch(text)):
        raise BadInput(f"expected memory such as 16G, got {shown(text)}")
    power = "KMGTP".index(found[2].upper() or "M") + 1
    return parse_amount(MEMORY, f"{int(float(found[1]) * 1024**power)}B"), found[3].lower()


def _parse_count(text: str) -> int:
    """sacct writes 2,048 nodes as 2K."""
    return round(float(text[:-1]) * 1024) if re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?K", text) else parse_count(text)


def _parse_elapsed(text: str) -> float:
    """`[DD-[HH:]]MM:SS`, or seconds."""
    short = re.fullmatch(r"([0-9]+-)?([0-9]{1,2}:[0-9]{2}(?:\.[0-9]+)?)", text)
    return parse_seconds(f"{short[1] or ''}0:{short[2]:0>5}" if short else text)


def _parse_cpu_time(text: str) -> float:
    """It may be far longer than any duration."""
    days, _, rest = text.rpartition("-")
    return parse_offset(text) if text.isdigit() else parse_count(days or 0) * 86400 + _parse_elapsed(rest)


def _count_gpus(text: str) -> int:
    return sum(
        parse_count(count or 1)
        for count in re.findall(r"(?:^|,)(?:gres[/:])?gpu(?::[^,]*?)??(?::([0-9]+))?(?=[,(]|$)", text)
    )


def _count_hosts(text: str) -> int:
    """In a list such as `a[01-04,07],b2`."""
    hosts = 0
    for host in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text[:100_000]):
        count = 1
        for listed in re.findall(r"\[([^\]]*)\]", host)[:5]:
            ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", listed)
            count *= sum(abs(int(last or first) - int(first)) + 1 for first, last in ranges)
        hosts += count
    return hosts
