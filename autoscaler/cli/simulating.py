"""`simulate`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from autoscaler.cli.options import AsJson, Online
from autoscaler.cli.terminal import complain, printable
from autoscaler.model.errors import AutoscalerError, BadInput, did_you_mean, shown
from autoscaler.model.values import format_duration, parse_count, parse_duration, parse_positive_duration, plural

if TYPE_CHECKING:
    from autoscaler.config.cluster import Config
    from autoscaler.model.catalogue import InstanceType
    from autoscaler.sim.cloud import StockLimit
    from autoscaler.sim.formats.columns import Mapped
    from autoscaler.sim.outcome import Outcome
    from autoscaler.sim.replay import Replay
    from autoscaler.sim.stock import SpotStock
    from autoscaler.sim.workload import Workload

T = TypeVar("T")

_Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="CONFIG... TRACE", help="One config, or several to compare, then a table of jobs, a log or a recording."
    ),
]
_Column = Annotated[
    list[str] | None,
    typer.Option(metavar="MEANING=COLUMN[:UNIT]", help="What a column holds, as in memory=rss:MiB. May be repeated."),
]
_Split = Annotated[bool, typer.Option("--split", help="Run a job that no type holds as a gang on several nodes.")]
_Boot = Annotated[str, typer.Option(metavar="TIME", help="From a launch until the node takes work.")]
_Placement = Annotated[str, typer.Option(metavar="RULE", help="How the engine picks a node: first, tight or spread.")]
_Stock = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPE[/MARKET]=N", help="The most instances that the cloud has at once. May be repeated."),
]
_StockFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Spot stock over time: CSV with at_s, type, zone and spot_stock.")
]
_Until = Annotated[str | None, typer.Option(metavar="TIME", help="Hold the minimums at least this long.")]
_SpotLife = Annotated[str | None, typer.Option(metavar="TIME", help="The mean time until a spot node is taken back.")]
_Seed = Annotated[int, typer.Option(help="For the spot losses.")]
_NoReopen = Annotated[bool, typer.Option("--no-reopen", help="Accepted for older scripts; it has no effect.")]
_Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with charts.")]


def simulate(
    files: _Files,
    column: _Column = None,
    split: _Split = False,
    boot: _Boot = "60s",
    placement: _Placement = "tight",
    stock: _Stock = None,
    stock_file: _StockFile = None,
    until: _Until = None,
    spot_life: _SpotLife = None,
    seed: _Seed = 0,
    no_reopen: _NoReopen = False,
    report: _Report = None,
    as_json: AsJson = False,
    online: Online = False,
) -> None:
    """Replay a trace, and tell what it would cost."""
    from autoscaler.sim.cloud import Conditions
    from autoscaler.sim.formats.columns import parse_mapping
    from autoscaler.sim.outcome import outcome_of
    from autoscaler.sim.placement import Placement
    from autoscaler.sim.replay import Replay
    from autoscaler.sim.report import render_report

    *paths, trace = files
    if not paths:
        raise BadInput("expected a config and a trace: autoscaler simulate CONFIG TRACE.csv")
    if (rule := placement.lower()) not in list(Placement):
        raise BadInput(f"--placement: expected first, tight or spread, got {shown(placement)}")
    boot_s = _option("--boot", parse_duration, boot)
    life_s = None if spot_life is None else _option("--spot-life", parse_positive_duration, spot_life)
    until_s = 0.0 if until is None else _option("--until", parse_positive_duration, until)
    if report:
        _check_report_path(report, [*files, *filter(None, [stock_file])])
    configs = _read_configs(paths, online)
    types = [kind for config in configs.values() for kind in config.types]
    limits = tuple(_stock_limit(written, [kind.name for kind in types]) for written in stock or ())
    mapped = [_option("--column", parse_mapping, written) for written in column or ()]
    workload, spot_stock = _read_work(trace, mapped, stock_file, types)
    conditions = Conditions(boot_s, limits, life_s, seed, spot_stock, until_s, split)
    results = {}
    for name, config in configs.items():
        replay = Replay(config, workload, conditions, Placement(rule))
        _run_with_progress(name, replay)
        results[name] = replay, outcome_of(replay)
    if report:
        setting = [f"boot {format_duration(boot_s)}", f"placement {rule}", f"seed {seed}"]
        setting += [f"stock {written}" for written in stock or ()]
        setting += [f"spot stock from {stock_file.name}"] if stock_file else []
        setting += [f"a mean spot life of {format_duration(life_s)}"] if life_s else []
        lines = [f"Simulated with {', '.join(setting)}.", *workload.notes, *workload.warnings]
        report.write_text(render_report(trace.name, lines, results), encoding="utf-8", errors="replace")
    _show(results, as_json)


def _read_work(
    trace: Path, mapped: Sequence["Mapped"], stock_file: Path | None, types: Sequence["InstanceType"]
) -> tuple["Workload", "SpotStock"]:
    from autoscaler.sim.stock import SpotStock, on_one_clock, read_stock
    from autoscaler.sim.trace import read_trace

    workload = read_trace(trace, {name for kind in types for name in kind.resources}, mapped)
    for note in workload.notes:
        complain("note", note)
    _warn(workload.warnings)
    if not stock_file:
        return workload, SpotStock()
    workload, stock = on_one_clock(workload, read_stock(stock_file))
    _check_stock(stock_file, stock, types)
    return workload, stock


def _show(results: Mapping[str, tuple["Replay", "Outcome"]], as_json: bool) -> None:
    from autoscaler.sim.summary import summary_text, unfinished_notes

    outcomes = {name: outcome for name, (_, outcome) in results.items()}
    for replay, outcome in results.values():
        end, has_minimums = replay.conditions.spot_stock.end, any(kind.min_workers for kind in replay.config.types)
        if has_minimums and not replay.until and outcome.duration_s < 0.9 * end:
            whole = f"--until {end:.0f} holds the minimums to the end of the stock file"
            _warn([f"the replay ends with its tasks, after {format_duration(outcome.duration_s)}; {whole}"])
            break
    if as_json:
        _warn(unfinished_notes(outcomes))
    plain = [{"config": name, **outcome.plain()} for name, outcome in outcomes.items()]
    print(json.dumps(plain if len(plain) > 1 else plain[0]) if as_json else summary_text(results))
    for name, outcome in outcomes.items():
        if outcome.tasks_unfinished and not outcome.tasks_finished:
            raise AutoscalerError(f"{name}: no task finished, so the bill says nothing: {outcome.unfinished[0].reason}")


def _option(flag: str, parse: Callable[[str], T], written: str) -> T:
    try:
        return parse(written)
    except BadInput as error:
        raise BadInput(f"{flag}: {error}") from None


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        complain("warning", warning)


def _check_report_path(report: Path, inputs: Sequence[Path]) -> None:
    if report.is_dir() or not report.parent.is_dir():
        raise BadInput(f"--report: {report} is not a file in a folder that exists")
    if report.exists() and any(path.exists() and report.samefile(path) for path in inputs):
        raise BadInput(f"--report: {report} is one of the inputs; choose another file")
    if report.is_file():
        with report.open("rb") as file:
            start = file.read(100).strip().lower()
        if start and not start.startswith(b"<!doctype html"):
            raise BadInput(f"--report: {report} is there already, and is not an HTML page; name the page to write")


def _read_configs(paths: Sequence[Path], online: bool) -> dict[str, "Config"]:
    from autoscaler.model.catalogue import PriceSource
    from autoscaler.service.offline import resolve_types
    from autoscaler.service.plugins import read_config

    configs = {}
    for number, path in enumerate(paths, start=1):
        config = read_config(path)
        resolved = resolve_types(config, online)
        _warn((*config.warnings, *resolved.warnings))
        if guessed := [kind.name for kind in resolved.types if kind.price_source is PriceSource.ESTIMATE]:
            _warn([f"{path}: the price is an estimate for {len(guessed)} of its types, such as {guessed[0]}"])
        name = printable(path.name if sum(other.name == path.name for other in paths) == 1 else str(path))
        configs[f"{name} ({number})" if name in configs else name] = replace(config, types=resolved.types)
    return configs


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
    return StockLimit(name, _option("--stock", parse_count, count), market)


def _check_stock(path: Path, stock: "SpotStock", types: Sequence["InstanceType"]) -> None:
    from autoscaler.model.catalogue import Market

    covered = stock.names_for(types)
    if not covered:
        name = stock.changes[0].type_name
        hint = did_you_mean(name, [kind.name for kind in types])
        raise BadInput(f"{path}: no config has any of its types, such as {shown(name)}{hint}")
    on_spot = {kind.name for kind in types if Market.SPOT in kind.markets}
    if not on_spot & covered.keys():
        _warn([f"{path}: none of its types is bought on spot; give them `market: both`"])
    regions = tuple({kind.region for kind in types} - {""})
    zones = stock.zones()
    if far := [zone for name in covered.values() for zone in zones[name] if not zone.startswith(regions or "")]:
        _warn([f"{path}: {shown(far[0])} is not in the config's region, and is used as if it were"])
    if unlimited := sorted(on_spot - covered.keys()):
        _warn(
            [f"{path}: leaves out {plural(len(unlimited), 'type')}, such as {unlimited[0]}, whose spot never runs out"]
        )


def _run_with_progress(name: str, replay: "Replay") -> None:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4) as progress:
        bar = progress.add_task(escape(name), total=max(1, len(replay.workload.tasks) - len(replay.unfit)))
        replay.run(lambda: progress.update(bar, completed=replay.engine.finished))
