"""Whether bundles fit on the present nodes and on those that the limits still allow."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from autoscaler.client.capacity import Budget, Capacity, Offer
from autoscaler.model.amounts import ACCELERATORS, Resources
from autoscaler.model.demand import Bundles, Shape

NODE_ID = "ray.io/node-id"
Held = Mapping[str, Resources]  # by Ray's id of the node
_Room = tuple[Resources, Mapping[str, str]]


@dataclass(frozen=True)
class Reach:
    """Greedy, so it may say no to a very tight fit, and never says yes to one that does not exist."""

    capacity: Capacity
    rooms: Sequence[_Room]
    offers: Sequence[tuple[Offer, Resources]] = ()

    @classmethod
    def now(cls, capacity: Capacity, given_back: Held) -> "Reach":
        """The free room of ready nodes, if `given_back` were free too."""
        return cls(capacity, _rooms(capacity, given_back, ready_only=True))

    @classmethod
    def with_purchases(cls, capacity: Capacity, given_back: Held, base: Bundles) -> "Reach":
        """No GPU node or dedicated one is counted on for trials of this `base` size that can do without."""
        offers = [(offer, Resources.of(offer.resources)) for offer in capacity.types]
        needed = {name for shape, _ in base for name in shape.resources}
        plain = [each for each in offers if not (each[0].dedicated or ACCELERATORS & each[1].keys() - needed)]
        is_enough = all(any(shape.fits(size, offer.labels) for offer, size in plain) for shape, _ in base)
        return cls(capacity, _rooms(capacity, given_back, ready_only=False), plain if is_enough else offers)

    def holds(self, bundles: Bundles) -> bool:
        # One bundle is a smaller one with steps added, so the order of the amounts is that of their size.
        left = dict(sorted(bundles, key=lambda each: sorted(each[0].resources.items()), reverse=True))
        for room, labels in self.rooms:
            _take(left, _filling(left, room, labels), 1)
        return self._can_buy(dict(left), lambda _: 1) or self._can_buy(left, lambda offer: offer.price or 1e-9)

    def _can_buy(self, left: dict[Shape, int], cost: Callable[[Offer], float]) -> bool:
        budget = Budget(self.capacity)
        while left:
            largest = next(iter(left))
            options = [
                (offer, _filling(left, size, offer.labels))
                for offer, size in self.offers
                if largest.fits(size, offer.labels) and budget.allows(offer)
            ]
            if not options:
                return False
            offer, filling = max(options, key=lambda option: option[1][largest] / cost(option[0]))
            count = int(min(budget.allows(offer), *(left[shape] // each for shape, each in filling.items())))
            budget.spend(offer, count)
            _take(left, filling, count)
        return True


def _rooms(capacity: Capacity, given_back: Held, ready_only: bool) -> list[_Room]:
    rooms: list[_Room] = []
    for nodes in capacity.nodes:
        if nodes.state == "ready" or not ready_only:
            free = Resources.total((Resources.of(nodes.free), given_back.get(nodes.labels.get(NODE_ID, ""), {})))
            # The view is a few seconds old, and may not show what was given back as taken yet.
            room = Resources({name: min(most, free.get(name, 0)) for name, most in Resources.of(nodes.total).items()})
            rooms += [(room, nodes.labels)] * nodes.count
    return rooms


def _filling(left: Mapping[Shape, int], room: Resources, labels: Mapping[str, str]) -> dict[Shape, int]:
    filling = {}
    for shape, count in left.items():
        if shape.fits(room, labels):
            most = min((room[name] // amount for name, amount in shape.resources.items()), default=math.inf)
            filling[shape] = int(min(count, most))
            room = room.minus(shape.resources.times(filling[shape]))
    return filling


def _take(left: dict[Shape, int], filling: Mapping[Shape, int], nodes: int) -> None:
    for shape, count in filling.items():
        left[shape] -= count * nodes
        if not left[shape]:
            del left[shape]
