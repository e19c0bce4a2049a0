"""A price-aware autoscaler for clusters of mixed instance types. Importing this loads nothing heavy."""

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
