"""Replays workloads under Ray's scheduler and under ours, and prints the tables of docs/reference/benchmarks.md.

    python -m tools.bench_bill FOLDER [trace] [policies] [others] [speed]

FOLDER holds data/alibaba-gpu-2023.csv, cases/mixed-200-few.json and cases/mixed-200-mid.json. Only `speed` depends on
the machine.
"""

import argparse
import json
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from autoscaler.config.cluster import Config
from autoscaler.service.plugins import read_config
from autoscaler.sim.cloud import Conditions
from autoscaler.sim.outcome import Outcome, outcome_of
from autoscaler.sim.placement import Placement
from autoscaler.sim.replay import Replay
from autoscaler.sim.trace import read_trace
from autoscaler.sim.workload import Workload
from tools.workloads import DAY, HOUR, SYNTHETIC, half, repeated, with_whole_gpus

CATALOGUES = ("few", "mid")
SEED = 1
Row = Sequence[str]


@dataclass(frozen=True)
class Bench:
    folder: Path

    def config(self, catalogue: str, idle_timeout: str) -> Config:
        types = {}
        for entry in json.loads((self.folder / "cases" / f"mixed-200-{catalogue}.json").read_text())["types"]:
            resources = dict(entry["resources"])
            resources["memory"] = f"{resources.pop('memory_mib')}MiB"
            types[entry["name"]] = {"resources": resources, "price": entry["price"]}
        return read_config({"idle_timeout": idle_timeout, "available_instance_types": types})

    def workload(self, name: str) -> Workload:
        if name in SYNTHETIC:
            return SYNTHETIC[name](random.Random(SEED))
        trace = read_trace(self.folder / "data" / "alibaba-gpu-2023.csv")
        if name.startswith("half"):
            return half(trace, int(name[-1]))
        return with_whole_gpus(trace) if name == "whole" else trace


@cache
def run(bench: Bench, workload: str, catalogue: str, rule: Placement, policy: str) -> Outcome:
    """`policy` is ray, 5m or auto."""
    config = bench.config(catalogue, "5m" if policy in ("ray", "5m") else "auto")
    if policy == "ray":
        from tools.ray_baseline import plan_with_ray_quickly

        replay = Replay(config, bench.workload(workload), Conditions(), rule, plan_with_ray_quickly)
    else:
        replay = Replay(config, bench.workload(workload), Conditions(), rule)
    replay.run()
    outcome = outcome_of(replay)
    if outcome.tasks_unfinished:
        raise SystemExit(f"{workload}, {catalogue}, {rule}, {policy}: {outcome.unfinished}")
    return outcome


def compared(bench: Bench, workload: str, catalogue: str, rule: Placement, *policies: str) -> list[str]:
    ray = run(bench, workload, catalogue, rule, "ray")
    ours = (run(bench, workload, catalogue, rule, policy) for policy in policies)
    ratios = [f"{each.cost / ray.cost:.2f}, {each.mean_wait_s:.1f} s" for each in ours]
    return [f"${ray.cost:,.0f}, {ray.mean_wait_s:.1f} s", *ratios]


def trace(bench: Bench) -> Iterator[Row]:
    yield "GPUs", "types", "placement", "Ray", "`auto`", "lower bound"
    for workload in ("shares", "whole"):
        for catalogue in CATALOGUES:
            for rule in Placement:
                ray = run(bench, workload, catalogue, rule, "ray")
                cells = compared(bench, workload, catalogue, rule, "auto")
                yield workload, catalogue, rule, *cells, f"{ray.lower_bound / ray.cost:.2f}"


def policies(bench: Bench) -> Iterator[Row]:
    yield "types", "placement", "`5m`"
    for catalogue in CATALOGUES:
        for rule in Placement:
            yield catalogue, rule, *compared(bench, "shares", catalogue, rule, "5m")[1:]


def others(bench: Bench) -> Iterator[Row]:
    yield "workload", "types", *(f"{rule}: {whose}" for rule in Placement for whose in ("Ray", "`auto`"))
    for workload in ("half 1", "half 2", *SYNTHETIC):
        for catalogue in CATALOGUES:
            cells = (cell for rule in Placement for cell in compared(bench, workload, catalogue, rule, "auto"))
            yield workload, catalogue, *cells


def speed(bench: Bench) -> Iterator[Row]:
    yield "workload", "tasks", *CATALOGUES
    once = bench.workload("shares")
    workloads = {
        "the trace": once,
        "ten times, one after another": repeated(once, 10, 34 * DAY),
        "ten times, on top of each other": repeated(once, 10, 7 * HOUR + 1),
    }
    for name, workload in workloads.items():
        cells = []
        for catalogue in CATALOGUES:
            started = time.process_time()
            replay = Replay(bench.config(catalogue, "auto"), workload)
            replay.run()
            outcome_of(replay)
            cells.append(f"{time.process_time() - started:.1f} s")
        yield name, f"{len(workload.tasks):,}", *cells


def main() -> None:
    tables = {table.__name__: table for table in (trace, policies, others, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help="all of them, if none is named")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables).difference(tables):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    for name in arguments.tables or tables:
        for number, row in enumerate(tables[name](Bench(arguments.folder))):
            print(f"| {' | '.join(row)} |" + ("" if number else f"\n|{'---|' * len(row)}"), flush=True)
        print()


if __name__ == "__main__":
    main()
