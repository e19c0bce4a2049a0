"""Any other scheduler, which reports over HTTP."""

from autoscaler.config.fields import PositiveDuration, Section
from autoscaler.control.ports.engine import Engine, EngineContext


class Settings(Section):
    command: str | None = None
    """The shell command that runs a worker on a new node, with a token of its own in AUTOSCALER_TOKEN."""
    ttl: PositiveDuration = 30.0
    """How long a report of demand or of a worker counts, unless it is refreshed."""


def create(settings: Settings, context: EngineContext) -> Engine:
    from autoscaler.engines.push.engine import PushEngine

    return PushEngine(settings, context)
