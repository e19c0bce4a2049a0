"""`request`."""

import shlex
from typing import Annotated

import typer

from autoscaler.client.request import InfeasibleRequest, ResourceRequest, parse_bundles
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import DEFAULT_REQUEST, Shape, counted, describe_bundles
from autoscaler.model.errors import AutoscalerError, BadInput, shown
from autoscaler.model.labels import Selector
from autoscaler.model.values import parse_count, parse_duration


def request(
    cpus: Annotated[int | None, typer.Option(min=0, metavar="N", help="That many bundles of one CPU.")] = None,
    bundle: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N,...", help="Such as CPU=4,GPU=1. May be repeated.")
    ] = None,
    count: Annotated[
        list[int] | None, typer.Option(min=1, metavar="N", help="How many: one for all bundles, or for each.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A selector for the bundles, such as team=ml.")
    ] = None,
    name: Annotated[str, typer.Option(metavar="NAME", help="It replaces the request of this name.")] = DEFAULT_REQUEST,
    ttl: Annotated[str | None, typer.Option(metavar="TIME", help="It lapses after this long, such as 10m.")] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="Under a limit, the higher is served first.")] = 0,
    movable: Annotated[bool, typer.Option("--movable", help="Its nodes may be replaced by spot.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return once ready nodes cover it.")] = False,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="The longest that --wait waits.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Clear the request.")] = False,
) -> None:
    """Ask the running loop for capacity."""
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
    handle = ResourceRequest(bundles, name, ttl, priority, movable)
    print(
        f"request {handle.name} " + (f"asks for {describe_bundles(bundles)}" if bundles else "is cleared"), flush=True
    )
    if wait and bundles:
        try:
            handle.wait(limit)
        except (InfeasibleRequest, TimeoutError) as error:
            clearing = shlex.join(("autoscaler", "request", "--clear", "--name", handle.name))
            raise AutoscalerError(f"{error}. It still stands, and buys what it can; to end it: {clearing}") from None
        print(f"request {handle.name} is met")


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
