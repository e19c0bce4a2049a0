from dataclasses import dataclass

from autoscaler.config.schema import ConfigFile
from autoscaler.control.backoff import Backoff
from autoscaler.control.calls import Calls
from autoscaler.control.catalogue import Catalogue
from autoscaler.control.fleet import Fleet
from autoscaler.control.journal import Journal
from autoscaler.control.ports.engine import Engine
from autoscaler.control.ports.provider import Provider
from autoscaler.control.records import NodeRecord
from autoscaler.control.stock import Stock
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import InstanceType


@dataclass(frozen=True, slots=True)
class Context:
    """What the steps of a tick share. Only the loop's thread changes any of it."""

    provider: Provider
    engine: Engine | None
    calls: Calls
    timers: Timers
    journal: Journal
    fleet: Fleet
    catalogue: Catalogue
    stock: Stock
    backoff: Backoff

    @property
    def settings(self) -> ConfigFile:
        return self.catalogue.config.settings

    def current_type(self, node: NodeRecord) -> InstanceType | None:
        """The node's type, unless that has been removed, or edited in a way that the node does not show."""
        kind = self.catalogue.types.get(node.type_name)
        return kind if kind and kind.fingerprint == node.fingerprint else None

    def is_protected(self, node: NodeRecord) -> bool:
        """With no engine to say what is busy, a node that covers a request may be running its work."""
        return self.engine is None and node.joined_at is not None and bool(node.requested)

    def blame_type(self, node: NodeRecord, cause: str) -> None:
        if self.current_type(node):
            self.backoff.failed(node, cause)
