"""Resizes trials: reserves room, lets Tune pause the trial, and makes sure that it resumes."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ray.tune.utils import flatten_dict

from autoscaler.client.capacity import get_capacity
from autoscaler.model.amounts import CPU, GPU, UNIT, Resources
from autoscaler.model.errors import AutoscalerError
from autoscaler.tune.experiment import Experiment, Reservation, can_pause, resized, shapes_of
from autoscaler.tune.shares import Ladder
from autoscaler.tune.targets import Target, TrialView, targets

Score = Callable[[Mapping[str, Any]], float | None]

_REVIEW_EVERY = 1.0
_LEAST_PATIENCE = 5.0

log = logging.getLogger("autoscaler")


@dataclass
class _Move:
    """A trial between its two sizes."""

    level: int
    old_level: int
    old_actor: Any


class Resizer:
    """Takes the place of the scheduler's `choose_trial_to_run`, which Tune calls at every step.

    The allocation function alone is not enough: it hears only from running trials, and Tune resumes a paused trial
    only after every pending one has started.
    """

    def __init__(self, scheduler: Any, step: Resources, at_most: Resources, settle: float, score: Score | None) -> None:
        self._scheduler, self._settle, self._score = scheduler, settle, score
        self._base = scheduler.base_trial_resources
        shapes = shapes_of(self._base)
        step = step or Resources({GPU if any(GPU in shape.resources for shape in shapes) else CPU: UNIT})
        self._ladder = Ladder(shapes, step, at_most, on_one_node=self._base.strategy == "STRICT_PACK")
        self._resumable: set[str] = set()
        self._clear()

    def _clear(self) -> None:
        self._targets: dict[str, tuple[Target, float]] = {}  # each with the time since which it has stood
        self._reservations: dict[Any, Reservation] = {}
        self._moves: dict[Any, _Move] = {}
        self._waiting_since: dict[Any, float] = {}
        self._reviewed_at, self._lacks_loop = -math.inf, False

    def __getstate__(self) -> dict[str, Any]:
        """What is under way ends with its driver."""
        return {**vars(self), "_targets": {}, "_reservations": {}, "_moves": {}, "_waiting_since": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._clear()

    def on_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        if not can_pause(trial, result) or trial in self._moves:
            return None
        self._resumable.add(trial.trial_id)
        experiment, target = Experiment(controller), self._settled_target(trial)
        if (reservation := self._reservations.get(trial)) and reservation.held():
            target = Target(reservation.level)
        if target is None or target.needs_reservation or target.level == (level := self._level_of(trial)):
            return None
        if target.level > level and any(map(experiment.is_waiting, experiment.live_trials())):
            return None
        self._moves[trial] = _Move(target.level, level, experiment.actor_of(trial))
        # The others' targets may have counted on the same room.
        self._targets = {name: each for name, each in self._targets.items() if each[0].needs_reservation}
        return self._factory(target.level)

    def __call__(self, controller: Any, **options: Any) -> Any:
        chosen = type(self._scheduler).choose_trial_to_run(self._scheduler, controller, **options)
        experiment = Experiment(controller)
        for reservation in self._reservations.values():
            reservation.renew()
        if time.monotonic() - self._reviewed_at >= _REVIEW_EVERY:
            self._end_long_waits(experiment)
            self._review(experiment)
            self._reviewed_at = time.monotonic()
        due = [trial for trial in list(self._moves) if self._is_due(experiment, trial)]
        if not due:
            return None if chosen in self._moves else chosen
        self._release(due[0])
        return due[0]

    def _is_due(self, experiment: Experiment, trial: Any) -> bool:
        """Whether a trial that is being moved should ask for its new room now."""
        old_actor, actor = self._moves[trial].old_actor, experiment.actor_of(trial)
        if trial.is_finished() or (trial.status == trial.RUNNING and actor is not old_actor):
            del self._moves[trial]
        elif trial.status == trial.PENDING:
            experiment.put_first(trial)
        elif trial.status == trial.PAUSED:
            # The scheduler applies only one new size a step, and forgets the others.
            if trial.placement_group_factory != (factory := self._factory(self._moves[trial].level)):
                self._scheduler.set_trial_resources(trial, factory)
            # Asked for while its old room is still taken, a node might be bought for nothing. Others must not get
            # ahead of it meanwhile, though.
            return not experiment.is_stopping(old_actor) or any(map(experiment.is_waiting, experiment.live_trials()))
        return False

    def _end_long_waits(self, experiment: Experiment) -> None:
        """Smaller trials take each bit of room as it comes free, so a large one that has lost its own gets none."""
        now = time.monotonic()
        large = (trial for trial in experiment.live_trials() if experiment.is_waiting(trial) and self._level_of(trial))
        self._waiting_since = {trial: self._waiting_since.get(trial, now) for trial in large}
        for trial, since in list(self._waiting_since.items()):
            if now - since > max(_LEAST_PATIENCE, 3 * self._settle):
                move = self._moves.get(trial)
                level = move.old_level if move and move.old_level < self._level_of(trial) else 0
                log.warning("trial %s found no room, and goes back to %s", trial, self._factory(level).bundles)
                experiment.withdraw(trial)
                self._moves[trial] = _Move(level, 0, None)
                del self._waiting_since[trial]

    def _review(self, experiment: Experiment) -> None:
        trials = experiment.live_trials()
        is_anyone_waiting = any(experiment.is_waiting(trial) and trial not in self._moves for trial in trials)
        for trial, reservation in list(self._reservations.items()):
            is_wanted = trial.status == trial.RUNNING and not is_anyone_waiting
            if reservation.has_ended or not (is_wanted or trial in self._moves):
                self._release(trial)
        now, planned = time.monotonic(), self._planned(experiment, trials)
        self._targets = {
            name: old if (old := self._targets.get(name)) and old[0] == target else (target, now)
            for name, target in planned.items()
        }
        for trial in trials:
            if (target := self._settled_target(trial)) and target.needs_reservation and trial not in self._reservations:
                self._reservations[trial] = Reservation(self._factory(target.level), target.level)

    def _planned(self, experiment: Experiment, trials: list[Any]) -> dict[str, Target]:
        try:
            capacity = get_capacity()
        except AutoscalerError as error:
            if not self._lacks_loop:
                log.warning("trials keep their sizes for now: %s", error)
            self._lacks_loop = True
            return {}
        self._lacks_loop = False
        views = [self._view(experiment, trial) for trial in trials]
        return targets(capacity, self._ladder, views, by_score=self._score is not None)

    def _view(self, experiment: Experiment, trial: Any) -> TrialView:
        reservation = self._reservations.get(trial)
        return TrialView(
            trial.trial_id,
            self._level_of(trial),
            # No node is bought for a trial that has never shown that it can be paused.
            running=trial.status == trial.RUNNING and trial.trial_id in self._resumable and trial not in self._moves,
            waiting=experiment.is_waiting(trial),
            held=experiment.held_by(trial),
            score=self._score(flatten_dict(trial.last_result)) if self._score else None,
            reserved_level=reservation.level if reservation else None,
            reserved=reservation.held() if reservation else (),
        )

    def _settled_target(self, trial: Any) -> Target | None:
        target, since = self._targets.get(trial.trial_id, (None, 0.0))
        return target if time.monotonic() - since >= self._settle else None

    def _release(self, trial: Any) -> None:
        if reservation := self._reservations.pop(trial, None):
            reservation.release()

    def _level_of(self, trial: Any) -> int:
        return self._ladder.level_of([shape.resources for shape in shapes_of(trial.placement_group_factory)])

    def _factory(self, level: int) -> Any:
        return resized(self._base, self._ladder.shapes(level))
