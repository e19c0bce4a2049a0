"""Reads a trace, and tells its format by its contents."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from autoscaler.config.table import Row, check_size, check_width, possible_headers, table_under, tidied
from autoscaler.config.text import read_text
from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.sim.formats import grid_engine, sacct, swf
from autoscaler.sim.formats.columns import DURATION, SUBMIT, TIMES, Mapped, meanings, position_of
from autoscaler.sim.formats.job_table import missing_roles, read_job_table
from autoscaler.sim.formats.jobs import Jobs
from autoscaler.sim.recording import is_recording, parse_recording
from autoscaler.sim.workload import MAX_TASKS, Workload

MAX_TRACE_BYTES = 256 * 2**20
_NEAR_MISSES = {
    r'\s*(\[\s*)?\{\s*"': f"is JSON; expected a table. For Slurm, run `{sacct.COMMAND}`",
    r"={20,}\nqname": "is the output of qacct; give the file that it reads, $SGE_ROOT/$SGE_CELL/common/accounting",
    r"[0-9/]{10} [0-9:]{8};[A-Z];": "is an accounting log of PBS, which is not read; make a table of its jobs",
    r"JobId=[0-9]+ ": f"is Slurm's log of completed jobs, which is not read; run `{sacct.COMMAND}`",
}


def read_trace(path: Path, resource_names: Collection[str] = (), mapped: Sequence[Mapped] = ()) -> Workload:
    """`resource_names` are those that the types have. With none, any column of numbers is a resource."""
    # A log has the names of jobs in whatever encodings their owners used.
    text = read_text(path, MAX_TRACE_BYTES, otherwise="latin-1")
    if is_recording(text):
        return parse_recording(text, path)
    check_size(text, path, MAX_TASKS)
    jobs = Jobs(path, resource_names)
    if not mapped and grid_engine.is_accounting_file(text):
        return grid_engine.read_accounting_file(text, jobs)
    if not mapped and swf.is_swf(text):
        return swf.read_swf(text, jobs)
    for start, message in _NEAR_MISSES.items():
        if re.match(start, text):
            raise BadInput(f"{path}: {message}")
    return _read_with_header(text, jobs, mapped)


def _read_with_header(written: str, jobs: Jobs, mapped: Sequence[Mapped]) -> Workload:
    text, path = tidied(written), jobs.path
    nearest: tuple[list[str], Row] | None = None
    for delimiter, header in possible_headers(text):
        if delimiter != " ":
            check_width(header, path)
        positions = [position_of(each.name, header.cells) for each in mapped]
        if sacct.is_sacct(header) and all(each.column.role == SUBMIT for each in mapped) and None not in positions:
            submit = next((header.cells[at] for at in positions if at is not None), "")
            return sacct.read_sacct(written if delimiter == " " else text, header, delimiter, jobs, submit)
        columns = meanings(header.cells, mapped, jobs.declared)
        missing = [shown(each.name) for each, at in zip(mapped, positions, strict=True) if at is None]
        if missing := missing or missing_roles(columns.values()):
            if nearest is None or (len(missing), -len(header.cells)) < (len(nearest[0]), -len(nearest[1].cells)):
                nearest = missing, header
            continue
        # Where the columns are given by number, the first row may be a job.
        is_job = any(header.cells[at][:1].isdigit() for at, each in columns.items() if each.role in TIMES)
        if is_job and mapped and all(each.name.isdigit() for each in mapped):
            header = Row(header.line - 1, tuple(f"column {at + 1}" for at in range(len(header.cells))))
            columns = meanings(header.cells, mapped, ())
        return read_job_table(table_under(header, delimiter, text, path), columns, jobs)
    raise BadInput(_why_not_read(text, path, nearest, mapped))


def _why_not_read(text: str, path: Path, nearest: tuple[list[str], Row] | None, mapped: Sequence[Mapped]) -> str:
    if not nearest:
        what = "has no columns" if text.strip() else "is empty"
        return f"{path}: {what}; expected a table with the columns {SUBMIT} and {DURATION}"
    missing, header = nearest
    if not mapped and 2 * sum(cell[:1].isdigit() for cell in header.cells) > len(header.cells):
        hint = "add a header, or give each column's number, as with --column submit=2"
        return f"{path}:{header.line}: has a job where the header should be; {hint}"
    if unknown := [each.name for each in mapped if shown(each.name) in missing]:
        hint = did_you_mean(unknown[0], header.cells)
    else:
        hint = f"; say which holds it with --column {missing[0]}=NAME, or with its number in place of a name"
    return f"{path}:{header.line}: the header has no column {' or '.join(missing)}{hint}"
