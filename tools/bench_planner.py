"""The planner's cost and speed, beside the installed Ray's scheduler. Prints tables of docs/reference/benchmarks.md.

    python -m tools.bench_planner [FOLDER] [--ray-limit SECONDS]

A case in FOLDER is a JSON file with `types` (name, resources, price, max), `demand` (resources, count) and optionally
`best_known`; `memory_mib` is memory. Without a folder the cases are synthetic and seeded.
Times are CPU seconds, each taken in a process of its own, with imports left out.
"""

import argparse
import importlib
import importlib.util
import json
import multiprocessing
import random
import resource
import signal
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from autoscaler.model.amounts import UNIT, Resources
from autoscaler.model.catalogue import InstanceType, Market, Offering, estimate_price
from autoscaler.model.demand import Demand, Shape
from autoscaler.model.labels import Selector
from autoscaler.model.lifecycle import State
from autoscaler.model.values import plural
from autoscaler.planner import packing, planning
from autoscaler.planner.snapshot import Buyable, NodeView, Snapshot

REPEATS = 3
FAMILIES = {"c": (2, 0.0425), "m": (4, 0.048), "r": (8, 0.063)}  # GiB and dollars an hour for each CPU
GPU_SIZES = ((4, 1), (8, 1), (16, 1), (32, 1), (64, 1), (48, 4), (96, 4), (192, 8))  # CPUs and GPUs


def synthetic_types():
    sizes = [
        (f"{family}{cpus}", cpus, gib * cpus, 0, price * cpus)
        for family, (gib, price) in FAMILIES.items()
        for cpus in (2, 4, 8, 16, 32, 48, 64, 96, 128)
    ]
    sizes += [(f"g{cpus}x{gpus}", cpus, 4 * cpus, gpus, 0.045 * cpus + 0.62 * gpus) for cpus, gpus in GPU_SIZES]
    return [
        {"name": name, "resources": {"CPU": cpus, "memory_mib": gib * 1024, "GPU": gpus}, "price": round(price, 4)}
        for name, cpus, gib, gpus, price in sizes
    ]


def synthetic_case(bundles, shapes):
    """A few shapes are most of the bundles, as in real traces, unless there are as many shapes as bundles."""
    dice = random.Random(shapes)
    sizes = [
        {"CPU": dice.randint(10, 240) / 10, "memory_mib": dice.randint(2_000, 80_000), "GPU": dice.choice((0, 1, 1))}
        for _ in range(shapes)
    ]
    counts = Counter(dice.choices(range(shapes), [1 / (rank + 1) for rank in range(shapes)], k=bundles - shapes))
    demand = [{"resources": size, "count": 1 + counts[rank]} for rank, size in enumerate(sizes)]
    return {"types": synthetic_types(), "demand": demand}


def wide_case(shapes):
    dice, names = random.Random(0), [f"r{number}" for number in range(50)]
    sizes = [{"CPU": 32} | {name: dice.randint(4, 32) for name in dice.sample(names, 40)} for _ in range(40)]
    types = [
        {"name": f"t{number}", "resources": size, "price": estimate_price(Resources.parse(size))}
        for number, size in enumerate(sizes)
    ]
    demand = [
        {"resources": {name: dice.randint(1, 4) for name in ("CPU", *dice.sample(names, 4))}, "count": 10}
        for _ in range(shapes)
    ]
    return {"types": types, "demand": demand}


def snapshot_of(case):
    def resources(written):
        return Resources.parse(dict(("memory", f"{v}MiB") if k == "memory_mib" else (k, v) for k, v in written.items()))

    types = [
        InstanceType(t["name"], resources(t["resources"]), t["price"], max_workers=t.get("max")) for t in case["types"]
    ]
    demand = [
        Demand(Shape(resources(entry["resources"]), Selector.parse(entry.get("labels"))), entry["count"])
        for entry in case["demand"]
    ]
    types = [replace(kind, provider_offerings=offerings_of(kind)) for kind in types] if case.get("in_zones") else types
    # Ray breaks ties by the order of the types, so its careful user lists the cheapest first.
    offers = sorted((Buyable(kind, kind.offerings[0].price) for kind in types), key=lambda offer: offer.price)
    return Snapshot(tuple(offers), demand=tuple(demand))


def offerings_of(kind):
    """In six zones: on demand, and as spot at 0.3 to 0.4 of that."""
    draw = random.Random(kind.name)
    spot = [Offering(round(kind.price * draw.uniform(0.3, 0.4), 4), Market.SPOT, zone) for zone in "abcdef"]
    return (*spot, *(Offering(kind.price, Market.ON_DEMAND, zone) for zone in "abcdef"))


def in_zones(case, *selectors):
    """With the selectors given to its shapes in turn."""
    demand = [entry | {"labels": labels} for entry, labels in zip(case["demand"], cycle(selectors or [None]))]
    return {"types": case["types"], "demand": demand, "in_zones": True}


def timed(action, repeats, pick=statistics.median):
    """The last result, and the CPU seconds."""
    seconds = []
    for _ in range(repeats):
        packing.pack.cache_clear()
        started = time.process_time()
        result = action()
        seconds.append(time.process_time() - started)
    return result, pick(seconds)


def ours(case):
    importlib.import_module("highspy")
    plan, seconds = timed(lambda: planning.plan(snapshot_of(case)), REPEATS, min)
    if plan.unplaced:
        raise SystemExit(f"a case has demand that cannot be placed: {plan.unplaced[0].reason}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return plan.hourly_cost, plan.lower_bound, seconds, peak


def rays(case, limit):
    from tools.ray_baseline import ask_ray

    def stop(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        answer = ask_ray(snapshot_of(case))
    except KeyboardInterrupt:
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    seconds = [answer.cpu_seconds_in_ray]
    seconds += [ask_ray(snapshot_of(case)).cpu_seconds_in_ray for _ in range(REPEATS - 1) if seconds[0] < 5]
    return answer.plan.hourly_cost, min(seconds), sum(entry.count for entry in answer.plan.unplaced)


def alone(action, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(action, *arguments).result()


def case_row(name, case, ray_limit):
    cost, bound, seconds, peak = alone(ours, case)
    cells = [name, f"{sum(entry['count'] for entry in case['demand']):,}", f"{len(case['demand']):,}"]
    cells += [str(len(case["types"])), f"{cost:,.2f}"]
    cells += [
        f"{cost / case['best_known']:.4f}" if "best_known" in case else "",
        f"{cost / bound - 1:.1%}" if bound else "",
    ]
    cells += [f"{seconds:.2f}", f"{peak:.0f}"]
    if not ray_limit:
        return [*cells, "", "", ""]
    if (answer := alone(rays, case, ray_limit)) is None:
        return [*cells, "", f"stopped at {ray_limit:g}", f"over {ray_limit / seconds:,.0f} x"]
    ray_cost, ray_seconds, left = answer
    dearer = f"{ray_cost / cost - 1:+.0%}" + (f", {left:,} unplaced" if left else "")
    return [
        *cells,
        dearer,
        f"{ray_seconds:.2f}",
        f"{ray_seconds / seconds:.2g} x" if ray_seconds < 10 * seconds else f"{ray_seconds / seconds:.0f} x",
    ]


def small_plans():
    """With 30 full nodes, as on most ticks."""
    start = snapshot_of(synthetic_case(12, 12))
    kinds = [offer.type for offer in start.types[:30]]
    nodes = tuple(
        NodeView(
            kind.name, kind.name, State.READY, kind.resources, Resources(), kind.node_labels, kind.price, busy=True
        )
        for kind in kinds
    )
    for bundles in (0, 1, 5, 12):
        snapshot = replace(start, nodes=nodes, demand=start.demand[:bundles])
        yield (
            f"a plan for 30 busy nodes and {plural(bundles, 'unlike bundle')}",
            timed(lambda s=snapshot: planning.plan(s), 21)[1],
        )


def large_ticks(number=10_000):
    """The real loop on the tests' fake cloud and engine, whose answers are prepared so that they cost nothing."""
    from tests.support.fakes import Task
    from tests.support.world import FOR_EVER, World

    world = World()
    world.request(number, CPU=4)
    world.run_for(600)
    for machine in world.cloud.alive():
        machine.tasks.append(Task(Shape(Resources({"CPU": UNIT})), FOR_EVER))
    listing, observation = world.cloud.list(), world.engine.observe()
    world.cloud.list, world.engine.observe, world.engine.schedule = lambda: listing, lambda: observation, lambda: None
    with_request = timed(world.tick, 13)[1]
    world.request(0, CPU=4)
    world.tick()
    without = timed(world.tick, 13)[1]
    if len(world.loop.view.nodes) != number:
        raise SystemExit(f"the loop has {len(world.loop.view.nodes)} nodes, not {number}")
    yield f"a whole tick with {number:,} busy nodes and nothing to do", without
    yield "the same, with a request that covers them all", with_request


def print_row(cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_head(*cells):
    print_row(cells)
    print("|" + "---|" * len(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument(
        "--ray-limit", type=float, default=300, help="CPU seconds for Ray on each case; 0 leaves it out"
    )
    options = parser.parse_args()
    if options.folder:
        cases = {path.stem: json.loads(path.read_text()) for path in sorted(options.folder.glob("*.json"))}
        if not cases:
            parser.error(f"{options.folder} has no .json files")
    else:
        sizes = (20, 12), (200, 30), (8_000, 100), (96_000, 100)
        cases = {f"synthetic-{bundles}": synthetic_case(bundles, shapes) for bundles, shapes in sizes}
    ray_limit = options.ray_limit if importlib.util.find_spec("ray") else 0
    print_head(
        *("case", "bundles", "shapes", "types", "$/h", "x best known", "above own bound", "seconds", "peak MB"),
        *("Ray's cost", "Ray's seconds", "speed-up"),
    )
    for name, case in cases.items():
        print_row(case_row(name, case, ray_limit))
    widest = max(cases.values(), key=lambda case: len(case["types"]))
    print_row(case_row("the most types, in 6 zones and 2 markets", in_zones(widest), 0))
    print_row(case_row("the same; half select on-demand", in_zones(widest, None, {"market": "on-demand"}), 0))
    print_row(case_row("the same; each selects a zone", in_zones(widest, *({"zone": each} for each in "abcdef")), 0))
    print_row(case_row("400 shapes", synthetic_case(8_000, 400), 0))
    print_row(case_row("5,000 shapes", synthetic_case(5_000, 5_000), 0))
    print_row(case_row("50 resources", wide_case(100), 0))
    print()
    print_head("what", "ms")
    for what, seconds in (*small_plans(), *large_ticks()):
        print_row([what, f"{seconds * 1000:.3g}"])


if __name__ == "__main__":
    main()
