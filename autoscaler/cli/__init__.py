"""The `autoscaler` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import os
import sys
from typing import Annotated

import typer

from autoscaler.cli import (
    advising,
    configs,
    head,
    lifecycle,
    luigi,
    nodes,
    planning,
    requesting,
    simulating,
    steering,
    watching,
)
from autoscaler.cli.terminal import complain
from autoscaler.model.errors import AutoscalerError, BadInput, describe_error

app = typer.Typer(
    help="Launches the cheapest mix of instance types that holds your cluster's work, and terminates idle nodes.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    lifecycle.demo,
    configs.init,
    configs.validate,
    configs.types,
    planning.plan,
    simulating.simulate,
    advising.advise,
    nodes.trial,
    lifecycle.run,
    head.up,
    head.exec_,
    head.attach,
    requesting.request,
    watching.status,
    watching.explain,
    watching.events,
    nodes.logs,
    watching.dashboard,
    steering.pause,
    steering.resume,
    steering.drain,
    steering.protect,
    lifecycle.down,
    configs.schema,
):
    if command is head.exec_:
        app.command("exec", context_settings=head.EXEC_SETTINGS)(command)
    else:
        app.command()(command)
for wrapper in (luigi.luigid, luigi.luigi_worker):
    app.command(context_settings=luigi.PASS_THROUGH)(wrapper)
# With a task, --help is Luigi's, and lists that task's parameters.
app.command(context_settings=luigi.PASS_THROUGH, add_help_option=False)(luigi.luigi_submit)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"autoscaler {version('hetero-autoscaler')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may hold letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="autoscaler")
    except Exception as error:
        if os.environ.get("AUTOSCALER_TRACEBACK"):
            raise
        is_expected = isinstance(error, AutoscalerError | OSError)
        complain(
            "error", str(error) if is_expected else f"{describe_error(error)} (AUTOSCALER_TRACEBACK=1 shows where)"
        )
        sys.exit(2 if isinstance(error, BadInput) else 1)
