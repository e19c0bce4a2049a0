"""What `ray status` shows of this autoscaler, as the fields of Ray's AutoscalingState."""

from collections import Counter
from typing import Any

from autoscaler.control.ports.engine import Report
from autoscaler.engines.ray.observation import REQUEST_NAME, TASKS
from autoscaler.model.demand import Kind, Shape
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Cause, Unplaced

_MOST_LISTED = 10
_IN, _NOT_IN = 1, 2


def status_of(report: Report, now: float) -> dict[str, Any]:
    nodes = report.snapshot.nodes
    requested = Counter(node.type_name for node in nodes if node.state is State.REQUESTED)
    for launch in report.plan.launch:
        requested[launch.type_name] += launch.count
    infeasible = [entry for entry in report.plan.unplaced if entry.cause is Cause.IMPOSSIBLE]
    # `ray status` has no section for infeasible demand, so it is listed among the failures.
    failures = [*report.launch_failures.items(), *((_title(each), each.reason) for each in infeasible[:_MOST_LISTED])]
    # A head may be set to fail these tasks, so none is named that a present node could run once it has room.
    hopeless = [
        entry.shape
        for entry in infeasible
        if (entry.kind, entry.name) == (Kind.DEMAND, TASKS)
        and entry.shape
        and not any(entry.shape.fits(node.total, node.labels) for node in nodes)
    ]
    return {
        # Ray drops a report with a lower version than the last, which may be from before a restart.
        "autoscaler_state_version": int(now * 1000),
        # `ray status` counts these entries, not their counts.
        "pending_instance_requests": [
            {"ray_node_type_name": name, "count": 1, "request_ts": int(now)} for name in requested.elements()
        ],
        "pending_instances": [
            {"ray_node_type_name": node.type_name, "instance_id": node.id, "details": "booting"}
            for node in nodes
            if node.state is State.BOOTING
        ],
        "failed_instance_requests": [
            {"ray_node_type_name": name, "count": 1, "reason": reason, "start_ts": int(now), "failed_ts": int(now)}
            for name, reason in failures
        ],
        "infeasible_resource_requests": [_request(shape) for shape in hopeless],
    }


def _title(entry: Unplaced) -> str:
    if entry.shape is None:
        return f"infeasible {entry.name}"
    is_own_request = entry.kind is Kind.REQUEST and entry.name != REQUEST_NAME
    return f"infeasible {entry.count} x {entry.shape}" + (f" of request {entry.name}" if is_own_request else "")


def _request(shape: Shape) -> dict[str, Any]:
    rules = [
        {"label_key": rule.key, "operator": _NOT_IN if rule.negated else _IN, "label_values": rule.values}
        for rule in shape.selector.rules
    ]
    return {
        "resources_bundle": shape.resources.plain(),
        "label_selectors": [{"label_constraints": rules}] * bool(rules),
    }
