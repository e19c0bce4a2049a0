"""Chooses the zone of each launch. Spot nodes spread over zones with close prices, so that few are lost at once."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable

from autoscaler.model.catalogue import Market, Offering
from autoscaler.planner.snapshot import Buyable, NodeView

CLOSE = 1.05


class Spreader:
    def __init__(self, nodes: Iterable[NodeView], price_left: float | None) -> None:
        """`price_left` is what max_hourly_cost leaves with every launch at its best offering."""
        self._nodes, self._price_left = nodes, math.inf if price_left is None else price_left
        self._counts: Counter[tuple[str, str]] | None = None

    def spread(self, offer: Buyable, number: int, together: bool = False) -> list[tuple[Offering, int]]:
        best, name = offer.choices[0], offer.type.name
        close = {
            each.zone: each
            for each in reversed(offer.choices if best.market is Market.SPOT else ())
            if each.market is Market.SPOT and offer.cost_of(each) <= CLOSE * offer.cost_of(best)
            if (each.price - best.price) * number <= self._price_left
        }
        if len(close) < 2:
            return [(best, number)]
        if self._counts is None:
            spot = (node for node in self._nodes if node.serving and node.offering.market is Market.SPOT)
            self._counts = Counter((node.type_name, node.offering.zone) for node in spot)
        pools = sorted((self._counts[name, zone], offer.choices.index(each), zone) for zone, each in close.items())
        given: Counter[str] = Counter()
        while left := number - given.total():
            count, place, zone = pools[0]
            step = left if together else max(1, left // (8 * len(pools)))
            heapq.heapreplace(pools, (count + step, place, zone))
            given[zone] += step
            self._counts[name, zone] += step
            self._price_left -= (close[zone].price - best.price) * step
        return [(close[zone], count) for zone, count in given.items()]
