"""The `simulate` command."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli import replaying as shared
from autoscaler.cli.options import AsJson, Online
from autoscaler.cli.terminal import printable
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.values import format_duration

if TYPE_CHECKING:
    from autoscaler.config.cluster import Config
    from autoscaler.sim.outcome import Outcome
    from autoscaler.sim.replay import Replay

_Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="CONFIG... TRACE", help="One config, or several to compare, then a table of jobs, a log or a recording."
    ),
]
_NoReopen = Annotated[bool, typer.Option("--no-reopen", help="Accepted for older scripts; it has no effect.")]


def simulate(
    files: _Files,
    column: shared.Column = None,
    split: shared.Split = False,
    boot: shared.Boot = "60s",
    placement: shared.PlacementRule = "tight",
    stock: shared.Stock = None,
    stock_file: shared.StockFile = None,
    until: shared.Until = None,
    spot_life: shared.SpotLife = None,
    seed: shared.Seed = 0,
    no_reopen: _NoReopen = False,
    report: shared.Report = None,
    as_json: AsJson = False,
    online: Online = False,
) -> None:
    """Replay a trace, and tell what it would cost."""
    from autoscaler.sim.outcome import outcome_of
    from autoscaler.sim.replay import Replay
    from autoscaler.sim.report import render_report

    *paths, trace = files
    if not paths:
        raise BadInput("expected a config and a trace: autoscaler simulate CONFIG TRACE.csv")
    options = shared.ReplayOptions(column, split, boot, placement, stock, stock_file, until, spot_life, seed)
    if report:
        shared.check_report_path(report, [*files, *filter(None, [stock_file])])
    configs = _read_configs(paths, online)
    types = [kind for config in configs.values() for kind in config.types]
    workload, conditions = options.read(trace, types)
    results = {}
    for name, config in configs.items():
        replay = Replay(config, workload, conditions, options.rule)
        _run_with_progress(name, replay)
        results[name] = replay, outcome_of(replay)
    if report:
        lines = [options.setting, *workload.notes, *workload.warnings]
        report.write_text(render_report(trace.name, lines, results), encoding="utf-8", errors="replace")
    _show(results, as_json)


def _show(results: Mapping[str, tuple["Replay", "Outcome"]], as_json: bool) -> None:
    from autoscaler.sim.summary import summary_text, unfinished_notes

    outcomes = {name: outcome for name, (_, outcome) in results.items()}
    for replay, outcome in results.values():
        end, has_minimums = replay.conditions.spot_stock.end, any(kind.min_workers for kind in replay.config.types)
        if has_minimums and not replay.until and outcome.duration_s < 0.9 * end:
            whole = f"--until {end:.0f} holds the minimums to the end of the stock file"
            shared.warn([f"the replay ends with its tasks, after {format_duration(outcome.duration_s)}; {whole}"])
            break
    if as_json:
        shared.warn(unfinished_notes(outcomes))
    plain = [{"config": name, **outcome.plain()} for name, outcome in outcomes.items()]
    print(json.dumps(plain if len(plain) > 1 else plain[0]) if as_json else summary_text(results))
    for name, outcome in outcomes.items():
        if outcome.tasks_unfinished and not outcome.tasks_finished:
            raise AutoscalerError(f"{name}: no task finished, so the bill says nothing: {outcome.unfinished[0].reason}")


def _read_configs(paths: Sequence[Path], online: bool) -> dict[str, "Config"]:
    from autoscaler.model.catalogue import PriceSource
    from autoscaler.service.offline import resolve_types
    from autoscaler.service.plugins import read_config

    configs = {}
    for number, path in enumerate(paths, start=1):
        config = read_config(path)
        resolved = resolve_types(config, online)
        shared.warn((*config.warnings, *resolved.warnings))
        if guessed := [kind.name for kind in resolved.types if kind.price_source is PriceSource.ESTIMATE]:
            shared.warn([f"{path}: the price is an estimate for {len(guessed)} of its types, such as {guessed[0]}"])
        name = printable(path.name if sum(other.name == path.name for other in paths) == 1 else str(path))
        configs[f"{name} ({number})" if name in configs else name] = replace(config, types=resolved.types)
    return configs


def _run_with_progress(name: str, replay: "Replay") -> None:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4) as progress:
        bar = progress.add_task(escape(name), total=max(1, len(replay.workload.tasks) - len(replay.unfit)))
        replay.run(lambda: progress.update(bar, completed=replay.engine.finished))
