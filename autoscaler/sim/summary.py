"""Outcomes side by side, in the words that the terminal and the report share."""

from collections.abc import Mapping, Sequence

from autoscaler.model.catalogue import Market, PriceSource
from autoscaler.model.values import format_duration, plural
from autoscaler.sim.billing import standing_cost
from autoscaler.sim.gangs import with_gangs
from autoscaler.sim.outcome import Outcome
from autoscaler.sim.replay import Replay
from autoscaler.sim.workload import Workload

_PARTS = {"work": "work", "stranded": "stranded room", "idle": "idle nodes", "booting": "booting"}
_MOST_LISTED = 10
_NEGLIGIBLE = 0.005  # of a bill


def format_dollars(dollars: float) -> str:
    return f"${dollars:,.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def difference(outcome: Outcome, first: Outcome) -> str:
    more = outcome.cost - first.cost
    share = f" ({more / first.cost:+.1%})" if first.cost else ""
    return f"{'-' if more < 0 else '+'}{format_dollars(abs(more))}{share}"


def caveats(result: tuple[Replay, Outcome], compared_with: tuple[Replay, Outcome]) -> list[str]:
    """What a reader must know before comparing this bill with the other."""
    (replay, outcome), (first_replay, first) = result, compared_with
    found, tasks = [], outcome.tasks_finished + outcome.tasks_unfinished
    if outcome.tasks_unfinished:
        found.append(f"{outcome.tasks_unfinished:,} of {tasks:,} tasks did not finish")
    too_large = Workload(tuple(task for task in replay.unfit[:1000] if task.nodes == 1))
    if wide := sum(task.nodes > 1 for task in with_gangs(too_large, replay.config.types, split_all=True).tasks):
        found.append(f"--split runs {wide:,}{' or more' * (len(replay.unfit) > 1000)} of them on several nodes")
    if outcome.tasks_finished != first.tasks_finished:
        found.append("the two bills are not for the same work")
    shorter, longer = sorted((result, compared_with), key=lambda each: each[1].duration_s)
    hours = (longer[1].duration_s - shorter[1].duration_s) / 3600
    if hours * standing_cost(shorter[0].cloud.rentals, shorter[1].duration_s) > _NEGLIGIBLE * shorter[1].cost:
        until = f"--until {longer[1].duration_s:.0f}"
        found.append(f"the two bills cover different times; {until} pays for the minimums equally long")
    if _prepaid(replay) != _prepaid(first_replay):
        found.append("the two bills leave out different prepaid nodes; add what you pay for them before you compare")
    estimated = {kind.name for kind in replay.config.types if kind.price_source is PriceSource.ESTIMATE}
    if bought := [name for name in outcome.types if name in estimated]:
        found.append(f"the price is an estimate for {plural(len(bought), 'type')}, such as {bought[0]}")
    conditions = replay.conditions
    has_losses = conditions.spot_life_s or conditions.spot_stock.changes
    if not has_losses and any(each.instance.market is Market.SPOT for each in replay.cloud.rentals):
        found.append("its spot nodes were never taken back; see --stock-file and --spot-life")
    for name, limit in list(replay.kept_from_spot.items())[:_MOST_LISTED]:
        found.append(f"a limit kept {name} from returning to spot, as the spot node is launched first: {limit}")
    return found


def _prepaid(replay: Replay) -> dict[str, int]:
    return {kind.name: kind.prepaid for kind in replay.config.types if kind.prepaid}


def summary_rows(outcomes: Sequence[Outcome]) -> list[tuple[str, ...]]:
    """A label, then a cell for each outcome. A part of the row above is indented."""
    rows = {"Bill": [format_dollars(each.cost) for each in outcomes]}
    for part, label in _PARTS.items():
        rows[f"  {label}"] = [
            f"{format_dollars(each.cost_split[part])} ({each.cost_split[part] / (each.cost or 1):.0%})"
            for each in outcomes
        ]
    if len(outcomes) > 1:
        rows["Against the first"] = ["", *(difference(each, outcomes[0]) for each in outcomes[1:])]
    rows["Lower bound"] = [format_dollars(each.lower_bound) for each in outcomes]
    if any(each.prepaid_hours for each in outcomes):
        rows["Prepaid hours, not billed"] = [f"{each.prepaid_hours:,.1f}" for each in outcomes]
        rows["  at list prices"] = [format_dollars(each.prepaid_value) for each in outcomes]
    if any(each.floor_covered < 1 for each in outcomes):
        rows["Floor covered"] = [f"{each.floor_covered:.2%}" for each in outcomes]
    rows["Tasks finished"] = [f"{each.tasks_finished:,}" for each in outcomes]
    if any(each.tasks_unfinished for each in outcomes):
        rows["Tasks not finished"] = [f"{each.tasks_unfinished:,}" for each in outcomes]
    if any(each.restarts for each in outcomes):
        rows["Restarts"] = [f"{each.restarts:,}" for each in outcomes]
    rows["Mean wait"] = [format_duration(each.mean_wait_s) for each in outcomes]
    rows["p95 wait"] = [format_duration(each.p95_wait_s) for each in outcomes]
    rows["Longest wait"] = [format_duration(each.max_wait_s) for each in outcomes]
    for name in sorted({name for each in outcomes for name in each.utilisation}):
        rows[f"{name} utilisation"] = [
            f"{each.utilisation[name]:.0%}" if name in each.utilisation else "" for each in outcomes
        ]
    rows["Launches"] = [f"{each.launches:,}" for each in outcomes]
    rows["Simulated time"] = [format_duration(each.duration_s) for each in outcomes]
    return [(label, *cells) for label, cells in rows.items()]


def summary_text(results: Mapping[str, tuple[Replay, Outcome]]) -> str:
    outcomes = {name: outcome for name, (_, outcome) in results.items()}
    rows = [("", *outcomes), *summary_rows(list(outcomes.values()))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for label, *cells in rows
    ]
    first = next(iter(results.values()))
    notes = [f"{name}: {text}" for name, each in results.items() for text in caveats(each, first)]
    notes += unfinished_notes(outcomes)
    return "\n".join([*lines, "", *notes] if notes else lines)


def unfinished_notes(outcomes: Mapping[str, Outcome]) -> list[str]:
    notes = []
    for name, outcome in outcomes.items():
        whose = f"{name}: " if len(outcomes) > 1 else ""
        for entry in outcome.unfinished[:_MOST_LISTED]:
            tasks = f"the task on line {entry.line}"
            if entry.count > 1:
                tasks = f"{entry.count:,} tasks, the first on line {entry.line},"
            notes.append(f"{whose}{tasks} did not finish: {entry.reason}")
        if rest := sum(entry.count for entry in outcome.unfinished[_MOST_LISTED:]):
            notes.append(f"{whose}{rest:,} more tasks did not finish; --json lists them")
    return notes
