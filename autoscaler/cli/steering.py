"""`pause`, `resume`, `drain` and `protect`: a person steps in."""

from typing import Annotated
from urllib.parse import quote

import typer

from autoscaler.cli.terminal import printable
from autoscaler.client.connection import NotFound, connect
from autoscaler.model.errors import BadInput

Node = Annotated[str, typer.Argument(metavar="NODE", help="Its id, as status prints it.")]


def pause() -> None:
    """Launch nothing and let nothing go, until resume."""
    connect().call("POST", "/v1/pause")
    print("paused: nothing is launched or let go until `autoscaler resume`, and running nodes go on costing money")


def resume() -> None:
    """End a pause."""
    connect().call("POST", "/v1/resume")
    print("resumed")


def drain(node: Node, undo: Annotated[bool, typer.Option("--undo", help="Call the drain off.")] = False) -> None:
    """Close a node to new work, and terminate it once idle."""
    _order(node, "drain", undo)


def protect(node: Node, undo: Annotated[bool, typer.Option("--undo", help="End the protection.")] = False) -> None:
    """Keep a node up, idle or not."""
    _order(node, "protect", undo)


def _order(node: str, action: str, undo: bool) -> None:
    try:
        found = connect().call("DELETE" if undo else "POST", f"/v1/nodes/{quote(printable(node), safe='')}/{action}")
    except NotFound as error:
        raise BadInput(str(error)) from None
    print(printable(found["message"]))
