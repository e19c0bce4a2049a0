"""Reads the demand file of `autoscaler plan`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from autoscaler.config.document import parse_document
from autoscaler.config.fields import Amounts, Count, DemandEntries, Duration, Labels, Name, Priority, Section, validated
from autoscaler.config.request_entry import BundleList, RequestEntry
from autoscaler.config.text import read_text
from autoscaler.model import limits
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.demand import Bundles, Demand, Gang, Hold, Kind, Request, Shape, Strategy, shapes_in
from autoscaler.model.errors import BadInput, did_you_mean
from autoscaler.model.labels import Selector
from autoscaler.model.lifecycle import State


class GangEntry(BundleList):
    """Bundles that are useful only if all of them get room, such as a placement group."""

    name: Name | None = None
    """The gang's name in plans and explanations. Default: made from its index."""
    strategy: Annotated[Strategy, BeforeValidator(lambda text: str(text).upper())] = Strategy.PACK
    """`STRICT_PACK` puts all bundles on one node, and `STRICT_SPREAD` each on a different node. `PACK` uses fewer nodes
    where that costs no more. `SPREAD` launches no extra nodes in order to spread.
    """
    priority: Priority = 0
    """When a limit leaves too little for all, higher priorities are served first."""
    placed_on: Annotated[list[Name], Field(fail_fast=True)] = []
    """The ids of nodes that already hold other bundles of the gang. `STRICT_SPREAD` avoids them."""
    same: Name | None = None
    """A label, such as `zone`, that must have the same value on all of the gang's nodes."""

    def gang(self, name: str) -> Gang:
        return Gang(name, self.strategy, self.listed(), self.priority, frozenset(self.placed_on), self.same or "")


def _few_bundles(entries: object) -> object:
    """Counted before any is read, since reading millions takes many seconds."""
    mappings = [entry for entry in entries if isinstance(entry, Mapping)] if isinstance(entries, list) else []
    lists = (entry.get(key) for entry in mappings for key in ("bundles", "placed_on"))
    if sum(len(each) for each in lists if isinstance(each, list)) > limits.MAX_LISTED_BUNDLES:
        raise BadInput(f"together they are over the limit of {limits.MAX_LISTED_BUNDLES:,} bundles")
    return entries


GangEntries = Annotated[
    list[GangEntry], Field(max_length=limits.MAX_SHAPES, fail_fast=True), BeforeValidator(_few_bundles)
]


class HoldEntry(Section):
    demand: Count | None = None
    gang: Count | None = None
    request: Count | None = None
    headroom: Count | None = None
    count: Count = 1
    resources: Amounts | None = None
    """Which of a gang's or a request's shapes."""
    labels: Labels = {}


class NodeEntry(Section):
    id: Name | None = None
    type: Name
    count: Count = 1
    state: Annotated[State, BeforeValidator(lambda text: str(text).lower())] = State.READY
    running: Annotated[list[Amounts], Field(fail_fast=True)] = []
    busy: bool | None = None
    idle_s: Duration = 0.0
    holds: Annotated[list[HoldEntry], Field(fail_fast=True)] = []
    zone: str | None = None
    market: Market | None = None
    # A plan's `launch` entry has these too, and is fed back whole.
    provider: str | None = None
    prepaid: bool = False
    reason: str = ""
    runner_up: str = ""


class DemandFile(Section):
    demand: DemandEntries = []
    gangs: GangEntries = []
    requests: Annotated[list[RequestEntry], Field(max_length=limits.MAX_REQUESTS, fail_fast=True)] = []
    nodes: Annotated[list[NodeEntry], Field(max_length=limits.MAX_NODES, fail_fast=True)] = []


@dataclass(frozen=True, slots=True)
class StatedNode:
    id: str
    type: InstanceType
    state: State
    running: tuple[Resources, ...]
    busy: bool
    idle_s: float
    holds: tuple[Hold, ...]
    offering: Offering


@dataclass(frozen=True)
class Situation:
    """Each demand is named by its index in the file, and so is a gang or a request without a name of its own."""

    demand: tuple[Demand, ...]
    gangs: tuple[Gang, ...]
    requests: tuple[Request, ...]
    headroom: Bundles
    nodes: tuple[StatedNode, ...] = ()


def load_situation(path: Path, types: Mapping[str, InstanceType], headroom: Bundles) -> Situation:
    document = parse_document(read_text(path), str(path))
    try:
        file = validated(DemandFile, document.data)
        situation = Situation(
            tuple(Demand(entry.shape, entry.count, entry.priority, str(i)) for i, entry in enumerate(file.demand)),
            tuple(map(GangEntry.gang, file.gangs, _names(file.gangs, "gangs"))),
            tuple(map(RequestEntry.request, file.requests, _names(file.requests, "requests"))),
            headroom,
        )
        if shapes_in(situation.demand, situation.gangs) > limits.MAX_SHAPES:
            raise BadInput(f"with the demand they are over the limit of {limits.MAX_SHAPES:,} shapes", "gangs")
        if sum(len(request.bundles) for request in situation.requests) > limits.MAX_SHAPES:
            raise BadInput(f"together they are over the limit of {limits.MAX_SHAPES:,} shapes", "requests")
        return replace(situation, nodes=tuple(_nodes(file.nodes, types, situation)))
    except BadInput as error:
        raise BadInput(document.located(str(error), error.at)) from None


def _names(entries: Sequence[GangEntry | RequestEntry], key: str) -> list[str]:
    given: dict[str, int] = {}
    for index, entry in enumerate(entries):
        if entry.name and "name" in entry.model_fields_set and given.setdefault(entry.name, index) != index:
            raise BadInput(f"{entry.name} is given twice", key, index, "name")
    by_index = {index: name for name, index in given.items()}
    names = [by_index.get(index, str(index)) for index in range(len(entries))]
    return names if len(set(names)) == len(names) else [str(index) for index in range(len(entries))]


def _nodes(entries: list[NodeEntry], types: Mapping[str, InstanceType], situation: Situation) -> Iterator[StatedNode]:
    if sum(entry.count for entry in entries) > limits.MAX_NODES:
        raise BadInput(f"over the limit of {limits.MAX_NODES:,} nodes", "nodes")
    taken: set[str] = set()
    for index, entry in enumerate(entries):
        if entry.type not in types:
            raise BadInput(
                f"{entry.type} is not in the config{did_you_mean(entry.type, types)}", "nodes", index, "type"
            )
        kind, running = types[entry.type], tuple(entry.running)
        if not (used := Resources.total(running)).fits_in(kind.resources):
            raise BadInput(f"adds up to {used}, and {kind.name} has {kind.resources}", "nodes", index, "running")
        holds = tuple(_hold(hold, situation, "nodes", index, "holds", place) for place, hold in enumerate(entry.holds))
        busy = bool(running) if entry.busy is None else entry.busy
        offering = _offering(entry, kind)
        name = entry.id or f"nodes[{index}]"
        for node_id in (name,) if entry.count == 1 else (f"{name}-{number}" for number in range(entry.count)):
            if node_id in taken:
                raise BadInput(f"{node_id} is given twice", "nodes", index, "id")
            taken.add(node_id)
            if entry.state is not State.GONE:
                yield StatedNode(node_id, kind, entry.state, running, busy, entry.idle_s, holds, offering)


def _offering(entry: NodeEntry, kind: InstanceType) -> Offering:
    """The node's offering. A zone or market that the entry leaves out is that of the cheapest offering."""
    in_market = [each for each in kind.offerings if entry.market in (None, each.market)]
    cheapest = in_market[0] if in_market else Offering(kind.price, entry.market or Market.ON_DEMAND)
    there = (each for each in in_market if each.zone == entry.zone)
    return next(there, replace(cheapest, zone=entry.zone or cheapest.zone))


def _hold(entry: HoldEntry, situation: Situation, *at: str | int) -> Hold:
    named = [(kind, index) for kind in Kind if (index := getattr(entry, kind)) is not None]
    if len(named) != 1:
        raise BadInput("expected one of demand, gang, request or headroom, with its index", *at)
    ((kind, index),) = named
    try:
        if kind is Kind.DEMAND:
            return Hold(kind, str(index), situation.demand[index].shape, entry.count)
        if kind is Kind.HEADROOM:
            return Hold(kind, "", situation.headroom[index][0], entry.count)
        owner = situation.gangs[index] if kind is Kind.GANG else situation.requests[index]
    except IndexError:
        raise BadInput(f"there is no {kind} with index {index}", *at, kind.value) from None
    if entry.resources is None and len(owner.bundles) != 1:
        raise BadInput(f"expected resources, to say which bundles of {kind} {index} these are", *at)
    shape = owner.bundles[0][0] if entry.resources is None else Shape(entry.resources, Selector.parse(entry.labels))
    return Hold(kind, owner.name, shape, entry.count)
