"""The cluster's state as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from autoscaler.api.nodes import NodeReport
from autoscaler.api.requests import describe_request
from autoscaler.api.waiting import held_up, waiting_work
from autoscaler.control.decide.progress import assess
from autoscaler.control.decision import Disruption
from autoscaler.control.loop import Loop
from autoscaler.control.ports.provider import Head
from autoscaler.control.records import Event, StoredRequest, plain_bundles
from autoscaler.control.view import View
from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources
from autoscaler.model.demand import Request, describe_bundles
from autoscaler.model.lifecycle import State


def describe_status(loop: Loop) -> dict[str, Any]:
    view = loop.view
    config, report = view.config, NodeReport(loop, view)
    nodes = [report.plain(node) for node in report.nodes]
    problems = loop.health_problems()
    # What cannot be placed has its own place, beside the work that it concerns.
    notes = [note for topic, messages in view.messages.items() if topic != "unplaced" for note in messages]
    return {
        "cluster_name": config.settings.cluster_name,
        "provider": config.provider.name if config.provider else None,
        "providers": {name: each.name for name, each in config.providers.items()},
        "engine": config.engine.name if config.engine else None,
        "engine_details": engine_details(loop),
        "nodes": nodes,
        "types": _by_type(nodes),
        "use": _use(nodes),
        "other_nodes": sum(not node.owned for node in view.snapshot.nodes),
        "hourly_cost": view.hourly_cost,
        "prepaid_hourly_cost": round(sum(map(report.prepaid_price, report.nodes)), 6),
        "head": _head(view.head) if view.head else None,
        "failures": [_failure(name, cause) for name, cause in view.failures.items()],
        "max_workers": config.settings.max_workers,
        "max_hourly_cost": config.settings.max_hourly_cost,
        "max_resources": Resources(config.settings.max_resources).plain(),
        "requests": [described for _, described in describe_requests(loop, view)],
        "waiting": [entry.plain() for entry in waiting_work(loop, view)],
        "unplaced": [
            {
                "kind": entry.kind,
                "name": entry.name,
                **(entry.shape.plain() if entry.shape else {}),
                "count": entry.count,
                "cause": entry.cause,
                "reason": entry.reason,
            }
            for entry in view.plan.unplaced
        ],
        "savings": [
            {"nodes": saving.node_ids, "hourly_saving": saving.dollars_an_hour, "description": saving.description}
            for saving in view.decision.memory.savings
        ],
        "decision": _decision(view),
        "messages": {topic: list(messages) for topic, messages in view.messages.items()},
        "problems": problems,
        "notes": [note for note in notes if note not in problems],
        "paused": loop.overrides.paused,
        "dry_run": loop.dry_run,
        "ticks": view.ticks,
        "ticked_at": view.at,
        "now": loop.clock.now(),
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


def _failure(type_name: str, cause: str) -> dict[str, Any]:
    reason, *lines = cause.split("\n")
    return {"type": type_name, "reason": reason, "lines": lines}


def engine_details(loop: Loop) -> dict[str, str]:
    return dict(loop.engine.describe()) if loop.engine else {}


def describe_requests(loop: Loop, view: View) -> list[tuple[Request, dict[str, Any]]]:
    """Those made through the API, and then those that the engine reports as its own."""
    requests = loop.requests.all()
    found = [(stored.request, {**describe_request(loop, stored), "source": "api"}) for stored in requests.values()]
    # The view's progress covers exactly the API's requests as they were at that tick.
    others = [
        StoredRequest(each, "", view.at) for each in view.snapshot.requests if each.name not in view.decision.progress
    ]
    progress = assess(others, view.snapshot, view.plan, held_up(loop, view)) if others else {}
    for request in (stored.request for stored in others if stored.request.bundles):
        described = {
            "name": request.name,
            "revision": "",
            "bundles": plain_bundles(request.bundles),
            "priority": request.priority,
            "movable": False,
            "ttl": None,
            "expires_in_s": None,
            "state": progress[request.name].state,
            "reason": progress[request.name].reason,
            "source": "engine",
        }
        found.append((request, described))
    return [(request, {**described, "asks_for": describe_bundles(request.bundles)}) for request, described in found]


def describe_event(event: Event) -> dict[str, Any]:
    return {name: getattr(event, name) for name in ("id", "at", "kind", "subject", "message", "warning", "reason")}


def _by_type(nodes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The most expensive first."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for node in nodes:
        groups.setdefault(node["type"], []).append(node)
    rows = []
    for name, group in groups.items():
        rows.append(
            {
                "name": name,
                "states": Counter(node["state"] for node in group),
                "hourly_cost": round(sum(node["price"] for node in group), 6),
                "price_is_estimate": any(node["price_is_estimate"] for node in group),
                "use": _use(group),
            }
        )
    return sorted(rows, key=lambda row: (-row["hourly_cost"], row["name"]))


def _use(nodes: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The share of each resource that is in use on the ready ones. A full node's GPU may well be idle."""
    ready = [node for node in nodes if node["state"] is State.READY]
    totals = {name: sum(node["resources"].get(name, 0) for node in ready) for name in (CPU, GPU, MEMORY)}
    return {
        name: round(sum(node["used"].get(name, 0) for node in ready) / total, 3)
        for name, total in totals.items()
        if total
    }
