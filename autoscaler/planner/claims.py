"""Converts pending bundles, gangs, requests and headroom to one form, the claim."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources
from autoscaler.model.catalogue import estimate_price
from autoscaler.model.demand import Bundles, Gang, Hold, Kind, Shape, Strategy, counted
from autoscaler.model.labels import Selector
from autoscaler.planner.packing.devices import Pieces, merged, pieces_of
from autoscaler.planner.snapshot import Snapshot


class Need(NamedTuple):
    """What must be on one node."""

    resources: Resources
    selector: Selector
    shares: Pieces
    apart: int = -1  # the number of the gang, if no two of its bundles may share a node


@dataclass(eq=False, slots=True)
class Claim:
    kind: Kind
    name: str
    priority: int
    need: Need
    count: int
    parts: Bundles  # of one need: one bundle, or all of a STRICT_PACK gang
    gang: Gang | None = None
    siblings: list["Claim"] = field(default_factory=list, repr=False)  # all the claims of its gang

    @property
    def is_first(self) -> bool:
        """Of its gang, if it has one."""
        return not self.siblings or self is self.siblings[0]

    def holds(self, count: int) -> list[Hold]:
        return [Hold(self.kind, self.name, shape, each * count) for shape, each in self.parts]


def claims_of(snapshot: Snapshot) -> list[Claim]:
    """Highest priority first, and then in an order that does not depend on the snapshot's."""
    claims = []
    for number, gang in enumerate(sorted(snapshot.gangs, key=_gang_order)):
        claims += _of_gang(gang, number)
    wanted = [(Kind.DEMAND, entry.name, entry.priority, ((entry.shape, entry.count),)) for entry in snapshot.demand]
    asked = [(Kind.REQUEST, request.name, request.priority, request.bundles) for request in snapshot.requests]
    lowest = min((entry.priority for entry in (*snapshot.demand, *snapshot.gangs, *snapshot.requests)), default=0)  # type: ignore[attr-defined]
    plain = [
        Claim(kind, name, priority, _need(shape), count, ((shape, 1),))
        for kind, name, priority, bundles in (*wanted, *asked, (Kind.HEADROOM, "", lowest - 1, snapshot.headroom))
        for shape, count in bundles
        if count
    ]
    claims += sorted(plain, key=lambda claim: (hardest_first(claim.need), claim.count, claim.name))
    return sorted(claims, key=lambda claim: -claim.priority)


@lru_cache(maxsize=1 << 15)
def hardest_first(need: Need) -> tuple[object, ...]:
    is_choosy = bool(need.selector) or need.apart >= 0 or bool(need.resources.keys() - {CPU, MEMORY})
    amounts = sorted(need.resources.items())
    return not is_choosy, -estimate_price(Resources(amounts)), amounts, need.selector.rules, need.shares, need.apart


def _need(shape: Shape, apart: int = -1) -> Need:
    return Need(shape.resources, shape.selector, pieces_of(shape.resources.get(GPU, 0)), apart)


def _gang_order(gang: Gang) -> tuple[object, ...]:
    bundles = sorted((hardest_first(_need(shape)), count) for shape, count in gang.bundles)
    return bundles, gang.strategy, gang.name


def _of_gang(gang: Gang, number: int) -> list[Claim]:
    bundles = tuple(sorted(counted(gang.bundles), key=lambda bundle: hardest_first(_need(bundle[0]))))
    if gang.strategy is Strategy.STRICT_PACK and bundles:
        whole = Need(
            Resources.total(shape.resources.times(count) for shape, count in bundles),
            Selector(tuple(sorted({rule for shape, _ in bundles for rule in shape.selector.rules}))),
            merged((_need(shape).shares, count) for shape, count in bundles),
        )
        claims = [Claim(Kind.GANG, gang.name, gang.priority, whole, 1, bundles, gang)]
    else:
        apart = number if gang.strategy is Strategy.STRICT_SPREAD else -1
        claims = [
            Claim(Kind.GANG, gang.name, gang.priority, _need(shape, apart), count, ((shape, 1),), gang)
            for shape, count in bundles
        ]
    for claim in claims:
        claim.siblings = claims
    return claims
