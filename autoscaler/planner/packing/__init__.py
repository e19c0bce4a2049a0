"""Finds the cheapest bins that hold the items: exactly if they are few, else by linear programming or greedily."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from autoscaler.planner.packing import bound, greedy, rounding, tiny
from autoscaler.planner.packing.highs import SolverError
from autoscaler.planner.packing.problem import Load, Packing, Problem, exceeded_caps, score, with_only
from autoscaler.planner.packing.table import Table, best_of

_MOST_KINDS = 400  # of item, for linear programming
_MOST_CELLS = 6_000  # kinds times dimensions
_LEAST_BULK = 0.5
_MOST_RANKS_TRIED = 2
_MOST_TRIES = 2  # with only some of the caps


def fill_existing(problem: Problem) -> list[Load]:
    table = Table(problem)
    greedy.first_fit(table, may_buy=False)
    return table.loads


def work_of_thoroughness(problem: Problem) -> float:
    """Roughly the most microseconds that a thorough search adds to `pack`."""
    kinds, bins = len(problem.items), len(problem.bins)
    if tiny.is_small([item.number for item in problem.items]):
        return 0.0
    dimensions = len(problem.items[0].size) + 2
    cells = kinds * bins * dimensions
    if kinds > _MOST_KINDS:
        return 400_000 + kinds * 100 + cells * 0.02
    return (
        15_000 + min(kinds * (2_400 + 250 * dimensions), 1_350_000) + cells * 0.5 + bins * bins * (kinds + 50) * 0.0002
    )


# While demand waits at a limit, or a request stands, every tick asks the same.
@lru_cache(maxsize=16)
def pack(problem: Problem, thorough: bool = True) -> Packing:
    """Serves as much as the limits allow, rank by rank, at the least cost found."""
    # Most caps are far away, and each one that is heeded slows the search.
    heeded: set[int] = set()
    for _ in range(_MOST_TRIES if problem.caps else 0):
        packing = _pack(with_only(problem, sorted(heeded)), thorough)
        if not (exceeded := exceeded_caps(problem, packing.loads)):
            return packing
        heeded |= exceeded
    return _pack(problem, thorough)


def _pack(problem: Problem, thorough: bool) -> Packing:
    start = Table(problem)
    if tiny.solve(start):
        return Packing(tuple(start.loads), bound.least_price(problem, score(problem, start.loads)[1]))
    best, least_cost = greedy.finish(start.copy()), 0.0
    kinds = min(_MOST_KINDS, _MOST_CELLS // start.size.shape[1])
    with suppress(SolverError):
        if thorough and best.loads and len(problem.items) <= kinds:
            best, least_cost = _by_rank(start, best)
            if best.left.any():
                least_cost = bound.fluid(start, start.left - best.left)[0]
        elif best.loads and len(problem.items) > kinds:
            if thorough:
                best = best_of(best, greedy.finish(start.copy(), mixing=True), _bulk_first(start.copy(), kinds // 2))
            least_cost = bound.pooled(start, start.left - best.left)
    return Packing(tuple(best.loads), bound.least_price(problem, least_cost))


def _by_rank(start: Table, best: Table) -> tuple[Table, float]:
    """A better packing may serve a further rank in full, and then the next is the one to weigh against the rest."""
    last = max(item.rank for item in start.problem.items)
    tried: set[int] = set()
    proven = 0.0
    while len(tried) < _MOST_RANKS_TRIED and (not tried or best.left.any()):
        start.contested_rank = max(1, min(best.first_short_rank() or 0, last - 1))
        if start.contested_rank in tried:
            break
        tried.add(start.contested_rank)
        best, proven = rounding.solve(start, best)
    return best, proven


def _bulk_first(table: Table, kinds: int) -> Table:
    """Of many kinds a few are often most of the bulk. Those are packed with care, and the rest fills the gaps."""
    problem = table.problem
    bulk = table.bulk() * table.left
    chosen = np.sort(np.argsort(-bulk, kind="stable")[:kinds]).tolist()
    if chosen and bulk[chosen].sum() > bulk.sum() * _LEAST_BULK:
        for load in pack(problem._replace(items=tuple(problem.items[item] for item in chosen))).loads:
            counts = np.zeros(len(table.left), np.int64)
            for place, count in load.filling:
                counts[chosen[place]] += count
            table.take(load.bin, counts, load.number)
        greedy.finish(table)
    return table
