"""The only wrapper of the HiGHS solver: minimises cost over x >= 0, with each row between bounds."""

import math
from typing import Any

import numpy as np

from autoscaler.planner.packing.bits import Array

_MOST_STEPS = 50_000


class SolverError(Exception):
    """HiGHS gave no answer. Prices or counts may lie too far apart for floating point."""


class InfeasibleError(SolverError):
    pass


class Program:
    def __init__(self, lower: Array, upper: Array) -> None:
        import highspy

        self._highspy, self._highs = highspy, highspy.Highs()
        self.steps: int = 0  # of the simplex method, in the last solve
        self.set(output_flag=False, threads=1, presolve="off", simplex_iteration_limit=_MOST_STEPS)
        nothing = np.zeros(0, np.int32)
        self._highs.addRows(len(lower), lower, upper, 0, np.zeros(len(lower), np.int32), nothing, np.zeros(0))

    def set(self, **options: Any) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)

    def add(self, costs: Array, columns: Array) -> None:
        """`columns` has a row for each new column."""
        column, row = np.nonzero(columns)
        self.add_sparse(costs, column, row, columns[column, row])

    def add_sparse(self, costs: Array, column: Array, row: Array, values: Array, most: Array | None = None) -> None:
        """The entries are sorted by column."""
        number = len(costs)
        starts = np.searchsorted(column, np.arange(number)).astype(np.int32)
        bounds = np.zeros(number), np.full(number, math.inf) if most is None else most.astype(float)
        self._highs.addCols(number, costs, *bounds, len(values), starts, row.astype(np.int32), values.astype(float))

    def add_sums(self, group: Array, groups: int) -> int:
        """A row for the sum of each group of columns. Returns the first of them."""
        first, order = self._highs.getNumRow(), np.argsort(group, kind="stable").astype(np.int32)
        starts = np.searchsorted(group[order], np.arange(groups)).astype(np.int32)
        self._highs.addRows(
            groups, np.zeros(groups), np.full(groups, math.inf), len(order), starts, order, np.ones(len(order))
        )
        return int(first)

    def bound_row(self, row: int, least: float, most: float) -> None:
        self._highs.changeRowBounds(row, least, most)

    def bound_column(self, column: int, least: float, most: float) -> None:
        self._highs.changeColBounds(column, least, most)

    def rule_out(self, columns: Array) -> None:
        self._highs.changeColsBounds(len(columns), columns.astype(np.int32), *[np.zeros(len(columns))] * 2)

    def remove(self, columns: Array) -> None:
        self._highs.deleteCols(len(columns), columns.astype(np.int32))

    def solve(self) -> tuple[float, Array, Array]:
        """The least cost, the amount of each column, and the dual value of each row."""
        if self._highs.run() == self._highspy.HighsStatus.kError:
            # HiGHS refuses any number of threads but the one that it was first run with, which 0 stands for.
            self.set(threads=0)
            self._highs.run()
        info, ending, status = self._highs.getInfo(), self._highs.getModelStatus(), self._highspy.HighsModelStatus
        self.steps = info.simplex_iteration_count
        if ending != status.kOptimal:
            raise InfeasibleError if ending == status.kInfeasible else SolverError
        solution = self._highs.getSolution()
        return info.objective_function_value, np.array(solution.col_value), np.array(solution.row_dual)
