"""Fills the cache from the Pricing and spot price APIs. Both are optional, so neither is retried or waited for."""

import json
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from autoscaler.control.ports.clock import Clock
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import ON_DEMAND, SPOT
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.lookups import batches

_LIFETIMES = {ON_DEMAND: 24 * 3600.0, SPOT: 600.0}
_REST_AFTER_FAILURE = 600.0
_MOST_ASKED_SINGLY = 10  # the whole region is about as many pages
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "preInstalledSw": "NA",
    "marketoption": "OnDemand",
}


class Pricing:
    def __init__(self, api: Api, cache: Cache, clock: Clock) -> None:
        self._api, self._cache, self._clock = api, cache, clock
        self._failures: dict[str, tuple[float, str]] = {}

    def refresh(self, on_demand: Collection[str], spot: Collection[str]) -> list[str]:
        """Returns warnings. A price that was known stays, however old, until there is a newer one."""
        warnings = []
        for section, names, ask, instead in (
            (ON_DEMAND, on_demand, self._on_demand, "an estimate from its size; a price or price_file is exact"),
            (SPOT, spot, self._spot, "its on-demand price"),
        ):
            self._fill(section, names, ask)
            known = self._cache.values(section)
            if unknown := sorted({name for name in names if not known.get(name)}):
                cause = self._failures[section][1] if section in self._failures else "AWS lists none"
                more = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
                warnings.append(f"no {section} price for {unknown[0]}{more} ({cause}), so each goes by {instead}")
        return warnings

    def _fill(self, section: str, names: Collection[str], ask: Callable[[Sequence[str]], dict[str, Any]]) -> None:
        now = self._clock.now()
        stale = self._cache.stale(section, names, now, _LIFETIMES[section])
        if not stale or (section in self._failures and now < self._failures[section][0] + _REST_AFTER_FAILURE):
            return
        try:
            found = ask(stale)
        except AwsError as error:
            self._failures[section] = now, str(error)
        except (ValueError, KeyError, TypeError):
            self._failures[section] = now, "the answer cannot be read"
        else:
            self._failures.pop(section, None)
            known = self._cache.values(section)
            self._cache.store(section, {name: known.get(name, {}) for name in stale} | found, now)

    def _on_demand(self, names: Sequence[str]) -> dict[str, float]:
        prices = {}
        for only in [{"instanceType": name} for name in names] if len(names) <= _MOST_ASKED_SINGLY else [{}]:
            terms = {**_PLAIN_LINUX, "regionCode": self._api.region, **only}
            parameters = {
                "ServiceCode": "AmazonEC2",
                "Filters": [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()],
            }
            for text in self._api.pages("pricing", "GetProducts", parameters, "PriceList", retry_if=_is_throttled):
                product = json.loads(text)
                for term in product["terms"].get("OnDemand", {}).values():
                    for rate in term["priceDimensions"].values():
                        if dollars := float(rate["pricePerUnit"].get("USD", 0)):
                            prices[product["product"]["attributes"]["instanceType"]] = dollars
        return prices

    def _spot(self, names: Sequence[str]) -> dict[str, dict[str, float]]:
        prices: dict[str, dict[str, float]] = {}
        now = datetime.fromtimestamp(self._clock.now(), UTC)
        for batch in batches(names):
            parameters = {"InstanceTypes": batch, "ProductDescriptions": ["Linux/UNIX"], "StartTime": now}
            history = self._api.pages(
                "ec2", "DescribeSpotPriceHistory", parameters, "SpotPriceHistory", retry_if=_is_throttled
            )
            for each in sorted(history, key=lambda each: each["Timestamp"]):
                prices.setdefault(each["InstanceType"], {})[each["AvailabilityZone"]] = float(each["SpotPrice"])
        return prices


def _is_throttled(error: AwsError) -> bool:
    return error.is_throttled
