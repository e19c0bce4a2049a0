"""The warnings for Dask work that a limit has stalled, each with its remedy."""

from collections.abc import Iterator
from enum import StrEnum

from autoscaler.engines.dask.fleet import Fleet
from autoscaler.engines.dask.summary import Summary

_MOST_NAMED = 5


class Limiter(StrEnum):
    """What has set the limits, since a cluster object lays its own over the config's."""

    CONFIG = "the config"
    ADAPT = "the config, with the maximum of adapt(),"
    SCALE = "the size that scale() has fixed"


_ADVICE = {
    Limiter.CONFIG: "raise that limit in the config",
    Limiter.ADAPT: "raise that limit, in adapt() or in the config",
    Limiter.SCALE: "within the size that scale() has fixed no other node comes, so call adapt(), or scale() with an "
    "instance_type that fits",
}


def stall_warnings(fleet: Fleet, summary: Summary, limiter: Limiter) -> Iterator[str]:
    nodes = [node for key, node in summary.nodes.items() if key in fleet.nodes]
    holding = {
        "results that no other node can take": any(node.results for node in nodes),
        "tasks that wait for others, actors or a shuffle": any(node.is_held for node in nodes),
    }
    held = " and ".join(what for what, is_so in holding.items() if is_so)
    cause = f", and the nodes hold {held}" if held and limiter is not Limiter.SCALE else ""
    for entry in fleet.stalled[:_MOST_NAMED]:
        yield (
            f"Dask work is stalled: tasks need {entry.shape}, but {entry.reason}{cause}; "
            f"this can last for ever; {_ADVICE[limiter]}"
        )
