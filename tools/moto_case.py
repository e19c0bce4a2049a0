"""Runs the real loop against a moto server on one packing case, from no instances to the fleet and back.

usage: python tools/moto_case.py CASE.json

A case has `types` (name, resources, price, max) and `demand` (resources, count), with memory as `memory_mib`.
Every check goes by moto's own listing, and a stranger's instance stands by throughout.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from moto.server import ThreadedMotoServer

from autoscaler import request_resources
from autoscaler.client.connection import connect
from autoscaler.model.errors import AutoscalerError

Json = dict[str, Any]

REGION = "us-east-1"
QUIET_TICKS = 5
PATIENCE = 900


def with_units(resources: Json) -> Json:
    return {key.removesuffix("_mib"): f"{size}MiB" if key.endswith("_mib") else size for key, size in resources.items()}


def config_for(case: Json, url: str) -> Json:
    types = {
        each["name"]: {"resources": with_units(each["resources"]), "price": each["price"], "max_workers": each["max"]}
        for each in case["types"]
    }
    return {
        "cluster_name": "case",
        "max_workers": sum(each["count"] for each in case["demand"]),
        "interval": 1,
        "idle_timeout": 1,
        "provider": {"type": "aws", "region": REGION, "endpoint_url": url},
        "available_instance_types": types,
    }


def check(is_true: object, problem: str) -> None:
    if not is_true:
        sys.exit(f"FAILED: {problem}")


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        check(time.monotonic() < deadline, f"still waiting for {what}")
        time.sleep(0.2)


def status() -> Json:
    try:
        return dict(connect().call("GET", "/v1/status"))
    except AutoscalerError:
        return {}


@contextmanager
def running_loop(config: Json, folder: Path) -> Iterator[None]:
    (folder / "config.json").write_text(json.dumps(config))
    loop = subprocess.Popen([sys.executable, "-m", "autoscaler", "run", folder / "config.json"], stdout=sys.stderr)
    try:
        wait_for(lambda: status() or loop.poll() is not None, "the loop")
        check(loop.poll() is None, "the loop did not start")
        yield
    finally:
        loop.terminate()
        loop.wait()


def instances(ec2: Any) -> dict[str, Json]:
    """Terminated ones too."""
    pages = ec2.get_paginator("describe_instances").paginate()
    return {each["InstanceId"]: each for each in pages.search("Reservations[].Instances[]")}


def check_capacity(case: Json, fleet: Counter[str]) -> None:
    for name in {name for each in case["demand"] for name in each["resources"]}:
        wanted = sum(each["resources"].get(name, 0) * each["count"] for each in case["demand"])
        bought = sum(each["resources"].get(name, 0) * fleet[each["name"]] for each in case["types"])
        check(bought >= wanted - 1e-6, f"the fleet has {bought} {name}, and the demand is {wanted}")


def play(case: Json, ec2: Any, stranger: str) -> None:
    bundles = [with_units(each["resources"]) for each in case["demand"] for _ in range(each["count"])]
    began = time.monotonic()
    request_resources(bundles=bundles).wait(PATIENCE)
    seconds, served = time.monotonic() - began, instances(ec2)
    fleet = Counter(each["InstanceType"] for key, each in served.items() if key != stranger)
    check_capacity(case, fleet)
    cost = sum(each["price"] * fleet[each["name"]] for each in case["types"])
    ratio = f" ({cost / case['best_known']:.3f} x the best known)" if "best_known" in case else ""
    print(f"served {len(bundles)} bundles with {fleet.total()} instances at ${cost:,.2f}/h{ratio} in {seconds:.0f} s")
    target = status()["ticks"] + QUIET_TICKS
    wait_for(lambda: status().get("ticks", 0) >= target, "more ticks")
    later = {key for key, each in instances(ec2).items() if each["State"]["Name"] == "running"}
    check(later == served.keys(), "the fleet changed on later ticks")
    print(f"nothing was launched or terminated in {QUIET_TICKS} more ticks")
    request_resources()
    wait_for(lambda: status().get("nodes") == [], "the return to zero")
    left = [key for key, each in instances(ec2).items() if each["State"]["Name"] != "terminated"]
    check(left == [stranger], f"expected only the stranger {stranger} to be left, found {left}")
    print("back to zero, and the stranger's instance still runs")


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    case = json.loads(Path(sys.argv[1]).read_text())
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        # Neither the user's credentials nor their own running loop come into it.
        for name in [name for name in os.environ if name.startswith(("AWS_", "AUTOSCALER_"))]:
            del os.environ[name]
        os.environ.update(AWS_ACCESS_KEY_ID="moto", AWS_SECRET_ACCESS_KEY="moto", AWS_EC2_METADATA_DISABLED="true")
        os.environ.update(XDG_STATE_HOME=folder, XDG_CACHE_HOME=folder)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        ec2 = boto3.client("ec2", REGION, endpoint_url=url)
        image = ec2.describe_images()["Images"][0]["ImageId"]
        stranger = ec2.run_instances(ImageId=image, InstanceType=case["types"][0]["name"], MinCount=1, MaxCount=1)
        with running_loop(config_for(case, url), Path(folder)):
            play(case, ec2, stranger["Instances"][0]["InstanceId"])
        server.stop()


if __name__ == "__main__":
    main()
