"""The one place that speaks to HiGHS: minimise cost over x >= 0, with rows between bounds."""

import math
from typing import Any

import numpy as np

from autoscaler.planner.packing.table import Array


class SolverError(Exception):
    """HiGHS gave no answer. Prices or counts may lie too far apart for floating point."""


class Program:
    def __init__(self, lower: Array, upper: Array) -> None:
        import highspy

        self._highspy, self._highs = highspy, highspy.Highs()
        self._rows = len(lower)
        self.steps = 0  # of the simplex method, in the last solve
        self.set(output_flag=False, threads=1, presolve="off")
        nothing = np.zeros(0, np.int32)
        self._highs.addRows(len(lower), lower, upper, 0, np.zeros(len(lower), np.int32), nothing, np.zeros(0))

    def set(self, **options: Any) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)

    def add(self, costs: Array, columns: Array) -> None:
        """`columns` has a row for each new column."""
        column, row = np.nonzero(columns)
        self.add_sparse(costs, column, row, columns[column, row])

    def add_sparse(self, costs: Array, column: Array, row: Array, values: Array) -> None:
        """The entries are sorted by column."""
        number = len(costs)
        starts = np.searchsorted(column, np.arange(number)).astype(np.int32)
        bounds = np.zeros(number), np.full(number, math.inf)
        self._highs.addCols(number, costs, *bounds, len(values), starts, row.astype(np.int32), values.astype(float))

    def remove(self, columns: Array) -> None:
        self._highs.deleteCols(len(columns), columns.astype(np.int32))

    def solve(self) -> tuple[float, Array, Array]:
        """The least cost, the amount of each column, and the dual value of each row."""
        self._highs.run()
        if self._highs.getModelStatus() != self._highspy.HighsModelStatus.kOptimal:
            raise SolverError
        solution, info = self._highs.getSolution(), self._highs.getInfo()
        self.steps = info.simplex_iteration_count
        return info.objective_function_value, np.array(solution.col_value), np.array(solution.row_dual)

    def solve_whole(self, below: float, most_nodes: int) -> tuple[Array | None, float]:
        """Whole amounts that cost less than `below`, if any are found, and what no whole amounts cost less than."""
        number, status = self._highs.getNumCol(), self._highspy.HighsModelStatus
        self._highs.changeColsIntegrality(number, np.arange(number, dtype=np.int32), np.ones(number, np.uint8))
        self.set(mip_max_nodes=most_nodes, mip_rel_gap=1e-7, objective_bound=below, presolve="on")
        self.set(mip_heuristic_run_feasibility_jump=False, mip_allow_restart=False, mip_pool_soft_limit=50)
        self.set(mip_heuristic_run_rins=False, mip_heuristic_run_rens=False, mip_heuristic_run_root_reduced_cost=False)
        self.set(mip_pscost_minreliable=0, mip_detect_symmetry=False, time_limit=10.0)
        self._highs.run()
        info, ending = self._highs.getInfo(), self._highs.getModelStatus()
        if ending == status.kInfeasible:
            return None, below
        is_found = info.primal_solution_status == 2 and info.objective_function_value < below
        amounts = np.rint(self._highs.getSolution().col_value).astype(np.int64) if is_found else None
        is_trusted = ending in (status.kOptimal, status.kSolutionLimit)
        return amounts, min(below, info.mip_dual_bound) if is_trusted else 0.0
