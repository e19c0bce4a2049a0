"""Runs `autoscaler advise` on the production trace, from the 8-type catalogue and the full price table.

    python -m tools.bench_advise FOLDER [--workload NAME] [OPTIONS OF ADVISE]

FOLDER holds data/alibaba-gpu-2023.csv, data/ec2-us-east-1.csv and cases/mixed-200-few.json. NAME is one of the
synthetic workloads of tools/workloads.py. With no options of its own, advise gets --wait 20s.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tools.workloads import SYNTHETIC


def write_config(folder: Path, path: Path) -> None:
    types = {}
    for entry in json.loads((folder / "cases" / "mixed-200-few.json").read_text())["types"]:
        resources = dict(entry["resources"])
        resources["memory"] = f"{resources.pop('memory_mib')}MiB"
        types[entry["name"]] = {"resources": resources, "price": entry["price"]}
    price_file = str((folder / "data" / "ec2-us-east-1.csv").resolve())
    path.write_text(yaml.safe_dump({"price_file": price_file, "available_instance_types": types}, sort_keys=False))


def write_trace(name: str, path: Path) -> None:
    lines = ["submit_s,duration_s,CPU,memory,GPU"]
    for task in SYNTHETIC[name](random.Random(1)).tasks:
        amounts = (task.shape.resources.plain().get(each, 0) for each in ("CPU", "memory", "GPU"))
        lines.append(",".join(map(str, (task.submit_s, task.duration_s, *amounts))))
    path.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workload", choices=SYNTHETIC)
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        config, trace = Path(scratch, "cluster.yaml"), arguments.folder / "data" / "alibaba-gpu-2023.csv"
        write_config(arguments.folder, config)
        if arguments.workload:
            write_trace(arguments.workload, trace := Path(scratch, "trace.csv"))
        started = time.monotonic()
        command = [sys.executable, "-m", "autoscaler", "advise", config, trace, *(options or ["--wait", "20s"])]
        status = subprocess.run(command).returncode
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"\n{time.monotonic() - started:.0f} s, and {used.ru_utime + used.ru_stime:.0f} s of CPU", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
