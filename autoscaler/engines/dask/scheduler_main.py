"""The process of a scheduler that is started here. It reads its orders from standard input."""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import dask.config
from distributed import Scheduler, Security

from autoscaler.engines.dask.embedded import Files, holder_of

_LOOK_EVERY = 0.5


async def _start(spec: dict[str, Any]) -> Any:
    host, failure = spec["host"], None
    options = {"dashboard": True, "dashboard_address": f"{host}:0", **spec.get("options", {})}
    if options["dashboard_address"] is None:
        # Dask would still serve its status pages, on 8787 of every interface.
        options |= {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    for port in spec["ports"]:
        scheduler = Scheduler(
            host=host,
            port=port,
            protocol="tls" if spec["tls"] else "tcp",
            security=Security(require_encryption=bool(spec["tls"]), **spec["tls"]),
            **options,
        )
        try:
            return await scheduler
        except (OSError, RuntimeError) as error:
            failure = f"cannot listen on {host}:{port}: {error.__cause__ or error}"
    sys.exit(failure)


async def _until_abandoned(scheduler: Any, files: Files, linger: float) -> None:
    """Work goes on while a crashed loop is started again. A scheduler that serves nobody does not stay behind."""
    wanted_at = time.monotonic()
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        if holder_of(files.owner) is not None or (linger and scheduler.workers and scheduler.tasks):
            wanted_at = time.monotonic()
        elif not scheduler.workers or time.monotonic() - wanted_at > linger:
            return


async def _main(spec: dict[str, Any]) -> None:
    files = Files(Path(spec["folder"]))
    dask.config.update(dask.config.config, dask.config.deserialize(spec["dask_config"]))
    scheduler = await _start(spec)
    draft = files.scheduler.with_suffix(".tmp")
    identity = {"type": "Scheduler", "address": scheduler.address, "services": scheduler.identity()["services"]}
    draft.write_text(json.dumps(identity), encoding="utf-8")
    draft.replace(files.scheduler)
    abandoned = asyncio.ensure_future(_until_abandoned(scheduler, files, spec["linger"]))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, abandoned.cancel)
    await asyncio.wait([abandoned, asyncio.ensure_future(scheduler.finished())], return_when=asyncio.FIRST_COMPLETED)
    files.scheduler.unlink(missing_ok=True)
    await asyncio.wait([asyncio.ensure_future(scheduler.close())], timeout=3)
    # Closing waits for every client and worker to hang up, and one that is frozen never does.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_main(json.load(sys.stdin)))
