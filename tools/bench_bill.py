"""Replays work under Ray's scheduler and under ours, and prints a table of the benchmarks page.

    python -m tools.bench_bill unseen UniLu-Gaia-2014-2.swf      the headline
    python -m tools.bench_bill timeouts UniLu-Gaia-2014-2.swf    both sides at several idle timeouts
    python -m tools.bench_bill tuned FOLDER
    python -m tools.bench_bill speed FOLDER

FOLDER holds data/alibaba-gpu-2023.csv, cases/mixed-200-few.json and cases/mixed-200-mid.json. Only `speed` depends on
the machine.
"""

import argparse
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.planner.planning import plan
from autoscaler.service.plugins import read_config
from autoscaler.sim.gangs import with_gangs
from autoscaler.sim.outcome import Outcome, outcome_of
from autoscaler.sim.placement import Placement
from autoscaler.sim.replay import Replay
from autoscaler.sim.trace import read_trace
from autoscaler.sim.workload import Workload
from tools.workloads import DAY, HOUR, repeated, with_whole_gpus

Row = Sequence[str]
Types = dict[str, dict[str, Any]]

# Days of the Gaia log. The parts of `auto` were chosen on those before; nothing was tuned or chosen on these.
UNSEEN = 42, 70
# EC2's on-demand list prices in us-east-1: GiB and dollars an hour, for each CPU.
_FAMILIES = {"c6i": (2, 0.0425), "m6i": (4, 0.048), "r6i": (8, 0.063)}
_SIZES = {"large": 2, "xlarge": 4} | {f"{n}xlarge": 4 * n for n in (2, 4, 8, 12, 16, 24, 32)}
CPU_TYPES: Types = {
    f"{family}.{size}": {"resources": {"CPU": cpus, "memory": f"{cpus * gib}GiB"}, "price": round(cpus * price, 4)}
    for family, (gib, price) in _FAMILIES.items()
    for size, cpus in _SIZES.items()
}


def config_of(types: Types, idle_timeout: str = "auto") -> Config:
    """The cheapest type comes first, as a careful user of Ray has it: Ray breaks ties by this order."""
    cheapest_first = dict(sorted(types.items(), key=lambda item: item[1]["price"]))
    return read_config({"idle_timeout": idle_timeout, "available_instance_types": cheapest_first})


def types_in(folder: Path, catalogue: str) -> Types:
    types = {}
    for entry in json.loads((folder / "cases" / f"mixed-200-{catalogue}.json").read_text())["types"]:
        resources = dict(entry["resources"])
        resources["memory"] = f"{resources.pop('memory_mib')}MiB"
        types[entry["name"]] = {"resources": resources, "price": entry["price"]}
    return types


def days_of(log: Workload, first: int, end: int) -> Workload:
    """Each node of a parallel job is a task of its own, since the baseline is given no gangs."""
    part = Workload(tuple(task for task in log.tasks if first * DAY <= task.submit_s < end * DAY))
    jobs = with_gangs(part, config_of(CPU_TYPES).types).tasks
    return Workload(tuple(replace(job, nodes=1) for job in jobs for _ in range(job.nodes)))


def run(workload: Workload, types: Types, rule: Placement, idle_timeout: str = "auto", ray: bool = False) -> Outcome:
    planner = plan
    if ray:
        from tools.ray_baseline import plan_with_ray_quickly

        planner = plan_with_ray_quickly
    replay = Replay(config_of(types, idle_timeout), workload, placement=rule, planner=planner)
    replay.run()
    outcome = outcome_of(replay)
    if outcome.tasks_unfinished:
        raise SystemExit(f"tasks did not finish: {outcome.unfinished}")
    return outcome


def beside_ray(workload: Workload, types: Types, rule: Placement) -> Row:
    ray, ours = run(workload, types, rule, "5m", ray=True), run(workload, types, rule)
    ratios = f"{ours.cost / ray.cost:.2f}", f"{ray.lower_bound / ray.cost:.2f}"
    return f"${ray.cost:,.0f}", *ratios, f"{ray.mean_wait_s:.1f} s", f"{ours.mean_wait_s:.1f} s"


_BESIDE_RAY = "Ray's bill", "our bill", "lower bound", "Ray's wait", "our wait"


def unseen(log: Path) -> Iterator[Row]:
    yield "placement", *_BESIDE_RAY
    workload = days_of(read_trace(log), *UNSEEN)
    for rule in Placement:
        yield rule, *beside_ray(workload, CPU_TYPES, rule)


def timeouts(log: Path) -> Iterator[Row]:
    yield "scheduler", "idle timeout", "bill", "mean wait"
    workload = days_of(read_trace(log), *UNSEEN)
    settings = [("Ray", "2m"), ("Ray", "5m"), *(("ours", each) for each in ("0s", "2m", "5m", "15m", "auto"))]
    for whose, timeout in settings:
        outcomes = [run(workload, CPU_TYPES, rule, timeout, ray=whose == "Ray") for rule in Placement]
        bill, wait = (statistics.mean(getattr(each, key) for each in outcomes) for key in ("cost", "mean_wait_s"))
        yield whose, f"`{timeout}`", f"${bill:,.0f}", f"{wait:.1f} s"


def tuned(folder: Path) -> Iterator[Row]:
    yield "GPUs", "types", *_BESIDE_RAY
    trace = read_trace(folder / "data" / "alibaba-gpu-2023.csv")
    for name, workload in (("shares", trace), ("whole", with_whole_gpus(trace))):
        for types in (types_in(folder, "few"), types_in(folder, "mid")):
            yield name, str(len(types)), *beside_ray(workload, types, Placement.TIGHT)


def speed(folder: Path) -> Iterator[Row]:
    yield "work", "tasks", "CPU seconds"
    once, types = read_trace(folder / "data" / "alibaba-gpu-2023.csv"), types_in(folder, "mid")
    workloads = {
        "the trace": once,
        "four times, one after another": repeated(once, 4, 34 * DAY),
        "four times, on top of each other": repeated(once, 4, 7 * HOUR + 1),
    }
    for name, workload in workloads.items():
        started = time.process_time()
        run(workload, types, Placement.TIGHT)
        yield name, f"{len(workload.tasks):,}", f"{time.process_time() - started:.1f}"


def main() -> None:
    tables = {table.__name__: table for table in (unseen, timeouts, tuned, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    for number, row in enumerate(tables[arguments.table](arguments.data)):
        print(f"| {' | '.join(row)} |" + ("" if number else f"\n|{'---|' * len(row)}"), flush=True)


if __name__ == "__main__":
    main()
