"""Everything that a provider or an engine of your own may import. Other modules are internal, and may change."""

from autoscaler.config.fields import Section
from autoscaler.control.ports.engine import Drain, Engine, EngineContext, Member, Observation, Report
from autoscaler.control.ports.provider import (
    Instance,
    Lease,
    Misconfigured,
    NoStock,
    Notice,
    Order,
    Phase,
    Provider,
    ProviderContext,
    QuotaExceeded,
    Rejected,
    Resolved,
    TokenSpent,
    TooLarge,
)
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.demand import Demand, Gang, Request, Shape, Strategy
from autoscaler.model.labels import Selector
from autoscaler.providers.node_script import node_script

__all__ = [
    "Demand",
    "Drain",
    "Engine",
    "EngineContext",
    "Gang",
    "Instance",
    "InstanceType",
    "Lease",
    "Market",
    "Member",
    "Misconfigured",
    "NoStock",
    "Notice",
    "Observation",
    "Offering",
    "Order",
    "Phase",
    "Provider",
    "ProviderContext",
    "QuotaExceeded",
    "Rejected",
    "Report",
    "Request",
    "Resolved",
    "Resources",
    "Section",
    "Selector",
    "Shape",
    "Strategy",
    "TokenSpent",
    "TooLarge",
    "node_script",
]
