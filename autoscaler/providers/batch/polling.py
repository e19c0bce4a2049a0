"""Lists a queue's jobs often while they change and rarely otherwise, to spare the site's controller."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from autoscaler.control.ports.clock import Clock
from autoscaler.control.snapshot import LISTINGS_TO_CONFIRM
from autoscaler.model.errors import AutoscalerError

_SHARE_OF_QUIET_TIME = 0.25
T = TypeVar("T")


class Poller(Generic[T]):
    """Repeats the last answer, or the last error, for a share of the time for which it has not changed."""

    def __init__(self, ask: Callable[[], T], summary: Callable[[T], Hashable], longest: float, clock: Clock) -> None:
        self._ask, self._summary, self._longest, self._clock = ask, summary, longest, clock
        self._asking, self._is_stale = threading.Lock(), False
        self._answer: T | AutoscalerError = AutoscalerError("the queue has not been asked")
        self._last: Hashable = object()
        self._changed_at, self._next_at, self._agreeing = 0.0, -math.inf, 0

    def expect_change(self) -> None:
        """Also while a question is under way, whose answer may be from before the change."""
        self._is_stale = True

    def get(self) -> T:
        with self._asking:
            if self._is_stale or self._clock.now() >= self._next_at:
                self._refresh()
            if isinstance(self._answer, AutoscalerError):
                raise self._answer.with_traceback(None)
            return self._answer

    def _refresh(self) -> None:
        was_stale, self._is_stale, self._next_at = self._is_stale, False, -math.inf
        try:
            self._answer = self._ask()
            summary = self._summary(self._answer)
        except AutoscalerError as error:
            self._answer, summary = error, AutoscalerError
        now = self._clock.now()
        if was_stale or summary != self._last:
            self._last, self._changed_at, self._agreeing = summary, now, 0
        self._agreeing += 1
        # The loop believes bad news once so many listings agree, so each of those has to be the queue's own.
        if self._agreeing >= LISTINGS_TO_CONFIRM:
            self._next_at = now + min(self._longest, (now - self._changed_at) * _SHARE_OF_QUIET_TIME)
