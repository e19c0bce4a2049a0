"""Computes with NumPy how many times a bundle fits on each of many nodes or types."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from autoscaler.model.labels import Selector
from autoscaler.planner.claims import Need
from autoscaler.planner.packing.bits import Array

_PLENTY = 2**62


class FitTable:
    def __init__(self, rooms: Sequence[Mapping[str, int]], labels: Sequence[Mapping[str, str]]) -> None:
        self._rooms, self._labels = rooms, labels

    @cached_property
    def amounts(self) -> dict[str, Array]:
        """By resource name: the rows that have some, and how much each has."""
        found: dict[str, list[int]] = defaultdict(list)
        for row, room in enumerate(self._rooms):
            for name, amount in room.items():
                found[name] += row, min(amount, _PLENTY)
        return {name: np.array(pairs, np.int64).reshape(-1, 2).T.copy() for name, pairs in found.items()}

    @cached_property
    def labelled(self) -> dict[str, dict[str, Array]]:
        """By a label's key and value: the rows that have it."""
        found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, labels in enumerate(self._labels):
            for key, value in labels.items():
                found[key][value].append(row)
        return {key: {value: np.array(rows) for value, rows in values.items()} for key, values in found.items()}

    @cached_property
    def _largest(self) -> dict[str, int]:
        return {name: int(amounts.max()) for name, (_, amounts) in self.amounts.items()}

    def matching(self, selector: Selector) -> Array:
        matches = np.ones(len(self._rooms), bool)
        for rule in selector.rules:
            has, rows_of = np.zeros_like(matches), self.labelled.get(rule.key, {})
            for value in rows_of.keys() & rule.values:
                has[rows_of[value]] = True
            matches &= has != rule.negated
        return matches

    def candidates(self, need: Need, most: int) -> list[int]:
        """The first rows that may hold it."""
        if any(amount > self._largest.get(name, 0) for name, amount in need.resources.items()):
            return []
        rows = np.flatnonzero(self.matching(need.selector))
        first: list[int] = (rows if len(rows) <= most else np.flatnonzero(self.times(need, 1))[:most]).tolist()
        return first

    def times(self, need: Need, wanted: int) -> Array:
        """For each row, up to `wanted`. It may be too many where GPU shares cannot be arranged."""
        times = self.matching(need.selector) * min(wanted, _PLENTY)
        for name, amount in need.resources.items():
            fitting = np.zeros(len(times), np.int64)
            if name in self.amounts:
                rows, amounts = self.amounts[name]
                fitting[rows if len(rows) < len(times) else ...] = amounts // min(amount, _PLENTY)
            np.minimum(times, fitting, out=times)
        return times
