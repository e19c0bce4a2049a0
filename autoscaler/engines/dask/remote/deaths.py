"""Holds back the removal of a worker that has died with tasks, until its nanny has said what it died of."""

import asyncio
import pickle
import time
from collections.abc import Callable
from typing import Any

from distributed.comm import connect
from distributed.core import clean_exception, send_recv

from . import nanny
from .patches import Patches
from .tasks import Load

_ANSWERS_WITHIN = 5.0  # the nanny itself waits ten seconds for the removal, and then starts another worker
_RESTARTS_WITHIN = 60.0
_MOST_CONNECTIONS = 50


class _InNanny:
    """Unpickles as a function of nanny.py."""

    def __init__(self, name: str) -> None:
        self._scope = {"source": vars(nanny)["__source__"], "name": name, "scope": {}}

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, ("exec(source, scope) or scope[name]", self._scope)


class Deaths:
    def __init__(self, scheduler: Any, patches: Patches, out_of_memory: Callable[[Any, list[Any]], None]) -> None:
        self._scheduler, self._out_of_memory = scheduler, out_of_memory
        self._watches: dict[str, asyncio.Future[str]] = {}  # by address: why it failed, or nothing
        self._connections = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._removals: dict[str, asyncio.Future[Any]] = {}
        self._restarting: dict[str, tuple[Any, float]] = {}  # by name: the worker that died, and when
        patches.wrap_method(scheduler, "remove_worker", self._remove_worker)
        patches.wrap(scheduler.handlers, "unregister", scheduler.handlers["unregister"], self._remove_worker)

    def watch(self, worker: Any) -> None:
        self._restarting.pop(worker.name, None)
        if worker.nanny and worker.address not in self._watches:
            self._watches[worker.address] = asyncio.ensure_future(self._watch(worker))

    def forget(self, address: str) -> None:
        self._watches.pop(address, None)

    def restarting(self) -> list[Any]:
        """Workers that have died under a living nanny, and whose successors have yet to join."""
        since = time.monotonic() - _RESTARTS_WITHIN
        self._restarting = {name: each for name, each in self._restarting.items() if each[1] > since}
        return [worker for worker, _ in self._restarting.values()]

    def warnings(self) -> list[str]:
        failures = [watch.result() for watch in self._watches.values() if watch.done()]
        text = "the Dask scheduler cannot ask a nanny why its worker dies ({}), so memory_retries has no effect there"
        return [text.format(failure) for failure in sorted(set(failures)) if failure]

    async def _watch(self, worker: Any) -> str:
        try:
            async with self._connections:
                await asyncio.wait_for(self._ask(worker, "watch"), 6 * _ANSWERS_WITHIN)
        except Exception as error:
            return type(error).__name__
        return ""

    async def _remove_worker(self, original: Any, address: str, **options: Any) -> Any:
        """Both the broken connection and the nanny report a death."""
        if address not in self._removals:
            worker = self._scheduler.workers.get(address)
            if options.get("expected") or address not in self._watches or not (worker and worker.processing):
                return await original(address, **options)
            # Dask pauses a worker on its way to the limit, perhaps before a heartbeat has named the task.
            running = Load(worker, even_if_paused=True).running
            self._scheduler.handle_worker_status_change("closing", worker, "autoscaler-death")
            removal = self._remove_once_known(original, worker, self._watches[address], running, options)
            self._removals[address] = asyncio.ensure_future(removal)
        return await asyncio.shield(self._removals[address])

    async def _remove_once_known(self, remove: Any, worker: Any, watch: Any, running: list[Any], options: Any) -> Any:
        try:
            is_memory = await asyncio.wait_for(self._died_of_memory(worker, watch), _ANSWERS_WITHIN)
        except Exception:
            is_memory = False  # the whole node has gone
        try:
            if is_memory:
                self._restarting[worker.name] = worker, time.monotonic()
                self._out_of_memory(worker, [task for task in running if task.processing_on is worker])
        finally:
            del self._removals[worker.address]
            outcome = await remove(worker.address, **options)
        return outcome

    async def _died_of_memory(self, worker: Any, watch: Any) -> bool:
        return not await asyncio.shield(watch) and bool(await self._ask(worker, "died_of_memory"))

    async def _ask(self, worker: Any, name: str) -> Any:
        comm = await connect(worker.nanny, **self._scheduler.connection_args)
        try:
            function, keywords = (pickle.dumps(each, 4) for each in (_InNanny(name), {"address": worker.address}))
            answer = await send_recv(comm, op="run", function=function, kwargs=keywords)
        finally:
            comm.abort()
        if answer["status"] != "OK":
            raise clean_exception(**answer)[1]
        return answer["result"]
