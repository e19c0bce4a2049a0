"""The loop's agent in the scheduler: a plug-in, and one handler that takes and gives JSON."""

import asyncio
import json
import pickle
import time
import uuid
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from .copies import most_held
from .deaths import Deaths
from .draining import Draining
from .features import Features
from .mover import Mover
from .nodes import Nodes
from .patches import Patches
from .placement import Placement
from .protection import Protection
from .retries import Retries
from .scatters import Scatters
from .summary import describe_batches, describe_versions, describe_worker
from .tasks import Load, has_actors, needs_of

_DRAIN_PATIENCE = 3.0
_TEND_EVERY = 0.5
_NAMED_WITHIN = 2.0
_LEAVE_AFTER = 120.0  # without a word from the loop, or ten of its intervals if that is longer
_WARN_FOR = 600.0
_MALFORMED = (
    "Dask tasks have a restriction that no worker can meet: resources= takes names and amounts, such as "
    '{"GPU": 1}, and the old form resources={keys: {...}} no longer works. To restrict one task of a graph, '
    'use autoscaler.dask.restrict(task, {"GPU": 1}), or client.submit(..., resources={"GPU": 1})'
)


class Agent(SchedulerPlugin):  # type: ignore[misc]
    def __init__(self, scheduler: Any, name: str) -> None:
        self.name, self._scheduler = name, scheduler
        self._features, self._patches = features, patches = Features(scheduler), Patches()
        self._nodes, self._mover = Nodes(scheduler, name), Mover(scheduler, patches)
        self._placement, self._protection = Placement(scheduler, features, patches), Protection(scheduler, features)
        parts = self._nodes, self._mover, self._placement, self._protection
        self._draining = Draining(scheduler, features, patches, *parts)
        self._scatters, self._retries = Scatters(scheduler, features, patches), Retries(scheduler, self._placement)
        self._deaths: Deaths | None = None
        self._reserved_types: list[str] = []
        self._plain_ended_at: float | None = None
        self._restricted_ended_at: dict[str, float] = {}
        self._stopped_at: dict[str, float] = {}  # by address: when it was first seen paused or closing
        self._warn_until, self._is_new = 0.0, True
        self._expiry = asyncio.get_running_loop().call_later(_LEAVE_AFTER, self.withdraw)
        self._tending = asyncio.get_running_loop().call_later(_TEND_EVERY, self._tend)
        for task in scheduler.tasks.values():
            self._protection.note(task)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        state = scheduler.workers[worker]
        if self._nodes.announced(state).get("type") in self._reserved_types:
            self._placement.reserve_too(state)
        if self._deaths:
            self._deaths.watch(state)

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self._restricted_ended_at.pop(worker, None)
        self._mover.forget(worker)
        self._protection.forget(worker)
        if self._deaths:
            self._deaths.forget(worker)

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        if (task := self._scheduler.tasks.get(key)) is None:
            return
        if finish == "waiting":
            self._protection.note(task)
        elif start == "processing" and (worker := details.get("worker")):
            if task.resource_restrictions or task.worker_restrictions or task.host_restrictions:
                self._restricted_ended_at[worker] = time.monotonic()
            else:
                self._plain_ended_at = time.monotonic()
        if key in self._retries.by_key:
            self._retries.ended(task, finish)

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
        self._tending.cancel()
        self._scatters.node_is_coming = False
        for node in (*self._draining.cordoned, *self._draining.under_way):
            self._draining.uncordon(node)
        self._placement.reserve(set(), [])
        self._retries.give_up(None)
        self._patches.undo()
        for table in (scheduler.plugins, scheduler.handlers, scheduler.task_metadata):
            table.pop(self.name, None)

    def _tend(self) -> None:
        """A deadline may be too near to wait for the loop's next look."""
        self._tending = asyncio.get_running_loop().call_later(_TEND_EVERY, self._tend)
        self._draining.enforce()
        self._draining.copy_results()

    def _observe(
        self, target: float, interval: float, node_is_coming: bool, nodes: dict[str, Any], memory: dict[str, Any]
    ) -> dict[str, Any]:
        self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(max(_LEAVE_AFTER, 10 * interval), self.withdraw)
        self._scatters.node_is_coming = node_is_coming
        self._set_nodes(**nodes)
        self._set_retries(**memory)
        self._fail_malformed()
        loads = self._loads()
        summary = _summary(self._scheduler, self._features, self._nodes, self._protection, loads, target)
        self._add_own_knowledge(summary)
        self._mover.spread(list(loads.values()))
        return summary

    def _loads(self) -> dict[Any, Load]:
        """A worker that has just paused, or died, may have begun tasks that no heartbeat has named yet."""
        now, workers = time.monotonic(), self._scheduler.workers.values()
        stopped = (each.address for each in workers if each.status.name in ("paused", "closing"))
        self._stopped_at = {address: self._stopped_at.get(address, now) for address in stopped}
        lately = {address for address, at in self._stopped_at.items() if now < at + _NAMED_WITHIN}
        return {worker: Load(worker, even_if_paused=worker.address in lately) for worker in workers}

    def _add_own_knowledge(self, summary: dict[str, Any]) -> None:
        now, groups = time.monotonic(), self._nodes.grouped()
        unsaved = self._draining.count_unsaved(groups)
        for announced in filter(None, map(self._nodes.announced, self._deaths.restarting() if self._deaths else ())):
            if announced["node"] in self._nodes.known and not self._draining.is_closed(announced["node"]):
                summary["nodes"].setdefault(announced["node"], {"announced": announced, "workers": []})
        held = self._protection.needed(restart_shuffles=True)
        for node, group in groups.items():
            ended = [self._restricted_ended_at[w.address] for w in group if w.address in self._restricted_ended_at]
            summary["nodes"][node].update(
                is_closed=self._draining.is_closed(node),
                is_draining=node in self._draining.under_way,
                unsaved=unsaved.get(node),
                only_shuffles=not any(each in held or each.processing or has_actors(each) for each in group),
                restricted_idle_s=now - max(ended) if ended else None,
            )
        summary["plain_idle_s"] = None if self._plain_ended_at is None else now - self._plain_ended_at
        summary["scatter_waits"] = self._scatters.wait
        summary["warnings"] += [_MALFORMED] if now < self._warn_until else []
        summary["warnings"] += [*self._retries.warnings(), *(self._deaths.warnings() if self._deaths else ())]

    def _set_nodes(
        self, known: list[str], reserved: list[str], ordinary: list[Any], cordoned: dict[str, bool], reopened: list[str]
    ) -> None:
        nodes, draining = self._nodes, self._draining
        if self._is_new:
            # They were given to an agent that has gone since. Later, this list could be older than an `uncordon`.
            draining.cordoned.update(cordoned)
            draining.ending.update(node for node, has_deadline in cordoned.items() if has_deadline)
        nodes.known = {*known, *draining.under_way, *draining.cordoned}
        self._reserved_types, self._is_new = reserved, False
        draining.cordoned &= {*known, *cordoned, *nodes.grouped()}
        draining.ending &= draining.cordoned
        draining.reopened = draining.cordoned.intersection(reopened)
        draining.enforce()
        workers = self._scheduler.workers.values()
        self._placement.reserve({each for each in workers if nodes.announced(each).get("type") in reserved}, ordinary)

    def _set_retries(self, most_moves: int, sizes: list[dict[str, float]], limiter: str, hopeless: list[float]) -> None:
        self._retries.most_moves, self._retries.sizes, self._retries.limiter = most_moves, sizes, limiter
        self._retries.give_up(hopeless if most_moves else None)
        if most_moves and not self._deaths and "deaths" in self._features and "placement" in self._features:
            self._deaths = Deaths(self._scheduler, self._patches, self._retries.out_of_memory)
            for worker in self._scheduler.workers.values():
                self._deaths.watch(worker)

    def _fail_malformed(self) -> None:
        """They would wait for ever, and an error is the one thing that is sure to reach whoever waits for them."""
        scheduler, error = self._scheduler, pickle.dumps(ValueError(_MALFORMED))
        for task in [task for task in scheduler.unrunnable if needs_of(task) is None]:
            self._warn_until = time.monotonic() + _WARN_FOR
            if task.state == "no-worker" and "failing" in self._features:
                further = scheduler.transition(task.key, "erred", self.name, exception=error, cause=task.key)
                scheduler.transitions(further, self.name)

    async def _drain(self, node: str, **terms: Any) -> str:
        deadline = time.monotonic() + _DRAIN_PATIENCE
        while (answer := self._drain_step(node, terms)) == "pending" and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        if answer == "done":
            for worker in self._nodes.workers_of(node):
                # Dask restarts every shuffle that a removal with the same id has ever ended.
                stimulus = f"{self.name}-{uuid.uuid4().hex}"
                await self._scheduler.remove_worker(worker.address, expected=True, stimulus_id=stimulus)
        return answer

    def _drain_step(self, node: str, terms: dict[str, Any]) -> str:
        if self._scatters.may_reach(self._nodes.workers_of(node)):
            return self._draining.refuse(node)
        # Held while Dask rebalances, replicates or retires, all of which count on the workers that they began with.
        if "replica lock" in self._features and self._scheduler._replica_lock._count:
            return "pending"
        return self._draining.drain(node, **terms)


def _summary(
    scheduler: Any, features: Features, nodes: Nodes, protection: Protection, loads: dict[Any, Load], target: float
) -> dict[str, Any]:
    needed = protection.needed()
    described = {
        node: {
            "announced": next(filter(None, map(nodes.announced, workers)), {}),
            "workers": [describe_worker(loads[worker], target, worker in needed) for worker in workers],
        }
        for node, workers in nodes.grouped().items()
    }
    return {
        "nodes": described,
        "batches": describe_batches(scheduler, loads.values(), target),
        "most_held": most_held(may_spill=True),
        "versions": describe_versions(),
        "warnings": features.warnings(),
    }


def install(scheduler: Any, name: str, version: str) -> None:
    if scheduler.task_metadata.get(name) == version:
        return
    if older := scheduler.plugins.get(name):
        older.withdraw()
    agent = Agent(scheduler, name)
    scheduler.add_plugin(agent, name=name)
    scheduler.handlers[name], scheduler.task_metadata[name] = agent.handle, version


def read(scheduler: Any, name: str, arguments: str) -> str:
    given, features, nodes = json.loads(arguments), Features(scheduler), Nodes(scheduler, name)
    nodes.known.update(given["known"])
    loads = {worker: Load(worker) for worker in scheduler.workers.values()}
    summary = _summary(scheduler, features, nodes, Protection(scheduler, features), loads, given["target"])
    summary["warnings"] += [_MALFORMED] if any(needs_of(task) is None for task in scheduler.unrunnable) else []
    return json.dumps(summary)
