"""The kinds of demand: pending bundles, gangs and requests. Each is stored as (shape, count) pairs."""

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
    """Merges equal shapes, and drops those with a count of zero."""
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
    """How a gang's bundles are laid out on nodes, as for Ray's placement groups."""

    PACK = "PACK"
    SPREAD = "SPREAD"
    STRICT_PACK = "STRICT_PACK"
    STRICT_SPREAD = "STRICT_SPREAD"


@dataclass(frozen=True, slots=True)
class Demand:
    """Pending bundles, which need free room.

    `name` tells a caller's entries apart in the plan. A name that starts with "to " is shown as the launch's purpose.
    """

    shape: Shape
    count: int
    priority: int = 0
    name: str = ""


@dataclass(frozen=True, slots=True)
class Gang:
    """Pending bundles that are useful only if all of them get room."""

    name: str
    strategy: Strategy
    bundles: Bundles
    priority: int = 0
    placed_on: frozenset[str] = frozenset()  # nodes that hold its other bundles, which STRICT_SPREAD avoids
    same: str = ""  # a label, such as zone, in which all of its nodes must agree


@dataclass(frozen=True, slots=True)
class Request:
    """A minimum on total capacity. Running and pending work count toward it, and several requests add up."""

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
    """The number that the limit on shapes applies to. Each gang's shapes count separately."""
    return len(demand) + sum(max(1, len(gang.bundles)) for gang in gangs)
