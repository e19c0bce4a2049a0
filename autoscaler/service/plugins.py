"""Finds providers and engines by name, and loads configs with them."""

from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from autoscaler.config.cluster import Config, PluginChoice
from autoscaler.config.load import Role, load_config
from autoscaler.control.ports.engine import Engine, EngineContext
from autoscaler.control.ports.provider import Provider, ProviderContext
from autoscaler.model.errors import BadInput, did_you_mean, shown

BUILT_IN: dict[Role, tuple[str, ...]] = {
    "provider": ("aws", "local", "sge", "slurm"),
    "engine": ("dask", "luigi", "push", "ray"),
}


def find_plugin(role: Role, name: str) -> Any:
    if name in BUILT_IN[role]:
        return import_module(f"autoscaler.{role}s.{name}")
    installed = entry_points(group=f"autoscaler.{role}s")
    if name not in installed.names:
        known = sorted({*BUILT_IN[role], *installed.names})
        raise BadInput(f"expected one of {', '.join(known)}, got {shown(name)}{did_you_mean(name, known)}")
    try:
        return installed[name].load()
    except ImportError as error:
        raise BadInput(f"the plug-in {name} cannot be loaded: {error}") from None


def read_config(source: Path | Mapping[str, Any]) -> Config:
    return load_config(source, find_plugin)


def required_provider(config: Config) -> PluginChoice:
    if config.provider is None:
        message = "this needs a provider, such as `provider: {type: local}`"
        raise BadInput(config.document.located(message, ("provider",)))
    return config.provider


def create_provider(context: ProviderContext) -> Provider:
    choice = required_provider(context.config)
    provider: Provider = find_plugin("provider", choice.name).create(choice.settings, context)
    return provider


def create_engine(context: EngineContext) -> Engine | None:
    choice = context.config.engine
    if choice is None:
        return None
    try:
        engine: Engine = find_plugin("engine", choice.name).create(choice.settings, context)
    except ModuleNotFoundError as error:
        message = (
            f"the {choice.name} engine needs {error.name}: install hetero-autoscaler with its extra [{choice.name}]"
        )
        raise BadInput(message) from None
    return engine
