"""What the cluster has and could have, in the form that the client's `Capacity` reads."""

import math
from collections import Counter
from typing import Any

from autoscaler.model.amounts import UNIT
from autoscaler.planner.limits import Budget, Cap
from autoscaler.planner.snapshot import Snapshot


def describe_capacity(snapshot: Snapshot) -> dict[str, Any]:
    budget = Budget(snapshot)
    groups = Counter(
        (node.type_name, node.state, node.total, node.free, tuple(sorted(node.labels.items())))
        for node in snapshot.nodes
        if node.serving
    )
    types = []
    for offer in snapshot.types:
        more = budget.allowed(offer)
        is_over = snapshot.max_hourly_cost is not None and offer.type.offerings[0].price > snapshot.max_hourly_cost
        is_over |= any(offer.type.resources.get(name, 0) > most for name, most in snapshot.max_resources.items())
        types.append(
            {
                "name": offer.type.name,
                "resources": offer.type.resources.plain(),
                "labels": dict(offer.type.node_labels),
                "places": [[each.zone, each.market] for each in offer.type.offerings],
                "price": offer.price,
                "dedicated": offer.type.dedicated,
                "allowed": 0 not in (offer.type.max_workers, snapshot.max_workers) and not is_over,
                "more": None if more == math.inf else int(more),
            }
        )
    nodes = [
        {"type": name, "state": state, "total": total.plain(), "free": free.plain(), "labels": dict(labels), "count": n}
        for (name, state, total, free, labels), n in groups.items()
    ]
    left = {
        name: budget.left_of(Cap("max_resources", name, most)) / UNIT for name, most in snapshot.max_resources.items()
    }
    return {
        "nodes": nodes,
        "types": types,
        "more_nodes": budget.nodes_left,
        "more_hourly_cost": budget.price_left,
        "more_resources": left,
    }
