"""What the cluster has, and what it could have, whatever its engine."""

import math
from collections.abc import Mapping
from typing import Any

from autoscaler.client.connection import connect
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Shape
from autoscaler.model.labels import Selector


def get_capacity() -> "Capacity":
    """The running loop's view, as of its last tick."""
    return Capacity(connect().call("GET", "/v1/capacity"))


class Capacity:
    """Made by `get_capacity`."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        self._described = described

    @property
    def total(self) -> dict[str, float]:
        """Of the nodes that are ready, the head among them."""
        return self._summed("total")

    @property
    def free(self) -> dict[str, float]:
        return self._summed("free")

    @property
    def obtainable(self) -> dict[str, float]:
        """The most of each resource, taken alone, that could be added within the limits; infinite without one."""
        names = {name for kind in self._described["types"] for name in kind["resources"]}
        return {name: self._most(name) for name in sorted(names)}

    def can_fit(self, bundle: Mapping[str, float | str], labels: Mapping[str, str] | None = None) -> bool:
        """Whether one node, present or to be bought, could ever hold the bundle."""
        shape = Shape(Resources.parse(bundle), Selector.parse(labels))
        sizes = [(node["total"], node["labels"]) for node in self._described["nodes"]]
        sizes += [(kind["resources"], kind["labels"]) for kind in self._described["types"] if kind["allowed"]]
        return any(shape.fits(Resources.of(resources), has) for resources, has in sizes)

    def _summed(self, key: str) -> dict[str, float]:
        ready = (node for node in self._described["nodes"] if node["state"] == "ready")
        return Resources.total(Resources.of(node[key]).times(node["count"]) for node in ready).plain()

    def _most(self, name: str) -> float:
        nodes_left = self._described["more_nodes"]
        offering = [kind for kind in self._described["types"] if name in kind["resources"]]
        most = 0.0
        for kind in sorted(offering, key=lambda kind: -kind["resources"][name]):
            count = min((bound for bound in (kind["more"], nodes_left) if bound is not None), default=math.inf)
            most += count * kind["resources"][name]
            nodes_left = None if nodes_left is None else nodes_left - count
        return most
