"""The bill on spot stock over time, against buying everything on demand.

    python tools/bench_spot.py FOLDER [--load floor-16] [--file 3-zones] [--policy ours] [--days 3]

FOLDER holds stock files named spot-stock-*.csv. Spot costs 0.3 of on-demand, and a boot takes three minutes. The bound
is the on-demand replay's own fleet, with as much of it on spot at each moment as the stock allows.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path
from typing import Any

from workloads import DAY, long_tasks, short_tasks

from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import read_config
from autoscaler.sim.cloud import Conditions
from autoscaler.sim.outcome import outcome_of
from autoscaler.sim.replay import Replay
from autoscaler.sim.stock import SpotStock, on_one_clock, read_stock
from autoscaler.sim.workload import Workload

SPOT_SHARE, BOOT_S = 0.3, 180.0
FLOORS = {"floor-16": 16, "floor-8": 8}
STREAMS = {"short": short_tasks, "long": long_tasks}
POLICIES: dict[str, tuple[str, dict[str, Any]]] = {
    "ours": ("both", {}),
    "spot-alone": ("spot", {}),
    "no-return": ("both", {"return_to_spot": False}),
}
_ROW = "| {:<18} | {:<8} | {:<10} | {:>5} | {:>5} | {:>7} | {:>9} | {:>8} | {:>8} | {:>10} | {:>8} | {:>7} |"
_HEADER = "file,load,policy,cost,bound,covered,mean wait,p95 wait,restarts,unfinished,launches,run (s)"


def replayed(stock: SpotStock, load: str, span: float, seed: int, market: str, settings: dict[str, Any]) -> Replay:
    entry = {"resources": {"CPU": 8, "GPU": 1}, "price": 1, "spot_price": SPOT_SHARE, "market": market}
    types = {stock.changes[0].type_name: {**entry, "min_workers": FLOORS.get(load, 0)}}
    workload = STREAMS[load](random.Random(seed), span / DAY) if load in STREAMS else Workload(())
    conditions = Conditions(BOOT_S, seed=seed, spot_stock=stock, until=0.0 if load in STREAMS else span)
    replay = Replay(read_config({"available_instance_types": types, **settings}), workload, conditions)
    replay.run()
    return replay


def bound(on_demand: Replay, stock: SpotStock, end: float) -> float:
    steps = [(each.launched_at, "nodes", 1) for each in on_demand.cloud.rentals]
    steps += [(each.ended_at or end, "nodes", -1) for each in on_demand.cloud.rentals]
    by_zone: Counter[str] = Counter()
    for change in stock.changes:
        if change.type_name == stock.changes[0].type_name:
            steps.append((change.at, "stock", change.most - by_zone[change.zone]))
            by_zone[change.zone] = change.most
    level: Counter[str] = Counter()
    total = on_spot = before = 0.0
    for at, what, step in sorted(steps):
        total += (at - before) * level["nodes"]
        on_spot += (at - before) * min(level["nodes"], level["stock"])
        level[what], before = level[what] + step, at
    return 1 - (1 - SPOT_SHARE) * on_spot / total


def compare(path: Path, load: str, options: argparse.Namespace) -> None:
    _, stock = on_one_clock(Workload(()), read_stock(path))
    span = min(stock.end, options.days * DAY)
    on_demand = replayed(stock, load, span, options.seed, "on-demand", {})
    base = outcome_of(on_demand)
    least = bound(on_demand, stock, base.duration_s)
    for policy in ["on-demand", *(options.policy or POLICIES)]:
        started = time.process_time()
        try:
            got = (
                outcome_of(replayed(stock, load, span, options.seed, *POLICIES[policy])) if policy in POLICIES else base
            )
        except BadInput as error:
            print(f"{policy}: {str(error).partition(';')[0]}")
            continue
        service = f"{got.floor_covered:.4f}", f"{got.mean_wait_s:.0f}s", f"{got.p95_wait_s:.0f}s"
        counts = got.restarts, got.tasks_unfinished, got.launches, f"{time.process_time() - started:.1f}"
        costs = f"{got.cost / base.cost:.3f}", f"{least:.3f}"
        print(_ROW.format(path.stem, load, policy, *costs, *service, *counts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--load", action="append", choices=[*FLOORS, *STREAMS])
    parser.add_argument("--policy", action="append", choices=list(POLICIES))
    parser.add_argument("--file", default="", help="a part of its name")
    parser.add_argument("--days", type=float, default=float("inf"), help="only the first days of each file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    paths = [path for path in sorted(options.folder.glob("spot-stock-*.csv")) if options.file in path.name]
    if not paths:
        parser.error(f"{options.folder} has no such stock file")
    print(_ROW.format(*_HEADER.split(",")), "|---" * len(_HEADER.split(",")) + "|", sep="\n")
    for path in paths:
        for load in options.load or [*FLOORS, *STREAMS]:
            compare(path, load, options)


if __name__ == "__main__":
    main()
