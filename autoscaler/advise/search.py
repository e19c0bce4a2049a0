"""A local search over configs, on the part of the trace that is for choosing."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice, zip_longest

from autoscaler.advise.changes import NONE, Changes, Lever
from autoscaler.advise.moves import Move, Moves
from autoscaler.advise.parts import Part
from autoscaler.advise.pool import Pool
from autoscaler.advise.trial import Result

# A change must save this share of the bill to be kept. Each is one more line for the user to check.
_WORTH_A_CHANGE = 0.003
# Where a few nodes make most of the bill, any change moves it by some percent, through where long tasks happen to land.
# A change that lowers no price must save more than that.
_CHANCE_BY_CONCENTRATION, _MOST_CHANCE = 0.15, 0.03
_LOWER_PRICES = (Lever.ADD, Lever.SPOT, Lever.PREPAID)
# The cheapest config at a wait is often next to one that waits too long. So the search also goes on from the configs
# that are best when twice the wait counts as this much more on the bill.
_PRICES_OF_WAITING = (1.08, 1.4)
_SHORTER_WAITS = (1.0, 0.9, 0.75, 0.5)
_LEAST_BATCH = 6


class Search:
    """The present config must have been replayed."""

    def __init__(self, pool: Pool, moves: Moves, part: Part, wait: float) -> None:
        self._pool, self._moves, self._part, self._wait = pool, moves, part, wait
        self._tries: Counter[Move] = Counter()
        self.is_complete = False
        self._chance = max(
            _WORTH_A_CHANGE, min(_MOST_CHANCE, _CHANCE_BY_CONCENTRATION * self.tried[NONE].concentration)
        )

    @property
    def tried(self) -> dict[Changes, Result]:
        """Those that did all the work that the present config does."""
        results = self._results()
        return {changes: each for changes, each in results.items() if each.does_the_work_of(results[NONE])}

    def count_doing_less(self) -> int:
        """Of the configs that would otherwise have beaten the best."""
        tried = self.tried
        lowest = tried[self.best() or NONE].bill
        others = (each for changes, each in self._results().items() if changes not in tried)
        return sum(each.bill < lowest and each.wait <= self._wait for each in others)

    def _results(self) -> dict[Changes, Result]:
        return {changes: each for (changes, part), each in self._pool.results.items() if each and part is self._part}

    def run(self, deadline: Callable[[], float]) -> None:
        present = self.tried[NONE]
        if not present.bill and present.wait <= self._wait:
            self.is_complete = True
            return
        batch = list(self._untried(NONE, self._moves.first(present)))
        while time.monotonic() < deadline():
            if not (batch := batch or self._next_batch()):
                self.is_complete = True
                return
            self._tries.update(move for _, move, _ in batch)
            self._pool.run([(changes, self._part) for *_, changes in batch], deadline())
            batch = self._combined(batch)

    def best(self, wait: float | None = None) -> Changes | None:
        tried, most = self.tried, self._wait if wait is None else wait
        within = (changes for changes, each in tried.items() if each.wait <= most)
        return min(within, key=lambda changes: self._rank(changes, tried[changes]), default=None)

    def finalists(self) -> list[Changes]:
        """The best, then the best at ever shorter waits, in case it waits too long on the rest of the trace."""
        if (best := self.best()) is None:
            return []
        found = (self.best(self.tried[best].wait * share) for share in _SHORTER_WAITS)
        return [changes for changes in dict.fromkeys(found) if changes]

    def _rank(self, changes: Changes, result: Result, price_of_waiting: float = 1.0) -> tuple[float, float, list[str]]:
        excess = max(1.0, (result.wait + 1) / (self._wait + 1))
        doubt = sum(_WORTH_A_CHANGE if each.lever in _LOWER_PRICES else self._chance for each in changes)
        score = result.bill * (1 + doubt) * excess ** math.log2(price_of_waiting)
        return score, result.wait, sorted(map(str, changes))

    def _parents(self) -> list[Changes]:
        tried, best = self.tried, self.best()
        if best is None:
            best = min(tried, key=lambda changes: (tried[changes].wait, self._rank(changes, tried[changes])))
        others = (min(tried, key=lambda each: self._rank(each, tried[each], price)) for price in _PRICES_OF_WAITING)
        return list(dict.fromkeys((best, *others)))

    def _next_batch(self) -> list[tuple[Changes, Move, Changes]]:
        """Moves that have been tried least come first, so that each gets its turn although the parents change."""
        size, tried, streams = max(_LEAST_BATCH, 2 * self._pool.jobs), self.tried, []
        for parent in self._parents():
            moves = sorted(
                self._moves.around(parent, tried[parent], tried[parent].wait > self._wait),
                key=lambda move: self._tries[move] * (move != Move()),
            )
            streams.append(islice(self._untried(parent, moves), size))
        return [each for turn in zip_longest(*streams) for each in turn if each][:size]

    def _combined(self, batch: list[tuple[Changes, Move, Changes]]) -> list[tuple[Changes, Move, Changes]]:
        """Each move that lowered its parent's bill, made on what is now the best config."""
        tried, best = self.tried, self._parents()[0]
        gains = (
            move
            for parent, move, changes in batch
            if changes in tried and parent and self._rank(changes, tried[changes]) < self._rank(parent, tried[parent])
        )
        again = list(self._untried(best, gains))
        return again and (again + self._next_batch())[: max(len(again), _LEAST_BATCH, 2 * self._pool.jobs)]

    def _untried(self, parent: Changes, moves: Iterable[Move]) -> Iterable[tuple[Changes, Move, Changes]]:
        seen, trimmed = set(), self._moves.trimmed(parent, self.tried[parent])
        for move in moves:
            changes = self._moves.checked(move.applied_to(trimmed))
            if changes is not None and changes not in seen and (changes, self._part) not in self._pool.results:
                seen.add(changes)
                yield parent, move, changes
