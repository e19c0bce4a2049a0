"""Plans a very large demand in parts, in priority order, until the effort is used up."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from autoscaler.model.demand import Kind
from autoscaler.planner.claims import Claim
from autoscaler.planner.draft import Draft
from autoscaler.planner.effort import OutOfEffortError
from autoscaler.planner.fit_table import FitTable
from autoscaler.planner.limits import Budget

_FIRST_PART = 32


class InParts:
    """A unit is a whole gang, or any other claim."""

    def __init__(self, start: Draft, claims: Sequence[Claim], place: Callable[[Draft, list[Claim]], Draft]) -> None:
        self._units = [claim.siblings or [claim] for claim in claims if claim.is_first]
        self._draft, self._place = start.copy(), place
        self._draft.follow_holds(claims)
        self._room = _MostRoom(self._draft)

    def serve(self, effort: float) -> Draft:
        """Half of the effort goes to the first in order. The other half goes on from where the last plan stopped."""
        stopped = self._serve_from(0, effort / 2)
        resume_at, bought = self._draft.snapshot.resume_at, self._draft.bought
        resumed = resume_at if stopped < resume_at < len(self._units) else stopped
        end = self._serve_from(resumed, effort / 2 + max(0, self._draft.effort.left))
        draft = self._draft
        draft.deferred = {claim for unit in (*self._units[stopped:resumed], *self._units[end:]) for claim in unit}
        # Launches may be held back or fail, and then what comes later must not take their place within the limits.
        draft.resume_at = 0 if end == len(self._units) else end if draft.bought == bought else resumed
        return draft

    def _serve_from(self, start: int, work: float) -> int:
        """Returns the first unit that was not reached. At least one is, whatever that takes."""
        effort, at, size, may_grow = self._draft.effort, start, _FIRST_PART, True
        effort.left, effort.reserve, effort.may_overdraw = work, work * 0.7, True
        with suppress(OutOfEffortError):
            while at < len(self._units):
                if not self._may_fit(self._units[at]):
                    at += 1
                    effort.may_overdraw &= effort.left > 0
                    continue
                part, end = self._part_from(at, size)
                if self._settle(part):
                    at, size, may_grow, effort.may_overdraw = end, size * (1 + may_grow), True, False
                else:
                    size, may_grow = len(part) // 2, False
        return at

    def _part_from(self, at: int, size: int) -> tuple[list[list[Claim]], int]:
        """The unit there and those after it that may fit, and where they end. Effort is left for placing them."""
        part, end, enough = [self._units[at]], at + 1, self._draft.effort.left / 2
        while (
            end < len(self._units)
            and len(part) < size
            and (end < at + _FIRST_PART or self._draft.effort.left >= enough)
        ):
            part += [self._units[end]] if self._may_fit(self._units[end]) else []
            end += 1
        return part, end

    def _may_fit(self, unit: list[Claim]) -> bool:
        wanting = self._draft.wanting(unit)
        for claim in wanting:
            if not self._room.may_hold(claim, self._draft.left[claim] if claim.gang else 1):
                if claim.gang:
                    self._draft.refusals[unit[0]] = claim, self._room.used_up(claim)
                return False
        return bool(wanting)

    def _settle(self, units: list[list[Claim]]) -> bool:
        """False if they have to be tried in smaller parts."""
        claims = [claim for unit in units for claim in self._draft.wanting(unit)]
        try:
            tried = self._place(self._draft, claims)
        except OutOfEffortError:
            if len(units) == 1:
                raise
            return False
        short = tried.wanting(claims)
        if not short or not any(claim.gang for claim in claims):
            self._draft, self._room = tried, _MostRoom(tried)
        elif len(units) == 1:
            self._draft.refusals[units[0][0]] = short[0], Budget.of(tried)
        else:
            return False
        return True


class _MostRoom:
    """Rules out, far sooner than packing does, most of what can neither fit on the nodes nor be bought."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._allowed: np.ndarray | None = None
        self._tables: dict[bool, tuple[FitTable, np.ndarray]] = {}
        self._used_up: dict[int, Budget] = {}

    def may_hold(self, claim: Claim, wanted: int) -> bool:
        draft, need = self._draft, claim.need
        on_one = 1 if need.apart >= 0 else wanted
        missing = wanted - self._most_bought(claim, on_one)
        if missing <= 0:
            return True
        if (is_request := claim.kind is Kind.REQUEST) not in self._tables:
            draft.effort.spend(len(draft.groups) * 2)
            rooms = [group.space(claim.kind).resources for group in draft.groups]
            table = FitTable(rooms, [group.example.labels for group in draft.groups])
            self._tables[is_request] = table, np.array([group.number for group in draft.groups], float)
        table, numbers = self._tables[is_request]
        draft.effort.spend((len(need.resources) + len(need.selector.rules) + 1) * (4 + len(numbers) * 0.002))
        return bool((table.times(need, on_one) * numbers).sum() >= missing)

    def _most_bought(self, claim: Claim, on_one: int) -> float:
        draft, offers = self._draft, self._draft.index.offers
        if draft.nodes_left == 0:
            return 0
        if self._allowed is None:
            draft.effort.spend(len(offers) * 2)
            self._allowed = np.array([min(draft.allowed(offer), 1e18) for offer in offers], float)
        draft.effort.spend(25 + len(offers) * 0.01)
        times = draft.index.table.times(claim.need, on_one) * (self._allowed > 0)
        most = [(times * self._allowed).sum()]
        if draft.nodes_left is not None:
            most.append(draft.nodes_left * float(times.max(initial=0)))
        if draft.price_left is not None:
            most.append((draft.price_left + 1e-6) * (times / np.maximum(draft.index.prices, 1e-30)).max(initial=0))
        return float(min(most))

    def used_up(self, claim: Claim) -> Budget:
        """The limits as they would stand once all that they allow had been bought for it."""
        eligible = self._draft.index.eligible(claim.need)
        if eligible not in self._used_up:
            self._draft.effort.spend(20 + eligible.bit_count() * 3)
            budget = self._used_up[eligible] = Budget.of(self._draft)
            for offer in self._draft.index.members(eligible):
                budget.take(offer, int(budget.allowed(offer)))
        return self._used_up[eligible]
