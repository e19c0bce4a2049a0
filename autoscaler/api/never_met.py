"""Which requests the limits can never allow. Each verdict takes a plan of its own, so verdicts are remembered."""

import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from autoscaler.control.loop import Loop
from autoscaler.control.view import View
from autoscaler.model.demand import Request
from autoscaler.planner.planning import why_never

# The loop shares a processor with its API. Later calls judge the rest.
_MOST_SECONDS_A_CALL = 0.5

# By loop: what its verdicts depend on, and by name the request that was judged, with the reason or None.
_verdicts: WeakKeyDictionary[Loop, tuple[object, dict[str, tuple[Request, str | None]]]] = WeakKeyDictionary()


def never_met(loop: Loop, view: View, requests: Iterable[Request]) -> dict[str, str]:
    """By name, the reason for each of `requests` that would not be met even with the cluster to itself."""
    snapshot, catalogue = view.snapshot, view.cluster.catalogue
    if not view.ticks or catalogue.unresolved:
        return {}
    limits = snapshot.max_workers, snapshot.max_hourly_cost, snapshot.max_resources, snapshot.multi_region
    basis = catalogue, limits, sum(not node.owned for node in snapshot.nodes)
    earlier_basis, earlier = _verdicts.get(loop, (None, {}))
    standing = {*loop.requests.all(), *(each.name for each in snapshot.requests)}
    # A new mapping each time, since several threads may be here at once.
    known = {name: each for name, each in earlier.items() if name in standing} if earlier_basis == basis else {}
    reasons, deadline = {}, time.monotonic() + _MOST_SECONDS_A_CALL
    for request in requests:
        judged, reason = known.get(request.name, (None, None))
        if judged != request:
            if time.monotonic() > deadline:
                continue
            reason = why_never(snapshot, request)
            known[request.name] = request, reason
        if reason:
            reasons[request.name] = reason
    _verdicts[loop] = basis, known
    return reasons
