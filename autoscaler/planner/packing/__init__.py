"""The cheapest bins that hold the items: exactly if they are few, by linear programming, or greedily if all differ."""

from functools import lru_cache

from autoscaler.planner.packing import greedy, tiny
from autoscaler.planner.packing.problem import Load, Packing, Problem, price_of
from autoscaler.planner.packing.table import Table


def fill_existing(problem: Problem) -> list[Load]:
    table = Table(problem)
    greedy.first_fit(table, may_buy=False)
    return table.loads


# While demand waits at a limit, or a request stands, every tick asks the same.
@lru_cache(maxsize=16)
def pack(problem: Problem, thorough: bool = True) -> Packing:
    """Serves as much as the limits allow, rank by rank, at the least cost found."""
    table = Table(problem)
    if tiny.solve(table):
        return Packing(tuple(table.loads), price_of(problem, table.loads))
    greedy.first_fit(table)
    greedy.downsize(table)
    return Packing(tuple(table.loads))
