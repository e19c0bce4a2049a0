"""The Python client of a running loop: requests and capacity. Importing it loads no engine or cloud library."""

from importlib import import_module
from typing import Any

from autoscaler.client.capacity import Capacity, get_capacity
from autoscaler.client.connection import LoopNotRunning
from autoscaler.client.request import InfeasibleRequest, ResourceRequest, request_resources
from autoscaler.model.errors import AutoscalerError, BadInput

__all__ = [
    "AutoscalerError",
    "BadInput",
    "Capacity",
    "InfeasibleRequest",
    "LoopNotRunning",
    "ResourceRequest",
    "get_capacity",
    "request_resources",
]


def __getattr__(name: str) -> Any:
    # Only on demand, as it loads Dask and the whole loop.
    if name == "HeterogeneousCluster":
        return import_module("autoscaler.dask").HeterogeneousCluster
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
