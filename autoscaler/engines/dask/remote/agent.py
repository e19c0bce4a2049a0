"""The loop's agent in the scheduler: a plug-in, and one handler that takes and gives JSON."""

import asyncio
import json
import pickle
import time
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from .draining import Draining, Nodes
from .mover import Mover
from .patches import Patches
from .placement import Placement
from .summary import describe_batches, describe_versions, describe_worker
from .tasks import Load, needs_of

_DRAIN_PATIENCE = 3.0
_LEAVE_AFTER = 120.0  # without a word from the loop, or ten of its intervals if that is longer
_WARN_FOR = 600.0
_MALFORMED = (
    "Dask tasks have a restriction that no worker can meet: resources= takes names and amounts, such as "
    '{"GPU": 1}, and the old form resources={keys: {...}} no longer works. To restrict one task of a graph, '
    'use autoscaler.dask.restrict(task, {"GPU": 1}), or client.submit(..., resources={"GPU": 1})'
)


class Agent(SchedulerPlugin):  # type: ignore[misc]
    def __init__(self, scheduler: Any, name: str) -> None:
        self.name, self._scheduler, self._patches = name, scheduler, Patches()
        self._nodes, self._mover = Nodes(scheduler, name), Mover(scheduler, self._patches)
        self._draining = Draining(scheduler, self._nodes, self._mover, self._patches)
        self._placement = Placement(scheduler, self._patches)
        self._reserved_types: list[str] = []
        self._plain_ended_at: float | None = None
        self._restricted_ended_at: dict[str, float] = {}
        self._warn_until, self._is_new = 0.0, True
        self._expiry = asyncio.get_running_loop().call_later(_LEAVE_AFTER, self.withdraw)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        state = scheduler.workers[worker]
        if self._nodes.announced(state).get("type") in self._reserved_types:
            self._placement.add(state)

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self._restricted_ended_at.pop(worker, None)
        self._mover.forget(worker)

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        if start == "processing" and (worker := details.get("worker")) and (task := self._scheduler.tasks.get(key)):
            if task.resource_restrictions or task.worker_restrictions or task.host_restrictions:
                self._restricted_ended_at[worker] = time.monotonic()
            else:
                self._plain_ended_at = time.monotonic()

    async def handle(self, verb: str, arguments: str) -> str:
        given = json.loads(arguments)
        if verb == "drain":
            return json.dumps(await self._drain(**given))
        verbs: dict[str, Any] = {
            "observe": self._observe,
            "cordon": self._draining.cordon,
            "uncordon": self._draining.uncordon,
            "withdraw": self.withdraw,
        }
        return json.dumps(verbs[verb](**given))

    def withdraw(self) -> None:
        """Leaves the scheduler as it was found: with nobody to buy nodes, every worker had better serve."""
        scheduler = self._scheduler
        self._expiry.cancel()
        for node in (*self._draining.cordoned, *self._draining.draining):
            self._draining.uncordon(node)
        self._placement.reserve(set(), [])
        self._patches.undo()
        for table in (scheduler.plugins, scheduler.handlers, scheduler.task_metadata):
            table.pop(self.name, None)

    def _observe(self, target: float, **orders: Any) -> dict[str, Any]:
        self._configure(**orders)
        self._fail_malformed()
        loads, now = {worker: Load(worker) for worker in self._scheduler.workers.values()}, time.monotonic()
        summary = _summary(self._scheduler, self._nodes, loads, target)
        for node, group in self._nodes.grouped().items():
            ended = [self._restricted_ended_at[w.address] for w in group if w.address in self._restricted_ended_at]
            summary["nodes"][node].update(
                is_closed=self._draining.is_closed(node),
                is_draining=node in self._draining.draining,
                restricted_idle_s=now - max(ended) if ended else None,
            )
        summary["plain_idle_s"] = None if self._plain_ended_at is None else now - self._plain_ended_at
        summary["warnings"] = [_MALFORMED] if now < self._warn_until else []
        self._mover.spread(list(loads.values()))
        return summary

    def _configure(
        self, known: list[str], interval: float, reserved: list[str], ordinary: list[Any], cordoned: list[str]
    ) -> None:
        nodes, draining = self._nodes, self._draining
        self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(max(_LEAVE_AFTER, 10 * interval), self.withdraw)
        if self._is_new:
            # They were given to an agent that has gone since. Later, this list could be older than an `uncordon`.
            draining.cordoned.update(cordoned)
        nodes.known, self._reserved_types, self._is_new = (
            {*known, *draining.draining, *draining.cordoned},
            reserved,
            False,
        )
        draining.cordoned &= {*known, *cordoned, *nodes.grouped()}
        for node in list(draining.cordoned):
            # A steal that was under way can still land a task on a closed worker.
            draining.cordon(node)
        workers = self._scheduler.workers.values()
        self._placement.reserve({each for each in workers if nodes.announced(each).get("type") in reserved}, ordinary)

    def _fail_malformed(self) -> None:
        """They would wait for ever, and an error is the one thing that is sure to reach whoever waits for them."""
        scheduler, error = self._scheduler, pickle.dumps(ValueError(_MALFORMED))
        for task in [task for task in scheduler.unrunnable if needs_of(task) is None]:
            self._warn_until = time.monotonic() + _WARN_FOR
            if task.state == "no-worker":
                further = scheduler.transition(task.key, "erred", self.name, exception=error, cause=task.key)
                scheduler.transitions(further, self.name)

    async def _drain(self, node: str, **terms: Any) -> str:
        deadline = time.monotonic() + _DRAIN_PATIENCE
        while (answer := self._draining.drain(node, **terms)) == "pending" and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        if answer == "done":
            for worker in self._nodes.workers_of(node):
                await self._scheduler.remove_worker(worker.address, expected=True, stimulus_id=self.name)
        return answer


def _summary(scheduler: Any, nodes: Nodes, loads: dict[Any, Load], target: float) -> dict[str, Any]:
    described = {
        node: {
            "announced": next(filter(None, map(nodes.announced, workers)), {}),
            "workers": [describe_worker(loads[worker], target) for worker in workers],
        }
        for node, workers in nodes.grouped().items()
    }
    batches = describe_batches(scheduler, loads.values(), target)
    return {"nodes": described, "batches": batches, "versions": describe_versions()}


def install(scheduler: Any, name: str, version: str) -> None:
    if scheduler.task_metadata.get(name) == version:
        return
    if older := scheduler.plugins.get(name):
        older.withdraw()
    agent = Agent(scheduler, name)
    scheduler.add_plugin(agent, name=name)
    scheduler.handlers[name], scheduler.task_metadata[name] = agent.handle, version


def read(scheduler: Any, name: str, arguments: str) -> str:
    given, nodes = json.loads(arguments), Nodes(scheduler, name)
    nodes.known.update(given["known"])
    summary = _summary(
        scheduler, nodes, {worker: Load(worker) for worker in scheduler.workers.values()}, given["target"]
    )
    summary["warnings"] = [_MALFORMED] if any(needs_of(task) is None for task in scheduler.unrunnable) else []
    return json.dumps(summary)
