"""Keeps calls within EC2's rate limits, since throttling would also hit the account's other users."""

import threading
from collections.abc import Callable

from autoscaler.control.ports.clock import Clock

# (burst, refill a second), from the EC2 Developer Guide.
_REQUESTS = {"RunInstances": (5, 2), "TerminateInstances": (100, 5)}
_OTHER_REQUESTS = (100, 20)
_INSTANCES = {"RunInstances": (1000, 2), "TerminateInstances": (1000, 20)}


class _Bucket:
    def __init__(self, burst: int, refill: float) -> None:
        self._burst, self._refill = burst, refill
        self._level, self._at = float(burst), 0.0

    def take(self, amount: int, now: float) -> float:
        """The seconds to wait. The level may go below zero, which queues callers in their order of arrival."""
        self._level = min(self._burst, self._level + max(0.0, now - self._at) * self._refill) - amount
        self._at = now
        return max(0.0, -self._level / self._refill)


class Pacer:
    def __init__(self, clock: Clock, sleep: Callable[[float], None]) -> None:
        self._clock, self._sleep = clock, sleep
        self._lock = threading.Lock()
        self._requests: dict[str, _Bucket] = {}
        self._instances = {action: _Bucket(*limit) for action, limit in _INSTANCES.items()}

    def wait(self, action: str, instances: int = 0) -> None:
        # In this order, so that orders which waited for instances are still sent apart.
        if instances:
            self._wait_for(self._instances[action], instances)
        self._wait_for(self._requests.setdefault(action, _Bucket(*_REQUESTS.get(action, _OTHER_REQUESTS))), 1)

    def refund(self, action: str, instances: int) -> None:
        """For instances that were asked for and not given."""
        with self._lock:
            self._instances[action].take(-instances, self._clock.now())

    def _wait_for(self, bucket: _Bucket, amount: int) -> None:
        with self._lock:
            seconds = bucket.take(amount, self._clock.now())
        if seconds:
            self._sleep(seconds)
