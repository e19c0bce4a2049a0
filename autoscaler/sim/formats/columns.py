"""What the columns of a table of jobs or pods mean, going by their names, or by `--column`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

from autoscaler.config.table import folded
from autoscaler.model.amounts import ACCELERATORS, CPU, GPU, MEMORY, canonical_name
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_name

SUBMIT, DURATION, START, END, NODES, STATE, IGNORE = (
    "submit_s",
    "duration_s",
    "start",
    "end",
    "nodes",
    "state",
    "ignore",
)
TIMES = (SUBMIT, DURATION, START, END)
OPTIONS = ("count", "priority", "movable", "label_selector")
GPU_SHARE = "share of a GPU"  # beside a count of GPUs, how much of each
ROLES = (*TIMES, NODES, STATE, IGNORE, GPU_SHARE, *OPTIONS)
_RESOURCE = "the resource "  # before one that is called like a role

SECONDS_IN = {
    name: Decimal(seconds)
    for seconds, names in {
        "1e-9": "ns nanos nanoseconds",
        "1e-6": "us micros microseconds",
        "1e-3": "ms millis milliseconds",
        "1": "s sec secs second seconds",
        "60": "min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for name in names.split()
}
PARTS = {name: Decimal("0.001") for name in ("m", "milli", "millis", "millicores")} | {"percent": Decimal("0.01")}
_SIZE_UNIT = re.compile(r"([kmgt]i?b?|b)(?:ytes)?")
# Where a table has several names of one role, the earliest here is taken.
_NAMES = {
    SUBMIT: "submit submitted submission qsub arrival arrived arrive creation created create queued enqueued release"
    " qtime qdate",
    DURATION: "duration runtime run elapsed execution exec wallclock ruwallclock walltimeused"
    " resourcesusedwalltime remotewallclock",
    START: "start started starting begin scheduled",
    END: "end ended finish finished completion completed stop stopped terminated deletion deleted",
}
_RANKS = {name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split(), start=1)}
_TIME_WORDS = ("time", "timestamp", "date", "datetime", "at", "on", "ts", "utc", "epoch", "unix", "job", "task", "pod")
_RESOURCES = {
    **dict.fromkeys(("cpu", "cpus", "vcpu", "vcpus", "ncpu", "ncpus", "cores", "cpucores", "ncores"), CPU),
    **dict.fromkeys(("procs", "nprocs", "processors", "slots"), CPU),
    **dict.fromkeys(("gpu", "gpus", "ngpu", "ngpus", "nvidiacomgpu"), GPU),
    **dict.fromkeys(("memory", "mem", "ram"), MEMORY),
    **dict.fromkeys(("nodes", "nnodes", "nodect", "hosts", "nhosts"), NODES),
}
_BESIDE_NEXTFLOWS_REALTIME = {"task_id", "hash", "native_id", "%cpu", "peak_rss", "peak_vmem"}
_LIKELY_WORDS = {
    "count": {"worker", "workers", "inst", "instances", "replicas", "parallelism"},
    MEMORY: {"mem", "memory", "ram", "rss"},
    GPU: {"gpu", "gpus"},
    CPU: {"cpu", "cpus", "vcpu", "core", "cores", "threads"},
}
MAY_BE_THE_LIMIT = 100  # the rank of a wall time, which is often what was asked for and not what was used
_COUNT_WORDS = ("num", "n", "nb", "no", "number", "of", "count", "total", "resources", "size")
_QUALIFIERS = {  # with their ranks
    **dict.fromkeys(("alloc", "allocated"), 2),
    **dict.fromkeys(("req", "request", "requests", "requested", "required", "resource", "list"), 3),
    "used": 4,
}


@dataclass(frozen=True)
class Column:
    role: str  # one of ROLES, or a resource
    unit: str = ""
    rank: int = 0  # of two columns with one role, the lower is taken
    per_node: bool = False

    @property
    def resource(self) -> str:
        return self.role.removeprefix(_RESOURCE)


@dataclass(frozen=True)
class Mapped:
    """One `--column`."""

    name: str  # in the header, or a number from 1
    column: Column


def parse_mapping(written: str) -> Mapped:
    role, equals, name = (part.strip() for part in written.partition("="))
    if not (role and equals and name):
        raise BadInput(f"expected MEANING=COLUMN or MEANING=COLUMN:UNIT, such as memory=rss:MiB, got {shown(written)}")
    role = {"submit": SUBMIT, "duration": DURATION}.get(role.lower(), role)
    role = role.lower() if role.lower() in ROLES else canonical_name(parse_name(role))
    rest, colon, unit = name.rpartition(":")
    if colon and not _has_unit(role, unit.lower()):
        expected = (
            "s, ms, us, min, h or days" if role in TIMES else "MiB, GB or the like" if role == MEMORY else "milli"
        )
        raise BadInput(f"expected {expected} as the unit of {role}, got {shown(unit)}")
    usual = guess(name, ())
    if not colon:
        rest, unit = name, usual.unit if usual and usual.role == role else _unit_in(_words(name), role)
    return Mapped(rest, Column(role, unit.lower(), rank=-1))


def meanings(header: Sequence[str], mapped: Sequence[Mapped], declared: Collection[str]) -> dict[int, Column]:
    """By position, for the columns that are known. A `--column` that names none of them is left out."""
    found = {at: column for at, name in enumerate(header) if name and (column := guess(name, declared))}
    if "realtime" in header and _BESIDE_NEXTFLOWS_REALTIME & {*header}:
        # Its `duration` includes the wait in the queue.
        found[header.index("realtime")] = Column(DURATION)
    if any(each.column.role == GPU for each in mapped):
        found = {at: column for at, column in found.items() if column.role != GPU_SHARE}
    return found | {at: each.column for each in mapped if (at := position_of(each.name, header)) is not None}


def position_of(name: str, header: Sequence[str]) -> int | None:
    if name.isascii() and name.isdigit():
        return int(name) - 1 if len(name) < 9 and 0 < int(name) <= len(header) else None
    if name in header:
        return header.index(name)
    return next((at for at, cell in enumerate(header) if cell and folded(cell) == folded(name)), None)


def guess(name: str, declared: Collection[str]) -> Column | None:
    if name[:1].isdigit() and name not in declared:
        return None
    if name in declared:
        return Column(_RESOURCE + name if name in ROLES else name)
    if own := next((each for each in (*sorted(declared), *ACCELERATORS) if each.casefold() == name.casefold()), None):
        return Column(own)
    if option := next((each for each in OPTIONS if folded(each) == folded(name)), None):
        return Column(option)
    if folded(name) in ("state", "status", "jobstate", "jobstatus", "phase", "podphase"):
        return Column(STATE, rank=len(name))
    return _as_time(_words(name)) or _as_resource(_words(name))


def likely_option(names: Sequence[str], taken: Collection[str]) -> str:
    """A `--column` to offer, for the first of these columns whose name hints at a meaning that no column has."""
    for name in names:
        role = next((role for role, words in _LIKELY_WORDS.items() if words & {*_words(name)}), None)
        if role and role not in taken:
            return f"--column {shown(f'{role}={name}')}"
    return "--column MEANING=COLUMN"


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).replace("%", " percent").casefold()
    return [word for word in re.split(r"[\W_]+", spaced) if word not in ("", "in")]


def _has_unit(role: str, unit: str) -> bool:
    if role in TIMES:
        return unit in SECONDS_IN
    return bool(_SIZE_UNIT.fullmatch(unit)) if role == MEMORY else role not in ROLES and unit in PARTS


def _unit_in(words: Sequence[str], role: str) -> str:
    return words[-1] if len(words) > 1 and _has_unit(role, words[-1]) else ""


def _as_time(words: list[str]) -> Column | None:
    unit = _unit_in(words, SUBMIT)
    words = words[:-1] if unit else words
    rest = "".join(word for word in words if word not in _TIME_WORDS)
    if found := _RANKS.get(rest) or _RANKS.get(re.sub("time$|^time|date$|s$", "", rest)):
        # A bare `run` or `release` is more often a number or a name than a time.
        is_bare = not unit and words in (["run"], ["runs"], ["release"], ["execution"], ["exec"])
        return None if is_bare else Column(found[0], unit, 0 if unit == "s" and found[1] == 1 else found[1])
    if rest == "walltime" or (rest == "wall" and "time" in words):
        return Column(DURATION, unit, rank=MAY_BE_THE_LIMIT)
    return Column(SUBMIT, unit, rank=100) if words in (["time"], ["timestamp"]) else None


def _as_resource(words: list[str]) -> Column | None:
    per_node = any(pair in (["per", "node"], ["per", "pod"]) for pair in (words[-2:], words[-3:-1]))
    words = [word for word in words if not (per_node and word in ("per", "node", "pod"))]
    rank = max(_QUALIFIERS.get(word, 1) for word in words or [""])
    is_count = bool(set(words) & set(_COUNT_WORDS))
    words = [word for word in words if word not in (*_COUNT_WORDS, *_QUALIFIERS)]
    if words == ["node"] and is_count:
        return Column(NODES, rank=rank)
    if role := _RESOURCES.get("".join(words)):
        return Column(role, "", rank + 10 * per_node, per_node)
    for rest, unit in ((words[:-1], words[-1:]), (words[1:], words[:1]), (words[:-2], ["".join(words[-2:])])):
        if (role := _RESOURCES.get("".join(rest))) and _has_unit(role, unit[0]) and unit[0] != "percent":
            return Column(GPU_SHARE if role == GPU else role, unit[0], rank + 10 * per_node, per_node)
    return None
