"""The engine for any other scheduler, which reports its demand and workers over HTTP."""

from collections.abc import Callable

from autoscaler.config.cluster import Config
from autoscaler.config.fields import PositiveDuration, Section
from autoscaler.control.ports.engine import HEAD_API_PORT, Engine, EngineContext, HeadService


class Settings(Section):
    """A scheduler of your own reports its demand and its workers over HTTP."""

    command: str | None = None
    """The shell command that runs a worker on a new node. It finds a token of its own in `AUTOSCALER_TOKEN`. Without a
    command, a node only stays up.
    """
    ttl: PositiveDuration = 30.0
    """How long a report of demand or of a worker stays valid, unless it is sent again."""


def create(settings: Settings, context: EngineContext) -> Engine:
    from autoscaler.engines.push.engine import PushEngine

    return PushEngine(settings, context)


def head_service(config: Config, address: str, send: Callable[..., str]) -> HeadService:
    """The user's own scheduler and the nodes report to the loop, so it listens beyond loopback."""
    api = config.settings.api
    url = f"{'https' if api.tls_cert else 'http'}://{address}:{api.port or HEAD_API_PORT}"
    return HeadService(config={"api": {"host": "0.0.0.0", "public_url": api.public_url or url}})
