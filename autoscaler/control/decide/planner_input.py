"""Turns the cluster's snapshot into the planner's."""

from collections.abc import Iterable, Iterator

from autoscaler.config.schema import ConfigFile
from autoscaler.control.decide.replacement import is_understudy
from autoscaler.control.ports.engine import Member, Observation
from autoscaler.control.records import Node, Reason
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.model.amounts import CPU, MEMORY, Resources
from autoscaler.model.catalogue import InstanceType, Market
from autoscaler.model.demand import Bundles, Demand, Gang, Hold, Kind, Request, Shape, counted
from autoscaler.model.labels import MARKET_LABEL, LabelRule, Selector
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.planner.snapshot import Buyable, NodeView, Plan, Snapshot

DEFAULT_IDLE_TIMEOUT = 300.0
REPLACEMENT = "replacement"  # the name of demand that stands for the work of an interrupted node
_NOTHING = Resources()
_LONG_WORK = 3600.0
_NOT_SPOT = LabelRule(MARKET_LABEL, (str(Market.SPOT),), negated=True)


def input_for_planner(cluster: ClusterSnapshot) -> Snapshot:
    """Without an observation every node that has joined is taken to be busy."""
    nodes, seen = cluster.nodes, cluster.observation or Observation()
    others = [
        NodeView(
            each.id,
            "",
            State.READY,
            each.total,
            each.free,
            each.labels,
            owned=False,
            busy=each.busy,
            free_gpus=each.free_gpus,
        )
        for each in seen.members
        if each.id not in nodes
    ]
    interrupted = [node for node in cluster.unsteady.values() if node.leaves_for(Reason.INTERRUPTED)]
    members = (cluster.members.get(node.id) for node in interrupted if node.state is not State.TERMINATING)
    displaced = [entry for each in members if each and each.busy for entry in _displaced(cluster, each)]
    return within_settings(
        cluster.settings,
        cluster.offers.types,
        (*others, *_views(cluster)),
        (*seen.demand, *displaced),
        seen.gangs,
        (*(each.request for each in cluster.requests), *seen.requests),
        cluster.types_key,
        has_headroom=cluster.observation is not None,
    )


def within_settings(
    settings: ConfigFile,
    types: tuple[Buyable, ...],
    nodes: tuple[NodeView, ...],
    demand: tuple[Demand, ...],
    gangs: tuple[Gang, ...],
    requests: tuple[Request, ...],
    types_key: str,
    has_headroom: bool = True,
) -> Snapshot:
    headroom = counted((entry.shape, entry.count) for entry in settings.headroom) if has_headroom else ()
    limits = settings.max_workers, settings.max_hourly_cost, settings.upscaling_speed
    return Snapshot(
        types,
        nodes,
        demand,
        gangs,
        requests,
        headroom,
        *limits,
        max_resources=settings.max_resources,
        multi_region=settings.multi_region,
        types_key=types_key,
    )


def _displaced(cluster: ClusterSnapshot, member: Member) -> Iterator[Demand]:
    """Work that has lost much on spot would lose as much again."""
    node_type = cluster.catalogue.resolved(cluster.nodes[member.id].type_name)
    is_long = (member.oldest_s or 0.0) >= _LONG_WORK and node_type and len(node_type.markets) > 1
    for shape, count in work_of(member):
        if is_long and all(rule.key != MARKET_LABEL for rule in shape.selector.rules):
            shape = Shape(shape.resources, Selector(tuple(sorted((*shape.selector.rules, _NOT_SPOT)))))
        yield Demand(shape, count, name=REPLACEMENT)


def work_of(member: Member) -> Bundles:
    used = member.total.minus(member.free)
    return member.running or (((Shape(used), 1),) if used else ())


def changed_holds(cluster: ClusterSnapshot, plan: Plan) -> dict[str, tuple[Hold, ...]]:
    """Nodes keep the packing that covers the requests, since a later search might not find it again."""
    changed, unknown = {}, set(_in_use_unseen(cluster))
    for node in [each for each in cluster.nodes.values() if each.holds or each.id in plan.placed]:
        placed = plan.placed.get(node.id, ())
        if placed != node.holds and node.id not in unknown:
            requested = tuple(hold for hold in placed if hold.kind is Kind.REQUEST) if placed else ()
            if requested != node.requested:
                changed[node.id] = (*(hold for hold in node.holds if hold.kind is not Kind.REQUEST), *requested)
    return changed


def _in_use_unseen(cluster: ClusterSnapshot) -> Iterable[str]:
    """While a type is unresolved, the plan cannot tell whether its nodes still cover the requests that they did."""
    names = {each.request.name for each in cluster.requests}
    return [
        node.id
        for node in (cluster.nodes.values() if cluster.catalogue.unresolved else ())
        if not cluster.catalogue.resolved(node.type_name) and any(hold.name in names for hold in node.requested)
    ]


def _views(cluster: ClusterSnapshot) -> Iterator[NodeView]:
    catalogue, members, now, has_engine = cluster.catalogue, cluster.members, cluster.now, cluster.has_engine
    can_see, types = (
        cluster.observation is not None,
        {each: catalogue.resolved(each) for each in {n.type_name for n in cluster.nodes.values()}},
    )
    kept = {*_in_use_unseen(cluster), *(key for each in cluster.requests for key in each.keeps)}
    kept |= cluster.protected - cluster.manual_drains
    passed_over = cluster.offers.passed_over
    for node in cluster.nodes.values():
        node_type, member, price = types[node.type_name], members.get(node.id), node.offering.price
        leaving = node.leaving is not None or (bool(node.replaces) and is_understudy(cluster, node))
        if node_type:
            total, labels, timeout = node_type.resources, node_type.labels_in(node.offering), node_type.idle_timeout
        else:
            # Of such a node's size, only what it was meant to hold is still known.
            total, labels, timeout = _held(node), {}, None
            leaving = leaving or (catalogue.is_removed(node.type_name) and not cluster.may_run_unseen(node))
        free, free_gpus, busy, idle_s = total, None, node.id in kept, 0.0
        if node.state not in ON_THE_WAY:
            if member:
                is_unusual = member.total != total
                total, free = (
                    _sizes(node, member, node_type) if node_type and is_unusual else (member.total, member.free)
                )
                labels = {**labels, **member.labels} if member.labels else labels
                free_gpus = member.free_gpus if free is member.free else None
            if has_engine and not (member and can_see):
                free, free_gpus, busy = _NOTHING, None, True
            elif node.idle_since is None:
                busy = True
            elif not node.requested:
                idle_s = now - node.idle_since
        elif node.queued and node.idle_since is not None:
            idle_s = now - node.idle_since
        timeout = DEFAULT_IDLE_TIMEOUT if timeout is None else timeout
        yield NodeView(
            node.id, node.type_name, node.state, total, free, labels, price, True, busy, idle_s, timeout, leaving,
            node.holds, free_gpus, price - node.lowest_price, node.queued, node.offering,
            node.id in passed_over, node.size,
        )  # fmt: skip


def _held(node: Node) -> Resources:
    return Resources.total(hold.shape.resources.times(hold.count) for hold in node.requested or node.holds)


def _sizes(node: Node, member: Member, node_type: InstanceType) -> tuple[Resources, Resources]:
    """A node that is still settling is credited with all that its type has: drivers and workers come up late."""
    is_settling = node.fingerprint == node_type.fingerprint and not node.settled
    unseen = {
        name: amount
        for name, amount in node_type.resources.minus(member.total).items()
        if is_settling or (name in (CPU, MEMORY) and name not in member.total)
    }
    if not unseen:
        return member.total, member.free
    return Resources.total((member.total, unseen)), Resources.total((member.free, unseen))
