"""The pools as rows of Luigi's own Resources page."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from autoscaler.engines.luigi.placement import Floor
from autoscaler.model.amounts import plain_amount


def pool_rows(floor: Floor, serialize: Callable[[str], Any]) -> list[dict[str, Any]]:
    """One for each resource of each pool, and one for its sum over all of them."""
    totals: Counter[str] = Counter()
    held: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for seat in floor.seats.values():
        for resource, amount in (seat.pool or {}).items():
            totals.update(dict.fromkeys(_names(resource, seat.id), amount))
    for task_id, (seat, needs) in floor.held.items():
        for resource, amount in needs.local.items():
            for name in _names(resource, seat.id):
                held[name][task_id] = amount
    return [
        {
            "name": name,
            "num_total": plain_amount(total),
            "num_used": plain_amount(sum(held[name].values())),
            "num_consumer": len(held[name]),
            "running": {task_id: serialize(task_id) for task_id in held[name]},
        }
        for name, total in totals.items()
    ]


def _names(resource: str, worker: str) -> list[str]:
    """The page uses a name in CSS selectors."""
    return [re.sub(r"[^\w-]", "_", name) for name in (f"{resource}-in-all-pools", f"{resource}-on-{worker}")]
