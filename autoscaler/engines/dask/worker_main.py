"""A node's workers. This file's text is the join script, and runs where only Dask is installed."""

import asyncio
import glob
import itertools
import json
import math
import os
import signal
import sys
from typing import Any

ANNOUNCE = "def dask_setup(worker):\n    worker.startup_information['autoscaler'] = lambda _: {!r}\n"
REJOIN_AFTER = 3
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def shares(resources: dict[str, float], processes: int) -> list[dict[str, float]]:
    """Whole units are dealt out, since half a GPU in each of two processes would run nothing."""
    count = max(1, min(processes, int(resources.get("CPU", 1))))
    parts: list[dict[str, float]] = [{} for _ in range(count)]
    for name, amount in resources.items():
        each, spare = divmod(int(amount), count)
        for index, part in enumerate(parts):
            if share := round(each + (index < spare) + (amount % 1 if index == 0 else 0), 4):
                part[name] = share
    return parts


def gpu_environments(parts: list[dict[str, float]], visible: "str | None") -> list[dict[str, str]]:
    """Deals out the devices in `visible`, which a batch queue sets, or else the machine's. Too few are shared."""
    counts = [math.ceil(part.get("GPU", 0)) for part in parts]
    if visible is None:
        visible = ",".join(map(str, range(len(glob.glob("/dev/nvidia[0-9]*")) or sum(counts))))
    if len(parts) == 1 or not any(counts) or not visible:
        return [{} for _ in parts]
    devices = itertools.cycle(visible.replace(" ", "").split(","))
    dealt = (dict.fromkeys(itertools.islice(devices, max(1, count))) for count in counts)
    return [{VISIBLE_GPUS: ",".join(each)} for each in dealt]


def nanny_arguments(spec: dict[str, Any]) -> list[dict[str, Any]]:
    from distributed import Security

    node, resources = os.environ["AUTOSCALER_NODE_ID"], json.loads(os.environ["AUTOSCALER_RESOURCES"])
    tls, prefix = spec["tls"], "AUTOSCALER_DASK_"
    for name in [name for name in os.environ if name.startswith(prefix + "TLS_")]:
        tls[name[len(prefix) :].lower()] = os.environ.pop(name).replace("|", "\n")
    parts = shares(resources, spec["processes"])
    announced = dict(spec["announced"], node=node, resources=resources, processes=len(parts))
    preload = spec["options"].pop("preload", [])
    preload = [*([preload] if isinstance(preload, str) else preload), ANNOUNCE.format(announced)]
    env = spec["options"].get("env") or {}
    visible = env.get(VISIBLE_GPUS, os.environ.get(VISIBLE_GPUS))
    gpus = gpu_environments(parts, None if visible is None else str(visible))
    return [
        {
            "memory_limit": part.get("memory", "auto"),
            **spec["options"],
            "name": f"{node}-{index}" if len(parts) > 1 else node,
            "nthreads": max(1, int(part.get("CPU", 1))),
            "resources": part,
            "security": Security(require_encryption=bool(tls), **tls),
            "preload": preload,
            "env": {**env, **gpus[index]},
        }
        for index, part in enumerate(parts)
    ]


async def serve(spec: dict[str, Any], arguments: dict[str, Any]) -> None:
    """A worker ends with its scheduler, so a new one waits for the next."""
    from distributed import Nanny

    now, patience = asyncio.get_running_loop().time, spec["death_timeout"]
    alone_since = now()
    while True:
        try:
            async with Nanny(spec["address"], death_timeout=patience, **arguments) as nanny:
                await nanny.finished()
            alone_since = now()
        except RuntimeError as error:
            # Dask stops trying to connect after 30 s, whatever the death_timeout.
            if not isinstance(error.__cause__, OSError) or "connect" not in str(error.__cause__):
                raise
            print(error.__cause__, file=sys.stderr)
            if patience and now() > alone_since + patience:
                raise asyncio.TimeoutError from None  # noqa: UP041 (the node's Python may be older)
        await asyncio.sleep(REJOIN_AFTER)


async def main(spec: dict[str, Any]) -> None:
    sys.path += spec["python_path"]
    workers = asyncio.gather(*(serve(spec, arguments) for arguments in nanny_arguments(spec)))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, workers.cancel)
    try:
        await workers
    except asyncio.CancelledError:
        pass
    except asyncio.TimeoutError:  # noqa: UP041 (the node's Python may be older)
        sys.exit(f"no scheduler at {spec['address']} for {spec['death_timeout']:g}s")


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
