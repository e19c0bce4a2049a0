"""First-fit packing, largest item first. Its time grows with the kinds of item, and not with their counts."""

import numpy as np

from autoscaler.planner.packing.bits import Array
from autoscaler.planner.packing.problem import PRICE_SLACK, Filling, Load
from autoscaler.planner.packing.table import Table, times_in

_ABOUT_EQUAL = 1.001


class _Shelves:
    """Groups of bins that are filled alike, and the room in each."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.loads: list[Load] = []
        self._room = np.zeros((table.size.shape[1], 16), np.int64)
        self._bins = np.zeros(16, np.intp)
        self._least = table.size.min(axis=0)
        self._full = 0  # so many of the first rows have room for no item

    def add(self, load: Load, room: Array) -> int:
        row = len(self.loads)
        if row == len(self._bins):
            self._room, self._bins = np.tile(self._room, 2), np.tile(self._bins, 2)
        self._room[:, row], self._bins[row] = room, load.bin
        self.loads.append(load)
        return row

    def with_room_for(self, item: int) -> list[int]:
        end = len(self.loads)
        while self._full < end and (self._room[:, self._full] < self._least).any():
            self._full += 1
        if self._full == end:
            return []
        bins, size = self._bins[self._full : end], self._table.size[item]
        fits = self._table.accepts[bins, item]
        for dimension in np.flatnonzero(size):
            fits &= self._room[dimension, self._full : end] >= size[dimension]
        rows = np.flatnonzero(fits)
        ordered: list[int] = (rows[np.argsort(bins[rows], kind="stable")] + self._full).tolist()
        return ordered

    def fill(self, row: int, item: int) -> None:
        table, load, room = self._table, self.loads[row], self._room[:, row].copy()
        left, size = int(table.left[item]), table.size[item]
        each = min([left, *(free // need for free, need in zip(room.tolist(), size.tolist(), strict=True) if need)])
        if not (each := table.most_on_devices(load.bin, load.filling, item, each)):
            return
        full = min(load.number, left // each)
        self.loads[row] = Load(load.bin, full, (*load.filling, (item, each)))
        self._room[:, row] -= size * each
        table.left[item] -= full * each
        if full < load.number:
            rest = self.add(Load(load.bin, load.number - full, load.filling), room)
            if table.left[item]:
                self.fill(rest, item)


def finish(table: Table, mixing: bool = False) -> Table:
    first_fit(table, mixing=mixing)
    downsize(table)
    return table


def first_fit(table: Table, may_buy: bool = True, mixing: bool = False) -> None:
    """Places what is left: beside what is placed, then in bins that are there, then in new ones.

    `mixing` counts on other items to fill whatever a bin has left, which suits very many kinds.
    """
    if not table.left.any():
        return
    shelves = _Shelves(table)
    for load in table.loads:
        shelves.add(load, table.capacity[load.bin] - _used(table, load.filling))
    for bin in np.flatnonzero(~table.is_new & (table.limit > 0)).tolist():
        shelves.add(Load(bin, int(table.limit[bin]), ()), table.capacity[bin])
    items = np.flatnonzero(table.left)
    if mixing:
        items = np.lexsort(np.array([-table.bulk(), [item.rank for item in table.problem.items]]))
    for item in items[table.left[items] > 0].tolist():
        for row in shelves.with_room_for(item):
            if not table.left[item]:
                break
            shelves.fill(row, item)
        while may_buy and table.left[item] and (new := _purchase(table, item, mixing)):
            table.spend(new.bin, new.number)
            shelves.fill(shelves.add(new, table.capacity[new.bin]), item)
    for load in table.loads:
        table.limit[load.bin] += 0 if table.is_new[load.bin] else load.number
    table.loads = [load for load in shelves.loads if load.filling]
    for load in table.loads:
        table.limit[load.bin] -= 0 if table.is_new[load.bin] else load.number


def downsize(table: Table) -> None:
    """Moves each filling of a new bin to the cheapest that holds it."""
    loads, table.loads = table.loads, []
    for load in loads:
        number = load.number
        if table.is_new[load.bin]:
            holds = table.is_new & (table.cost < table.cost[load.bin]) & (table.limit > 0)
            holds &= table.price <= table.price[load.bin] + PRICE_SLACK
            holds &= (table.capacity >= _used(table, load.filling)).all(axis=1)
            holds &= table.accepts[:, [item for item, _ in load.filling]].all(axis=1)
            cheaper = np.flatnonzero(holds)
            for bin in cheaper[np.argsort(table.cost[cheaper], kind="stable")].tolist():
                if number and table.fits_devices(bin, load.filling):
                    more = table.uses[bin] - table.uses[load.bin]
                    moved = int(min(number, table.limit[bin], *(table.caps_left[more > 0] // more[more > 0])))
                    table.spend(load.bin, -moved)
                    table.spend(bin, moved)
                    table.loads += [Load(bin, moved, load.filling)] if moved else []
                    number -= moved
        if number:
            table.loads.append(Load(load.bin, number, load.filling))


def _used(table: Table, filling: Filling) -> Array:
    used: Array = np.array([count for _, count in filling]) @ table.size[[item for item, _ in filling]]
    return used


def _purchase(table: Table, item: int, mixing: bool) -> Load | None:
    """The bin in which the item's part costs least. Of equals the largest, since later items may join it."""
    allowed, left = table.allowed(), int(table.left[item])
    bins = np.flatnonzero(table.is_new & table.accepts[:, item] & (allowed > 0))
    times = np.minimum(times_in(table.capacity[bins], table.size[item]), 2**40)
    bins, times = bins[times > 0], times[times > 0]
    while len(bins):
        share = (table.size[item] / np.maximum(table.capacity[bins], 1)).max(axis=1) if mixing else 1 / times
        rate = table.cost[bins] * share
        equals = np.flatnonzero(rate <= rate.min() * _ABOUT_EQUAL)
        best = equals[times[equals].argmax()]
        if left > table.new_left * times[best]:
            best = times.argmax()
        bin = int(bins[best])
        if each := table.most_on_devices(bin, (), item, min(left, int(times[best]))):
            return Load(bin, int(min(allowed[bin], left // each)), ())
        bins, times = np.delete(bins, best), np.delete(times, best)
    return None
