"""What the loop remembers, as values that never change, and their form in the ledger."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

from autoscaler.control.ports.provider import Order
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.demand import Bundles, Hold, Kind, Request, Shape
from autoscaler.model.lifecycle import TRANSITIONS, NodeEvent, State
from autoscaler.model.values import format_duration

Json = dict[str, Any]

ORDER_LIFETIME = 600.0
_REQUEST = Kind.REQUEST  # an enum's attribute is slow to look up, and this one is needed for each node


class Reason(StrEnum):
    """Why a node was bought, or why it goes. The values are stored."""

    DEMAND = "demand"  # pending work, a request, headroom or a minimum
    ADOPTED = "adopted"  # from another owner
    FOUND = "found"  # with this loop's tags and no record
    DRIFT = "drift"  # its type's launch parameters have changed
    CONSOLIDATION = "consolidation"
    SPOT_IS_BACK = "spot-is-back"
    AT_RISK = "at-risk"  # the provider has advised that it may end it
    IDLE = "idle"
    OVER_LIMIT = "over-limit"
    MAKE_ROOM = "make-room"  # for work that a limit holds back
    UNNEEDED = "unneeded"  # while still booting; only the first release decides this, and its ledgers may hold it
    TYPE_REMOVED = "type-removed"
    MANUAL = "manual"
    INTERRUPTED = "interrupted"  # the provider will end it
    UNDERSIZED = "undersized"
    NOT_JOINED = "not-joined"
    SILENT = "silent"
    DEPARTED = "departed"  # from the engine, for good
    BROKEN = "broken"
    BLIND = "blind"  # max_blind_time
    SECOND_LOOP = "second-loop"
    DRAIN_TIMEOUT = "drain-timeout"
    SHUTDOWN = "shutdown"


# A node that goes for one of these is of no use to the engine.
ABSENT = frozenset({Reason.NOT_JOINED, Reason.SILENT, Reason.DEPARTED})
# A node that is leaving for one of these does not wait for work that is marked movable.
EVICTING = (Reason.CONSOLIDATION, Reason.SPOT_IS_BACK, Reason.AT_RISK)
# A node that is leaving for one of these takes no new work.
_CORDONING = frozenset({Reason.MANUAL, Reason.INTERRUPTED, Reason.SECOND_LOOP, *EVICTING})


def is_cordoning(reason: Reason, can_uncordon: bool) -> bool:
    """A cordon that cannot be undone may stall work that needs the node, such as a placement group's."""
    return reason in (_CORDONING if can_uncordon else (Reason.MANUAL, Reason.INTERRUPTED, Reason.CONSOLIDATION))


class Why(NamedTuple):
    reason: Reason
    text: str  # for people; nothing compares it


class Node(NamedTuple):
    id: str  # the instance's, or while the state is `requested`, the token and a number
    type_name: str
    state: State
    token: str
    fingerprint: str
    offering: Offering
    lowest_price: float
    created_at: float
    bought: Why
    runner_up: str = ""
    holds: tuple[Hold, ...] = ()
    joined_at: float | None = None
    settled: bool = False  # its size has been measured
    replaces: tuple[str, ...] = ()  # these nodes leave once this one is ready
    leaving: Why | None = None  # it is drained as soon as nothing is lost by that
    drain: Why | None = None  # of its last drain
    ends_at: float | None = None  # when the provider will take it; only the engine is told
    provider: str = ""  # its name in the config
    size: Resources = Resources()  # as it was bought, for max_resources: its type may be edited or removed
    reclaimed: bool = False  # its loss has been counted
    may_return_to_spot: bool = False  # not one that an earlier release bought, since an upgrade replaces no node
    advice: str = ""  # why the provider has said that it is at risk
    # The rest is not stored. Every deadline runs from these, so a clock that was wrong before a restart fires none.
    since: float = 0.0  # in this state
    idle_since: float | None = None  # for a queued node: since when nothing has needed it
    silent_since: float | None = None
    retry_at: float = -math.inf  # of its drain or termination
    terminated: bool = False  # a call to terminate it has succeeded
    listed: bool = False
    running: bool = False  # says the provider
    queued: bool = False  # likewise
    left_queue_at: float = -math.inf
    detail: str = ""
    cordoned: bool | None = None  # as the engine last confirmed; None: not known

    def __str__(self) -> str:
        return f"{self.id} ({self.type_name})"

    @property
    def requested(self) -> tuple[Hold, ...]:
        """The part of the requests that it covers."""
        return tuple([hold for hold in self.holds if hold.kind is _REQUEST]) if self.holds else ()

    @property
    def is_steady(self) -> bool:
        """Ready, with nothing under way. Most of a tick's steps need not look at such a node."""
        has_news = self.leaving or self.replaces or self.advice or self.silent_since is not None
        return self.state is State.READY and self.cordoned is False and not has_news

    @property
    def is_billed(self) -> bool:
        """It exists: it is not only asked for, nor waiting in a batch queue."""
        return not self.queued and self.state is not State.REQUESTED

    @property
    def is_from_first_release(self) -> bool:
        """Or adopted, and so perhaps. An upgrade replaces no node, so a new reason to replace one spares it."""
        return not self.may_return_to_spot

    def leaves_for(self, *reasons: Reason) -> bool:
        return self.leaving is not None and self.leaving.reason in reasons

    def after(self, event: NodeEvent, now: float) -> "Node":
        """The only way to another state. Raises KeyError for a move that is not in the table."""
        node = self._replace(state=TRANSITIONS[self.state, event], since=now, retry_at=-math.inf)
        if node.state is not State.READY:
            return node
        joined_at = now if self.joined_at is None else self.joined_at
        return node._replace(joined_at=joined_at, idle_since=None, silent_since=None, queued=False)

    def billed_for(self, now: float) -> float:
        """In seconds. Time in a queue is left out, unless the loop has restarted since."""
        return max(0.0, now - max(self.created_at, self.left_queue_at)) if self.is_billed else 0.0

    def describe_end(self, now: float) -> str:
        age = max(0.0, now - self.created_at)
        bill = f"{format_duration(age)} and about ${self.billed_for(now) / 3600 * self.offering.price:,.2f}"
        second = f"; the next best was {self.runner_up}" if self.runner_up else ""
        return f"{self} is gone after {bill}; it was launched for {self.bought.text}{second}"

    def stored(self) -> Json:
        row = dict(zip(self._fields[1:_STORED_FIELDS], self[1:_STORED_FIELDS], strict=True))
        holds = [
            {"kind": each.kind, "name": each.name, "count": each.count, **each.shape.plain()} for each in self.holds
        ]
        return {**row, "offering": asdict(self.offering), "holds": holds, "size": self.size.plain()}

    @classmethod
    def restore(cls, key: str, row: Json, now: float) -> Self:
        typed = {
            "state": State(row["state"]),
            "offering": _offering(row["offering"]),
            "holds": tuple(Hold(Kind(h["kind"]), h["name"], Shape.from_plain(h), h["count"]) for h in row["holds"]),
            "size": Resources.of(row.get("size", {})),
            "replaces": tuple(row["replaces"]),
            **{name: row[name] and Why(Reason(row[name][0]), row[name][1]) for name in ("bought", "leaving", "drain")},
        }
        return cls(key, **{**row, **typed}, since=now)


_STORED_FIELDS = Node._fields.index("since")


class OpenOrder(NamedTuple):
    """An order whose outcome is not settled. Each node that it may bring is `requested`."""

    order: Order
    created_at: float
    waiting: tuple[str, ...] = ()  # the ids of those nodes
    unknown_since: float | None = None  # when the last call ended without an answer
    attempts: int = 1
    unlogged: Why | None = None  # a repeated try for spot is logged only if it is not refused again
    found: frozenset[str] = frozenset()  # the instances that it has brought
    provider: str = ""

    def is_expired(self, now: float) -> bool:
        return not self.created_at <= now < self.created_at + ORDER_LIFETIME

    def stored(self) -> Json:
        return {"order": asdict(self.order), "created_at": self.created_at, "provider": self.provider}

    @classmethod
    def restore(cls, row: Json, now: float) -> Self:
        order = Order(**{**row["order"], "offering": _offering(row["order"]["offering"])})
        # A time in the future says that the clock has been set back, and so nothing about the order's age.
        created_at = row["created_at"] if row["created_at"] <= now else now - ORDER_LIFETIME
        return cls(order, created_at, unknown_since=now, provider=row.get("provider", ""))


@dataclass(frozen=True, slots=True)
class StoredRequest:
    request: Request
    revision: str  # new with every replacement, so that a holder cannot renew or release its successor
    created_at: float
    ttl: float | None = None
    keeps: tuple[str, ...] = ()  # during a resize: the nodes that served the old size

    def stored(self) -> Json:
        terms = {name: getattr(self, name) for name in ("revision", "created_at", "ttl", "keeps")}
        terms["movable"] = self.request.movable
        return {"bundles": plain_bundles(self.request.bundles), "priority": self.request.priority, **terms}

    @classmethod
    def restore(cls, name: str, row: Json) -> Self:
        bundles = tuple((Shape.from_plain(entry), entry["count"]) for entry in row["bundles"])
        request = Request(name, bundles, row["priority"], row.get("movable", False))
        return cls(request, row["revision"], row["created_at"], row["ttl"], tuple(row["keeps"]))


class Event(NamedTuple):
    at: float
    kind: str
    subject: str  # a node's id, a type's or a request's name, or nothing
    message: str
    warning: bool = False
    reason: str = ""  # of a decision: its `Reason`
    id: int = 0  # given by the ledger, in order


def plain_bundles(bundles: Bundles) -> list[Json]:
    return [{**shape.plain(), "count": count} for shape, count in bundles]


def _offering(row: Mapping[str, Any]) -> Offering:
    return Offering(**{**row, "market": Market(row["market"])})
