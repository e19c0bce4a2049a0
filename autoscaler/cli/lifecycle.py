"""`run` and `down`."""

import logging
import signal
import sys
from typing import Annotated

import typer

from autoscaler.cli.options import ConfigPath, StateDir
from autoscaler.model.errors import AutoscalerError, BadInput


def run(
    config: ConfigPath,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The API's port.")] = None,
    state_dir: StateDir = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what it would do, and change nothing.")] = False,
    adopt: Annotated[bool, typer.Option("--adopt", help="Take over the instances of a lost state folder.")] = False,
) -> None:
    """Run the loop, the API and the dashboard."""
    from autoscaler.service.runtime import Service, config_reader

    _log_to_stderr()
    service = Service(config_reader(config), state_dir, port, adopt=adopt, dry_run=dry_run)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is ignored, and stays so.
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: service.stop())
    with service:
        print(f"API at {service.connection.address}, state in {service.folder.path}", flush=True)
        service.run()


def down(
    config: ConfigPath,
    state_dir: StateDir = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Stop the loop, clear its requests, and terminate every instance of the cluster, busy or not."""
    from autoscaler.service.plugins import read_config
    from autoscaler.service.shutdown import Shutdown

    _log_to_stderr()
    loaded = read_config(config)
    shutdown, name = Shutdown(loaded, state_dir), loaded.settings.cluster_name
    count = len(shutdown.instance_ids())
    if not yes:
        try:
            answer = input(f"Stop cluster {name} and terminate its {count} instances, busy or not? [y/N] ")
        except EOFError:
            raise BadInput("there is nobody to ask, so nothing was done; pass --yes") from None
        if answer.strip().lower() not in ("y", "yes"):
            raise AutoscalerError("nothing was done")
    shutdown.carry_out()
    print(f"cluster {name} is down; {count} instances were terminated")


def _log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("autoscaler")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
