"""The table that `types` prints: a config's types, with the sizes that its loop has measured."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from autoscaler.api.catalogue import describe_type
from autoscaler.cli.terminal import complain, styled, table
from autoscaler.client.discovery import running_loops
from autoscaler.control.ledger import Ledger, LedgerError
from autoscaler.control.state.sizes import read_measured
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Market, PriceSource
from autoscaler.model.values import format_price
from autoscaler.service.offline import resolve_types
from autoscaler.service.plugins import read_config
from autoscaler.service.state_folder import StateFolder

Json = dict[str, Any]


def described_types(path: Path, online: bool, state_dir: Path | None) -> list[Json]:
    config = read_config(path)
    resolved, name = resolve_types(config, online), config.settings.cluster_name
    for warning in (*config.warnings, *resolved.warnings):
        complain("warning", warning)
    running = (Path(loop.state_dir) for loop in running_loops() if loop.cluster_name == name and not loop.dry_run)
    folder = StateFolder(name, state_dir or next(running, None))
    return [describe_type(kind) for kind in _as_measured(resolved.types, folder.ledger)]


def _as_measured(types: Sequence[InstanceType], ledger_path: Path) -> Sequence[InstanceType]:
    try:
        with closing(Ledger.copy_of(ledger_path)) as ledger:
            measured = read_measured(ledger)
    except LedgerError as error:
        complain("warning", f"measured sizes are left out: {error}")
        return types
    return [measured[kind.name].applied(kind) if kind.name in measured else kind for kind in types]


def catalogue_text(types: Sequence[Json]) -> Iterator[RenderableType]:
    headers = ["TYPE", "RESOURCES", "SIZE FROM", "PRICE", "PRICE FROM", "MIN", "MAX", "NOTES"]
    has_several = len({kind["provider"] for kind in types}) > 1
    rows = [_row(kind, has_several) for kind in types]
    columns = len(headers) - (not any(row[-1] for row in rows))
    yield table(headers[:columns], (row[:columns] for row in rows), right=("PRICE", "MIN", "MAX"))
    if any(kind["price_source"] == PriceSource.ESTIMATE for kind in types):
        yield styled("~ is an estimate from the type's size; set its price, or a price_file", "yellow")
    if not all(kind["resources"] for kind in types):
        yield styled("for an unknown size, set the type's resources; on aws, --online looks it up", "yellow")


def _row(kind: Json, names_provider: bool) -> Sequence[object]:
    by_source: dict[str, list[str]] = {}
    for name, source in kind["resource_sources"].items():
        by_source.setdefault(source, []).append(name)
    sources = [
        f"{source} ({', '.join(names)})" if len(by_source) > 1 else source for source, names in by_source.items()
    ]
    is_estimate = kind["price_source"] == PriceSource.ESTIMATE
    price = "unknown" if is_estimate and not kind["resources"] else "~" * is_estimate + format_price(kind["price"])
    notes = [
        f"on {kind['provider']}" * names_provider,
        f"{kind['prepaid']} prepaid" * bool(kind["prepaid"]),
        # A loop of an earlier release does not send this.
        kind.get("entry") and f"total_max_workers of {kind['total_max_workers']} for {kind['entry']}",
        " or ".join(dict.fromkeys(each["market"] for each in kind["offerings"])),
        "dedicated" * kind["dedicated"],
        *(f"{key}={value}" for key, value in kind["labels"].items()),
        kind["unavailable"],
    ]
    return (
        kind["name"],
        str(Resources.of(kind["resources"]))[1:-1] or "unknown",
        ", ".join(sources) or "-",
        styled(price, "yellow" if is_estimate else ""),
        kind["price_source"],
        kind["min_workers"],
        "-" if kind["max_workers"] is None else kind["max_workers"],
        ", ".join(note for note in notes if note and note != Market.ON_DEMAND),
    )
