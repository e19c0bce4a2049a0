"""The conditions that hold back launches and disruptions, such as a pause or a silent engine."""

from autoscaler.control.decision import Action, Disruption, Gate
from autoscaler.control.records import ABSENT, Node, Reason
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.lifecycle import SERVING

_DESPITE_PROTECTION = (Reason.MANUAL, Reason.INTERRUPTED, Reason.BROKEN, Reason.BLIND)


def is_blind_too_long(cluster: ClusterSnapshot) -> bool:
    limit = cluster.settings.max_blind_time
    return limit is not None and cluster.blind_for is not None and cluster.blind_for >= limit


def on_launches(cluster: ClusterSnapshot) -> dict[str, Gate | None]:
    """By provider. At the start each waits for all, any of which may have nodes, or be the cheapest."""
    have_answered, found = all(each.has_answered for each in cluster.providers.values()), {}
    for name, access in cluster.providers.items():
        gates = {
            Gate.RIVAL: cluster.yields_to_rival,
            Gate.NO_LEASE: cluster.lacks_lease or access.lacks_lease,
            Gate.PAUSED: cluster.paused,
            Gate.BLIND: is_blind_too_long(cluster),
            Gate.NOT_LISTED: not (access.is_listed and have_answered),
        }
        found[name] = next((gate for gate, is_shut in gates.items() if is_shut), None)
    return found


def on_disruption(
    cluster: ClusterSnapshot, node: Node, disruption: Disruption, requests_wait: bool, timers: Timers
) -> Gate | None:
    reason, access = disruption.why.reason, cluster.providers[node.provider]
    if cluster.lacks_lease or access.lacks_lease:
        return Gate.NO_LEASE
    if disruption.action is Action.KEEP and node.state in SERVING:
        return None if cluster.can_uncordon or node.cordoned is False else Gate.CORDON_IS_FINAL
    if node.id in cluster.protected and reason not in _DESPITE_PROTECTION:
        return Gate.PROTECTED
    if disruption.action is not Action.DRAIN:
        return Gate.PAUSED if cluster.paused and reason is Reason.BLIND else None
    gates = {
        Gate.ENGINE_SILENT: cluster.observation is None,
        Gate.PAUSED: cluster.paused and reason is not Reason.MANUAL,
        Gate.LISTING_FAILS: not access.is_fresh and reason not in ABSENT,
        Gate.UNCONFIRMED: reason in (Reason.IDLE, Reason.OVER_LIMIT, Reason.MAKE_ROOM)
        and any(each.has_unconfirmed for each in cluster.providers.values()),
        Gate.ADOPTED: reason is Reason.NOT_JOINED
        and node.bought.reason is Reason.ADOPTED
        and cluster.has_engine
        and not cluster.adopted_can_join,
        Gate.UNCOVERED: requests_wait and reason not in (Reason.MANUAL, Reason.SECOND_LOOP),
        Gate.JUST_REFUSED: not timers.passed(node.retry_at),
    }
    return next((gate for gate, is_shut in gates.items() if is_shut), None)
