"""Chooses the running trials that should change size, given the obtainable capacity. Does not import Ray."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autoscaler.client.capacity import Capacity
from autoscaler.model.amounts import Resources
from autoscaler.tune.reach import Held, Reach
from autoscaler.tune.shares import Ladder, even_levels, highest, ranked_levels

Placed = Sequence[tuple[str, Resources]]


@dataclass(frozen=True)
class TrialView:
    id: str
    level: int = 0
    running: bool = False
    waiting: bool = False  # for room
    held: Placed = ()
    score: float | None = None
    reserved_level: int | None = None
    reserved: Placed = ()  # empty while the reservation waits for its node


@dataclass(frozen=True)
class Target:
    level: int
    needs_reservation: bool = False


def targets(capacity: Capacity, ladder: Ladder, trials: Sequence[TrialView], by_score: bool) -> dict[str, Target]:
    shares = _shares(capacity, ladder, trials, by_score)
    running = [trial for trial in trials if trial.running]
    shrinking = {trial.id: Target(shares[trial.id]) for trial in running if shares[trial.id] < trial.level}
    waiting = [trial.level for trial in trials if trial.waiting]
    reach = Reach.with_purchases(capacity, {}, ladder.bundles([0]))
    if waiting:
        if reach.holds(ladder.bundles(waiting)):
            return {}
        # The shares suppose an ideal packing. Where only the real one is in the way, the largest trial gives way.
        largest = max(running, key=lambda trial: trial.level, default=None)
        return shrinking or ({largest.id: Target(0)} if largest and largest.level else {})
    short = [trial for trial in running if shares[trial.id] > trial.level and trial.reserved_level is None]
    coming = [trial.reserved_level for trial in trials if trial.reserved_level is not None and not trial.reserved]
    growing: dict[str, Target] = {}
    for trial in sorted(short, key=lambda trial: (-shares[trial.id], trial.id)):
        if target := _growth(reach, ladder, trial, shares[trial.id], coming):
            growing[trial.id] = target
            coming.append(target.level)
    # A pause costs time, so a trial keeps what it has over its share until another needs it.
    return growing | (shrinking if short else {})


def _shares(capacity: Capacity, ladder: Ladder, trials: Sequence[TrialView], by_score: bool) -> dict[str, int]:
    ours = _by_node(each for trial in trials for each in (*trial.held, *trial.reserved))
    reach = Reach.with_purchases(capacity, ours, ladder.bundles([0]))
    # Among equals, the one that has more keeps it.
    order = sorted(trials, key=lambda trial: (-(trial.reserved_level or trial.level), not trial.running, trial.id))
    if by_score:
        scores = {trial.id: trial.score for trial in trials if trial.running and trial.score is not None}
        order.sort(key=lambda trial: (trial.id not in scores, -scores.get(trial.id, 0)))
        levels = ranked_levels(reach, ladder, len(scores), len(order) - len(scores))
    else:
        levels = even_levels(reach, ladder, len(order))
    return {trial.id: level for trial, level in zip(order, levels, strict=True)}


def _growth(reach: Reach, ladder: Ladder, trial: TrialView, share: int, coming: Sequence[int]) -> Target | None:
    """The most of its share that it can have in room that is there, its own too, or else in new room beside its own."""
    there = Reach.now(reach.capacity, _by_node(trial.held))
    in_place = highest(trial.level, share, lambda level: there.holds(ladder.bundles([level])))
    beside = highest(in_place, share, lambda level: reach.holds(ladder.bundles([*coming, level])))
    return Target(beside, needs_reservation=beside > in_place) if beside > trial.level else None


def _by_node(placed: Iterable[tuple[str, Resources]]) -> Held:
    held: dict[str, Resources] = {}
    for node, resources in placed:
        held[node] = Resources.total((held.get(node, {}), resources))
    return held
