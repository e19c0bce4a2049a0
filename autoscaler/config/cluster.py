"""A checked config, as the rest of the program uses it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from autoscaler.config.document import Document
from autoscaler.config.ray_dialect import is_ray_file
from autoscaler.config.schema import ConfigFile, TypeEntry
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Market, PriceSource, estimate_price
from autoscaler.model.errors import BadInput, KeyPath


@dataclass(frozen=True)
class PluginChoice:
    name: str
    settings: Any  # an instance of the plug-in's own `Settings`


@dataclass(frozen=True)
class Config:
    settings: ConfigFile
    types: tuple[InstanceType, ...]  # as written; a provider's `resolve` completes them
    provider: PluginChoice | None = None  # of several, the first
    engine: PluginChoice | None = None
    folder: Path = field(default_factory=Path)  # relative paths start here
    warnings: tuple[str, ...] = ()
    obstacles: tuple[str, ...] = ()  # these stop `run`, and no offline command
    document: Document = field(default=Document("config", None), compare=False)
    native: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the file's data, in native keys
    further_providers: Mapping[str, PluginChoice] = field(default_factory=dict)  # by name
    part_for: str = ""  # the provider's name, in one of `parts`

    @cached_property
    def types_key(self) -> str:
        """The key under which this file lists its types."""
        return "available_node_types" if is_ray_file(self.document.data) else "available_instance_types"

    @property
    def provider_name(self) -> str:
        return self.part_for or next(iter(self.settings.provider_names), "")

    @property
    def providers(self) -> dict[str, PluginChoice]:
        return {self.provider_name: self.provider, **self.further_providers} if self.provider else {}

    @property
    def id_prefix(self) -> str:
        """The first provider of a type has none, so that adding another changes no id."""
        entries = self.settings.providers
        alike = (name for name in entries if self.provider and entries[name].type.lower() == self.provider.name)
        return "" if next(alike, self.part_for) == self.part_for else self.part_for

    def provider_type(self, node_type: InstanceType) -> str | None:
        choice = self.further_providers.get(node_type.provider, self.provider)
        return choice.name if choice else None

    def parts(self) -> dict[str, "Config"]:
        """By name, the config as each provider sees it: with its own types, and as if it were the only one."""
        if self.part_for or not self.settings.providers:
            return {self.provider_name: self}
        return {
            name: replace(
                self,
                types=tuple(each for each in self.types if each.provider == name),
                provider=choice,
                further_providers={},
                part_for=name,
                document=_PartOfDocument(self.document.source, self.document.data, self.document, name),
                native={**self.native, "provider": self.native["providers"][name]},
            )
            for name, choice in self.providers.items()
        }

    def placed(self, error: BadInput) -> BadInput:
        """Moves an error from one of `parts` to the key that the whole file has for it."""
        return BadInput(str(error), *_in_whole(error.at, self.part_for)) if self.part_for else error

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            raise self.placed(error) from None

    def path(self, written: str) -> Path:
        return self.folder / Path(written).expanduser()


@dataclass(frozen=True)
class _PartOfDocument(Document):
    whole: Document
    provider: str

    def located(self, message: str, path: KeyPath) -> str:
        return self.whole.located(message, _in_whole(path, self.provider))


def _in_whole(path: KeyPath, provider: str) -> KeyPath:
    return ("providers", provider, *path[1:]) if path[:1] == ("provider",) else path


def instance_type(name: str, entry: TypeEntry, settings: ConfigFile) -> InstanceType:
    resources = Resources((key, amount) for key, amount in entry.resources.items() if amount)
    idle_timeout = settings.idle_timeout if entry.idle_timeout is None else entry.idle_timeout
    market_options = entry.node_config.get("InstanceMarketOptions")
    asks_for_spot = isinstance(market_options, dict) and market_options.get("MarketType") == "spot"
    return InstanceType(
        name=name,
        resources=resources,
        price=estimate_price(resources) if entry.price is None else entry.price,
        price_source=PriceSource.ESTIMATE if entry.price is None else PriceSource.CONFIG,
        spot_price=entry.spot_price,
        declared=entry.resources,
        min_workers=entry.min_workers,
        max_workers=entry.max_workers,
        labels=entry.labels,
        dedicated=entry.dedicated,
        processes=entry.processes,
        idle_timeout=None if idle_timeout == "auto" else idle_timeout,
        join_timeout=entry.join_timeout or settings.join_timeout,
        node_config=entry.node_config,
        setup_commands=settings.setup_commands + entry.setup_commands,
        packages=settings.packages,
        install_engine=settings.install_engine if entry.install_engine is None else entry.install_engine,
        markets=entry.market or (Market.SPOT if asks_for_spot else Market.ON_DEMAND,),
        subnets=entry.subnets,
        match=entry.match,
        provider=entry.provider or next(iter(settings.provider_names), ""),
        prepaid=entry.prepaid,
        queue_timeout=entry.queue_timeout,
        family=None if entry.total_max_workers is None else (name, entry.total_max_workers),
    )
