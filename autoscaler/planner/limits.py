"""Tracks how much the config's limits and prepaid counts still allow. Every check of a limit is made here."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from autoscaler.model.amounts import Resources, format_amount
from autoscaler.model.bounds import describe_bound
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.prepaid import allot, pools_of
from autoscaler.model.values import format_price
from autoscaler.planner.packing.problem import PRICE_SLACK
from autoscaler.planner.snapshot import Buyable, Cause, NodeView, Snapshot
from autoscaler.planner.type_index import TypeIndex, index_of


class Cap(NamedTuple):
    """A limit that several types share, or several offerings of one."""

    key: Literal["max_resources", "total_max_workers", "max_workers", "prepaid"]
    name: str  # of the resource, the entry or the type
    most: int
    zone: str = ""

    def __str__(self) -> str:
        if self.key == "max_resources":
            return f"max_resources of {format_amount(self.name, self.most)} {self.name}"
        return f"the {self.key} of {self.most} for {self.name}"


class Budget:
    """Counts `nodes`, which by default are all of the cluster's own, in any state."""

    def __init__(self, snapshot: Snapshot, nodes: Sequence[NodeView] | None = None) -> None:
        self.snapshot = snapshot
        owned = [node for node in snapshot.nodes if node.owned] if nodes is None else nodes
        self.existing = Counter([node.type_name for node in owned])
        self.bought: Counter[str] = Counter()
        self.price = 0.0  # of what is bought
        self._nodes, self._existing_price = len(owned), math.fsum([node.price for node in owned])
        self._index, self._used = index_of(snapshot.types), Counter[Cap]()
        self._sizes: dict[str, Resources] = {}  # of the types that have nodes
        if snapshot.max_resources or self._index.has_families:
            self._sizes = {node.type_name: node.bought_size or node.total for node in owned}
            for (name, size), number in Counter([(node.type_name, node.bought_size) for node in owned]).items():
                self._used.update({cap: amount * number for cap, amount in self._uses(name, size)})
        for each in self._index.with_prepaid:
            _, left = allot(each, ((node.id, node.offering) for node in owned if node.type_name == each.name))
            self._used.update(
                {Cap("prepaid", each.name, n, zone): n - left[zone] for zone, n in pools_of(each).items()}
            )

    @staticmethod
    def of(other: "Budget") -> "Budget":
        """A copy that keeps nothing of a subclass alive."""
        twin = Budget.__new__(Budget)
        twin.snapshot, twin.existing, twin.bought = other.snapshot, other.existing, other.bought.copy()
        twin.price, twin._nodes, twin._existing_price = other.price, other._nodes, other._existing_price
        twin._index, twin._used, twin._sizes = other._index, other._used.copy(), other._sizes
        return twin

    def add(self, type_name: str, price: float, number: int) -> None:
        self.bought[type_name] += number
        self.price += price * number
        self._nodes += number
        for cap, amount in self._uses(type_name):
            self._used[cap] += amount * number

    def take(self, offer: Buyable, number: int) -> None:
        self.add(offer.type.name, offer.price, number)
        if offer.prepaid_pool is not None:
            self._used[_pool(offer, offer.prepaid_pool)] += number

    def _uses(self, type_name: str, size: Resources | None = None) -> list[tuple[Cap, int]]:
        if not (self.snapshot.max_resources or self._index.has_families):
            return []
        known = self._index.by_name.get(type_name)
        size = size or (known.resources if known else self._sizes.get(type_name, Resources()))
        caps = self.snapshot.max_resources.items()
        uses = [(Cap("max_resources", name, most), size[name]) for name, most in caps if name in size]
        return uses + ([(Cap("total_max_workers", *known.family), 1)] if known and known.family else [])

    def shared_uses(self, offer: Buyable, index: TypeIndex) -> list[tuple[Cap, int]]:
        """What one more node takes of each limit that is not this offer's alone."""
        uses = self._uses(offer.type.name)
        if offer.prepaid_pool is not None:
            uses.append((_pool(offer, offer.prepaid_pool), 1))
        if index.places[offer.type.name].bit_count() > 1 and (most := self.type_left(offer)):
            uses.append((Cap("max_workers", offer.type.name, most), 1))
        return uses

    def left_of(self, cap: Cap) -> int:
        return max(0, cap.most - self._used[cap])

    def offer(self, type_name: str) -> Buyable:
        return self._index.offer(type_name)

    def count(self, type_name: str) -> int:
        return self.existing.get(type_name, 0) + self.bought.get(type_name, 0)

    @property
    def nodes_left(self) -> int | None:
        most = self.snapshot.max_workers
        return None if most is None else max(0, most - self._nodes)

    @property
    def price_left(self) -> float | None:
        most = self.snapshot.max_hourly_cost
        return None if most is None else max(0.0, most - self._existing_price - self.price)

    def type_left(self, offer: Buyable) -> int | None:
        """What the type's own max_workers and its availability allow."""
        name, most = offer.type.name, offer.available
        if offer.type.max_workers is not None:
            below_limit = offer.type.max_workers - self.existing.get(name, 0)
            most = below_limit if most is None else min(most, below_limit)
        return None if most is None else max(0, most - self.bought.get(name, 0))

    def own_left(self, offer: Buyable) -> int | None:
        """The same, and with each shared limit as if this offer had it to itself."""
        most = self.type_left(offer)
        bounds = [self.left_of(cap) // amount for cap, amount in self._uses(offer.type.name)]
        if offer.prepaid_pool is not None:
            bounds.append(self.left_of(_pool(offer, offer.prepaid_pool)))
        return min(bounds if most is None else [most, *bounds], default=None) if bounds else most

    def allowed(self, offer: Buyable) -> float:
        price_left = self.price_left
        affordable = None if price_left is None or not offer.price else (price_left + PRICE_SLACK) // offer.price
        bounds = self.own_left(offer), self.nodes_left, affordable
        return min((most for most in bounds if most is not None), default=math.inf)

    @property
    def node_limit_reached(self) -> str:
        return f"the cluster's {describe_bound('max_workers', self.snapshot.max_workers)} is reached"

    def obstacle(self, offer: Buyable) -> tuple[Cause, str]:
        """Why no more nodes of a type can be launched. Call it only when none can."""
        name, most, cost_limit = offer.type.name, offer.type.max_workers, self.snapshot.max_hourly_cost
        if most is not None and self.count(name) >= most:
            return Cause.LIMIT, f"{name} is at its {describe_bound('max_workers', most)}"
        if self.type_left(offer) == 0:
            where = f" ({offer.example})" if offer.example else ""
            return Cause.UNAVAILABLE, offer.why_not or f"no more of {name}{where} is in stock"
        for cap, amount in self._uses(name):
            if (left := self.left_of(cap)) < amount:
                rest = f"leaves {format_amount(cap.name, left)}, and {name} has {format_amount(cap.name, amount)}"
                return Cause.LIMIT, f"{cap} {rest if left else 'is reached'}"
        if cost_limit is None or self.nodes_left == 0:
            return Cause.LIMIT, self.node_limit_reached
        return Cause.LIMIT, (
            f"max_hourly_cost of {format_price(cost_limit)} leaves {format_price(self.price_left or 0.0)}, "
            f"and {name} costs {format_price(offer.price)}"
        )

    # Each of these says which limit is exceeded, or nothing.

    def over_type_limit(self, node_type: InstanceType) -> str:
        most = node_type.max_workers
        if most is not None and self.count(node_type.name) > most:
            return f"{node_type.name} is over its {describe_bound('max_workers', most)}"
        exceeded = (cap for cap, _ in self._uses(node_type.name) if self._used[cap] > cap.most)
        return next((f"the cluster is over {cap}" for cap in exceeded), "")

    def over_node_limit(self) -> str:
        most = self.snapshot.max_workers
        is_over = most is not None and self._nodes > most
        return f"the cluster is over {describe_bound('max_workers', most)}" if is_over else ""

    def over_cost_limit(self) -> str:
        most = self.snapshot.max_hourly_cost
        if most is None or self._existing_price + self.price <= most + 2 * PRICE_SLACK + most * 1e-12:
            return ""
        return f"the cluster is over max_hourly_cost of {format_price(most)}"


def _pool(offer: Buyable, zone: str) -> Cap:
    return Cap("prepaid", offer.type.name, pools_of(offer.type)[zone], zone)
