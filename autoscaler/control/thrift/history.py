"""What the loop has seen of its work lately. It is not stored: after a restart, `auto` starts from five minutes."""

from collections import defaultdict, deque
from statistics import median_high

from autoscaler.control.context import Context
from autoscaler.control.records import NodeRecord
from autoscaler.model.amounts import ACCELERATORS, Resources
from autoscaler.model.demand import Kind, Shape
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Snapshot

_NEEDS_KEPT = 50
_NEEDS_TO_JUDGE_BY = 5
_USES_KEPT = 20
_ONE_BURST = 60.0  # uses of a type that are this close together count once
_BOOTS_KEPT = 9
_SHORTEST_BOOT = 60.0  # a node is billed for this long anyway
_SHAPES_PRICED = 5_000
_OVERSIZED = 5.0  # times the price of the usual node
_OFTEN = 4  # uses in an hour


def accelerators_of(resources: Resources) -> frozenset[str]:
    return ACCELERATORS.intersection(resources)


class History:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._needs: dict[frozenset[str], deque[float]] = defaultdict(lambda: deque(maxlen=_NEEDS_KEPT))
        self._usual: dict[frozenset[str], float] = {}
        self._waiting: dict[Shape, int] = {}
        self._prices: dict[Shape, float | None] = {}
        self._priced_with: object = None
        self._uses: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_USES_KEPT))
        self._boots: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_BOOTS_KEPT))
        self._idle_since: dict[str, float | None] = {}  # of each ready node at the last look; None: busy
        self.put_to_use: list[NodeRecord] = []  # since the last look

    def observe(self, snapshot: Snapshot) -> None:
        waiting = {entry.shape: entry.count for entry in snapshot.demand[:_NEEDS_KEPT]}
        for shape, count in waiting.items():
            if count > self._waiting.get(shape, 0) and (price := self.price_alone(shape)):
                needs = self._needs[accelerators_of(shape.resources)]
                needs.append(price)
                if len(needs) >= _NEEDS_TO_JUDGE_BY:
                    self._usual[accelerators_of(shape.resources)] = median_high(needs)
        self._waiting = waiting
        self._follow_nodes()

    def price_alone(self, shape: Shape) -> float | None:
        """Of the cheapest type that holds one such bundle."""
        types = self._context.catalogue.types
        if types is not self._priced_with or len(self._prices) > _SHAPES_PRICED:
            self._priced_with, self._prices = types, {}
        if shape not in self._prices:
            fitting = (kind for kind in types.values() if shape.fits(kind.resources, kind.node_labels))
            self._prices[shape] = min((kind.offerings[0].price for kind in fitting), default=None)
        return self._prices[shape]

    def usual_price(self, type_name: str) -> float | None:
        """What work with this type's accelerators has lately needed a node of. None: it is not `auto`, or not known."""
        kind = self._context.catalogue.types.get(type_name)
        if kind is None or kind.idle_timeout is not None:
            return None
        return self._usual.get(accelerators_of(kind.resources))

    def is_oversized(self, type_name: str, at: float) -> bool:
        """Far dearer than the usual work needs, and seldom called for: any small task that lands on it pins it."""
        usual = self.usual_price(type_name)
        if usual is None or self._context.catalogue.types[type_name].offerings[0].price <= _OVERSIZED * usual:
            return False
        return self.uses(type_name, since=at - 3600) < _OFTEN

    def uses(self, type_name: str, since: float) -> int:
        """How often a new or idle node of the type was put to use."""
        return sum(at >= since for at in self._uses[type_name])

    def boot_time(self, type_name: str) -> float:
        return max(_SHORTEST_BOOT, median_high(self._boots[type_name] or [0.0]))

    def _follow_nodes(self) -> None:
        now, before = self._context.timers.now, self._idle_since
        self._idle_since, self.put_to_use = {}, []
        for node in self._context.fleet.nodes.values():
            if node.state is not State.READY:
                continue
            self._idle_since[node.id] = node.idle_since
            if node.joined_at == now and node.id not in before:
                self._boots[node.type_name].append(now - node.created_at)
            was_idle_since = before.get(node.id, now if node.joined_at == now else None)
            if was_idle_since is not None and (node.idle_since is None or _worked_unseen(node, was_idle_since)):
                self.put_to_use.append(node)
                uses = self._uses[node.type_name]
                if not uses or now > uses[-1] + _ONE_BURST:
                    uses.append(now)


def _worked_unseen(node: NodeRecord, was_idle_since: float) -> bool:
    """A request also moves the start of idleness, and an engine's own clock moves it by a little."""
    has_moved = node.idle_since is not None and node.idle_since > was_idle_since + 1
    return has_moved and not any(hold.kind is Kind.REQUEST for hold in node.holds)
