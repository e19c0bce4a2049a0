"""The real loop on a fake cloud and engine, with a virtual clock."""

import copy
from dataclasses import replace

from autoscaler.control.calls import Calls
from autoscaler.control.ledger import Ledger
from autoscaler.control.loop import Loop
from autoscaler.control.ports.clock import VirtualClock
from autoscaler.control.ports.provider import Order
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import Offering
from autoscaler.model.demand import Request, Shape
from autoscaler.service.plugins import read_config
from tests.support.fakes import FakeCloud, FakeEngine, Site, SiteWithLease, Task

TYPES = {
    "s": {"resources": {"CPU": 4, "memory": "16GiB"}, "price": 0.20},
    "l": {"resources": {"CPU": 16, "memory": "64GiB"}, "price": 0.80},
    "g1": {"resources": {"CPU": 4, "GPU": 1, "memory": "16GiB"}, "price": 1.00},
    "g4": {"resources": {"CPU": 48, "GPU": 4, "memory": "192GiB"}, "price": 5.70},
}
FOR_EVER = 10**9


def shape(**resources):
    return Shape(Resources.parse(resources))


def types(*names, **changes):
    """`types("l", s={"max_workers": 3})`: standard types by name, and others or changed ones by keyword."""
    return {name: {**TYPES.get(name, {}), **changes.get(name, {})} for name in (*names, *changes)}


def with_saving(view, saving):
    return replace(view, decision=replace(view.decision, memory=view.decision.memory._replace(savings=(saving,))))


def failing(*calls):
    def fault(call, moment):
        if call in calls:
            raise ConnectionError("no route")

    return fault


def once(error, at):
    def fault(call, moment):
        if (call, moment) == at and not fault.fired:
            fault.fired = True
            raise error

    fault.fired = False
    return fault


class OffsetClock:
    """The loop's own clock, which may be wrong."""

    def __init__(self, true_clock):
        self._true_clock, self.offset = true_clock, 0

    def now(self):
        return self._true_clock.now() + self.offset


class HangingCalls(Calls):
    """A call in one of the `hanging` lanes does nothing until `let_go`."""

    def __init__(self, hanging=()):
        super().__init__()
        self.hanging, self._held = set(hanging), []

    def _submit(self, lane, call):
        ticket = []
        if lane in self.hanging:
            self._held.append((ticket, lane, call))
        else:
            ticket.append(super()._submit(lane, call))
        return ticket

    def _finished(self, ticket):
        return ticket[0] if ticket else None

    def let_go(self):
        while self._held:
            ticket, lane, call = self._held.pop(0)
            ticket.append(super()._submit(lane, call))


class World:
    sites = None

    def __init__(self, catalogue=None, *, engine=True, ledger=None, cloud_class=FakeCloud, read=None, **settings):
        self.clock = VirtualClock()
        self.loop_clock = OffsetClock(self.clock)
        self.cloud = cloud_class(self.clock)
        self.engine = FakeEngine(self.cloud) if engine else None
        self.ledger = ledger or Ledger()
        self.written = {"idle_timeout": 300, "available_instance_types": catalogue or types("s"), **settings}
        self.config = read_config(self.written)
        self._read = read or (lambda: self.config)
        # Of several providers the last has the cloud's lease, if it keeps one.
        self.sites = {
            name: (SiteWithLease if name == list(self.config.providers)[-1] else Site)(
                name, self.cloud, {each.name for each in part.types}
            )
            for name, part in (self.config.parts() if "providers" in settings else {}).items()
        }
        self.restart()

    def restart(self, calls=None, **options):
        """As after `kill -9`: nothing survives but the ledger."""
        self.loop = Loop(
            self._read, self.sites or self.cloud, self.engine, self.ledger, self.loop_clock, calls or Calls(), **options
        )

    @property
    def requests(self):
        return self.loop.requests

    @property
    def overrides(self):
        return self.loop.overrides

    def problems(self):
        return "\n".join(self.loop.health_problems())

    def sleep(self, seconds):
        self.clock.time += seconds

    def stranger(self, owner="someone-else"):
        request = {"resources": {"CPU": 1}, "image": "broken"}
        return self.cloud.create(Order("theirs", owner, "s", "", Offering(1.0), 1, request))

    def engine_reports(self, **changes):
        observe = self.engine.observe
        self.engine.observe = lambda: replace(observe(), **changes)

    def members_are(self, **changes):
        def observe():
            seen = FakeEngine.observe(self.engine)
            return replace(seen, members=tuple(replace(each, **changes) for each in seen.members))

        self.engine.observe = observe

    def listed_as(self, instance_id="i-1", **changes):
        true_listing = self.cloud.list
        self.cloud.list = lambda: [replace(e, **changes) if e.id == instance_id else e for e in true_listing()]

    def states(self):
        return [node.state for node in self.loop.view.nodes]

    def second_loop(self, ledger=None, **options):
        """On the same cloud and engine, with a state folder of its own."""
        other = copy.copy(self)
        other.ledger, other.loop_clock = ledger or Ledger(), OffsetClock(self.clock)
        other.restart(**options)
        return other

    def copy_of_ledger(self, into=None):
        ledger = into or Ledger()
        self.ledger._db.backup(ledger._db)
        return ledger

    def edit(self, catalogue=None, **settings):
        self.written = {**self.written, **settings, **({"available_instance_types": catalogue} if catalogue else {})}
        self.config = read_config(self.written)

    def submit(self, count=1, duration=FOR_EVER, **resources):
        self.engine.pending += [Task(shape(**resources), duration) for _ in range(count)]

    def request(self, count, name="default", ttl=None, **resources):
        return self.loop.requests.put(Request(name, ((shape(**resources), count),)), ttl)

    def tick(self):
        """Ticks now, and then moves the clock on by one interval."""
        if self.engine:
            self.engine.schedule()
        self.loop.tick()
        self.clock.time += self.config.settings.interval

    def run_to(self, moment, each=lambda: None):
        """The last tick is the one at `moment`."""
        while self.clock.time <= moment:
            each()
            self.tick()

    def run_for(self, seconds, each=lambda: None):
        self.run_to(self.clock.time + seconds, each)

    def alive(self):
        """The type of each machine that exists, by the cloud's word."""
        return sorted(machine.order.type_name for machine in self.cloud.alive())

    def log(self, kind=None):
        return [event.message for event in self.ledger.events(10_000) if kind in (None, event.kind)]
