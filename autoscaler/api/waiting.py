"""All pending work, each shape and gang with what it waits for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from autoscaler.control.decision import Gate
from autoscaler.control.loop import Loop
from autoscaler.control.view import View
from autoscaler.model.demand import Bundles, Hold, Kind, Shape, describe_bundles
from autoscaler.model.lifecycle import SERVING, State
from autoscaler.model.values import plural
from autoscaler.planner.snapshot import Cause, NodeView, Unplaced

DRY_RUN = "this is a dry run"
_HAS_ROOM = "ready nodes have room, but the engine has not placed the work there yet"
_DOUBTED = "nodes are joining, so the loop checks the demand again before it launches more"


@dataclass
class Waiting:
    kind: Kind
    name: str  # what `explain` takes: a gang's name, or else the shape as it is printed
    bundles: Bundles
    count: int = 0
    reasons: Counter[str] = field(default_factory=Counter)  # bundles, by what they wait for
    stuck: int = 0  # bundles for which nothing is on its way
    remedies: dict[str, None] = field(default_factory=dict)
    node_ids: dict[str, None] = field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "shape": describe_bundles(self.bundles) if self.kind is Kind.GANG else self.name,
            "count": self.count,
            "stuck": self.stuck,
            "remedy": self.remedy,
            "reasons": [{"count": count, "reason": reason} for reason, count in self.reasons.items()],
        }

    @property
    def remedy(self) -> str:
        return " ".join(filter(None, self.remedies))

    def wait(self, count: int, reason: str, remedy: str | None = None) -> None:
        """The bundles are stuck if there is a `remedy`, even an empty one."""
        self.reasons[reason] += count
        if remedy is not None:
            self.stuck += count
            self.remedies[remedy] = None


class _Tally:
    def __init__(self, view: View) -> None:
        self.entries: dict[tuple[Kind, object], Waiting] = {}
        snapshot = view.snapshot
        pending = [(Kind.DEMAND, each.shape, each.count) for each in snapshot.demand]
        for kind, shape, count in (*pending, *((Kind.HEADROOM, *bundle) for bundle in snapshot.headroom)):
            self.entries.setdefault((kind, shape), Waiting(kind, str(shape), ((shape, 1),))).count += count
        for gang in snapshot.gangs:
            size = sum(count for _, count in gang.bundles)
            self.entries[Kind.GANG, gang.name] = Waiting(Kind.GANG, gang.name, gang.bundles, size)

    def find(self, kind: Kind, name: str, shape: Shape | None) -> Waiting | None:
        return self.entries.get((kind, name if kind is Kind.GANG else shape))

    def place(self, hold: Hold, node_id: str, reason: str) -> None:
        entry = self.find(hold.kind, hold.name, hold.shape)
        if entry and hold.kind is Kind.HEADROOM and reason == _HAS_ROOM:
            entry.count -= hold.count
        elif entry:
            entry.wait(hold.count, reason)
            entry.node_ids[node_id] = None


def held_up(loop: Loop, view: View) -> Mapping[str, str]:
    """By type: why its planned launches are not being made."""
    dry = {launch.type_name: DRY_RUN for launch in view.plan.launch if loop.dry_run}
    return {**dry, **view.decision.held_up}


def stuck_requests(loop: Loop, view: View) -> dict[str, str]:
    """The requests for a part of which nothing is on its way, each with its remedy."""
    obstacles = held_up(loop, view)
    stuck = {
        hold.name: _remedy_for(obstacles[launch.type_name], loop)
        for launch in view.plan.launch
        for hold in launch.holds
        if hold.kind is Kind.REQUEST and launch.type_name in obstacles
    }
    # In the order in which a request's reason is chosen.
    for short in sorted(view.plan.unplaced, key=lambda entry: entry.cause is Cause.IMPOSSIBLE):
        if short.kind is Kind.REQUEST and (remedy := _remedy_for_unplaced(short, view)) is not None:
            stuck[short.name] = remedy
    return stuck


def _remedy_for_unplaced(short: Unplaced, view: View) -> str | None:
    """None if the cause passes by itself, and empty if the reason has its remedy in it."""
    types_key = view.snapshot.types_key
    if short.cause is Cause.UNAVAILABLE:
        return f"The loop keeps trying. Fix the cause, or add another type to {types_key}."
    if short.cause is Cause.LIMIT and not short.reason.endswith(types_key):
        if going := sum(node.state not in SERVING for node in view.cluster.unsteady.values()):
            return f"The limit counts {plural(going, 'node')} being removed. If that is not enough, raise that limit."
        return "To allow more nodes, raise that limit."
    return "" if short.cause in (Cause.LIMIT, Cause.IMPOSSIBLE) else None


def _remedy_for(obstacle: str, loop: Loop) -> str:
    if obstacle == DRY_RUN:
        return "Start the loop without --dry-run."
    if obstacle is Gate.PAUSED:
        first = "Start the loop without --dry-run, and then run" if loop.dry_run else "Run"
        return f"{first} `autoscaler resume`."
    if isinstance(obstacle, Gate):
        return "If this lasts, fix the problem that `autoscaler status` lists."
    return "To fall back to on-demand sooner, lower spot_wait."


def _waiting_for(node: NodeView) -> str:
    if node.state is State.READY:
        return _HAS_ROOM
    if node.state is State.REQUESTED:
        return f"{node.type_name} nodes are requested, and the provider has not started them yet"
    return f"{node.type_name} nodes are {'in the queue' if node.queued else 'booting'}"


def waiting_work(loop: Loop, view: View) -> list[Waiting]:
    """What is stuck comes first. Requests are not pending work, and headroom is only while it is missing."""
    tally, plan, obstacles = _Tally(view), view.plan, held_up(loop, view)
    for short in plan.unplaced:
        if entry := tally.find(short.kind, short.name, short.shape):
            entry.wait(short.count if short.shape else entry.count, short.reason, _remedy_for_unplaced(short, view))
    for launch in plan.launch:
        obstacle = obstacles.get(launch.type_name)
        reason = f"{launch.type_name} nodes are being launched"
        if obstacle:
            reason = f"{launch.type_name} is not launched: {obstacle}"
        for hold in launch.holds:
            if entry := tally.find(hold.kind, hold.name, hold.shape):
                entry.wait(hold.count * launch.count, reason, obstacle and _remedy_for(obstacle, loop))
    for node in view.snapshot.nodes:
        for hold in plan.placed.get(node.id, ()):
            tally.place(hold, node.id, _waiting_for(node))
    entries = [entry for entry in tally.entries.values() if entry.count > 0]
    for entry in entries:
        if (rest := entry.count - entry.reasons.total()) > 0:
            entry.wait(rest, _DOUBTED)
    return sorted(entries, key=lambda entry: (-entry.stuck, -entry.count, entry.name))
