"""Names a minimum or maximum number of nodes in a message, after the config key or the call that set it."""

from typing import Literal, Self

from autoscaler.model.values import plural


class SetByCall(int):
    """A number of nodes that a call such as Dask's `scale()` has put in the place of a config key's value."""

    call: str

    def __new__(cls, nodes: int, call: str = "") -> Self:
        bound = super().__new__(cls, nodes)
        bound.call = call
        return bound


def describe_bound(key: Literal["min_workers", "max_workers"], nodes: int | None) -> str:
    """Such as "max_workers of 2", or "maximum of 2 nodes from adapt()"."""
    if isinstance(nodes, SetByCall):
        return f"{'minimum' if key == 'min_workers' else 'maximum'} of {plural(nodes, 'node')} from {nodes.call}"
    return f"{key} of {nodes}"
