"""Luigi's scheduler, with a pool of resources for each worker that brings one."""

import platform
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import luigi.cmdline
import luigi.server
from luigi.scheduler import Scheduler, rpc_method
from luigi.task_status import BATCH_RUNNING, DONE, FAILED, PENDING, RUNNING, UNKNOWN

from autoscaler.engines.luigi import submissions
from autoscaler.engines.luigi.needs import Rules, canonical, read_amounts
from autoscaler.engines.luigi.parameters import NOTES
from autoscaler.engines.luigi.placement import Choice, Floor, Seat
from autoscaler.engines.luigi.resource_page import pool_rows
from autoscaler.engines.luigi.retention import is_retried, worth_keeping
from autoscaler.engines.luigi.state import POOL, State
from autoscaler.model.amounts import Resources, canonical_name
from autoscaler.model.errors import BadInput, shown

# Keys of a worker's info, which Luigi saves and lists. BUSY is the worker's own count of its tasks: it differs
# from the scheduler's once that has lost its state, or has timed the worker out.
CORDONED, BUSY = "cordoned", "busy_processes"
_ASKS_WITHIN = 5.0  # seconds after the end of a task
_AS_STOCK = object()
_GONE_FOR = 3600.0


def serve(arguments: Sequence[str]) -> None:
    """Luigi's `luigid` has no hook for the class, and its options and daemon mode are wanted as they are."""
    luigi.server.Scheduler = PooledScheduler
    luigi.cmdline.luigid(list(arguments))


class PooledScheduler(Scheduler):  # type: ignore[misc]
    _state: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        stock, self._state = self._state, State(self._config.state_path)
        self._state._metrics_collector = stock._metrics_collector
        self._granted: object = _AS_STOCK
        self._started_at = self._loop_heard_at = time.time()
        self._waiting_since: dict[str, float] = {}
        self._busy_at: dict[str, float] = {}
        self._reported: dict[str, Mapping[str, Any]] = {}  # by worker: its tasks, as it last named them
        self._gone_at: dict[str, float] = {}  # workers that are known to have ended, which silence does not show
        self._sizes: list[Resources] | None = None  # of the loop's instance types, if it knows them all

    def load(self) -> None:
        super().load()
        # Nobody could be heard while the scheduler was down.
        for worker in self._state.get_active_workers():
            if POOL in worker.info or submissions.POLLS in worker.info:
                worker.update(None)

    def add_worker(self, worker: str, info: Any, **kwargs: Any) -> None:
        info = dict(info)
        if info.get(POOL) is not None:
            pool = read_amounts(info[POOL])
            if pool is None:
                raise BadInput(f'expected a pool such as {{"cpu": 8}} for {worker}, got {shown(str(info[POOL]))}')
            self._state.once_offered.update(canonical(pool))
        super().add_worker(worker, info, **kwargs)

    def add_task(self, task_id: str, status: str = PENDING, notes: Any = None, **call: Any) -> None:
        if not isinstance(call.get("priority", 0), int | float):
            # Luigi would store it, and fail to rank any task from then on.
            raise BadInput(f"expected a number as the priority of {task_id}, got {shown(str(call['priority']))}")
        state = self._state
        worker, task = state.get_worker(call["worker"]), state.get_task(task_id)
        is_ours = worker.info.get(POOL) is not None
        if worker.id in self._busy_at:
            self._busy_at[worker.id] = time.time()
        if is_ours and worker.assistant and status == RUNNING:
            # A tracking URL, or a batch: it schedules nothing.
            call |= {"runnable": None, "assistant": True, "accepts_messages": None}
        if is_ours and task:
            # What such a call leaves out, Luigi would forget, and a retry would then run on any node.
            kept = {"resources": task.resources, "retry_policy_dict": task.retry_policy._asdict()}
            call |= {key: value for key, value in kept.items() if call.get(key) is None}
        was_unattended = bool(task) and task.status not in (DONE, UNKNOWN) and submissions.is_unattended(task)
        # Luigi drops the dependencies that a task yields on a disabled worker, and it then waits for them for ever.
        is_finishing = is_ours and worker.assistant and not worker.enabled
        if is_finishing:
            worker.disabled = False
        try:
            super().add_task(task_id, status, **call)
        finally:
            if is_finishing:
                self.disable_worker(worker.id)
        if task := state.get_task(task_id):
            task.may_be_done = False
            if status == PENDING and call.get("runnable", True):
                submissions.scheduled(task, call, notes, was_unattended or not (notes or worker.assistant))
            elif call.get("new_deps"):
                submissions.yielded(state, task)

    def ping(self, **kwargs: Any) -> Any:
        self._take_pool(kwargs)
        return super().ping(**kwargs)

    def get_work(self, **kwargs: Any) -> Any:
        """Chooses the task here. Batches, resent tasks and the reply remain Luigi's, which `_has_resources` steers."""
        self._take_pool(kwargs)
        if self._config.prune_on_get_work:
            self.prune()
        if not self._pooled():
            return super().get_work(**kwargs)
        worker = self._update_worker(kwargs["worker"], get_work=True)
        if kwargs.get("assistant"):
            worker.add_info({"assistant": True})
        if kwargs.get("current_tasks") is not None:
            self._reset_orphaned_batch_running_tasks(worker.id)
        floor, task = self._floor(), None
        if floor.seats[worker.id].is_asking:
            patience = self._config.worker_disconnect_delay
            task = Choice(floor, floor.seats[worker.id], self._waiting_since, time.time(), patience).among(
                self._ranked()
            )
        if task is not None:
            self._busy_at[worker.id] = time.time()
        self._granted = task and task.resources
        try:
            reply = super().get_work(**kwargs)
        finally:
            self._granted = _AS_STOCK
        if "task_params" in reply and "running" in kwargs:
            first = self._state.get_task(reply["task_id"] or reply["batch_task_ids"][0])
            may_be_done = bool(reply["task_id"]) and getattr(first, "may_be_done", False)
            notes = {**getattr(first, "notes", {}), "may_be_done": may_be_done}
            reply["task_params"] = {**reply["task_params"], NOTES: notes}
        return reply

    def _has_resources(self, needed_resources: Any, used_resources: Any) -> bool:
        if self._granted is _AS_STOCK:
            return bool(super()._has_resources(needed_resources, used_resources))
        # Each task has a dict of its own.
        return self._granted is not None and needed_resources is self._granted

    def _prune_tasks(self) -> None:
        state, running = self._state, [(task, task.worker_running) for task in self._tasks(RUNNING, BATCH_RUNNING)]
        if self._is_served():
            for task in map(state.get_task, worth_keeping(state._tasks)):
                if not task.stakeholders:
                    task.remove = time.time() + max(1.0, self._config.remove_delay)
        super()._prune_tasks()
        for task, worker in running:
            if task.status not in (RUNNING, BATCH_RUNNING):
                task.losses, task.lost_on, task.worker_running = getattr(task, "losses", 0) + 1, worker, None
        for task in self._tasks(FAILED):
            # The delay is for a worker that may only be cut off, and for a cause that may pass.
            if self._is_retried(task) and getattr(task, "lost_on", None) in self._gone_at:
                self.forgive_failures(task.id)
        pending, workers = {task.id for task in self._tasks(PENDING)}, state.get_worker_ids()
        self._waiting_since = {key: at for key, at in self._waiting_since.items() if key in pending}
        self._busy_at = {key: at for key, at in self._busy_at.items() if key in workers}
        self._reported = {key: tasks for key, tasks in self._reported.items() if key in workers}
        self._gone_at = {key: at for key, at in self._gone_at.items() if at > time.time() - _GONE_FOR}

    def resource_list(self) -> Any:
        return [*super().resource_list(), *self._pool_rows()]

    def update_resource(self, resource: str, amount: int) -> Any:
        """The page offers to change any row, but a pool is its worker's."""
        return all(row["name"] != resource for row in self._pool_rows()) and super().update_resource(resource, amount)

    @rpc_method()  # type: ignore[untyped-decorator]
    def pool_survey(self, catalogue: Sequence[str] = (), lease: float = 0.0) -> dict[str, Any]:
        """Assistants and waiting tasks at one moment. With a `lease`, the caller will launch workers for them."""
        state = self._state
        if lease:
            state.catalogue, state.lease, self._loop_heard_at = list(catalogue), float(lease), time.time()
            state.once_offered.update(catalogue)
        self.prune()
        floor = self._floor()
        assistants = [seat for seat in floor.seats.values() if seat.pool is not None and seat.is_assistant]
        waiting = [] if self._paused else self._waiting(floor)
        return {
            "workers": [each for each in map(self._describe, assistants) if each["enabled"] or each["busy"]],
            "waiting": waiting,
            "paused": self._paused,
            "versions": {"python": platform.python_version(), "version": luigi.__version__},
            "calls": sorted(name for name in dir(self) if name.startswith("pool_")),
            "configured": self._resources or {},
            "used": Resources(floor.used).plain(),
            "offered": sorted(self._offered()),
            "once_offered": sorted(state.once_offered),
        }

    @rpc_method()  # type: ignore[untyped-decorator]
    def pool_fleet(self, sizes: Sequence[Mapping[str, float]] | None, gone: Sequence[str]) -> None:
        """The pools that the loop can bring, and the nodes whose instances have ended."""
        self._sizes = None if sizes is None else [Resources.of(size) for size in sizes]
        self._gone_at |= dict.fromkeys(gone, time.time())

    @rpc_method()  # type: ignore[untyped-decorator]
    def pool_progress(
        self, worker: str, poll: int, tasks: Sequence[str] = (), describe: Sequence[str] = ()
    ) -> dict[str, Any]:
        """For a submitter that waits: these tasks and all that they wait for, none of which is pruned meanwhile."""
        state, submitter = self._state, self._update_worker(worker)
        reply = {
            "has_forgotten": submitter.info.get(submissions.POLLS, 0) < poll - 1,
            "now": time.time(),
            "is_enabled": submitter.enabled,
            "is_paused": self._paused,
            "is_served": self._is_served(),
        }
        if reply["has_forgotten"]:
            uptime, delay = time.time() - self._started_at, self._config.worker_disconnect_delay
            return reply | {"uptime": uptime, "disconnect_delay": delay, "workers": list(self._reported)}
        submitter.add_info({submissions.POLLS: poll})
        found = {key: state.get_task(key) for key in tasks if state.has_task(key)}
        found |= submissions.unfinished(state._tasks, tasks)
        held, described = set().union(*self._reported.values()), set(describe)
        can_run = cache(partial(self._can_ever_run, self._floor()))

        def state_of(task: Any) -> str | None:
            if task.status in (RUNNING, BATCH_RUNNING) or task.id in held:
                return submissions.RUNS
            if self._is_retried(task) or (task.runnable and self._schedulable(task)):
                return submissions.READY if can_run(read_amounts(task.resources)) else submissions.TOO_LARGE
            return None

        for task in found.values():
            task.stakeholders.add(worker)
            task.remove = None
        reports = {
            key: submissions.report(state._tasks, task, state_of(task), key in described) for key, task in found.items()
        }
        return reply | {"tasks": reports}

    @rpc_method()  # type: ignore[untyped-decorator]
    def pool_withdraw(self, worker: str) -> None:
        if worker in self._state.get_worker_ids():
            tasks = [task.id for task in self._state.get_active_tasks() if worker in task.stakeholders]
            self._state.inactivate_workers([worker])
            submissions.withdraw(self._state, tasks)

    @rpc_method()  # type: ignore[untyped-decorator]
    def pool_drain(self, worker: str) -> bool:
        """Disables the worker unless it runs a task. The server has one thread, so none is handed out in between."""
        is_running = any(task.worker_running == worker for task in self._tasks(RUNNING, BATCH_RUNNING))
        if is_running or self._state.get_worker(worker).info.get(BUSY):
            return False
        self.disable_worker(worker)
        return True

    @rpc_method()  # type: ignore[untyped-decorator]
    def pool_cordon(self, worker: str, cordoned: bool = True) -> None:
        """Unlike `disable_worker`, this can be undone, and the worker can still add dynamic dependencies."""
        if worker in self._state.get_worker_ids():
            self.add_worker(worker, {CORDONED: cordoned})

    @rpc_method()  # type: ignore[untyped-decorator]
    def pool_leave(self, worker: str) -> None:
        if worker in self._state.get_worker_ids():
            self._state.inactivate_workers([worker])
            self._gone_at[worker] = time.time()
            self._prune_tasks()

    def _take_pool(self, call: Mapping[str, Any]) -> None:
        """A worker that repeats its pool has it back after it was timed out, or the state was lost."""
        if "info" in call:
            worker, running = call["worker"], call.get("running", {})
            self.add_worker(worker, call["info"])
            if worker not in self._reported:
                self._state.adopt(worker, running, self._make_task)
            self._reported[worker] = running
            self._gone_at.pop(worker, None)

    def _tasks(self, *statuses: str) -> list[Any]:
        return list(self._state.get_active_tasks_by_status(*statuses))

    def _ranked(self) -> list[Any]:
        tasks = [task for task in self._tasks(PENDING, RUNNING) if task.status == RUNNING or self._schedulable(task)]
        return sorted(tasks, key=self._rank, reverse=True)

    def _pooled(self) -> list[Any]:
        return [worker for worker in self._state.get_active_workers() if worker.info.get(POOL) is not None]

    def _loop_is_present(self) -> bool:
        return bool(time.time() < self._loop_heard_at + self._state.lease)

    def _is_served(self) -> bool:
        return self._loop_is_present() or any(worker.assistant for worker in self._pooled())

    def _is_retried(self, task: Any) -> bool:
        return is_retried(task) and self._config.retry_delay >= 0

    def _can_ever_run(self, floor: Floor, amounts: Resources | None) -> bool:
        """Without a loop, a larger assistant may yet be started."""
        if amounts is None or not floor.rules.allows(floor.rules.on_pool(amounts).shared, {}):
            return False
        if self._sizes is None or not self._loop_is_present():
            return True
        pools = [seat.pool for seat in floor.seats.values() if seat.is_assistant and seat.pool is not None]
        return any(map(floor.rules.on_pool(amounts).local.fits_in, [*self._sizes, *pools]))

    def _pool_rows(self) -> list[dict[str, Any]]:
        return pool_rows(self._floor(), partial(self._serialize_task, include_deps=False))

    def _offered(self) -> set[str]:
        names = {name for worker in self._pooled() for name in _pool_of(worker) or ()}
        return names.union(self._state.catalogue if self._loop_is_present() else ())

    def _floor(self) -> Floor:
        lately = time.time() - self._config.worker_disconnect_delay
        seats = [
            Seat(
                worker.id,
                _pool_of(worker),
                worker.info.get("workers", 1),
                is_assistant=worker.assistant,
                is_asking=_is_open(worker) and (worker.last_get_work or 0) > lately,
            )
            for worker in self._state.get_active_workers()
        ]
        rules = Rules(self._resources or {}, self._offered(), self._state.once_offered)
        return Floor(rules, seats, self._tasks(RUNNING))

    def _describe(self, seat: Seat) -> dict[str, Any]:
        worker = self._state.get_worker(seat.id)
        idle_s = max(0.0, time.time() - self._busy_at.get(seat.id, worker.started))
        # A worker does not ask while all of its processes are busy, however long that lasts.
        asks = seat.is_asking or (_is_open(worker) and idle_s < _ASKS_WITHIN)
        return {
            "id": seat.id,
            "pool": {canonical_name(name): amount for name, amount in dict(worker.info[POOL] or {}).items()},
            "running": [[amounts.plain(), count] for amounts, count in Counter(seat.running).items()],
            "enabled": worker.enabled,
            "cordoned": bool(worker.info.get(CORDONED)),
            "busy": bool(seat.running or worker.info.get(BUSY)),
            "takes_work": asks and len(seat.running) < seat.processes,
            "idle_s": idle_s,
        }

    def _waiting(self, floor: Floor) -> list[dict[str, Any]]:
        """Runnable tasks in groups, best first, but for those that a worker of their own is about to take."""
        groups: dict[tuple[Resources | None, float], dict[str, Any]] = {}
        for task in self._state.one_for_each_batch(self._ranked()):
            amounts = read_amounts(task.resources)
            if task.status == PENDING and task.runnable and not floor.seat_at_home(task, amounts):
                if (amounts, task.priority) not in groups:
                    entry = {"resources": task.resources, "priority": task.priority, "family": task.family, "count": 0}
                    groups[amounts, task.priority] = entry
                groups[amounts, task.priority]["count"] += 1
        return list(groups.values())


def _is_open(worker: Any) -> bool:
    return bool(worker.enabled and not worker.info.get(CORDONED))


def _pool_of(worker: Any) -> Resources | None:
    written = worker.info.get(POOL)
    return None if written is None else canonical(read_amounts(written) or Resources())
