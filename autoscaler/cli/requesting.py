"""The `request` command."""

import shlex
from typing import Annotated

import typer

from autoscaler.cli.terminal import complain
from autoscaler.client.connection import connect
from autoscaler.client.request import InfeasibleRequest, ResourceRequest, parse_bundles
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import DEFAULT_REQUEST, Shape, counted, describe_bundles
from autoscaler.model.errors import AutoscalerError, BadInput, shown
from autoscaler.model.labels import Selector
from autoscaler.model.values import parse_count, parse_duration

_MOST_NAMED = 5


def request(
    cpus: Annotated[int | None, typer.Option(min=0, metavar="N", help="Ask for N bundles of one CPU.")] = None,
    bundle: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N,...", help="Ask for resources on one node, such as CPU=4,GPU=1. May be repeated."),
    ] = None,
    count: Annotated[
        list[int] | None,
        typer.Option(
            min=1, metavar="N", help="How many of each bundle. Give it once, or once for each --bundle. [default: 1]"
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="A label that the bundles' nodes must have, such as team=ml. May be repeated."
        ),
    ] = None,
    name: Annotated[
        str, typer.Option(metavar="NAME", help="The request's name. It replaces an earlier request of that name.")
    ] = DEFAULT_REQUEST,
    ttl: Annotated[
        str | None, typer.Option(metavar="TIME", help="The request expires after this time, such as 10m.")
    ] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="At a limit, higher priorities are served first.")] = 0,
    movable: Annotated[
        bool, typer.Option("--movable", help="With no engine, let spot nodes replace the request's on-demand nodes.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until ready nodes cover the request.")] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Make --wait fail after this time. The request still stands.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Clear the request.")] = False,
) -> None:
    """Ask the running loop for capacity, or clear a request.

    Running tasks count toward a request. It stands until you clear or replace it, or its --ttl passes.
    """
    written, counts = bundle or [], count or [1]
    if clear == (cpus is not None or bool(written)):
        raise BadInput("expected either --cpus or --bundle, or else --clear")
    if (count or label) and not written:
        raise BadInput("--count and --label go with --bundle")
    if len(counts) not in (1, len(written)):
        raise BadInput(f"expected one --count, or one for each of the {len(written)} bundles, got {len(counts)}")
    selector = Selector.parse(_pairs("--label", label or []))
    shapes = [Shape(_resources(text), selector) for text in written]
    numbers = map(parse_count, counts * len(shapes) if len(counts) == 1 else counts)
    bundles = counted([*parse_bundles(cpus, None, None), *zip(shapes, numbers, strict=True)])
    limit = None if timeout is None else parse_duration(timeout)
    standing = [] if bundles else _standing_requests()
    handle = ResourceRequest(bundles, name, ttl, priority, movable)
    if standing and handle.name not in standing:
        # After a mistyped or forgotten --name, the request that was meant goes on costing money.
        others = ", ".join(standing[:_MOST_NAMED]) + " and others" * (len(standing) > _MOST_NAMED)
        complain("warning", f"there was no request named {handle.name}; still standing: {others}")
        return
    print(
        f"request {handle.name} " + (f"asks for {describe_bundles(bundles)}" if bundles else "is cleared"), flush=True
    )
    if wait and bundles:
        try:
            handle.wait(limit)
        except (InfeasibleRequest, TimeoutError) as error:
            clearing = shlex.join(("autoscaler", "request", "--clear", "--name", handle.name))
            raise AutoscalerError(
                f"{error}. The request still stands, and may launch nodes; to clear it: {clearing}"
            ) from None
        print(f"request {handle.name} is met")


def _standing_requests() -> list[str]:
    return sorted(each["name"] for each in connect(finds_dry_run=False).call("GET", "/v1/requests"))


def _resources(text: str) -> Resources:
    try:
        return Resources.parse(_pairs("--bundle", text.split(",")))
    except BadInput as error:
        raise (BadInput(f"--bundle {error.at[0]}: {error}") if error.at else error) from None


def _pairs(option: str, parts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for part in parts:
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not key:
            raise BadInput(f"{option}: expected NAME=VALUE, got {shown(part)}")
        if key in pairs:
            raise BadInput(f"{option}: {key} is given twice")
        pairs[key] = value
    return pairs
