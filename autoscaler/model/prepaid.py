"""Decides which nodes count as prepaid. As on the provider's bill, only counts matter, not how a node was launched."""

from collections import Counter
from collections.abc import Iterable

from autoscaler.model.catalogue import InstanceType, Market, Offering

ANY_ZONE = ""


def pools_of(node_type: InstanceType) -> Counter[str]:
    """The number of prepaid nodes, by zone."""
    return +Counter({**node_type.reserved, ANY_ZONE: node_type.prepaid})


def allot(node_type: InstanceType, nodes: Iterable[tuple[str, Offering]]) -> tuple[set[str], Counter[str]]:
    """Given the type's nodes, oldest first: the ids of those that are prepaid, and what is left of each pool."""
    prepaid, left = set(), pools_of(node_type)
    for node_id, offering in nodes:
        pool = offering.zone if left[offering.zone] else ANY_ZONE
        if offering.market is Market.ON_DEMAND and left[pool]:
            left[pool] -= 1
            prepaid.add(node_id)
    return prepaid, left
