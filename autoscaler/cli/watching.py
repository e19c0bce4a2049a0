"""`status`, `events`, `explain` and `dashboard`: they read the running loop, and change nothing."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autoscaler.cli.options import AsJson
from autoscaler.cli.terminal import complain, console, local_time, printable, show, styled, table
from autoscaler.client.connection import LoopNotRunning, NotFound, connect
from autoscaler.model.errors import AutoscalerError, BadInput

if TYPE_CHECKING:
    from rich.console import RenderableType

_LOOK_EVERY = 2.0
_MOST_EVENTS = 20_000


def status(
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh every 2 seconds until Ctrl-C.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="Show every row of each table, not only the first 20.")
    ] = False,
) -> None:
    """Show problems, nodes, cost, requests and waiting demand.

    With --watch and --json, it prints one JSON object a line.
    """
    first = connect().call("GET", "/v1/status")
    with contextlib.suppress(KeyboardInterrupt):
        states = _statuses(first) if watch else iter([first])
        if watch and not as_json and sys.stdout.isatty():
            _redraw(states, everything)
            return
        for state in states:
            if isinstance(state, AutoscalerError):
                complain("warning", str(state))
            elif as_json:
                print(json.dumps(state), flush=True)
            else:
                show(*_status_parts(state, everything), *([""] if watch else []))


def _statuses(first: Any) -> Iterator[Any]:
    """A watch outlasts a restart of the loop: meanwhile it yields the errors."""
    yield first
    while True:
        time.sleep(_LOOK_EVERY)
        try:
            yield connect().call("GET", "/v1/status")
        except AutoscalerError as error:
            yield error


def _status_parts(state: Any, everything: bool) -> list["RenderableType"]:
    from autoscaler.cli.status_text import status_text

    return list(status_text(state, everything))


def _redraw(states: Iterator[Any], everything: bool) -> None:
    from rich.console import Group
    from rich.live import Live

    with Live(console=console(), screen=True, auto_refresh=False) as live:
        for state in states:
            is_error = isinstance(state, AutoscalerError)
            live.update(
                styled(state, "bold red") if is_error else Group(*_status_parts(state, everything)), refresh=True
            )


def events(
    subject: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Show only the events about this node, type or request.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=_MOST_EVENTS, metavar="N", help="Show the newest N events.")
    ] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the history of decisions, oldest first.

    With --follow and --json, it prints one JSON object a line.
    """
    subject = subject and printable(subject)
    found = connect().call("GET", "/v1/events", query={"limit": limit, "subject": subject})
    if as_json and not follow:
        print(json.dumps(found))
        return
    if not found and not follow:
        complain("note", "there are no events" + (f" about {subject}" if subject else " yet"))
    with contextlib.suppress(KeyboardInterrupt):
        for event in _followed(found, subject) if follow else found:
            print(json.dumps(event) if as_json else _event_line(event), flush=True)


def _followed(found: list[Any], subject: str | None) -> Iterator[Any]:
    last_id, is_reachable = 0, True
    while True:
        yield from found
        last_id = found[-1]["id"] if found else last_id
        time.sleep(_LOOK_EVERY / 2)
        try:
            query = {"limit": _MOST_EVENTS, "after": last_id, "subject": subject}
            found, is_reachable = connect().call("GET", "/v1/events", query=query), True
        except LoopNotRunning as error:
            if is_reachable:
                complain("warning", str(error))
            found, is_reachable = [], False


def _event_line(event: Any) -> str:
    return printable(f"{local_time(event['at'])}  {'warning: ' * event['warning']}{event['message']}")


def explain(
    name: Annotated[
        list[str], typer.Argument(metavar="NAME", help="A request, node, type or gang, or a shape such as CPU=4,GPU=1.")
    ],
    as_json: AsJson = False,
) -> None:
    """Explain why work waits, or why a node is up or has gone.

    Exits with status 2 if nothing has that name.
    """
    try:
        answers = connect().call("GET", "/v1/explain", query={"name": printable(" ".join(name))})
    except NotFound as error:
        raise BadInput(str(error)) from None
    if as_json:
        print(json.dumps(answers))
    else:
        show(*[part for answer in answers for part in ("", *_explanation_parts(answer))][1:])


def _explanation_parts(answer: Any) -> Iterator["RenderableType"]:
    yield styled(f"{answer['kind']} {answer['name']}", "bold")
    yield styled(answer["summary"])
    if answer["facts"]:
        yield from ("", table(("", ""), [(styled(fact["label"], "dim"), fact["text"]) for fact in answer["facts"]]))
    if answer["events"]:
        yield ""
        yield from (styled(_event_line(event)) for event in answer["events"])


def dashboard(
    logs: Annotated[
        bool, typer.Option("--logs", help="Print a link that also shows nodes' logs, which may hold secrets.")
    ] = False,
) -> None:
    """Print a read-only link to the dashboard."""
    from autoscaler.api.access import Viewer

    connection = connect()
    # Only the loop's own token may read this, and a link made from any other would not open.
    connection.call("GET", "/v1/requests")
    print(Viewer(connection.token, reads_logs=logs).link(connection.address))
