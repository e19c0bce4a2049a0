"""`python -m autoscaler.dask.demo`: two instance types come and go for one Dask graph, all on this machine."""

import logging
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client

from autoscaler.control.journal import log
from autoscaler.dask import HeterogeneousCluster, restrict
from autoscaler.model.errors import AutoscalerError

CONFIG = {
    "cluster_name": "demo",
    "max_workers": 3,
    "idle_timeout": "3s",
    "interval": "0.5s",
    "provider": {"type": "local"},
    "available_instance_types": {
        "small": {"resources": {"CPU": 4, "memory": "1GiB"}, "price": 0.10, "max_workers": 2},
        "large": {"resources": {"CPU": 2, "memory": "2GiB", "bigmem": 1}, "price": 0.80, "dedicated": True},
    },
}
TASKS = 100
_PATIENCE = 300.0


def main() -> None:
    print(
        f"{TASKS} small tasks, one that needs the resource `bigmem`, and {TASKS} more, on a cluster with no workers.\n"
        "Each node is a process on this machine, so the prices are make-believe.\n",
        flush=True,
    )
    with (
        _tidying_up_on_signals(),
        _showing_decisions(),
        tempfile.TemporaryDirectory(prefix="autoscaler-demo-") as folder,
        dask.config.set({"temporary-directory": folder}),
        HeterogeneousCluster(CONFIG, state_dir=folder) as cluster,
    ):
        with Client(cluster) as client:
            result = client.compute(_graph()).result(timeout=_PATIENCE)
        expected = TASKS * sum(number**2 for number in range(TASKS)) + sum(range(TASKS))
        if result != expected:
            raise AutoscalerError(f"the sum is {result}, but should be {expected}")
        log.info("the sum is %d, as it should be", result)
        deadline = time.monotonic() + _PATIENCE
        while cluster.workers:
            if time.monotonic() > deadline:
                raise AutoscalerError(f"{len(cluster.workers)} nodes are still up after their idle timeout")
            time.sleep(0.1)
        log.info("the fleet is back to zero")


def _graph() -> Any:
    def square(number: int) -> int:
        time.sleep(0.2)
        return number**2

    def bottleneck(squares: list[int]) -> int:
        time.sleep(1)
        return sum(squares)

    def offset(total: int, number: int) -> int:
        time.sleep(0.2)
        return total + number

    squares = [dask.delayed(square)(number) for number in range(TASKS)]
    total = restrict(dask.delayed(bottleneck)(squares), {"bigmem": 1})
    return dask.delayed(sum)([dask.delayed(offset)(total, number) for number in range(TASKS)])


@contextmanager
def _tidying_up_on_signals() -> Iterator[None]:
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    heeded = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in heeded:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _showing_decisions() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%H:%M:%S"))
    handlers, level = log.handlers, log.level
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers = handlers
        log.setLevel(level)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except AutoscalerError as error:
        sys.exit(f"error: {error}")
