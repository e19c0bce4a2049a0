"""`get_capacity`: what the cluster has, and what it could have within its limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from autoscaler.client.connection import connect
from autoscaler.model.amounts import UNIT, Resources, plain_amount
from autoscaler.model.demand import Shape
from autoscaler.model.labels import MARKET_LABEL, ZONE_LABEL, Selector

T = TypeVar("T", "Nodes", "Offer")


def get_capacity() -> "Capacity":
    """Asks the running loop what the cluster has and could have, as of its last tick."""
    return Capacity(connect().call("GET", "/v1/capacity"))


@dataclass(frozen=True)
class Nodes:
    """A group of `count` equal nodes in `Capacity.nodes`. `type` is empty for nodes that the loop did not launch."""

    type: str
    state: str
    total: dict[str, float]
    free: dict[str, float]
    labels: dict[str, str]
    count: int


@dataclass(frozen=True)
class Offer:
    """A type in `Capacity.types`. `more` is how many more nodes of it the limits allow now, or None for no limit."""

    name: str
    resources: dict[str, float]
    labels: dict[str, str]
    price: float
    dedicated: bool
    more: int | None


class Capacity:
    """What the cluster has and could have, as `get_capacity` returns it. Amounts are by resource, memory in bytes.

    `nodes` is a tuple of `Nodes`, and `types` a tuple of `Offer`. `more_nodes` and `more_hourly_cost` are what the
    cluster's limits leave, or None where there is no limit.
    """

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.nodes = tuple(_read(Nodes, entry) for entry in described["nodes"])
        self.types = tuple(_read(Offer, entry) for entry in described["types"] if entry["allowed"])
        self.more_nodes: int | None = described["more_nodes"]
        self.more_hourly_cost: float | None = described["more_hourly_cost"]
        self._more_resources: Mapping[str, float] = described.get("more_resources", {})
        self._places = {entry["name"]: entry.get("places", [("", "")]) for entry in described["types"]}

    @property
    def total(self) -> dict[str, float]:
        """All resources of the ready nodes, including the head."""
        return self._summed("total", ready=True)

    @property
    def free(self) -> dict[str, float]:
        """The unused resources of the ready nodes."""
        return self._summed("free", ready=True)

    @property
    def booting(self) -> dict[str, float]:
        """The resources of the nodes that are launched and not ready yet."""
        return self._summed("total", ready=False)

    @property
    def obtainable(self) -> dict[str, float]:
        """How much more of each resource, taken alone, the limits allow; infinite where there is no limit.

        Under a cost limit this is a lower bound: another mix of types may reach a little more.
        """
        names = {name for offer in self.types for name in offer.resources}
        most = {name: min(self._most(name), self._more_resources.get(name, math.inf)) for name in sorted(names)}
        return {name: each if each == math.inf else plain_amount(round(each * UNIT)) for name, each in most.items()}

    def can_fit(self, bundle: Mapping[str, float | str], labels: Mapping[str, str] | None = None) -> bool:
        """Whether one node, running or still to be launched, could ever hold the bundle. `labels` is a selector."""
        shape = Shape(Resources.parse(bundle), Selector.parse(labels))
        sizes = [(nodes.total, nodes.labels) for nodes in self.nodes]
        sizes += [
            (offer.resources, {ZONE_LABEL: zone, MARKET_LABEL: market, **offer.labels})
            for offer in self.types
            for zone, market in self._places[offer.name]
        ]
        return any(shape.fits(Resources.of(resources), has) for resources, has in sizes)

    def __repr__(self) -> str:
        return f"<Capacity total={self.total} free={self.free} obtainable={self.obtainable}>"

    def _summed(self, key: str, ready: bool) -> dict[str, float]:
        chosen = (nodes for nodes in self.nodes if (nodes.state == "ready") == ready)
        return Resources.total(Resources.of(getattr(nodes, key)).times(nodes.count) for nodes in chosen).plain()

    def _most(self, name: str) -> float:
        offers = [offer for offer in self.types if name in offer.resources]
        largest_first = sorted(offers, key=lambda offer: (-offer.resources[name], offer.price))
        best_value_first = sorted(offers, key=lambda offer: offer.price / offer.resources[name])
        return max(self._bought(name, largest_first), self._bought(name, best_value_first))

    def _bought(self, name: str, offers: list[Offer]) -> float:
        budget, amount = Budget(self), 0.0
        for offer in offers:
            if (count := budget.allows(offer)) == math.inf:
                return math.inf
            budget.spend(offer, int(count))
            amount += count * offer.resources[name]
        return amount


class Budget:
    """What is left of a capacity's limits while purchases are tried out."""

    def __init__(self, capacity: Capacity) -> None:
        self._nodes, self._dollars = _or_endless(capacity.more_nodes), _or_endless(capacity.more_hourly_cost)
        self._spent: dict[str, int] = {}

    def allows(self, offer: Offer) -> float:
        affordable = self._dollars / offer.price + 1e-9 if offer.price else math.inf
        most = min(_or_endless(offer.more) - self._spent.get(offer.name, 0), self._nodes, affordable)
        return most if most == math.inf else max(0, int(most))

    def spend(self, offer: Offer, count: int) -> None:
        self._spent[offer.name] = self._spent.get(offer.name, 0) + count
        self._nodes -= count
        self._dollars -= count * offer.price


def _or_endless(limit: float | None) -> float:
    return math.inf if limit is None else limit


def _read(kind: type[T], entry: Mapping[str, Any]) -> T:
    return kind(**{field.name: entry[field.name] for field in fields(kind)})
