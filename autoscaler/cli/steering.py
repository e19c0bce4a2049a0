"""`pause`, `resume` and `drain`: a person steps in."""

from typing import Annotated
from urllib.parse import quote

import typer

from autoscaler.cli.terminal import printable
from autoscaler.client.connection import NotFound, connect
from autoscaler.model.errors import BadInput


def pause() -> None:
    """Launch nothing and let nothing go, until resume."""
    connect().call("POST", "/v1/pause")
    print("paused: nothing is launched or let go until `autoscaler resume`, and running nodes go on costing money")


def resume() -> None:
    """End a pause."""
    connect().call("POST", "/v1/resume")
    print("resumed")


def drain(
    node: Annotated[str, typer.Argument(metavar="NODE", help="Its id, as status prints it.")],
    undo: Annotated[bool, typer.Option("--undo", help="Call the drain off.")] = False,
) -> None:
    """Close a node to new work, and terminate it once idle."""
    try:
        found = connect().call("DELETE" if undo else "POST", f"/v1/nodes/{quote(printable(node), safe='')}/drain")
    except NotFound as error:
        raise BadInput(str(error)) from None
    print(printable(found["message"]))
