"""Packs a few items optimally by dynamic programming. Most ticks need no more than this."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np

from autoscaler.planner.packing.problem import PRICE_SLACK, Load
from autoscaler.planner.packing.table import Table, filling_of

_MOST_SPLITS = 2_500  # ways to take a part from a part: 7 unlike items, or 69 of one kind
_MOST_STEPS = 20_000

_Counts = tuple[int, ...]
_Best = tuple[int, float, tuple[tuple[int, _Counts], ...]]  # the weight of what is unserved, the cost, the bins


class _TooHardError(Exception):
    pass


def is_small(counts: Sequence[int]) -> bool:
    return len(counts) < 8 and math.prod((count + 1) * (count + 2) // 2 for count in counts) <= _MOST_SPLITS


def solve(table: Table) -> bool:
    """Packs what is left as well as it can be packed, or returns False and has changed nothing."""
    items = np.flatnonzero(table.left)
    left = tuple(table.left[items].tolist())
    if not is_small(left):
        return False
    search = _Search(table, items.tolist(), left)
    new_left = table.new_left if table.new_left < sum(left) else math.inf
    price_left = table.price_left if table.price_left < table.price.max() * sum(left) else math.inf
    try:
        _, _, chosen = search.best(left, (), new_left, price_left)
    except _TooHardError:
        return False
    for bin, part in chosen:
        table.loads.append(Load(bin, 1, tuple(pair for pair in zip(items.tolist(), part, strict=True) if pair[1])))
        table.left[items] -= part
        table.spend(bin, 1)
    return True


class _Search:
    def __init__(self, table: Table, items: list[int], left: _Counts) -> None:
        self._bins, self._limit, self._total = table.problem.bins, table.limit.tolist(), sum(left)
        self._caps = table.caps_left.tolist()
        ranks = [table.problem.items[item].rank for item in items]
        self._weights = [(self._total + 1) ** sum(other > rank for other in set(ranks)) for rank in ranks]
        self._known: dict[object, _Best] = {}
        self._steps = 0
        parts = list(product(*(range(count + 1) for count in left)))
        counts = np.zeros((len(parts), len(table.left)), np.int64)
        counts[:, items] = parts
        bins = np.flatnonzero(table.allowed() > 0)
        bins = bins[np.argsort(table.cost[bins], kind="stable")]
        self._choices: dict[_Counts, list[int]] = {part: [] for part in parts}
        for row, holders in enumerate(table.holders(counts, bins)):
            filling = filling_of(counts[row]) if table.by_device else ()
            for bin in bins[holders].tolist():
                if table.fits_devices(bin, filling):
                    self._choices[parts[row]].append(bin)
                    if self._limit[bin] >= self._total and not self._bins[bin].uses:
                        break

    def best(self, left: _Counts, used: _Counts, new_left: float, price_left: float) -> _Best:
        """`used` lists the scarce bins that are taken."""
        first = next((item for item, count in enumerate(left) if count), None)
        if first is None:
            return 0, 0.0, ()
        key = left, used, new_left, round(price_left, 9)
        if key in self._known:
            return self._known[key]
        best: _Best | None = None
        for part in product(*(range(count, 0 if item == first else -1, -1) for item, count in enumerate(left))):
            self._steps += 1 + len(self._choices[part])
            if self._steps > _MOST_STEPS:
                raise _TooHardError
            for index in self._choices[part]:
                bin = self._bins[index]
                is_scarce = self._limit[index] < self._total or bool(bin.uses)
                is_new, price = bin.price is not None, bin.price or 0.0
                if (is_new and new_left < 1) or (price and price > price_left + PRICE_SLACK):
                    continue
                if (is_scarce and used.count(index) >= self._limit[index]) or (best and best[:2] <= (0, bin.cost)):
                    continue
                rest = tuple(map(int.__sub__, left, part))
                taken = tuple(sorted((*used, index))) if is_scarce else used
                if bin.uses and not self._is_within_caps(taken):
                    continue
                short, cost, chosen = self.best(rest, taken, new_left - is_new, price_left - price)
                if best is None or (short, (cost + bin.cost) * (1 + 1e-12)) < best[:2]:
                    best = short, cost + bin.cost, ((index, part), *chosen)
        if best is None or best[0]:
            short, cost, chosen = self.best((*left[:first], 0, *left[first + 1 :]), used, new_left, price_left)
            without = short + self._weights[first] * left[first], cost, chosen
            best = without if best is None or without[:2] < best[:2] else best
        self._known[key] = best
        return best

    def _is_within_caps(self, taken: _Counts) -> bool:
        used: Counter[int] = Counter()
        for index in taken:
            used.update(dict(self._bins[index].uses))
        return all(amount <= self._caps[cap] for cap, amount in used.items())
