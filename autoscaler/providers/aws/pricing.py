"""Fills the cache from the Pricing and spot price APIs. Both are optional, so neither is waited for long."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from autoscaler.control.ports.clock import Clock
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import ON_DEMAND, SPOT
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.lookups import batches
from autoscaler.providers.aws.partitions import partition_of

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

_Ask = Callable[[Sequence[str]], Iterator[tuple[str, Any]]]


class Pricing:
    def __init__(self, api: Api, cache: Cache, clock: Clock) -> None:
        self._api, self._cache, self._clock, self._partition = api, cache, clock, partition_of(api.region)
        self._failures: dict[str, tuple[float, str]] = {}
        self._has_answered = False  # in this round of calls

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
                more = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
                cause = self._cause(section)
                warnings.append(f"no {section} price for {unknown[0]}{more} ({cause}), so each is priced at {instead}")
        if (on_demand or spot) and (currency := self._partition.currency) != "USD":
            warnings.append(
                f"AWS prices {self._api.region} in {currency}, so every price and max_hourly_cost are taken to be in "
                f"{currency}, though they are shown with $"
            )
        return warnings

    def _cause(self, section: str) -> str:
        if section not in self._failures:
            return "AWS lists none"
        needs_profile = section == ON_DEMAND and not self._partition.has_own_pricing
        advice = "; GovCloud's are read with a commercial account, which provider.pricing_profile names"
        return self._failures[section][1] + advice * needs_profile

    def _fill(self, section: str, names: Collection[str], ask: _Ask) -> None:
        now = self._clock.now()
        stale = self._cache.stale(section, names, now, _LIFETIMES[section])
        if not stale or (section in self._failures and now < self._failures[section][0] + _REST_AFTER_FAILURE):
            return
        known, found, self._has_answered = self._cache.values(section), {}, False
        try:
            for name, price in ask(stale):
                found[name], self._has_answered = price, True
        except AwsError as error:
            self._failures[section] = now, str(error)
        except (ValueError, KeyError, TypeError):
            self._failures[section] = now, "the answer cannot be read"
        else:
            self._failures.pop(section, None)
            found = {name: known.get(name, {}) for name in stale} | found
        if found:
            self._cache.store(section, found, now)

    def _on_demand(self, names: Sequence[str]) -> Iterator[tuple[str, float]]:
        for only in [{"instanceType": name} for name in names] if len(names) <= _MOST_ASKED_SINGLY else [{}]:
            terms = {**_PLAIN_LINUX, "regionCode": self._api.region, **only}
            parameters = {
                "ServiceCode": "AmazonEC2",
                "Filters": [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()],
            }
            for text in self._api.pages("pricing", "GetProducts", parameters, "PriceList", retry_if=self._may_retry):
                yield from _prices_in(text, self._partition.currency)

    def _spot(self, names: Sequence[str]) -> Iterator[tuple[str, dict[str, float]]]:
        """Each type's zones, as far as they are read or were known."""
        prices, now = self._cache.values(SPOT), datetime.fromtimestamp(self._clock.now(), UTC)
        newest: dict[tuple[str, str], datetime] = {}
        for batch in batches(names):
            parameters = {"InstanceTypes": batch, "ProductDescriptions": ["Linux/UNIX"], "StartTime": now}
            for each in self._api.pages(
                "ec2", "DescribeSpotPriceHistory", parameters, "SpotPriceHistory", retry_if=self._may_retry
            ):
                name, zone, at = each["InstanceType"], each["AvailabilityZone"], each["Timestamp"]
                if at >= newest.get((name, zone), at):
                    newest[name, zone], prices[name] = at, {**prices.get(name, {}), zone: float(each["SpotPrice"])}
                    yield name, prices[name]

    def _may_retry(self, error: AwsError) -> bool:
        """A service that has not answered at all may be out of reach, as from a private subnet."""
        return error.is_throttled or (error.is_passing and self._has_answered)


def _prices_in(text: str, currency: str) -> list[tuple[str, float]]:
    """Nothing for a product that cannot be read, which must not cost the others their prices."""
    try:
        product = json.loads(text)
        rates = (rate for term in product["terms"]["OnDemand"].values() for rate in term["priceDimensions"].values())
        # A partition lists one currency, so its prices agree even where that is not the one expected.
        prices = (float(by.get(currency) or by.popitem()[1]) for by in (rate["pricePerUnit"] for rate in rates))
        return [(product["product"]["attributes"]["instanceType"], each) for each in prices if 0 < each < math.inf]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
