"""What no packing can cost less than."""

import math

import numpy as np

from autoscaler.planner.packing.highs import Program
from autoscaler.planner.packing.problem import Problem
from autoscaler.planner.packing.table import Array, Table, times_in

_MOST_PAIRS = 12_000  # of an item and a bin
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


def fluid(table: Table, served: Array) -> float:
    """The least cost if items could be poured into any bins that each fits alone, and bins be bought in fractions."""
    items, bins = np.flatnonzero(served), table.useful
    size = table.size[items]
    times = np.array([np.minimum(times_in(table.capacity[bin], size), served[items]) for bin in bins])
    takes = table.accepts[np.ix_(bins, items)] & (times > 0)
    capacity = np.minimum(table.capacity[bins], served[items].astype(float) @ size)
    is_scarce = table.limit[bins] < served.sum()
    cost, scale = table.cost[bins], float(table.cost[bins].max()) or 1.0
    kept = ~_outdone(capacity, cost, takes, is_scarce)
    takes, capacity, cost, is_scarce, bins = takes[kept], capacity[kept], cost[kept], is_scarce[kept], bins[kept]
    if not len(items) or takes.sum() > _MOST_PAIRS or capacity.size > _MOST_PAIRS:
        return 0.0
    wanted, dimensions = len(items), size.shape[1]
    limits = np.where(is_scarce, table.limit[bins], math.inf)
    lower = np.concatenate([served[items], np.full(capacity.size + len(bins), -math.inf)])
    program = Program(lower, np.concatenate([np.full(wanted, math.inf), np.zeros(capacity.size), limits]))
    # For each bin a row a dimension, in which pouring uses up what buying provides, and a row for its limit.
    bin_rows = wanted + np.arange(capacity.size).reshape(capacity.shape)
    rows = np.column_stack([bin_rows, wanted + capacity.size + np.arange(len(bins))])
    _add(program, cost / scale * 1e3, rows, np.column_stack([-np.ones(capacity.shape), np.ones(len(bins))]))
    bin, item = np.nonzero(takes)
    parts = (size[item] / np.maximum(capacity[bin], 1)).reshape(len(bin), dimensions)
    _add(
        program, np.zeros(len(bin)), np.column_stack([item, bin_rows[bin]]), np.column_stack([np.ones(len(bin)), parts])
    )
    return program.solve()[0] * scale / 1e3 * (1 - 1e-4)


def _add(program: Program, costs: Array, rows: Array, values: Array) -> None:
    column, place = np.nonzero(values)
    program.add_sparse(costs, column, rows[column, place], values[column, place])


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
