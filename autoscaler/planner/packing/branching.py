"""Branch and bound over given fillings (ways to fill one bin), with a limit on work.

A fractional mix is cheap mostly because it buys part of a large bin. So the search first makes the number of each bin
whole, and only then the fillings, which seldom costs more. A general solver takes seconds to find that out.
"""

import heapq
import math
from itertools import count

import numpy as np

from autoscaler.planner.packing.bits import Array
from autoscaler.planner.packing.highs import InfeasibleError
from autoscaler.planner.packing.master import Columns, Master
from autoscaler.planner.packing.table import Table

_WHOLE = 1e-6
_PATIENT_NODES = 25  # for so long even a tie is worth breaking
_NEARLY = 4e-5
_FAR, _EFFORT_IF_FAR = 7e-3, 4  # while so much may still be saved, the search goes on for longer

_Bounds = dict[int, tuple[float, float]]  # on sums, and after them on single columns


def branch(table: Table, columns: Columns, below: float, most_work: int, gain: float) -> tuple[Array | None, float]:
    """Whole amounts of the columns that cost less than `below`, if any are found, and what none cost less than.

    The search leaves out whatever cannot save `gain`.
    """
    search = _Search(table, columns)
    best, least_pruned, work = None, math.inf, 0
    tickets = count()
    waiting: list[tuple[float, int, _Bounds]] = [(0.0, 0, {})]
    while waiting and work < most_work * (_EFFORT_IF_FAR if waiting[0][0] < below * (1 - _FAR) else 1):
        cost, _, node = heapq.heappop(waiting)
        while True:
            enough = below - max(gain, 0.0 if search.nodes < _PATIENT_NODES else below * _NEARLY)
            if cost < enough:
                cost, amounts = search.solve(node)
                work += search.master.work
            if cost >= enough or work > (_EFFORT_IF_FAR + 1) * most_work:
                least_pruned = min(least_pruned, cost)
                break
            if (children := search.children(node, amounts)) is None:
                best, below = np.rint(amounts).astype(np.int64), cost
                break
            node = children[0]
            heapq.heappush(waiting, (cost, -next(tickets), children[1]))
    return best, min(below, least_pruned, *(cost for cost, _, _ in waiting[:1]))


class _Search:
    def __init__(self, table: Table, columns: Columns) -> None:
        self.master = master = Master(table, columns)
        bins = np.flatnonzero(np.bincount(master.columns.bins))  # np.unique would import numpy.ma, which takes 10 ms
        bins = bins[np.argsort(-table.cost[bins], kind="stable")]
        self._cost = np.append(np.inf, np.maximum(table.cost[bins], 1e-30))
        self._group = np.argmax(master.columns.bins[:, None] == bins, axis=1) + 1
        self._first_sum = master.add_sums(self._group, len(bins) + 1)
        self._in_force: _Bounds = {}
        self._short = 0.0
        self.nodes = 0

    def solve(self, node: _Bounds) -> tuple[float, Array]:
        for key in self._in_force.keys() | node.keys():
            if (bounds := node.get(key, (0, math.inf))) != self._in_force.get(key):
                if key < len(self._cost):
                    self.master.program.bound_row(self._first_sum + key, *bounds)
                else:
                    self.master.program.bound_column(self.master.first_column + key - len(self._cost), *bounds)
        self._in_force, self.nodes = node, self.nodes + 1
        try:
            cost, amounts, _ = self.master.solve_unscaled()
        except InfeasibleError:
            return math.inf, np.zeros(0)
        self._short = float(amounts[: self.master.first_column].sum())
        return cost, amounts[self.master.first_column :]

    def children(self, node: _Bounds, amounts: Array) -> tuple[_Bounds, _Bounds] | None:
        """The more promising first. None if the amounts are whole."""
        sums = np.bincount(self._group, amounts, len(self._cost))
        sums[0] = self._short
        distance = np.abs(sums - np.rint(sums))
        if distance.max() > _WHOLE:
            key = int((np.where(distance > _WHOLE, self._cost, 0) * np.maximum(distance, _WHOLE) ** 0.5).argmax())
            value, up_first = float(sums[key]), key == 0 or sums[key] % 1 > 0.5
        else:
            fraction = np.where(np.abs(amounts - np.rint(amounts)) > _WHOLE, amounts % 1, 0)
            if not fraction.any():
                return None
            key, value, up_first = len(sums) + int(fraction.argmax()), float(amounts[fraction.argmax()]), True
        least, most = node.get(key, (0, math.inf))
        up, down = {**node, key: (math.ceil(value), most)}, {**node, key: (least, math.floor(value))}
        return (up, down) if up_first else (down, up)
