"""The planner's input (`Snapshot`) and output (`Plan`)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.model.demand import Bundles, Demand, Gang, Hold, Kind, Request, Shape
from autoscaler.model.lifecycle import SERVING, State


@dataclass(frozen=True, slots=True)
class Buyable:
    """A type as it can be bought right now."""

    type: InstanceType
    price: float  # of its best offering that is available, prepaid ones aside
    available: int | None = None  # the most that can be launched now, the config's limits aside
    why_not: str = ""  # why no more than `available`
    offerings: tuple[Offering, ...] = ()  # those that are available, the best first; empty: all of the type's
    surcharges: Mapping[Offering, float] = field(
        default_factory=dict
    )  # factors on prices, for the work that losses waste
    # The planner sets these where it splits a type.
    example: Offering | None = None  # its labels stand for those of all the offerings
    prepaid_pool: str | None = None

    @property
    def choices(self) -> tuple[Offering, ...]:
        return self.offerings or self.type.offerings

    @property
    def labels(self) -> Mapping[str, str]:
        return self.type.labels_in(self.example) if self.example else self.type.node_labels

    @property
    def cost(self) -> float:
        """What is minimised. The limits go by the price."""
        return self.price * self.surcharges.get(self.choices[0], 1.0) if self.surcharges else self.price

    def cost_of(self, offering: Offering) -> float:
        return offering.price * self.surcharges.get(offering, 1.0)


class NodeView(NamedTuple):
    id: str
    type_name: str  # may be missing from the catalogue; empty for a node that is not ours
    state: State
    total: Resources
    free: Resources
    labels: Mapping[str, str]
    price: float = 0.0
    owned: bool = True  # others are capacity, count toward no limit, and are never terminated
    busy: bool = False
    idle_s: float = 0.0
    idle_timeout: float = 300.0
    leaving: bool = False  # counts toward the limits but offers nothing, and the loop sees to its end
    holds: tuple[Hold, ...] = ()  # what it was bought or last kept for
    free_gpus: tuple[int, ...] | None = None  # by device, where known; else `free` is taken to be unfragmented
    price_rise: float = 0.0  # how far `price` is above the lowest that the node has had
    queued: bool = False  # it waits in a batch queue, and goes as an idle node does
    offering: Offering = Offering(0.0)  # for its market and zone
    passed_over: bool = False  # it is still on its way, and no work waits for it
    bought_size: Resources = Resources()  # where known

    @property
    def serving(self) -> bool:
        return self.state in SERVING and not self.leaving


@dataclass(frozen=True, slots=True)
class Snapshot:
    types: tuple[Buyable, ...]
    nodes: tuple[NodeView, ...] = ()  # oldest first
    demand: tuple[Demand, ...] = ()
    gangs: tuple[Gang, ...] = ()
    requests: tuple[Request, ...] = ()
    headroom: Bundles = ()  # kept free, once everything else is served
    max_workers: int | None = None
    max_hourly_cost: float | None = None
    upscaling_speed: float | None = None
    resume_at: int = 0  # the last plan's
    max_resources: Mapping[str, int] = field(default_factory=dict)
    multi_region: bool = False
    region: str = ""  # set by the planner: types in other regions are only for work that selects them
    types_key: str = "available_instance_types"  # where a reason tells the user to add a type


@dataclass(frozen=True, slots=True)
class Launch:
    type_name: str
    count: int
    holds: tuple[Hold, ...]  # on each one of the nodes
    reason: str  # what they are for, such as "pending 4 x {CPU 1}"
    runner_up: str = ""  # what came second, and at what price
    offering: Offering | None = None  # None: the type's best


@dataclass(frozen=True, slots=True)
class Termination:
    node_id: str
    reason: str
    over_limit: bool = False  # otherwise its idle timeout has passed


class Cause(StrEnum):
    IMPOSSIBLE = "impossible"  # no type or node could ever hold it
    LIMIT = "limit"  # max_workers or max_hourly_cost
    UNAVAILABLE = "unavailable"  # stock, quota or back-off
    PACED = "paced"  # upscaling_speed
    DEFERRED = "deferred"  # more is waiting than one plan can weigh


@dataclass(frozen=True, slots=True)
class Unplaced:
    kind: Kind
    name: str
    shape: Shape | None  # None for a whole gang
    count: int
    cause: Cause
    reason: str


@dataclass(frozen=True, slots=True)
class Plan:
    launch: tuple[Launch, ...] = ()
    terminate: tuple[Termination, ...] = ()
    unplaced: tuple[Unplaced, ...] = ()
    placed: Mapping[str, tuple[Hold, ...]] = field(default_factory=dict)  # on the snapshot's nodes, by id
    kept: Mapping[str, str] = field(default_factory=dict)  # why each idle or booting node that is needed stays
    hourly_cost: float = 0.0  # of the launches
    lower_bound: float = 0.0  # no launches that serve the same bundles cost less
    resume_at: int = 0  # where the next plan goes on with what is deferred; 0 once everything has had its turn
