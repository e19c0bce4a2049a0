"""A cloud and an engine that are light enough for thousands of runs, and as unkind as the real ones on request."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from autoscaler.control.ports.engine import Drain, Engine, Member, Observation
from autoscaler.control.ports.provider import (
    Instance,
    Lease,
    NoStock,
    Notice,
    Order,
    Phase,
    Provider,
    QuotaExceeded,
    TokenSpent,
)
from autoscaler.model.amounts import CPU, UNIT, Resources
from autoscaler.model.demand import Demand, Shape


@dataclass
class Machine:
    id: str
    order: Order
    launched_at: float
    resources: Resources
    joins: bool = True
    silent: bool = False
    drained: bool = False
    cordoned: bool = False
    ends_at: float = float("inf")
    reclaimed: bool = False
    tasks: list = field(default_factory=list)

    @property
    def free(self):
        return self.resources.minus(Resources.total(task.shape.resources for task in self.tasks))


@dataclass(eq=False)
class Task:
    shape: Shape
    duration: float
    ends_at: float = float("inf")


class FakeCloud(Provider):
    """Remembers tokens, lists late, and runs out of stock and quota. `fault(call, moment)` may raise."""

    def __init__(self, clock):
        self.clock = clock
        self.machines = {}
        self.boot, self.listing_for = 60, ""
        self.visible_after = 0
        self.listing_lag = 60
        self.shutdown = 0
        self.stock = {}  # by type, or by (type, market or subnet): the most that can exist
        self.quotas = {}  # by quota group: vCPUs
        self.real_sizes = {}
        self.orders, self.launched, self.terminated, self.pending_notices = [], [], [], []
        self.fault = lambda call, moment: None
        self.on_terminate = lambda machine: None
        self._numbers = itertools.count(1)

    def alive(self):
        return [machine for machine in self.machines.values() if self.clock.now() < machine.ends_at]

    def prepare(self, kind, offering, join_script):
        return {"resources": kind.resources.plain(), "image": kind.node_config.get("ImageId")}

    def launch(self, order):
        self.fault("launch", "before")
        self.orders.append(order)
        made = [machine for machine in self.machines.values() if machine.order.token == order.token]
        assert all(machine.order == order for machine in made), "a replay must equal the first call"
        if made and all(machine.ends_at <= self.clock.now() for machine in made):
            raise TokenSpent("IdempotentInstanceTerminated")
        made = made or [self.create(order) for _ in range(self._admitted(order))]
        self.fault("launch", "after")
        return [self._instance(machine) for machine in made]

    def create(self, order):
        resources = self.real_sizes.get(order.type_name) or Resources.of(order.request["resources"])
        machine = Machine(f"i-{next(self._numbers)}", order, self.clock.now(), resources)
        machine.joins = order.request.get("image") != "broken"
        self.machines[machine.id] = machine
        self.launched.append(order.type_name)
        return machine

    def _admitted(self, order):
        alive, offering = self.alive(), order.offering
        if (quota := self.quotas.get(offering.quota_group)) is not None:
            used = sum(each.resources[CPU] for each in alive if each.order.offering.quota_group == offering.quota_group)
            if used / UNIT + order.count * order.request["resources"][CPU] > quota:
                raise QuotaExceeded("VcpuLimitExceeded")
        count = order.count
        for key in _stock_keys(order):
            if key in self.stock:
                count = min(count, self.stock[key] - sum(key in _stock_keys(each.order) for each in alive))
        if count <= 0:
            raise NoStock("InsufficientInstanceCapacity")
        return count

    def list(self):
        self.fault("list", "before")
        now = self.clock.now()
        self.machines = {key: machine for key, machine in self.machines.items() if now < machine.ends_at + 3600}
        return [self._instance(each) for each in self.machines.values() if now >= each.launched_at + self.visible_after]

    def terminate(self, ids):
        self.fault("terminate", "before")
        for machine in filter(None, map(self.machines.get, ids)):
            if self.is_up(machine):
                self.on_terminate(machine)
                machine.ends_at, machine.reclaimed = min(machine.ends_at, self.clock.now() + self.shutdown), False
                self.terminated.append(machine.id)
        self.fault("terminate", "after")

    def reclaim(self, machine_id, notice=120):
        machine = self.machines[machine_id]
        # One that is shutting down does not come up again.
        machine.reclaimed |= self.is_up(machine)
        machine.ends_at = min(machine.ends_at, self.clock.now() + notice)
        if notice:
            self.pending_notices.append(Notice(machine_id, "spot interruption notice", machine.ends_at))

    def notices(self):
        arrived, self.pending_notices = self.pending_notices, []
        return arrived

    def is_up(self, machine):
        return self.clock.now() < machine.ends_at and (machine.reclaimed or machine.ends_at == float("inf"))

    def _instance(self, machine):
        now, order = self.clock.now(), machine.order
        phase = Phase.RUNNING if now >= machine.launched_at + self.boot / 2 else Phase.PENDING
        if not self.is_up(machine):
            phase = Phase.ENDED if now >= machine.ends_at else Phase.ENDING
        tags = order.token, order.owner, order.type_name, order.fingerprint, order.offering.market
        return Instance(
            machine.id, phase, *tags, order.offering.zone, launched_at=machine.launched_at, reclaimed=machine.reclaimed
        )


class FakeCloudWithLease(FakeCloud):
    lease = Lease()

    def read_lease(self):
        self.fault("lease", "before")
        return self.lease

    def replace_lease(self, old, new):
        if is_replaced := self.lease == old:
            self.lease = new
        self.fault("lease", "after")
        return is_replaced


def _stock_keys(order):
    return (
        order.type_name,
        (order.type_name, order.offering.market),
        (order.type_name, order.offering.subnet),
        (order.type_name, order.offering.market, order.offering.zone),
    )


class FakeEngine(Engine):
    """Places each task on the first node with room, and never sees the plan."""

    def __init__(self, cloud):
        self.cloud, self.clock = cloud, cloud.clock
        self.pending, self.finished, self.interrupted = [], 0, 0
        self.others, self.extra_demand, self.drain_calls = [], [], []
        self.fault = lambda call, moment: None

    def members(self):
        now, cloud = self.clock.now(), self.cloud
        return [
            machine
            for machine in cloud.machines.values()
            if cloud.is_up(machine) and machine.joins and now >= machine.launched_at + cloud.boot
            if not (machine.silent or machine.drained)
        ]

    def schedule(self):
        now, members = self.clock.now(), self.members()
        present = {machine.id for machine in members}
        for machine in self.cloud.machines.values():
            if machine.tasks:
                running = [task for task in machine.tasks if task.ends_at > now]
                self.finished += len(machine.tasks) - len(running)
                machine.tasks = running if machine.id in present else []
                if machine.id not in present:
                    self.pending += running
                    self.interrupted += len(running)
        waiting, self.pending, full = self.pending, [], set()
        for task in waiting:
            hosts = (each for each in members if not each.cordoned and task.shape.resources.fits_in(each.free))
            if task.shape not in full and (host := next(hosts, None)):
                task.ends_at = now + task.duration
                host.tasks.append(task)
            else:
                full.add(task.shape)
                self.pending.append(task)

    def observe(self):
        self.fault("observe", "before")
        members = [
            Member(
                each.id,
                each.resources,
                each.free,
                bool(each.tasks),
                running=_bundles(each.tasks),
                oldest_s=self._oldest(each),
            )
            for each in self.members()
        ]
        demand = [Demand(shape, count) for shape, count in _bundles(self.pending)]
        return Observation((*members, *self.others), (*demand, *self.extra_demand))

    def _oldest(self, machine):
        return max((self.clock.now() - (task.ends_at - task.duration) for task in machine.tasks), default=None)

    def drain(self, node_id):
        self.drain_calls.append(node_id)
        self.fault("drain", "before")
        if machine := self.cloud.machines.get(node_id):
            if machine.tasks:
                return Drain.REFUSED
            machine.drained = True
        self.fault("drain", "after")
        return Drain.DONE

    def cordon(self, node_id):
        if machine := self.cloud.machines.get(node_id):
            machine.cordoned = True

    def uncordon(self, node_id):
        if machine := self.cloud.machines.get(node_id):
            machine.cordoned = False

    def join_script(self, kind):
        return "join"


def _bundles(tasks):
    return tuple(Counter(task.shape for task in tasks).items())


class Site(Provider):
    """One of several providers: the part of a fake cloud that has this provider's types."""

    def __init__(self, name, cloud, type_names):
        self.name, self.cloud, self.type_names, self.listing_lag = name, cloud, type_names, cloud.listing_lag
        self.fault = lambda call, moment: None

    def resolve(self, config):
        self.fault("resolve", "before")
        return self.cloud.resolve(config)

    def prepare(self, kind, offering, join_script):
        return self.cloud.prepare(kind, offering, join_script)

    def launch(self, order):
        assert order.type_name in self.type_names, "a type was ordered from another provider"
        self.fault("launch", "before")
        return self.cloud.launch(order)

    def list(self):
        self.fault("list", "before")
        self.cloud.listing_for = self.name
        return [each for each in self.cloud.list() if each.type_name in self.type_names]

    def terminate(self, ids):
        self.fault("terminate", "before")
        self.cloud.terminate([key for key in ids if self._has(key)])

    def notices(self):
        notices = self.cloud.notices()
        self.cloud.pending_notices += [each for each in notices if not self._has(each.instance_id)]
        return [each for each in notices if self._has(each.instance_id)]

    def _has(self, machine_id):
        return machine_id in self.cloud.machines and self.cloud.machines[machine_id].order.type_name in self.type_names


class SiteWithLease(Site):
    def read_lease(self):
        return self.cloud.read_lease()

    def replace_lease(self, old, new):
        return self.cloud.replace_lease(old, new)
