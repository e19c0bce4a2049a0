"""Defines bin packing with priced bins in several dimensions. A filling is one way to fill one bin."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autoscaler.planner.packing.devices import Pieces

PRICE_SLACK = 1e-9  # sums of prices are floats

Filling = tuple[tuple[int, int], ...]  # (item, how many)


class Item(NamedTuple):
    size: tuple[int, ...]
    number: int
    bins: int  # a bit for each bin that may hold it
    rank: int = 0  # where not everything fits, a lower rank is served first
    shares: Pieces = ()


class Bin(NamedTuple):
    capacity: tuple[int, ...]
    cost: float  # what is minimised: the price, nudged to break ties
    limit: int | None = None
    price: float | None = None  # None for a bin that is there already, and counts toward no shared limit
    devices: Pieces = ()
    shares: Pieces = ()  # that are on the devices already
    uses: tuple[tuple[int, int], ...] = ()  # (one of the problem's caps, how much of it each such bin takes)


class Problem(NamedTuple):
    items: tuple[Item, ...]  # hardest to place first
    bins: tuple[Bin, ...]  # of equals, the earlier is taken
    max_new: int | None = None
    max_price: float | None = None
    caps: tuple[int, ...] = ()


class Load(NamedTuple):
    bin: int
    number: int
    filling: Filling  # of each one


class Packing(NamedTuple):
    loads: tuple[Load, ...]
    bound: float = 0.0  # no new bins for the same items have a lower price


def unserved(problem: Problem, loads: Iterable[Load]) -> list[int]:
    left = [item.number for item in problem.items]
    for load in loads:
        for item, count in load.filling:
            left[item] -= count * load.number
    return left


def price_of(problem: Problem, loads: Iterable[Load]) -> float:
    return sum((problem.bins[load.bin].price or 0.0) * load.number for load in loads)


def exceeded_caps(problem: Problem, loads: Iterable[Load]) -> set[int]:
    left = list(problem.caps)
    for load in loads:
        for cap, amount in problem.bins[load.bin].uses:
            left[cap] -= amount * load.number
    return {cap for cap, rest in enumerate(left) if rest < 0}


def with_only(problem: Problem, caps: Sequence[int]) -> Problem:
    place = {cap: at for at, cap in enumerate(caps)}
    bins = (bin._replace(uses=tuple((place[cap], n) for cap, n in bin.uses if cap in place)) for bin in problem.bins)
    return problem._replace(bins=tuple(bins), caps=tuple(problem.caps[cap] for cap in caps))


def score(problem: Problem, loads: list[Load]) -> tuple[list[int], float]:
    """Lower is better: what is left over, rank by rank, and then the cost."""
    short = [0] * (max(item.rank for item in problem.items) + 1)
    for item, left in zip(problem.items, unserved(problem, loads), strict=True):
        short[item.rank] += left
    return short, sum(problem.bins[load.bin].cost * load.number for load in loads)
