"""Nodes as EC2 instances. docs/guides/aws.md is the manual."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from autoscaler.config.cluster import Config
from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Provider, ProviderContext
from autoscaler.providers.aws.checks import before_up, check
from autoscaler.providers.aws.offline import resolve_offline
from autoscaler.providers.aws.settings import Settings

if TYPE_CHECKING:
    from autoscaler.providers.aws.deployment.cluster import Cluster

__all__ = [
    "LOOKS_UP_SIZES",
    "Settings",
    "before_up",
    "check",
    "cluster",
    "create",
    "online_warnings",
    "resolve_offline",
]

LOOKS_UP_SIZES = True


def online_warnings(config: Config) -> list[str]:
    from autoscaler.providers.aws.online_checks import warnings_of

    return warnings_of(config)


def cluster(config: Config, clock: Clock, sleep: Callable[[float], None]) -> "Cluster":
    from autoscaler.providers.aws.deployment.cluster import Cluster

    return Cluster(config, clock, sleep)


def create(settings: Settings, context: ProviderContext) -> Provider:
    from autoscaler.providers.aws.provider import AwsProvider

    return AwsProvider(settings, context)
