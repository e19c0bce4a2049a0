"""What the nodes have cost, and what spot has saved, as JSON."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from autoscaler.control.costs import Span, spot_saving
from autoscaler.control.view import View
from autoscaler.model.catalogue import Market


def describe_spot(view: View) -> dict[str, Any]:
    nodes = [node for node in view.nodes if node.offering.market is Market.SPOT and node.is_billed]
    savings = [spot_saving(node, view.cluster.catalogue) for node in nodes]
    return {
        "nodes": len(nodes),
        "unpriced_nodes": savings.count(None),
        "hourly_saving": round(sum(filter(None, savings)), 6),
        "saved": _saved(view.costs),
        "since": view.costs[0].start if view.costs else view.at,
    }


def describe_spending(view: View, now: float, seconds: float = math.inf) -> dict[str, Any]:
    start = min(now, max(now - seconds, view.costs[0].start)) if view.costs else now
    spans = [span._replace(start=max(start, span.start)) for span in view.costs if span.end >= start]
    # The time since the last tick is no gap until the next is overdue.
    is_current = bool(view.ticks and spans) and now - spans[-1].end <= view.stale_after
    edges = [(start, start), *(span[:2] for span in spans), *([] if is_current else [(now, now)])]
    return {
        "start": start,
        "now": now,
        "spent": round(sum(span.hourly_cost * (span.end - span.start) for span in spans) / 3600, 6),
        "spot_saved": _saved(spans),
        "unknown": [(end, following) for (_, end), (following, _) in pairwise(edges) if end < following],
        "spans": [span._asdict() for span in spans],
    }


def cost_changes(view: View) -> list[tuple[float, float]]:
    costs = view.costs
    changes = [span for before, span in pairwise(costs) if span.hourly_cost != before.hourly_cost]
    return [(span.start, span.hourly_cost) for span in (*costs[:1], *changes)]


def _saved(spans: Sequence[Span]) -> float:
    return round(sum(span.hourly_spot_saving * (span.end - span.start) for span in spans) / 3600, 6)
