"""How a node is closed to work, emptied and given up."""

from collections.abc import Collection
from typing import Any

from .copies import Copies, have_room, held_only_by, most_held
from .features import Features
from .mover import Mover
from .nodes import Nodes
from .patches import Patches
from .placement import Placement
from .protection import Protection
from .tasks import has_actors, is_brief, is_movable, is_tied

_RETIRED_KEPT = 10_000
_STIMULUS = "autoscaler-drain"
_LIVE = ("running", "paused")
# How safe a result is on a worker.
_CLOSED, _REOPENED, _OPEN = range(3)


class Draining:
    def __init__(
        self,
        scheduler: Any,
        features: Features,
        patches: Patches,
        nodes: Nodes,
        mover: Mover,
        placement: Placement,
        protection: Protection,
    ) -> None:
        self._scheduler, self._nodes, self._mover = scheduler, nodes, mover
        self._placement, self._protection, self._copies = placement, protection, Copies(scheduler)
        self.cordoned: set[str] = set()
        self.ending: set[str] = set()  # the cordoned nodes that have a deadline
        self.reopened: set[str] = set()  # the cordoned nodes that work on, as nothing can take their place
        self.under_way: set[str] = set()
        self._retired: dict[str, None] = {}
        self._serving: set[Any] = set()  # the workers of cordoned nodes that run tasks all the same
        handlers = scheduler.stream_handlers
        patches.wrap(handlers, "worker-status-change", handlers["worker-status-change"], self._status_changed)
        if "replica removal" in features:
            patches.wrap_method(scheduler, "request_remove_replicas", self._remove_replicas)

    def is_closed(self, node: str) -> bool:
        return node in self.cordoned or node in self.under_way or node in self._retired

    def cordon(self, node: str, has_deadline: bool = False) -> None:
        self._nodes.known.add(node)
        self.cordoned.add(node)
        if has_deadline:
            self.ending.add(node)
        self.enforce()

    def uncordon(self, node: str) -> None:
        was_closed = self.is_closed(node)
        self._forget(node)
        self._retired.pop(node, None)
        self.enforce()
        for worker in self._nodes.workers_of(node) if was_closed else ():
            self._set_status(worker, "running")

    def enforce(self) -> None:
        """Brings each cordoned worker in line with what needs it now. A closed worker starts and fetches nothing."""
        groups = self._nodes.grouped() if self.cordoned else {}
        nodes = {node: groups[node] for node in self.cordoned - self.under_way if node in groups}
        reopened = {worker for node in self.reopened for worker in nodes.get(node, ())}
        workers = {worker for group in nodes.values() for worker in group} - reopened
        finishing = workers & self._protection.needed() if workers else set()
        self._serving = reopened | finishing
        for worker in workers - finishing:
            self._close(worker)
        self._placement.let_finish(finishing)
        for worker in self._serving:
            if worker.status.name == "closing_gracefully":
                self._set_status(worker, "running")
        for worker in finishing:
            self._recall(worker, keep_tied=True)

    def copy_results(self) -> None:
        """Off cordoned nodes, while their tasks still run. Before a deadline, spilling them beats losing them."""
        if not self.cordoned:
            return
        groups, safe = self._nodes.grouped(), self._safe()
        for node in (self.cordoned - self.under_way) & groups.keys():
            tasks = [task for task in held_only_by(groups[node], self._safer_than(node, safe)) if not task.actor]
            takers = self._takers(node, safe) if tasks else []
            if takers and (node in self.ending or have_room(takers, tasks, most_held(may_spill=False))):
                self._copies.request(node, tasks, takers)

    def count_unsaved(self, groups: dict[str, list[Any]]) -> dict[str, int]:
        """For each closed node, the results that would be lost with it."""
        closed = [node for node in groups if self.is_closed(node)]
        safe = self._safe() if closed else {}
        return {node: len(held_only_by(groups[node], self._safer_than(node, safe))) for node in closed}

    def drain(
        self,
        node: str,
        staying: Collection[str],
        target: float,
        evict: bool,
        keep_results: bool,
        restart_shuffles: bool,
    ) -> str:
        """One step, with no await in it, so that no task can land between the check and the closing."""
        workers = self._nodes.workers_of(node)
        lasting = [task for worker in workers for task in worker.processing if not is_brief(task, worker, target)]
        is_held = any(map(has_actors, workers)) or not self._protection.needed(restart_shuffles).isdisjoint(workers)
        if is_held or (lasting and not (evict and all(map(is_movable, lasting)))):
            return self.refuse(node)
        safe = {level: each.difference(workers) for level, each in self._safe().items()}
        unsaved, others = held_only_by(workers, self._safer_than(node, safe)), self._takers(node, safe)
        choices = [worker for worker in others if self._nodes.id_of(worker) in staying], others
        shares = most_held(may_spill=False), most_held(may_spill=(evict and not lasting) or node in self.ending)
        takers = next((each for share in shares for each in choices if have_room(each, unsaved, share)), [])
        if unsaved and keep_results and (not takers or any(task.actor for task in unsaved)):
            return self.refuse(node)
        self.under_way.add(node)
        self._serving.difference_update(workers)
        for worker in workers:
            self._close(worker)
        for task in lasting:
            self._scheduler._reschedule(task.key, stimulus_id=_STIMULUS)
        if any(worker.processing for worker in workers):
            return "pending"
        if unsaved and takers:
            self._copies.request(node, unsaved, takers)
            return "pending"
        self._forget(node)
        self._retired[node] = None
        if len(self._retired) > _RETIRED_KEPT:
            del self._retired[next(iter(self._retired))]
        return "done"

    def refuse(self, node: str) -> str:
        if node in self.cordoned:
            self.under_way.discard(node)
            self.enforce()
        else:
            self.uncordon(node)
        return "refused"

    def _forget(self, node: str) -> None:
        for nodes in (self.cordoned, self.ending, self.reopened, self.under_way):
            nodes.discard(node)
        self._copies.forget(node)

    def _safe(self) -> dict[int, set[Any]]:
        """For each level, the workers that are at least that safe."""
        levels = [(worker, self._safety_on(worker)) for worker in self._scheduler.workers.values()]
        return {least: {worker for worker, level in levels if level >= least} for least in (_REOPENED, _OPEN)}

    def _safety_on(self, worker: Any) -> int:
        """A worker that is closed while its node is not is being retired by Dask."""
        node = self._nodes.id_of(worker)
        if node in self.reopened and node not in self.under_way:
            return _REOPENED
        return _CLOSED if self.is_closed(node) or worker.status.name not in _LIVE else _OPEN

    def _safer_than(self, node: str, safe: dict[int, set[Any]]) -> set[Any]:
        """Where a result counts as saved. A reopened node will do for other cordoned ones, so that a slot is freed."""
        return safe[_REOPENED if node in self.cordoned and node not in self.reopened else _OPEN]

    def _takers(self, node: str, safe: dict[int, set[Any]]) -> list[Any]:
        running = self._scheduler.running
        return list(safe[_OPEN] & running or self._safer_than(node, safe) & running)

    def _remove_replicas(self, original: Any, address: str, keys: list[Any], **options: Any) -> None:
        """The active memory manager drops spare copies, and must not choose the safest one."""
        if self.cordoned or self.under_way:
            worker, tasks = self._scheduler.workers[address], self._scheduler.tasks
            level = self._safety_on(worker)
            keys = [key for key in keys if any(self._safety_on(w) >= level for w in tasks[key].who_has - {worker})]
        if keys:
            original(address, keys, **options)

    def _close(self, worker: Any) -> None:
        if worker.status.name in _LIVE:
            self._set_status(worker, "closing_gracefully")
        self._recall(worker, keep_tied=False)

    def _recall(self, worker: Any, keep_tied: bool) -> None:
        for task in list(worker.processing):
            if task not in worker.executing and task not in worker.long_running and not (keep_tied and is_tied(task)):
                self._mover.recall(task)

    def _set_status(self, worker: Any, status: str) -> None:
        self._scheduler.worker_send(
            worker.address, {"op": "worker-status-change", "status": status, "stimulus_id": _STIMULUS}
        )
        self._scheduler.handle_worker_status_change(status, worker, _STIMULUS)

    def _status_changed(self, original: Any, status: str, worker: str, stimulus_id: str) -> None:
        """A worker that joins, restarts or recovers on a closed node is closed before it is given anything."""
        state = self._scheduler.workers.get(worker)
        if state and status in _LIVE and state not in self._serving and self.is_closed(self._nodes.id_of(state)):
            self._set_status(state, "closing_gracefully")
        else:
            original(status=status, worker=worker, stimulus_id=stimulus_id)
