"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The cluster's config file.", show_default=False)]
StateDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The folder for the ledger, token and logs. [default: ~/.local/state/autoscaler/CLUSTER_NAME]",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]
Online = Annotated[bool, typer.Option("--online", help="Ask the provider for sizes and prices.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
