"""Computes the most of each resource that the cluster can have. Ray Train and Ray Data size their jobs by it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from autoscaler.engines.ray.observation import Plain, is_of_a_group
from autoscaler.model.amounts import CPU, UNIT
from autoscaler.model.catalogue import InstanceType
from autoscaler.planner.snapshot import Snapshot

_LARGEST = 2**63 - 1


def totals_of(snapshot: Snapshot, nodes: Mapping[str, Sequence[Plain]]) -> dict[str, int]:
    """Never too low, as that would fail a job that could run. Empty where there is no limit, or none is known."""
    offers = [offer for offer in snapshot.types if offer.type.max_workers != 0]
    if any(offer.why_not and CPU not in offer.type.resources for offer in offers):
        return {}  # its size has not been looked up
    types, ours = [offer.type for offer in offers], {node.id for node in snapshot.nodes if node.owned}
    present, others = _sum(nodes.values()), _sum(raylets for name, raylets in nodes.items() if name not in ours)
    names = {*present, *(name for kind in types for name in kind.resources)}
    totals = {name: max(present[name], others[name] + _most(name, types, snapshot)) for name in names}
    return {} if math.inf in totals.values() else {name: min(math.ceil(n), _LARGEST) for name, n in totals.items()}


def _sum(nodes: Iterable[Sequence[Plain]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for raylets in nodes:
        for raylet in raylets:
            total.update({name: amount for name, amount in raylet["total"].items() if not is_of_a_group(name)})
    return total


def _most(name: str, types: Sequence[InstanceType], snapshot: Snapshot) -> float:
    """Under the stricter of the two limits, each taken alone."""
    sizes = [(kind.resources[name] / UNIT, kind) for kind in types if name in kind.resources]
    by_count = _fill([(size, 1.0, kind.max_workers) for size, kind in sizes], snapshot.max_workers)
    priced = [(size, kind.offerings[0].price, kind.max_workers) for size, kind in sizes]
    priced += [(size, 0.0, kind.prepaid + sum(kind.reserved.values())) for size, kind in sizes]
    return min(by_count, _fill(priced, snapshot.max_hourly_cost))


def _fill(choices: Sequence[tuple[float, float, int | None]], limit: float | None) -> float:
    """Each choice is a size, what a node takes of the limit, and the most nodes. The last node may be a fraction."""
    total, left = 0.0, math.inf if limit is None else limit
    for size, cost, most in sorted(choices, key=lambda choice: choice[1] / choice[0]):
        count = min(math.inf if most is None else most, left / cost if cost else math.inf)
        if count == math.inf:
            return count
        total, left = total + size * count, max(0.0, left - cost * count)
    return math.floor(total + 1e-6)
