"""Resolves a config's sizes and prices for the commands that run without a loop."""

from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.control.ports.provider import ProviderContext, Resolved
from autoscaler.control.resolver import of_each
from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import create_provider, find_plugin
from autoscaler.service.state_folder import StateFolder


def provider_context(config: Config) -> ProviderContext:
    return ProviderContext(config, StateFolder(config.settings.cluster_name).path)


def resolve_types(config: Config, online: bool = False) -> Resolved:
    """Offline, a provider may still add what it has looked up before. A type's size may stay unknown."""
    try:
        return of_each(config, _online if online else _offline)
    except BadInput as error:
        raise BadInput(config.document.located(str(error), error.at) if error.at else str(error)) from None


def _online(config: Config) -> Resolved:
    found = create_provider(provider_context(config)).resolve(config)
    return replace(found, warnings=(*found.warnings, *dict.fromkeys(found.unusable.values())))


def _offline(config: Config) -> Resolved:
    plugin = find_plugin("provider", config.provider.name) if config.provider else None
    resolved: Resolved = getattr(plugin, "resolve_offline", lambda _: Resolved(config.types))(config)
    return resolved
