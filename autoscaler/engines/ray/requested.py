"""Chooses the part of Ray's `request_resources` to serve when the limits do not allow all of it.

Ray's v1 autoscaler buys as much as fits, which Data and elastic Train rely on. v2 buys nothing, which a Train job of
fixed size relies on: it requests its workers beside its placement group, and has no use for some of them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from autoscaler.control.ports.engine import Member, Observation
from autoscaler.engines.ray.observation import REQUEST_NAME
from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources
from autoscaler.model.demand import Bundles, Request, Shape, counted, describe_bundles
from autoscaler.planner.planning import why_never
from autoscaler.planner.snapshot import Snapshot

# Train requests first, and then either makes its placement group or finds the cluster too small and withdraws.
WAIT_FOR_GROUP = 10.0


class RequestFilter:
    def __init__(self) -> None:
        self._left_out: list[Bundles] = []  # kept, as a killed job's request outlives its group by minutes
        self._too_large_since: float | None = None
        self._judged: Bundles = ()  # the last request, so that it is planned once

    def filtered(self, seen: Observation, last: Snapshot | None, totals: Mapping[str, int], now: float) -> Observation:
        """`last` is the snapshot of the last plan, and `totals` what the head has been told."""
        asked = seen.requests[0].bundles if seen.requests else ()
        bundles = tuple(each for each in asked if each[0] != _whole_cluster(totals))
        groups = [gang.bundles for gang in seen.gangs if _contains(bundles, gang.bundles)]
        warnings: list[str] = []
        if last is None:
            bundles = _on_present_nodes(bundles, seen.members) if groups else bundles
        else:
            bundles = self._without_groups(bundles, groups, last, warnings)
            if self._must_wait(bundles, last, now):
                bundles = _on_present_nodes(bundles, seen.members)
        requests = (Request(REQUEST_NAME, bundles),) if bundles else ()
        return replace(seen, requests=requests, warnings=(*seen.warnings, *warnings))

    def _without_groups(self, bundles: Bundles, groups: list[Bundles], last: Snapshot, warnings: list[str]) -> Bundles:
        candidates, self._left_out = Counter(groups) | Counter(self._left_out), []
        reasons = {group: why_never(last, Request(REQUEST_NAME, group)) for group in candidates}
        for group in candidates.elements():
            if reasons[group] and _contains(bundles, group):
                self._left_out.append(group)
                bundles = counted((Counter(dict(bundles)) - Counter(dict(group))).items())
                warnings.append(
                    f"nothing is launched for the request of {describe_bundles(group)}, "
                    f"as the placement group that it is for can never be placed: {reasons[group]}"
                )
        return bundles

    def _must_wait(self, bundles: Bundles, last: Snapshot, now: float) -> bool:
        if bundles != self._judged:
            self._judged = bundles
            for_sale = tuple(each for each in bundles if any(offer.type.could_hold(each[0]) for offer in last.types))
            if not for_sale or not why_never(last, Request(REQUEST_NAME, for_sale)):
                self._too_large_since = None
            elif self._too_large_since is None:
                self._too_large_since = now
        return self._too_large_since is not None and now < self._too_large_since + WAIT_FOR_GROUP


def _whole_cluster(totals: Mapping[str, int]) -> Shape:
    """Some versions of Data ask for one more node of each group that the head knows, in whole GiB."""
    amounts = {CPU: totals.get(CPU, 0), GPU: totals.get(GPU, 0), MEMORY: totals.get(MEMORY, 0) >> 30 << 30}
    return Shape(Resources.of(amounts if amounts[MEMORY] else {}))


def _contains(bundles: Bundles, part: Bundles) -> bool:
    counts = dict(bundles)
    return all(counts.get(shape, 0) >= count for shape, count in part)


def _on_present_nodes(bundles: Bundles, members: Sequence[Member]) -> Bundles:
    """As many bundles as the present nodes hold, so that none of those nodes is drained meanwhile."""
    left = dict(sorted(bundles, key=lambda each: sorted(each[0].resources.items()), reverse=True))
    for member in members:
        room = member.total
        for shape, count in left.items():
            if count and shape.fits(room, member.labels):
                taken = min([count, *(room[name] // amount for name, amount in shape.resources.items())])
                left[shape], room = count - taken, room.minus(shape.resources.times(taken))
    return counted((shape, count - left[shape]) for shape, count in bundles)
