"""Reads CSV as spreadsheets save it: any delimiter, title and empty rows, decimal commas, any letter case."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import TypeVar

from autoscaler.config.text import read_text
from autoscaler.model.errors import BadInput, shown

T = TypeVar("T")

MAX_COLUMNS = 1_000
_MAX_CELLS = 30_000_000
_LONGEST_NAME = 300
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


class NoHeader(BadInput):
    """The text may be no table at all."""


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
        marks = self._marks_in(column) or self._marks_anywhere
        if len(marks) == 1:
            return next(iter(marks))
        usual = "," if self.delimiter == ";" else "."
        if usual in digits and not marks:
            return usual
        whole, part = digits[:-4], digits[-3:]
        raise BadInput(f"{shown(text)} could be {whole}{part} or {whole}.{part}; write {whole}{part} or {digits}0")

    @cached_property
    def _marks_anywhere(self) -> set[str]:
        return set().union(*map(self._marks_in, range(len(self.header.cells))))

    def _marks_in(self, column: int) -> set[str]:
        if column not in self._marks:
            numbers = filter(None, map(_as_number, {row.cells[column] for row in self.rows}))
            readings = (_possible_marks(number[2]) for number in numbers)
            self._marks[column] = {marks[0] for marks in readings if len(marks) == 1}
        return self._marks[column]


def read_table(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] | None = None
) -> Table:
    return parse_table(read_text(path), path, required, optional)


def parse_table(
    text: str,
    path: Path,
    required: Mapping[str, Sequence[str]],
    optional: Mapping[str, Sequence[str]] | None = None,
    ranked: Collection[str] = (),
) -> Table:
    """Each known column is given with its other names. The header is the first row that has all the required ones.

    Two columns for one key are refused, unless the key is `ranked`: then the earlier of its names wins.
    """
    text, names = tidied(text), {**required, **(optional or {})}
    known = {folded(name): (key, rank) for key, others in names.items() for rank, name in enumerate((key, *others))}
    nearest: tuple[int, list[str]] = (1, list(required))
    for delimiter, header in possible_headers(text):
        found = sorted((*known[name], at) for at, name in enumerate(map(folded, header.cells)) if name in known)
        if missing := [key for key in required if all(key != each[0] for each in found)]:
            nearest = (header.line, missing) if len(missing) < len(nearest[1]) else nearest
            continue
        table = table_under(header, delimiter, text, path)
        for key, rank, position in found:
            first = table.columns.setdefault(key, position)
            if first != position and (key not in ranked or (key, rank, first) in found):
                raise table.error(header, f"there are two columns for {key}")
        return table
    if not text.strip():
        raise NoHeader(f"{path}: is empty; expected a table with the columns {' and '.join(required)}")
    raise NoHeader(f"{path}:{nearest[0]}: the header has no column {' or '.join(nearest[1])}")


def tidied(text: str) -> str:
    """Without the invisible characters and special spaces of text that was pasted."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return re.sub("[\u00a0\u2009\u202f]", " ", text).replace("\u2212", "-")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, one at a time, since a list of them would take several times the file's size."""
    number, counted_to = 1, 0
    for found in re.finditer(r"[^\n]+", text):
        number, counted_to = number + text.count("\n", counted_to, found.start()), found.end()
        if not found[0].isspace():
            yield number, found[0]


def possible_headers(text: str) -> Iterator[tuple[str, Row]]:
    """Each of the first lines, split by each delimiter. Spaces come last, as a title has them too."""
    filled = ((number, line) for number, line in numbered_lines(text) if line.strip(_DELIMITERS + " "))
    first = [(number, line[: csv.field_size_limit()]) for number, line in islice(filled, _MOST_TITLE_ROWS)]
    for delimiters in (_DELIMITERS, " "):
        for (number, line), delimiter in product(first, delimiters):
            if delimiter in line:
                # Each line stands alone here, so that a stray quote in a title swallows nothing.
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                # One more than the limit is enough to tell that it is over.
                yield delimiter, Row(number, tuple(cell.strip()[:_LONGEST_NAME] for cell in cells[: MAX_COLUMNS + 1]))


def check_width(header: Row, path: Path) -> None:
    if len(header.cells) > MAX_COLUMNS:
        raise BadInput(f"{path}:{header.line}: is over the limit of {MAX_COLUMNS:,} columns")


def check_size(text: str, path: Path, most_rows: int) -> None:
    """By counting lines, so that a file that is too large is refused before any of it is parsed."""
    if text.count("\n") > most_rows and next(islice(re.finditer(r"[^\n]+", text), most_rows + 1, None), None):
        raise BadInput(f"{path}: is over the limit of {most_rows:,} rows; take a part of it")


def table_under(header: Row, delimiter: str, text: str, path: Path) -> Table:
    width, table = len(header.cells), Table(path, delimiter, header, {}, [])
    check_width(header, path)
    check_size(text, path, _MAX_CELLS // width)
    for row in rows_under(header, delimiter, text, path):
        if row.cells == header.cells or (row.cells[0].startswith("#") and not row.cells[0][1:2].isalnum()):
            continue
        if any(row.cells[width:]):
            hint = "; a number with a comma in it needs quotes" if delimiter == "," else ""
            raise table.error(row, f"has {len(row.cells)} cells, and the header has {width}{hint}")
        table.rows.append(row if len(row.cells) == width else Row(row.line, (row.cells + ("",) * width)[:width]))
    return table


def rows_under(header: Row, delimiter: str, text: str, path: Path) -> Iterator[Row]:
    lines = islice((found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text)), header.line, None)
    # Spaces after a closing quote are harmless, and strict mode, which catches an open quote, would refuse them.
    padding = re.compile(rf'" +(?=[{delimiter}]|$)')
    unpadded = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            if any(trimmed := tuple(map(str.strip, cells))):
                yield Row(line, trimmed)
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}:{line}: a quote is not closed, or a cell is too long ({error})") from None


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _as_number(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(text) if len(text) < 80 else None


def _possible_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(digits)]
