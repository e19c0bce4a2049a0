"""The whole state of a loop as JSON, for `autoscaler status` and the dashboard."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from autoscaler.api.gone import without_log
from autoscaler.api.overview import Overview
from autoscaler.api.spending import describe_spot
from autoscaler.control.decision import Disruption
from autoscaler.control.loop import Loop
from autoscaler.control.ports.provider import Head
from autoscaler.control.records import Event
from autoscaler.control.view import View
from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources
from autoscaler.model.lifecycle import State


def describe_status(loop: Loop, quotes_logs: bool = True) -> dict[str, Any]:
    overview = Overview(loop)
    view, config = overview.view, overview.view.config
    return {
        "cluster_name": config.settings.cluster_name,
        "provider": config.provider.name if config.provider else None,
        "providers": {name: each.name for name, each in config.providers.items()},
        "engine": config.engine.name if config.engine else None,
        "engine_details": engine_details(loop),
        "max_workers": config.settings.max_workers,
        "max_hourly_cost": config.settings.max_hourly_cost,
        "max_resources": Resources(config.settings.max_resources).plain(),
        **_health(overview, quotes_logs),
        **_fleet(overview),
        **_demand(overview),
        "decision": _decision(view),
    }


def _health(overview: Overview, quotes_logs: bool) -> dict[str, Any]:
    view = overview.view
    # What cannot be placed has its own place, beside the work that it concerns.
    notes = [note for topic, messages in view.messages.items() if topic != "unplaced" for note in messages]
    return {
        "headline": overview.headline(),
        "messages": {topic: list(messages) for topic, messages in view.messages.items()},
        "problems": overview.problems,
        "notes": [note for note in notes if note not in overview.problems],
        "failures": [_failure(name, cause, quotes_logs) for name, cause in view.failures.items()],
        "paused": overview.paused,
        "dry_run": overview.loop.dry_run,
        "ticks": view.ticks,
        "ticked_at": view.at,
        "now": overview.now,
        "stale": overview.is_stale,
    }


def _fleet(overview: Overview) -> dict[str, Any]:
    view, report = overview.view, overview.report
    nodes = [report.plain(node) for node in report.nodes]
    return {
        "nodes": nodes,
        "types": _by_type(nodes),
        "places": _by_place(nodes),
        "use": _use(nodes),
        "use_is_known": view.cluster.observation is not None,
        "other_nodes": sum(not node.owned for node in view.snapshot.nodes),
        "hourly_cost": view.hourly_cost,
        "ordered_hourly_cost": report.ordered_hourly_cost,
        "prepaid_hourly_cost": report.prepaid_hourly_cost,
        "spot": describe_spot(view),
        "head": _head(view.head) if view.head else None,
        "savings": [
            {"nodes": saving.node_ids, "hourly_saving": saving.dollars_an_hour, "description": saving.description}
            for saving in view.decision.memory.savings
        ],
    }


def _demand(overview: Overview) -> dict[str, Any]:
    return {
        "requests": [
            {**described, "never_met_because": overview.never_met.get(request.name, "")}
            for request, described in overview.requests
        ],
        "waiting": [entry.plain() for entry in overview.waiting],
        "stuck": overview.stuck,
        "demand_is_known": not overview.unknown_because,
        "unplaced": [
            {
                "kind": entry.kind,
                "name": entry.name,
                **(entry.shape.plain() if entry.shape else {}),
                "count": entry.count,
                "cause": entry.cause,
                "reason": entry.reason,
            }
            for entry in overview.view.plan.unplaced
        ],
    }


def _decision(view: View) -> dict[str, Any]:
    """What the last tick did, or in a dry run would have done."""
    decision = view.decision
    return {
        "launch": [
            {"type": new.node_type.name, "count": len(new.nodes), "reason": new.why.reason, "message": new.why.text}
            for new in decision.orders
        ],
        "disrupt": [_disruption(each) for each in decision.disruptions],
        "deferred": [{**_disruption(each), "because": gate} for each, gate in decision.deferred.values()],
    }


def _disruption(each: Disruption) -> dict[str, Any]:
    return {"node": each.node_id, "action": each.action, "reason": each.why.reason, "message": each.why.text}


def _head(head: Head) -> dict[str, Any]:
    return {"id": head.id, "type": head.type_name, "state": head.state, "hourly_cost": head.price}


def _failure(type_name: str, cause: str, quotes_logs: bool) -> dict[str, Any]:
    reason, *lines = cause.split("\n")
    # The last line only names the command that shows the log.
    return {"type": type_name, "reason": reason, "lines": lines if quotes_logs else lines[-1:]}


def engine_details(loop: Loop) -> dict[str, str]:
    return dict(loop.engine.describe()) if loop.engine else {}


def describe_event(event: Event, quotes_logs: bool = True) -> dict[str, Any]:
    event = event if quotes_logs else without_log(event)
    return {name: getattr(event, name) for name in ("id", "at", "kind", "subject", "message", "warning", "reason")}


def _by_type(nodes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"name": name, **row} for (name,), row in _summed(nodes, "type")]


def _by_place(nodes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    keys = "provider", "zone", "market", "prepaid"
    return [{**dict(zip(keys, place, strict=True)), **row} for place, row in _summed(nodes, *keys)]


def _summed(nodes: Sequence[dict[str, Any]], *keys: str) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    """A row for each group of nodes that agree in `keys`, the most expensive first."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for node in nodes:
        groups.setdefault(tuple([node[key] for key in keys]), []).append(node)
    rows = {
        values: {
            "states": Counter(node["state"] for node in group),
            "hourly_cost": round(sum(node["price"] for node in group if node["billed"]), 6),
            "price_is_estimate": any(node["price_is_estimate"] for node in group if node["billed"]),
            "use": _use(group),
        }
        for values, group in groups.items()
    }
    return sorted(rows.items(), key=lambda row: (-row[1]["hourly_cost"], row[0]))


def _use(nodes: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The share of each resource that is in use on the ready ones. A full node's GPU may well be idle."""
    ready = [node for node in nodes if node["state"] is State.READY]
    totals = {name: sum(node["resources"].get(name, 0) for node in ready) for name in (CPU, GPU, MEMORY)}
    return {
        name: round(sum(node["used"].get(name, 0) for node in ready) / total, 3)
        for name, total in totals.items()
        if total
    }
