"""Nodes as EC2 instances. docs/aws.md is the manual."""

from autoscaler.control.ports.provider import Provider, ProviderContext
from autoscaler.providers.aws.catalogue import resolve_offline
from autoscaler.providers.aws.checks import check
from autoscaler.providers.aws.settings import Settings

__all__ = ["LOOKS_UP_SIZES", "Settings", "check", "create", "resolve_offline"]

LOOKS_UP_SIZES = True


def create(settings: Settings, context: ProviderContext) -> Provider:
    from autoscaler.providers.aws.provider import AwsProvider

    return AwsProvider(settings, context)
