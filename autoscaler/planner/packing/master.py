"""The linear program that mixes fillings, in any fractions, to cover what is left within the limits."""

import math
from typing import NamedTuple

import numpy as np

from autoscaler.planner.packing.highs import Program
from autoscaler.planner.packing.table import Array, Table

_DEAREST = 1e3  # costs are scaled so, to suit the solver's tolerances
_PENALTY = 100.0  # for an item that is left over, in dearest bins
_FOR_EACH_RANK = 200.0
_RANKS = 3  # that floating point can tell apart


class Columns(NamedTuple):
    bins: Array
    counts: Array  # by column and item

    def pick(self, rows: Array | slice) -> "Columns":
        return Columns(self.bins[rows], self.counts[rows])

    def joined(self, *others: "Columns") -> "Columns":
        return Columns(*(np.concatenate(parts) for parts in zip(self, *others, strict=True)))

    def keys(self) -> Array:
        """A hash of each column."""
        mixed = np.arange(1, self.counts.shape[1] + 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
        weights = (mixed ^ mixed >> np.uint64(29)).view(np.int64)
        keys: Array = self.counts @ weights[1:] + self.bins * weights[0]
        return keys

    def distinct(self) -> "Columns":
        first = np.sort(np.unique(self.keys(), return_index=True)[1])
        return self.pick(first[self.counts[first].any(axis=1)])


class Relaxation(NamedTuple):
    cost: float  # with the penalties
    amounts: Array  # of each column
    values: Array  # what one more of each item would cost
    charges: Array  # what one more of each bin would cost, with the worth of the limits that it uses up


def penalties(table: Table) -> Array:
    ranks = np.array([min(item.rank, _RANKS - 1) for item in table.problem.items])
    weights: Array = _dearest(table) * _PENALTY * _FOR_EACH_RANK ** (ranks.max() - ranks)
    return weights


def _dearest(table: Table) -> float:
    return float(table.cost[table.useful].max(initial=0.0)) or 1.0


class Master:
    def __init__(self, table: Table, columns: Columns) -> None:
        self.table, self._scale = table, _DEAREST / _dearest(table)
        self._items = np.flatnonzero(table.left)
        scarce = table.useful[table.limit[table.useful] < table.left.sum()]
        uses = [(np.arange(len(table.cost)) == bin, table.limit[bin]) for bin in scarce]
        uses += [(table.is_new, table.new_left), (table.price, table.price_left)]
        uses = [(use, most) for use, most in uses if most < math.inf]
        self._uses = np.array([use for use, _ in uses], float).reshape(len(uses), len(table.cost)).T
        wanted = self.first_column = len(self._items)  # before it, one for what is left over of each item
        lower = np.concatenate([table.left[self._items], np.full(len(uses), -math.inf)])
        self.program = Program(lower, np.array([math.inf] * wanted + [max(0.0, most) for _, most in uses]))
        self.program.add(penalties(table)[self._items] * self._scale, np.eye(wanted, len(lower)))
        self.columns = columns.pick(slice(0))
        self._known: set[int] = set()
        self.add(columns)

    @property
    def work(self) -> int:
        """Of the last solve, in about the time that NumPy takes for one element."""
        rows = len(self._items) + self._uses.shape[1]
        return (self.program.steps + 10) * (rows * 4 + len(self.columns.bins)) * 30 + 200_000

    def add(self, columns: Columns) -> int:
        """How many of them were new."""
        keys = columns.keys().tolist()
        new = list({key: row for row, key in enumerate(keys) if key not in self._known}.values())
        if new:
            self._known.update(keys)
            columns = columns.pick(np.array(new))
            entries = np.hstack([columns.counts[:, self._items], self._uses[columns.bins]])
            self.program.add(self.table.cost[columns.bins] * self._scale, entries)
            self.columns = self.columns.joined(columns)
        return len(new)

    def keep(self, wanted: Array) -> None:
        self._known.difference_update(self.columns.pick(~wanted).keys().tolist())
        self.program.remove(np.flatnonzero(~wanted) + len(self._items))
        self.columns = self.columns.pick(wanted)

    def solve(self) -> Relaxation:
        cost, amounts, duals = self.solve_unscaled()
        # New columns leave the basis feasible, which suits the primal method.
        self.program.set(simplex_strategy=4)
        wanted, values = len(self._items), np.zeros(len(self.table.left))
        values[self._items] = np.maximum(duals[:wanted], 0)
        charges = self.table.cost + self._uses @ np.maximum(-duals[wanted:], 0)
        return Relaxation(cost, amounts[wanted:], values, charges)

    def solve_unscaled(self) -> tuple[float, Array, Array]:
        cost, amounts, duals = self.program.solve()
        return cost / self._scale, amounts, duals / self._scale

    def add_sums(self, group: Array, groups: int) -> int:
        """A row that sums the columns of each group, where group 0 is what is left over. Returns the first row."""
        return self.program.add_sums(np.concatenate([np.zeros(self.first_column, np.intp), group]), groups)
