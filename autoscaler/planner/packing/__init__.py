"""The cheapest bins that hold the items: exactly if they are few, by linear programming, or greedily if all differ."""

from contextlib import suppress
from functools import lru_cache

from autoscaler.planner.packing import bound, greedy, rounding, tiny
from autoscaler.planner.packing.highs import SolverError
from autoscaler.planner.packing.problem import Load, Packing, Problem, score
from autoscaler.planner.packing.table import Table

_MOST_KINDS = 400  # of item, for linear programming


def fill_existing(problem: Problem) -> list[Load]:
    table = Table(problem)
    greedy.first_fit(table, may_buy=False)
    return table.loads


# While demand waits at a limit, or a request stands, every tick asks the same.
@lru_cache(maxsize=16)
def pack(problem: Problem, thorough: bool = True) -> Packing:
    """Serves as much as the limits allow, rank by rank, at the least cost found."""
    start = Table(problem)
    if tiny.solve(start):
        return Packing(tuple(start.loads), bound.least_price(problem, score(problem, start.loads)[1]))
    thorough &= len(problem.items) <= _MOST_KINDS and len(start.useful) > 0
    best, least_cost = start.copy(), 0.0
    greedy.first_fit(best)
    greedy.downsize(best)
    if thorough and best.loads:
        with suppress(SolverError):
            best, proven = rounding.solve(start, best)
            least_cost = proven if proven and not best.left.any() else bound.fluid(start, start.left - best.left)
    return Packing(tuple(best.loads), bound.least_price(problem, least_cost))
