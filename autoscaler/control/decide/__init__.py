"""Snapshot -> Decision. Pure: no I/O, clock, logging or randomness, which import-linter checks."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from autoscaler.control.decide import gates, idle_timeout, provisioning, replacement
from autoscaler.control.decide.disruption import consolidation, drift, idle, manual, relocation, room, unhealthy
from autoscaler.control.decide.double_counting import plan_without_doubtful
from autoscaler.control.decide.planner_input import changed_holds, input_for_planner
from autoscaler.control.decide.progress import assess
from autoscaler.control.decision import Action, Decision, Disruption, Gate, Memory, Purchase
from autoscaler.control.records import Node, is_cordoning
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.planner.snapshot import Plan, Snapshot

# These need no plan, and the planner sees the nodes as they leave them. Of two for one node, the earlier counts.
_BEFORE_PLANNING = (
    unhealthy.findings,
    unhealthy.unanswered_drains,
    unhealthy.busy_again,
    manual.drains,
    manual.make_way,
    replacement.hand_over,
    consolidation.call_off,
    relocation.call_off,
)


def decide(
    cluster: ClusterSnapshot, memory: Memory, planner: Callable[[Snapshot], Plan], reports_savings: bool = True
) -> Decision:
    timers = Timers(cluster.now)
    chosen = _Disruptions(cluster, timers)
    for method in _BEFORE_PLANNING:
        chosen.consider(method(chosen.cluster, timers))
    cluster = chosen.cluster
    snapshot = idle_timeout.with_idle_timeouts(cluster, input_for_planner(cluster), timers)
    plan, memory = plan_without_doubtful(cluster, snapshot, memory, planner, timers)
    shut = gates.on_launches(cluster)
    is_any_open = any(not shut[name] and access.is_fresh for name, access in cluster.providers.items())
    may_optimise = is_any_open and cluster.observation is not None
    plan = provisioning.with_unusable_types(cluster, plan)

    successors, outdated, drift_paused = drift.successors(cluster, snapshot, plan, may_optimise)
    relocated, kept_from_spot = relocation.successors(cluster, snapshot, plan, successors) if may_optimise else ([], {})
    purchases = [*map(Purchase, plan.launch), *successors, *relocated]
    chosen.consider(idle.idle_nodes(plan))
    chosen.consider(idle.leaving_nodes(cluster, snapshot, plan, timers), idle.requests_wait(cluster, snapshot, plan))
    memory, in_the_way = (
        room.make_room(chosen.cluster, snapshot, plan, memory, planner) if may_optimise else (memory, [])
    )
    chosen.consider(in_the_way)
    may_move = may_optimise and not purchases
    memory, successors, moves = consolidation.search(
        chosen.cluster, snapshot, plan, memory, timers, reports_savings, may_move
    )
    chosen.consider(moves)
    chosen.consider(unhealthy.overdue(chosen.cluster, timers))

    held_up = provisioning.held_up(cluster, plan, shut)
    resend, abandon = provisioning.settle_unanswered(cluster, snapshot, shut, timers)
    orders = provisioning.orders_for(cluster, [*purchases, *successors], shut, timers, bool(plan.unplaced))
    return Decision(
        snapshot=snapshot,
        plan=plan,
        orders=orders,
        resend=resend,
        abandon=abandon,
        disruptions=tuple(chosen.taken),
        deferred=chosen.deferred,
        held_up=held_up,
        awaited=provisioning.awaited_jobs(cluster, plan),
        holds=changed_holds(cluster, plan),
        progress=assess(cluster.requests, cluster, snapshot, plan, held_up),
        outdated=outdated,
        drift_paused=drift_paused,
        kept_from_spot=kept_from_spot,
        memory=memory,
        next_due=timers.next_due,
    )


class _Disruptions:
    """Those that pass the gates, and the cluster as they will leave it."""

    def __init__(self, cluster: ClusterSnapshot, timers: Timers) -> None:
        self.cluster, self._timers = cluster, timers
        self.taken: list[Disruption] = []
        self.deferred: dict[str, tuple[Disruption, Gate]] = {}
        self._ended: set[str] = set()

    def consider(self, disruptions: Iterable[Disruption], requests_wait: bool = False) -> None:
        cluster = self.cluster
        changed: dict[str, Node] = {}
        for disruption in disruptions:
            if disruption.node_id in self._ended:
                continue
            node = changed.get(disruption.node_id) or cluster.nodes[disruption.node_id]
            if gate := gates.on_disruption(cluster, node, disruption, requests_wait, self._timers):
                self.deferred.setdefault(node.id, (disruption, gate))
                continue
            if disruption.action is Action.DRAIN and not cluster.has_engine:
                disruption = disruption._replace(action=Action.TERMINATE)
            if disruption.action is Action.RETIRE and is_cordoning(disruption.why.reason, cluster.can_uncordon):
                disruption = disruption._replace(action=Action.CORDON)
            if disruption.action in (Action.DRAIN, Action.TERMINATE):
                self._ended.add(node.id)
            changed[node.id] = disruption.applied(node, cluster.now)
            self.taken.append(disruption)
        if changed:
            self.cluster = replace(
                cluster, nodes={**cluster.nodes, **changed}, unsteady={**cluster.unsteady, **changed}
            )
