"""Calls to the provider and the engine, made so that a slow one delays no decision."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

from autoscaler.model.errors import describe_error

T = TypeVar("T")


class Outcome(Generic[T]):
    __slots__ = ("error", "value")
    value: T
    error: Exception | None

    def __init__(self, call: Callable[[], T]) -> None:
        try:
            self.value, self.error = call(), None
        except Exception as error:
            self.error = error

    def problem(self, consequence: str) -> str | None:
        return None if self.error is None else f"{consequence}: {describe_error(self.error)}"


class Calls:
    """Runs each call at once, on the caller's thread: for simulations and tests.

    A call has a lane and a key, and one with the same two is not started while the first is under way. Its handler
    always runs on the loop's thread, in `deliver`.
    """

    def __init__(self) -> None:
        self._open: dict[tuple[str, Hashable], tuple[Any, Callable[[Outcome[Any]], None]]] = {}
        self.errors: Counter[str] = Counter()  # by lane

    def start(self, lane: str, key: Hashable, call: Callable[[], T], then: Callable[[Outcome[T]], None]) -> None:
        if (lane, key) not in self._open:
            self._open[lane, key] = self._submit(lane, call), then

    def is_open(self, lane: str, key: Hashable = "") -> bool:
        return (lane, key) in self._open

    def count(self, lane: str) -> int:
        return sum(open_lane == lane for open_lane, _ in self._open)

    def deliver(self, patience: float = 0.0, lanes: tuple[str, ...] = ()) -> None:
        """Hands finished calls to their handlers, after up to `patience` real seconds for those in `lanes`."""
        self._await([ticket for (lane, _), (ticket, _) in self._open.items() if lane in lanes], patience)
        for name, (ticket, then) in list(self._open.items()):
            if (outcome := self._finished(ticket)) is not None:
                del self._open[name]
                self.errors[name[0]] += outcome.error is not None
                then(outcome)

    def _submit(self, lane: str, call: Callable[[], Any]) -> Any:
        return Outcome(call)

    def _await(self, tickets: list[Any], patience: float) -> None:
        pass

    def _finished(self, ticket: Any) -> Outcome[Any] | None:
        return ticket  # type: ignore[no-any-return]


class ThreadedCalls(Calls):
    """Daemon threads, not a pool: a pool's threads are joined at exit, and a hung call would hold the process."""

    def __init__(self) -> None:
        super().__init__()
        self._started_at: dict[Future[Outcome[Any]], float] = {}

    def _submit(self, lane: str, call: Callable[[], Any]) -> Future[Outcome[Any]]:
        future: Future[Outcome[Any]] = Future()
        threading.Thread(target=lambda: future.set_result(Outcome(call)), name=f"call-{lane}", daemon=True).start()
        self._started_at[future] = time.monotonic()
        return future

    def _await(self, tickets: list[Any], patience: float) -> None:
        # Patience is counted from a call's start, so a hung call slows one tick and not each of them.
        for future in tickets:
            wait([future], max(0.0, self._started_at[future] + patience - time.monotonic()))

    def _finished(self, ticket: Future[Outcome[Any]]) -> Outcome[Any] | None:
        if not ticket.done():
            return None
        del self._started_at[ticket]
        return ticket.result()
