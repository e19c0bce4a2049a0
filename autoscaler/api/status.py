"""The cluster's state as JSON."""

from typing import Any

from autoscaler.api.requests import describe_lease
from autoscaler.control.loop import Loop
from autoscaler.model.lifecycle import State


def describe_status(loop: Loop) -> dict[str, Any]:
    view = loop.view
    return {
        "cluster_name": view.config.settings.cluster_name,
        "nodes": [
            {
                "id": node.id,
                "type": node.type_name,
                "state": node.state,
                "price": node.offering.price,
                "reason": node.reason,
            }
            for node in view.nodes
            if node.state is not State.GONE
        ],
        "hourly_cost": view.hourly_cost,
        "requests": [describe_lease(loop, lease) for lease in loop.leases.all().values()],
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
        "messages": {topic: list(messages) for topic, messages in view.standing.items()},
        "paused": loop.steering.paused,
        "ticks": view.ticks,
    }
