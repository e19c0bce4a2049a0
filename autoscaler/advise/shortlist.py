"""Sets of types that are worth a replay, by an estimate of the bill that needs none."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape

_MOST_SHAPES = 1000
_MOST_ADDED = 12
_LEAST_GAIN = 0.002
# How many tasks of its own shape a task is taken to share a node with. Only a replay can tell which is nearest.
_SHARING = (1, 3, 1000)


def rankings(
    hours: Mapping[Shape, float], present: Sequence[InstanceType], addable: Sequence[InstanceType]
) -> list[list[str]]:
    """For each degree of sharing, the types to add, each the one that saves most beside those before it."""
    shapes = sorted((shape for shape in hours if shape.resources), key=lambda shape: -hours[shape])[:_MOST_SHAPES]
    if not (shapes and present and addable):
        return []
    types = [*present, *addable]
    held = np.array([[_held(kind, shape) for shape in shapes] for kind in types], dtype=float)
    prices, weights = np.array([[kind.offerings[0].price] for kind in types]), np.array([hours[at] for at in shapes])
    found = []
    for most in _SHARING:
        # At one cost the smaller node is better, as it is more easily filled.
        costs = np.where(held > 0, prices * weights / np.clip(held, 1, most) * (1 + held / 1000), np.inf)
        order = _greedy(costs[: len(present)].min(axis=0), costs[len(present) :])
        found.append([addable[at].name for at in order])
    return found


def cheaper_twin(kind: InstanceType, addable: Sequence[InstanceType]) -> str | None:
    """The cheapest type that holds whatever this one does, if it costs less."""
    twins = (each for each in addable if kind.resources.fits_in(each.resources) and each.price < kind.price)
    twin = min(twins, key=lambda each: each.price, default=None)
    return twin.name if twin else None


def _held(kind: InstanceType, shape: Shape) -> int:
    if not kind.could_hold(shape):
        return 0
    return min(kind.resources[name] // amount for name, amount in shape.resources.items())


def _greedy(cheapest: NDArray[np.float64], costs: NDArray[np.float64]) -> list[int]:
    is_held = np.isfinite(cheapest)
    cheapest, costs, order = cheapest[is_held], costs[:, is_held], list[int]()
    while len(order) < _MOST_ADDED:
        totals = np.minimum(costs, cheapest).sum(axis=1)
        if totals[best := int(totals.argmin())] >= cheapest.sum() * (1 - _LEAST_GAIN):
            break
        order.append(best)
        cheapest = np.minimum(cheapest, costs[best])
    return order
