"""`ShareCapacity`, the function through which Ray Tune asks how large a trial should be."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal

from autoscaler.model.amounts import Resources
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_duration


class ShareCapacity:
    """A `resources_allocation_function` for Tune's `ResourceChangingScheduler`.

    It divides among the trials all the capacity that the loop's limits allow, including nodes that are not launched
    yet. `to="all"` divides it evenly. `to="best"` gives all spare capacity to the best trial by the experiment's
    metric, then to the next best.

    A trial grows in steps of `increase_by`, which are added to its first bundle that has that resource. The default
    step is one GPU if trials have any, or else one CPU. That bundle grows up to `at_most`, and never beyond the largest
    node: without `at_most` or tight limits, every trial grows to the largest type.

    A trial is paused for a new share only once that share has been unchanged for `settle` seconds. Keep `settle` above
    the loop's `interval`.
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
