"""Column generation's master problem: covers the items with fractions of fillings (ways to fill one bin)."""

import math
from typing import NamedTuple

import numpy as np

from autoscaler.planner.packing.bits import Array
from autoscaler.planner.packing.highs import Program
from autoscaler.planner.packing.table import Table

_DEAREST = 1e3  # costs are scaled so, to suit the solver's tolerances
_PENALTY = 100.0  # for an item that is left over, in dearest bins
_FOR_EACH_RANK = 200.0


_DUAL, _PRIMAL = 1, 4  # simplex methods


class Columns(NamedTuple):
    bins: Array
    counts: Array  # by column and item

    def pick(self, rows: Array | slice) -> "Columns":
        return Columns(self.bins[rows], self.counts[rows])

    def joined(self, *others: "Columns") -> "Columns":
        return Columns(*(np.concatenate(parts) for parts in zip(self, *others, strict=True)))

    def worth(self, values: Array) -> Array:
        # Not `@`, which wakes the threads of BLAS: they cost more than they give, and take cores from the cluster.
        worth: Array = np.einsum("ij,j->i", self.counts, values)
        return worth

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
    """Ranks above the one at which the limits bite come first, and those below it last. Finer steps drown in floats."""
    ranks = np.sign(np.array([item.rank for item in table.problem.items]) - table.contested_rank)
    weights: Array = _dearest(table) * _PENALTY * _FOR_EACH_RANK ** (ranks.max() - ranks)
    return weights


def _dearest(table: Table) -> float:
    return float(table.cost[table.useful].max(initial=0.0)) or 1.0


class Master:
    def __init__(self, table: Table, columns: Columns) -> None:
        self.table, self._scale = table, _DEAREST / _dearest(table)
        self._items = np.flatnonzero(table.left)
        self._scarce = table.useful[table.limit[table.useful] < table.left.sum()]
        self._shared = np.isfinite([table.new_left, table.price_left])
        shared_uses = np.column_stack([table.is_new, table.price])[:, self._shared]
        self._cap_sizes = np.maximum(table.uses.max(axis=0), 1)  # memory's amounts would drown the others
        own_uses = np.arange(len(table.cost))[:, None] == self._scarce
        self._uses = np.hstack([own_uses, shared_uses, table.uses / self._cap_sizes])  # by bin and limit
        wanted = self.first_column = len(self._items)  # before it, one for what is left over of each item
        lower, upper = self._row_bounds()
        self.program = Program(lower, upper)
        self.program.add(penalties(table)[self._items] * self._scale, np.eye(wanted, len(lower)))
        self.columns = columns.pick(slice(0))
        self._known: set[int] = set()
        self._is_stale: Array = np.zeros(0, bool)  # of the first so many columns
        self.add(columns)

    @property
    def work(self) -> int:
        """Of the last solve, in about the time that NumPy takes for one element."""
        rows = len(self._items) + len(self._scarce)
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

    def follow_table(self) -> Columns:
        """Takes over what is left now. Rules out the columns that hold too much, and returns them."""
        for row, bounds in enumerate(zip(*self._row_bounds(), strict=True)):
            self.program.bound_row(row, *bounds)
        is_stale = (self.columns.counts > self.table.left).any(axis=1) | (self.table.allowed() < 1)[self.columns.bins]
        self.program.rule_out(np.flatnonzero(is_stale) + self.first_column)
        self._is_stale = is_stale
        self.program.set(simplex_strategy=_DUAL)
        return self.columns.pick(is_stale)

    def thin_out(self, relaxed: Relaxation, most: int) -> None:
        """Forgets the columns that are furthest from being used. None is in the basis, so that stays."""
        loss = relaxed.charges[self.columns.bins] - self.columns.worth(relaxed.values)
        is_near = np.abs(loss) <= 1e-6 * _dearest(self.table)
        loss[np.flatnonzero(self._is_stale)] = math.inf
        worst = np.partition(loss, most)[most] if len(loss) > most * 1.5 else math.inf
        wanted = is_near | (loss < worst)
        if not wanted.all():
            self._known.difference_update(self.columns.pick(~wanted).keys().tolist())
            self.program.remove(np.flatnonzero(~wanted) + self.first_column)
            self.columns, self._is_stale = self.columns.pick(wanted), self._is_stale[wanted[: len(self._is_stale)]]

    def _row_bounds(self) -> tuple[Array, Array]:
        table = self.table
        limits = np.append(table.limit[self._scarce], np.array([table.new_left, table.price_left])[self._shared])
        limits = np.append(limits, table.caps_left / self._cap_sizes)
        return (
            np.append(table.left[self._items], np.full(len(limits), -math.inf)),
            np.append(np.full(len(self._items), math.inf), np.maximum(limits, 0)),
        )

    def solve(self) -> Relaxation:
        cost, amounts, duals = self.solve_unscaled()
        # New columns leave the basis feasible, which suits the primal method.
        self.program.set(simplex_strategy=_PRIMAL)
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
