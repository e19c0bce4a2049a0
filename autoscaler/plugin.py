"""All that a third party's provider or engine may import. Other modules are internal, and may change."""

from autoscaler.config.fields import Section
from autoscaler.control.ports.engine import Drain, Engine, EngineContext, Member, Observation
from autoscaler.control.ports.provider import (
    Instance,
    Misconfigured,
    NoStock,
    Order,
    Phase,
    Provider,
    ProviderContext,
    QuotaExceeded,
)
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.model.demand import Demand, Shape
from autoscaler.providers.node_script import node_script

__all__ = [
    "Demand",
    "Drain",
    "Engine",
    "EngineContext",
    "Instance",
    "InstanceType",
    "Member",
    "Misconfigured",
    "NoStock",
    "Observation",
    "Offering",
    "Order",
    "Phase",
    "Provider",
    "ProviderContext",
    "QuotaExceeded",
    "Resources",
    "Section",
    "Shape",
    "node_script",
]
