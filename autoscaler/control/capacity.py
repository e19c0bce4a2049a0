"""What the cluster has and could have, in the form that the client's `Capacity` reads."""

from collections import Counter
from typing import Any

from autoscaler.planner.snapshot import Snapshot


def describe_capacity(snapshot: Snapshot) -> dict[str, Any]:
    owned = [node for node in snapshot.nodes if node.owned]
    counts = Counter(node.type_name for node in owned)
    groups = Counter(
        (node.type_name, node.state, node.total, node.free, tuple(sorted(node.labels.items())))
        for node in snapshot.nodes
        if node.serving
    )
    nodes_left = _left(snapshot.max_workers, len(owned))
    cost_left = _left(snapshot.max_hourly_cost, sum(node.price for node in owned))
    types = []
    for offer in snapshot.types:
        affordable = None if cost_left is None or not offer.price else int(cost_left / offer.price + 1e-9)
        bounds = (_left(offer.type.max_workers, counts[offer.type.name]), nodes_left, affordable, offer.available)
        is_too_dear = snapshot.max_hourly_cost is not None and offer.type.offerings[0].price > snapshot.max_hourly_cost
        types.append(
            {
                "name": offer.type.name,
                "resources": offer.type.resources.plain(),
                "labels": dict(offer.type.node_labels),
                "price": offer.price,
                "dedicated": offer.type.dedicated,
                "allowed": 0 not in (offer.type.max_workers, snapshot.max_workers) and not is_too_dear,
                "more": min((bound for bound in bounds if bound is not None), default=None),
            }
        )
    nodes = [
        {"type": name, "state": state, "total": total.plain(), "free": free.plain(), "labels": dict(labels), "count": n}
        for (name, state, total, free, labels), n in groups.items()
    ]
    return {"nodes": nodes, "types": types, "more_nodes": nodes_left, "more_hourly_cost": cost_left}


def _left(limit: float | None, used: float) -> float | None:
    return None if limit is None else max(0, limit - used)
