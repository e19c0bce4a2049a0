"""Lower bounds on the cost of a packing."""

import math

import numpy as np

from autoscaler.planner.packing.bits import Array
from autoscaler.planner.packing.highs import Program
from autoscaler.planner.packing.problem import Problem
from autoscaler.planner.packing.table import Table

_MOST_ENTRIES = 40_000  # items times bins times dimensions
_MARGIN = 1e-4  # for the solver's tolerances, and for bins that are taken to be equal
_MICRODOLLARS = 1_000_000


def least_price(problem: Problem, least_cost: float) -> float:
    """Takes the tie-breaking nudges out of a bound, and rounds it up to what the prices can add up to."""
    total = sum(item.number for item in problem.items)
    free = [bin.cost for bin in problem.bins if not bin.price]
    nudge = max((bin.cost / bin.price for bin in problem.bins if bin.price), default=1.0)
    price = max(0.0, least_cost - total * max(free, default=0.0)) / nudge * (1 - 1e-7)
    prices = [bin.price * _MICRODOLLARS for bin in problem.bins if bin.price]
    if not prices or any(abs(each - round(each)) > 1e-6 or each < 1 for each in prices):
        return price
    step = math.gcd(*map(round, prices))
    return math.ceil(price * _MICRODOLLARS / step) * step / _MICRODOLLARS


def fluid(table: Table, served: Array) -> tuple[float, Array | None]:
    """A lower bound: the cost if items could be split across the bins that each fits, and bins bought in fractions.

    Also returns what one more of each item would then cost, unless the problem is too large for that.
    """
    items, bins = np.flatnonzero(served), table.useful
    size = table.size[items]
    takes = table.accepts[np.ix_(bins, items)] & (size <= table.capacity[bins, None]).all(axis=2)
    capacity = np.minimum(table.capacity[bins], _total(table, served))
    is_scarce = (table.limit[bins] < served.sum()) | ~table.is_new[bins] | (table.new_left < served.sum())
    kept = ~_outdone(capacity, table.cost[bins], takes, is_scarce)
    takes, capacity, bins = takes[kept], capacity[kept], bins[kept]
    if takes.sum() * size.shape[1] > _MOST_ENTRIES:
        return pooled(table, served), None
    # For each bin a row a dimension, in which pouring uses up what buying provides.
    wanted = len(items)
    lower = np.concatenate([served[items], np.full(capacity.size + 1, -math.inf)])
    program = Program(lower, np.concatenate([np.full(wanted, math.inf), np.zeros(capacity.size), [table.new_left]]))
    bin_rows = wanted + np.arange(capacity.size).reshape(capacity.shape)
    scale = _add_bins(program, table, bins, bin_rows, -np.ones(capacity.shape), len(lower) - 1)
    bin, item = np.nonzero(takes)
    parts = np.column_stack([np.ones(len(bin)), size[item] / np.maximum(capacity[bin], 1)])
    _add(program, np.zeros(len(bin)), np.column_stack([item, bin_rows[bin]]), parts)
    cost, _, duals = program.solve()
    values = np.zeros(len(served))
    values[items] = np.maximum(duals[:wanted], 0) / scale
    return cost / scale * (1 - _MARGIN), values


def pooled(table: Table, served: Array) -> float:
    """The least cost of bins whose capacities add up to the items' sizes. Weaker, and quick for any number of items."""
    total, bins = _total(table, served), np.flatnonzero(table.accepts.any(axis=1))
    share = np.minimum(table.capacity[bins], total)[:, total > 0] / total[total > 0]
    wanted = 1 / np.maximum(share.max(axis=0), 1e-30)
    program = Program(np.append(wanted, -math.inf), np.append(np.full(len(wanted), math.inf), table.new_left))
    scale = _add_bins(
        program, table, bins, np.tile(np.arange(len(wanted)), (len(bins), 1)), share * wanted, len(wanted)
    )
    return program.solve()[0] / scale * (1 - _MARGIN)


def _total(table: Table, served: Array) -> Array:
    total: Array = (served[:, None].astype(float) * table.size).sum(axis=0)
    return total


def _add_bins(program: Program, table: Table, bins: Array, rows: Array, values: Array, count_row: int) -> float:
    """A column for the number of each bin. Returns the factor by which their costs are scaled."""
    scale = 1e3 / (float(table.cost[bins].max()) or 1.0)
    rows = np.column_stack([rows, np.full(len(bins), count_row)])
    _add(program, table.cost[bins] * scale, rows, np.column_stack([values, table.is_new[bins]]), table.limit[bins])
    return scale


def _add(program: Program, costs: Array, rows: Array, values: Array, most: Array | None = None) -> None:
    column, place = np.nonzero(values)
    program.add_sparse(costs, column, rows[column, place], values[column, place], most)


def _outdone(capacity: Array, cost: Array, takes: Array, is_scarce: Array) -> Array:
    """The bins for which another, in fractions, gives as much of everything for the money."""
    outdone = np.zeros(len(cost), bool)
    for_money = capacity / np.maximum(cost, 1e-30)[:, None]
    for bin in np.argsort(-cost, kind="stable").tolist():
        if not outdone[bin] and not is_scarce[bin]:
            beaten = (for_money <= for_money[bin] * (1 + 3e-5)).all(axis=1) & (takes <= takes[bin]).all(axis=1)
            beaten[bin] = False
            outdone |= beaten
    return outdone
