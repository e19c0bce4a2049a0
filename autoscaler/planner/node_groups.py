"""Groups equal nodes, and tracks the room that is left on each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from autoscaler.model.amounts import GPU, Resources
from autoscaler.model.demand import Hold, Kind
from autoscaler.model.lifecycle import State
from autoscaler.planner.claims import Claim, Need
from autoscaler.planner.packing import devices
from autoscaler.planner.packing.devices import Pieces
from autoscaler.planner.snapshot import Buyable, NodeView, Snapshot
from autoscaler.planner.type_index import TypeIndex


class Tier(IntEnum):
    """The order in which nodes are given work, so that idle ones can go."""

    FOREIGN = 0
    BUSY = 1
    MINIMUM = 2  # idle, and kept by min_workers
    IDLE = 3
    BOOTING = 4
    NEW_MINIMUM = 5
    NEW = 6


class Space(NamedTuple):
    resources: Resources
    devices: Pieces
    shares: Pieces = ()  # planned for the devices, and on no particular one yet

    @classmethod
    def of(cls, resources: Resources, by_device: Sequence[int] | None = None) -> "Space":
        if by_device is None:
            return cls(resources, devices.pieces_of(resources.get(GPU, 0)))
        return cls(resources, devices.merged((devices.pieces_of(free), 1) for free in by_device))

    def most(self, need: Need, wanted: int) -> int:
        for name, amount in need.resources.items():
            wanted = min(wanted, self.resources.get(name, 0) // amount)
        return wanted and devices.most_beside(self.shares, need.shares, self.devices, wanted)

    def without(self, need: Need, count: int) -> "Space":
        shares = devices.merged(((self.shares, 1), (need.shares, count))) if need.shares else self.shares
        return Space(self.resources.minus(need.resources.times(count)), self.devices, shares)


class NodeGroup(NamedTuple):
    tier: Tier
    nodes: Sequence[NodeView]  # this group is `number` of them from `start`; of new nodes, there is one example
    start: int
    number: int
    free: Space  # for pending work and headroom
    unrequested: Space  # for requests
    hints: tuple[Hold, ...] = ()  # the nodes' holds that have not been followed yet
    given: tuple[tuple[Claim, int], ...] = ()  # to each node
    offer: Buyable | None = None  # of new nodes

    @classmethod
    def new(cls, offer: Buyable, number: int, tier: Tier = Tier.NEW) -> "NodeGroup":
        size, space = offer.type.resources, Space.of(offer.type.resources)
        node = NodeView("", offer.type.name, State.REQUESTED, size, size, offer.labels, offer.price)
        return cls(tier, (node,), 0, number, space, space, offer=offer)

    @property
    def example(self) -> NodeView:
        return self.nodes[0]

    @property
    def is_new(self) -> bool:
        return self.tier >= Tier.NEW_MINIMUM

    def space(self, kind: Kind) -> Space:
        return self.unrequested if kind is Kind.REQUEST else self.free

    def split(self, number: int) -> tuple["NodeGroup", "NodeGroup | None"]:
        if number == self.number:
            return self, None
        return self._replace(number=number), self._replace(start=self.start + number, number=self.number - number)

    def giving(self, claim: Claim, count: int) -> "NodeGroup":
        free, unrequested = self.free, self.unrequested
        if claim.kind is Kind.REQUEST:
            unrequested = unrequested.without(claim.need, count)
        else:
            free = free.without(claim.need, count)
        given = (*self.given, (claim, count))
        return NodeGroup(
            self.tier, self.nodes, self.start, self.number, free, unrequested, self.hints, given, self.offer
        )

    def free_of(self, claims: Iterable[Claim]) -> list[int]:
        """For each claim of a STRICT_SPREAD gang: 1 if none of that gang's bundles is here, and else 0."""
        taken, name = {other.need.apart for other, _ in self.given}, None if self.is_new else self.example.id
        return [
            0 if claim.need.apart in taken or (claim.gang and name in claim.gang.placed_on) else 1 for claim in claims
        ]

    def most(self, claim: Claim, wanted: int, index: TypeIndex) -> int:
        need, node = claim.need, self.example
        if need.apart >= 0:
            wanted = min(wanted, *self.free_of([claim]))
        if node.owned and index.closed(need) & index.places[node.type_name]:
            return 0
        return self.space(claim.kind).most(need, wanted) if need.selector.matches(node.labels) else 0

    def holds(self) -> tuple[Hold, ...]:
        counts: Counter[Claim] = Counter()
        for claim, count in self.given:
            counts[claim] += count
        return tuple(hold for claim, count in counts.items() for hold in claim.holds(count))


def groups_of(snapshot: Snapshot, index: TypeIndex, claims: Sequence[Claim]) -> list[NodeGroup]:
    """In the order in which they are filled: of idle nodes the cheap, and then those that were in use last."""
    serving = [node for node in snapshot.nodes if node.serving and not node.passed_over]
    serving.sort(key=lambda node: (node.price, node.idle_s))
    short = Counter({offer.type.name: offer.type.min_workers for offer in index.minimums})
    if short:
        short -= Counter(node.type_name for node in serving if node.busy and node.state is State.READY)
    keys = {rule.key for claim in claims for rule in claim.need.selector.rules}
    named = {node_id for gang in snapshot.gangs for node_id in gang.placed_on}
    alike: dict[tuple[Tier, object], list[NodeView]] = {}
    for node in serving:
        if node.state is not State.READY:
            tier = Tier.BOOTING
        elif not node.owned or node.busy:
            tier = Tier.BUSY if node.owned else Tier.FOREIGN
        elif short and short[node.type_name] > 0:
            tier = Tier.MINIMUM
            short[node.type_name] -= 1
        else:
            tier = Tier.IDLE
        read = frozenset(pair for pair in node.labels.items() if pair[0] in keys) if keys else None
        labels = read, node.id if node.id in named else None
        likeness = node.type_name, node.price, node.total, node.free, node.free_gpus, node.holds, labels
        alike.setdefault((tier, likeness), []).append(node)
    groups, empty = [], cache(Space.of)
    for (tier, _), nodes in alike.items():
        node = nodes[0]
        free = Space.of(node.free, node.free_gpus)
        groups.append(NodeGroup(tier, nodes, 0, len(nodes), free, empty(node.total), node.holds))
    return sorted(groups, key=lambda group: group.tier)
