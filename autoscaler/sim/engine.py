"""An engine that queues and runs a workload's tasks. It never sees the plan, and shows the loop no duration."""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.engine import Drain, Engine, Member, Observation
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Demand, Gang, Request, Shape, Strategy, counted
from autoscaler.sim.placement import Floor, Placement, Room, Taken
from autoscaler.sim.workload import Task, Workload

MOST_LOSSES = 10  # a task that outlasts every spot node would otherwise restart for ever
_Queue = tuple[Shape, int, int]  # with the priority, and the number of nodes


@dataclass(slots=True, eq=False)
class Job:
    """What became of a task."""

    task: Task
    number: int
    queued_at: float
    waited: float = 0.0
    losses: int = 0
    restarts: int = 0
    ended_at: float | None = None  # finished, or given up
    runs: list["Run"] = field(default_factory=list)  # one on each of its nodes, while it runs

    @property
    def name(self) -> str:
        return f"task {self.number}"


@dataclass(slots=True, eq=False)
class Run:
    job: Job
    worker: "Worker"
    devices: Taken
    queued_at: float
    started_at: float
    ended_at: float | None = None


class Worker(Room):
    def __init__(self, node_id: str, kind: InstanceType, now: float) -> None:
        super().__init__(kind)
        self.id = node_id
        self.runs: dict[Run, None] = {}
        self.idle_since = self._counted_to = now
        self.busy_seconds = 0.0
        self.work_seconds = 0.0  # weighted by the share in use of its fullest resource

    def count_time(self, now: float) -> None:
        if self.runs:
            share = max((1 - self.free[name] / total for name, total in self.kind.resources.items()), default=1.0)
            self.busy_seconds += now - self._counted_to
            self.work_seconds += (now - self._counted_to) * share
        self._counted_to = now

    def as_member(self, now: float) -> Member:
        return Member(
            self.id,
            self.kind.resources,
            Resources({name: amount for name, amount in self.free.items() if amount}),
            busy=bool(self.runs),
            labels=self.kind.node_labels,
            idle_s=None if self.runs else now - self.idle_since,
            free_gpus=tuple(self.devices) or None,
            running=counted((run.job.task.shape, 1) for run in self.runs),
            movable=bool(self.runs) and all(run.job.task.movable for run in self.runs),
        )


class SimulatedEngine(Engine):
    """Starts tasks by priority, then in the order of submission. One that has no room holds up no other."""

    def __init__(self, workload: Workload, types: Sequence[InstanceType], rule: Placement, clock: Clock) -> None:
        self._workload, self._clock = workload, clock
        self._floor = Floor(rule, types)
        self.jobs: list[Job] = []  # those submitted so far
        self.runs: list[Run] = []
        self.workers: dict[str, Worker] = {}  # all that ever joined
        self._present: dict[str, Worker] = {}
        self._members: dict[str, Member] = {}
        self._stale: dict[str, Worker] = {}
        self._queues: dict[_Queue, list[tuple[int, Job]]] = {}  # heaps
        self._gangs: dict[Job, Gang] = {}  # those that wait
        self._to_try: set[_Queue] = set()
        self._roomier: dict[Worker, None] = {}
        self._endings: list[tuple[float, int, Run]] = []
        self._order = itertools.count()
        self._requests: tuple[Request, ...] = ()
        self._requests_taken = 0
        self.finished = 0
        self.last_activity = 0.0
        # Whether the loop could decide otherwise than at its last look. A task that starts at once, or ends, on a
        # node that stays busy is no news while nothing waits.
        self.has_news = False

    def observe(self) -> Observation:
        now = self._clock.now()
        for node_id, worker in self._stale.items():
            self._members[node_id] = worker.as_member(now)
        self._stale = {node_id: worker for node_id, worker in self._stale.items() if not worker.runs}
        demand = tuple(Demand(key[0], len(queue), key[1]) for key, queue in self._queues.items() if key[2] == 1)
        for node_id, member in self._members.items():
            # In place, since a copy of each member on each tick would slow a replay down.
            member.oldest_s = now - next(iter(self._present[node_id].runs)).started_at if member.busy else None
        return Observation(tuple(self._members.values()), demand, tuple(self._gangs.values()), self._requests)

    def drain(self, node_id: str) -> Drain:
        if node_id in self._present and self._present[node_id].runs:
            return Drain.REFUSED
        self.lose(node_id)
        return Drain.DONE

    def evict(self, node_id: str) -> Drain:
        if node_id in self._present and not all(run.job.task.movable for run in self._present[node_id].runs):
            return Drain.REFUSED
        self.lose(node_id, on_purpose=True)
        return Drain.DONE

    def cordon(self, node_id: str) -> None:
        self._set_open(node_id, False)

    def uncordon(self, node_id: str) -> None:
        self._set_open(node_id, True)

    def join_script(self, kind: InstanceType) -> str:
        return ""

    def join(self, node_id: str, kind: InstanceType) -> None:
        worker = self.workers[node_id] = self._present[node_id] = Worker(node_id, kind, self._clock.now())
        self._floor.add(worker)
        self._roomier[worker] = None
        self._stale[node_id] = worker

    def lose(self, node_id: str, on_purpose: bool = False) -> None:
        """What ran there starts over."""
        worker = self._present.get(node_id)
        if worker is None:
            return
        for job in [run.job for run in worker.runs]:
            self._stop(job)
            job.losses += not on_purpose
            if job.losses < MOST_LOSSES:
                job.restarts += 1
                self._enqueue(job)
            else:
                job.ended_at = self._clock.now()
        self._floor.remove(worker)
        self._roomier.pop(worker, None)
        for table in (self._present, self._members, self._stale):
            table.pop(node_id, None)

    @property
    def is_waiting(self) -> bool:
        return bool(self._queues)

    @property
    def next_event(self) -> float:
        while self._endings and self._endings[0][2].ended_at is not None:
            heapq.heappop(self._endings)
        tasks, requests = self._workload.tasks, self._workload.requests
        return min(
            self._endings[0][0] if self._endings else math.inf,
            tasks[len(self.jobs)].submit_s if len(self.jobs) < len(tasks) else math.inf,
            requests[self._requests_taken][0] if self._requests_taken < len(requests) else math.inf,
        )

    def catch_up(self) -> None:
        """Ends, takes in and starts all that is due."""
        now, tasks, requests = self._clock.now(), self._workload.tasks, self._workload.requests
        while self._endings and self._endings[0][0] <= now:
            run = heapq.heappop(self._endings)[2]
            if run.ended_at is None:
                self._stop(run.job)
                run.job.ended_at = self.last_activity = now
                self.finished += 1
        while len(self.jobs) < len(tasks) and tasks[len(self.jobs)].submit_s <= now:
            self.jobs.append(Job(tasks[len(self.jobs)], len(self.jobs), now))
            self._enqueue(self.jobs[-1])
        while self._requests_taken < len(requests) and requests[self._requests_taken][0] <= now:
            self._requests = requests[self._requests_taken][1]
            self._requests_taken += 1
            self.has_news, self.last_activity = True, now
        self.dispatch()
        self.has_news = self.has_news or self.is_waiting

    def _enqueue(self, job: Job) -> None:
        key = shape, priority, nodes = job.task.shape, job.task.priority, job.task.nodes
        if nodes > 1:
            self._gangs[job] = Gang(job.name, Strategy.STRICT_SPREAD, ((shape, nodes),), priority)
        job.queued_at = self.last_activity = self._clock.now()
        if key not in self._queues:
            self._to_try.add(key)
        heapq.heappush(self._queues.setdefault(key, []), (job.number, job))

    def dispatch(self) -> None:
        """A shape that had no room before is tried again only if some node that has gained room holds it."""
        if self._roomier:
            waited = [key for key in self._queues if key not in self._to_try]
            self.has_news = self.has_news or bool(waited)
            self._to_try.update(key for key in waited if any(worker.holds(key[0]) for worker in self._roomier))
        heads = sorted((-key[1], self._queues[key][0][0], key) for key in self._to_try)
        self._to_try, self._roomier = set(), {}
        while heads:
            rank, _, key = heapq.heappop(heads)
            workers = [room for room in self._floor.choose(key[0], key[2]) if isinstance(room, Worker)]
            if not workers:
                continue
            self._start(heapq.heappop(queue := self._queues[key])[1], workers)
            if queue:
                heapq.heappush(heads, (rank, queue[0][0], key))
            else:
                del self._queues[key]

    def _start(self, job: Job, workers: Sequence[Worker]) -> None:
        now = self._clock.now()
        job.waited += now - job.queued_at
        self._gangs.pop(job, None)
        for worker in workers:
            worker.count_time(now)
            run = Run(job, worker, worker.take(job.task.shape.resources), job.queued_at, now)
            self.has_news = self.has_news or not worker.runs
            worker.runs[run] = None
            job.runs.append(run)
            self._floor.update(worker)
            self._stale[worker.id] = worker
        self.runs += job.runs
        heapq.heappush(self._endings, (now + job.task.duration_s, next(self._order), job.runs[0]))

    def _stop(self, job: Job) -> None:
        while job.runs:
            self._end_run(job.runs.pop())

    def _end_run(self, run: Run) -> None:
        worker, now = run.worker, self._clock.now()
        worker.count_time(now)
        worker.give_back(run.job.task.shape.resources, run.devices)
        del worker.runs[run]
        run.ended_at = worker.idle_since = now
        self.has_news = self.has_news or not worker.runs
        self._floor.update(worker)
        self._stale[worker.id] = worker
        self._roomier[worker] = None

    def _set_open(self, node_id: str, is_open: bool) -> None:
        if worker := self._present.get(node_id):
            worker.is_open = is_open
            self._floor.update(worker)
            if is_open:
                self._roomier[worker] = None
