"""Groups each type's offerings (zones and markets), keeping apart only those that differ to the planner."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.labels import MARKET_LABEL, ZONE_LABEL, LabelRule, Selector
from autoscaler.model.prepaid import ANY_ZONE, pools_of
from autoscaler.planner.snapshot import Buyable

_MOST_RULES = 64  # beyond these, every zone and market is taken to differ

Rules = frozenset[LabelRule]


def rules_on_offerings(selectors: Iterable[Selector]) -> Rules:
    return frozenset(rule for each in selectors for rule in each.rules if rule.key in (ZONE_LABEL, MARKET_LABEL))


def split(types: tuple[Buyable, ...], rules: Rules) -> list[Buyable]:
    return [part for offer in types for part in (*_prepaid(offer, rules), *_paid(offer, rules))]


def _paid(offer: Buyable, rules: Rules) -> Iterator[Buyable]:
    if not rules:
        yield offer
        return
    available = _alike(offer, offer.choices, rules)
    for likeness, (first, *_) in _alike(offer, offer.type.offerings, rules).items():
        if group := available.get(likeness):
            yield replace(offer, price=group[0].price, offerings=tuple(group), example=group[0])
        else:
            yield replace(offer, price=first.price, available=0, example=first)


def _prepaid(offer: Buyable, rules: Rules) -> Iterator[Buyable]:
    for pool in pools_of(offer.type) if offer.type.prepaid or offer.type.reserved else ():
        usable = (each for each in offer.choices if each.market is Market.ON_DEMAND and pool in (ANY_ZONE, each.zone))
        for group in _alike(offer, usable, rules).values():
            free = tuple(each.as_prepaid() for each in group)
            yield replace(offer, price=0.0, offerings=free, example=free[0], prepaid_pool=pool)


def _alike(offer: Buyable, offerings: Iterable[Offering], rules: Rules) -> dict[object, list[Offering]]:
    groups: dict[object, list[Offering]] = {}
    for offering in offerings:
        labels = offer.type.labels_in(offering)
        likeness: object = labels.get(ZONE_LABEL), labels.get(MARKET_LABEL)
        if len(rules) <= _MOST_RULES:
            likeness = tuple(rule.matches(labels) for rule in rules)
        groups.setdefault(likeness, []).append(offering)
    return groups
