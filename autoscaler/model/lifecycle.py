"""The states of a node, and the table of transitions. docs/developing/architecture.md explains it."""

from enum import StrEnum


class State(StrEnum):
    REQUESTED = "requested"  # in the ledger; the provider has not named an instance yet
    BOOTING = "booting"  # exists, and has not joined the engine
    READY = "ready"
    DRAINING = "draining"  # the engine has been asked to give it up
    TERMINATING = "terminating"
    GONE = "gone"


class NodeEvent(StrEnum):
    CREATED = "created"  # the provider has named its instance
    ABANDONED = "abandoned"  # its order was refused, or did not bring it
    JOINED = "joined"
    DRAIN = "drain"  # decided
    DRAINED = "drained"  # says the engine
    KEPT = "kept"  # its drain was refused, or called off
    TERMINATE = "terminate"  # decided, with no drain
    ENDING = "ending"  # says the provider
    ENDED = "ended"  # says the provider, or it is confirmed to be missing


TRANSITIONS: dict[tuple[State, NodeEvent], State] = {
    (State.REQUESTED, NodeEvent.CREATED): State.BOOTING,
    (State.REQUESTED, NodeEvent.ABANDONED): State.GONE,
    (State.BOOTING, NodeEvent.JOINED): State.READY,
    (State.BOOTING, NodeEvent.DRAIN): State.DRAINING,
    (State.BOOTING, NodeEvent.TERMINATE): State.TERMINATING,
    (State.BOOTING, NodeEvent.ENDING): State.TERMINATING,
    (State.BOOTING, NodeEvent.ENDED): State.GONE,
    (State.READY, NodeEvent.DRAIN): State.DRAINING,
    (State.READY, NodeEvent.TERMINATE): State.TERMINATING,
    (State.READY, NodeEvent.ENDING): State.TERMINATING,
    (State.READY, NodeEvent.ENDED): State.GONE,
    (State.DRAINING, NodeEvent.DRAINED): State.TERMINATING,
    (State.DRAINING, NodeEvent.KEPT): State.READY,
    (State.DRAINING, NodeEvent.TERMINATE): State.TERMINATING,
    (State.DRAINING, NodeEvent.ENDING): State.TERMINATING,
    (State.DRAINING, NodeEvent.ENDED): State.GONE,
    (State.TERMINATING, NodeEvent.KEPT): State.READY,
    (State.TERMINATING, NodeEvent.ENDED): State.GONE,
}

ON_THE_WAY = frozenset({State.REQUESTED, State.BOOTING})
SERVING = ON_THE_WAY | {State.READY}
