"""Runs hard workloads under Dask's own `LocalCluster.adapt` and under this autoscaler, and prints a table.

usage: python -m tools.compare_dask [--straggler SECONDS] [--rounds N] [WORKLOAD ...]

Each workload has more tasks than the cluster may have workers, and one that takes much longer than the rest.
"""

import argparse
import logging
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
from distributed import Client, LocalCluster, SchedulerPlugin, worker_client

from autoscaler.dask import HeterogeneousCluster

MOST_WORKERS, PARTS, ROWS = 3, 12, 100
IDLE_S = 3.0  # Dask's default: three looks, a second apart
TOTAL = sum(range(PARTS))


@dataclass(frozen=True)
class Inputs:
    """Tasks that write down each of their starts, so that one which is cut short counts too."""

    log: Path
    straggler_s: float
    round: int = 0

    def read(self, name, part):
        with self.log.open("a") as file:
            file.write(f"{self.round}-{name}-{part}\n")
        time.sleep(self.straggler_s if (name, part) == ("first", PARTS - 1) else self.straggler_s / 20)
        return part

    def futures(self, client, name):
        return [client.submit(self.read, name, part, key=f"{name}-{self.round}-{part}") for part in range(PARTS)]

    def frame(self, name):
        import dask.dataframe as dd

        parts = [dask.delayed(_frame)(self, name, part) for part in range(PARTS)]
        return dd.from_delayed(parts, meta={"key": "int64", name: "int64"})


def _frame(inputs, name, part):
    import pandas as pd

    return pd.DataFrame({"key": np.arange(ROWS) * PARTS + part, name: inputs.read(name, part)})


def _row(inputs, part):
    return np.full((1, PARTS), inputs.read("first", part))


def merge(client, inputs):
    merged = inputs.frame("first").merge(inputs.frame("second"), on="key", shuffle_method="p2p", broadcast=False)
    return client.compute((merged["first"] + merged["second"]).sum()).result() == 2 * ROWS * TOTAL


def shuffle(client, inputs):
    shuffled = inputs.frame("first").shuffle("key", shuffle_method="p2p")
    return client.compute(shuffled).result()["first"].sum() == ROWS * TOTAL


def rechunk(client, inputs):
    import dask.array as da

    rows = [da.from_delayed(dask.delayed(_row)(inputs, part), (1, PARTS), int) for part in range(PARTS)]
    with dask.config.set({"array.chunk-size": f"{8 * PARTS}B"}):  # or Dask joins such small rows first
        total = client.compute(da.concatenate(rows).rechunk((PARTS, 1), method="p2p").sum())
    return total.result() == PARTS * TOTAL


class Tally:
    total = 0

    def add(self, number):
        self.total += number
        return self.total


def actors(client, inputs):
    """Their state has to outlast the straggler, during which they are idle."""
    early = client.gather(inputs.futures(client, "second"))
    tallies = [client.submit(Tally, actor=True, pure=False).result() for _ in range(MOST_WORKERS - 1)]
    for tally in tallies:
        tally.add(sum(early)).result()
    late = sum(client.gather(inputs.futures(client, "first")))
    return all(tally.add(late).result() == 2 * TOTAL for tally in tallies)


def _parent(inputs, name):
    inputs.read(f"parent-of-{name}", 0)
    with worker_client() as client:
        return sum(client.gather(inputs.futures(client, name)))


def nested(client, inputs):
    parents = [client.submit(_parent, inputs, name) for name in ("first", "second")]
    return client.gather(parents) == [TOTAL, TOTAL]


def published(client, inputs):
    """Nothing but its name holds the data while the cluster shrinks around the straggler."""
    computed, name = inputs.futures(client, "second"), f"data-{inputs.round}"
    client.gather(computed)
    client.publish_dataset([computed, client.scatter(list(range(PARTS)), hash=False)], name=name)
    del computed
    client.gather(inputs.futures(client, "first"))
    values = client.gather(client.get_dataset(name))
    client.unpublish_dataset(name)
    return list(map(sum, values)) == [TOTAL, TOTAL]


WORKLOADS = {
    "merge": merge,
    "shuffle": shuffle,
    "rechunk": rechunk,
    "actors": actors,
    "worker_client": nested,
    "published": published,
}


@dataclass(frozen=True)
class Outcome:
    failure: str
    seconds: float
    repeats: int  # inputs that were started again, and other tasks that were finished again
    joined: int
    left: int

    def __str__(self):
        return f"{self.failure or f'{self.seconds:.0f} s'}, {self.repeats} repeated, +{self.joined} -{self.left}"


def _make_counter():
    """Defined here so that it is pickled whole."""

    class Counts(SchedulerPlugin):
        name = "counts"

        def __init__(self):
            self.finished, self.joined, self.left = Counter(), 0, 0

        def transition(self, key, start, finish, *_, **__):
            if (start, finish) == ("processing", "memory"):
                self.finished[str(key)] += 1

        def add_worker(self, scheduler, worker):
            self.joined += 1

        def remove_worker(self, scheduler, worker, **_):
            self.left += 1

    def read(dask_scheduler):
        counts = dask_scheduler.plugins["counts"]
        return sum(counts.finished.values()) - len(counts.finished), counts.joined, counts.left

    return Counts(), read


def measure(client, workload, log, straggler_s, rounds, timeout):
    """Between two rounds the cluster is left to shrink, and has to grow again."""
    counter, read_counts = _make_counter()
    client.register_plugin(counter)
    log.write_text("")
    failures, began = [], time.monotonic()

    def work():
        try:
            for number in range(rounds):
                time.sleep(straggler_s / 2 if number else 0)
                with client.as_current():
                    if not workload(client, Inputs(log, straggler_s, number)):
                        failures.append("wrong result")
        except Exception as error:
            traceback.print_exc()
            failures.append(type(error).__name__)

    working = threading.Thread(target=work, daemon=True)
    working.start()
    working.join(timeout)
    failure = "unfinished" if working.is_alive() else "".join(failures[:1])
    finished_again, joined, left = client.run_on_scheduler(read_counts)
    starts = log.read_text().split()
    return Outcome(failure, time.monotonic() - began, max(len(starts) - len(set(starts)), finished_again), joined, left)


@contextmanager
def dasks_own(folder, idle_s=IDLE_S, **options):
    options = {"n_workers": 0, "threads_per_worker": 1, "memory_limit": "2GiB", "protocol": "tcp", **options}
    with LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", local_directory=folder, **options) as cluster:
        cluster.adapt(minimum=0, maximum=MOST_WORKERS, interval=idle_s / 3)
        with Client(cluster) as client:
            yield client


@contextmanager
def repeating(action, every):
    stop = threading.Event()

    def repeat():
        while not stop.wait(every):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def draining(loop, every):
    """Asks for the drain of one node after another, as `autoscaler drain` does."""

    def drain():
        ready = [node for node in loop.view.nodes if node.state == "ready" and not node.leaving]
        if ready:
            loop.overrides.change_drains(add=frozenset({min(ready, key=lambda node: node.joined_at).id}))

    return repeating(drain, every)


@contextmanager
def ours(folder, drain_every=None):
    types = {"default": {"resources": {"CPU": 1, "memory": "2GiB"}}}
    config = {"provider": "local", "max_workers": MOST_WORKERS, "idle_timeout": IDLE_S}
    with (
        HeterogeneousCluster(config | {"available_instance_types": types}, state_dir=folder / "state") as cluster,
        Client(cluster) as client,
        draining(cluster._service.loop, drain_every),
    ):
        yield client


SCALERS = {
    "`LocalCluster.adapt`": dasks_own,
    "this autoscaler": ours,
    "the same, with a drain every 5 s": lambda folder: ours(folder, drain_every=5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of: {', '.join(WORKLOADS)}")
    parser.add_argument("--straggler", type=float, default=10.0)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=180.0, help="seconds for each cell")
    given = parser.parse_args()
    if unknown := set(given.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)
    print(f"| workload | {' | '.join(SCALERS)} |\n|{'---|' * (len(SCALERS) + 1)}", flush=True)
    is_worse = False
    for name in given.workloads or WORKLOADS:
        row = []
        for scaler in SCALERS.values():
            with tempfile.TemporaryDirectory() as folder, scaler(Path(folder)) as client:
                log = Path(folder) / "starts"
                row.append(measure(client, WORKLOADS[name], log, given.straggler, given.rounds, given.timeout))
        print(f"| {name} | {' | '.join(map(str, row))} |", flush=True)
        is_worse |= not row[0].failure and any(each.failure or each.repeats > row[0].repeats for each in row[1:])
    return int(is_worse)


if __name__ == "__main__":
    # Under its own name, which the workers can import.
    from tools import compare_dask

    sys.exit(compare_dask.main())
