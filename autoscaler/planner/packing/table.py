"""A packing problem as NumPy arrays, and the items that remain as bins are filled."""

import copy
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np

from autoscaler.model.amounts import UNIT
from autoscaler.planner.packing import bits, devices
from autoscaler.planner.packing.bits import Array
from autoscaler.planner.packing.problem import PRICE_SLACK, Filling, Load, Problem, score

_MOST_SHARE_MEASURES = 4
_FINEST_SHARE_MEASURE = 20
_LARGEST = 2**61


class Table:
    """Amounts stay integers, so whether something fits is exact."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        items, bins = problem.items, problem.bins
        pieces = {item.shares for item in items if item.shares}
        pieces |= {part for bin in bins for part in (bin.devices, bin.shares)} if pieces else set()
        self.by_device = any(map(devices.has_fraction, pieces))
        sizes, capacities = [item.size for item in items], [bin.capacity for bin in bins]
        if self.by_device:
            sizes, capacities = _with_share_measures(problem)
        size, capacity = np.array(sizes, np.int64), np.array(capacities, np.int64)
        step = np.maximum(np.gcd.reduce(size, axis=0), 1)
        self.size: Array = size // step  # by item and dimension
        self.capacity: Array = capacity // step  # by bin and dimension
        self.cost: Array = np.array([bin.cost for bin in bins])
        self.price: Array = np.array([bin.price or 0.0 for bin in bins])
        self.is_new: Array = np.array([bin.price is not None for bin in bins])
        width = len(bins) // 8 + 1
        masks = np.frombuffer(b"".join(item.bins.to_bytes(width, "little") for item in items), np.uint8)
        accepted = np.unpackbits(masks.reshape(len(items), width), axis=1, count=len(bins), bitorder="little")
        self.accepts: Array = accepted.T.astype(bool)  # by bin and item
        self.left: Array = np.array([item.number for item in items], np.int64)
        self.limit: Array = np.array([math.inf if bin.limit is None else bin.limit for bin in bins], float)
        self.new_left = math.inf if problem.max_new is None else float(problem.max_new)
        self.price_left = math.inf if problem.max_price is None else problem.max_price
        self.caps_left: Array = np.array(problem.caps, np.int64)
        self.uses: Array = np.zeros((len(bins), len(problem.caps)), np.int64)  # by bin and cap
        for row, bin in enumerate(bins if problem.caps else ()):
            for cap, amount in bin.uses:
                self.uses[row, cap] = amount
        self._users, self._used = np.nonzero(self.uses)
        self.loads: list[Load] = []
        self.contested_rank = 1

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.left, twin.limit, twin.loads = self.left.copy(), self.limit.copy(), list(self.loads)
        twin.caps_left = self.caps_left.copy()
        return twin

    @cached_property
    def useful(self) -> Array:
        """The bins that hold something, less those for which another, always to be had, does as well for no more."""
        takes = self.accepts & np.array([(self.size <= capacity).all(axis=1) for capacity in self.capacity])
        numbers = np.array([item.number for item in self.problem.items], float)
        # Room beyond all the items is of no use, unless it is further devices.
        capacity = self.capacity
        if not self.by_device:
            capacity = np.minimum(capacity, np.minimum(numbers @ self.size * 1.001, _LARGEST).astype(np.int64))
        limits = np.array([math.inf if bin.limit is None else bin.limit for bin in self.problem.bins])
        kept = takes.any(axis=1) & (limits > 0)
        for bin in np.argsort(self.cost, kind="stable").tolist():
            if kept[bin] and self.is_new[bin] and limits[bin] >= numbers.sum():
                rivals = np.flatnonzero(
                    kept & self.is_new & (self.cost >= self.cost[bin]) & (self.price >= self.price[bin])
                )
                rivals = rivals[(capacity[rivals] <= capacity[bin]).all(axis=1) & (rivals != bin)]
                rivals = rivals[(self.uses[rivals] >= self.uses[bin]).all(axis=1)]
                kept[rivals[(takes[rivals] <= takes[bin]).all(axis=1)]] = False
        return np.flatnonzero(kept)

    def allowed(self) -> Array:
        """How many more of each bin the limits allow."""
        shared: Array | float = self.new_left
        if self.price_left < math.inf:
            affordable = np.floor(max(0.0, self.price_left + PRICE_SLACK) / np.maximum(self.price, 1e-30))
            shared = np.minimum(shared, np.where(self.price > 0, affordable, math.inf))
        allowed = np.where(self.is_new, np.minimum(self.limit, shared), self.limit)
        if len(self._users):
            np.minimum.at(allowed, self._users, self.caps_left[self._used] // self.uses[self._users, self._used])
        return allowed

    def bulk(self) -> Array:
        """Of each item, as parts of the largest bin."""
        bulk: Array = (self.size / np.maximum(self.capacity.max(axis=0), 1)).sum(axis=1)
        return bulk

    def first_short_rank(self) -> int | None:
        return min((self.problem.items[item].rank for item in np.flatnonzero(self.left)), default=None)

    def spend(self, bin: int, number: int) -> None:
        self.limit[bin] -= number
        if self.is_new[bin]:
            self.new_left -= number
            self.price_left -= float(self.price[bin]) * number
            if len(self._users):
                self.caps_left -= self.uses[bin] * number

    def take(self, bin: int, counts: Array, number: int) -> None:
        """Fills up to `number` bins with up to `counts` each, as far as the items and the limits go."""
        number = int(min(number, self.allowed()[bin]))
        while number and (counts := np.minimum(counts, self.left)).any():
            held = np.flatnonzero(counts)
            alike = min(number, int((self.left[held] // counts[held]).min()))
            self.loads.append(Load(bin, alike, filling_of(counts)))
            self.left -= counts * alike
            self.spend(bin, alike)
            number -= alike

    def counts_of(self, loads: Iterable[Load]) -> Array:
        loads = list(loads)
        counts = np.zeros((len(loads), len(self.left)), np.int64)
        for row, load in enumerate(loads):
            for item, count in load.filling:
                counts[row, item] += count
        return counts

    def holders(self, counts: Array, bins: Array) -> Array:
        """By filling and by each of `bins`: whether it fits, devices aside."""
        used = counts @ self.size
        fits = bits.disjoint(counts > 0, ~self.accepts[bins])
        for dimension in range(used.shape[1]):
            fits &= used[:, dimension, None] <= self.capacity[bins, dimension]
        return fits

    def fits_devices(self, bin: int, filling: Filling) -> bool:
        if not self.by_device:
            return True
        return devices.fit(self._shares(bin, filling), self.problem.bins[bin].devices)

    def most_on_devices(self, bin: int, filling: Filling, item: int, wanted: int) -> int:
        each = self.problem.items[item].shares
        if not (self.by_device and each and wanted):
            return wanted
        return devices.most_beside(self._shares(bin, filling), each, self.problem.bins[bin].devices, wanted)

    def _shares(self, bin: int, filling: Filling) -> devices.Pieces:
        items = self.problem.items
        return devices.merged([(self.problem.bins[bin].shares, 1), *((items[i].shares, n) for i, n in filling)])


def best_of(*tables: Table) -> Table:
    return min(tables, key=lambda table: score(table.problem, table.loads))


def filling_of(counts: Array) -> Filling:
    return tuple((item, count) for item, count in enumerate(counts.tolist()) if count)


def times_in(room: Array, size: Array) -> Array:
    """How often each size fits in each room; the last axis is the dimension."""
    times: Array = np.where(size > 0, room // np.maximum(size, 1), _LARGEST).min(axis=-1)
    return times


def _with_share_measures(problem: Problem) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """Further dimensions that rule out most of the fillings whose shares cannot be arranged."""
    per_device = {UNIT // share for item in problem.items for share, _ in item.shares if share < UNIT}
    measures = sorted(parts for parts in per_device if parts <= _FINEST_SHARE_MEASURE)[:_MOST_SHARE_MEASURES]
    if any(devices.has_fraction(bin.devices) for bin in problem.bins):
        measures.append(0)

    def weights(free: devices.Pieces, taken: devices.Pieces = ()) -> list[int]:
        return [max(0, devices.weight(free, parts) - devices.weight(taken, parts)) for parts in measures]

    return (
        [(*item.size, *weights(item.shares)) for item in problem.items],
        [(*bin.capacity, *weights(bin.devices, bin.shares)) for bin in problem.bins],
    )
