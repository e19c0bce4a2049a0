"""Takes docs/dashboard.png: the real loop and dashboard, after five hours of mixed work on the tests' fake cloud.

From the repository's root: python -m tools.screenshot docs/dashboard.png
"""

import random
import sys
from dataclasses import replace
from datetime import UTC, datetime

from autoscaler.config.cluster import PluginChoice
from tests.support.served import VIEWER, chromium, served
from tests.support.world import World

CATALOGUE = {
    "c6i.2xlarge": {"resources": {"CPU": 8, "memory": "16GiB"}, "price": 0.34},
    "m6i.4xlarge": {"resources": {"CPU": 16, "memory": "64GiB"}, "price": 0.768},
    "r6i.2xlarge": {"resources": {"CPU": 8, "memory": "64GiB"}, "price": 0.504},
    "g5.2xlarge": {"resources": {"CPU": 8, "GPU": 1, "memory": "32GiB"}, "price": 1.212},
    "g5.12xlarge": {"resources": {"CPU": 48, "GPU": 4, "memory": "192GiB"}, "price": 5.672, "max_workers": 3},
}
SHAPES = (
    {"CPU": 2, "memory": "3GiB"},
    {"CPU": 4, "memory": "14GiB"},
    {"CPU": 2, "memory": "24GiB"},
    {"CPU": 6, "GPU": 1, "memory": "20GiB"},
)


def working_day():
    world = World(CATALOGUE, cluster_name="research", max_workers=120, max_hourly_cost=100, interval=30)
    world.clock.time = datetime(2026, 7, 14, 9, tzinfo=UTC).timestamp()
    labels = {role: PluginChoice(f"simulated {role}", None) for role in ("provider", "engine")}
    world.config = replace(world.config, **labels)
    world.restart()
    chance = random.Random(4)
    for busyness in (1, 2, 5, 7, 4, 2, 1, 3, 6, 5):
        for _ in range(6):
            for resources in SHAPES:
                most = busyness if "GPU" in resources else 3 * busyness
                world.submit(chance.randint(0, most), chance.uniform(900, 2400), **resources)
            world.run_for(270)
    world.request(2, "finetune", CPU=32, GPU=4)
    world.request(12, "nightly-etl", ttl=3600, CPU=4, memory="14GiB")
    world.run_for(600)
    world.submit(1, CPU=64, GPU=8)
    world.submit(24, CPU=7, memory="12GiB")
    world.submit(14, CPU=12, memory="50GiB")
    world.run_for(30)
    return world


def main(path):
    with served(working_day()) as loop, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 860}, timezone_id="UTC", locale="en-GB")
        page.goto(VIEWER.link(loop.address))
        page.wait_for_selector("#fleet table")
        last_card = page.locator("#events-card").bounding_box()
        height = last_card["y"] + last_card["height"] + 10
        page.screenshot(path=path, full_page=True, clip={"x": 0, "y": 0, "width": 1280, "height": height})


if __name__ == "__main__":
    main(sys.argv[1])
