"""A table with a row for each job or pod."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import TypeVar

from autoscaler.config.table import Row, Table
from autoscaler.model import limits
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, parse_amount
from autoscaler.model.demand import Shape
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.labels import Selector
from autoscaler.model.values import NUMBER, parse_count, parse_duration, parse_name, parse_priority, plural
from autoscaler.sim.formats.columns import (
    DURATION,
    END,
    GPU_SHARE,
    IGNORE,
    MAY_BE_THE_LIMIT,
    NODES,
    PARTS,
    ROLES,
    SECONDS_IN,
    START,
    STATE,
    SUBMIT,
    TIMES,
    Column,
    likely_option,
)
from autoscaler.sim.formats.jobs import NEVER_RAN, NOT_ENDED, STEP, Jobs
from autoscaler.sim.moments import is_timestamp, moment_parser, parse_seconds, spreadsheet_dates
from autoscaler.sim.workload import Task, Workload

T = TypeVar("T")

_DESCRIPTIVE = re.compile(
    r"(?:(?:task|job|pod|user)[ _]?)?(?:id|name)?|.*[ _]id|#|index|row|notes?|comments?"
    r"|(?:queue|wait)(?:[ _]?time|_s)?|[cg]pu[ _]?(?:time|hours)|exit(?:[ _]?code|[ _]?status)?"
)
_LIST_OF_AMOUNTS = re.compile(r"[0-9][A-Za-z]{1,2},[0-9]")
_AMOUNT = re.compile(r"[-+]?[.,]?[0-9][0-9.,' ]{0,40}[A-Za-z]{0,3}")
_YES_OR_NO = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_NO_VALUE = ("", "-", "-1", "-1.0", "na", "n/a", "nan", "nat", "null", "none", "<none>", "unknown", "undefined", "\\n")
_SUM = re.compile(r"(?i)(?:grand |sub-?)?(?:totals?|sum|summe|gesamt|somme|suma|totale|totaal|average|mean)\b.{0,30}")
_STEP = re.compile(r"[0-9][0-9_+]*\.(?:batch|extern|interactive)")
_MOST_NAMED = 8


def missing_roles(columns: Collection[Column]) -> list[str]:
    roles = {column.role for column in columns}
    needed = {SUBMIT: {SUBMIT, START}, DURATION: {DURATION, END}}
    return [role for role, either in needed.items() if not roles & either]


def read_job_table(table: Table, columns: dict[int, Column], jobs: Jobs) -> Workload:
    table.rows = _rows_of_jobs(table, columns, jobs)
    if table.rows:
        reader = _Reader(table, _chosen(table, columns, jobs), jobs)
        for row in table.rows:
            reader.take(row)
    return jobs.workload("a table")


def _rows_of_jobs(table: Table, columns: dict[int, Column], jobs: Jobs) -> list[Row]:
    """Without sums and notes, and without the steps in a table that was made from Slurm's."""
    submit = min((column.role != SUBMIT, column.rank, at) for at, column in columns.items() if column.role in TIMES)[2]
    ids = [at for at, name in enumerate(table.header.cells) if re.fullmatch(r"(?i)(job.?)?id", name)]
    has_steps = bool(ids) and any(_STEP.fullmatch(row.cells[ids[0]]) for row in table.rows)
    rows = []
    for row in table.rows:
        has_time = row.cells[submit][:1].isdigit() or is_timestamp(row.cells[submit])
        filled = [cell for cell in row.cells if cell] if not has_time or row is table.rows[-1] else []
        if filled and _SUM.fullmatch(filled[0]) and (not has_time or filled[0].lower().startswith("total")):
            jobs.leave_out(row.line, "a sum")
        elif len(filled) == 1 and not has_time and not _AMOUNT.fullmatch(filled[0]):
            jobs.leave_out(row.line, "a note")
        elif has_steps and "." in row.cells[ids[0]]:
            jobs.leave_out(row.line, STEP)
        elif has_time or "".join(row.cells).strip("-=+: "):
            rows.append(row)
    return rows


def _chosen(table: Table, columns: dict[int, Column], jobs: Jobs) -> dict[str, tuple[int, Column]]:
    """The column for each role and resource."""
    chosen: dict[str, tuple[int, Column]] = {}
    names = [name or f"column {at + 1}" for at, name in enumerate(table.header.cells)]
    for at, column in sorted(columns.items(), key=lambda each: each[1].rank):
        is_guess = column.rank >= 0
        if column.role == IGNORE or (is_guess and column.role in ("priority", NODES) and _is_mostly_text(table, at)):
            continue
        if _may_be_the_limit(column) and any(each.role == END for each in columns.values()):
            continue
        first, taken = chosen.setdefault(column.role, (at, column))
        if first != at and taken.rank == column.rank and column.role != STATE:
            hint = f"choose one with --column {shown(f'{column.role}={names[first]}')}"
            raise table.error(table.header, f"there are two columns for {column.role}; {hint}")
        if not is_guess and column.role not in ROLES and jobs.declared:
            jobs.declared = {*jobs.declared, column.role}
    if DURATION in chosen and _may_be_the_limit(chosen[DURATION][1]):
        name = names[chosen[DURATION][0]]
        jobs.warnings.append(
            f"{table.path}: {name} is read as the time that a job ran, but is often the limit, which would make the "
            f"bill too high. If it is the time used, say so with --column {shown(f'duration={name}')}"
        )
    return _with_others(table, names, columns, chosen, jobs)


def _may_be_the_limit(column: Column) -> bool:
    return column.role == DURATION and column.rank == MAY_BE_THE_LIMIT


def _with_others(
    table: Table, names: Sequence[str], columns: Collection[int], chosen: dict[str, tuple[int, Column]], jobs: Jobs
) -> dict[str, tuple[int, Column]]:
    """Where no type has resources, the other columns of numbers are resources. Says what became of each column."""
    used = {at for at, _ in chosen.values()}
    others = [at for at in range(len(names)) if at not in used and any(row.cells[at] for row in table.rows)]
    numbers = [at for at in others if at not in columns and not _is_descriptive(table, at)]
    option = likely_option([names[at] for at in numbers], chosen)
    if not jobs.declared:
        chosen |= {names[at]: (at, Column(table.read(table.header, at, parse_name))) for at in numbers}
    elif numbers:
        jobs.warnings.append(
            f"{table.path}: no type has a resource called {_listed([names[at] for at in numbers], 'or')}, so it is "
            f"ignored. Is it one? Then add it to a type, or say what it holds, as with {option}"
        )
    if not 0 < sum(role not in ROLES or role == GPU_SHARE for role in chosen) <= limits.MAX_RESOURCE_NAMES:
        expected = f"expected 1 to {limits.MAX_RESOURCE_NAMES} columns of resources, such as CPU"
        option = likely_option([names[at] for at in numbers], ["count"])
        raise table.error(table.header, f"{expected}; name one, as with {option}")
    if renamed := [f"{role} is {names[at]}" for role, (at, _) in chosen.items() if names[at] != role]:
        jobs.notes.append(f"columns: {', '.join(renamed)}")
    for role, (at, _) in chosen.items():
        if role not in ROLES and (blank := sum(row.cells[at].lower() in _NO_VALUE for row in table.rows)):
            jobs.notes.append(f"{names[at]} has no value in {plural(blank, 'row')}, which counts as 0")
    if ignored := [names[at] for at in others if at not in numbers]:
        jobs.notes.append(f"columns ignored: {_listed(ignored, 'and')}")
    return chosen


def _listed(names: Sequence[str], conjunction: str) -> str:
    quoted = [*map(shown, names[:_MOST_NAMED]), *[f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)]
    return f"{', '.join(quoted[:-1])} {conjunction} {quoted[-1]}" if len(quoted) > 1 else quoted[0]


def _is_descriptive(table: Table, at: int) -> bool:
    return bool(_DESCRIPTIVE.fullmatch(table.header.cells[at].casefold())) or _is_mostly_text(table, at)


def _is_mostly_text(table: Table, at: int) -> bool:
    """A typing error among numbers is refused later, and does not make the column one to ignore."""
    cells = [cell for row in table.rows[:1000] if (cell := row.cells[at])]
    return 2 * sum(bool(_AMOUNT.fullmatch(cell)) and not is_timestamp(cell) for cell in cells) < len(cells)


class _Reader:
    def __init__(self, table: Table, chosen: dict[str, tuple[int, Column]], jobs: Jobs) -> None:
        self._table, self._jobs, self._at = table, jobs, {role: at for role, (at, _) in chosen.items()}
        self._resources = [each for role, each in chosen.items() if role not in ROLES or role == GPU_SHARE]
        # kubectl lists an amount for each of a pod's containers. A unit before a comma tells that from a decimal comma.
        with_commas = (cell for at, _ in self._resources for row in table.rows if "," in (cell := row.cells[at]))
        self._has_lists = any(map(_LIST_OF_AMOUNTS.search, with_commas))
        # In a table that was written for this program, a missing value is a mistake. Elsewhere it is usual.
        self._is_own = DURATION in chosen and table.header.cells[self._at[DURATION]].lower() == DURATION
        needed = [SUBMIT if SUBMIT in chosen else START, *([DURATION] if DURATION in chosen else [START, END])]
        self._parsers = {role: self._time_parser(*chosen[role]) for role in needed if role in chosen}
        if DURATION in chosen and not chosen[DURATION][1].unit:
            self._check_duration(chosen)
        self._shape_at = [at for at, _ in self._resources]
        self._shape_at += [self._at[role] for role in (NODES, "label_selector") if role in chosen]
        self._shapes: dict[tuple[str, ...], tuple[Shape, int] | None] = {}

    def take(self, row: Row) -> None:
        if isinstance(times := self._times(row), str):
            self._jobs.leave_out(row.line, times)
            return
        written = tuple(row.cells[at] for at in self._shape_at)
        if written not in self._shapes:
            self._shapes[written] = self._shape(row)
        if not (needs := self._shapes[written]):
            self._jobs.leave_out(row.line, "no amount of any resource")
            return
        priority = self._optional(row, "priority", parse_priority if self._is_own else _parse_any_priority, 0)
        movable = self._optional(row, "movable", _parse_yes_or_no, False)
        task = Task(*times, needs[0], priority, movable, row.line, needs[1])
        self._jobs.add(task, self._optional(row, "count", parse_count, 1))

    def _time_parser(self, at: int, column: Column) -> Callable[[str], float]:
        if column.role == DURATION:
            return partial(_parse_duration, SECONDS_IN.get(column.unit))
        table, name = self._table, self._table.header.cells[at]
        rows = [row for row in table.rows if row.cells[at].lower() not in _NO_VALUE]
        # Whatever `submit_s` holds, its name is only the one that this program asks for.
        is_stated = bool(column.unit) and (column.rank < 0 or column.unit != "s")
        if not is_stated and (span := spreadsheet_dates(table.read(row, at, str) for row in rows)):
            hint = f"say which with --column {shown(f'{column.role}={name}:days')}, or with :s"
            message = f"{name}: {shown(rows[0].cells[at])} could be seconds or a spreadsheet's date; {hint}"
            if span == "likely":
                raise table.error(rows[0], message)
            self._jobs.warnings.append(f"{table.error(rows[0], message)}. It is read as seconds")
        return moment_parser([row.cells[at] for row in rows], SECONDS_IN[column.unit] if is_stated else None)

    def _check_duration(self, chosen: dict[str, tuple[int, Column]]) -> None:
        """Bare numbers are taken as seconds, which the other times may show to be wrong."""
        table, at, doubt = self._table, self._at[DURATION], ""
        rows = [row for row in table.rows[:200] if re.fullmatch(r"[0-9.]+", row.cells[at])]
        if any(re.fullmatch("[0-9]{13,19}", row.cells[self._at[next(iter(self._parsers))]]) for row in rows):
            doubt = "the other times have a finer unit"
        if START in chosen and END in chosen:
            with suppress(BadInput):
                start, end = (self._time_parser(*chosen[role]) for role in (START, END))
                rows = [row for row in rows if all(row.cells[self._at[role]][:1].isdigit() for role in (START, END))]
                spans = sum(
                    table.read(row, self._at[END], end) - table.read(row, self._at[START], start) for row in rows
                )
                seconds = sum(table.read(row, at, parse_seconds) for row in rows)
                doubt = "" if spans <= 0 or 0.1 < seconds / spans < 10 else "that is far from `end` less `start`"
        if doubt:
            hint = f"give its unit with --column {shown(f'{DURATION}={table.header.cells[at]}:ms')}, or :min or :s"
            self._jobs.warnings.append(
                f"{table.path}: {table.header.cells[at]} is read as seconds, but {doubt}; {hint}"
            )

    def _time(self, row: Row, role: str) -> float | None:
        at = self._at.get(role) if role in self._parsers else None
        if at is None or (row.cells[at].lower() in _NO_VALUE and not (self._is_own and role in (SUBMIT, DURATION))):
            return None
        return self._table.read(row, at, self._parsers[role])

    def _times(self, row: Row) -> tuple[float, float] | str:
        """Its submission and duration, or why it has none."""
        submit, seconds = self._time(row, SUBMIT if SUBMIT in self._at else START), self._time(row, DURATION)
        state = row.cells[self._at[STATE]].lower() if STATE in self._at and not self._is_own else ""
        if submit is None and SUBMIT in self._at:
            return "no submit time"
        if seconds is None and DURATION in self._at:
            return NEVER_RAN if state in ("pending", "queued") else "no duration"
        if seconds is None:
            start, end = self._time(row, START) if START in self._at else submit, self._time(row, END)
            # Some tables have the epoch's first second in place of no time.
            if start is None or (submit and not start) or state in ("pending", "queued"):
                return NEVER_RAN
            if end is None or (start and not end):
                return NOT_ENDED
            if not 0 <= (seconds := round(end - start, 6)) <= limits.MAX_SECONDS:
                return "ends before it starts" if seconds < 0 else "lasts over ten years"
        if not seconds and state.startswith(("pend", "queued", "cancel")):
            return NEVER_RAN
        return NEVER_RAN if submit is None else (submit, seconds)

    def _shape(self, row: Row) -> tuple[Shape, int] | None:
        table, nodes = self._table, max(1, self._optional(row, NODES, parse_count, 1))
        totals = {
            column.resource: self._amount(row, at, column) * (nodes if column.per_node else 1)
            for at, column in self._resources
            if row.cells[at] and (self._is_own or row.cells[at].lower() not in _NO_VALUE)
        }
        if not totals:
            if self._is_own:
                raise table.error(row, "has no amount of any resource")
            return None
        if share := totals.pop(GPU_SHARE, 0):
            totals[GPU] = totals.get(GPU, UNIT) * share // UNIT if share <= UNIT else share
        selector = self._optional(row, "label_selector", _parse_selector, None)
        try:
            return self._jobs.shape(totals, nodes, selector), nodes
        except BadInput as error:
            raise table.error(row, str(error)) from None

    def _amount(self, row: Row, at: int, column: Column) -> int:
        parse = partial(_parse_amount, column, self._table.header.cells[at])
        parts = row.cells[at].split(",") if self._has_lists else [row.cells[at]]
        return sum(self._table.read(Row(row.line, (*row.cells[:at], part)), at, parse) for part in parts)

    def _optional(self, row: Row, role: str, parse: Callable[[str], T], default: T) -> T:
        at = self._at.get(role)
        if at is None or not row.cells[at] or (role == NODES and row.cells[at].lower() in _NO_VALUE):
            return default
        return self._table.read(row, at, parse)


def _parse_duration(unit: Decimal | None, text: str) -> float:
    if unit and unit != 1 and len(text) < 60 and re.fullmatch(NUMBER, text):
        return parse_duration(Decimal(text.replace("_", "")) * unit)
    return parse_seconds(text.removesuffix(" second(s)"))  # as LSF writes it


def _parse_amount(column: Column, name: str, text: str) -> int:
    role, unit = column.role, column.unit
    if role == CPU and text.endswith("m"):  # as Kubernetes writes thousandths
        text, unit = text[:-1], "m"
    text = text.removesuffix("%") if unit == "percent" else text
    if len(text) > 60 or not re.fullmatch(NUMBER, text):
        return parse_amount(role, text)
    if role != MEMORY:
        return parse_amount(role, Decimal(text.replace("_", "")) * PARTS[unit] if unit else text)
    try:
        return parse_amount(role, text + unit.removesuffix("ytes"))
    except BadInput as error:
        hint = f"; give the unit with --column {shown(f'memory={name}:GiB')}, or :MiB"
        raise BadInput(f"{error}{hint * (not unit)}") from None


def _parse_any_priority(text: str) -> int:
    """Some schedulers count theirs in billions."""
    number = float(text) if len(text) < 30 and re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", text) else 0
    return int(max(-limits.MAX_COUNT, min(limits.MAX_COUNT, number)))


def _parse_selector(text: str) -> Selector:
    pairs = [pair.partition("=") for pair in text.split()]
    if not all(equals for _, equals, _ in pairs):
        raise BadInput(f"expected pairs such as market=on-demand zone=in(a,b), got {shown(text)}")
    return Selector.parse({key: value for key, _, value in pairs})


def _parse_yes_or_no(text: str) -> bool:
    if text.lower() not in _YES_OR_NO:
        raise BadInput(f"expected true or false, got {shown(text)}")
    return _YES_OR_NO[text.lower()]
