"""What the loop remembers, and its form in the ledger. A change to a stored form needs a migration."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from autoscaler.control.ports.engine import Member
from autoscaler.control.ports.provider import Order
from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.demand import Bundles, Hold, Kind, Request, Shape
from autoscaler.model.lifecycle import State

Json = dict[str, Any]


class Exit(StrEnum):
    """How a node that has to go is let go. None of them kills work that the user has not marked movable."""

    WHEN_IDLE = "when-idle"
    CORDONED = "cordoned"  # takes no new work meanwhile
    DOOMED = "doomed"  # cordoned, and what it runs needs room elsewhere, since the provider will end it
    EVICTED = "evicted"  # its movable work is restarted elsewhere


@dataclass(slots=True)
class NodeRecord:
    id: str  # the instance's, or while the state is `requested`, the token and a number
    type_name: str
    state: State
    token: str
    fingerprint: str
    offering: Offering
    created_at: float
    reason: str  # why it was bought
    runner_up: str = ""
    holds: tuple[Hold, ...] = ()
    joined_at: float | None = None
    settled: bool = False
    replaces: tuple[str, ...] = ()  # these nodes leave once this one is ready
    replaced_exit: Exit = Exit.WHEN_IDLE
    exit: Exit | None = None
    exit_reason: str = ""
    # The rest is not stored: after a restart these waits begin again, which errs toward keeping the node.
    state_since: float = 0.0
    member: Member | None = None
    idle_since: float | None = None
    missing_since: float | None = None
    running: bool = False  # says the provider
    detail: str = ""
    cordoned: bool = False
    next_call_at: float = 0.0

    def __str__(self) -> str:
        return f"{self.id} ({self.type_name})"

    @property
    def requested(self) -> tuple[Hold, ...]:
        """The part of the standing requests that it covers."""
        return tuple(hold for hold in self.holds if hold.kind is Kind.REQUEST) if self.holds else ()

    def stored(self) -> Json:
        return {
            "type": self.type_name,
            "state": self.state,
            "token": self.token,
            "fingerprint": self.fingerprint,
            "offering": _store_offering(self.offering),
            "created_at": self.created_at,
            "reason": self.reason,
            "runner_up": self.runner_up,
            "holds": [{"kind": h.kind, "name": h.name, "count": h.count, **h.shape.plain()} for h in self.holds],
            "joined_at": self.joined_at,
            "settled": self.settled,
            "replaces": self.replaces,
            "replaced_exit": self.replaced_exit,
            "exit": self.exit,
            "exit_reason": self.exit_reason,
        }

    @classmethod
    def restore(cls, key: str, row: Json, now: float) -> Self:
        return cls(
            id=key,
            type_name=row["type"],
            state=State(row["state"]),
            token=row["token"],
            fingerprint=row["fingerprint"],
            offering=_restore_offering(row["offering"]),
            created_at=row["created_at"],
            reason=row["reason"],
            runner_up=row["runner_up"],
            holds=tuple(Hold(Kind(h["kind"]), h["name"], Shape.from_plain(h), h["count"]) for h in row["holds"]),
            joined_at=row["joined_at"],
            settled=row["settled"],
            replaces=tuple(row["replaces"]),
            replaced_exit=Exit(row["replaced_exit"]),
            exit=row["exit"] and Exit(row["exit"]),
            exit_reason=row["exit_reason"],
            state_since=now,
        )


@dataclass(slots=True)
class LaunchRecord:
    """An order whose outcome is not settled. Each node that it may bring has a `requested` record."""

    order: Order
    created_at: float
    waiting: list[str] = field(default_factory=list)  # ids of its `requested` records
    unknown_since: float | None = None  # when the last call ended without an answer
    attempts: int = 1
    unsaid: str = ""  # the log line of a repeated try, which is worth a line only if it succeeds
    found: set[str] = field(default_factory=set)  # instances that have taken a record's place

    def stored(self) -> Json:
        return {"order": asdict(self.order), "created_at": self.created_at}

    @classmethod
    def restore(cls, row: Json, now: float) -> Self:
        order = Order(**{**row["order"], "offering": _restore_offering(row["order"]["offering"])})
        return cls(order, row["created_at"], unknown_since=now)


@dataclass(frozen=True, slots=True)
class Lease:
    """A request, and the terms on which it stands."""

    request: Request
    revision: str  # new with every replacement, so that a holder cannot renew or release its successor
    created_at: float
    ttl: float | None = None
    keeps: tuple[str, ...] = ()  # during a resize: the nodes that served the old size

    def stored(self) -> Json:
        return {
            "bundles": plain_bundles(self.request.bundles),
            "priority": self.request.priority,
            "revision": self.revision,
            "created_at": self.created_at,
            "ttl": self.ttl,
            "keeps": self.keeps,
        }

    @classmethod
    def restore(cls, name: str, row: Json) -> Self:
        bundles = tuple((Shape.from_plain(entry), entry["count"]) for entry in row["bundles"])
        request = Request(name, bundles, row["priority"])
        return cls(request, row["revision"], row["created_at"], row["ttl"], tuple(row["keeps"]))


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    kind: str
    subject: str  # a node's id, a type's or a request's name, or nothing
    message: str
    warning: bool = False
    id: int = 0  # given by the ledger, in order


def plain_bundles(bundles: Bundles) -> list[Json]:
    return [{**shape.plain(), "count": count} for shape, count in bundles]


def _store_offering(offering: Offering) -> Json:
    return {name: getattr(offering, name) for name in ("price", "market", "zone", "subnet", "quota_group")}


def _restore_offering(row: Mapping[str, Any]) -> Offering:
    return Offering(row["price"], Market(row["market"]), row["zone"], row["subnet"], row["quota_group"])
