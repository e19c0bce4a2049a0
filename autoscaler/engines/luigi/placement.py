"""Which task a worker gets, with room reserved for those that rank higher.

This is Luigi's own rule, carried over to pools. A task must fit twice: in what is free now, and in what would be
left if only the tasks that outrank it ran or had room set aside for them.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from autoscaler.engines.luigi.needs import Needs, Rules, default_share, read_amounts
from autoscaler.model.amounts import Resources

_NOTHING = Resources()


@dataclass(eq=False)
class Seat:
    """A worker, for the length of one decision."""

    id: str
    pool: Resources | None
    processes: int
    is_assistant: bool
    is_asking: bool  # for work, lately; no other worker holds anything
    running: list[Resources] = field(default_factory=list)  # what each of its tasks takes from the pool
    free: Resources = _NOTHING
    unclaimed: Resources = _NOTHING  # by the tasks that rank higher than the one at hand
    claims: int = 0

    def __post_init__(self) -> None:
        self.free = self.unclaimed = self.pool or _NOTHING
        self._default_share = default_share(self.free)

    def needs(self, amounts: Resources, rules: Rules) -> Needs:
        if self.pool is None:
            return Needs(_NOTHING, amounts)
        needs = rules.on_pool(amounts)
        return needs if needs.local else Needs(self._default_share, needs.shared)

    def may_run(self, task: Any) -> bool:
        return (self.is_assistant and task.runnable) or self.id in task.workers

    def shortfall(self, local: Resources) -> float:
        """How far it is from having room, from 0 to 1."""
        return max([0.0, *(1 - self.free.get(name, 0) / amount for name, amount in local.items())])


class Floor:
    """The workers, with what runs on them."""

    def __init__(self, rules: Rules, seats: Iterable[Seat], running: Iterable[Any]) -> None:
        self.rules, self.seats = rules, {seat.id: seat for seat in seats}
        self.used: Counter[str] = Counter()
        self.held: dict[str, tuple[Seat, Needs]] = {}  # by running task
        for task in running:
            seat = self.seats.get(task.worker_running) or Seat("", None, 0, is_assistant=False, is_asking=False)
            amounts = read_amounts(getattr(task, "resources_running", task.resources)) or _NOTHING
            self._start(task, seat, seat.needs(amounts, rules))

    def can_start(self, seat: Seat, needs: Needs) -> bool:
        return needs.local.fits_in(seat.free) and self.rules.allows(needs.shared, self.used)

    def seat_at_home(self, task: Any, amounts: Resources | None) -> bool:
        """Counts a task as running if a worker that scheduled it, and is no pool's assistant, has room for it."""
        for seat in filter(None, map(self.seats.get, task.workers)):
            is_open = seat.is_asking and len(seat.running) < seat.processes
            if is_open and amounts is not None and not (seat.is_assistant and seat.pool is not None):
                needs = seat.needs(amounts, self.rules)
                if self.can_start(seat, needs):
                    self._start(task, seat, needs)
                    return True
        return False

    def _start(self, task: Any, seat: Seat, needs: Needs) -> None:
        seat.running.append(needs.local)
        seat.free = seat.free.minus(needs.local)
        self.used.update(needs.shared)
        self.held[task.id] = seat, needs


class Choice:
    """One answer to one worker. It uses the floor up."""

    def __init__(self, floor: Floor, asker: Seat, waiting_since: dict[str, float], now: float, patience: float) -> None:
        """`waiting_since` has the time at which each task first had room reserved, and is added to."""
        self._floor, self._asker = floor, asker
        self._waiting_since, self._now, self._patience = waiting_since, now, patience
        self._claimed: Counter[str] = Counter()
        self._helpers = [
            seat
            for seat in floor.seats.values()
            if seat.is_asking and seat.is_assistant and (seat.pool is not None or seat is asker)
        ]
        self._beyond_helpers: set[Resources] = set()

    def among(self, ranked: Sequence[Any]) -> Any:
        """`ranked` has the running tasks and those whose dependencies are done, best first."""
        floor, asker = self._floor, self._asker
        asked = [None if task.id in floor.held else read_amounts(task.resources) for task in ranked]
        needs = {amounts: asker.needs(amounts, floor.rules) for amounts in set(asked) if amounts is not None}
        startable = {amounts: each for amounts, each in needs.items() if floor.can_start(asker, each)}
        claims_seen = -1
        for task, amounts in zip(ranked, asked, strict=True):
            if claims_seen != asker.claims:
                # Claims only grow, so a worker that keeps all of its room need not hear the rest of a long backlog.
                claims_seen = asker.claims
                if not any(self._is_unclaimed(asker, each) for each in startable.values()):
                    return None
            if task.id in floor.held:
                self._claim(*floor.held[task.id])
            elif amounts is not None:
                if amounts in startable and asker.may_run(task) and self._is_unclaimed(asker, startable[amounts]):
                    return task
                self._reserve(task, amounts)
        return None

    def _is_unclaimed(self, seat: Seat, needs: Needs) -> bool:
        return needs.local.fits_in(seat.unclaimed) and self._floor.rules.allows(needs.shared, self._claimed)

    def _claim(self, seat: Seat, needs: Needs) -> None:
        if seat.is_asking:
            seat.claims += 1
            seat.unclaimed = seat.unclaimed.minus(needs.local)
            self._claimed.update(needs.shared)

    def _reserve(self, task: Any, amounts: Resources) -> None:
        holders = self._able(filter(None, map(self._floor.seats.get, task.workers)), amounts)
        if task.runnable and amounts not in self._beyond_helpers:
            if not (helpers := self._able(self._helpers, amounts)):
                self._beyond_helpers.add(amounts)
            holders |= helpers
        if holders:
            seat = self._holder(task, holders)
            self._claim(seat, holders[seat])
            if seat is not self._asker:
                seat.free = seat.free.minus(holders[seat].local)

    def _able(self, seats: Iterable[Seat], amounts: Resources) -> dict[Seat, Needs]:
        with_process = (seat for seat in seats if seat.is_asking and seat.claims < seat.processes)
        needs = ((seat, seat.needs(amounts, self._floor.rules)) for seat in with_process)
        return {seat: each for seat, each in needs if self._is_unclaimed(seat, each)}

    def _holder(self, task: Any, holders: Mapping[Seat, Needs]) -> Seat:
        """The worker nearest to having room, so that the others go on working.

        That one may be stuck behind a long task, so after a while every worker that asks keeps room itself.
        """
        nearest = min(holders, key=lambda seat: seat.shortfall(holders[seat].local))
        if holders[nearest].local.fits_in(nearest.free):
            return nearest
        is_overdue = self._now - self._waiting_since.setdefault(task.id, self._now) > self._patience
        return self._asker if is_overdue and self._asker in holders else nearest
