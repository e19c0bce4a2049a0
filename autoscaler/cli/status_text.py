"""The status as tables. What needs a person comes first, and the long list of nodes last."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from autoscaler.cli.terminal import styled, table
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration, format_price, plural

Json = dict[str, Any]

_STYLES = {"ready": "green", "met": "green", "impossible": "red", "draining": "magenta", "terminating": "dim"}
_NUMBERS = ("COST", "FULL", "AGE", "COUNT", "SAVING", "CPU", "GPU", "MEMORY", *(state.upper() for state in State))
_MOST_ROWS = 20


def status_text(status: Json, everything: bool) -> Iterator[RenderableType]:
    yield from _heading(status)
    yield from _alerts(status)
    states = [state for state in State if any(state in kind["states"] for kind in status["types"])]
    resources = list(status["use"])
    sections: dict[str, tuple[Sequence[str], Sequence[Sequence[object]]]] = {
        "types": (
            ("TYPE", *map(str.upper, (*states, *resources)), "COST"),
            [_type(each, states, resources) for each in status["types"]],
        ),
        "requests": (("REQUEST", "STATE", "ASKS FOR", "WHY"), list(map(_request, status["requests"]))),
        "shapes": (("WAITING", "COUNT", "WHY"), [row for entry in status["waiting"] for row in _waiting(entry)]),
        "savings": (
            ("SAVING", "HOW"),
            [(format_price(each["hourly_saving"]), each["description"]) for each in status["savings"]],
        ),
        "nodes": (
            ("NODE", "TYPE", "STATE", "FULL", "AGE", "WHY IT IS UP"),
            list(map(_node, sorted(status["nodes"], key=lambda node: (_is_settled(node), node["fullness"])))),
        ),
    }
    for noun, (headers, rows) in sections.items():
        shown = rows if everything else rows[:_MOST_ROWS]
        if shown:
            yield from ("", table(headers, shown, _NUMBERS))
        if len(rows) > len(shown):
            yield styled(f"and {len(rows) - len(shown):,} more {noun}; --all lists them", "dim")


def _heading(status: Json) -> Iterator[RenderableType]:
    nodes, cost = plural(len(status["nodes"]), "node"), _cost(status["hourly_cost"], status["types"])
    if status["max_workers"] is not None:
        nodes += f" of at most {status['max_workers']:,}"
    if status["max_hourly_cost"] is not None:
        cost += f" of at most {format_price(status['max_hourly_cost'])}"
    if prepaid := status.get("prepaid_hourly_cost"):
        cost += f", beside prepaid nodes that list at {format_price(prepaid)}"
    yield styled(f"{status['cluster_name']}: {nodes}, {cost}", "bold")
    if head := status.get("head"):
        price, total = head["hourly_cost"], head["hourly_cost"] + status["hourly_cost"]
        yield styled(f"head {head['id']} ({head['type']}), {format_price(price)}; {format_price(total)} in all")
    names = list(status.get("providers", ()))
    providers = f"providers {' and '.join(names)}" if names[1:] else f"provider {status['provider']}"
    parts = [providers, f"engine {status['engine']}" if status["engine"] else "no engine"]
    parts += [f"{key} {value}" for key, value in status["engine_details"].items()]
    if status["other_nodes"]:
        parts.append(f"{plural(status['other_nodes'], 'node')} not launched here")
    parts.append(f"last tick {format_duration(max(0.0, status['now'] - status['ticked_at']))} ago")
    yield styled(", ".join(parts), "dim")


def _alerts(status: Json) -> Iterator[RenderableType]:
    if status["dry_run"]:
        yield styled("DRY RUN: this loop changes nothing", "bold cyan")
    if status["paused"]:
        yield styled("PAUSED: nothing is launched or let go until `autoscaler resume`", "bold yellow")
    yield from (styled(f"problem: {problem}", "bold red") for problem in status["problems"])
    for failure in status.get("failures", ()):
        yield styled(f"failed: the last {failure['type']} node {failure['reason']}", "bold red")
        yield from (styled(f"    {line}") for line in failure["lines"])
    yield from (styled(f"note: {note}", "yellow") for note in status["notes"])


def _cost(dollars_an_hour: float, types: Sequence[Json]) -> str:
    return "about " * any(kind["price_is_estimate"] for kind in types) + format_price(dollars_an_hour)


def _state(state: str) -> Text:
    return styled(state, _STYLES.get(state, "yellow"))


def _type(kind: Json, states: Sequence[State], resources: Sequence[str]) -> Sequence[object]:
    counts = (f"{kind['states'][state]:,}" if state in kind["states"] else "-" for state in states)
    shares = (f"{kind['use'][name]:.0%}" if name in kind["use"] else "-" for name in resources)
    return kind["name"], *counts, *shares, _cost(kind["hourly_cost"], [kind])


def _request(request: Json) -> Sequence[object]:
    left = request["expires_in_s"]
    lapse = "" if left is None else f"; lapses in {format_duration(left)}"
    return request["name"], _state(request["state"]), request["asks_for"], request["reason"] + lapse


def _waiting(entry: Json) -> Iterator[Sequence[object]]:
    label = {"gang": f"gang {entry['name']}: ", "headroom": "headroom "}.get(entry["kind"], "") + entry["shape"]
    for part in entry["reasons"]:
        yield styled(label, "red" if entry["stuck"] else ""), f"{part['count']:,}", part["reason"]


def _is_settled(node: Json) -> bool:
    return node["state"] == State.READY and not node["leaving"]


def _node(node: Json) -> Sequence[object]:
    full = f"{node['fullness']:.0%}" if node["state"] == State.READY else "-"
    kind = node["type"] + (" (prepaid)" if node.get("prepaid") else " (spot)" * (node["market"] == "spot"))
    return node["id"], kind, _state(node["state"]), full, format_duration(node["age_s"]), node["why_up"]
