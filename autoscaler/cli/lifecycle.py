"""The `run`, `demo` and `down` commands."""

import signal
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.log_setup import LogFormat, log_to_stderr
from autoscaler.cli.options import ConfigPath, StateDir, Yes
from autoscaler.cli.steps import Steps, confirm
from autoscaler.cli.terminal import complain, printable
from autoscaler.model.errors import AutoscalerError, BadInput, describe_error
from autoscaler.model.values import plural

if TYPE_CHECKING:
    from autoscaler.service.runtime import Service


def run(
    config: ConfigPath,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="The API's port, in place of the config's api.port."),
    ] = None,
    state_dir: StateDir = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what it would do, and change nothing.")] = False,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Take over the cluster's instances after its state folder was lost.")
    ] = False,
    record: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Append the demand to this file, for `simulate` to replay."),
    ] = None,
    log_format: Annotated[
        LogFormat, typer.Option(metavar="FORMAT", help="`text`, or `json` for one object on each line of the log.")
    ] = LogFormat.TEXT,
) -> None:
    """Run the loop, the API and the dashboard.

    Stopping the loop leaves cloud nodes and batch jobs running, and the next start carries on with them. To terminate
    them, use `down`.
    """
    from autoscaler.service.runtime import Service, config_reader, resumed_reader

    log, is_json = log_to_stderr(log_format), log_format is LogFormat.JSON
    try:
        steps, read = Steps(), config_reader(config) if dry_run else resumed_reader(config, state_dir)
        progress = (lambda *_: None) if is_json else steps.progress
        service = Service(read, state_dir, port, adopt=adopt, dry_run=dry_run, record=record, progress=progress)
        _stop_on_signals(service)
        with steps, service:
            for line in _greeting(service):
                if is_json:
                    log.info("%s", line)
                else:
                    print(printable(line), flush=True)
            service.run()
    except Exception as error:
        if not is_json:
            raise
        log.error("%s", describe_error(error), exc_info=not isinstance(error, AutoscalerError))
        raise typer.Exit(2 if isinstance(error, BadInput) else 1) from None


def _stop_on_signals(service: "Service") -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is ignored, and stays so.
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: service.stop())


def _greeting(service: "Service") -> list[str]:
    from autoscaler.api.access import Viewer
    from autoscaler.api.status import engine_details

    connection, loop = service.connection, service.loop
    state = "a dry run that changes nothing" if loop.dry_run else f"state in {service.folder.path}"
    details = (f"{key} {value}" for key, value in engine_details(loop).items())
    return [
        ", ".join((f"API at {connection.address}", state, *details)),
        f"Dashboard (read-only): {Viewer(connection.token).link(connection.address)}",
    ]


def demo() -> None:
    """Scale a Dask cluster on this machine up and back to zero.

    It needs the `dask` extra, and no cloud account.
    """
    if find_spec("distributed") is None:
        raise BadInput("the demo needs Dask: install hetero-autoscaler with its extra [dask]")
    from autoscaler.dask.demo import main

    main()


def down(
    config: ConfigPath,
    state_dir: StateDir = None,
    yes: Yes = False,
    everything: Annotated[bool, typer.Option("--all", help="Also remove what `up` made in the account.")] = False,
) -> None:
    """Stop the loop and terminate the cluster's instances.

    Busy instances and the head are terminated too. The cluster's requests are cleared, and a pause is ended.
    """
    from autoscaler.service.plugins import read_for_ending
    from autoscaler.service.shutdown import Shutdown

    log_to_stderr()
    loaded = read_for_ending(config)
    shutdown, name = Shutdown(loaded, state_dir), loaded.settings.cluster_name
    cluster, count = shutdown.cluster, len(shutdown.instance_ids())
    has_head = bool(shutdown.head_ids())

    def counted(number: int) -> str:
        return f"the head and {plural(number, 'worker')}" if has_head else plural(number, "instance")

    if everything and cluster and cluster.is_this_machine:
        raise BadInput("the head has no permission to remove what `up` made; run this where you ran `up`")
    if not yes:
        for step in cluster.removal() if everything and cluster else ():
            print(f"will {printable(step.description)}")
        ending = f"{'its ' * (not has_head)}{counted(count)}" if count or has_head else "any instance that it launches"
        confirm(f"Stop cluster {name} and terminate {ending}, busy or not?")
    count = max(count, len(shutdown.carry_out()))
    with Steps() as steps:
        for step in cluster.removal() if everything and cluster else ():
            steps.begin(step.description)
            step.run()
            steps.end()
    print(f"cluster {name} is down; terminated {counted(count)}{shutdown.where}")
    if cluster and cluster.is_this_machine:
        complain("warning", "this head still runs; from another machine, `autoscaler down` ends it and `up` resumes it")
