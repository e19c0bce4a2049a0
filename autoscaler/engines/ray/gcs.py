"""All of the engine's calls into Ray. They are internal to Ray, and tests/engines/ray holds them to their contract.

This runs as a process of its own, which answers lines of JSON: Ray's client ends its process when the head stays
away, reads its token once, and cannot follow a restarted head. It imports nothing from this project.
"""

import asyncio
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_TIMEOUT = 10
_IDLE_TERMINATION, _PREEMPTION = 1, 2
_NOT_IN = 2
_STATUS = {1: "RUNNING", 2: "DEAD", 3: "IDLE", 4: "DRAINING"}
_ENDED_BY_A_DRAIN = (3, 4)

# The fields that are used of Ray's autoscaler.proto, as name:number:type. `*` is repeated, and `{` a map from text.
# The installed Ray's own classes would hide what a newer head says, and differ from one version to the next.
MESSAGES = {
    "GetClusterResourceStateReply": "cluster_resource_state:1:ClusterResourceState",
    "ClusterResourceState": "node_states:3:*NodeState pending_resource_requests:4:*ResourceRequestByCount "
    "pending_gang_resource_requests:5:*GangResourceRequest cluster_resource_constraints:6:*ClusterResourceConstraint "
    "cluster_session_name:7:string",
    "NodeState": "node_id:1:bytes instance_id:2:string available_resources:4:{double total_resources:5:{double "
    "status:8:int32 idle_duration_ms:9:int64 node_ip_address:10:string labels:13:{string",
    "ResourceRequestByCount": "request:1:ResourceRequest count:2:int64",
    "ResourceRequest": "resources_bundle:1:{double label_selectors:3:*LabelSelector",
    "LabelSelector": "label_constraints:1:*LabelSelectorConstraint",
    "LabelSelectorConstraint": "label_key:1:string operator:2:int32 label_values:3:*string",
    "GangResourceRequest": "requests:1:*ResourceRequest details:2:string bundle_selectors:3:*BundleSelector",
    "BundleSelector": "resource_requests:1:*ResourceRequest locality_requirement:2:LocalityRequirement",
    "LocalityRequirement": "locality_constraint:1:LocalityConstraint",
    "LocalityConstraint": "label_name:1:string",
    "ClusterResourceConstraint": "resource_requests:1:*ResourceRequestByCount",
    "AutoscalingState": "autoscaler_state_version:2:int64 pending_instance_requests:3:*PendingInstanceRequest "
    "infeasible_resource_requests:4:*ResourceRequest pending_instances:7:*PendingInstance "
    "failed_instance_requests:8:*FailedInstanceRequest",
    "PendingInstanceRequest": "ray_node_type_name:2:string count:3:int32 request_ts:4:int64",
    "PendingInstance": "ray_node_type_name:2:string instance_id:3:string details:5:string",
    "FailedInstanceRequest": "ray_node_type_name:2:string count:3:int32 reason:4:string start_ts:5:int64 "
    "failed_ts:6:int64",
    "ClusterConfig": "node_group_configs:3:*NodeGroupConfig",
    "NodeGroupConfig": "resources:1:{uint64 max_count:3:int32 name:4:string",
}


def message_classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    def add(message: Any, name: str, number: int, kind: str) -> None:
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_REPEATED if kind[0] in "*{" else field.LABEL_OPTIONAL
        if kind.startswith("{"):
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry", options={"map_entry": True})
            add(entry, "key", 1, "string")
            add(entry, "value", 2, kind[1:])
            field.type, field.type_name = field.TYPE_MESSAGE, f".{message.name}.{entry.name}"
        elif (kind := kind.lstrip("*")) in MESSAGES:
            field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
        else:
            field.type = getattr(field, f"TYPE_{kind.upper()}")

    file = descriptor_pb2.FileDescriptorProto(name="used_by_the_autoscaler.proto", syntax="proto3")
    for title, fields in MESSAGES.items():
        message = file.message_type.add(name=title)
        for name, number, kind in (field.split(":") for field in fields.split()):
            add(message, name, int(number), kind)
    return dict(message_factory.GetMessages([file]))


class Gcs:
    def __init__(self, address: str) -> None:
        from ray import _raylet

        self._messages, self._client = message_classes(), _raylet.GcsClient(address=address)
        self._v2_flag = _raylet.GCS_AUTOSCALER_V2_ENABLED_KEY.encode()
        self._totals_key = _raylet.GCS_AUTOSCALER_CLUSTER_CONFIG_KEY.encode()
        self._v2_namespace = _raylet.GCS_AUTOSCALER_STATE_NAMESPACE.encode()
        self._has_set_v2_flag = self._uses_constraints = False
        self._constraints: list[Any] = []
        self._stored_request: bytes | None = None
        self._totals: dict[str, int] | None = None
        self._records: dict[bytes, Any] = {}  # of the node table, by Ray's id
        metadata = json.loads(self._stored(b"CLUSTER_METADATA", b"cluster") or "{}")
        self._head = {
            "version": metadata.get("ray_version"),
            "python": metadata.get("python_version"),
            "has_monitor": bool(self._stored(b"AutoscalerMetricsAddress")),
        }

    def state(self) -> dict[str, Any]:
        state = self._state()
        if any(map(self._lacks_record, state.node_states)):
            self._records = {each.node_id: each for each in self._client.get_all_node_info(_TIMEOUT).values()}
        return {
            **self._head,
            # Every node has a label. A head that leaves those out leaves out the selectors too.
            "reports_selectors": all(node.labels for node in state.node_states if _STATUS.get(node.status) != "DEAD"),
            "session": state.cluster_session_name,
            "nodes": [self._node(node) for node in state.node_states],
            "pending": [_bundle(each.request, each.count) for each in state.pending_resource_requests],
            "groups": [_group(gang) for gang in state.pending_gang_resource_requests],
            "requested": self._requested(list(state.cluster_resource_constraints)),
        }

    def raylets(self, instance_id: str) -> dict[str, Any]:
        state = self._state()
        nodes = [self._node(node) for node in state.node_states if node.instance_id == instance_id]
        return {"session": state.cluster_session_name, "nodes": nodes}

    def actors(self, ray_ids: list[str]) -> list[dict[str, Any]]:
        """Those that run, or are starting, on these raylets."""

        async def actors(state: str) -> Any:
            return (await self._client.async_get_all_actor_info(actor_state_name=state, timeout=_TIMEOUT)).values()

        found = (actor for state in ("PENDING_CREATION", "RESTARTING", "ALIVE") for actor in asyncio.run(actors(state)))
        return [
            {
                "ray_id": actor.node_id.hex(),
                "class": actor.class_name,
                "namespace": actor.ray_namespace,
                "group": actor.placement_group_id.hex(),
                "resources": dict(actor.required_resources),
            }
            for actor in found
            if actor.node_id.hex() in ray_ids
        ]

    def drain(self, ray_id: str, deadline: float | None = None) -> bool:
        """With no deadline a busy node refuses. With one it takes no new work, and ends once it is idle."""
        reason = _IDLE_TERMINATION if deadline is None else _PREEMPTION
        accepted, _ = self._client.drain_node(ray_id, reason, "drained by the autoscaler", int((deadline or 0) * 1000))
        return bool(accepted)

    def report(self, **fields: Any) -> None:
        if not self._has_set_v2_flag:
            # Without it `ray status` ignores reports, and `request_resources` drops its label selectors.
            self._client.internal_kv_put(self._v2_flag, b"1", True, namespace=self._v2_namespace, timeout=_TIMEOUT)
            self._has_set_v2_flag = True
        state = self._messages["AutoscalingState"](**fields)
        self._client.report_autoscaling_state(state.SerializeToString(), timeout_s=_TIMEOUT)

    def publish(self, totals: dict[str, int]) -> None:
        """As one group. Told of each type, some versions of Data would ask for a node of each, with GPUs or not."""
        if totals != self._totals:
            groups = [{"name": "whole cluster", "resources": totals, "max_count": 1}] if totals else []
            config = self._messages["ClusterConfig"](node_group_configs=groups).SerializeToString()
            # `report_cluster_config` stores it here too, but has no time-out.
            self._client.internal_kv_put(self._totals_key, config, True, namespace=self._v2_namespace, timeout=_TIMEOUT)
            self._totals = totals

    def _state(self) -> Any:
        reply = self._client.get_cluster_resource_state(timeout_s=_TIMEOUT)
        return self._messages["GetClusterResourceStateReply"].FromString(reply).cluster_resource_state

    def _lacks_record(self, node: Any) -> bool:
        """Only the node table says why a node ended, and on older heads which labels it has."""
        record = self._records.get(node.node_id)
        if _STATUS.get(node.status) == "DEAD":
            return bool(node.instance_id) and (record is None or record.state != record.DEAD)
        return not node.labels and record is None

    def _node(self, node: Any) -> dict[str, Any]:
        record = self._records.get(node.node_id)
        return {
            "ray_id": node.node_id.hex(),
            "instance_id": node.instance_id,
            "ip": node.node_ip_address,
            "status": _STATUS.get(node.status, "RUNNING"),  # one that a newer Ray has added counts as busy
            "was_drained": record is not None and record.death_info.reason in _ENDED_BY_A_DRAIN,
            "idle_s": node.idle_duration_ms / 1000,
            "total": dict(node.total_resources),
            "free": dict(node.available_resources),
            "labels": dict(node.labels or (record.labels if record else {})),
        }

    def _requested(self, constraints: list[Any]) -> list[dict[str, Any]]:
        """A process that connected before the first report stores its request elsewhere. The later one counts."""
        stored = self._stored(b"autoscaler_resource_request")
        if constraints != self._constraints:
            self._uses_constraints = bool(constraints)
        elif stored != self._stored_request:
            self._uses_constraints = False
        self._constraints, self._stored_request = constraints, stored
        if self._uses_constraints:
            return [_bundle(each.request, each.count) for one in constraints for each in one.resource_requests]
        # Some versions wrap each bundle.
        entries = json.loads(stored or "[]")
        bundles = (each["resources"] if isinstance(each.get("resources"), dict) else each for each in entries)
        return [{"resources": bundle, "selectors": [], "count": 1} for bundle in bundles]

    def _stored(self, key: bytes, namespace: bytes | None = None) -> Any:
        return self._client.internal_kv_get(key, namespace=namespace, timeout=_TIMEOUT)


def _group(gang: Any) -> dict[str, Any]:
    first = gang.bundle_selectors[0] if gang.bundle_selectors else None
    return {
        "details": gang.details,
        "bundles": [_bundle(each) for each in (first.resource_requests if first else gang.requests)],
        "reports_selectors": first is not None or not gang.requests,
        "same_label": first.locality_requirement.locality_constraint.label_name if first else "",
    }


def _bundle(request: Any, count: int = 1) -> dict[str, Any]:
    selectors = [
        [[rule.label_key, list(rule.label_values), rule.operator == _NOT_IN] for rule in selector.label_constraints]
        for selector in request.label_selectors
    ]
    return {"resources": dict(request.resources_bundle), "selectors": selectors, "count": count}


def _serve(address: str) -> None:
    # Ray's native code logs to standard output.
    answers, lock, connecting = os.fdopen(os.dup(1), "w"), threading.Lock(), threading.Lock()
    os.dup2(2, 1)
    connected: list[Gcs] = []

    def perform(call: str, arguments: dict[str, Any]) -> Any:
        with connecting:
            if call == "version":
                import ray

                return ray.__version__
            if not connected:
                connected.append(Gcs(address))
        return getattr(connected[0], call)(**arguments)

    def answer(number: int, call: str, arguments: dict[str, Any]) -> None:
        try:
            reply = [number, perform(call, arguments), None]
        except Exception as error:
            reply = [number, None, f"{type(error).__name__}: {error}"]
        with lock:
            print(json.dumps(reply), file=answers, flush=True)

    drains, others = ThreadPoolExecutor(16), ThreadPoolExecutor(4)
    for line in sys.stdin:
        number, call, arguments = json.loads(line)
        (drains if call in ("raylets", "drain") else others).submit(answer, number, call, arguments)
    os._exit(0)  # the loop is gone, and a call may hang


if __name__ == "__main__":
    _serve(sys.argv[1])
