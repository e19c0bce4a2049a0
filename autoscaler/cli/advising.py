"""The `advise` command."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli import replaying as shared
from autoscaler.cli.options import AsJson, ConfigPath, Online
from autoscaler.cli.replaying import option
from autoscaler.cli.terminal import complain, printable
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import format_duration, parse_count, parse_duration, parse_number, parse_positive_duration

if TYPE_CHECKING:
    from autoscaler.advise.changes import Lever
    from autoscaler.config.cluster import Config

_KEPT = {
    "types": ("add", "drop"),
    "idle-timeout": ("idle-timeout",),
    "minimums": ("minimum",),
    "headroom": ("headroom",),
}
_LINE_EVERY_S = 15.0
_TIME_TO_END_S = 1.0

_Trace = Annotated[Path, typer.Argument(metavar="TRACE", help="A table of jobs, a queue's log or a recording.")]
_Wait = Annotated[
    str | None, typer.Option(metavar="TIME", help="The longest mean wait that you accept. [default: the present one]")
]
_Budget = Annotated[str, typer.Option(metavar="TIME", help="How long the command may take.")]
_PriceFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The price table to add types from. [default: the price_file key]")
]
_Spot = Annotated[bool, typer.Option("--spot", help="Also try spot, for the types that have a spot price.")]
_Discount = Annotated[
    str | None, typer.Option(metavar="PERCENT", help="Also try prepaid nodes, at this discount, such as 40%.")
]
_Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Types that suit your work although they may be weaker. May be repeated."),
]
_Exclude = Annotated[
    list[str] | None, typer.Option(metavar="PATTERN", help="Types that must not be added. May be repeated.")
]
_Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="WHAT", help=f"What must stay as it is: {', '.join(_KEPT)}. May be repeated."),
]
_Output = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Where to write the new config. [default: NAME.advised.yaml]")
]
_Jobs = Annotated[str | None, typer.Option(metavar="N", help="How many replays run at once. [default: one a core]")]


def advise(
    config: ConfigPath,
    trace: _Trace,
    wait: _Wait = None,
    budget: _Budget = "5m",
    price_file: _PriceFile = None,
    spot: _Spot = False,
    prepaid_discount: _Discount = None,
    allow: _Allow = None,
    exclude: _Exclude = None,
    keep: _Keep = None,
    output: _Output = None,
    jobs: _Jobs = None,
    column: shared.Column = None,
    split: shared.Split = False,
    boot: shared.Boot = "60s",
    placement: shared.PlacementRule = "tight",
    stock: shared.Stock = None,
    stock_file: shared.StockFile = None,
    until: shared.Until = None,
    spot_life: shared.SpotLife = None,
    seed: shared.Seed = 0,
    report: shared.Report = None,
    as_json: AsJson = False,
    online: Online = False,
) -> None:
    """Find a cheaper config for a trace, at a given wait."""
    budget_s = option("--budget", parse_positive_duration, budget)
    deadline = time.monotonic() + budget_s - min(_TIME_TO_END_S, budget_s / 10)

    from autoscaler.advise import advice as advising
    from autoscaler.advise import page, saving
    from autoscaler.advise.parts import Work
    from autoscaler.advise.question import Question
    from autoscaler.advise.report import as_plain, as_text, header_comment

    wait_s = None if wait is None else option("--wait", parse_duration, wait)
    discount = 0.0 if prepaid_discount is None else option("--prepaid-discount", _parse_discount, prepaid_discount)
    processes = len(os.sched_getaffinity(0)) if jobs is None else option("--jobs", lambda n: parse_count(n, 1), jobs)
    levers = _levers(keep or (), spot, bool(discount))
    options = shared.ReplayOptions(column, split, boot, placement, stock, stock_file, until, spot_life, seed, spot)
    if report:
        shared.check_report_path(report, [config, trace, *filter(None, [stock_file, price_file, output])])
        if report.resolve() == (output or saving.beside(config)).resolve():
            raise BadInput(f"--report: {report} is where the new config goes; choose another file")
    text, present = _read_config(config, price_file, online)
    _check_output(output, config, text, present)
    work = Work(*options.read(trace, present.types))
    question = Question(config, text, present, work, options.rule, wait_s, levers, discount, allow or (), exclude or ())
    with _progress(deadline) as on_progress:
        advice = advising.advise(question, deadline, processes, on_progress)
    header = header_comment(advice, sets_price_file=price_file is not None)
    written = saving.save(advice.rewritten.text, header, config, output) if advice.rewritten else None
    lines = as_text(advice, written).split("\n")
    print(json.dumps(as_plain(advice, written)) if as_json else "\n".join(map(printable, lines)), flush=True)
    if report:
        report.write_text(page.render_page(advice, written, [options.setting]), encoding="utf-8", errors="replace")


def _parse_discount(written: str) -> float:
    expected = "a discount such as 40% or 0.4"
    share = float(parse_number(written.strip().removesuffix("%"), expected, 100)) / (100 if "%" in written else 1)
    if not 0 < share < 1:
        raise BadInput(f"expected {expected}, got {shown(written)}")
    return share


def _levers(kept: Sequence[str], spot: bool, prepaid: bool) -> frozenset["Lever"]:
    from autoscaler.advise.changes import Lever

    off = {"spot"} if not spot else set()
    off |= {"prepaid"} if not prepaid else set()
    for name in (part.strip().lower().replace("_", "-") for each in kept for part in each.split(",")):
        if name not in _KEPT:
            raise BadInput(f"--keep: expected one of {', '.join(_KEPT)}, got {shown(name)}")
        off.update(_KEPT[name])
    return frozenset(lever for lever in Lever if lever not in off)


def _read_config(path: Path, price_file: Path | None, online: bool) -> tuple[str, "Config"]:
    """A price table from the command line goes into the text, so that the old and the new config both use it."""
    from autoscaler.advise.rewriting import resolved
    from autoscaler.advise.yaml_edit import data_of, edited
    from autoscaler.config.load import parse_config
    from autoscaler.config.text import read_text
    from autoscaler.service.offline import resolve_types
    from autoscaler.service.plugins import find_plugin

    text = read_text(path)
    config = parse_config(text, path, find_plugin)
    shared.warn(config.warnings)
    if price_file:
        table, folder = price_file.resolve(), path.absolute().parent.resolve()
        written = table.relative_to(folder) if table.is_relative_to(folder) else table
        text = edited(text, {**data_of(text), "price_file": str(written)})
        try:
            config = parse_config(text, path, find_plugin)
        except BadInput as error:
            raise BadInput(f"--price-file: {str(error).rpartition('price_file: ')[2]}") from None
    # What the provider answers is kept on disk, where the replays find it.
    shared.warn(resolve_types(config, online).warnings)
    return text, resolved(text, path)


def _check_output(output: Path | None, original: Path, text: str, config: "Config") -> None:
    """Before the search, so that its time is not spent in vain."""
    from autoscaler.advise.yaml_edit import data_of

    folder = (output or original).absolute().parent
    if output and os.path.lexists(output):
        raise BadInput(f"--output: {output} is there already; name a new file")
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)) or not (output or original.is_file()):
        raise BadInput(f"the new config cannot be written in {folder}; name another place with --output")
    settings, packages = config.settings, data_of(text).get("packages")
    paths = (settings.price_file, settings.api.tls_cert, settings.api.tls_key, packages, *settings.files.values())
    relative = [each for each in paths if isinstance(each, str) and not each.startswith(("/", "~"))]
    if relative and not folder.samefile(config.folder):
        raise BadInput(f"--output: must be beside the config, as the path {shown(relative[0])} starts from there")


@contextmanager
def _progress(deadline: float) -> Iterator[Callable[[str], None]]:
    """A bar on a terminal, and otherwise a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console, started = Console(stderr=True), time.monotonic()
    progress = Progress(
        BarColumn(), TextColumn("{task.description}"), console=console, transient=True, disable=not console.is_terminal
    )
    bar, due = progress.add_task("", total=deadline - started), started

    def show(doing: str) -> None:
        nonlocal due
        if (now := time.monotonic()) < due:
            return
        line = f"{doing}; at most {format_duration(max(0, round(deadline - now)))} more"
        if console.is_terminal:
            progress.update(bar, completed=now - started, description=line)
        else:
            complain("progress", line)
        due = now + (0.25 if console.is_terminal else _LINE_EVERY_S)

    with progress:
        yield show
