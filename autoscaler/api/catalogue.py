"""An instance type as JSON, with where each of its figures came from."""

from typing import Any

from autoscaler.model.catalogue import InstanceType, Market, Offering, PriceSource


def describe_type(kind: InstanceType, unavailable: str = "") -> dict[str, Any]:
    cheapest = kind.offerings[0]
    return {
        "name": kind.name,
        "provider": kind.provider,
        "region": kind.region,
        "prepaid": kind.prepaid + sum(kind.reserved.values()),
        "resources": kind.resources.plain(),
        "resource_sources": {name: _size_source(kind, name) for name in sorted(kind.resources)},
        "price": cheapest.price,
        "price_source": price_source(kind, cheapest),
        "market": cheapest.market,
        "offerings": [
            {"price": each.price, "price_source": price_source(kind, each), "market": each.market, "zone": each.zone}
            for each in kind.offerings
        ],
        "min_workers": kind.min_workers,
        "max_workers": kind.max_workers,
        "entry": kind.family[0] if kind.family else None,
        "total_max_workers": kind.family[1] if kind.family else None,
        "labels": dict(kind.labels),
        "dedicated": kind.dedicated,
        "unavailable": unavailable,
    }


def price_source(kind: InstanceType, offering: Offering) -> PriceSource:
    if offering.market is Market.SPOT and kind.spot_by_file:
        return PriceSource.PRICE_FILE
    if offering.market is Market.SPOT and offering.price == kind.spot_price:
        return PriceSource.CONFIG
    return kind.price_source if offering.price == kind.price else PriceSource.PROVIDER


def _size_source(kind: InstanceType, resource: str) -> str:
    looked_up = "price_file" if kind.sized_by_file else "provider"
    return "measured" if resource in kind.measured else "config" if resource in kind.declared else looked_up
