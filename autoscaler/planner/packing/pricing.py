"""Column generation's pricing step: finds ways to fill a bin that are worth more than the bin costs."""

import numpy as np

from autoscaler.planner.packing import bits
from autoscaler.planner.packing.bits import Array
from autoscaler.planner.packing.master import Columns, Relaxation
from autoscaler.planner.packing.table import Table, filling_of, times_in

_MOST_STARTS = 150  # of greedy passes in one round
_MOST_STEPS = 40
_MOST_ANCHORS = 200
_TRUST = 0.9  # in the values so far, against the latest
_MOST_PAIRS = 3_000
_MOST_REMOVALS = 900
_MOST_NEW = 150
_WORTH_ADDING = 1e-7


class Pricer:
    def __init__(self, table: Table, guide: Array | None) -> None:
        """`guide` is a guess at the items' final values. Those of an unfinished mix swing far to both sides of them."""
        self._table, self._guide, self._trust = table, guide, _TRUST
        self._random = np.random.default_rng(0)
        self._promise = np.full(len(table.cost), np.inf)  # the best worth for its charge that each bin has had lately
        self.work = 0

    def improving(self, columns: Columns, relaxed: Relaxation) -> Columns:
        table, values = self._table, relaxed.values
        if self._guide is not None:
            values = self._guide = self._trust * self._guide + (1 - self._trust) * values
        items = np.flatnonzero((values > 0) & (table.left > 0))
        bins = table.useful[table.allowed()[table.useful] > 0]
        if not len(items) or not len(bins):
            return columns.pick(slice(0))
        used = columns.pick(relaxed.amounts > 1e-9)
        fresh = self._complete(self._empty(bins).joined(self._anchored(used)), items, values)
        worth = fresh.worth(values) / np.maximum(relaxed.charges[fresh.bins], 1e-30)
        self._promise[fresh.bins] = 0
        np.maximum.at(self._promise, fresh.bins, worth)
        ranked = np.argsort(-worth, kind="stable")
        best_of_bin = ranked[np.sort(np.unique(fresh.bins[ranked], return_index=True)[1])][:30]
        seeds = used.joined(fresh.pick(best_of_bin))
        found = fresh.joined(self._exchange(seeds, items, values))
        found = cheapest_bins(table, found, relaxed.charges)
        gain = found.worth(relaxed.values) / np.maximum(relaxed.charges[found.bins], 1e-30) - 1
        ranked = np.argsort(-gain, kind="stable")[: np.count_nonzero(gain > _WORTH_ADDING)]
        found = found.pick(ranked).distinct()
        if len(found.bins) < _MOST_NEW // 5:
            self._trust /= 2
        # The best filling of each item first, then the second best of each, and so on.
        held = found.counts > 0
        turn = np.where(held, np.cumsum(held, axis=0), len(held)).min(axis=1)
        found = found.pick(np.argsort(turn, kind="stable"))
        return found.pick(slice(_MOST_NEW))

    def _anchored(self, used: Columns) -> Columns:
        """Single items, each in a bin that it is in now, so that new fillings are not all of a few costly items."""
        row, item = np.nonzero(used.counts)
        chosen = self._random.permutation(len(row))[:_MOST_ANCHORS]
        counts = np.zeros((len(chosen), used.counts.shape[1]), np.int64)
        counts[np.arange(len(chosen)), item[chosen]] = 1
        return Columns(used.bins[row[chosen]], counts)

    def _empty(self, bins: Array) -> Columns:
        if len(bins) > _MOST_STARTS // 3:
            ranked = bins[np.argsort(-self._promise[bins], kind="stable")]
            others = self._random.permutation(ranked[_MOST_STARTS // 5 :])
            bins = np.concatenate([np.tile(ranked[: _MOST_STARTS // 5], 3), others])[:_MOST_STARTS]
        else:
            bins = np.tile(bins, min(12, _MOST_STARTS // len(bins)))
        return Columns(bins, np.zeros((len(bins), len(self._table.left)), np.int64))

    def _complete(self, partial: Columns, items: Array, values: Array) -> Columns:
        """Adds what is worth most for the room it takes, with each filling weighing the dimensions its own way."""
        table, counts = self._table, partial.counts.copy()
        size, worth = table.size[items], values[items].astype(np.float32)
        room = table.capacity[partial.bins] - counts @ table.size
        left = (table.left[items] - counts[:, items]) * table.accepts[partial.bins][:, items]
        weights = self._random.random(room.shape, np.float32) ** 3 + 1e-3
        rows, bulk = np.arange(len(counts)), np.ascontiguousarray(size.T, np.float32)
        for step in range(_MOST_STEPS):
            fits = _fitting(room[rows], size) & (left[rows] > 0)
            going = fits.any(axis=1)
            rows, fits = rows[going], fits[going]
            if not len(rows):
                break
            taken = np.einsum("id,dj->ij", weights[rows] / np.maximum(room[rows], 1).astype(np.float32), bulk)
            best = (fits * (worth / (taken + 1e-12))).argmax(axis=1)
            times = np.minimum(times_in(room[rows], size[best]), left[rows, best])
            times = np.where(times > 16, times, (times + 1) // 2) if step < _MOST_STEPS // 2 else times
            if table.by_device:
                times = self._on_devices(partial.bins[rows], counts[rows], items[best], times)
                left[rows[times == 0], best[times == 0]] = 0
            counts[rows, items[best]] += times
            left[rows, best] -= times
            room[rows] -= size[best] * times[:, None]
            self.work += fits.size * (size.shape[1] * 2 + 6) + size.shape[1] * (len(rows) * 20 + 6_000) + 100_000
        return Columns(partial.bins, counts)

    def _on_devices(self, bins: Array, counts: Array, items: Array, times: Array) -> Array:
        self.work += len(bins) * 15_000
        rows = zip(bins.tolist(), map(filling_of, counts), items.tolist(), times.tolist(), strict=True)
        return np.array([self._table.most_on_devices(*row) for row in rows])

    def _exchange(self, seeds: Columns, items: Array, values: Array) -> Columns:
        """Takes up to two items out of each filling, and puts in the best one or two that fit."""
        table = self._table
        partial, source = self._removals(seeds)
        room = table.capacity[partial.bins] - partial.counts @ table.size
        first, second, size, worth = self._pairs(items, values, room.max(axis=0, initial=0))
        if not len(first):
            return seeds.pick(slice(0))
        fits = np.bitwise_and.reduce([bits.at_most(*pair) for pair in zip(size.T, room.T, strict=True)])
        # The pairs with each item in them, and then those with two of it.
        once = bits.grouped(first, len(values) + 1) | bits.grouped(second, len(values) + 1)
        needing = np.vstack(
            [once[items], bits.grouped(np.where(first == second, first, len(values)), len(values) + 1)[items]]
        )
        left = (table.left[items] - partial.counts[:, items]) * table.accepts[np.ix_(partial.bins, items)]
        row, lacking = np.nonzero(np.hstack([left == 0, left == 1]))
        if len(row):
            rows, starts = np.unique(row, return_index=True)
            fits[rows] &= ~np.bitwise_or.reduceat(needing[lacking], starts)
        best = bits.first(fits)
        gain = partial.worth(values) + worth[best] - seeds.worth(values)[source] * (1 + _WORTH_ADDING)
        rows = np.flatnonzero((best >= 0) & (gain > 0))
        rows = rows[np.argsort(-gain[rows], kind="stable")]
        turn = np.empty(len(rows), np.intp)
        by_source = np.argsort(source[rows], kind="stable")
        turn[by_source] = np.arange(len(rows)) - np.searchsorted(source[rows][by_source], source[rows][by_source])
        rows = rows[np.argsort(turn, kind="stable")][:_MOST_NEW]
        counts = np.hstack([partial.counts[rows], np.zeros((len(rows), 1), np.int64)])
        counts[np.arange(len(rows)), first[best[rows]]] += 1
        counts[np.arange(len(rows)), second[best[rows]]] += 1
        self.work += (
            (fits.size * size.shape[1] * 4 + len(row) * fits.shape[1] + partial.counts.size * 4) * 3
            + size.shape[1] * 400_000
            + 1_000_000
        )
        return self._complete(on_devices(table, Columns(partial.bins[rows], counts[:, :-1])), items, values)

    def _removals(self, seeds: Columns) -> tuple[Columns, Array]:
        """Each filling less one or two of its items, and which filling that was."""
        row, item = np.nonzero(seeds.counts)
        partners = np.searchsorted(row, row, side="right") - np.arange(len(row))
        one = np.repeat(np.arange(len(row)), partners)
        other = one + np.arange(len(one)) - np.repeat(np.cumsum(partners) - partners, partners)
        is_there = (one != other) | (seeds.counts[row[one], item[one]] > 1)
        one = np.concatenate([np.arange(len(row)), one[is_there]])
        other = np.concatenate([np.full(len(row), -1), other[is_there]])
        if len(one) > _MOST_REMOVALS:
            chosen = self._random.permutation(len(one))[:_MOST_REMOVALS]
            one, other = one[chosen], other[chosen]
        partial = seeds.pick(row[one])
        partial.counts[np.arange(len(one)), item[one]] -= 1
        partial.counts[np.arange(len(one)), item[other]] -= other >= 0
        return partial, row[one]

    def _pairs(self, items: Array, values: Array, largest: Array) -> tuple[Array, Array, Array, Array]:
        """Single items and pairs, most worth first: the two items, their size and their worth."""
        size, nothing = self._table.size, len(values)
        one, other = np.triu_indices(len(items))
        if len(one) > _MOST_PAIRS:
            chosen = self._random.permutation(len(one))[:_MOST_PAIRS]
            one, other = one[chosen], other[chosen]
        first = np.concatenate([items, items[one]])
        second = np.concatenate([np.full(len(items), nothing), items[other]])
        sizes = np.concatenate([size[items], size[items[one]] + size[items[other]]])
        worth = values[first] + np.append(values, 0.0)[second]
        order = np.argsort(-worth, kind="stable")
        order = order[(sizes[order] <= largest).all(axis=1)]
        return first[order], second[order], sizes[order], worth[order]


def cheapest_bins(table: Table, columns: Columns, charges: Array) -> Columns:
    """Each filling in the bin that holds it for the least charge, if that is less than its own bin's."""
    bins = table.useful[table.allowed()[table.useful] > 0]
    if not len(bins) or not len(columns.bins):
        return columns.pick(slice(0))
    bins = bins[np.argsort(charges[bins], kind="stable")]
    holders = table.holders(columns.counts, bins)
    best, may_stay = bins[holders.argmax(axis=1)], table.allowed()[columns.bins] > 0
    moves = holders.any(axis=1) & (~may_stay | (charges[best] < charges[columns.bins]))
    for row in np.flatnonzero(moves).tolist() if table.by_device else ():
        moves[row] = table.fits_devices(int(best[row]), filling_of(columns.counts[row]))
    return Columns(np.where(moves, best, columns.bins), columns.counts).pick(moves | may_stay)


def on_devices(table: Table, columns: Columns) -> Columns:
    """Those whose GPU shares can be arranged."""
    if not table.by_device:
        return columns
    rows = zip(columns.bins.tolist(), map(filling_of, columns.counts), strict=True)
    return columns.pick(np.array([table.fits_devices(*row) for row in rows], bool))


def _fitting(rooms: Array, sizes: Array) -> Array:
    """By room and by size."""
    if max(rooms.max(initial=0), sizes.max(initial=0)) < 2**31:
        rooms, sizes = rooms.astype(np.int32), sizes.astype(np.int32)
    by_dimension = np.ascontiguousarray(sizes.T)
    fits: Array = rooms[:, 0, None] >= by_dimension[0]
    for dimension in range(1, sizes.shape[1]):
        fits &= rooms[:, dimension, None] >= by_dimension[dimension]
    return fits
