"""Finds providers and engines by name, and loads configs with them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from autoscaler.config.cluster import Config, PluginChoice
from autoscaler.config.load import Role, load_config, load_identity, with_default_head
from autoscaler.control.journal import log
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


def read_config(source: Path | Mapping[str, Any], for_head: bool = False) -> Config:
    """`for_head` gives a file with no `head` the default one, so that its engine needs no address."""
    config = load_config(source, find_plugin)
    return with_default_head(config, find_plugin) if for_head else config


def read_for_ending(path: Path) -> Config:
    """Reads a config for `down`. It tolerates mistakes, which must not keep a cluster running."""
    try:
        return read_config(path)
    except BadInput as error:
        with suppress(BadInput):
            if (config := load_identity(path, find_plugin)).provider:
                log.warning("using only cluster_name and provider, as the config is invalid: %s", error)
                return config
        raise


def required_provider(config: Config) -> PluginChoice:
    if config.provider is None:
        message = "this needs a provider, such as `provider: {type: local}`"
        raise BadInput(config.document.located(message, ("provider",)))
    return config.provider


def create_provider(context: ProviderContext) -> Provider:
    """Creates the config's provider, or the first if there are several."""
    config = next(iter(context.config.parts().values()))
    choice, context = required_provider(config), replace(context, config=config, id_prefix=config.id_prefix)
    provider: Provider = find_plugin("provider", choice.name).create(choice.settings, context)
    return provider


def lacks_head(config: Config) -> bool:
    """Whether the engine's head or scheduler can only be the one that `up` starts."""
    ask = getattr(find_plugin("engine", config.engine.name), "lacks_head", None) if config.engine else None
    has_up = config.provider and hasattr(find_plugin("provider", config.provider.name), "cluster")
    return bool(config.settings.head and has_up and ask and ask(config))


def create_engine(context: EngineContext) -> Engine | None:
    choice = context.config.engine
    if choice is None:
        return None
    if lacks_head(context.config):
        message = (
            "names no running head or scheduler. `autoscaler up` starts one, with the loop beside it; "
            "to run the loop here, start one yourself and give its address"
        )
        raise BadInput(context.config.document.located(message, ("engine", "address")))
    try:
        engine: Engine = find_plugin("engine", choice.name).create(choice.settings, context)
    except ModuleNotFoundError as error:
        message = (
            f"the {choice.name} engine needs {error.name}: install hetero-autoscaler with its extra [{choice.name}]"
        )
        raise BadInput(message) from None
    return engine
