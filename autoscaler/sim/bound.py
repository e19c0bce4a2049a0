"""A bill that no autoscaler can go below, even one that knows the future and makes tasks wait."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import highspy

from autoscaler.model.amounts import GPU, UNIT, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape

_MOST_PAIRS = 30_000  # of a shape and a type
_Column = tuple[float, float, dict[Hashable, float]]  # its cost, its upper limit, and its entry in each row


def lower_bound(hours: Mapping[Shape, float], types: Sequence[InstanceType], span_hours: float = 0.0) -> float:
    """The cheapest node-hours that hold each shape's hours on types that it fits, with no boot, idling or limits.

    Prepaid nodes are free for `span_hours`.
    """
    hours = {shape: spent for shape, spent in hours.items() if spent and shape.resources}
    if not hours:
        return 0.0
    return (_by_shape if len(hours) * len(types) <= _MOST_PAIRS else _by_resource)(hours, types, span_hours)


def _node_hours(kind: InstanceType, rows: dict[Hashable, float], span_hours: float) -> list[_Column]:
    price = next((each.price for each in kind.offerings if not each.prepaid), kind.price)
    prepaid = kind.prepaid + sum(kind.reserved.values())
    return [(price, highspy.kHighsInf, rows), *([(0.0, prepaid * span_hours, rows)] if prepaid else [])]


def _by_shape(hours: Mapping[Shape, float], types: Sequence[InstanceType], span_hours: float) -> float:
    columns: list[_Column] = []
    for kind in types:
        rows: dict[Hashable, float] = {}
        for shape in hours:
            if kind.could_hold(shape):
                shares: dict[Hashable, float] = {
                    (kind.name, row): -share for row, share in _shares(shape, kind).items()
                }
                columns.append((0.0, highspy.kHighsInf, {shape: 1.0, **shares}))
                rows.update(dict.fromkeys(shares, 1.0))
        columns += _node_hours(kind, rows, span_hours)
    return _cheapest_cover(columns, dict(hours.items()))


def _shares(shape: Shape, kind: InstanceType) -> dict[Hashable, float]:
    """On any one node, each of these adds up to at most 1 over its tasks."""
    shares: dict[Hashable, float] = {name: amount / kind.resources[name] for name, amount in shape.resources.items()}
    for name, amount in shape.resources.items():
        # At most n tasks that each take over 1/(n+1) of a resource share a node.
        for most in (1, 2, 3):
            if slots := (amount * (most + 1) - 1) // kind.resources[name]:
                shares[name, most] = slots / most
    if kind.resources.get(GPU, 0) % UNIT == 0 and (devices := (shape.resources.get(GPU, 0) + UNIT // 2 - 1) // UNIT):
        shares[GPU, "over half a device"] = devices * UNIT / kind.resources[GPU]
    return shares


def _by_resource(hours: Mapping[Shape, float], types: Sequence[InstanceType], span_hours: float) -> float:
    """Weaker, as a task may here take its resources from several nodes, but of a size that suits any trace."""
    scale = Resources.total(kind.resources for kind in types)
    needed: dict[Hashable, float] = defaultdict(float)
    for shape, spent in hours.items():
        for name, amount in shape.resources.items():
            needed[name] += spent * amount / scale[name]
    columns: list[_Column] = []
    for kind in types:
        columns += _node_hours(kind, {name: size / scale[name] for name, size in kind.resources.items()}, span_hours)
    return _cheapest_cover(columns, needed)


def _cheapest_cover(columns: Sequence[_Column], needed: Mapping[Hashable, float]) -> float:
    rows = {row: number for number, row in enumerate({row: None for *_, entries in columns for row in entries})}
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    for row in rows:
        solver.addRow(needed.get(row, 0.0), highspy.kHighsInf, 0, [], [])
    for cost, most, entries in columns:
        solver.addCol(cost, 0, most, len(entries), [rows[row] for row in entries], list(entries.values()))
    solver.run()
    return float(solver.getObjectiveValue()) if solver.getModelStatus() == highspy.HighsModelStatus.kOptimal else 0.0
