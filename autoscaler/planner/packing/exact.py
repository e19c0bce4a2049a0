"""Closes the gap on a problem of some tens of items: lists every filling that could help, and branches on those."""

import numpy as np

from autoscaler.planner.packing import greedy
from autoscaler.planner.packing.master import Columns, Master, Relaxation, penalties
from autoscaler.planner.packing.pricing import on_devices
from autoscaler.planner.packing.problem import score
from autoscaler.planner.packing.table import Array, Table, times_in

_MOST_KINDS = 64
_MOST_PARTIAL = 60_000  # fillings in the making at one time
_MOST_COLUMNS = 2_000
_MOST_NODES = 200
_MOST_ROUNDS = 8
_CLOSE_ENOUGH = 1e-3  # for more than _FEW items
_FEW = 64


def improve(start: Table, known: Columns, best: Table) -> tuple[Table, float]:
    """A packing at least as good, and a cost that no packing of everything is below (0 if none is proven)."""
    if len(start.left) > _MOST_KINDS:
        return best, 0.0
    master = Master(start, known)
    for _ in range(_MOST_ROUNDS):
        relaxed = master.solve()
        better, is_complete = _within(start, relaxed, relaxed.charges * -1e-9 - 1e-12)
        if not master.add(better.pick(slice(300))):
            break
    else:
        relaxed, is_complete = master.solve(), False
    if not is_complete:
        return best, 0.0
    cost = score(best.problem, best.loads)[1] + float(penalties(start) @ best.left)
    gap = cost - relaxed.cost
    is_few = start.left.sum() <= _FEW
    if gap <= 1e-8 * cost or (not is_few and gap <= _CLOSE_ENOUGH * (cost if not best.left.any() else 0)):
        return best, relaxed.cost
    # A packing costs the relaxation's cost plus the losses of its fillings, so none that loses more than the gap helps.
    useful, is_complete = _within(start, relaxed, np.full(len(start.cost), gap))
    is_complete &= len(useful.bins) <= _MOST_COLUMNS
    used = Columns(np.array([load.bin for load in best.loads], np.intp), start.counts_of(best.loads))
    master = Master(start, useful.pick(slice(_MOST_COLUMNS)).joined(used.pick(np.isin(used.bins, start.useful))))
    amounts, bound = master.solve_whole(cost * (1 - 1e-8), _MOST_NODES)
    if amounts is not None:
        table = start.copy()
        for row in np.flatnonzero(amounts).tolist():
            table.take(int(master.columns.bins[row]), master.columns.counts[row], int(amounts[row]))
        greedy.first_fit(table)
        greedy.downsize(table)
        best = min(best, table, key=lambda table: score(table.problem, table.loads))
    return best, max(relaxed.cost, bound if is_complete else 0.0)


def _within(table: Table, relaxed: Relaxation, most_loss: Array) -> tuple[Columns, bool]:
    """The full fillings whose charge exceeds their worth by `most_loss` or less, best first; and whether that is all."""
    values, items = relaxed.values, np.flatnonzero(table.left)
    items = items[np.argsort(-values[items], kind="stable")]
    bins = table.useful[table.allowed()[table.useful] > 0]
    room, missing = table.capacity[bins], (relaxed.charges - most_loss)[bins]
    steps, is_complete = [], True
    for place, item in enumerate(items.tolist()):
        most = np.minimum(times_in(room, table.size[item]), table.left[item]) * table.accepts[bins, item]
        least = most if place == len(items) - 1 and not table.by_device else np.zeros_like(most)
        if (most - least).sum() > 8 * _MOST_PARTIAL:
            least, is_complete = np.maximum(least, most - max(1, 4 * _MOST_PARTIAL // len(most))), False
        ways = most - least + 1
        parent = np.repeat(np.arange(len(bins)), ways)
        count = most[parent] - (np.arange(len(parent)) - np.repeat(np.cumsum(ways) - ways, ways))
        room, missing = room[parent] - count[:, None] * table.size[item], missing[parent] - count * values[item]
        spare = _most_worth(table, items[place + 1 :], values, room) - missing
        kept = np.flatnonzero(spare >= 0)
        if len(kept) > _MOST_PARTIAL or (not is_complete and len(kept) > _MOST_PARTIAL // 20):
            kept, is_complete = np.sort(np.argsort(-spare, kind="stable")[: _MOST_PARTIAL // 20]), False
        bins, room, missing = bins[parent[kept]], room[kept], missing[kept]
        steps.append((item, parent[kept], count[kept]))
    counts, rows = np.zeros((len(bins), len(values)), np.int64), np.arange(len(bins))
    for item, parent, count in reversed(steps):
        counts[:, item], rows = count[rows], parent[rows]
    found = Columns(bins, counts).pick(_is_needed(table, bins, counts, room))
    found = found.pick(np.argsort(relaxed.charges[found.bins] - found.counts @ values, kind="stable"))
    if table.by_device and len(found.bins) > 4 * _MOST_COLUMNS:
        found, is_complete = found.pick(slice(4 * _MOST_COLUMNS)), False
    return on_devices(table, found), is_complete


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
    needed: Array = counts.any(axis=1)
    if table.by_device:
        return needed
    for item in np.flatnonzero(table.left).tolist():
        needed &= ~(
            (room >= table.size[item]).all(axis=1) & (counts[:, item] < table.left[item]) & table.accepts[bins, item]
        )
    plenty = table.useful[(table.limit[table.useful] >= table.left.sum()) & table.is_new[table.useful]]
    rows = np.flatnonzero(needed & table.is_new[bins])
    is_cheaper = (table.cost[plenty] < table.cost[bins[rows], None]) & (
        table.price[plenty] <= table.price[bins[rows], None]
    )
    needed[rows] = ~(table.holders(counts[rows], plenty) & is_cheaper).any(axis=1)
    return needed
