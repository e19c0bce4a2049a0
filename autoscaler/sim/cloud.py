"""A cloud with boot times, stock limits and spot losses, which remembers what it rented out."""

import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Instance, NoStock, Notice, Order, Phase, Provider
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.sim.engine import SimulatedEngine
from autoscaler.sim.stock import SpotStock

BILLED_AT_LEAST = 60.0
SPOT_NOTICE = 120.0
_BOOTED, _NOTICE, _TAKEN_BACK = range(3)
_Pool = tuple[str, str]  # a type as the stock file names it, and a zone


@dataclass(frozen=True)
class StockLimit:
    type_name: str
    most: int  # instances at once
    market: Market | None = None  # None: all markets together
    until: float = math.inf


@dataclass(frozen=True)
class Conditions:
    boot_s: float = 60.0
    stock: tuple[StockLimit, ...] = ()
    spot_life_s: float | None = None  # the mean time from a spot instance's launch to its notice
    seed: int = 0
    spot_stock: SpotStock = field(default_factory=SpotStock)
    until: float = 0.0  # the replay lasts at least this long
    split: bool = False  # a task that no type holds runs on several nodes


@dataclass(slots=True)
class Rental:
    instance: Instance
    kind: InstanceType  # as it was bought
    price: float  # the list price, also of one that was bought as prepaid
    launched_at: float
    ready_at: float | None = None
    ended_at: float | None = None

    def seconds(self, end: float) -> float:
        return max(BILLED_AT_LEAST, (end if self.ended_at is None else self.ended_at) - self.launched_at)


class SimulatedCloud(Provider):
    def __init__(
        self, types: Sequence[InstanceType], conditions: Conditions, engine: SimulatedEngine, clock: Clock
    ) -> None:
        self._types = {kind.name: kind for kind in types}
        self._conditions, self._engine, self._clock = conditions, engine, clock
        self._random = random.Random(conditions.seed)
        self.rentals: list[Rental] = []
        self._listed: dict[str, Instance] = {}
        self._alive: dict[str, Rental] = {}
        self._counts: Counter[tuple[str, Market | None]] = Counter()
        self._by_token: dict[str, Sequence[Instance]] = {}
        self._events: list[tuple[float, int, int]] = []  # when, what, and the rental's number
        self._notices: list[Notice] = []
        self._just_ended: list[Instance] = []
        self._bought: dict[tuple[str, Offering], InstanceType] = {}
        self._stock_names = conditions.spot_stock.names_for(types)
        self._changes = list(reversed(conditions.spot_stock.changes))  # those still to come
        self._stock: Counter[_Pool] = Counter()
        self._unwarned: dict[_Pool, dict[int, None]] = defaultdict(dict)  # the rentals that count against the stock
        self._warned: set[int] = set()
        self.has_news = False  # for the loop

    def prepare(self, kind: InstanceType, offering: Offering, join_script: str) -> Mapping[str, Any]:
        return {}

    def launch(self, order: Order) -> Sequence[Instance]:
        if order.token not in self._by_token:
            count = min([order.count, *self._stock_left(order)])
            if count <= 0:
                raise NoStock("the simulated stock has run out")
            self._by_token[order.token] = [self._start(order) for _ in range(count)]
        return self._by_token[order.token]

    def terminate(self, ids: Sequence[str]) -> None:
        for rental in filter(None, map(self._alive.get, ids)):
            self._just_ended.append(replace(rental.instance, phase=Phase.ENDED))
            self._end(rental)

    def notices(self) -> Sequence[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def list(self) -> Sequence[Instance]:
        ended, self._just_ended = self._just_ended, []
        return [*self._listed.values(), *ended]

    @property
    def next_event(self) -> float:
        while self._events and self.rentals[self._events[0][2]].ended_at is not None:
            heapq.heappop(self._events)
        return min(
            self._events[0][0] if self._events else math.inf, self._changes[-1].at if self._changes else math.inf
        )

    def catch_up(self) -> None:
        now = self._clock.now()
        while self._changes and self._changes[-1].at <= now:
            change = self._changes.pop()
            pool = change.type_name, change.zone
            self._stock[pool], held = change.most, list(self._unwarned[pool])
            for number in self._random.sample(held, max(0, len(held) - change.most)):
                self._warn(number)
        while self.next_event <= now:
            _, event, number = heapq.heappop(self._events)
            rental, self.has_news = self.rentals[number], True
            if event == _BOOTED:
                rental.ready_at = now
                self._listed[rental.instance.id] = replace(rental.instance, phase=Phase.RUNNING)
                self._engine.join(rental.instance.id, rental.kind)
            elif event == _NOTICE:
                self._warn(number)
            else:
                self._just_ended.append(replace(rental.instance, phase=Phase.ENDED, reclaimed=True))
                self._end(rental)

    def stop_taking_back(self) -> None:
        """Otherwise a spot node that min_workers keeps would be lost and replaced for ever."""
        self._conditions = replace(self._conditions, spot_life_s=None)
        self._events = sorted(event for event in self._events if event[1] != _NOTICE)
        self._changes = []

    def _warn(self, number: int) -> None:
        if number in self._warned:
            return
        instance, deadline = self.rentals[number].instance, self._clock.now() + SPOT_NOTICE
        self._warned.add(number)
        self._leave_pool(instance)
        self._notices.append(Notice(instance.id, "the cloud is taking this spot instance back", deadline))
        heapq.heappush(self._events, (deadline, _TAKEN_BACK, number))
        self.has_news = True

    def _pool(self, type_name: str, where: Offering | Instance) -> _Pool | None:
        name = self._stock_names.get(type_name)
        return (name, where.zone) if name and where.market is Market.SPOT else None

    def _leave_pool(self, instance: Instance) -> None:
        if pool := self._pool(instance.type_name, instance):
            self._unwarned[pool].pop(int(instance.id.removeprefix("sim-")), None)

    def _stock_left(self, order: Order) -> Sequence[int]:
        pool = self._pool(order.type_name, order.offering)
        return ([self._stock[pool] - len(self._unwarned[pool])] if pool else []) + [
            limit.most - self._counts[order.type_name, limit.market]
            for limit in self._conditions.stock
            if limit.type_name == order.type_name
            and limit.market in (None, order.offering.market)
            and self._clock.now() < limit.until
        ]

    def _start(self, order: Order) -> Instance:
        now, number, offering, life = self._clock.now(), len(self.rentals), order.offering, self._conditions.spot_life_s
        tags = order.token, order.owner, order.type_name, order.fingerprint
        instance = Instance(f"sim-{number:08}", Phase.PENDING, *tags, offering.market, offering.zone, now)
        kind = self._bought.get((order.type_name, offering))
        if kind is None:
            kind = self._bought[order.type_name, offering] = replace(self._types[order.type_name], bought_as=offering)
        rental = Rental(instance, kind, _list_price(kind, offering), now)
        if pool := self._pool(order.type_name, offering):
            self._unwarned[pool][number] = None
        self.rentals.append(rental)
        self._alive[instance.id], self._listed[instance.id] = rental, instance
        self._counts.update([(order.type_name, None), (order.type_name, offering.market)])
        heapq.heappush(self._events, (now + self._conditions.boot_s, _BOOTED, number))
        if life and offering.market is Market.SPOT:
            heapq.heappush(self._events, (now + self._random.expovariate(1 / life), _NOTICE, number))
        return instance

    def _end(self, rental: Rental) -> None:
        instance, rental.ended_at = rental.instance, self._clock.now()
        del self._alive[instance.id], self._listed[instance.id]
        self._counts.subtract([(instance.type_name, None), (instance.type_name, instance.market)])
        self._leave_pool(instance)
        self._engine.lose(instance.id)


def _list_price(kind: InstanceType, offering: Offering) -> float:
    if not offering.prepaid:
        return offering.price
    on_demand = (each.price for each in kind.offerings if each.market is Market.ON_DEMAND and not each.prepaid)
    return next(on_demand, kind.price)
