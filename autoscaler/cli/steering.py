"""The `pause`, `resume`, `drain` and `protect` commands."""

from typing import Annotated
from urllib.parse import quote

import typer

from autoscaler.cli.terminal import printable
from autoscaler.client.connection import NotFound, connect
from autoscaler.model.errors import BadInput

Node = Annotated[str, typer.Argument(metavar="NODE", help="The node's id, as `status` prints it.")]


def pause() -> None:
    """Stop launching and terminating nodes, until `resume`.

    Running nodes keep costing money. Broken instances, drains under way and drains that you order are still terminated.
    A pause survives a restart of the loop.
    """
    connect().call("POST", "/v1/pause")
    print("paused: nothing is launched or terminated until `autoscaler resume`, and running nodes keep costing money")


def resume() -> None:
    """Let a paused loop launch and terminate nodes again."""
    connect().call("POST", "/v1/resume")
    print("resumed")


def drain(node: Node, undo: Annotated[bool, typer.Option("--undo", help="Cancel the drain.")] = False) -> None:
    """Terminate a node once its work is done.

    Meanwhile the node takes no new work, if the engine can arrange that safely. It is replaced if it is still needed.
    With no engine it is terminated at once.
    """
    _order(node, "drain", undo)


def protect(node: Node, undo: Annotated[bool, typer.Option("--undo", help="End the protection.")] = False) -> None:
    """Keep a node up, even when it is idle.

    `drain`, `down`, `max_blind_time` and the provider can still terminate it.
    """
    _order(node, "protect", undo)


def _order(node: str, action: str, undo: bool) -> None:
    try:
        found = connect().call("DELETE" if undo else "POST", f"/v1/nodes/{quote(printable(node), safe='')}/{action}")
    except NotFound as error:
        raise BadInput(str(error)) from None
    print(printable(found["message"]))
