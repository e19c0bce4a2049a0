"""Estimates the price of a type that has none. Beside known prices it errs high, so the type is launched last."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from autoscaler.model.amounts import ACCELERATORS, Resources
from autoscaler.model.catalogue import estimate_price
from autoscaler.providers.aws.hardware import series

# List prices in us-east-1 are up to 3.3 times the estimate from the size, and for these series up to 5.4 times.
_MOST_OVER, _COSTLY_MOST_OVER = 3.5, 6.0
_COSTLY_SERIES = ("p", "trn", "inf", "dl")
_MARGIN = 1.01  # a known price wins a tie


@dataclass(frozen=True)
class Machine:
    ec2_type: str
    resources: Resources  # all that is paid for, however little of it is declared

    @cached_property
    def estimate(self) -> float:
        return estimate_price(self.resources)

    @cached_property
    def is_accelerated(self) -> bool:
        return any(name in ACCELERATORS for name in self.resources)

    @property
    def is_costly(self) -> bool:
        return series(self.ec2_type) in _COSTLY_SERIES

    @property
    def most_dollars(self) -> float:
        return self.estimate * (_COSTLY_MOST_OVER if self.is_costly else _MOST_OVER)


class HighEstimates:
    def __init__(self, known: Iterable[tuple[Machine, float]], per_dollar: float) -> None:
        self._known = [(machine, price) for machine, price in known if machine.estimate and price]
        # The known prices show the unit, which may be another currency or a weight, and how dear the region is.
        ratios = [price / machine.estimate for machine, price in self._known]
        self._unit = max(per_dollar, median(ratios or [0.0]))

    def of(self, machine: Machine, spot_price: float) -> float:
        """Accelerated types are compared only with their like, or plain work would be sent to a GPU."""
        rivals = [(each, price) for each, price in self._known if each.is_accelerated == machine.is_accelerated]
        at_worst_rate = machine.estimate * max((price / each.estimate for each, price in rivals), default=0.0)
        larger = min((price for each, price in rivals if machine.resources.fits_in(each.resources)), default=0.0)
        return round(max(machine.most_dollars * self._unit, _MARGIN * max(at_worst_rate, larger, spot_price)), 6)
