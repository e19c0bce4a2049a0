"""Prints the time from a request over HTTP to the provider's launch call, at the default interval of 5 s.

usage: python -m tools.bench_request
"""

import os
import queue
import statistics
import tempfile
import threading
import time

from autoscaler import request_resources
from autoscaler.service.runtime import Service, config_reader

CONFIG = {"provider": "local", "available_instance_types": {"s": {"resources": {"CPU": 4}}}}
REQUESTS = 15


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["XDG_STATE_HOME"] = home
        os.environ.pop("AUTOSCALER_ADDRESS", None)
        with Service(config_reader(CONFIG)) as service:
            provider, called_at, delays = *service.loop.providers.values(), queue.Queue(), []
            provider.launch = lambda order, launch=provider.launch: called_at.put(time.monotonic()) or launch(order)
            ticks = threading.Thread(target=service.run)
            ticks.start()
            for number in range(REQUESTS):
                time.sleep(0.7)
                asked_at = time.monotonic()
                request_resources(num_cpus=4, name=str(number))
                delays.append(called_at.get() - asked_at)
            service.stop()
            ticks.join()
    print(f"{REQUESTS} requests: a median of {statistics.median(delays):.2f} s, and at most {max(delays):.2f} s")


if __name__ == "__main__":
    main()
