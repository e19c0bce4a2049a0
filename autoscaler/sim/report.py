"""One self-contained page: the figures, and charts of demand, fleet and cost over time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape

from autoscaler.model.amounts import MEMORY, UNIT
from autoscaler.model.values import format_duration
from autoscaler.sim.billing import charges
from autoscaler.sim.charts import STYLE, Chart, Series, Span, mean_levels, running_total
from autoscaler.sim.outcome import Outcome
from autoscaler.sim.replay import Replay
from autoscaler.sim.summary import caveats, difference, format_dollars, summary_rows, unfinished_notes

_MOST_TYPES_DRAWN = 7
_MOST_RESOURCES_DRAWN = 6
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }}
h1, h2, p, li {{ overflow-wrap: anywhere; }}
h1 {{ font-size: 1.5rem; }} h2 {{ font-size: 1.2rem; margin-top: 2.5rem; }}
.wide {{ overflow-x: auto; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .25rem .8rem; border-bottom: 1px solid #8884; text-align: right; white-space: pre; }}
.bills {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(15rem, 100%), 1fr)); gap: .8rem; }}
.bills section {{ border: 1px solid #8886; border-radius: .4rem; padding: .6rem .9rem; }}
.bills h2 {{ font-size: 1rem; margin: 0; }} .bills p {{ margin: .2rem 0; }}
.bills span {{ font-weight: 600; font-size: 1.5rem; }}
@media (max-width: 40rem) {{ th, td {{ padding: .25rem .4rem; white-space: pre-wrap; font-size: .85rem; }}
  thead th {{ overflow-wrap: anywhere; }} }}
th:first-child {{ text-align: left; }} tbody th {{ font-weight: normal; }}
{style}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""
_KEY = (
    "Work is a busy node's price times the share in use of its fullest resource, and stranded room is the rest of it. "
    "No autoscaler could run the finished tasks on these types for less than the lower bound."
)


def render_report(trace_name: str, setting: Sequence[str], results: Mapping[str, tuple[Replay, Outcome]]) -> str:
    outcomes = {name: outcome for name, (_, outcome) in results.items()}
    end = max(1.0, *(outcome.duration_s for outcome in outcomes.values()))
    rented = {name: _rented(replay, outcome) for name, (replay, outcome) in results.items()}
    hourly = {name: [span for spans in by_type.values() for span in spans] for name, by_type in rented.items()}
    totals = [Series(name, running_total(spans, end) / 3600) for name, spans in hourly.items()]
    rates = [Series(name, mean_levels(spans, end)) for name, spans in hourly.items()]
    parts = [
        _bills(results),
        *(f"<p>{escape(line)}</p>" for line in setting),
        html_table(("", *outcomes), summary_rows(list(outcomes.values()))),
        f"<p>{_KEY}</p>",
        *(f"<p><strong>{escape(note)}</strong></p>" for note in unfinished_notes(outcomes)),
        "<h2>Cost</h2>",
        Chart("Cost so far, in dollars", totals, end).html(),
        Chart("Cost, in dollars an hour", rates, end).html(),
    ]
    for name, (replay, outcome) in results.items():
        uses = [
            (kind, f"{use.launches:,}", f"{use.hours:,.1f}", format_dollars(use.cost))
            for kind, use in outcome.types.items()
        ]
        parts += [
            f"<h2>Demand and fleet: {escape(name)}</h2>",
            *(chart.html() for chart in _demand_charts(replay, outcome, end)),
            _fleet_chart(rented[name], end).html(),
            html_table(("Type", "Launches", "Hours", "Cost"), uses),
        ]
    return html_page(f"Simulation of {trace_name}", parts)


def html_page(title: str, parts: Sequence[str]) -> str:
    return _PAGE.format(title=escape(title), style=STYLE, body="\n".join(parts))


def _bills(results: Mapping[str, tuple[Replay, Outcome]]) -> str:
    """Each bill with all that qualifies it, in boxes that stand one above the other on a narrow screen."""
    baseline, boxes = next(iter(results.values())), []
    for name, result in results.items():
        outcome, first = result[1], baseline[1]
        waits = f"Mean wait {format_duration(outcome.mean_wait_s)}, longest {format_duration(outcome.max_wait_s)}."
        lines = [
            f"<span>{format_dollars(outcome.cost)}</span> {'' if outcome is first else difference(outcome, first)}",
            waits + f" {outcome.restarts:,} restarts." * bool(outcome.restarts),
            *(f"<strong>{escape(text[0].upper() + text[1:])}.</strong>" for text in caveats(result, baseline)),
        ]
        boxes.append(f"<section><h2>{escape(name)}</h2>{''.join(f'<p>{line}</p>' for line in lines)}</section>")
    return f'<div class="bills">{"".join(boxes)}</div>'


def _rented(replay: Replay, outcome: Outcome) -> dict[str, list[Span]]:
    """Billed time at its price, by type, the most expensive type first."""
    spans: dict[str, list[Span]] = {name: [] for name in outcome.types}
    for charge in charges(replay.cloud.rentals, outcome.duration_s):
        rental = charge.rental
        spans[rental.kind.name].append((rental.launched_at, rental.launched_at + charge.seconds, charge.price))
    return spans


def _fleet_chart(rented: Mapping[str, list[Span]], end: float) -> Chart:
    groups: dict[str, list[Span]] = defaultdict(list)
    for rank, (name, spans) in enumerate(rented.items()):
        groups[name if rank < _MOST_TYPES_DRAWN else "other types"] += [(start, stop, 1.0) for start, stop, _ in spans]
    series = [Series(name, mean_levels(spans, end), is_stacked=True) for name, spans in groups.items()]
    return Chart("Fleet, in nodes", series, end)


def _demand_charts(replay: Replay, outcome: Outcome, end: float) -> list[Chart]:
    spans: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))

    def add(label: str, amounts: Mapping[str, int], start: float, stop: float | None, count: int = 1) -> None:
        for name, amount in amounts.items():
            level = count * amount / UNIT / (2**30 if name == MEMORY else 1)
            spans[name][label].append((start, outcome.duration_s if stop is None else stop, level))

    for run in replay.engine.runs:
        add("running", run.job.task.shape.resources, run.started_at, run.ended_at)
        add("waiting", run.job.task.shape.resources, run.queued_at, run.started_at)
    for job in replay.engine.jobs:
        if job.ended_at is None:
            add("waiting", job.task.shape.resources, job.queued_at, None, job.task.nodes)
    for (start, requests), (stop, _) in zip(replay.workload.requests, replay.workload.requests[1:], strict=False):
        for shape, count in (bundle for request in requests for bundle in request.bundles):
            add("requested", shape.resources, start, stop, count)
    wanted = sorted(spans)[:_MOST_RESOURCES_DRAWN]
    for rental in replay.cloud.rentals:
        add("paid for", rental.kind.resources, rental.launched_at, rental.ended_at)
    return [
        Chart(
            f"Demand for {name}" + (", in GiB" if name == MEMORY else ""),
            [Series(key, mean_levels(each, end), key in ("running", "waiting")) for key, each in spans[name].items()],
            end,
        )
        for name in wanted
    ]


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f'<th scope="col">{escape(cell)}</th>' for cell in header)
    body = "".join(
        f'<tr><th scope="row">{escape(label)}</th>{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>\n'
        for label, *cells in rows
    )
    return f'<div class="wide"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>'
