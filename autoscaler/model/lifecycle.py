"""The states of a node, and every move between them."""

from enum import StrEnum


class State(StrEnum):
    REQUESTED = "requested"  # in the ledger; the provider has not named an instance yet
    BOOTING = "booting"  # exists, and has not joined the engine
    READY = "ready"
    DRAINING = "draining"  # the engine has been asked to give it up
    TERMINATING = "terminating"
    GONE = "gone"


NEXT_STATES: dict[State, frozenset[State]] = {
    State.REQUESTED: frozenset({State.BOOTING, State.GONE}),
    State.BOOTING: frozenset({State.READY, State.DRAINING, State.TERMINATING, State.GONE}),
    State.READY: frozenset({State.DRAINING, State.TERMINATING, State.GONE}),
    State.DRAINING: frozenset({State.READY, State.TERMINATING, State.GONE}),
    State.TERMINATING: frozenset({State.GONE}),
    State.GONE: frozenset(),
}

ON_THE_WAY = frozenset({State.REQUESTED, State.BOOTING})
SERVING = ON_THE_WAY | {State.READY}
