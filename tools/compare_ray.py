"""Runs the programs of ray_workloads.py on a real Ray, under this autoscaler and under Ray's own, and prints a table.

    tools/private-network python -m tools.compare_ray [--scalers ours v2 v1] [CASE...]

It needs the extra `compare-ray`. It fails if Ray's finishes a case that ours does not, or runs a task less often.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import running_loop
from tests.support.ray_cluster import PYTHON, cluster_file, end_session, ray_head

CASES = ("objects", "nested", "actors", "groups", "train", "elastic", "serve", "data")
SCALERS = {"ours": "this autoscaler", "v2": "Ray's v2", "v1": "Ray's v1"}
# The last two types take turns in the one place that the workers leave.
TYPES = {
    "worker": {"resources": {"CPU": 2, "worker": 1}, "max_workers": 2},
    "visitor": {"resources": {"CPU": 0, "visitor": 1}, "max_workers": 1},
    "merger": {"resources": {"CPU": 0, "merger": 1}, "max_workers": 1},
}
LIMITS = {"max_workers": 3, "idle_timeout_minutes": 0.05}
_HEAD_ID = "f" * 51 + "00000"  # by which Ray's provider knows the head
_WORKERS = "answer = {node['NodeID']: node['Alive'] for node in ray.nodes() if node['NodeID'] != head}"


@dataclass(frozen=True)
class Outcome:
    finished: bool
    runs: Counter
    started: int  # nodes, while the case ran
    ended: int
    log: str

    def __str__(self):
        work = f"{self.runs.total()} runs of {len(self.runs)}" if self.finished else "**not finished**"
        return f"{work}; nodes +{self.started} -{self.ended}"


@contextmanager
def under_ours(folder):
    with ray_head() as head, running_loop(folder, cluster_file(TYPES, interval=1, **LIMITS)):
        yield head


def under_rays(version):
    """With its provider of nodes on one machine, which is named as a class: Ray's wheels lack its defaults."""
    types = {
        name: {**kind, "node_config": {}, "resources": {**kind["resources"], "object_store_memory": 80_000_000}}
        for name, kind in TYPES.items()
    }
    types["ray.head.default"] = {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}
    provider = {"type": "external", "module": "ray.autoscaler._private.fake_multi_node.node_provider"}
    provider["module"] += ".FakeMultiNodeProvider"
    provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
    provider |= {"launch_multiple": version == "v2", "head_node_id": _HEAD_ID}
    file = {"cluster_name": "compare", "provider": provider, "available_node_types": types, **LIMITS}
    file |= {"head_node_type": "ray.head.default", "auth": {}, "file_mounts": {}, "cluster_synced_files": []}
    for name in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        file[f"{name}_commands"] = []
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    variables |= {"RAY_enable_autoscaler_v2": str(int(version == "v2"))}
    variables |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), _HEAD_ID)
    return ray_head(rays_autoscaler=(file, variables))


def run_cases(head, ask, folder, cases, straggle, timeout):
    """At the same time, in one driver. `ask` is another driver of the head's."""
    ask("head = ray.get_runtime_context().get_node_id()")
    before, log = ask(_WORKERS), folder / "driver.log"
    (folder / "runs").touch()
    with log.open("w") as file:
        driver = subprocess.Popen(
            [PYTHON, Path(__file__).with_name("ray_workloads.py"), folder, *cases],
            env={**os.environ, "RAY_ADDRESS": head.address, "STRAGGLE": str(straggle)},
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            driver.wait(timeout)
    finally:
        end_session(driver)
    new = [is_alive for name, is_alive in ask(_WORKERS).items() if name not in before]
    runs = Counter((folder / "runs").read_text().split())
    return Outcome((folder / "finished").exists(), runs, len(new), new.count(False), log.read_text())


def outcomes_under(scaler, cases, folder, timeout):
    """Each case starts with no workers. One that leaves some behind, or does not finish, is followed by a new head."""
    outcomes = {}
    while left := [case for case in cases if case not in outcomes]:
        state = Path(tempfile.mkdtemp(dir=folder))
        with under_ours(state) if scaler == "ours" else under_rays(scaler) as head, head.driver() as ask:
            for case in left:
                (state / case).mkdir()
                outcomes[case] = outcome = run_cases(head, ask, state / case, [case], 20, timeout)
                print(f"{scaler}, {case}: {outcome}", file=sys.stderr)
                if not outcome.finished:
                    print(outcome.log[-2000:], file=sys.stderr)
                    break
                if case != left[-1] and not _empties(ask):
                    print(f"{scaler}, {case}: nodes were left behind", file=sys.stderr)
                    break
    return outcomes


def _empties(ask):
    deadline = time.monotonic() + 60
    while (has_workers := any(ask(_WORKERS).values())) and time.monotonic() < deadline:
        time.sleep(1)
    return not has_workers


def is_worse(ours, theirs):
    ran_more = any(count > theirs.runs.get(name, 1) for name, count in ours.runs.items())
    return theirs.finished and (not ours.finished or ran_more)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--scalers", nargs="+", choices=SCALERS, default=list(SCALERS))
    parser.add_argument("--timeout", type=float, default=240, help="seconds for each case")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        table = {name: outcomes_under(name, options.cases, folder, options.timeout) for name in options.scalers}
    print("| case |", " | ".join(SCALERS[name] for name in table), "|\n|---|" + "---|" * len(table))
    for case in options.cases:
        print(f"| {case} |", " | ".join(str(outcomes[case]) for outcomes in table.values()), "|")
    ours = table.pop("ours", {})
    if worse := [case for case in ours if any(is_worse(ours[case], theirs[case]) for theirs in table.values())]:
        sys.exit(f"worse than Ray's own: {', '.join(worse)}")


if __name__ == "__main__":
    main()
