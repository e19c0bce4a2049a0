"""Which workers make up a node, and how a node is closed to work, emptied and given up."""

import heapq
import time
from collections.abc import Collection, Iterable
from typing import Any

from .mover import Mover
from .patches import Patches
from .tasks import is_brief, is_movable

_FULL = 0.7  # of a worker's memory limit; from there on Dask spills by the process's size
_ASK_FOR_COPIES_EVERY = 10.0
_RETIRED_KEPT = 10_000
_STIMULUS = "autoscaler-drain"


class Nodes:
    def __init__(self, scheduler: Any, agent_name: str) -> None:
        self._scheduler, self._agent_name = scheduler, agent_name
        self.known: set[str] = set()

    def announced(self, worker: Any) -> dict[str, Any]:
        """What a worker that was started by this cluster's join script has said of its node."""
        said = worker.extra.get("autoscaler") or {}
        return said if f"autoscaler-{said.get('cluster')}" == self._agent_name else {}

    def id_of(self, worker: Any) -> str:
        """Workers that the user's own commands start are named ID, or ID and a dash and anything."""
        if said := self.announced(worker):
            return str(said["node"])
        stem = name = str(worker.name)
        while stem and stem not in self.known:
            stem = stem.rpartition("-")[0]
        return stem or name

    def grouped(self) -> dict[str, list[Any]]:
        workers = list(self._scheduler.workers.values())
        self.known.update(said["node"] for said in map(self.announced, workers) if said)
        groups: dict[str, list[Any]] = {}
        for worker in workers:
            groups.setdefault(self.id_of(worker), []).append(worker)
        return groups

    def workers_of(self, node: str) -> list[Any]:
        self.known.add(node)
        return [worker for worker in self._scheduler.workers.values() if self.id_of(worker) == node]


class Draining:
    def __init__(self, scheduler: Any, nodes: Nodes, mover: Mover, patches: Patches) -> None:
        self._scheduler, self._nodes, self._mover = scheduler, nodes, mover
        self.cordoned: set[str] = set()
        self.draining: dict[str, float] = {}  # with when copies may next be asked for
        self.retired: dict[str, None] = {}
        handlers = scheduler.stream_handlers
        patches.wrap(handlers, "worker-status-change", handlers["worker-status-change"], self._status_changed)

    def is_closed(self, node: str) -> bool:
        return node in self.cordoned or node in self.draining or node in self.retired

    def cordon(self, node: str) -> None:
        self.cordoned.add(node)
        self._close(self._nodes.workers_of(node))

    def uncordon(self, node: str) -> None:
        was_closed = self.is_closed(node)
        self.cordoned.discard(node)
        self.draining.pop(node, None)
        self.retired.pop(node, None)
        for worker in self._nodes.workers_of(node) if was_closed else ():
            self._set_status(worker, "running")

    def drain(self, node: str, staying: Collection[str], target: float, evict: bool, keep_results: bool) -> str:
        """One step, with no await in it, so that no task can land between the check and the closing."""
        workers = self._nodes.workers_of(node)
        lasting = [task for worker in workers for task in worker.processing if not is_brief(task, worker, target)]
        if any(worker.actors for worker in workers) or (lasting and not (evict and all(map(is_movable, lasting)))):
            return self._refuse(node)
        only_here = self._only_here(node, workers)
        takers = self._takers(node, staying, sum(task.get_nbytes() for task in only_here)) if only_here else []
        if only_here and not takers and keep_results:
            return self._refuse(node)
        self.draining.setdefault(node, 0.0)
        self._close(workers)
        for task in lasting:
            self._scheduler._reschedule(task.key, stimulus_id=_STIMULUS)
        if any(worker.processing for worker in workers):
            return "pending"
        if takers:
            self._ask_for_copies(node, only_here, takers)
            return "pending"
        del self.draining[node]
        self.cordoned.discard(node)
        self.retired[node] = None
        if len(self.retired) > _RETIRED_KEPT:
            del self.retired[next(iter(self.retired))]
        return "done"

    def _refuse(self, node: str) -> str:
        if node in self.cordoned:
            self.draining.pop(node, None)
        else:
            self.uncordon(node)
        return "refused"

    def _only_here(self, node: str, workers: list[Any]) -> set[Any]:
        """A copy on a node that is going too is no copy."""
        going = {node, *self.draining}
        return {
            task
            for worker in workers
            for task in worker.has_what
            if all((holder := self._nodes.id_of(each)) in going or holder in self.retired for each in task.who_has)
        }

    def _takers(self, node: str, staying: Collection[str], size: int) -> list[Any]:
        others = [worker for worker in self._scheduler.running if self._nodes.id_of(worker) != node]
        for takers in ([worker for worker in others if self._nodes.id_of(worker) in staying], others):
            if takers and sum(max(0.0, _room(worker)) for worker in takers) >= size:
                return takers
        return []

    def _ask_for_copies(self, node: str, tasks: Iterable[Any], takers: list[Any]) -> None:
        if time.monotonic() < self.draining[node]:
            return
        self.draining[node] = time.monotonic() + _ASK_FOR_COPIES_EVERY
        roomiest = sorted((-_room(worker), worker.address) for worker in takers)
        orders: dict[str, list[Any]] = {}
        for task in sorted(tasks, key=lambda task: -task.get_nbytes()):
            lack, address = roomiest[0]
            heapq.heapreplace(roomiest, (lack + task.get_nbytes(), address))
            orders.setdefault(address, []).append(task.key)
        for address, keys in orders.items():
            self._scheduler.request_acquire_replicas(address, keys, stimulus_id=_STIMULUS)

    def _close(self, workers: list[Any]) -> None:
        for worker in workers:
            if worker.status.name in ("running", "paused"):
                self._set_status(worker, "closing_gracefully")
            # A closed worker starts nothing, so what it has not started would wait for ever.
            for task in list(worker.processing):
                if task not in worker.executing and task not in worker.long_running:
                    self._mover.recall(task)

    def _set_status(self, worker: Any, status: str) -> None:
        self._scheduler.worker_send(
            worker.address, {"op": "worker-status-change", "status": status, "stimulus_id": _STIMULUS}
        )
        self._scheduler.handle_worker_status_change(status, worker, _STIMULUS)

    def _status_changed(self, original: Any, status: str, worker: str, stimulus_id: str) -> None:
        """A worker that joins, restarts or recovers on a closed node is closed before it is given anything."""
        state = self._scheduler.workers.get(worker)
        if state and status in ("running", "paused") and self.is_closed(self._nodes.id_of(state)):
            self._set_status(state, "closing_gracefully")
        else:
            original(status=status, worker=worker, stimulus_id=stimulus_id)


def _room(worker: Any) -> float:
    return float(_FULL * (worker.memory_limit or 2**60) - worker.nbytes)
