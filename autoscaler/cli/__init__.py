"""The `autoscaler` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys

import typer

from autoscaler.cli import configs, lifecycle, planning, requesting, watching
from autoscaler.model.errors import AutoscalerError, BadInput, describe_error

app = typer.Typer(
    help="Buys the cheapest mix of instance types that holds your cluster's work, and lets it go when idle.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (lifecycle.run, requesting.request, watching.status, planning.plan, configs.validate, lifecycle.down):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="autoscaler")
    except Exception as error:
        if os.environ.get("AUTOSCALER_TRACEBACK"):
            raise
        is_expected = isinstance(error, AutoscalerError | OSError)
        hint = "" if is_expected else " (AUTOSCALER_TRACEBACK=1 shows where)"
        print(f"error: {error if is_expected else describe_error(error)}{hint}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
