"""Replacing nodes, for drift and for consolidation alike: the new node first, within the limits."""

from collections.abc import Iterator

from autoscaler.control.decision import Action, Disruption
from autoscaler.control.records import Node, Why
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.timers import Timers
from autoscaler.model.lifecycle import ON_THE_WAY, SERVING, State
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Plan, Snapshot


def retire(node_id: str, why: Why) -> Disruption:
    return Disruption(node_id, Action.RETIRE, why)


def hand_over(cluster: ClusterSnapshot, timers: Timers) -> Iterator[Disruption]:
    """Retires the nodes whose successors are all ready."""
    successors = [node for node in cluster.unsteady.values() if node.replaces]
    waiting = {old for node in successors if node.state in ON_THE_WAY and not node.leaving for old in node.replaces}
    for successor in successors:
        if successor.state is State.READY and not successor.leaving:
            why = Why(successor.bought.reason, f"replaced by {successor}")
            yield from (retire(old.id, why) for old in _still_to_replace(cluster, successor) if old.id not in waiting)


def is_understudy(cluster: ClusterSnapshot, node: Node) -> bool:
    """A successor counts for nothing until it is ready, or the node that it is to replace would go too soon."""
    return node.state in ON_THE_WAY and bool(_still_to_replace(cluster, node))


def budget_after(snapshot: Snapshot, plan: Plan) -> Budget:
    budget = Budget(snapshot)
    for launch in plan.launch:
        budget.add(launch.type_name, (launch.offering or budget.offer(launch.type_name)).price, launch.count)
    return budget


def reserve(budget: Budget, type_name: str) -> str | None:
    """Counts one more node in, or says what forbids it."""
    offer = budget.offer(type_name)
    if budget.allowed(offer) < 1:
        return budget.obstacle(offer)[1]
    budget.add(type_name, offer.price, 1)
    return None


def _still_to_replace(cluster: ClusterSnapshot, successor: Node) -> list[Node]:
    olds = filter(None, map(cluster.nodes.get, successor.replaces))
    return [old for old in olds if old.state in SERVING and not old.leaving]
