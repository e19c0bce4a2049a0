"""The `luigid`, `luigi-worker` and `luigi-submit` commands."""

import os
import socket
import sys
from importlib import import_module
from typing import Annotated

import typer

from autoscaler.cli.terminal import complain
from autoscaler.model.errors import BadInput, describe_error, shown

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
_SCHEDULER_PATIENCE = 60


def luigid(
    context: typer.Context,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port of the API and the web page.")
    ] = 8082,
) -> None:
    """Run Luigi's scheduler, with per-worker resources.

    Luigi's own options work as usual: --address, --state-path, --background, --pidfile, --logdir, --unix-socket.
    """
    _require_luigi()
    from autoscaler.engines.luigi.scheduler import serve

    serve(["--port", str(port), *context.args])


def luigi_worker(
    context: typer.Context,
    resources: Annotated[
        list[str],
        typer.Option(metavar="NAME=N,...", help="The pool, in the units that the tasks use, such as cpu=8,memory=32."),
    ],
    module: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A module with tasks, also looked for in the current folder. May be repeated."
        ),
    ] = None,
    address: Annotated[
        str, typer.Option(metavar="URL", help="The URL of `autoscaler luigid`.")
    ] = "http://127.0.0.1:8082",
    name: Annotated[str | None, typer.Option(metavar="ID", help="The worker's id. [default: HOST-PID]")] = None,
    processes: Annotated[
        int | None,
        typer.Option(
            "--processes",
            "--workers",
            min=1,
            metavar="N",
            help="The most tasks at once. Raise it for tasks that take fractions of a unit. "
            "[default: one for each unit of the pool, up to 1,024]",
        ),
    ] = None,
) -> None:
    """Run a Luigi assistant with its own pool of resources.

    Other options go to Luigi, such as --worker-timeout. On SIGUSR1 the assistant finishes its tasks and exits.
    """
    _require_luigi()
    from autoscaler.engines.luigi import assistant, rpc

    pool, address = _pool(resources), rpc.parse_address(address)
    sys.path.append(os.getcwd())
    for each in module or ():
        try:
            import_module(each)
        except Exception as error:
            raise BadInput(f"--module {each} cannot be imported: {describe_error(error)}") from error
    name = name or f"{socket.gethostname()}-{os.getpid()}"
    _await_scheduler(address)
    assistant.assist(address, name, pool, processes or 0, context.args)


def _await_scheduler(address: str) -> None:
    """It may have been started at the same time. A stock luigid is refused, as it would ignore the worker's pool."""
    import tenacity

    from autoscaler.engines.luigi import rpc

    def warn(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            complain("warning", f"{state.outcome.exception()} Trying for {_SCHEDULER_PATIENCE}s.")

    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(rpc.NoAnswer),
        stop=tenacity.stop_after_delay(_SCHEDULER_PATIENCE),
        wait=tenacity.wait_fixed(0.5),
        before_sleep=warn,
        reraise=True,
    )(rpc.call, address, "pool_survey")


def luigi_submit(context: typer.Context) -> None:
    """Submit Luigi tasks, and wait for the result.

    It takes the arguments of `luigi`, runs no task itself, and ends with Luigi's summary and exit status. Ctrl-C
    withdraws the tasks that have not started.
    """
    if context.args in ([], ["-h"], ["--help"]):
        print(context.get_help())
        raise typer.Exit(0 if context.args else 2)
    _require_luigi()
    from autoscaler.engines.luigi.submitter import submit

    sys.path.append(os.getcwd())
    submit(context.args)


def _pool(options: list[str]) -> dict[str, float]:
    from autoscaler.model.amounts import canonical_name, parse_amount, plain_amount
    from autoscaler.model.values import parse_name

    pool: dict[str, float] = {}
    for part in ",".join(options).split(","):
        written, equals, amount = part.partition("=")
        try:
            if not equals:
                raise BadInput("expected NAME=AMOUNT, such as cpu=8")
            name = canonical_name(parse_name(written))
            if name in pool:
                raise BadInput(f"{name} is given twice")
            # As a nameless amount, since a bare `memory=32` is in whatever unit the tasks count in.
            pool[name] = plain_amount(parse_amount("", amount))
        except BadInput as error:
            raise BadInput(f"--resources {shown(part)}: {error}") from None
    return pool


def _require_luigi() -> None:
    from autoscaler.engines.luigi.versions import import_luigi

    for warning in import_luigi():
        complain("warning", warning)
