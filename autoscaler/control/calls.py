"""Calls to the provider and the engine. Each has a deadline, and a slow one delays no decision."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from typing import Any, Literal, NamedTuple

from autoscaler.model.errors import AutoscalerError, describe_error
from autoscaler.model.values import format_duration

Lane = Literal["resolve", "lease", "list", "notices", "observe", "launch", "cordon", "drain", "terminate", "report"]
Outcome = tuple[Any, Exception | None]

_DEADLINES = {"resolve": 300.0, "launch": 300.0}
_USUAL_DEADLINE = 120.0
# A thread cannot be stopped, so a call that is past its deadline may still take effect.
_LATE_ANSWERS_MATTER = ("launch", "cordon", "notices")
_HUNG_FORGOTTEN_AFTER = 6 * 3600.0
_MOST_HUNG = 1000  # threads, in one lane
_BURST_GAP, _LONGEST_BURST = 0.1, 0.3


class Result(NamedTuple):
    lane: Lane
    key: str
    started_at: float
    about: Any  # what its handler needs to know of the call
    value: Any = None
    error: Exception | None = None
    overlaps: bool = False  # with another call of the same lane and key, which may yet take effect

    def trouble(self, consequence: str) -> str | None:
        return None if self.error is None else f"{consequence}: {describe_error(self.error)}"


def outcome_of(call: Callable[[], Any]) -> Outcome:
    try:
        return call(), None
    except Exception as error:
        return None, error


class Calls:
    """Runs each call at once, on the caller's thread: for simulations and tests."""

    def __init__(self) -> None:
        self.open: dict[tuple[Lane, str], tuple[Any, Result]] = {}
        self._hung: list[tuple[Any, Result]] = []
        self.errors: Counter[str] = Counter()  # by lane

    def start(self, lane: Lane, call: Callable[[], Any], now: float, key: str = "", about: Any = None) -> None:
        """Does nothing while a call with the same lane and key is open."""
        if (lane, key) not in self.open:
            is_full = len(self._hung) >= _MOST_HUNG and sum(each.lane == lane for _, each in self._hung) >= _MOST_HUNG
            self.open[lane, key] = self._submit(lane, _refuse if is_full else call), Result(lane, key, now, about)

    def hung(self, lane: Lane) -> frozenset[str]:
        return frozenset(call.key for _, call in self._hung if call.lane == lane)

    def collect(self, now: float, patience: float = 0.0, lanes: Collection[str] = ()) -> list[Result]:
        """Those that have ended or are past their deadline, after up to `patience` real seconds for `lanes`."""
        if not (self.open or self._hung):
            return []
        self._await([ticket for ticket, call in self.open.values() if call.lane in lanes], patience)
        results, hung, self._hung = [], self._hung, []
        for ticket, call in hung:
            if (outcome := self._finished(ticket)) is None:
                self._hung += [(ticket, call)] if now < call.started_at + _HUNG_FORGOTTEN_AFTER else []
            elif call.lane in _LATE_ANSWERS_MATTER:
                results.append(call._replace(value=outcome[0], error=outcome[1], overlaps=True))
        still_running = {(call.lane, call.key) for _, call in self._hung}
        for name, (ticket, call) in list(self.open.items()):
            outcome, deadline = self._finished(ticket), _DEADLINES.get(call.lane, _USUAL_DEADLINE)
            if outcome is None and now >= call.started_at + deadline:
                self._hung.append((ticket, call))
                outcome = None, AutoscalerError(f"no answer within {format_duration(deadline)}")
            if outcome is not None:
                del self.open[name]
                self.errors[call.lane] += outcome[1] is not None
                (lane, key), (value, error) = name, outcome
                results.append(Result(lane, key, call.started_at, call.about, value, error, name in still_running))
        return results

    def begin(self, call: Callable[[], Any], lane: Lane) -> Future[Outcome]:
        """A call that nothing keeps track of, for one that consists of several. From any thread."""
        future: Future[Outcome] = Future()
        future.set_result(outcome_of(call))
        return future

    def wake(self) -> None:
        """A request has changed. From any thread."""

    def sleep(self, seconds: float) -> bool:
        """True if it was woken, and then returns once the burst of changes is over."""
        return False

    def _submit(self, lane: Lane, call: Callable[[], Any]) -> Any:
        return outcome_of(call)

    def _await(self, tickets: list[Any], patience: float) -> None:
        pass

    def _finished(self, ticket: Any) -> Outcome | None:
        return ticket  # type: ignore[no-any-return]


def _refuse() -> None:
    raise AutoscalerError(f"{_MOST_HUNG:,} earlier calls have not returned")


class ThreadedCalls(Calls):
    """Daemon threads, not a pool: a pool's threads are joined at exit, and a hung call would hold the process."""

    def __init__(self) -> None:
        super().__init__()
        self._woken = threading.Event()

    def begin(self, call: Callable[[], Any], lane: Lane) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        threading.Thread(target=lambda: future.set_result(outcome_of(call)), name=f"call-{lane}", daemon=True).start()
        return future

    def wake(self) -> None:
        self._woken.set()

    def sleep(self, seconds: float) -> bool:
        if not self._woken.wait(seconds):
            return False
        until = time.monotonic() + _LONGEST_BURST
        while (left := until - time.monotonic()) > 0 and self._woken.wait(min(_BURST_GAP, left)):
            self._woken.clear()
        return True

    def _submit(self, lane: Lane, call: Callable[[], Any]) -> tuple[Future[Outcome], float]:
        return self.begin(call, lane), time.monotonic()

    def _await(self, tickets: list[Any], patience: float) -> None:
        # Patience is counted from a call's start, so a hung call slows one tick and not each of them.
        for future, started in tickets:
            while not (future.done() or self._woken.is_set()) and (left := started + patience - time.monotonic()) > 0:
                wait([future], min(left, _BURST_GAP / 4))

    def _finished(self, ticket: tuple[Future[Outcome], float]) -> Outcome | None:
        return ticket[0].result() if ticket[0].done() else None
