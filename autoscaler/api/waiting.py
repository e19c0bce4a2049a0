"""All pending work, each shape and gang with what it waits for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from autoscaler.control.loop import Loop
from autoscaler.control.view import View
from autoscaler.model.demand import Bundles, Hold, Kind, Shape, describe_bundles
from autoscaler.model.lifecycle import State

DRY_RUN = "this is a dry run"
_HAS_ROOM = "there is room on ready nodes, and the engine has yet to place them"
_DOUBTED = "nodes are joining, and the loop observes again before it buys more"


@dataclass
class Waiting:
    kind: Kind
    name: str  # what `explain` takes: a gang's name, or else the shape as it is printed
    bundles: Bundles
    count: int = 0
    reasons: Counter[str] = field(default_factory=Counter)  # bundles, by what they wait for
    stuck: int = 0  # bundles for which nothing is on its way
    node_ids: dict[str, None] = field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "shape": describe_bundles(self.bundles) if self.kind is Kind.GANG else self.name,
            "count": self.count,
            "stuck": self.stuck,
            "reasons": [{"count": count, "reason": reason} for reason, count in self.reasons.items()],
        }

    def wait(self, count: int, reason: str, is_stuck: bool = False) -> None:
        self.reasons[reason] += count
        self.stuck += count if is_stuck else 0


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


def waiting_work(loop: Loop, view: View) -> list[Waiting]:
    """What is stuck comes first. Requests are not pending work, and headroom is only while it is missing."""
    tally, plan, obstacles = _Tally(view), view.plan, held_up(loop, view)
    for short in plan.unplaced:
        if entry := tally.find(short.kind, short.name, short.shape):
            entry.wait(short.count if short.shape else entry.count, short.reason, is_stuck=True)
    for launch in plan.launch:
        obstacle = obstacles.get(launch.type_name)
        reason = f"{launch.type_name} nodes are being launched"
        if obstacle:
            reason = f"{launch.type_name} is not launched: {obstacle}"
        for hold in launch.holds:
            if entry := tally.find(hold.kind, hold.name, hold.shape):
                entry.wait(hold.count * launch.count, reason, is_stuck=obstacle is not None)
    for node in view.snapshot.nodes:
        for hold in plan.placed.get(node.id, ()):
            on_the_way = f"{node.type_name} nodes are {'in the queue' if node.queued else 'booting'}"
            tally.place(hold, node.id, _HAS_ROOM if node.state is State.READY else on_the_way)
    entries = [entry for entry in tally.entries.values() if entry.count > 0]
    for entry in entries:
        if (rest := entry.count - entry.reasons.total()) > 0:
            entry.wait(rest, _DOUBTED)
    return sorted(entries, key=lambda entry: (-entry.stuck, -entry.count, entry.name))
