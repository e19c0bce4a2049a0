"""Collects rows and events for the ledger, and logs each event. Nothing is logged while nothing changes."""

import copy
import logging
from collections import deque
from collections.abc import Iterable
from typing import Any

from autoscaler.control.ledger import EVENTS_KEPT, Ledger, Table
from autoscaler.control.ports.clock import Clock
from autoscaler.control.records import Event, Node, OpenOrder

log = logging.getLogger("autoscaler")

_LONGEST_MESSAGE = 1000


class Journal:
    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._clock = ledger, clock
        self.rows: dict[tuple[Table, str], Any] = {}  # written by the next `save`; None deletes the row
        self._events: deque[Event] = deque(maxlen=EVENTS_KEPT)
        self._messages: dict[tuple[str, str], dict[str, str]] = {}  # by topic and prefix
        self._prefix = ""

    def save(self) -> None:
        """Raises LedgerError, and then keeps everything for the next try."""
        if self.rows or self._events:
            rows = ((*at, row.stored() if isinstance(row, Node | OpenOrder) else row) for at, row in self.rows.items())
            self._ledger.write(rows, list(self._events))
            self.rows.clear()
            self._events.clear()

    def record(
        self, kind: str, subject: str, message: str, reason: str = "", *, warning: bool = False, logged: bool = True
    ) -> None:
        """What is no decision, but may be asked about later, goes to the ledger alone."""
        # Names and providers' errors come from outside, and must not forge a line or steer a terminal.
        if not message.isprintable():
            message = "".join(letter if letter.isprintable() else " " for letter in message.replace("\n", " | "))
        if len(message) > _LONGEST_MESSAGE:
            message = message[: _LONGEST_MESSAGE - 3] + "..."
        event = Event(self._clock.now(), kind, subject, message, warning, reason)
        self._events.append(event)
        if logged:
            log.log(logging.WARNING if warning else logging.INFO, "%s", message, extra={"event": event})

    def lasting(
        self, topic: str, messages: Iterable[tuple[str, str]], *, warning: bool = True, logged: bool = True
    ) -> None:
        """Replaces a topic's lasting messages, given as (key, message). Only a new key is logged."""
        before, now = (
            self._messages.get((topic, self._prefix), {}),
            {key: self._prefix + text for key, text in messages},
        )
        for key, message in now.items():
            if logged and key not in before:
                self.record(topic, "", message, warning=warning)
        self._messages[topic, self._prefix] = now

    def notes(self, topic: str, messages: Iterable[str], *, warning: bool = True) -> None:
        self.lasting(topic, ((message, message) for message in messages), warning=warning)

    def trouble(self, topic: str, message: str | None, key: str = "", *, resolved: str = "") -> None:
        """Logged when it begins, and `resolved` when it ends."""
        if not message and not self._messages.get((topic, self._prefix)):
            return
        if resolved and not message:
            self.record(topic, "", self._prefix + resolved)
        self.lasting(topic, [(key, message)] if message else [])

    def about(self, provider: str) -> "Journal":
        """The same journal, in which the lasting messages are this provider's own, and start with its name."""
        own = copy.copy(self)
        own._prefix = f"{provider}: "
        return own

    def messages(self) -> dict[str, tuple[str, ...]]:
        found: dict[str, tuple[str, ...]] = {}
        for (topic, _), messages in self._messages.items():
            if messages:
                found[topic] = (*found.get(topic, ()), *messages.values())
        return found
