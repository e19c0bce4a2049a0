"""Solves a problem of some tens of items exactly: lists each useful way to fill a bin, and branches on those."""

import numpy as np

from autoscaler.planner.packing import branching, greedy
from autoscaler.planner.packing.bits import Array
from autoscaler.planner.packing.highs import Program
from autoscaler.planner.packing.master import Columns, Master, Relaxation, penalties
from autoscaler.planner.packing.pricing import on_devices
from autoscaler.planner.packing.problem import score
from autoscaler.planner.packing.table import Table, best_of, times_in

MOST_KINDS = 64
_MOST_CELLS = 16_000  # fillings in the making at one time, times their dimensions
_MOST_COLUMNS = 1_000
_MOST_ROUNDS = 6
_MOST_WORK = 20_000_000
_FEW, _EFFORT_FOR_FEW = 24, 2
_CLOSE_ENOUGH = 3e-3  # for more than _FEW items; the rest of the gap takes ten times the work


def improve(start: Table, known: Columns, best: Table) -> tuple[Table, float]:
    """A packing at least as good, and a cost that no packing of everything is below (0 if none is proven)."""
    if len(start.left) > MOST_KINDS:
        return best, 0.0
    master, is_few, proven = Master(start, known), start.left.sum() <= _FEW, 0.0
    relaxed = master.solve()
    for _ in range(_MOST_ROUNDS if is_few else 0):
        better, is_complete = _within(start, relaxed, relaxed.charges * -1e-9 - 1e-12)
        if not master.add(better.pick(slice(300))):
            proven = relaxed.cost if is_complete else 0.0
            break
        relaxed = master.solve()
    paid = score(best.problem, best.loads)[1]
    cost = paid + float(penalties(start) @ best.left)
    gap = cost - relaxed.cost
    effort, enough = (_EFFORT_FOR_FEW, 1e-8 * cost) if is_few else (1, _CLOSE_ENOUGH * paid)
    if gap <= enough:
        return best, proven
    # A packing costs the relaxation's cost plus the losses of its fillings, so none that loses more than the gap helps.
    useful, is_complete = _within(start, relaxed, np.full(len(start.cost), gap))
    is_complete &= len(useful.bins) <= _MOST_COLUMNS * effort and proven > 0
    useful = useful.pick(slice(_MOST_COLUMNS * effort))
    if not is_complete:
        loss = relaxed.charges[master.columns.bins] - master.columns.worth(relaxed.values)
        useful = useful.joined(master.columns.pick(loss <= gap))
    useful = useful.distinct()
    if not len(useful.bins):
        return best, proven
    amounts, bound = branching.branch(start, useful, cost, _MOST_WORK * effort, enough)
    if amounts is not None:
        table = start.copy()
        for row in np.flatnonzero(amounts).tolist():
            table.take(int(useful.bins[row]), useful.counts[row], int(amounts[row]))
        best = best_of(best, greedy.finish(table))
    return best, max(proven, bound if is_complete else 0.0)


def _within(table: Table, relaxed: Relaxation, most_loss: Array) -> tuple[Columns, bool]:
    """The full fillings whose charge is at most `most_loss` over their worth, best first; and whether that is all."""
    values, items = relaxed.values, np.flatnonzero(table.left)
    items = items[np.argsort(-values[items], kind="stable")]
    bins = table.useful[table.allowed()[table.useful] > 0]
    room, missing = table.capacity[bins], (relaxed.charges - most_loss)[bins]
    rates, beyond = _rates(table, bins, items, values)
    steps, is_complete, width = [], True, _MOST_CELLS // max(4, room.shape[1])
    for place, item in enumerate(items.tolist()):
        most = np.minimum(times_in(room, table.size[item]), table.left[item]) * table.accepts[bins, item]
        least = most if place == len(items) - 1 and not table.by_device else np.zeros_like(most)
        if (most - least).sum() > 8 * width:
            least, is_complete = np.maximum(least, most - max(1, 4 * width // len(most))), False
        ways = most - least + 1
        parent = np.repeat(np.arange(len(bins)), ways)
        count = most[parent] - (np.arange(len(parent)) - np.repeat(np.cumsum(ways) - ways, ways))
        room, missing = room[parent] - count[:, None] * table.size[item], missing[parent] - count * values[item]
        bins = bins[parent]
        spare = np.einsum("ij,ij->i", rates[bins], room) + beyond[bins, place] - missing
        kept = np.flatnonzero(spare >= 0)
        spare = np.minimum(spare[kept], _most_worth(table, items[place + 1 :], values, room[kept]) - missing[kept])
        kept, spare = kept[spare >= 0], spare[spare >= 0]
        if len(kept) > width or (not is_complete and len(kept) > width // 4):
            kept, is_complete = kept[np.argsort(-spare, kind="stable")[: width // 4]], False
        bins, room, missing = bins[kept], room[kept], missing[kept]
        steps.append((item, parent[kept], count[kept]))
    counts, rows = np.zeros((len(bins), len(values)), np.int64), np.arange(len(bins))
    for item, parent, count in reversed(steps):
        counts[:, item], rows = count[rows], parent[rows]
    found = Columns(bins, counts).pick(_is_needed(table, bins, counts, room))
    found = found.pick(np.argsort(relaxed.charges[found.bins] - found.worth(values), kind="stable"))
    if table.by_device and len(found.bins) > 4 * _MOST_COLUMNS:
        found, is_complete = found.pick(slice(4 * _MOST_COLUMNS)), False
    return on_devices(table, found), is_complete


def _rates(table: Table, bins: Array, items: Array, values: Array) -> tuple[Array, Array]:
    """For each bin a worth for a unit of each dimension, and what the items after each one can add beyond that.

    Any rates give a true bound. The duals of filling the bin in fractions give the tightest.
    """
    size, capacity = table.size[items], np.maximum(table.capacity[bins], 1)
    most = (
        np.minimum(times_in(table.capacity[bins, None], size), table.left[items]) * table.accepts[np.ix_(bins, items)]
    )
    rates, scale = np.zeros(table.capacity.shape), values.max() or 1.0
    if most.any():
        program = Program(np.full(capacity.size, -np.inf), np.ones(capacity.size))
        bin, item = np.nonzero(most)
        parts = size[item] / capacity[bin]
        column, dimension = np.nonzero(parts)
        rows = bin[column] * size.shape[1] + dimension
        program.add_sparse(-values[items][item] / scale, column, rows, parts[column, dimension], most[bin, item])
        rates[bins] = np.maximum(-program.solve()[2], 0).reshape(capacity.shape) * scale / capacity
    excess = np.zeros((len(rates), len(items) + 1))
    excess[bins, :-1] = np.maximum(values[items] - rates[bins] @ size.T, 0) * most
    return rates, np.cumsum(excess[:, ::-1], axis=1)[:, ::-1][:, 1:]


def _most_worth(table: Table, items: Array, values: Array, room: Array) -> Array:
    """No more of these items' worth fits in each room: the best rates first, one dimension at a time."""
    worth = values[items] * table.left[items]
    most = np.full(len(room), worth.sum())
    for dimension, size in enumerate(table.size[items].T):
        takes_room = size > 0
        order = np.flatnonzero(takes_room)[np.argsort(-values[items][takes_room] / size[takes_room])]
        filled = np.append(0.0, np.cumsum(size[order].astype(float) * table.left[items][order]))
        gained = np.append(0.0, np.cumsum(worth[order])) + worth[~takes_room].sum()
        most = np.minimum(most, np.interp(room[:, dimension], filled, gained))
    return most


def _is_needed(table: Table, bins: Array, counts: Array, room: Array) -> Array:
    """Nothing more fits in it, and no cheaper bin that is always to be had holds it."""
    needed: Array = counts.sum(axis=1) > 0
    if table.by_device:
        return needed
    for item in np.flatnonzero(table.left).tolist():
        needed &= ~(
            (room >= table.size[item]).all(axis=1) & (counts[:, item] < table.left[item]) & table.accepts[bins, item]
        )
    plenty = table.useful[(table.limit[table.useful] >= table.left.sum()) & table.is_new[table.useful]]
    plenty = plenty[~table.uses[plenty].any(axis=1)]
    rows = np.flatnonzero(needed & table.is_new[bins])
    is_cheaper = (table.cost[plenty] < table.cost[bins[rows], None]) & (
        table.price[plenty] <= table.price[bins[rows], None]
    )
    needed[rows] = ~(table.holders(counts[rows], plenty) & is_cheaper).any(axis=1)
    return needed
