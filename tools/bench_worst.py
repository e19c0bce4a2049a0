"""The planner on the largest inputs that the stated limits allow. Prints a table of docs/reference/benchmarks.md.

    python -m tools.bench_worst [WORD] [--repeats 3] [--limit SECONDS]

Only the cases with WORD in their name are run. Each run has a process of its own, and the least CPU time counts.
"""

import argparse
import logging
import random
import resource
import signal
import time
from collections import Counter
from dataclasses import replace

from autoscaler.control.ports.engine import Observation
from autoscaler.model.amounts import UNIT, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Demand, Gang, Hold, Kind, Request, Shape, Strategy
from autoscaler.model.labels import Selector
from autoscaler.model.lifecycle import State
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Buyable, NodeView, Snapshot
from tests.support.world import World
from tests.support.world import types as standard_types
from tools.bench_planner import alone, print_head, print_row

GIB = 2**30 * UNIT
MOST_BYTES = 3 * 2**30
dice = random.Random(0)


def types(number=8, names=0, **settings):
    def one(place):
        cpus = 8 << place % 4
        size = {"CPU": cpus * UNIT, "memory": (4 * cpus + place) * GIB} | ({"GPU": 4 * UNIT} if place % 2 else {})
        size |= {f"r{place}-{each}": UNIT for each in range(names)}
        price = round(cpus * 0.05 + place % 2 * 3 + place * 0.001, 4)
        return Buyable(InstanceType(f"t{place}", Resources(size), price, **settings), price)

    return tuple(map(one, range(number)))


def shape(where=None, **more):
    size = {"CPU": dice.randint(1_000, 6_000) * UNIT // 1_000, "memory": dice.randint(1_000, 16_000) * GIB // 1_000}
    return Shape(Resources(size | more), Selector.parse(where))


def nodes(number, free_cpus=0.9):
    """Busy, and no two with the same room."""
    kind = types()[2].type

    def one(place):
        free = Resources({"CPU": dice.randint(1, int(free_cpus * UNIT)), "memory": dice.randint(1, 64 * GIB)})
        labels = {**kind.node_labels, "host": f"n{place}"}
        return NodeView(f"n{place}", kind.name, State.READY, kind.resources, free, labels, kind.price, busy=True)

    return tuple(map(one, range(number)))


def gangs(number, strategy, shapes=1, each=32):
    return tuple(Gang(f"g{n}", strategy, tuple((shape(), each) for _ in range(shapes))) for n in range(number))


def demand(number=20_000, count=1, make=lambda _: shape(), priority=lambda _: 0):
    return tuple(Demand(make(place), count, priority(place)) for place in range(number))


def requests(number=10_000):
    return tuple(Request(f"r{place}", ((shape(), 3), (shape(), 1))) for place in range(number))


def booting_for_gangs():
    wanted, kind = gangs(5_000, Strategy.STRICT_SPREAD, each=2), types()[0].type
    facts = kind.name, State.BOOTING, kind.resources, kind.resources, kind.node_labels, kind.price
    bought = (
        NodeView(f"{gang.name}-{n}", *facts, holds=(Hold(Kind.GANG, gang.name, gang.bundles[0][0], 1),))
        for gang in wanted
        for n in range(2)
    )
    return Snapshot(types(), tuple(bought), gangs=wanted)


SPREAD, PACK = Strategy.STRICT_SPREAD, Strategy.PACK
CASES = {
    "3,000 full workers at the limit, 3,000 gangs of 32": lambda: Snapshot(
        types(), nodes(3_000), gangs=gangs(3_000, SPREAD), max_workers=3_000
    ),
    "the same with room on the workers": lambda: Snapshot(
        types(), nodes(3_000, 4), gangs=gangs(3_000, SPREAD), max_workers=3_000
    ),
    "the same with 500 more workers allowed": lambda: Snapshot(
        types(), nodes(3_000, 4), gangs=gangs(3_000, PACK), max_workers=3_500
    ),
    "1,000 unlike gangs, 10 workers allowed": lambda: Snapshot(
        types(), gangs=gangs(1_000, PACK, 2, 10), max_workers=10
    ),
    "10,000 unlike gangs, 10 workers allowed": lambda: Snapshot(
        types(), gangs=gangs(10_000, PACK, 2, 10), max_workers=10
    ),
    "10,000 spread gangs of 20, no limit": lambda: Snapshot(types(), gangs=gangs(10_000, SPREAD, 2, 10)),
    "5,000 gangs whose 10,000 nodes boot": booting_for_gangs,
    "one spread gang of 20,000 shapes": lambda: Snapshot(types(), gangs=gangs(1, SPREAD, 20_000, 1)),
    "20,000 shapes, a million of each": lambda: Snapshot(types(), demand=demand(count=10**6)),
    "20,000 shapes, 10,000 workers with room": lambda: Snapshot(types(), nodes(10_000, 8), demand(count=5)),
    "20,000 priorities, at a limit": lambda: Snapshot(
        types(), nodes(1_000), demand(priority=lambda place: place), max_hourly_cost=3_000
    ),
    "400 shapes in 4 priorities, 200 requests, at a limit": lambda: Snapshot(
        types(40), (), demand(400, 20, priority=lambda place: place % 4), requests=requests(200), max_workers=300
    ),
    "2,000 shapes of uneven counts in 4 priorities, at a limit": lambda: Snapshot(
        types(40), (), tuple(Demand(shape(), 1 + 5_000 // (n + 1), n % 4) for n in range(2_000)), max_workers=1_500
    ),
    "20,000 shapes, 5,000 types": lambda: Snapshot(types(5_000), demand=demand()),
    "300 shapes, 5,000 types of one node each": lambda: Snapshot(types(5_000, max_workers=1), demand=demand(300, 500)),
    "20,000 selectors, 5,000 types of one node each": lambda: Snapshot(
        types(5_000, max_workers=1),
        demand=demand(count=20, make=lambda n: shape({"instance-type": f"!in(t{n % 5_000},x{n})"})),
    ),
    "20,000 selectors, 10,000 workers": lambda: Snapshot(
        types(), nodes(10_000, 8), demand(make=lambda place: shape({"host": f"n{place}"}))
    ),
    "20,000 resource names, 5,000 types": lambda: Snapshot(
        types(5_000, 3), demand=demand(make=lambda place: shape(**{f"r{place // 4}-{place % 4}": UNIT}))
    ),
    "20,000 GPU shares": lambda: Snapshot(types(), demand=demand(count=3, make=lambda n: shape(GPU=n % 9_000 + 500))),
    "10,000 requests, 10,000 workers": lambda: Snapshot(types(), nodes(10_000), requests=requests()),
    "200,000 full workers, 20,000 shapes": lambda: Snapshot(types(), nodes(200_000), demand()),
    "200,000 workers with room, 20,000 shapes": lambda: Snapshot(types(), nodes(200_000, 8), demand()),
}


TICKS = {
    "whole ticks: 3,000 workers at the limit, 3,000 gangs of 32": lambda: ticks(
        3_000, 3_000, gangs=gangs(3_000, SPREAD)
    ),
    "whole ticks: 1,000 workers, 10,000 spread gangs of 20": lambda: ticks(1_000, gangs=gangs(10_000, SPREAD, 2, 10)),
    "whole ticks: 10,000 workers, 20,000 shapes": lambda: ticks(10_000, demand=demand(count=5)),
    "whole ticks: 100 workers, 10,000 requests": lambda: ticks(100, requests=requests()),
}


def ticks(workers, most=None, **waiting):
    """Five ticks of the real loop, on the tests' fake cloud and engine, with workers that differ in their room."""
    logging.disable()
    world = World(standard_types("s", "l"))
    world.request(workers, CPU=4)
    world.run_for(300)
    world.request(0, CPU=4)
    world.edit(max_workers=most)
    members = [
        replace(member, free=Resources({**member.free, "CPU": dice.randint(1, 2 * UNIT)}), busy=True)
        for member in world.engine.observe().members
    ]
    observation = Observation(tuple(members), **waiting)
    world.engine.observe, world.engine.schedule = lambda: observation, lambda: None
    return [lambda: world.tick() or world.loop.view.plan] * 5


def one_plan(name):
    snapshot = CASES[name]()
    return [lambda: planning.plan(snapshot)]


def run(name, limit):
    def stop(*_):
        raise KeyboardInterrupt

    steps, timed = TICKS[name]() if name in TICKS else one_plan(name), []
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, stop)
    try:
        for step in steps:
            signal.setitimer(signal.ITIMER_PROF, limit)
            started = time.process_time()
            plan = step()
            timed.append(time.process_time() - started)
    except (KeyboardInterrupt, MemoryError) as error:
        return limit, "out of memory" if isinstance(error, MemoryError) else f"over {limit:g}", "", "", ""
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    causes = Counter(entry.cause for entry in plan.unplaced)
    launched = sum(launch.count for launch in plan.launch)
    unplaced = ", ".join(f"{count:,} {cause}" for cause, count in sorted(causes.items()))
    return max(timed), f"{max(timed):.1f}", f"{grown / 2**10:.0f}", f"{launched:,}", unplaced


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("word", nargs="?", default="")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds for each run")
    options = parser.parse_args()
    print_head("case", "seconds", "added MiB", "nodes planned", "entries unplaced")
    for name in (*TICKS, *CASES):
        if options.word in name:
            print_row([name, *min(alone(run, name, options.limit) for _ in range(options.repeats))[1:]])


if __name__ == "__main__":
    main()
