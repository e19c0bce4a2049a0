"""Fifty clients call a real loop at once. Prints how late its ticks came, and whether every request was kept.

usage: python -m tools.bench_api [--clients 50] [--calls 40]
"""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from autoscaler import request_resources
from autoscaler.service.runtime import Service, config_reader

INTERVAL = 0.5
CONFIG = {"interval": INTERVAL, "provider": "local", "available_instance_types": {"s": {"resources": {"CPU": 4096}}}}


def call(clients: int, calls: int) -> None:
    def client(number: int) -> None:
        for count in range(1, calls + 1):
            request_resources(num_cpus=count, name=str(number))

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--calls", type=int, default=40)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["XDG_STATE_HOME"] = home
        os.environ.pop("AUTOSCALER_ADDRESS", None)
        with Service(config_reader(CONFIG)) as service:
            ticks = threading.Thread(target=service.run)
            ticks.start()
            callers = multiprocessing.get_context("spawn").Process(
                target=call, args=(arguments.clients, arguments.calls)
            )
            callers.start()
            started, views = time.monotonic(), {}
            while callers.is_alive():
                views[service.loop.view.ticks] = service.loop.view.at
                callers.join(INTERVAL / 10)
            seconds = time.monotonic() - started
            service.stop()
            ticks.join()
            counts = service.loop.ledger.read("requests", lambda _, row: row["bundles"][0]["count"])
    kept = sum(count == arguments.calls for count in counts.values())
    gap = max(later - earlier for earlier, later in itertools.pairwise(views.values()))
    print(f"{arguments.clients * arguments.calls:,} calls in {seconds:.1f} s")
    print(f"the ledger has the last request of {kept} of {arguments.clients} clients")
    print(f"ticks every {INTERVAL} s came at most {gap - INTERVAL:.3f} s late")


if __name__ == "__main__":
    main()
