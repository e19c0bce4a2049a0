"""Loads a config file or a dict into a checked `Config`."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from autoscaler.config import ray_dialect
from autoscaler.config.cluster import Config, PluginChoice, instance_type
from autoscaler.config.document import Document, parse_document
from autoscaler.config.fields import validated
from autoscaler.config.prices import with_price_file
from autoscaler.config.schema import ConfigFile, PluginEntry
from autoscaler.config.software import requirements
from autoscaler.config.text import read_text
from autoscaler.model.amounts import ACCELERATORS, CPU, MEMORY
from autoscaler.model.catalogue import Market
from autoscaler.model.errors import BadInput, did_you_mean

Role = Literal["provider", "engine"]
FindPlugin = Callable[[Role, str], Any]


def load_config(source: Path | Mapping[str, Any], find_plugin: FindPlugin) -> Config:
    if isinstance(source, Path):
        return parse_config(read_text(source), source, find_plugin)
    return _checked(Document("config", source), Path.cwd(), find_plugin)


def parse_config(text: str, path: Path, find_plugin: FindPlugin) -> Config:
    repeats: list[str] = []
    document = parse_document(text, str(path), repeats)
    if is_jobqueue_file(document.data):
        command = shlex.join(["autoscaler", "init", "--from", str(path)])
        raise BadInput(f"{path}: is a file of dask-jobqueue; `{command}` writes a config from it")
    if repeats and not ray_dialect.is_ray_file(document.data):
        raise BadInput(repeats[0])
    if document.data is None:
        raise BadInput(f"{path}: is empty; expected a config with available_instance_types")
    config = _checked(document, path.absolute().parent, find_plugin)
    return replace(
        config, warnings=(*(f"{each}; as in Ray, the last one is used" for each in repeats), *config.warnings)
    )


def is_jobqueue_file(data: object) -> bool:
    return isinstance(data, dict) and "jobqueue" in data and "available_instance_types" not in data


def with_default_head(config: Config, find_plugin: FindPlugin) -> Config:
    if config.settings.providers or config.settings.head is not None or ray_dialect.is_ray_file(config.document.data):
        return config
    document = replace(config.document, data={**config.native, "head": {}})
    return _checked(document, config.folder, find_plugin)


def load_identity(path: Path, find_plugin: FindPlugin) -> Config:
    """Only the keys that say which cluster a file means, so that a mistake in any other does not matter."""
    document = parse_document(read_text(path), str(path), [])
    written = document.data if isinstance(document.data, dict) else {}
    types = "available_node_types" if ray_dialect.is_ray_file(written) else "available_instance_types"
    # A misspelt name must not stand for the default one.
    kept = (
        "cluster_name",
        "provider",
        "providers",
        *(key for key in written if did_you_mean(str(key), ["cluster_name"])),
    )
    first = {"provider": next(iter(named))} if isinstance(named := written.get("providers"), dict) and named else {}
    data = {key: written[key] for key in kept if key in written} | {types: {"none": {"max_workers": 0, **first}}}
    return _checked(replace(document, data=data), path.absolute().parent, find_plugin)


def _checked(document: Document, folder: Path, find_plugin: FindPlugin) -> Config:
    data, warnings, obstacles = document.data, list[str](), list[str]()
    try:
        if ray_dialect.is_ray_file(data):
            ray = ray_dialect.translate(document, lambda name: find_plugin("provider", name).Settings.model_fields)
            document, data, warnings, obstacles = ray.document, ray.data, ray.warnings, ray.obstacles
        settings = validated(ConfigFile, data)
        settings = settings.model_copy(update={"packages": requirements(settings.packages, folder)})
        types = tuple(instance_type(name, entry, settings) for name, entry in settings.available_instance_types.items())
        named = {
            name: _choose("provider", each, find_plugin, "providers", name) for name, each in settings.providers.items()
        }
        provider = named.pop(next(iter(named))) if named else _choose("provider", settings.provider, find_plugin)
        engine = _choose("engine", settings.engine, find_plugin)
        config = Config(settings, types, provider, engine, folder, tuple(warnings), tuple(obstacles), document, data)
        config = replace(config, further_providers={name: each for name, each in named.items() if each})
        return _checked_in_parts(with_price_file(_with_doubtful_limits(config)), find_plugin)
    except BadInput as error:
        raise BadInput(document.located(str(error), error.at)) from None


def _with_doubtful_limits(config: Config) -> Config:
    """A limit on a misspelt resource limits nothing. A provider may look others up, so this is no error."""
    known = {CPU, MEMORY, *ACCELERATORS, *(name for each in config.types for name in each.declared)}
    doubts = (
        config.document.located(
            f"no type declares it{did_you_mean(name, known)}",
            ("max_resources", name),
        )
        for name in config.settings.max_resources
        if name not in known
    )
    return replace(config, warnings=(*config.warnings, *doubts))


def _choose(role: Role, entry: PluginEntry | None, find_plugin: FindPlugin, *at: str) -> PluginChoice | None:
    if entry is None or entry.type.lower() == "none":
        return None
    name = entry.type.lower()
    try:
        plugin = find_plugin(role, name)
    except BadInput as error:
        raise error.under(*at or (role,), "type") from None
    return PluginChoice(name, validated(plugin.Settings, entry.model_extra, *at or (role,)))


def _checked_in_parts(config: Config, find_plugin: FindPlugin) -> Config:
    if not config.settings.providers:
        return _checked_by_plugins(config, find_plugin)
    parts = {}
    for name, part in config.parts().items():
        with part.placing_errors():
            parts[name] = _checked_by_plugins(part, find_plugin)
    types = {each.name: each for part in parts.values() for each in part.types}
    first, *_ = parts.values()
    return replace(
        config,
        types=tuple(types[each.name] for each in config.types),
        provider=first.provider,
        further_providers={name: part.provider for name, part in parts.items() if part.provider and part is not first},
        engine=first.engine,
        warnings=tuple(dict.fromkeys(each for part in parts.values() for each in part.warnings)),
        obstacles=tuple(dict.fromkeys(each for part in parts.values() for each in part.obstacles)),
    )


def _checked_by_plugins(config: Config, find_plugin: FindPlugin) -> Config:
    choices: dict[Role, PluginChoice | None] = {"provider": config.provider, "engine": config.engine}
    plugins = [find_plugin(role, choice.name) for role, choice in choices.items() if choice]
    if not any(getattr(plugin, "LOOKS_UP_SIZES", False) for plugin in plugins):
        for kind in config.types:
            if kind.match is not None:
                raise BadInput(
                    "needs a provider that can look up instance types, such as aws",
                    "available_instance_types",
                    kind.name,
                    "match",
                )
        unsized = [
            config.document.located(
                "has no resources, so it is launched only for its min_workers", ("available_instance_types", name)
            )
            for name in (kind.name for kind in config.types if not kind.resources and kind.max_workers != 0)
        ]
        config = replace(config, warnings=(*config.warnings, *unsized))
    if config.engine and config.engine.name != "dask":
        message = f"is for Dask, and the {config.engine.name} engine ignores it"
        paths = (("available_instance_types", kind.name, "processes") for kind in config.types if kind.processes)
        config = replace(config, warnings=(*config.warnings, *(config.document.located(message, at) for at in paths)))
    for plugin in plugins:
        if hasattr(plugin, "check"):
            config = plugin.check(config)
    return _with_unused_prepaid(config)


def _with_unused_prepaid(config: Config) -> Config:
    message = "has no effect, since prepaid nodes are on-demand and this type is spot only; set `market: both`"
    unused = (
        config.document.located(message, ("available_instance_types", kind.name, "prepaid"))
        for kind in config.types
        if kind.prepaid and Market.ON_DEMAND not in kind.markets
    )
    return replace(config, warnings=(*config.warnings, *unused))
