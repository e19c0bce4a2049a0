"""`idle_timeout: auto`: a node idles for longer where its type is used again and again, and where boots are slow.

It reacts only to a node that joins, falls idle or is put to use, so a simulation can skip ticks.
"""

from dataclasses import replace
from statistics import median_high

from autoscaler.control.records import Reason
from autoscaler.control.snapshot import ClusterSnapshot, Usage
from autoscaler.control.timers import Timers
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Snapshot

RECENTLY = 2 * 3600.0
# In boot times, since a boot is what an idle node saves. Each with its longest time in seconds.
SELDOM_USED, OFTEN_USED = (2, 600.0), (5, 900.0)
_OFTEN = 3  # recent uses of a type
_USES_TO_JUDGE_BY = 5  # of all types
_SHORTEST_BOOT = 60.0  # a node is billed for this long anyway


def search_pause(cluster: ClusterSnapshot) -> float:
    """Between two searches for savings."""
    return min(60.0, 12 * cluster.settings.interval)


def with_idle_timeouts(cluster: ClusterSnapshot, snapshot: Snapshot, timers: Timers) -> Snapshot:
    idle = [view for view in snapshot.nodes if not view.busy and view.owned and view.state is State.READY]
    if not idle:
        return snapshot
    adapts = cluster.has_engine and sum([len(each.uses) for each in cluster.usage.values()]) >= _USES_TO_JUDGE_BY
    changed = {}
    for view in idle:
        timeout, idle_since = view.idle_timeout, cluster.now - view.idle_s
        node_type = cluster.catalogue.resolved(view.type_name)
        if adapts and node_type and node_type.idle_timeout is None and not view.leaving:
            timeout = _timeout(cluster.usage.get(view.type_name, Usage()), idle_since)
        if cluster.settings.consolidation.enabled and cluster.nodes[view.id].bought.reason is Reason.CONSOLIDATION:
            # A new node waits for the work that is being moved to it.
            timeout = max(timeout, 3 * search_pause(cluster))
        if timeout != view.idle_timeout:
            changed[view.id] = view._replace(idle_timeout=timeout)
        timers.passed(idle_since + timeout)
    if not changed:
        return snapshot
    return replace(snapshot, nodes=tuple([changed.get(view.id, view) for view in snapshot.nodes]))


def _timeout(usage: Usage, idle_since: float) -> float:
    is_often_used = len(usage.uses) >= _OFTEN and usage.uses[-_OFTEN] >= idle_since - RECENTLY
    boots, longest = OFTEN_USED if is_often_used else SELDOM_USED
    return min(longest, round(boots * max(_SHORTEST_BOOT, median_high(usage.boots or (0.0,)))))
