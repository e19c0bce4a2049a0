"""A checked config, as the rest of the program uses it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autoscaler.config.document import Document
from autoscaler.config.schema import ConfigFile, TypeEntry
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, Market, PriceSource, estimate_price


@dataclass(frozen=True)
class PluginChoice:
    name: str
    settings: Any  # an instance of the plug-in's own `Settings`


@dataclass(frozen=True)
class Config:
    settings: ConfigFile
    types: tuple[InstanceType, ...]  # as written; a provider's `resolve` completes them
    provider: PluginChoice | None = None
    engine: PluginChoice | None = None
    folder: Path = field(default_factory=Path)  # relative paths start here
    warnings: tuple[str, ...] = ()
    obstacles: tuple[str, ...] = ()  # these stop `run`, and no offline command
    document: Document = field(default=Document("config", None), compare=False)
    native: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the file's data, in native keys

    def path(self, written: str) -> Path:
        return self.folder / Path(written).expanduser()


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
        provider=settings.provider.type.lower()
        if settings.provider and settings.provider.type.lower() != "none"
        else "",
        prepaid=entry.prepaid,
        queue_timeout=entry.queue_timeout,
        family=None if entry.total_max_workers is None else (name, entry.total_max_workers),
    )
