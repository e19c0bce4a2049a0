"""Applies what `scale` and `adapt` asked for to the config, as minimums and maximums."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autoscaler.config.cluster import Config
from autoscaler.control.records import Reason
from autoscaler.control.view import View
from autoscaler.model.bounds import SetByCall
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import SERVING, State
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Cause, Snapshot


@dataclass(frozen=True)
class Sizing:
    """In nodes. It only narrows what the config allows: the config's limits and minimums hold."""

    is_adaptive: bool = True
    # By type. An adaptive cluster drops each of these once it is reached; any other stays at `at_least`.
    at_least: Mapping[str, int] = field(default_factory=dict)
    at_most: Mapping[str, int] = field(default_factory=dict)
    minimum: int = 0
    maximum: int | None = None
    default_type: str = ""  # of the nodes that `minimum` adds
    idle_timeout: float | None = None  # for every type
    room: int | None = None  # for nodes of the default type, where other types leave less than `minimum`
    ending: Mapping[str, int] = field(default_factory=dict)  # by type: nodes that a fixed size does not count

    def scaled(self, counts: Mapping[str, int], present: Mapping[str, int], is_adaptive: bool) -> "Sizing":
        at_most = {name: count for name, count in {**self.at_most, **counts}.items() if count < present.get(name, 0)}
        return replace(self, is_adaptive=is_adaptive, at_least={**self.at_least, **counts}, at_most=at_most)

    def following(self, view: View, written: Config) -> "Sizing":
        """The same object, unless what the loop has last seen calls for other bounds."""
        sizing = self._without_reached(view.snapshot)
        room = self._room(view, written) if view.cluster.observation else self.room
        ending = self._ending(view, written)
        return sizing if (room, ending) == (self.room, self.ending) else replace(sizing, room=room, ending=ending)

    def _ending(self, view: View, written: Config) -> dict[str, int]:
        """Nodes that the provider will take, so that their successors come while there is still data to hand over.

        Only while those can be ordered: any longer, and waiting work could buy one too many as an old node goes.
        """
        ready = (node for node in view.nodes if node.state is State.READY)
        ending = Counter(node.type_name for node in ready if node.leaves_for(Reason.INTERRUPTED))
        staying = Counter(node.type_name for node in view.nodes if node.state in SERVING and not node.leaving)
        budget, limits = Budget(view.snapshot), {kind.name: kind.max_workers for kind in written.types}
        return {
            name: ending[name]
            for offer in view.snapshot.types
            if ending[name := offer.type.name] and self._is_fixed(name) and staying[name] < offer.type.min_workers
            if budget.allowed(replace(offer, type=replace(offer.type, max_workers=limits.get(name)))) >= 1
        }

    def _is_fixed(self, name: str) -> bool:
        return not self.is_adaptive or name in self.at_most

    def _room(self, view: View, written: Config) -> int | None:
        """At a limit, the minimum gives way to nodes of other types, and to one more if work waits for it."""
        snapshot, plan = view.snapshot, view.plan
        default = next((offer for offer in snapshot.types if offer.type.name == self.default_type), None)
        if not (self.is_adaptive and self.minimum and default):
            return None
        staying = {node.id for node in view.nodes if node.state in SERVING and node.type_name != self.default_type}
        others = [node for node in snapshot.nodes if node.serving and node.id in staying]
        budget, launched = Budget(snapshot, others), Counter[str]()
        for launch in plan.launch:
            launched[launch.type_name] += launch.count
        firm = next((kind.min_workers for kind in written.types if kind.name == self.default_type), 0)
        for offer in snapshot.types:
            name = offer.type.name
            coming = firm if offer is default else max(launched[name], offer.type.min_workers - budget.count(name))
            budget.add(name, offer.price, coming)
        held_back = (
            each.shape for each in plan.unplaced if each.cause is Cause.LIMIT and each.kind is not Kind.HEADROOM
        )
        shapes = [shape for shape in held_back if shape and not default.type.could_hold(shape)]
        able = [each for each in snapshot.types if any(map(each.type.could_hold, shapes)) and budget.allowed(each) >= 1]
        if able:
            budget.take(min(able, key=lambda offer: offer.price), 1)
        elif not others and launched.keys() <= {self.default_type}:
            return None
        room = firm + budget.allowed(replace(default, available=None, type=replace(default.type, max_workers=None)))
        return int(room) if room < self.minimum else None

    def _without_reached(self, snapshot: Snapshot) -> "Sizing":
        """The same object, unless the fleet has got to where `scale` sent it."""
        if not self.is_adaptive or not (self.at_least or self.at_most):
            return self
        floors = {offer.type.name: offer.type.min_workers for offer in snapshot.types}

        def ready(name: str) -> list[bool]:
            return [node.busy for node in snapshot.nodes if node.type_name == name and node.state is State.READY]

        at_most = {
            name: count
            for name, count in self.at_most.items()
            if len(ready(name)) > floors.get(name, 0) and not all(ready(name))
        }
        at_least = {
            name: count
            for name, count in self.at_least.items()
            if name in at_most or len(ready(name)) < min(count, floors.get(name, 0))
        }
        is_same = (at_least, at_most) == (self.at_least, self.at_most)
        return self if is_same else replace(self, at_least=at_least, at_most=at_most)

    def applied(self, config: Config) -> Config:
        floors = {kind.name: kind.min_workers for kind in config.types}
        bounds = (config.settings.max_workers, self.maximum if self.is_adaptive else None)
        most = min((bound for bound in bounds if bound is not None), default=None)
        most = None if most is None else max(most, sum(floors.values()))

        def lift(kind: InstanceType, wanted: int) -> None:
            left = None if most is None else most - sum(floors.values()) + floors[kind.name]
            allowed = min(bound for bound in (wanted, kind.max_workers, left) if bound is not None)
            floors[kind.name] = max(floors[kind.name], allowed)

        for kind in config.types:
            if kind.name in self.at_least:
                lift(kind, self.at_least[kind.name])
        for kind in config.types:
            if self.is_adaptive and kind.name == self.default_type:
                wanted = self.minimum - sum(floors.values()) + floors[kind.name]
                lift(kind, wanted if self.room is None else min(wanted, self.room))
        types = tuple(self._bounded(kind, floors[kind.name]) for kind in config.types)
        if most is not None and most != config.settings.max_workers:
            most = SetByCall(most, "adapt()")
        return replace(config, types=types, settings=config.settings.model_copy(update={"max_workers": most}))

    def _bounded(self, kind: InstanceType, floor: int) -> InstanceType:
        fixed = floor + (self.ending.get(kind.name, 0) if floor else 0) if self._is_fixed(kind.name) else None
        most = min((bound for bound in (fixed, kind.max_workers) if bound is not None), default=None)
        if most is not None and most != kind.max_workers:
            most = SetByCall(most, "scale()")
        if floor != kind.min_workers:
            floor = SetByCall(floor, "scale()" if floor <= self.at_least.get(kind.name, 0) else "adapt()")
        kind = kind if self.idle_timeout is None else replace(kind, idle_timeout=self.idle_timeout)
        return replace(kind, min_workers=floor, max_workers=most)
