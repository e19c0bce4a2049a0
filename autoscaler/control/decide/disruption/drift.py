"""Replaces nodes whose launch parameters have changed: as they fall idle, and a few at a time."""

from collections import Counter

from autoscaler.control.decide.replacement import budget_after, reserve
from autoscaler.control.decision import Purchase
from autoscaler.control.records import Node, Reason
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.model.lifecycle import ON_THE_WAY, SERVING, State
from autoscaler.planner.snapshot import Launch, Plan, Snapshot


def successors(
    cluster: ClusterSnapshot, snapshot: Snapshot, plan: Plan, may_launch: bool
) -> tuple[list[Purchase], dict[str, int], dict[str, str]]:
    """What to buy; and by type, how many nodes are outdated, and why none is being replaced."""
    nodes, catalogue = cluster.nodes.values(), cluster.catalogue
    current = catalogue.fingerprints
    outdated = [node for node in nodes if current.get(node.type_name, node.fingerprint) != node.fingerprint]
    if not outdated:
        return [], {}, {}
    counts = Counter(node.type_name for node in outdated if cluster.settings.max_replacing)
    if not may_launch:
        return [], counts, {}
    spoken_for = {old for node in nodes if node.state in ON_THE_WAY for old in node.replaces}
    under_way = Counter(node.type_name for node in outdated if node.id in spoken_for or _is_going(node))
    spoken_for.update(cluster.protected, (ending.node_id for ending in plan.terminate))
    proven = {node.type_name for node in nodes if node.state is State.READY and catalogue.type_of(node)}
    budget, purchases, paused = budget_after(snapshot, plan), [], {}
    for node in outdated:
        is_idle = node.idle_since is not None and node.silent_since is None and not cluster.may_run_unseen(node)
        if node.state is not State.READY or node.leaving or not is_idle or node.id in spoken_for:
            continue
        if under_way.total() >= cluster.settings.max_replacing:
            break
        if node.type_name not in proven and under_way[node.type_name]:
            continue
        if obstacle := reserve(budget, node.type_name):
            if not under_way:
                paused[node.type_name] = f"the new node has to start first, but {obstacle}"
            continue
        under_way[node.type_name] += 1
        launch = Launch(node.type_name, 1, (), f"replacing {node.id}, whose launch parameters have changed")
        purchases.append(Purchase(launch, Reason.DRIFT, (node.id,)))
    return purchases, counts, paused


def _is_going(node: Node) -> bool:
    return node.state not in SERVING or (node.leaving is not None and node.idle_since is not None)
