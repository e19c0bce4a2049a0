"""Restricts one task of a `dask.delayed` graph."""

from collections.abc import Mapping
from typing import Any

from dask.base import tokenize
from dask.delayed import Delayed, DelayedLeaf
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from autoscaler.model.amounts import parse_amount, plain_amount
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_name


def restrict(task: Any, resources: Mapping[str, float | str] | None = None, *, movable: bool = False) -> Any:
    """The same delayed task, to run only on a worker with these resources. Its ancestors run anywhere.

    Use what this returns in the rest of the graph. `movable` says that it may be restarted on another node.
    """
    if not isinstance(task, Delayed) or isinstance(task, DelayedLeaf):
        raise BadInput(f"expected the result of calling a dask.delayed function, got {shown(task)}")
    (below,) = task.__dask_layers__()
    inherited = task.dask.layers[below].annotations if isinstance(task.dask, HighLevelGraph) else None
    added = ({"resources": _amounts(resources)} if resources else {}) | ({"movable": True} if movable else {})
    # Annotations belong to layers, and the task may share its own with others, so it is repeated in one on top.
    layer = MaterializedLayer({task.key: task.dask[task.key]}, annotations={**(inherited or {}), **added})
    name = f"restricted-{tokenize(task.key, below, added)}"
    return Delayed(task.key, HighLevelGraph.from_collections(name, layer, [task]), length=task._length, layer=name)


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
