import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal

from autoscaler.model.amounts import Resources
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_duration


class ShareCapacity:
    """A `resources_allocation_function` for Tune's `ResourceChangingScheduler`.

    It shares out all the capacity that the loop's limits allow: `to="all"` trials evenly, or `to="best"` by the
    experiment's metric. A trial grows by `increase_by` at a time (one GPU if it has any, or else one CPU), up to
    `at_most` and to the largest node. A new share must stand for `settle` seconds before a trial is paused for it.
    """

    # The scheduler fills these in.
    metric: str | None = None
    mode: str | None = None

    def __init__(
        self,
        to: Literal["all", "best"] = "all",
        *,
        increase_by: Mapping[str, float | str] | None = None,
        at_most: Mapping[str, float | str] | None = None,
        settle: float | str = 10.0,
    ) -> None:
        if to not in ("all", "best"):
            raise BadInput(f"to: expected 'all' or 'best', got {shown(to)}")
        self._to, self._settle = to, parse_duration(settle)
        self._step, self._at_most = Resources.parse(increase_by), Resources.parse(at_most)
        if increase_by is not None and not self._step:
            raise BadInput("increase_by: expected an amount above zero, such as {'CPU': 2}")

    def __call__(self, tune_controller: Any, trial: Any, result: dict[str, Any], scheduler: Any) -> Any:
        """The trial's new PlacementGroupFactory, or None to leave it running."""
        # Late, so that this package can be imported without Ray.
        from autoscaler.tune.experiment import missing_internals
        from autoscaler.tune.resizer import Resizer

        resizer = scheduler.choose_trial_to_run
        if not isinstance(resizer, Resizer):
            if missing := missing_internals(tune_controller):
                warnings.warn(f"trials keep their sizes: this version of Tune lacks {', '.join(missing)}", stacklevel=1)
                return None
            if self._to == "best" and not (self.metric and self.mode):
                raise BadInput("to='best' needs the experiment's metric and mode: set them in TuneConfig")
            score = self._score if self._to == "best" else None
            resizer = scheduler.choose_trial_to_run = Resizer(scheduler, self._step, self._at_most, self._settle, score)
        return resizer.on_result(tune_controller, trial, result)

    def _score(self, result: Mapping[str, Any]) -> float | None:
        """Higher is better."""
        try:
            value = float(result[self.metric or ""])
        except (KeyError, TypeError, ValueError):
            return None
        return None if math.isnan(value) else value if self.mode == "max" else -value
