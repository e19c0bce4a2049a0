"""What is asked for. Demand is always (shape, count), never a list of bundles."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from autoscaler.model.amounts import Resources
from autoscaler.model.labels import Selector

DEFAULT_REQUEST = "default"


@dataclass(frozen=True, slots=True)
class Shape:
    """One bundle: resources that must be on one node, and the labels that the node must have."""

    resources: Resources
    selector: Selector = Selector()

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Shape":
        return cls(Resources.of(plain["resources"]), Selector.parse(plain.get("labels")))

    def plain(self) -> dict[str, Any]:
        return {"resources": self.resources.plain(), "labels": self.selector.plain()}

    def fits(self, resources: Mapping[str, int], labels: Mapping[str, str]) -> bool:
        return self.resources.fits_in(resources) and self.selector.matches(labels)

    def __str__(self) -> str:
        return f"{self.resources} where {self.selector}" if self.selector else str(self.resources)


Bundles = tuple[tuple[Shape, int], ...]


def counted(shapes: Iterable[tuple[Shape, int]]) -> Bundles:
    """Equal shapes merged, and those with no count left out."""
    counts: dict[Shape, int] = {}
    for shape, count in shapes:
        counts[shape] = counts.get(shape, 0) + count
    return tuple([(shape, count) for shape, count in counts.items() if count > 0])


def describe_bundles(bundles: Bundles, most: int = 3) -> str:
    text = ", ".join(f"{count} x {shape}" for shape, count in bundles[:most])
    rest = sum(count for _, count in bundles[most:])
    return f"{text} and {rest:,} more" if rest else text


class Kind(StrEnum):
    DEMAND = "demand"
    GANG = "gang"
    REQUEST = "request"
    HEADROOM = "headroom"


class Strategy(StrEnum):
    PACK = "PACK"
    SPREAD = "SPREAD"
    STRICT_PACK = "STRICT_PACK"
    STRICT_SPREAD = "STRICT_SPREAD"


@dataclass(frozen=True, slots=True)
class Demand:
    """Pending bundles, which need free room.

    `name` tells a caller's entries apart in the plan. One that starts with "to " is shown as what a node is bought for.
    """

    shape: Shape
    count: int
    priority: int = 0
    name: str = ""


@dataclass(frozen=True, slots=True)
class Gang:
    """Pending bundles that are of use only all together."""

    name: str
    strategy: Strategy
    bundles: Bundles
    priority: int = 0
    placed_on: frozenset[str] = frozenset()  # nodes that hold its other bundles, which STRICT_SPREAD avoids
    same: str = ""  # a label, such as zone, in which all of its nodes must agree


@dataclass(frozen=True, slots=True)
class Request:
    """A floor on total capacity, whatever runs on it. Requests add up with each other, not with pending work."""

    name: str
    bundles: Bundles
    priority: int = 0
    movable: bool = False  # with no engine to say what is busy, its nodes may still be replaced by cheaper ones


@dataclass(frozen=True, slots=True)
class Hold:
    """Bundles that one node is meant for, and whose they are."""

    kind: Kind
    name: str
    shape: Shape
    count: int


def shapes_in(demand: Sequence[Demand], gangs: Iterable[Gang]) -> int:
    """As the limit on shapes counts them: those of each gang apart from every other's."""
    return len(demand) + sum(max(1, len(gang.bundles)) for gang in gangs)
