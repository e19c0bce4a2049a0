"""A person's orders to the loop. They are stored before they are acknowledged, so they survive a restart."""

import threading

from autoscaler.control.ledger import Ledger


class Overrides:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._writing = threading.Lock()
        self.paused = bool(ledger.fact("paused"))
        self.drains: frozenset[str] = frozenset(ledger.fact("drains") or ())
        self.protected: frozenset[str] = frozenset(ledger.fact("protected") or ())

    def set_paused(self, paused: bool) -> None:
        with self._writing:
            self._ledger.write([("facts", "paused", paused)])
            self.paused = paused

    def change_drains(self, add: frozenset[str] = frozenset(), remove: frozenset[str] = frozenset()) -> None:
        with self._writing:
            drains = (self.drains | add) - remove
            self._ledger.write([("facts", "drains", sorted(drains))])
            self.drains = drains

    def change_protected(self, add: frozenset[str] = frozenset(), remove: frozenset[str] = frozenset()) -> None:
        with self._writing:
            protected = (self.protected | add) - remove
            self._ledger.write([("facts", "protected", sorted(protected))])
            self.protected = protected
