"""Holds the latest reports of demand and workers, and the drains that wait for an answer."""

import threading
from dataclasses import dataclass, replace

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.engine import Drain, Member, Observation
from autoscaler.model import limits
from autoscaler.model.demand import Demand, Gang, shapes_in
from autoscaler.model.errors import BadInput

_FORGOTTEN_AFTER = 24 * 3600.0
_MOST_LAPSED = 100


@dataclass(slots=True)
class Orders:
    """What a worker is told in answer to its report."""

    drain: bool = False
    evict: bool = False
    cordon: bool = False


@dataclass(slots=True)
class _Worker:
    member: Member
    heard_at: float
    busy_at: float
    orders: Orders
    answer: Drain = Drain.PENDING


@dataclass(frozen=True, slots=True)
class _Pushed:
    demand: tuple[Demand, ...]
    gangs: tuple[Gang, ...]
    shapes: int
    gang_bundles: int
    lapses_at: float


class Board:
    """Kept in memory alone: after a restart everybody reports again within one ttl."""

    def __init__(self, clock: Clock, ttl: float) -> None:
        self._clock, self.ttl = clock, ttl
        self._lock = threading.Lock()
        self._workers: dict[str, _Worker] = {}
        self._pushed: dict[str, _Pushed] = {}
        self._lapsed: dict[str, tuple[float, bool]] = {}  # by source: when, and whether it had work waiting
        self._turned_away: dict[str, float] = {}  # when a worker last reported with a wrong token
        self._started_at = clock.now()
        self._has_heard = False

    def push(self, source: str, demand: tuple[Demand, ...], gangs: tuple[Gang, ...], ttl: float | None) -> None:
        shapes = shapes_in(demand, gangs)
        bundles = sum(len(gang.placed_on) + sum(count for _, count in gang.bundles) for gang in gangs)
        with self._lock:
            others = [each for key, each in self._pushed.items() if key != source]
            if shapes + sum(1 + each.shapes for each in others) > limits.MAX_SHAPES:
                raise BadInput(f"all sources together would be over the limit of {limits.MAX_SHAPES:,} shapes")
            if bundles + sum(each.gang_bundles for each in others) > limits.MAX_LISTED_BUNDLES:
                raise BadInput(f"all sources' gangs would be over the limit of {limits.MAX_LISTED_BUNDLES:,} bundles")
            self._pushed[source] = _Pushed(demand, gangs, shapes, bundles, self._clock.now() + (ttl or self.ttl))
            self._lapsed.pop(source, None)
            self._has_heard = True

    def report(self, member: Member) -> Orders:
        now = self._clock.now()
        with self._lock:
            if member.id not in self._workers and len(self._workers) >= limits.MAX_NODES:
                raise BadInput(f"there are {limits.MAX_NODES:,} workers already, which is the limit")
            worker = self._workers.setdefault(member.id, _Worker(member, now, now, Orders()))
            if member.busy or worker.member.busy:
                worker.busy_at = now
            if member.busy and worker.orders.drain and not (worker.orders.evict and member.movable):
                worker.answer, worker.orders.drain, worker.orders.evict = Drain.REFUSED, False, False
            worker.member, worker.heard_at, self._has_heard = member, now, True
            return replace(worker.orders)

    def turn_away(self, worker_id: str) -> None:
        """Notes a worker whose token was refused. It is not silent, and may hold work: the loop's token may have
        changed.
        """
        with self._lock:
            if len(worker_id) <= limits.MAX_NAME_LENGTH and len(self._turned_away) < limits.MAX_NODES:
                self._turned_away[worker_id] = self._clock.now()

    def answer(self, worker_id: str, accepted: bool) -> bool:
        """False if no drain is being asked for: then the worker must serve on."""
        with self._lock:
            worker = self._workers.get(worker_id)
            if worker is None or not worker.orders.drain:
                return False
            worker.answer = Drain.DONE if accepted else Drain.REFUSED
            if not accepted:
                worker.orders.drain = worker.orders.evict = False
            return True

    def leave(self, worker_id: str) -> None:
        with self._lock:
            self._workers.pop(worker_id, None)

    def orders(self) -> dict[str, Orders]:
        with self._lock:
            return {key: replace(worker.orders) for key, worker in self._workers.items()}

    def observe(self) -> Observation:
        now = self._clock.now()
        with self._lock:
            self._drop_lapsed(now)
            self._workers = {key: each for key, each in self._workers.items() if now < each.heard_at + _FORGOTTEN_AFTER}
            self._turned_away = {key: at for key, at in self._turned_away.items() if now < at + 2 * self.ttl}
            members = tuple(
                replace(worker.member, idle_s=now - worker.busy_at)
                for worker in self._workers.values()
                if now < worker.heard_at + self.ttl
            )
            # A worker that said goodbye, or that accepted its drain, has a reason to be quiet.
            is_missed = not self._has_heard or any(each.answer is not Drain.DONE for each in self._workers.values())
            return Observation(
                members,
                tuple(entry for each in self._pushed.values() for entry in each.demand),
                tuple(gang for each in self._pushed.values() for gang in each.gangs),
                unheard=is_missed and not members and not self._pushed,
                missing_demand=self._missing_demand(),
            )

    def _drop_lapsed(self, now: float) -> None:
        for source, each in list(self._pushed.items()):
            if now >= each.lapses_at:
                self._lapsed[source] = each.lapses_at, bool(each.demand or each.gangs)
                del self._pushed[source]
        latest = list(self._lapsed.items())[-_MOST_LAPSED:]
        self._lapsed = {source: each for source, each in latest if now < each[0] + _FORGOTTEN_AFTER}

    def _missing_demand(self) -> str:
        """A source whose last report was empty may have finished, so it is missed only if no other reports."""
        missed = [source for source, (_, had_work) in self._lapsed.items() if had_work or not self._pushed]
        if not missed:
            return ""
        others = f" and {len(missed) - 1} more" if missed[1:] else ""
        return f"the demand of source {missed[-1]}{others} has expired, as it was not sent again within its ttl"

    def drain(self, worker_id: str, evict: bool) -> Drain:
        with self._lock:
            worker = self._workers.get(worker_id)
            # Right after a restart a worker may be unknown and yet be running work.
            quiet_for = self._clock.now() - (worker.heard_at if worker else self._started_at)
            if worker is None and worker_id in self._turned_away:
                return Drain.REFUSED
            if worker is None or (quiet_for >= 2 * self.ttl and not worker.orders.drain):
                return Drain.DONE if quiet_for >= self.ttl else Drain.PENDING
            answer = worker.answer
            if answer is Drain.REFUSED or (worker.member.busy and not evict and answer is not Drain.DONE):
                worker.answer = Drain.PENDING
                return Drain.REFUSED
            worker.orders.drain, worker.orders.evict = True, evict
            return answer

    def set_cordon(self, worker_id: str, cordon: bool) -> None:
        with self._lock:
            if (worker := self._workers.get(worker_id)) and cordon:
                worker.orders.cordon = True
            elif worker and worker.answer is not Drain.DONE:
                worker.orders = Orders()
