"""Instance types, and the offerings in which each is sold."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from autoscaler.model.amounts import ACCELERATORS, CPU, MEMORY, UNIT, Resources
from autoscaler.model.demand import Shape
from autoscaler.model.labels import MARKET_LABEL, PROVIDER_LABEL, REGION_LABEL, TYPE_LABEL, ZONE_LABEL

# Rounded from EC2's on-demand list prices, in dollars an hour.
_PRICE_OF_CPU, _PRICE_OF_GIB, _PRICE_OF_ACCELERATOR = 0.034, 0.004, 0.8
# Enough that, of two types of one size, the plain one is bought for plain work.
_PRICE_OF_OTHER_RESOURCE = 0.01


class Market(StrEnum):
    """The market in which a node is launched."""

    ON_DEMAND = "on-demand"
    SPOT = "spot"


class PriceSource(StrEnum):
    CONFIG = "config"
    PRICE_FILE = "price_file"
    PROVIDER = "provider"
    ESTIMATE = "estimate"


@dataclass(frozen=True, slots=True)
class Offering:
    """One way to get a type: a market and a zone, at a price. Stock runs out by offering, and quota by group."""

    price: float
    market: Market = Market.ON_DEMAND
    zone: str = ""
    subnet: str = ""
    quota_group: str = ""  # offerings of any type that share a quota; empty: the type's own in this market
    prepaid: bool = False  # it is paid for whether it runs or not, so its price is 0

    def __str__(self) -> str:
        where = self.zone or self.subnet
        market = "prepaid" if self.prepaid else str(self.market)
        return f"{market} in {where}" if where else market

    @property
    def aside(self) -> str:
        """Text to put after a type's name in a message, such as " (spot)". Empty for plain on-demand."""
        return f" ({self})" if self.zone or self.prepaid or self.market is Market.SPOT else ""

    def as_prepaid(self) -> "Offering":
        return replace(self, price=0.0, prepaid=True)


@dataclass(frozen=True)
class InstanceType:
    """A type from the config, with the size, price and offerings that its provider has added."""

    name: str
    resources: Resources
    price: float
    price_source: PriceSource = PriceSource.CONFIG
    spot_price: float | None = None  # as configured
    declared: Mapping[str, int] = field(default_factory=dict)  # as configured, zeros too; the rest was looked up
    measured: frozenset[str] = frozenset()  # resources that a measurement of a real node has changed
    sized_by_file: bool = False  # what was looked up is from the price file
    spot_by_file: bool = False  # and so are its spot prices
    min_workers: int = 0
    max_workers: int | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    dedicated: bool = False
    processes: int | None = None  # None: the engine's setting
    idle_timeout: float | None = None  # None: the loop chooses
    join_timeout: float = 600.0
    node_config: Mapping[str, Any] = field(default_factory=dict)
    setup_commands: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # lines of a requirements file
    install_engine: bool | None = None  # before the set-up commands; None: only if there are none
    markets: tuple[Market, ...] = (Market.ON_DEMAND,)
    subnets: tuple[str, ...] = ()
    match: Mapping[str, Any] | None = None  # bounds that make this entry stand for many of the provider's types
    provider_offerings: tuple[Offering, ...] = ()  # set by a provider that knows zones, prices or quotas
    provider_parameters: Mapping[str, Any] = field(default_factory=dict)  # launch parameters from outside the entry
    provider: str = ""  # its name in the config
    region: str = ""  # set by a provider that knows it
    prepaid: int = 0  # on-demand nodes, in any zone, that are paid for whether they run or not
    reserved: Mapping[str, int] = field(default_factory=dict)  # the same by zone, set by a provider that knows them
    queue_timeout: float | None = None
    family: tuple[str, int] | None = None  # the entry that it comes from, and the most nodes of all its types
    bought_as: Offering | None = None  # set for the type of one launch, so that `node_labels` has its zone and market

    @cached_property
    def node_labels(self) -> Mapping[str, str]:
        return self.labels_in(self.bought_as)

    def labels_in(self, offering: Offering | None) -> Mapping[str, str]:
        """The labels of a node that is launched in `offering`. A label that the config declares wins."""
        where = (offering.zone, offering.market) if offering else ("", "")
        if where not in self._labels:
            keys = TYPE_LABEL, PROVIDER_LABEL, REGION_LABEL, ZONE_LABEL, MARKET_LABEL
            built_in = zip(keys, (self.name, self.provider, self.region, *where), strict=True)
            self._labels[where] = {**{key: str(value) for key, value in built_in if value}, **self.labels}
        return self._labels[where]

    @cached_property
    def _labels(self) -> dict[tuple[str, str], Mapping[str, str]]:
        return {}

    @cached_property
    def offered_labels(self) -> tuple[Mapping[str, str], ...]:
        """Each set of labels that a node of this type can have."""
        return tuple(map(self.labels_in, {(each.zone, each.market): each for each in self.offerings}.values()))

    def could_hold(self, shape: Shape) -> bool:
        return shape.resources.fits_in(self.resources) and (
            not shape.selector or any(map(shape.selector.matches, self.offered_labels))
        )

    @cached_property
    def offerings(self) -> tuple[Offering, ...]:
        """The ways to get the type, cheapest first. At equal prices spot is first, since it never costs more."""
        offerings = self.provider_offerings or tuple(
            Offering(self._price_in(market), market, subnet=subnet)
            for market in self.markets
            for subnet in self.subnets or ("",)
        )
        return tuple(sorted(offerings, key=lambda offering: (offering.price, offering.market != Market.SPOT)))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the launch parameters. Nodes keep it in their tags, so changing the hash replaces every node."""
        parts = [self.node_config, self.setup_commands, self.declared, self.labels, self.provider_parameters]
        # Only where there are any, so that a type without them keeps the fingerprint that its nodes carry.
        parts += [self.packages] if self.packages else []
        parts += [{"processes": self.processes}] if self.processes else []
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]

    def _price_in(self, market: Market) -> float:
        return self.spot_price if market is Market.SPOT and self.spot_price is not None else self.price


def estimate_price(resources: Resources) -> float:
    price = 0.0
    for name, amount in resources.items():
        if name == CPU:
            price += _PRICE_OF_CPU * amount / UNIT
        elif name == MEMORY:
            price += _PRICE_OF_GIB * amount / UNIT / 2**30
        elif name in ACCELERATORS:
            price += _PRICE_OF_ACCELERATOR * amount / UNIT
        else:
            price += _PRICE_OF_OTHER_RESOURCE
    return round(price, 6)
