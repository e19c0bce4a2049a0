"""One seeded run of the real loop under random demand, edits, faults and crashes, with invariants on every step."""

import copy
import itertools
import random
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import yaml

from autoscaler.control.decision import Gate
from autoscaler.control.ledger import LedgerError
from autoscaler.control.ports.engine import Member
from autoscaler.control.ports.provider import Misconfigured, Notice
from autoscaler.model.amounts import Resources
from autoscaler.service.runtime import config_reader
from tests.support.chaos_faults import (
    Crash,
    MovingMarket,
    MovingMarketWithLease,
    SlowCalls,
    UnreliableLedger,
    wrong_listing,
    wrong_observation,
)
from tests.support.world import TYPES, OffsetClock, World

STORMY_TICKS = 60
STEP = 30
PATIENCE = 12 * 3600  # longer than any back-off
SHAPES = [{"CPU": 1}, {"CPU": 3, "memory": "9GiB"}, {"CPU": 4}, {"CPU": 10}, {"CPU": 2, "GPU": 1}, {"GPU": 2}]
NEVER_FITS = {"GPU": 99}
OUTAGES = (
    "list",
    "observe",
    "launch",
    "terminate",
    "drain",
    "ledger",
    "resolve",
    "lease",
    "campus",
    "cloud",
    "",
    "",
    "",
    "",
)


class Violation(BaseException):
    """Raised inside a provider call, where the loop would swallow an ordinary exception."""


def require(condition, message):
    if not condition:
        raise Violation(message)


class Chaos:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.stormy = False
        self.rates = {name: rng.choice((0, 0.02, 0.1)) for name in ("error", "crash", "slow", "wrong", "hang")}
        self.has_lease, self.lies_about_phases = self._chance(0.5), self._chance(0.5)
        self.second_at = rng.choice((None, None, None, 0, rng.randrange(STORMY_TICKS)))
        cloud_class = MovingMarketWithLease if self.has_lease else MovingMarket
        self.sites = {name: rng.choice(("campus", "cloud")) for name in TYPES} if self._chance(0.3) else {}
        settings = self._settings() | ({"providers": {"campus": "local", "cloud": "local"}} if self.sites else {})
        settings |= {"consolidation": {"enabled": True}} if seed % 3 == 0 else {}
        self.world = world = World(**settings, ledger=self._ledger(0), interval=STEP, cloud_class=cloud_class)
        for site in world.sites.values():
            site.type_names = {name for name, where in self.sites.items() if where == site.name}
            site.fault = partial(self._site_fault, site.name)
        self.loops, self.actor = [world], world
        cloud, engine = world.cloud, world.engine
        cloud.visible_after, cloud.shutdown, cloud.boot = (rng.choice(times) for times in ((0, 50), (0, 90), (20, 120)))
        cloud.fault = engine.fault = self._fault
        cloud.on_terminate = self._check_termination
        self._true = {"create": cloud.create, "list": cloud.list, "end": cloud.terminate, "observe": engine.observe}
        cloud.create, cloud.list, cloud.terminate, engine.observe = self._create, self._list, self._end, self._observe
        engine.others = [Member("head", Resources.parse({"CPU": 1}), Resources(), busy=False)]
        self.outage, self.requests, self.stranger = set(), {}, None
        self.configs, self.file, self._rest_at = [world.config], None, None
        self._sends, self._send, self._lied_at = itertools.count(), None, {}

    def run(self):
        with tempfile.TemporaryDirectory() as folder:
            if self._chance(0.25):
                self.file = Path(folder, "config.yaml")
                self._save(1.0)
            self.restart(self.world)
            self._storm()
            self._calm()
            self._leave_one_loop()
            self._recover()

    def _storm(self):
        self.stormy = True
        for number in range(STORMY_TICKS):
            if number == self.second_at:
                self._start_second_loop()
            self._disturb()
            self._tick()
        if len(self.configs) == 1 and len(self.loops) == 1:
            reasons = {event.reason for event in self.world.ledger.events(10_000)}
            require("over-limit" not in reasons, "a node was drained for a limit that nobody lowered")

    def _recover(self):
        world = self.world
        self._until("feasible demand is served", self._all_is_served)
        require(world.requests.all().keys() == self.requests.keys(), "a request was lost")
        for name in self.requests:
            world.requests.release(name)
        self._until("the fleet is back at its minimum", self._is_at_minimum)
        launched = len(world.cloud.launched)
        for _ in range(12):
            self._tick()
        require(len(world.cloud.launched) == launched and self._is_at_minimum(), "a settled fleet changed")
        self._until("health is restored", lambda: not world.problems())

    def restart(self, world, **options):
        self.actor = world
        if self.stormy and self._chance(0.2):
            world.loop_clock.offset += self.random.choice((-1, 1)) * self.random.choice((100, 3600, 7 * 86400))
        if self.file:
            self._save(1.0)
            world._read = config_reader(self.file, world.clock.now)
        while True:
            try:
                world.restart(SlowCalls(self._is_slow, self._hangs_for, world.clock, self._on_launch), **options)
                # The search for savings only reports, and would take a fifth of the time.
                world.loop.reports_savings = self._chance(0.1)
                return
            except (Crash, LedgerError, ConnectionError):
                self.outage -= {"resolve", "ledger"}

    def _start_second_loop(self):
        self.stormy, ledger = False, self._ledger(1)
        if self.has_lease and self._chance(0.5):
            self.world.copy_of_ledger(ledger)
        other = copy.copy(self.world)
        other.ledger, other.loop_clock = ledger, OffsetClock(other.clock)
        self.loops.append(other)
        self.restart(self.loops[1])
        self.stormy = True

    def _leave_one_loop(self):
        if len(self.loops) > 1:
            self._until("one loop has all instances", lambda: len({each.order.owner for each in self._ours()}) <= 1)
            self.loops.pop()
            self.world.clock.time += self.world.cloud.listing_lag
            self.restart(self.world, adopt=True)

    # Faults

    def _chance(self, probability):
        return self.random.random() < probability

    def _strikes(self, rate, times=1.0):
        return self.stormy and self._chance(self.rates[rate] * times)

    def _ledger(self, number):
        ledger = UnreliableLedger()
        ledger.write([("facts", "owner", f"{self.random.getrandbits(16):04x}{number}")])
        ledger.fault = self._fault
        return ledger

    def _is_slow(self):
        return self._strikes("slow", 4)

    def _hangs_for(self):
        return self.random.choice((200, 1000, float("inf"))) if self._strikes("hang", 0.3) else 0

    def _fault(self, call, moment):
        if self._strikes("crash", 0.5):
            raise Crash
        if (self.stormy and call in self.outage) or self._strikes("error"):
            if call == "ledger" and moment == "before":
                raise LedgerError("disk full")
            if (call, moment) == ("launch", "before") and self._chance(0.3):
                raise Misconfigured("AuthFailure")
            if call != "ledger":
                raise ConnectionError(call)

    def _site_fault(self, site, call, moment):
        if self.stormy and site in self.outage:
            raise ConnectionError(site)

    def _list(self):
        """Between two wrong listings a loop sees a true one."""
        listing, state = self._true["list"](), self.actor.loop.state
        listed = state.providers[self.world.cloud.listing_for].listing
        lied_at, seen = self._lied_at.get(listed), listed.listed_at
        if (lied_at is None or (seen and seen[-1] > lied_at)) and self._strikes("wrong", 2):
            self._lied_at[listed] = state.timers.now
            return wrong_listing(self.random, listing, self.lies_about_phases)
        return listing

    def _observe(self):
        observation = self._true["observe"]()
        return wrong_observation(self.random, observation) if self._strikes("wrong") else observation

    def _end(self, ids):
        if self.lies_about_phases or not self._strikes("wrong", 2):
            self._true["end"](ids)

    def _settings(self):
        rng = self.random
        catalogue = {
            name: {
                **TYPES[name],
                "min_workers": rng.choice((0, 0, 0, 1)) if name != "g4" else 0,
                "max_workers": rng.choice((None, 1, 3, 8)),
                "market": rng.choice(("on-demand", "both")),
                "subnets": rng.choice(([], ["a", "b"])),
                "node_config": {"ImageId": rng.choice(("one", "one", "one", "two", "broken"))},
                "prepaid": rng.choice((0, 0, 0, 1)),
                "provider": self.sites.get(name),
            }
            for name in rng.sample(sorted(TYPES), rng.randint(1, 4))
        }
        limits = {"max_workers": rng.choice((None, 4, 10)), "max_hourly_cost": rng.choice((None, 2.5, 12))}
        limits["max_resources"] = rng.choice(({}, {}, {"CPU": 24}, {"GPU": 2}))
        return {
            "catalogue": catalogue,
            "idle_timeout": rng.choice((30, 300, "auto")),
            **limits,
            "spot_wait": rng.choice((0, 90)),
        }

    def _disturb(self):
        rng, world, cloud = self.random, self.world, self.world.cloud
        if self._chance(0.25):
            world.submit(rng.randint(1, 5), rng.choice((10, 100, 600)), **rng.choice(SHAPES))
        if self._chance(0.01):
            world.submit(**NEVER_FITS)
        if self._chance(0.08):
            self._change_request(rng.choice("ab"))
        if self._rest_at is not None and world.clock.time >= self._rest_at:
            self._save(1.0)
        elif self._rest_at is None and self._chance(0.04):
            self._edit(rng.choice((1.0, rng.random())), **self._settings())
        if self._chance(0.08):
            self.outage = {rng.choice(OUTAGES)}
        if self._chance(0.05):
            cloud.stock = {rng.choice(sorted(TYPES)): rng.randint(0, 2), (rng.choice(sorted(TYPES)), "spot"): 0}
        if self._chance(0.05):
            cloud.markup, cloud.unusable = rng.choice((1.0, 1.1, 1.5)), rng.sample(sorted(TYPES), rng.choice((0, 0, 1)))
        if self._chance(0.1) and (ours := self._ours()):
            victim = rng.choice(ours)
            if self._chance(0.3):
                victim.silent = True
            elif self._chance(0.2):
                cloud.pending_notices.append(Notice(victim.id, "rebalance advice", is_advice=True))
            else:
                cloud.reclaim(victim.id, notice=rng.choice((0, 120)))
        if self.stranger is None and self._ours() and self._chance(0.02):
            cloud.create = self._true["create"]
            self.stranger, cloud.create = world.stranger(), self._create

    def _change_request(self, name):
        wanted, world = self._chance(0.7), self.world
        try:
            if wanted:
                self.requests[name] = world.request(self.random.randint(1, 3), name, **self.random.choice(SHAPES))
            else:
                world.requests.release(name)
                self.requests.pop(name, None)
        except LedgerError:
            pass
        except Crash:
            # The caller got no answer, so either outcome is right.
            self.restart(world)
            self.requests.pop(name, None)
            if stored := world.requests.find(name):
                self.requests[name] = stored

    def _edit(self, saved_share, **settings):
        self.world.edit(**settings)
        self.configs.append(self.world.config)
        self._save(saved_share)

    def _save(self, share):
        if self.file:
            text = yaml.safe_dump(self.world.written, sort_keys=False)
            self.file.write_text(text[: round(len(text) * share)])
            self._rest_at = self.world.clock.time + STEP * self.random.randint(1, 4) if share < 1 else None

    def _calm(self):
        """Faults stop, and the config is one under which every task but the impossible ones can run."""
        self.stormy, cloud = False, self.world.cloud
        cloud.stock, cloud.unusable = {}, ()
        if self.stranger:
            self.stranger.ends_at = self.world.clock.time
        catalogue = self.world.written["available_instance_types"]
        images = {name: entry["node_config"]["ImageId"].replace("broken", "one") for name, entry in catalogue.items()}
        mended = {
            name: {
                **catalogue.get(name, entry),
                "max_workers": None,
                "node_config": {"ImageId": images.get(name)},
                "provider": self.sites.get(name),
            }
            for name, entry in TYPES.items()
        }
        self._edit(1.0, catalogue=mended, max_workers=None, max_hourly_cost=None, max_resources={})

    # Invariants

    def _tick(self):
        self.world.engine.schedule()
        for world in self.loops:
            self.actor = world
            try:
                self.actor.loop.tick()
            except Crash:
                self.world.clock.time += self.random.choice((1, STEP, 900))
                self.restart(self.actor)
            self._check_loop(self.actor)
        self.world.clock.time += STEP

    def _check_loop(self, world):
        state = world.loop.state
        for machine in self._ours():
            is_counted = machine.id in state.fleet.nodes or machine.order.token in state.fleet.orders
            is_its = machine.actor is world and world.cloud.is_up(machine)
            require(is_counted or not is_its, f"{machine.id} is not counted")
        config = state.catalogue.config
        require(any(config.native == each.native for each in self.configs), "a half-saved config is in force")
        if not self.stormy:
            # What `status` tells a person to do about adopted nodes that never join.
            stranded = [key for key, (_, gate) in world.loop.view.decision.deferred.items() if gate is Gate.ADOPTED]
            world.overrides.change_drains(add=frozenset(stranded)) if stranded else None

    def _until(self, goal, is_reached):
        deadline = self.world.clock.time + PATIENCE
        self._tick()
        while not is_reached():
            require(self.world.clock.time < deadline, f"never true: {goal}")
            self._tick()

    def _ours(self):
        return [machine for machine in self.world.cloud.alive() if machine is not self.stranger]

    def _all_is_served(self):
        world = self.world
        running = any(machine.tasks for machine in world.cloud.alive())
        waiting = any(task.shape.resources != Resources.parse(NEVER_FITS) for task in world.engine.pending)
        are_met = all(each.state == "met" for each in world.loop.view.decision.progress.values())
        return not running and not waiting and are_met

    def _is_at_minimum(self):
        minimum = Counter({(kind.name, kind.fingerprint): kind.min_workers for kind in self.world.config.types})
        actual = Counter((machine.order.type_name, machine.order.fingerprint) for machine in self._ours())
        tracked = {node.id for node in self.world.loop.view.nodes if node.state == "ready" and not node.leaving}
        healthy = {each.id for each in self.world.engine.members() if not (each.reclaimed or each.cordoned)}
        is_all_known = len(tracked) == len(self.world.loop.view.nodes)
        return is_all_known and +minimum == actual and tracked == healthy == {machine.id for machine in self._ours()}

    def _check_holder(self, order):
        if self.has_lease and (site := self.sites.get(order.type_name, "")) != "campus":
            holder = self.actor.loop.state.providers[site].lease.holder
            require(self.world.cloud.lease.holder == holder, "a loop acted without the lease")

    def _check_termination(self, machine):
        self._check_holder(machine.order)
        require(machine is not self.stranger, "a stranger's instance was terminated")
        require(machine.order.owner in self.actor.loop.state.owners, "a stranger's instance was terminated")
        require(not machine.tasks, f"{machine.id} was terminated while busy")

    def _on_launch(self, call):
        """Limits are those in force when a launch is sent, which a slow call may follow by some time."""
        send = next(self._sends), self.actor.loop.state.catalogue.config

        def launch():
            self._send = send
            return call()

        return launch

    def _create(self, order):
        self._check_holder(order)
        orders = self.actor.ledger.read("launches", lambda _, row: row)
        require(order.token in orders, "an instance was launched that the ledger does not know of")
        machine = self._true["create"](order)
        machine.actor, (machine.sent, config) = self.actor, self._send
        # Our own call to terminate it and one listing that says "ended" are two witnesses, though that one may lie.
        counted = (each for each in self._ours() if self.world.cloud.is_up(each) or not self.lies_about_phases)
        fleet = [each.order for each in counted if each.actor is self.actor and each.sent <= machine.sent]
        require(_within_limits(config, fleet, order.type_name), "a limit was exceeded")
        return machine


def _within_limits(config, fleet, type_name):
    """At list prices, which the market never goes below."""
    kind = next((kind for kind in config.types if kind.name == type_name), None)
    counts, prepaid = Counter(order.type_name for order in fleet), {each.name: each.prepaid for each in config.types}
    paid = not fleet[-1].offering.prepaid
    bounds = (
        (kind.max_workers if kind else 0, sum(order.type_name == type_name for order in fleet)),
        (config.settings.max_workers, len(fleet)),
        (
            config.settings.max_hourly_cost,
            sum(TYPES[name]["price"] * max(0, n - prepaid.get(name, 1)) for name, n in counts.items()) - 1e-6
            if paid
            else 0,
        ),
        *(
            (most, sum(Resources.parse(TYPES[name]["resources"]).get(key, 0) * n for name, n in counts.items()))
            for key, most in config.settings.max_resources.items()
            if key in TYPES[type_name]["resources"]
        ),
    )
    return all(most is None or actual <= most for most, actual in bounds)
