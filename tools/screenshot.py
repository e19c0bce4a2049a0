"""Takes docs/dashboard.png: the real loop and dashboard, after five hours of mixed work on the tests' fake cloud.

From the repository's root: python -m tools.screenshot docs/dashboard.png
"""

import random
import sys
from dataclasses import replace
from datetime import UTC, datetime

from autoscaler.config.cluster import PluginChoice
from autoscaler.control.ports.provider import Head, Resolved
from autoscaler.model.catalogue import Market, Offering
from tests.support.fakes import FakeCloud
from tests.support.served import VIEWER, chromium, served
from tests.support.world import World

SPOT = {"market": "spot"}
CATALOGUE = {
    "c6i.2xlarge": {"resources": {"CPU": 8, "memory": "16GiB"}, "price": 0.34, "spot_price": 0.14, **SPOT},
    "m6i.4xlarge": {"resources": {"CPU": 16, "memory": "64GiB"}, "price": 0.768, "spot_price": 0.31, **SPOT},
    "r6i.2xlarge": {"resources": {"CPU": 8, "memory": "64GiB"}, "price": 0.504, "spot_price": 0.19, **SPOT},
    "g5.2xlarge": {"resources": {"CPU": 8, "GPU": 1, "memory": "32GiB"}, "price": 1.212},
    "g5.12xlarge": {"resources": {"CPU": 48, "GPU": 4, "memory": "192GiB"}, "price": 5.672, "max_workers": 3},
}
SHAPES = (
    {"CPU": 2, "memory": "3GiB"},
    {"CPU": 4, "memory": "14GiB"},
    {"CPU": 2, "memory": "24GiB"},
    {"CPU": 6, "GPU": 1, "memory": "20GiB"},
)


class CloudWithZones(FakeCloud):
    def resolve(self, config):
        return Resolved(tuple(replace(kind, provider_offerings=self.offerings(kind)) for kind in config.types))

    def offerings(self, kind):
        price = kind.spot_price if Market.SPOT in kind.markets else kind.price
        return tuple(Offering(price, kind.markets[0], f"us-east-1{zone}") for zone in "ab")

    def listed_head(self):
        return Head("i-head", "m6i.large", 0.096, "running")


def working_day():
    limits = {"max_workers": 120, "max_hourly_cost": 80}
    world = World(CATALOGUE, cloud_class=CloudWithZones, cluster_name="research", interval=30, **limits)
    world.clock.time = datetime(2026, 7, 14, 9, tzinfo=UTC).timestamp()
    world.config = replace(world.config, **{role: PluginChoice("simulated", None) for role in ("provider", "engine")})
    world.restart()
    chance = random.Random(4)
    for half_hour, busyness in enumerate((1, 2, 5, 7, 4, 2, 1, 3, 6, 5)):
        if half_hour == 6:
            world.loop.finish(0)
            world.sleep(2400)
            world.restart()
        for _ in range(6):
            for resources in SHAPES:
                most = busyness if "GPU" in resources else 3 * busyness
                world.submit(chance.randint(0, most), chance.uniform(900, 2400), **resources)
            world.run_for(270)
    world.request(2, "finetune", CPU=32, GPU=4)
    world.request(12, "nightly-etl", ttl=3600, CPU=4, memory="14GiB")
    world.run_for(600)
    world.submit(1, CPU=64, GPU=8)
    world.submit(14, CPU=12, memory="50GiB")
    world.run_for(0)
    return world


def main(path):
    with served(working_day()) as loop, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 860}, timezone_id="UTC", locale="en-GB")
        page.goto(VIEWER.link(loop.address))
        page.wait_for_selector("#fleet table")
        row = page.locator("#nodes tbody tr").nth(3).bounding_box()
        page.screenshot(path=path, full_page=True, clip={"x": 0, "y": 0, "width": 1280, "height": row["y"]})


if __name__ == "__main__":
    main(sys.argv[1])
