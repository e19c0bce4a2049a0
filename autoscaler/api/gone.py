"""The nodes that have gone, for as long as the ledger keeps their events."""

import threading
from typing import Any

from autoscaler.control.ledger import EVENTS_KEPT, Ledger
from autoscaler.control.records import Event

LAST_EVENTS_OF_A_NODE = ("terminate", "lost")


def without_log(event: Event) -> Event:
    """The event of a failed node ends with lines of its log, each after " | ", and a log may hold secrets."""
    told, separator, _ = event.message.partition(" | ")
    return event._replace(message=f"{told} ...") if separator and event.kind == "lost" else event


class GoneNodes:
    """Reads each event once, since an open dashboard asks every few seconds."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._lock, self._last_id = ledger, threading.Lock(), 0
        self._causes: dict[str, str] = {}  # of the nodes that are ending
        self._gone: dict[str, tuple[Event, str]] = {}  # oldest first, each with its cause

    def search(self, text: str) -> list[dict[str, Any]]:
        """Those whose story has every word of `text`, the newest first, after the node whose id it is."""
        words = text.lower().split()
        with self._lock:
            self._catch_up()
            gone = list(reversed(self._gone.values()))
        gone.sort(key=lambda each: [each[0].subject.lower()] != words)
        return [
            {"id": event.subject, "gone_at": event.at, "reason": cause, "summary": event.message}
            for event, cause in gone
            if all(word in f"{cause} {event.message}".lower() for word in words)
        ]

    def _catch_up(self) -> None:
        for event in self._ledger.events(EVENTS_KEPT, self._last_id):
            self._last_id = event.id
            if event.kind in LAST_EVENTS_OF_A_NODE:
                self._causes[event.subject] = without_log(event).message
            elif event.kind == "gone":
                # A batch queue reuses its numbers.
                self._gone.pop(event.subject, None)
                self._gone[event.subject] = event, self._causes.pop(event.subject, "")
        while self._gone and self._gone[oldest := next(iter(self._gone))][0].id <= self._last_id - EVENTS_KEPT:
            del self._gone[oldest]
