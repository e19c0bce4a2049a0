"""The status as tables. What needs a person comes first, and the long list of nodes last."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from autoscaler.cli.terminal import local_time, styled, table
from autoscaler.model.lifecycle import SERVING, State
from autoscaler.model.values import format_duration, format_price, plural

Json = dict[str, Any]

_STYLES = {
    **dict.fromkeys(("ready", "met", "running"), "green"),
    **dict.fromkeys(("impossible", "failing", "stuck"), "red"),
    "draining": "magenta",
    "terminating": "dim",
    "dry run": "cyan",
}
_NUMBERS = (
    "COST",
    "FULL",
    "AGE",
    "COUNT",
    "NODES",
    "COULD SAVE",
    "CPU",
    "GPU",
    "MEMORY",
    *(state.upper() for state in State),
)
_MOST_ROWS = 20


def status_text(status: Json, everything: bool) -> Iterator[RenderableType]:
    yield from _heading(status)
    yield from _alerts(status)
    states = [state for state in State if any(state in kind["states"] for kind in status["types"])]
    use_is_known, places = status.get("use_is_known", True), status.get("places", ())
    resources = list(status["use"]) if use_is_known else []
    requests = sorted(status["requests"], key=lambda request: (not request.get("stuck"), request["state"] == "met"))
    nodes = sorted(status["nodes"], key=lambda node: (_is_settled(node), node["fullness"]))
    sections: dict[str, tuple[Sequence[str], Sequence[Sequence[object]]]] = {
        "types": (
            ("TYPE", *map(str.upper, (*states, *resources)), "COST"),
            [_type(each, states, resources) for each in status["types"]],
        ),
        "places": (
            ("PROVIDER", "ZONE", "MARKET", "NODES", "COST"),
            list(map(_place, places)) if len(places) > 1 or any(each["zone"] for each in places) else [],
        ),
        "requests": (("REQUEST", "STATE", "ASKS FOR", "WHY"), list(map(_request, requests))),
        "shapes": (("WAITING", "COUNT", "WHY"), [row for entry in status["waiting"] for row in _waiting(entry)]),
        "savings": (
            ("COULD SAVE", "HOW"),
            [(format_price(each["hourly_saving"]), each["description"]) for each in status["savings"]],
        ),
        "nodes": (
            ("NODE", "TYPE", "STATE", "FULL", "AGE", "WHY IT IS UP"),
            [_node(node, use_is_known) for node in nodes],
        ),
    }
    for noun, (headers, rows) in sections.items():
        shown = rows if everything else rows[:_MOST_ROWS]
        if shown:
            yield from ("", table(headers, shown, _NUMBERS))
        if len(rows) > len(shown):
            yield styled(f"and {len(rows) - len(shown):,} more {noun}; --all lists them", "dim")


def _heading(status: Json) -> Iterator[RenderableType]:
    ordered = sum(not node.get("billed", True) for node in status["nodes"])
    nodes, cost = plural(len(status["nodes"]) - ordered, "node"), _cost(status["hourly_cost"], status["types"])
    if status["max_workers"] is not None:
        nodes += f" of at most {status['max_workers']:,}"
    if status["max_hourly_cost"] is not None:
        cost += f" of at most {format_price(status['max_hourly_cost'])}"
    if prepaid := status.get("prepaid_hourly_cost"):
        cost += f", plus prepaid nodes with a list price of {format_price(prepaid)}"
    yield styled(f"{status['cluster_name']}: {nodes}, {cost}", "bold")
    yield from map(styled, _other_costs(status, ordered))
    names = list(status.get("providers", ()))
    providers = f"providers {' and '.join(names)}" if names[1:] else f"provider {status['provider']}"
    parts = [providers, f"engine {status['engine']}" if status["engine"] else "no engine"]
    parts += [f"{key} {value}" for key, value in status["engine_details"].items()]
    if status["other_nodes"]:
        parts.append(f"{plural(status['other_nodes'], 'node')} not launched here")
    parts.append(f"last tick {format_duration(max(0.0, status['now'] - status['ticked_at']))} ago")
    yield styled(", ".join(parts), "dim")


def _other_costs(status: Json, ordered: int) -> Iterator[str]:
    if ordered:
        price = format_price(status["ordered_hourly_cost"])
        yield f"not started yet: {plural(ordered, 'node')}, which will add {price}"
    if head := status.get("head"):
        price, total = head["hourly_cost"], _cost(head["hourly_cost"] + status["hourly_cost"], status["types"])
        cost = f"{format_price(price)}; {total} in all" if price else "price unknown"
        yield f"head {head['id']} ({head['type']}), {cost}"
    if (spot := status.get("spot")) and (spot["nodes"] or spot["saved"]):
        rate, unpriced = spot["hourly_saving"], spot["unpriced_nodes"]
        now = f"{'saves' if rate >= 0 else 'adds'} {format_price(abs(rate))}"
        text = f"spot {'saves an unknown amount' if 0 < unpriced == spot['nodes'] else now} against on-demand"
        if saved := spot["saved"]:
            text += (
                f", and has {'saved' if saved > 0 else 'added'} ${abs(saved):,.2f} since {local_time(spot['since'])}"
            )
        yield text + f"; not counted: {plural(unpriced, 'node')} with a missing or estimated price" * bool(unpriced)


def _alerts(status: Json) -> Iterator[RenderableType]:
    # A loop of an earlier release sends no headline.
    if headline := status.get("headline"):
        yield styled(f"{headline['state'].upper()}: {headline['text']}", f"bold {_style(headline['state'])}")
    elif status["paused"] or status["dry_run"]:
        yield styled("PAUSED" if status["paused"] else "DRY RUN", "bold yellow")
    lines: dict[str, Sequence[str]] = {f"problem: {problem}": () for problem in status["problems"]}
    for failure in status.get("failures", ()):
        # The log's lines go under the problem that tells of this failure, if there is one.
        told = (line for line in reversed(lines) if line.endswith(failure["reason"]) and f" {failure['type']} " in line)
        lines[next(told, f"failed: the last {failure['type']} node {failure['reason']}")] = failure["lines"]
    for line, log in lines.items():
        yield styled(line, "bold red" if line.startswith("problem") else "yellow")
        yield from (styled(f"    {each}") for each in log)
    yield from (styled(f"note: {note}", "yellow") for note in status["notes"])


def _cost(dollars_an_hour: float, types: Sequence[Json]) -> str:
    return "about " * any(kind["price_is_estimate"] for kind in types) + format_price(dollars_an_hour)


def _style(state: str) -> str:
    return _STYLES.get(state, "yellow")


def _state(state: str, tags: dict[str, object]) -> Text:
    said = ", ".join(tag for tag, holds in tags.items() if holds)
    return styled(f"{state} ({said})" if said else state, _style("stuck" if tags.get("stuck") else state))


def _place(place: Json) -> Sequence[object]:
    market, count = "prepaid" if place["prepaid"] else place["market"], sum(place["states"].values())
    return place["provider"], place["zone"] or "-", market, f"{count:,}", _cost(place["hourly_cost"], [place])


def _with_remedy(reason: str, entry: Json) -> str:
    return f"{reason}. {entry['remedy']}" if entry.get("remedy") else reason


def _type(kind: Json, states: Sequence[State], resources: Sequence[str]) -> Sequence[object]:
    counts = (f"{kind['states'][state]:,}" if state in kind["states"] else "-" for state in states)
    shares = (f"{kind['use'][name]:.0%}" if name in kind["use"] else "-" for name in resources)
    return kind["name"], *counts, *shares, _cost(kind["hourly_cost"], [kind])


def _request(request: Json) -> Sequence[object]:
    left = request["expires_in_s"]
    expiry = "" if left is None else f"; expires in {format_duration(left)}"
    word = "impossible" if request.get("never_met_because") else request["state"]
    state = _state(word, {"stuck": request.get("stuck")})
    return request["name"], state, request["asks_for"], _with_remedy(request["reason"] + expiry, request)


def _waiting(entry: Json) -> Iterator[Sequence[object]]:
    label = {"gang": f"gang {entry['name']}: ", "headroom": "headroom "}.get(entry["kind"], "") + entry["shape"]
    for number, part in enumerate(entry["reasons"]):
        reason = part["reason"] if number else _with_remedy(part["reason"], entry)
        yield styled(label, "red" if entry["stuck"] else ""), f"{part['count']:,}", reason


def _is_settled(node: Json) -> bool:
    return node["state"] == State.READY and not node["leaving"]


def _node(node: Json, use_is_known: bool) -> Sequence[object]:
    full = "-" if node["state"] != State.READY else f"{node['fullness']:.0%}" if use_is_known else "unknown"
    tags = {tag: node.get(tag) for tag in ("queued", "leaving", "protected") if node["state"] in SERVING}
    kind = node["type"] + (" (prepaid)" if node.get("prepaid") else " (spot)" * (node["market"] == "spot"))
    return node["id"], kind, _state(node["state"], tags), full, format_duration(node["age_s"]), node["why_up"]
