"""Advice in words and tables, which the terminal and the page share, and as JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscaler.advise.advice import LEAST_SAVING, Advice, Verdict
from autoscaler.advise.changes import Change, Lever, in_order, values_of
from autoscaler.advise.parts import LEAST_TASKS, Part
from autoscaler.advise.trial import Result
from autoscaler.model.amounts import CPU, GPU, MEMORY
from autoscaler.model.values import format_duration, format_price, plural
from autoscaler.sim.summary import format_dollars

_NAMES = {
    Part.CHOOSING: "the earlier part of the trace",
    Part.HELD_OUT: "the held-out part of the trace",
    Part.WHOLE: "the whole trace",
}
_MOST_ON_THE_CURVE = 8


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def format_wait(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 600 else format_duration(seconds)


def headline(advice: Advice) -> str:
    count = advice.prepared.left_out
    left_out = f" The bills leave out {plural(count, 'task')} that no present type holds; `simulate` lists them."
    return _verdict(advice) + left_out * bool(count)


def _verdict(advice: Advice) -> str:
    part, verdict = advice.reported_on, advice.verdict
    asked = (
        "the present wait" if advice.question.wait is None else f"a mean wait of {format_wait(advice.question.wait)}"
    )
    if verdict in (Verdict.CHEAPER, Verdict.FASTER):
        new, old = advice.changed[part], advice.present[part]
        saving = advice.saving(part, new)
        bill = f"{abs(saving):.1%} {'lower' if saving >= 0 else 'higher'}"
        waits = f"the mean wait is {format_wait(new.wait)} (now {format_wait(old.wait)})"
        why = f"The present config does not meet {asked}. " * (verdict is Verdict.FASTER)
        found = f"With {plural(len(advice.changes), 'change')}, the bill is {bill} on {_NAMES[part]}, and {waits}."
        unchecked = ["The saving was not checked on other work."] * (part is Part.WHOLE and verdict is Verdict.CHEAPER)
        return " ".join([why + found, *unchecked, *_caveats(advice.changed[Part.WHOLE], "new")])
    if verdict is Verdict.DOES_NOT_HOLD:
        where, fault = next((at, fault) for at, each in advice.changed.items() if (fault := advice.fault(at, each)))
        found = f"No advice: the best config on {_NAMES[advice.chosen_on]} does not hold. On {_NAMES[where]} {fault}."
        return found + f" The present config does not meet {asked} either." * (not advice.present_meets_wait)
    if verdict is Verdict.WAIT_NOT_MET:
        shortest = f"The shortest on {_NAMES[advice.chosen_on]} is {format_wait(min(e.wait for e in advice.tried))}."
        return f"No advice: no config was found that meets {asked} on {_NAMES[Part.WHOLE]}. {shortest}"
    if verdict is Verdict.OUT_OF_TIME:
        return "No advice: the time ran out before a config could be checked. Give a longer --budget."
    cut_short = " The time ran out before the search was done." * (not advice.is_complete)
    return f"No advice: no config was found that saves {LEAST_SAVING:.0%} or more at {asked}.{cut_short}"


def _caveats(result: Result, which: str) -> list[str]:
    return [f"In the replay of the {which} config, {text}." for text in result.caveats]


def _against_now(advice: Advice, part: Part, result: Result) -> str:
    return f"{-saving:+.1%}" if abs(saving := advice.saving(part, result)) >= 0.0005 else "0.0%"


def tables(advice: Advice) -> list[Table]:
    found = [_comparison(advice)]
    if advice.steps:
        rows = [
            (
                "; ".join(_described(advice, change) for change in step.changes),
                f"{'-' * (step.saving < 0)}{format_dollars(abs(step.saving))}",
                format_dollars(step.result.bill),
                format_wait(step.result.wait),
            )
            for step in advice.steps
        ]
        title = f"What each change saves after those above it, on {_NAMES[advice.reported_on]}"
        found.append(Table(title, ("Change", "Saves", "Bill", "Mean wait"), rows))
    if len(curve := frontier(advice.tried)) > 1:
        step = max(1.0, (len(curve) - 1) / (_MOST_ON_THE_CURVE - 1))
        picked = [curve[round(number * step)] for number in range(min(len(curve), _MOST_ON_THE_CURVE))]
        points = [
            (format_wait(each.wait), format_dollars(each.bill), _against_now(advice, advice.chosen_on, each))
            for each in picked
        ]
        title = f"The lowest bill found at each wait, on {_NAMES[advice.chosen_on]}"
        found.append(Table(title, ("Mean wait", "Bill", "Against now"), points))
    return found


def frontier(results: Sequence[Result]) -> list[Result]:
    """Those that no other beats in both bill and wait, the shortest wait first."""
    kept: list[Result] = []
    for each in sorted(results, key=lambda result: (result.wait, result.bill)):
        if not kept or each.bill < kept[-1].bill:
            kept.append(each)
    return kept


def notes(advice: Advice) -> list[str]:
    found = []
    if Part.HELD_OUT not in advice.present:
        found.append(
            f"The trace cannot be split in time so that each part has {LEAST_TASKS} tasks, and a fifth of all tasks."
            " The search saw all of it, so a saving may not hold on other work."
        )
    if advice.passed_over:
        found.append(f"{plural(advice.passed_over, 'config')} that did better in the search did not hold on the rest.")
    if advice.rewritten:
        found += _notes_on_changes(advice)
        found += [
            f"{key} is set to {value:g}, so that the changes do not raise what your limits allow."
            for key, value in advice.rewritten.limits.items()
        ]
    present = advice.present[Part.WHOLE]
    if not (advice.rewritten and advice.changed[Part.WHOLE].caveats == present.caveats):
        found += _caveats(present, "present")
    if overruns := (advice.changed if advice.rewritten else advice.present)[Part.WHOLE].overruns:
        found.append(f"{plural(overruns, 'task')} ran on a type whose wall time is too short, and would be killed.")
    if advice.doing_less:
        found.append(
            f"The search passed over {plural(advice.doing_less, 'cheaper config')} that left tasks unfinished,"
            " ran them past a wall time, or served requests later than now. --wait applies to tasks only."
        )
    if refusals := advice.refusals:
        # Its line numbers are those of a text that the user never sees.
        why = re.sub(rf"^{re.escape(str(advice.question.path))}(:[0-9]+)?: ", "", refusals[0])
        found.append(f"The search passed over {plural(len(refusals), 'config')} as not valid. The first: {why}")
    ending = "It had nothing more to try." if advice.is_complete else "A longer --budget may find more."
    return [*found, *advice.prepared.notes, f"The search compared {plural(len(advice.tried), 'config')}. {ending}"]


def as_text(advice: Advice, written: Path | None) -> str:
    parts = [headline(advice) + (f"\nThe new config is {written}." if written else "")]
    for table in tables(advice):
        rows = [table.header, *table.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("   ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for first, *rest in rows)
        parts.append("\n".join([f"{table.title}:", *(f"  {line}".rstrip() for line in lines)]))
    return "\n\n".join([*parts, "\n".join(f"- {note}" for note in notes(advice))])


def as_plain(advice: Advice, written: Path | None) -> dict[str, Any]:
    part, is_advised = advice.reported_on, advice.rewritten is not None
    return {
        "verdict": advice.verdict,
        "summary": headline(advice),
        "config": written and str(written),
        "saving": round(advice.saving(part, advice.changed[part]), 6) if is_advised else 0.0,
        "reported_on": part,
        "present": {at: _figures(each) for at, each in advice.present.items()},
        "best": {at: _figures(each) for at, each in advice.changed.items()},
        "steps": [
            {"changes": list(map(_plain_change, step.changes)), "saves": round(step.saving, 6), **_point(step.result)}
            for step in advice.steps
        ],
        "limits": dict(advice.rewritten.limits) if advice.rewritten else {},
        "curve": [_point(each) for each in frontier(advice.tried)],
        "configs_compared": len(advice.tried),
        "search_complete": advice.is_complete,
        "notes": notes(advice),
    }


def header_comment(advice: Advice, sets_price_file: bool) -> list[str]:
    """For the top of the new config."""
    lines = [f"Written by `autoscaler advise` from {advice.question.path.name}, with these changes:"]
    lines += [f"- set price_file to {advice.question.present.settings.price_file}"] * sets_price_file
    lines += [f"- {_described(advice, change)}" for change in in_order(advice.changes)]
    lines += [
        f"- set {key} to {value:g}" for key, value in (advice.rewritten.limits if advice.rewritten else {}).items()
    ]
    if values_of(advice.changes, Lever.PREPAID):
        lines.append("Buy the prepaid nodes before you run this config: the loop takes them to cost nothing.")
    return lines


def _comparison(advice: Advice) -> Table:
    rows = []
    for part in sorted(advice.present, key=[Part.HELD_OUT, Part.CHOOSING, Part.WHOLE].index):
        name = _NAMES[part].removeprefix("the ").removesuffix(" of the trace").capitalize()
        rows.append((f"{name}, now", *_cells(advice.present[part], "")))
        if result := advice.changed.get(part):
            whose = "advised" if advice.rewritten else "best found"
            rows.append((f"{name}, {whose}", *_cells(result, _against_now(advice, part, result))))
    header = ("", "Tasks", "Bill", "Against now", "Lower bound", "Mean wait", "p95 wait", "Longest wait")
    return Table("Bills and waits", header, rows)


def _cells(result: Result, against: str) -> tuple[str, ...]:
    outcome = result.outcome
    waits = (outcome.mean_wait_s, outcome.p95_wait_s, outcome.max_wait_s)
    bound = format_dollars(outcome.lower_bound + result.prepayment)
    return f"{outcome.tasks_finished:,}", format_dollars(result.bill), against, bound, *map(format_wait, waits)


def _described(advice: Advice, change: Change) -> str:
    if change.lever is Lever.ADD:
        return f"{change} (set up like {advice.prepared.additions.like[str(change.subject)].key})"
    return f"{change} (max_workers: 0)" if change.lever is Lever.DROP else str(change)


def _notes_on_changes(advice: Advice) -> list[str]:
    found, additions = [], advice.prepared.additions
    if added := [str(name) for name in values_of(advice.changes, Lever.ADD)]:
        models = sorted({additions.machines[name].gpu_model for name in added} - {""})
        gpus = f" The added GPUs are {', '.join(models)}." * bool(models)
        found.append(
            f"A replay takes a task to last as long on any type.{gpus} Time your work on the added types, and boot"
            " each one with `autoscaler trial`."
        )
        entries = advice.question.present.settings.available_instance_types
        siblings = [entries[additions.like[name].key] for name in added]
        if any(each.labels or each.resources.keys() - {CPU, MEMORY, GPU} for each in siblings):
            found.append("The added types have none of your labels or custom resources. Give them those that apply.")
    chosen = advice.changed[advice.chosen_on]
    if not advice.passed_over and any(each.wait <= chosen.wait and each.bill < chosen.bill for each in advice.tried):
        found.append("A config in the search cost a little less, but not by enough to be worth its extra changes.")
    if values_of(advice.changes, Lever.DROP):
        found.append("No task of the trace needs a dropped type. A task that is larger than any in the trace may.")
    if advice.rewritten and advice.rewritten.commitment:
        length = advice.present[Part.WHOLE].outcome.duration_s
        found.append(
            f"The bills include {format_price(advice.rewritten.commitment)}, day and night, for the new prepaid nodes"
            f" at your discount of {advice.question.discount * 100:g}%. Buy them before you run the new config. They"
            f" save money only while your load stays like that of the trace, which covers {format_duration(length)}."
        )
    return found


def _point(result: Result) -> dict[str, float]:
    return {"cost": round(result.bill, 6), "mean_wait_s": result.wait}


def _figures(result: Result) -> dict[str, float]:
    outcome = result.outcome
    return {
        **_point(result),
        "prepayment": round(result.prepayment, 6),
        "lower_bound": round(outcome.lower_bound + result.prepayment, 6),
        **{key: getattr(outcome, key) for key in ("p95_wait_s", "max_wait_s", "tasks_finished", "tasks_unfinished")},
    }


def _plain_change(change: Change) -> dict[str, Any]:
    subject = change.subject if isinstance(change.subject, str) else change.subject.plain()
    has_value = change.lever not in (Lever.ADD, Lever.DROP, Lever.SPOT)
    return {
        "lever": change.lever,
        "subject": subject or None,
        "value": change.value if has_value else None,
        "text": str(change),
    }
