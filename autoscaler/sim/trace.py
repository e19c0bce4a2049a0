"""Reads a trace: a CSV table of tasks, or a recording."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from autoscaler.config.table import Row, Table, parse_table
from autoscaler.config.text import read_text
from autoscaler.model import limits
from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources, parse_amount
from autoscaler.model.demand import Shape
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import NUMBER, parse_count, parse_name, parse_priority
from autoscaler.sim.moments import Timestamps, is_timestamp, parse_offset, parse_seconds
from autoscaler.sim.recording import is_recording, parse_recording
from autoscaler.sim.workload import LONGEST_LEAD, MAX_TASKS, Task, Workload

T = TypeVar("T")

MAX_TRACE_BYTES = 256 * 2**20
_REQUIRED = {
    "submit_s": ("submit", "submitted", "submit_time", "submitted_at", "submit_seconds"),
    "duration_s": ("duration", "duration_seconds"),
}
_OPTIONAL = ("count", "priority", "movable")
_OTHER_NAMES = {
    **dict.fromkeys(("cpu", "cpus", "vcpu", "vcpus", "num_cpus", "cores"), CPU),
    **dict.fromkeys(("gpu", "gpus", "num_gpus"), GPU),
    **dict.fromkeys(("memory", "mem", "ram"), MEMORY),
}
_MEMORY_IN_UNIT = re.compile(r"(?:memory|mem|ram)[ _(\[]+([kmgt]i?b?|b)(?:ytes)?[)\]]?")
_DESCRIPTIVE = re.compile(r"(?:(?:task|job|pod|user)[ _]?)?(?:id|name)?|#|index|row|notes?|comments?")
_AMOUNT = re.compile(r"[-+]?[.,]?[0-9][0-9.,' ]{0,40}[A-Za-z]{0,3}")
_YES_OR_NO = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)


@dataclass(frozen=True)
class _ResourceColumn:
    position: int
    name: str
    unit: str = ""

    def parse(self, text: str) -> int:
        return parse_amount(self.name, text + self.unit if re.fullmatch(NUMBER, text) else text)


def read_trace(path: Path, resource_names: Collection[str] = ()) -> Workload:
    """A column is matched to one of `resource_names` in any letter case."""
    text = read_text(path, MAX_TRACE_BYTES)
    if is_recording(text):
        return parse_recording(text, path)
    optional = {key: () for key in _OPTIONAL if key not in resource_names}
    table = parse_table(text, path, _REQUIRED, optional)
    if len(table.rows) > MAX_TASKS:
        raise BadInput(f"{path}: is over the limit of {MAX_TASKS:,} tasks")
    columns, ignored = _resource_columns(table, resource_names)
    tasks = _tasks(table, columns)
    warnings = [f"{path}: column {name} is not a resource, and is ignored" for name in ignored]
    workload = Workload(tasks, warnings=tuple(warnings if tasks else [f"{path}: has no tasks"]))
    return workload.counted_from(tasks[0].submit_s) if tasks and tasks[0].submit_s > LONGEST_LEAD else workload


def _resource_columns(table: Table, known: Collection[str]) -> tuple[list[_ResourceColumn], list[str]]:
    by_folded = _OTHER_NAMES | {name.casefold(): name for name in sorted(known)}
    columns: dict[str, _ResourceColumn] = {}
    ignored = []
    for position, written in enumerate(table.header.cells):
        if position in table.columns.values():
            continue
        folded, cells = written.casefold(), [cell for row in table.rows if (cell := row.cells[position])]
        if written in known or folded in by_folded:
            column = _ResourceColumn(position, written if written in known else by_folded[folded])
        elif sized := _MEMORY_IN_UNIT.fullmatch(folded):
            column = _ResourceColumn(position, MEMORY, sized[1])
        elif _DESCRIPTIVE.fullmatch(folded) or _is_mostly_text(cells):
            if cells:
                ignored.append(shown(written) if written else f"{position + 1}, which has no name,")
            continue
        else:
            column = _ResourceColumn(position, table.read(table.header, position, parse_name))
        if columns.setdefault(column.name, column) is not column:
            raise table.error(table.header, f"there are two columns for {column.name}")
    if not 0 < len(columns) <= limits.MAX_RESOURCE_NAMES:
        raise table.error(table.header, f"expected 1 to {limits.MAX_RESOURCE_NAMES} columns of resources, such as CPU")
    return list(columns.values()), ignored


def _is_mostly_text(cells: list[str]) -> bool:
    """A typing error among numbers is refused later, and does not make the column one to ignore."""
    return 2 * sum(bool(_AMOUNT.fullmatch(cell)) and not is_timestamp(cell) for cell in cells) < len(cells)


def _tasks(table: Table, columns: list[_ResourceColumn]) -> tuple[Task, ...]:
    submit = table.columns["submit_s"]
    parse_submit: Callable[[str], float] = parse_offset
    if table.rows and is_timestamp(table.rows[0].cells[submit]):
        parse_submit = Timestamps(row.cells[submit] for row in table.rows).parse
    shapes: dict[tuple[str, ...], Shape] = {}
    tasks: list[Task] = []
    for row in table.rows:
        submit_s = table.read(row, submit, parse_submit)
        duration_s = table.read(row, table.columns["duration_s"], parse_seconds)
        written = tuple(row.cells[column.position] for column in columns)
        if written not in shapes:
            shapes[written] = _shape(table, row, columns)
        priority = _optional(table, row, "priority", parse_priority, 0)
        movable = _optional(table, row, "movable", _parse_yes_or_no, False)
        count = _optional(table, row, "count", parse_count, 1)
        if len(tasks) + count > MAX_TASKS:
            raise table.error(row, f"is over the limit of {MAX_TASKS:,} tasks")
        tasks += [Task(submit_s, duration_s, shapes[written], priority, movable, row.line)] * count
    # Ties are broken by content, so that the order of the rows changes nothing.
    ranks = {shape: sorted(shape.resources.items()) for shape in shapes.values()}
    tasks.sort(key=lambda task: (task.submit_s, ranks[task.shape], task.duration_s, task.priority, task.movable))
    return tuple(tasks)


def _shape(table: Table, row: Row, columns: list[_ResourceColumn]) -> Shape:
    amounts = {each.name: table.read(row, each.position, each.parse) for each in columns if row.cells[each.position]}
    if not amounts:
        raise table.error(row, "has no amount of any resource")
    return Shape(Resources((name, amount) for name, amount in amounts.items() if amount))


def _optional(table: Table, row: Row, key: str, parse: Callable[[str], T], default: T) -> T:
    position = table.columns.get(key)
    return default if position is None or not row.cells[position] else table.read(row, position, parse)


def _parse_yes_or_no(text: str) -> bool:
    if text.lower() not in _YES_OR_NO:
        raise BadInput(f"expected true or false, got {shown(text)}")
    return _YES_OR_NO[text.lower()]
