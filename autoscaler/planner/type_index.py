"""An index of the types. A set of types is an integer with one bit for each, cheapest first.

A type whose offerings differ to the demand stands here once for each group of them.
"""

import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate

import numpy as np

from autoscaler.model.amounts import ACCELERATORS, GPU
from autoscaler.model.catalogue import Market, estimate_price
from autoscaler.model.labels import MARKET_LABEL, PROVIDER_LABEL, REGION_LABEL, TYPE_LABEL, ZONE_LABEL, Selector
from autoscaler.planner.claims import Need
from autoscaler.planner.fit_table import FitTable
from autoscaler.planner.offerings import Rules, split
from autoscaler.planner.packing import bits, devices
from autoscaler.planner.snapshot import Buyable

# Parts of a price that are added to break ties. Together they stay under 0.003%.
_FOR_EACH_DOUBLING = 1e-6
_FOR_AN_ACCELERATOR = 1e-5
_MOST_REMEMBERED = 50_000
_MOST_KEPT = 12


class TypeIndex:
    def __init__(self, types: tuple[Buyable, ...], rules: Rules, region: str) -> None:
        self.types, self.rules, self.region = types, rules, region
        self.offers = sorted(split(types, rules), key=_preference)
        self.places: Counter[str] = Counter()  # by type
        for place, offer in enumerate(self.offers):
            self.places[offer.type.name] += 1 << place
        self._whole = {offer.type.name: offer for offer in types}
        self.by_name = {offer.type.name: offer.type for offer in types}
        self.regions = sorted({offer.type.region for offer in types if offer.type.max_workers != 0} - {""})
        self.with_prepaid = [each for each in self.by_name.values() if each.prepaid or each.reserved]
        self.has_families = any(offer.type.family for offer in types)
        self.has_limits = self.has_families or any(offer.type.max_workers is not None for offer in types)
        self.best_on_spot = {o.type.name for o in types if o.available is None and o.choices[0].market is Market.SPOT}
        self.minimums = [offer for offer in self.offers if offer.type.min_workers]
        self.devices = [devices.pieces_of(offer.type.resources.get(GPU, 0)) for offer in self.offers]
        self.everything = (1 << len(self.offers)) - 1
        self.dedicated = self._where(lambda offer: offer.type.dedicated)
        # These say where a node is bought, and not which type it is.
        declared = {key for offer in self.members(self.dedicated) for key in offer.type.labels}
        self._of_any_type = {PROVIDER_LABEL, REGION_LABEL, ZONE_LABEL, MARKET_LABEL} - declared
        self.prepaid = self._where(lambda offer: offer.prepaid_pool is not None)
        self.is_unlimited = not (self.has_limits or self.prepaid) and all(o.available is None for o in self.offers)
        self._enabled = self._where(lambda offer: offer.type.max_workers != 0)
        self.remote = self._where(lambda offer: offer.type.region not in ("", region)) if region else 0
        self.least_price = min((offer.price for offer in self.offers if offer.price), default=1.0)
        self.costs = {in_few: [self._cost(offer, in_few) for offer in self.offers] for in_few in (False, True)}
        self.table = FitTable([o.type.resources for o in self.offers], [o.labels for o in self.offers])
        self.prices = np.array([offer.price for offer in self.offers])
        self._ladders: dict[str, tuple[list[int], list[int]]] = {}
        self._verdicts: dict[Need, tuple[int, int, int]] = {}
        self.sizes = lru_cache(maxsize=8)(self._sizes)

    def _sizes(self, names: tuple[str, ...]) -> list[tuple[int, ...]]:
        return [tuple([offer.type.resources.get(name, 0) for name in names]) for offer in self.offers]

    def offer(self, type_name: str) -> Buyable:
        return self._whole[type_name]

    def members(self, types: int) -> Iterator[Buyable]:
        while types:
            lowest = types & -types
            yield self.offers[lowest.bit_length() - 1]
            types ^= lowest

    def eligible(self, need: Need) -> int:
        """The types that may be bought for it, limits aside."""
        return self._verdict(need)[0]

    def closed(self, need: Need) -> int:
        """The dedicated types that are not for it."""
        return self._verdict(need)[1] if self.dedicated else 0

    def elsewhere(self, need: Need) -> int:
        """The types that would hold it, and are in another region."""
        return self._verdict(need)[2]

    def with_at_least(self, name: str, amount: int) -> int:
        amounts, masks = self._ladder(name)
        return masks[bisect_left(amounts, amount)]

    def with_most(self, name: str, types: int) -> Buyable:
        amounts, masks = self._ladder(name)
        beyond = bisect_left(masks, True, key=lambda mask: not mask & types)
        return next(self.members(types & self.with_at_least(name, amounts[beyond - 1]) if beyond else types))

    def matching(self, selector: Selector) -> int:
        return bits.as_integer(self.table.matching(selector)) if selector else self.everything

    def _where(self, test: Callable[[Buyable], bool]) -> int:
        return sum(1 << place for place, offer in enumerate(self.offers) if test(offer))

    def _ladder(self, name: str) -> tuple[list[int], list[int]]:
        """The types' amounts in rising order, and for each place in it the types from there on."""
        if name not in self.table.amounts:
            return [], [0]
        if name not in self._ladders:
            places, amounts = self.table.amounts[name]
            order = np.argsort(amounts, kind="stable")
            masks = accumulate(places[order[::-1]].tolist(), lambda mask, place: mask | 1 << place, initial=0)
            self._ladders[name] = amounts[order].tolist(), list(masks)[::-1]
        return self._ladders[name]

    def _verdict(self, need: Need) -> tuple[int, int, int]:
        if (verdict := self._verdicts.get(need)) is None:
            if len(self._verdicts) > _MOST_REMEMBERED:
                self._verdicts.clear()
            fitting = self.matching(need.selector)
            for name, amount in need.resources.items():
                fitting &= self.with_at_least(name, amount)
            if devices.has_fraction(need.shares) and need.shares != devices.pieces_of(need.resources[GPU]):
                # More devices never hold less.
                amounts = self._ladder(GPU)[0]
                enough = bisect_left(amounts, True, key=lambda gpus: devices.fit(need.shares, devices.pieces_of(gpus)))
                fitting &= self._ladder(GPU)[1][enough]
            named = any(not rule.negated and rule.key not in self._of_any_type for rule in need.selector.rules)
            elsewhere = fitting & self.remote if self.remote and not names_a_place(need.selector) else 0
            fitting ^= elsewhere
            closed = self.dedicated if fitting & self._enabled & ~self.dedicated and not named else 0
            verdict = self._verdicts[need] = fitting & ~closed, closed, elsewhere
        return verdict

    def _cost(self, offer: Buyable, in_few: bool) -> float:
        """At one price, several small nodes beat a large one, unless `in_few`: they can go one at a time."""
        size = estimate_price(offer.type.resources)
        if not offer.price:
            return self.least_price * 1e-6 * (1 + size / (1 + size))
        doublings = math.log2(offer.price / self.least_price) * (-1 if in_few else 1)
        has_accelerator = not ACCELERATORS.isdisjoint(offer.type.resources)
        return offer.cost * (1 + doublings * _FOR_EACH_DOUBLING + has_accelerator * _FOR_AN_ACCELERATOR)


_latest: deque[TypeIndex] = deque(maxlen=_MOST_KEPT)


def index_of(types: tuple[Buyable, ...], rules: Rules = frozenset(), region: str = "") -> TypeIndex:
    """The loop passes the same tuple until the catalogue or the stock changes."""
    for index in _latest.copy():
        if index.types is not types:
            _latest.clear()
        elif index.rules == rules and index.region == region:
            return index
    _latest.append(index := TypeIndex(types, rules, region))
    return index


def names_a_place(selector: Selector) -> bool:
    keys = PROVIDER_LABEL, REGION_LABEL, ZONE_LABEL, TYPE_LABEL
    return any(rule.key in keys and not rule.negated for rule in selector.rules)


def _preference(offer: Buyable) -> tuple[float, int, float, str]:
    """At one price the plainer type, and then the roomier, which forgives an engine's careless placement."""
    resources = offer.type.resources
    return offer.cost, len(resources), -estimate_price(resources), offer.type.name
