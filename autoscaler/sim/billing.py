"""What each node costs, once the nodes that are paid for in advance are taken off."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autoscaler.model.catalogue import InstanceType, Market
from autoscaler.sim.cloud import Rental


@dataclass(frozen=True, slots=True)
class Charge:
    rental: Rental
    seconds: float
    prepaid_seconds: float

    @property
    def price(self) -> float:
        """Its mean over the node's life."""
        return self.rental.price * (1 - self.prepaid_seconds / self.seconds)


def charges(rentals: Sequence[Rental], end: float) -> list[Charge]:
    by_type = defaultdict(list)
    for rental in rentals:
        if (rental.kind.prepaid or rental.kind.reserved) and rental.instance.market is Market.ON_DEMAND:
            by_type[rental.kind.name].append(rental)
    prepaid: dict[str, float] = {}
    for alike in by_type.values():
        prepaid |= _prepaid_seconds(alike[0].kind, alike, end)
    return [Charge(each, each.seconds(end), prepaid.get(each.instance.id, 0.0)) for each in rentals]


def standing_cost(rentals: Sequence[Rental], end: float) -> float:
    """Dollars an hour, for the nodes that are still up at `end`."""
    up = [replace(each, launched_at=end) for each in rentals if each.ended_at is None]
    return sum(each.price for each in charges(up, end + 3600))


def _prepaid_seconds(kind: InstanceType, rentals: Sequence[Rental], end: float) -> dict[str, float]:
    """Only the count is paid for, so at each moment the nodes that run share it evenly."""
    steps = [(each.launched_at, +1, each.instance) for each in rentals]
    steps += [(each.launched_at + each.seconds(end), -1, each.instance) for each in rentals]
    running: Counter[str] = Counter()
    so_far: dict[str, float] = defaultdict(float)  # by zone, for a node that has always been there
    seconds: dict[str, float] = defaultdict(float)
    before = 0.0
    for at, step, instance in sorted(steps, key=lambda each: each[0]):
        unreserved = {zone: max(0, count - kind.reserved.get(zone, 0)) for zone, count in running.items() if count}
        unpaid = max(0.0, 1 - kind.prepaid / (sum(unreserved.values()) or 1))
        for zone, count in unreserved.items():
            so_far[zone] += (at - before) * (1 - unpaid * count / running[zone])
        before = at
        running[instance.zone] += step
        seconds[instance.id] -= step * so_far[instance.zone]
    return seconds
