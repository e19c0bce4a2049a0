"""Parses and formats numbers, durations, prices and names."""

import re
from decimal import Decimal
from numbers import Real

from autoscaler.model import limits
from autoscaler.model.errors import BadInput, shown

NUMBER = r"[+-]?(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
_LONGEST_NUMBER = 64
_SECONDS_IN = {
    name: Decimal(seconds)
    for seconds, names in {
        "0.001": "ms",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for name in names.split()
}
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]+)\s*")


def parse_number(value: object, expected: str, most: int, least: int = 0) -> Decimal:
    """The number exactly as it was written: 0.1 is one tenth, not the float nearest to it."""
    is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
    too_long = isinstance(value, int) and abs(value) > 10**_LONGEST_NUMBER
    text = str(value).strip() if (is_number and not too_long) or isinstance(value, str) else ""
    if len(text) > _LONGEST_NUMBER or not re.fullmatch(NUMBER, text):
        raise BadInput(f"expected {expected}, got {shown(value)}")
    number = Decimal(text.replace("_", ""))
    if number < least:
        raise BadInput(f"expected {expected}, not below {least:,}, got {shown(value)}")
    if number > most:
        raise BadInput(f"{shown(value)} is over the limit of {most:,}")
    return number


def parse_count(value: object, least: int = 0) -> int:
    number = parse_number(value, "a whole number", limits.MAX_COUNT, least)
    if number != number.to_integral_value():
        raise BadInput(f"expected a whole number, got {shown(value)}")
    return int(number)


def parse_priority(value: object) -> int:
    return parse_count(value, least=-limits.MAX_COUNT)


def parse_price(value: object) -> float:
    if isinstance(value, str) and len(value) <= _LONGEST_NUMBER:
        value = re.sub(r"(?i)^(?:us)?\$\s*|\s*(?:\$|usd)?\s*(?:/\s*(?:h|hr|hour))?$", "", value.strip())
    return float(parse_number(value, "dollars an hour, such as 0.20", limits.MAX_PRICE))


def parse_duration(value: object) -> float:
    """Seconds, from `90`, `90s`, `5m` or `1h30m`."""
    text = value.strip().lower() if isinstance(value, str) and len(value) <= _LONGEST_NUMBER else ""
    parts = _DURATION_PART.findall(text)
    if parts and not _DURATION_PART.sub("", text) and all(unit in _SECONDS_IN for _, unit in parts):
        value = sum(Decimal(number) * _SECONDS_IN[unit] for number, unit in parts)
    return float(parse_number(value, "a duration such as 90, 90s, 5m or 1h", limits.MAX_SECONDS))


def parse_positive_duration(value: object) -> float:
    seconds = parse_duration(value)
    if not seconds:
        raise BadInput("expected a duration above zero")
    return seconds


def parse_name(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise BadInput(f"expected a name, got {shown(value)}")
    name = str(value).strip()
    if len(name) > limits.MAX_NAME_LENGTH:
        raise BadInput(f"{shown(name)} is over the limit of {limits.MAX_NAME_LENGTH} characters")
    if not name.isprintable():
        raise BadInput(f"{shown(name)} has a control or invisible character")
    return name


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1 if seconds < 10 else 0):g}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest}s" if rest else f"{minutes}m"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m" if minutes else f"{hours}h"


def format_price(dollars_an_hour: float) -> str:
    text = f"{dollars_an_hour:,.2f}"
    if dollars_an_hour < 1:
        text = f"{dollars_an_hour:.4f}".removesuffix("0").removesuffix("0")
    return f"${text}/h"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def format_bytes(size: float) -> str:
    unit = next((power for power in (3, 2, 1) if size >= 1000**power), 0)
    return f"{size / 1000**unit:,.{int(unit > 0)}f} {('bytes', 'kB', 'MB', 'GB')[unit]}"
