"""All that one tick decides. The executor, a dry run, `status` and `explain` read this same value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from autoscaler.control.records import Node, Reason, Why
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.model.demand import Hold, Shape
from autoscaler.model.lifecycle import SERVING, NodeEvent
from autoscaler.planner.snapshot import Launch, Plan, Snapshot


class Action(StrEnum):
    RETIRE = "retire"  # it is drained once nothing is lost by that
    CORDON = "cordon"  # the same, and meanwhile it takes no new work
    DRAIN = "drain"  # it is terminated as soon as the engine confirms that nothing is lost
    TERMINATE = "terminate"
    KEEP = "keep"  # calls off its drain if it is draining, and otherwise its retirement


class Disruption(NamedTuple):
    node_id: str
    action: Action
    why: Why

    def applied(self, node: Node, now: float) -> Node:
        if self.action is Action.DRAIN:
            return node.after(NodeEvent.DRAIN, now)._replace(drain=self.why)
        if self.action is Action.TERMINATE:
            return node.after(NodeEvent.TERMINATE, now)._replace(drain=None)
        if self.action is Action.KEEP and node.state not in SERVING:
            return node.after(NodeEvent.KEPT, now)
        return node._replace(leaving=None if self.action is Action.KEEP else self.why)


class Gate(StrEnum):
    """What holds a launch or a disruption back."""

    NO_LEASE = "this loop does not hold the cluster's lease"
    PROTECTED = "a person has protected it"
    PAUSED = "the loop is paused"
    BLIND = "the engine has been silent for max_blind_time"
    NOT_LISTED = "the provider has not listed the cluster's instances yet"
    RIVAL = "another loop's instances carry this cluster's name"
    ENGINE_SILENT = "the engine is silent"
    LISTING_FAILS = "the provider cannot list its instances"
    UNCONFIRMED = "an instance that only one listing has shown may not exist"
    JUST_REFUSED = "its last drain was refused a moment ago"
    UNCOVERED = "the requests are not covered by other nodes yet"
    CORDON_IS_FINAL = "the engine cannot call off a drain once it has been told of it"
    ADOPTED = "no adopted node has joined, so it may be running work that the engine cannot see"


class Purchase(NamedTuple):
    launch: Launch
    reason: Reason = Reason.DEMAND
    replaces: tuple[str, ...] = ()


class NewOrder(NamedTuple):
    provider: str
    node_type: InstanceType
    offering: Offering
    nodes: tuple[Purchase, ...]  # one for each node
    why: Why
    is_retry: bool


class RequestState(StrEnum):
    WAITING = "waiting"
    MET = "met"
    IMPOSSIBLE = "impossible"


class Progress(NamedTuple):
    revision: str
    state: RequestState
    reason: str
    node_ids: tuple[str, ...] = ()  # those that count toward the request


class Saving(NamedTuple):
    node_ids: tuple[str, ...]
    dollars_an_hour: float
    description: str
    launches: tuple[Launch, ...] = ()  # none if the other nodes have room


class Memory(NamedTuple):
    """What one decision passes to the next. It is not stored."""

    doubted: frozenset[Shape] = frozenset()  # demand that waits for the next observation
    doubted_at: float | None = None  # the observation that it was seen in
    resume_at: int = 0  # of the last plan
    no_room_in: object = None  # the situation in which making room was last found not to help
    savings: tuple[Saving, ...] = ()
    next_search_at: float = -math.inf
    seen_before: frozenset[tuple[str, ...]] = frozenset()  # the savings of the last search for a move
    moved: frozenset[Resources] = frozenset()  # by the latest move
    used_before: Mapping[str, Resources] = {}  # on each node, as that move began
    took_moved_work: frozenset[str] = frozenset()  # which is not moved twice


@dataclass(frozen=True)
class Decision:
    snapshot: Snapshot  # what the planner was given
    plan: Plan = field(default_factory=Plan)
    orders: tuple[NewOrder, ...] = ()
    resend: tuple[str, ...] = ()  # tokens of unanswered orders
    abandon: tuple[str, ...] = ()
    disruptions: tuple[Disruption, ...] = ()  # in the order in which they apply
    deferred: Mapping[str, tuple[Disruption, Gate]] = field(default_factory=dict)  # by node
    held_up: Mapping[str, str] = field(default_factory=dict)  # by type: why its planned launches are not made
    awaited: frozenset[str] = frozenset()  # jobs that are passed over, and stay as nothing else was had for their work
    holds: Mapping[str, tuple[Hold, ...]] = field(default_factory=dict)  # of the nodes whose holds change
    progress: Mapping[str, Progress] = field(default_factory=dict)  # by request
    outdated: Mapping[str, int] = field(default_factory=dict)  # by type: nodes that drift is yet to replace
    drift_paused: Mapping[str, str] = field(default_factory=dict)  # by type: why none is being replaced
    kept_from_spot: Mapping[str, str] = field(default_factory=dict)  # by type: the limit that leaves no room for a try
    memory: Memory = field(default_factory=Memory)
    next_due: float = math.inf
