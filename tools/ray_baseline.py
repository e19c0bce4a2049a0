"""The installed Ray's own v2 scheduler as a planner, so that it can be measured on the same inputs as ours.

`plan_with_ray(snapshot)` gives a `Plan`. `ask_ray(snapshot)` also gives the seconds spent inside Ray, which leave out
the translation both ways. Ray's scheduler reports no placement, so the plan's `holds` and `placed` are empty.
"""

import time
from collections import Counter
from dataclasses import dataclass, replace

from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.autoscaler_pb2 import (
    ClusterResourceConstraint,
    NodeState,
    NodeStatus,
    ResourceRequest,
    ResourceRequestByCount,
)
from ray.core.generated.common_pb2 import LabelSelectorOperator
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Bundles, Kind, Shape
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Cause, Launch, NodeView, Plan, Snapshot, Termination, Unplaced

_NO_LIMIT = 10**6


@dataclass(frozen=True)
class Answer:
    plan: Plan
    cpu_seconds_in_ray: float


def plan_with_ray(snapshot: Snapshot) -> Plan:
    return ask_ray(snapshot).plan


def plan_with_ray_quickly(snapshot: Snapshot) -> Plan:
    """The same plan, for long replays: Ray is spared the nodes and types that can play no part in it."""
    has_limits = snapshot.max_workers is not None or any(
        offer.type.min_workers or offer.type.max_workers is not None or offer.available is not None
        for offer in snapshot.types
    )
    if has_limits or snapshot.requests:
        return plan_with_ray(snapshot)
    waiting = [entry.shape.resources for entry in snapshot.demand]
    nodes = tuple(
        node
        for node in snapshot.nodes
        if node.idle_s >= node.idle_timeout or any(resources.fits_in(node.free) for resources in waiting)
    )
    present = {node.type_name for node in nodes}
    types = tuple(
        offer
        for offer in snapshot.types
        if offer.type.name in present or any(resources.fits_in(offer.type.resources) for resources in waiting)
    )
    return plan_with_ray(replace(snapshot, nodes=nodes, types=types)) if nodes or waiting else Plan()


def ask_ray(snapshot: Snapshot) -> Answer:
    request = _scheduling_request(snapshot)
    started = time.process_time()
    reply = ResourceDemandScheduler().schedule(request)
    cpu_seconds = time.process_time() - started
    prices = {offer.type.name: offer.price for offer in snapshot.types}
    left = Counter(Resources.of(bundle.resources_bundle) for bundle in reply.infeasible_resource_requests)
    plan = Plan(
        launch=tuple(Launch(each.instance_type, each.count, (), "Ray's choice") for each in reply.to_launch),
        terminate=tuple(Termination(each.instance_id, each.details) for each in reply.to_terminate),
        unplaced=tuple(
            Unplaced(Kind.DEMAND, "", Shape(resources), count, Cause.IMPOSSIBLE, "Ray finds it infeasible")
            for resources, count in left.items()
        ),
        hourly_cost=sum(prices[each.instance_type] * each.count for each in reply.to_launch),
    )
    return Answer(plan, cpu_seconds)


def _scheduling_request(snapshot: Snapshot) -> SchedulingRequest:
    if snapshot.gangs or not all(node.owned for node in snapshot.nodes):
        raise NotImplementedError("gangs, and nodes that are not the cluster's own, are not translated for Ray")
    serving = [node for node in snapshot.nodes if node.serving]
    counts = Counter(node.type_name for node in serving)
    configs = {}
    for offer in snapshot.types:
        kind = offer.type
        in_stock = None if offer.available is None else counts[kind.name] + offer.available
        most = min(bound for bound in (kind.max_workers, in_stock, _NO_LIMIT) if bound is not None)
        configs[kind.name] = NodeTypeConfig(
            name=kind.name,
            min_worker_nodes=min(kind.min_workers, most),
            max_worker_nodes=most,
            resources=kind.resources.plain(),
            labels=dict(kind.node_labels),
        )
    requested = tuple(bundle for request in snapshot.requests for bundle in request.bundles)
    return SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=configs,
        max_num_nodes=snapshot.max_workers,
        idle_timeout_s=max((node.idle_timeout for node in serving), default=None),
        resource_requests=_by_count(tuple((entry.shape, entry.count) for entry in snapshot.demand)),
        cluster_resource_constraints=[ClusterResourceConstraint(resource_requests=_by_count(requested))]
        if requested
        else [],
        current_instances=[_instance(node) for node in serving],
    )


def _by_count(bundles: Bundles) -> list[ResourceRequestByCount]:
    return [ResourceRequestByCount(request=_bundle(shape), count=count) for shape, count in bundles]


def _bundle(shape: Shape) -> ResourceRequest:
    bundle = ResourceRequest(resources_bundle=shape.resources.plain())
    if shape.selector:
        constraints = bundle.label_selectors.add().label_constraints
        for rule in shape.selector.rules:
            operator = LabelSelectorOperator.Value("LABEL_OPERATOR_NOT_IN" if rule.negated else "LABEL_OPERATOR_IN")
            constraints.add(label_key=rule.key, operator=operator, label_values=rule.values)
    return bundle


def _instance(node: NodeView) -> AutoscalerInstance:
    record = Instance(
        instance_id=node.id, instance_type=node.type_name, status=Instance.ALLOCATED, node_kind=NodeKind.WORKER
    )
    if node.state is not State.READY:
        return AutoscalerInstance(cloud_instance_id=node.id, im_instance=record)
    record.status, record.node_id = Instance.RAY_RUNNING, node.id
    state = NodeState(
        node_id=node.id.encode(),
        ray_node_type_name=node.type_name,
        total_resources=node.total.plain(),
        available_resources=dict.fromkeys(node.total, 0) | node.free.plain(),
        labels=node.labels,
        status=NodeStatus.RUNNING if node.busy else NodeStatus.IDLE,
        # Ray lets a node go once it is past the timeout. The extra millisecond saves it from paying for one more tick.
        idle_duration_ms=0 if node.busy else int(node.idle_s * 1000) + 1,
    )
    return AutoscalerInstance(cloud_instance_id=node.id, ray_node=state, im_instance=record)
