"""A trace's times: seconds, durations, clock readings or timestamps."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import NUMBER, parse_duration, parse_number

_LATEST_EPOCH_SECOND = 10**10
_CLOCK = re.compile(r"(?:([0-9]{1,4}) ?(?:d|days?),? )?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]{1,9})?)")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?:[T ,]+(.*))?")
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})(?:[T ,]+(.*))?")
_TIME = re.compile(r"(?i)([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?) ?([AP]M)? ?(Z|UTC|GMT|[+-][0-9:]{2,5})?")


def parse_seconds(text: str) -> float:
    """`90`, `5m` or `0:01:30`."""
    if text.isascii() and text.isdigit() and len(text) < 9:
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return parse_duration(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    return parse_duration(text)


def is_timestamp(text: str) -> bool:
    return bool(_YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text))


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
        """Seconds since the epoch. A time with no zone is taken as UTC."""
        with suppress(ValueError, OverflowError):
            if parts := self._split(text):
                year, month, day, time = parts
                moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{_iso_time(time or '0:00')}")
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if self._day_first is None and _YEAR_LAST.fullmatch(text):
            raise BadInput(f"{shown(text)} could have the day or the month first; write dates like 2024-05-31")
        raise BadInput(f"expected a time like 2024-05-31 14:00:00, as in the first row, got {shown(text)}")

    def _split(self, text: str) -> tuple[str, ...] | None:
        if found := _YEAR_FIRST.fullmatch(text):
            return found.groups("")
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
