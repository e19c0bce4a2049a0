"""Restricts one task of a `dask.delayed` graph."""

from collections.abc import Mapping
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from autoscaler.model.amounts import parse_amount, plain_amount
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_name


def restrict(task: Any, resources: Mapping[str, float | str] | None = None, *, movable: bool = False) -> Any:
    """The same delayed task, to run only on a worker with these resources. Its ancestors run anywhere.

    Use what this returns in the rest of the graph. `movable` says that it may be restarted on another node.
    """
    if not isinstance(task, Delayed) or task.key not in task.dask or not isinstance(task.dask, HighLevelGraph):
        raise BadInput(f"expected the result of calling a dask.delayed function, got {shown(task)}")
    graph, (name,) = task.dask, task.__dask_layers__()
    layer = graph.layers[name]
    added = ({"resources": _amounts(resources)} if resources else {}) | ({"movable": True} if movable else {})
    annotations = dict(layer.annotations or {})
    for kind, value in added.items():
        annotations[kind] = value if len(layer) == 1 else _for_one(task.key, value, annotations.get(kind))
    layers = {**graph.layers, name: MaterializedLayer(dict(layer), annotations=annotations)}
    return Delayed(task.key, HighLevelGraph(layers, graph.dependencies), length=task._length, layer=name)


def _amounts(resources: object) -> dict[str, float]:
    """Names stay as they are written, since Dask tells `gpu` from `GPU`."""
    if not isinstance(resources, Mapping):
        raise BadInput(f'expected resources such as {{"GPU": 1}}, got {shown(resources)}')
    amounts = {}
    for name, written in resources.items():
        try:
            if amount := parse_amount(parse_name(name), written):
                amounts[parse_name(name)] = plain_amount(amount)
        except BadInput as error:
            raise BadInput(f"resource {shown(name)}: {error}") from None
    return amounts


def _for_one(key: Any, value: Any, for_others: Any) -> Any:
    """For a layer that holds other tasks too, such as the blocks of an array."""
    return lambda asked: value if asked == key else for_others(asked) if callable(for_others) else for_others
