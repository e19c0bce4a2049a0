"""A trace's times: seconds, durations, clock readings or timestamps."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import NUMBER, parse_duration, parse_number

_LATEST_EPOCH_SECOND = 10**10
_CLOCK = re.compile(r"(?:([0-9]{1,4})(?:-| ?(?:d|days?),? ))?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]{1,9})?)")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?:[T ,]+(.*))?")
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})(?:[T ,]+(.*))?")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY, _YEAR = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?", r"(?P<year>[0-9]{4}|[0-9]{2})"
_WITH_MONTH_NAME = [
    re.compile(rf"(?i)(?:[a-z]{{3,9}},? )?{form}")
    for form in (
        rf"{_DAY}[ /-]{_MONTH}[ /-]{_YEAR}(?:(?: at |[ ,:]+)(?P<time>.*))?",
        rf"{_MONTH} +{_DAY},? {_YEAR}(?:(?: at |[ ,]+)(?P<time>.*))?",
        rf"{_MONTH} +{_DAY} (?P<time>[0-9:]+)(?: UTC| GMT)? {_YEAR}",  # as `date` prints it
    )
]
EPOCH_SECONDS = range(6 * 10**8, 4 * 10**9)  # 1989 to 2096
_SPREADSHEET_DAYS = 36526, 51136  # 2000 to 2040
_TIME = re.compile(
    r"(?i)([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?) ?([AP]M)? ?(Z|UTC|GMT|[+-][0-9:]{2,5})?(?: UTC)?"
)


def parse_seconds(text: str) -> float:
    """`90`, `5m`, `0:01:30` or `1-02:00:00`."""
    if text.isascii() and text.isdigit() and len(text) < 9:
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return parse_duration(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if re.fullmatch(r"[0-9]{1,4}:[0-5][0-9]", text):
        raise BadInput(f"{shown(text)} could be hours and minutes, or minutes and seconds; write {text}:00 or 0:{text}")
    return parse_duration(re.sub(r"^P(?:([0-9]+D)T?|T)", r"\1", text))  # as in PT1H30M


def is_timestamp(text: str) -> bool:
    return bool(_YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text) or _with_month_name(text))


def _with_month_name(text: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(text) for form in _WITH_MONTH_NAME)), None) if len(text) > 7 else None


def moment_parser(column: Sequence[str], unit: Decimal | None = None) -> Callable[[str], float]:
    """For a column of times. With no `unit`, numbers are seconds, unless they are the epoch's in a finer one."""
    if column and is_timestamp(column[0]):
        return Timestamps(column).parse
    if unit is None:
        first = next((text for text in column if text.strip("0.")), "").partition(".")[0]
        whole = int(first) if first.isascii() and first.isdigit() and len(first) < 30 else 0
        unit = next((Decimal(1) / 10**n for n in (3, 6, 9) if whole // 10**n in EPOCH_SECONDS), Decimal(1))
    if unit == 1:
        return parse_offset
    most = int(_LATEST_EPOCH_SECOND / unit)

    def parse(text: str) -> float:
        if not re.fullmatch(NUMBER, text):
            return parse_offset(text)
        return round(float(parse_number(text, "a time", most) * unit), 6)

    return parse


def spreadsheet_dates(column: Iterable[str]) -> Literal["likely", "possible"] | None:
    """Whether the numbers count days as a spreadsheet does, which as seconds would be the hours around noon."""
    numbers = set()
    for text in column:
        if (
            not re.fullmatch(r"[0-9]{5}(\.[0-9]*)?", text)
            or not _SPREADSHEET_DAYS[0] <= float(text) < _SPREADSHEET_DAYS[1]
        ):
            return None
        numbers.add(float(text))
    if any(number % 1 for number in numbers) and max(numbers) - min(numbers) < 1500:
        return "likely"
    return "possible" if len(numbers) > 1 else None


def parse_offset(text: str) -> float:
    """Seconds from any start, the epoch included."""
    if re.fullmatch(NUMBER, text):
        return float(parse_number(text, "seconds", _LATEST_EPOCH_SECOND))
    try:
        return parse_seconds(text)
    except BadInput:
        raise BadInput(
            f"expected seconds, or in every row a time like 2024-05-31 14:00:00, got {shown(text)}"
        ) from None


class Timestamps:
    """Reads one column. Whether 01/02/2024 has the day first is decided by the column's other dates."""

    def __init__(self, column: Iterable[str]) -> None:
        dates = {found.group(1, 2, 3, 4) for found in map(_YEAR_LAST.fullmatch, column) if found}
        self._day_first: bool | None = None
        if any(int(second) > 12 for _, _, second, _ in dates):
            self._day_first = False
        elif len(dates) == 1 or any(int(first) > 12 or mark == "." for first, mark, _, _ in dates):
            # Within a single day the order makes no difference.
            self._day_first = True

    def parse(self, text: str) -> float:
        """Seconds since the epoch. A time with no zone is taken as UTC. Earlier ones, which stand for none, are 0."""
        with suppress(ValueError, OverflowError):
            if len(text) == 19 and text[4] == text[7] == "-" and text[13] == text[16] == ":":  # by far the most usual
                return max(0.0, datetime.fromisoformat(text + "Z").timestamp())
            if parts := self._split(text):
                year, month, day, time = parts
                moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{_iso_time(time or '0:00')}")
                return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        if self._day_first is None and _YEAR_LAST.fullmatch(text):
            raise BadInput(f"{shown(text)} could have the day or the month first; write dates like 2024-05-31")
        raise BadInput(f"expected a time like 2024-05-31 14:00:00, got {shown(text)}")

    def _split(self, text: str) -> tuple[str, ...] | None:
        if found := _YEAR_FIRST.fullmatch(text):
            return found.groups("")
        if found := _with_month_name(text):
            year, month = found["year"], str(_MONTHS.index(found["month"].casefold()) + 1)
            return (year if len(year) == 4 else f"20{year}"), month, found["day"], found["time"] or ""
        found = _YEAR_LAST.fullmatch(text)
        if not found or self._day_first is None:
            return None
        first, _, second, year, time = found.groups("")
        month, day = (second, first) if self._day_first else (first, second)
        return (year if len(year) == 4 else f"20{year}"), month, day, time


def _iso_time(text: str) -> str:
    found = _TIME.fullmatch(text)
    if not found:
        raise ValueError(text)
    hour, rest, half, zone = found.groups("")
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    return f"{hours:02}{rest}{'' if zone.isalpha() else zone}"
