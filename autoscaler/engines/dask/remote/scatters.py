"""Calls of `Client.scatter`, which are no tasks, and yet need a worker."""

import asyncio
import math
import time
from typing import Any

import dask.config
from dask.utils import parse_timedelta

from .features import Features
from .patches import Patches

_LOOK_EVERY = 0.1
_DIRECT_ASKS_WITHIN = 1.0


class Scatters:
    def __init__(self, scheduler: Any, features: Features, patches: Patches) -> None:
        self._scheduler, self._waited_at = scheduler, -math.inf
        self._under_way: dict[object, set[Any]] = {}  # the workers that each may be sending to
        self.node_is_coming, self._is_known = False, "scatter" in features
        if self._is_known:
            handlers = scheduler.handlers
            patches.wrap(handlers, "scatter", handlers["scatter"], self._scatter)
            patches.wrap(handlers, "ncores_running", handlers["ncores_running"], self._list_workers)

    @property
    def wait(self) -> bool:
        if self._scheduler.running or not self._is_known:
            return False
        # One that began before the agent came shows only as the call that a connection is in.
        return time.monotonic() < self._waited_at + _DIRECT_ASKS_WITHIN or "scatter" in self._scheduler._comms.values()

    def may_reach(self, workers: list[Any]) -> bool:
        return any(not targets.isdisjoint(workers) for targets in self._under_way.values())

    async def _scatter(self, original: Any, **message: Any) -> Any:
        if message.get("workers") is None:
            await self._wait_for_a_worker(message["client"], message.get("timeout") or 0)
        call = object()
        self._under_way[call] = set(self._scheduler.running)
        try:
            return await original(**message)
        finally:
            del self._under_way[call]

    async def _wait_for_a_worker(self, client: str, timeout: float) -> None:
        """Dask's default time-out is shorter than a boot, so it is stretched. One that the user chose is kept."""
        is_default = timeout == parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        deadline = time.monotonic() + timeout
        while not self._scheduler.running:
            self._waited_at = now = time.monotonic()
            if is_default and self.node_is_coming:
                deadline = now + timeout
            # Data that is stored for a client that has left would keep its node for ever.
            if now > deadline or client not in self._scheduler.clients:
                raise TimeoutError("No valid workers found")
            await asyncio.sleep(_LOOK_EVERY)

    def _list_workers(self, original: Any, workers: Any = None) -> Any:
        """With `direct=True` the client asks this, over and over, and then sends the data itself."""
        if workers is None and not self._scheduler.running:
            self._waited_at = time.monotonic()
        return original(workers=workers)
