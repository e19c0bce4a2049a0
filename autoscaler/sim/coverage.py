"""Of the node-time that minimums and requests asked for, the share that ready nodes supplied."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.model.demand import Request
from autoscaler.model.lifecycle import State
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Buyable, NodeView, Snapshot
from autoscaler.sim.replay import Replay

_Place = tuple[str, Offering | None]  # a type, and where it was bought
_Requests = tuple[Request, ...]


def floor_covered(replay: Replay, end: float, with_minimums: bool = True) -> float:
    """1 where nothing was asked for. Requests count as the nodes that would be bought for them alone."""
    types = {kind.name: kind for kind in replay.config.types}
    minimums = {name: kind.min_workers for name, kind in types.items() if kind.min_workers and with_minimums}
    if not minimums and not replay.workload.requests:
        return 1.0
    nodes_for = cache(lambda requests: _nodes_for(requests, replay.config.types))
    share_held = cache(lambda requests, places: _share_held(requests, places, types))
    by_type: Counter[str] = Counter()
    by_place: Counter[_Place] = Counter()
    requests: _Requests = ()
    asked = supplied = before = 0.0
    for at, change in _changes(replay, end):
        if seconds := min(at, end) - before:
            asked += seconds * sum(minimums.values())
            supplied += seconds * sum(min(by_type[name], least) for name, least in minimums.items())
            if any(request.bundles for request in requests):
                asked += seconds * nodes_for(requests)
                supplied += seconds * nodes_for(requests) * share_held(requests, frozenset((+by_place).items()))
            before += seconds
        if isinstance(change, dict):
            by_place.update(change)
            by_type.update({name: step for (name, _), step in change.items()})
        else:
            requests = change
    return supplied / asked if asked else 1.0


def _changes(replay: Replay, end: float) -> list[tuple[float, dict[_Place, int] | _Requests]]:
    changes: list[tuple[float, dict[_Place, int] | _Requests]] = [*replay.workload.requests, (end, ())]
    for rental in replay.cloud.rentals:
        if rental.ready_at is not None:
            place = rental.kind.name, rental.kind.bought_as
            changes += [(rental.ready_at, {place: 1}), (rental.ended_at or end, {place: -1})]
    return sorted(changes, key=lambda change: change[0])


def _nodes_for(requests: _Requests, types: Sequence[InstanceType]) -> int:
    plan = planning.plan(Snapshot(tuple(Buyable(kind, kind.price) for kind in types), requests=requests))
    return max(1, sum(launch.count for launch in plan.launch))


def _share_held(requests: _Requests, places: frozenset[tuple[_Place, int]], types: dict[str, InstanceType]) -> float:
    nodes: list[NodeView] = []
    for (name, offering), count in sorted(places, key=str):
        size, labels = types[name].resources, types[name].labels_in(offering)
        nodes += [NodeView(str(len(nodes) + n), name, State.READY, size, size, labels) for n in range(count)]
    plan = planning.plan(Snapshot((), tuple(nodes), requests=requests))
    bundles = sum(count for request in requests for _, count in request.bundles)
    return 1 - sum(entry.count for entry in plan.unplaced) / bundles
