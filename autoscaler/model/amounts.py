"""Resource amounts as fixed-point integers, so that sums are exact."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal

from autoscaler.model import limits
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import NUMBER, parse_name, parse_number

UNIT = 10_000  # Ray's precision
CPU, GPU, MEMORY = "CPU", "GPU", "memory"
ACCELERATORS = frozenset({GPU, "TPU", "NPU", "HPU", "neuron_cores"})

_CANONICAL = {name.lower(): name for name in (CPU, GPU, MEMORY)}
_BYTES_IN = {"b": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_WITH_UNIT = re.compile(rf"({NUMBER})\s*([A-Za-z]{{1,3}})")
_LEAST_PLAUSIBLE_BYTES = 2**20


class Resources(dict[str, int]):
    """Amounts by resource name, as positive integers in units of 1/10,000. It is hashable, so never change one."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[type["Resources"], tuple[dict[str, int]]]:
        # The hash of a string differs between processes, so the cached one must not travel.
        return Resources, (dict(self),)

    @classmethod
    def parse(cls, written: object) -> "Resources":
        """Reads amounts as a user writes them, with units. CPU, GPU and memory are recognised in any letter case."""
        return cls((name, amount) for name, amount in parse_amounts(written).items() if amount)

    @classmethod
    def of(cls, reported: Mapping[str, float]) -> "Resources":
        """Converts an engine's or a cloud's own numbers, and keeps the names as they are."""
        return cls((name, max(1, int(Decimal(str(amount)) * UNIT))) for name, amount in reported.items() if amount > 0)

    @classmethod
    def total(cls, parts: Iterable[Mapping[str, int]]) -> "Resources":
        summed: dict[str, int] = {}
        for part in parts:
            for name, amount in part.items():
                summed[name] = summed.get(name, 0) + amount
        return cls(summed)

    def fits_in(self, room: Mapping[str, int]) -> bool:
        for name, amount in self.items():  # noqa: SIM110, as all() takes three times as long
            if amount > room.get(name, 0):
                return False
        return True

    def minus(self, used: Mapping[str, int]) -> "Resources":
        return Resources({name: left for name, amount in self.items() if (left := amount - used.get(name, 0)) > 0})

    def times(self, count: int) -> "Resources":
        return Resources({name: amount * count for name, amount in self.items() if count})

    def plain(self) -> dict[str, float]:
        """The amounts as ordinary numbers, with memory in bytes."""
        return {name: plain_amount(amount) for name, amount in sorted(self.items())}

    def __str__(self) -> str:
        return "{" + ", ".join(f"{name} {format_amount(name, amount)}" for name, amount in sorted(self.items())) + "}"


def plain_amount(amount: int) -> float:
    return amount / UNIT if amount % UNIT else amount // UNIT


def format_amount(name: str, amount: int) -> str:
    if name.lower().endswith(MEMORY):
        for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20)):
            if amount >= size * UNIT:
                return f"{round(amount / UNIT / size, 2):g}{unit}"
    return str(plain_amount(amount))


def canonical_name(name: str) -> str:
    return _CANONICAL.get(name.lower(), name)


def parse_amounts(written: object) -> dict[str, int]:
    """Like `Resources.parse`, but zeros stay: a declared `GPU: 0` overrides the hardware."""
    if written is None:
        return {}
    if not isinstance(written, Mapping):
        raise BadInput(f"expected resources such as {{CPU: 4, memory: 16GiB}}, got {shown(written)}")
    if len(written) > limits.MAX_RESOURCE_NAMES:
        raise BadInput(f"{len(written):,} resource names are over the limit of {limits.MAX_RESOURCE_NAMES}")
    amounts: dict[str, int] = {}
    for key, value in written.items():
        try:
            name = canonical_name(parse_name(key))
            if name in amounts:
                raise BadInput(f"{name} is given twice")
            amounts[name] = parse_amount(name, value)
        except BadInput as error:
            raise error.under(str(key)) from None
    return amounts


def parse_amount(name: str, value: object) -> int:
    """Demand and capacity are both rounded down, so an amount always fits the same amount written elsewhere."""
    expected = "bytes or a size such as 16GiB" if name == MEMORY else "a number"
    may_have_unit = isinstance(value, str) and len(value) < 80 and name not in (CPU, GPU)
    sized = _WITH_UNIT.fullmatch(str(value).strip()) if may_have_unit else None
    if sized and sized[2].lower() in _BYTES_IN:
        size = parse_number(sized[1], expected, limits.MAX_AMOUNT) * _BYTES_IN[sized[2].lower()]
        return int(parse_number(size, expected, limits.MAX_AMOUNT)) * UNIT
    number = parse_number(value, expected, limits.MAX_AMOUNT)
    if name == MEMORY:
        if 0 < number < _LEAST_PLAUSIBLE_BYTES:
            raise BadInput(f"without a unit, {number} means {number} bytes (did you mean {number}GiB or {number}MiB?)")
        return int(number) * UNIT
    if 0 < number * UNIT < 1:
        raise BadInput(f"{shown(value)} is below the smallest amount, {1 / UNIT}")
    return int(number * UNIT)
