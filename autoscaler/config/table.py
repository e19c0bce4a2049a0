"""A CSV file as spreadsheets save it: any delimiter, title and empty rows, decimal commas, any letter case."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

from autoscaler.config.text import read_text
from autoscaler.model import limits
from autoscaler.model.errors import BadInput, shown

T = TypeVar("T")

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 100
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060"))
# A number may have a currency before it and a unit after it.
_NUMBER = re.compile(
    r"((?:(?:US)?\$ ?)?[+-]?)([0-9.,][0-9.,' \u2019]*?)((?:[eE][+-]?[0-9]+)?(?: ?[A-Za-z$/][A-Za-z$/ ]*)?)"
)
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WITH_DECIMAL_MARK = {
    mark: re.compile(rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}' \u2019][0-9]{{3}})+)(?:[{mark}][0-9]*)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: tuple[str, ...]  # trimmed, one for each column


@dataclass
class Table:
    path: Path
    delimiter: str
    header: Row  # as written; a column with no name has ""
    columns: dict[str, int]  # the position of each known column that is there
    rows: list[Row]
    _marks: dict[int, set[str]] = field(default_factory=dict)

    def error(self, row: Row, message: str) -> BadInput:
        return BadInput(f"{self.path}:{row.line}: {message}")

    def read(self, row: Row, column: int, parse: Callable[[str], T]) -> T:
        """Parses a cell. A number reaches `parse` with a decimal point and no grouping, and keeps its unit."""
        try:
            return parse(self._plain_number(row.cells[column], column))
        except BadInput as error:
            raise self.error(row, f"{self.header.cells[column]}: {error}") from None

    def _plain_number(self, text: str, column: int) -> str:
        number = None if text.isdigit() else _as_number(text)
        if number is None:
            return text
        before, digits, after = number.groups()
        marks = _possible_marks(digits)
        if not marks:
            return text
        mark = self._decimal_mark(text, digits, column) if _EITHER_MARK.fullmatch(digits) else marks[0]
        return before + re.sub(rf"[^0-9{mark}]", "", digits).replace(",", ".") + after

    def _decimal_mark(self, text: str, digits: str, column: int) -> str:
        """1,234 reads either way, so the other numbers of its column decide, then the file's, then the delimiter."""
        marks = self._marks_in(column) or set().union(*map(self._marks_in, range(len(self.header.cells))))
        if len(marks) == 1:
            return next(iter(marks))
        usual = "," if self.delimiter == ";" else "."
        if usual in digits and not marks:
            return usual
        whole, part = digits[:-4], digits[-3:]
        raise BadInput(f"{shown(text)} could be {whole}{part} or {whole}.{part}; write {whole}{part} or {digits}0")

    def _marks_in(self, column: int) -> set[str]:
        if column not in self._marks:
            numbers = filter(None, map(_as_number, {row.cells[column] for row in self.rows}))
            readings = (_possible_marks(number[2]) for number in numbers)
            self._marks[column] = {marks[0] for marks in readings if len(marks) == 1}
        return self._marks[column]


def read_table(
    path: Path,
    required: Mapping[str, Collection[str]],
    optional: Mapping[str, Collection[str]] | None = None,
    most_bytes: int = limits.MAX_FILE_BYTES,
) -> Table:
    """Each known column is given with its other names. The header is the first row that has all the required ones."""
    return parse_table(read_text(path, most_bytes), path, required, optional)


def parse_table(
    text: str,
    path: Path,
    required: Mapping[str, Collection[str]],
    optional: Mapping[str, Collection[str]] | None = None,
) -> Table:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
        text = re.sub("[\u00a0\u2009\u202f]", " ", text).replace("\u2212", "-")
    known = {_folded(name): key for key, names in {**required, **(optional or {})}.items() for name in (key, *names)}
    delimiter, header = _find_header(text, path, required, known)
    table = Table(path, delimiter, header, {}, [])
    for position, name in enumerate(header.cells):
        if (key := known.get(_folded(name))) and table.columns.setdefault(key, position) != position:
            raise table.error(header, f"there are two columns for {key}")
    width = len(header.cells)
    for row in _rows(text, path, delimiter, header.line):
        if row.cells == header.cells or (row.cells[0].startswith("#") and not row.cells[0][1:2].isalnum()):
            continue
        if any(row.cells[width:]):
            hint = "; a number with a comma in it needs quotes" if delimiter == "," else ""
            raise table.error(row, f"has {len(row.cells)} cells, and the header has {width}{hint}")
        table.rows.append(row if len(row.cells) == width else Row(row.line, (row.cells + ("",) * width)[:width]))
    return table


def _find_header(text: str, path: Path, required: Collection[str], known: Mapping[str, str]) -> tuple[str, Row]:
    nearest: tuple[int, list[str]] = (1, list(required))
    lines = (
        (number, line) for number, line in enumerate(io.StringIO(text), start=1) if line.strip(_DELIMITERS + " \n")
    )
    for number, line in islice(lines, _MOST_TITLE_ROWS):
        for delimiter in _DELIMITERS:
            # Each line stands alone here, so that a stray quote in a title swallows nothing.
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            found = {known.get(_folded(cell)) for cell in cells}
            missing = [key for key in required if key not in found]
            if not missing:
                return delimiter, Row(number, tuple(map(str.strip, cells)))
            if len(missing) < len(nearest[1]):
                nearest = number, missing
    if not text.strip():
        raise BadInput(f"{path}: is empty; expected a table with the columns {' and '.join(required)}")
    raise BadInput(f"{path}:{nearest[0]}: the header has no column {' or '.join(nearest[1])}")


def _rows(text: str, path: Path, delimiter: str, header_line: int) -> Iterator[Row]:
    lines = islice(io.StringIO(text), header_line, None)
    # Spaces after a closing quote are harmless, and strict mode, which catches an open quote, would refuse them.
    padding = re.compile(rf'" +(?=[{delimiter}]|$)')
    tidied = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidied, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if any(trimmed := tuple(map(str.strip, cells))):
                yield Row(line, trimmed)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}:{line}: a quote is not closed, or a cell is too long ({error})") from None


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _as_number(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(text) if len(text) < 80 else None


def _possible_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(digits)]
