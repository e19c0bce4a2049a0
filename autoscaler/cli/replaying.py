"""The options that `simulate` and `advise` share, and the reading of the files that they name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from autoscaler.cli.terminal import complain
from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.model.values import format_duration, parse_count, parse_duration, parse_positive_duration, plural

if TYPE_CHECKING:
    from autoscaler.model.catalogue import InstanceType
    from autoscaler.sim.cloud import Conditions, StockLimit
    from autoscaler.sim.formats.columns import Mapped
    from autoscaler.sim.stock import SpotStock
    from autoscaler.sim.workload import Workload

T = TypeVar("T")

Column = Annotated[
    list[str] | None,
    typer.Option(metavar="MEANING=COLUMN[:UNIT]", help="What a column holds, as in memory=rss:MiB. May be repeated."),
]
Split = Annotated[bool, typer.Option("--split", help="Run a job that no type holds as a gang on several nodes.")]
Boot = Annotated[str, typer.Option(metavar="TIME", help="From a launch until the node takes work.")]
PlacementRule = Annotated[
    str, typer.Option(metavar="RULE", help="How the engine picks a node: first, tight or spread.")
]
Stock = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPE[/MARKET]=N", help="The most instances that the cloud has at once. May be repeated."),
]
StockFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Spot stock over time: CSV with at_s, type, zone and spot_stock.")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Hold the minimums at least this long.")]
SpotLife = Annotated[str | None, typer.Option(metavar="TIME", help="The mean time until a spot node is taken back.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Chooses when spot nodes are taken back.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with charts.")]


@dataclass
class ReplayOptions:
    """As they are written. Those that need no file are checked at once."""

    column: list[str] | None
    split: bool
    boot: str
    placement: str
    stock: list[str] | None
    stock_file: Path | None
    until: str | None
    spot_life: str | None
    seed: int
    tries_spot: bool = False  # types may be put on spot that are not on it now

    def __post_init__(self) -> None:
        from autoscaler.sim.placement import Placement

        if self.placement.lower() not in list(Placement):
            raise BadInput(f"--placement: expected first, tight or spread, got {shown(self.placement)}")
        self.rule: Placement = Placement(self.placement.lower())
        self._boot_s = option("--boot", parse_duration, self.boot)
        life, until = self.spot_life, self.until
        self._life_s = None if life is None else option("--spot-life", parse_positive_duration, life)
        self._until_s = 0.0 if until is None else option("--until", parse_positive_duration, until)

    def read(self, trace: Path, types: Sequence["InstanceType"]) -> tuple["Workload", "Conditions"]:
        from autoscaler.sim.cloud import Conditions
        from autoscaler.sim.formats.columns import parse_mapping

        limits = tuple(_stock_limit(written, [kind.name for kind in types]) for written in self.stock or ())
        mapped = [option("--column", parse_mapping, written) for written in self.column or ()]
        workload, stock = _read_work(trace, mapped, self.stock_file, types)
        if self.stock_file:
            _check_stock(self.stock_file, stock, types, self.tries_spot)
        return workload, Conditions(self._boot_s, limits, self._life_s, self.seed, stock, self._until_s, self.split)

    @property
    def setting(self) -> str:
        parts = [f"boot {format_duration(self._boot_s)}", f"placement {self.rule}", f"seed {self.seed}"]
        parts += [f"stock {written}" for written in self.stock or ()]
        parts += [f"spot stock from {self.stock_file.name}"] if self.stock_file else []
        parts += [f"a mean spot life of {format_duration(self._life_s)}"] if self._life_s else []
        return f"Simulated with {', '.join(parts)}."


def option(flag: str, parse: Callable[[str], T], written: str) -> T:
    try:
        return parse(written)
    except BadInput as error:
        raise BadInput(f"{flag}: {error}") from None


def warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        complain("warning", warning)


def check_report_path(report: Path, inputs: Sequence[Path]) -> None:
    if report.is_dir() or not report.parent.is_dir():
        raise BadInput(f"--report: {report} is not a file in a folder that exists")
    if report.exists() and any(path.exists() and report.samefile(path) for path in inputs):
        raise BadInput(f"--report: {report} is one of the inputs; choose another file")
    if report.is_file():
        with report.open("rb") as file:
            start = file.read(100).strip().lower()
        if start and not start.startswith(b"<!doctype html"):
            raise BadInput(f"--report: {report} is there already, and is not an HTML page; name the page to write")


def _read_work(
    trace: Path, mapped: Sequence["Mapped"], stock_file: Path | None, types: Sequence["InstanceType"]
) -> tuple["Workload", "SpotStock"]:
    from autoscaler.sim.stock import SpotStock, on_one_clock, read_stock
    from autoscaler.sim.trace import read_trace

    workload = read_trace(trace, {name for kind in types for name in kind.resources}, mapped)
    for note in workload.notes:
        complain("note", note)
    warn(workload.warnings)
    if not stock_file:
        return workload, SpotStock()
    return on_one_clock(workload, read_stock(stock_file))


def _stock_limit(written: str, type_names: Sequence[str]) -> "StockLimit":
    from autoscaler.model.catalogue import Market
    from autoscaler.sim.cloud import StockLimit

    name, equals, count = written.rpartition("=")
    if not equals:
        raise BadInput(f"--stock: expected TYPE=N, TYPE/spot=N or TYPE/on-demand=N, got {shown(written)}")
    market = next((each for each in Market if name.endswith(f"/{each}") and name not in type_names), None)
    name = name.removesuffix(f"/{market}") if market else name
    if name not in type_names:
        raise BadInput(f"--stock: no config has the type {shown(name)}{did_you_mean(name, type_names)}")
    return StockLimit(name, option("--stock", parse_count, count), market)


def _check_stock(path: Path, stock: "SpotStock", types: Sequence["InstanceType"], tries_spot: bool) -> None:
    from autoscaler.model.catalogue import Market

    covered = stock.names_for(types)
    if not covered:
        name = stock.changes[0].type_name
        hint = did_you_mean(name, [kind.name for kind in types])
        raise BadInput(f"{path}: no config has any of its types, such as {shown(name)}{hint}")
    on_spot = {kind.name for kind in types if Market.SPOT in kind.markets}
    if not (on_spot & covered.keys() or tries_spot):
        warn([f"{path}: none of its types can be launched as spot; give them `market: both`"])
    regions = tuple({kind.region for kind in types} - {""})
    zones = stock.zones()
    if far := [zone for name in covered.values() for zone in zones[name] if not zone.startswith(regions or "")]:
        warn([f"{path}: {shown(far[0])} is not in the config's region, and is used as if it were"])
    if unlimited := sorted(on_spot - covered.keys()):
        warn(
            [f"{path}: leaves out {plural(len(unlimited), 'type')}, such as {unlimited[0]}, whose spot never runs out"]
        )
