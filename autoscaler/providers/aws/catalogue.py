"""Completes the config's types with sizes and prices that are known already. Does no network I/O."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.config.prices import PriceRow, read_price_file
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, Resources, format_amount
from autoscaler.model.catalogue import InstanceType, Market, Offering, PriceSource
from autoscaler.model.errors import KeyPath
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.default_image import why_unusable
from autoscaler.providers.aws.estimates import HighEstimates, Machine
from autoscaler.providers.aws.hardware import Hardware, quota_group
from autoscaler.providers.aws.node_config import drift_parameters, parameters_of
from autoscaler.providers.aws.partitions import partition_of
from autoscaler.providers.aws.patterns import Pattern, pattern_of
from autoscaler.providers.aws.ray_accelerators import with_accelerator_type
from autoscaler.providers.aws.settings import Settings

# The cache's sections. The last two have zones, by type and by subnet.
HARDWARE, ON_DEMAND, SPOT, SOLD_IN, SUBNETS = "hardware", "on-demand", "spot", "sold-in", "subnets"
DEFAULT_SUBNETS = "default"  # a key of SUBNETS
_DEAREST_REGION = 2.0  # over us-east-1, at the most
# Spot saves 90% at the most. A price far below that is an emulator's, and would defeat max_hourly_cost.
_LEAST_SPOT_SHARE = 0.01


@dataclass(frozen=True)
class Entry:
    """A type on its way to the catalogue."""

    kind: InstanceType
    key: str  # its entry's in the config
    parameters: Mapping[str, Any]
    pattern: Pattern | None = None  # that it stands for, or was found by
    hardware: Hardware | None = None

    @property
    def ec2_type(self) -> str:
        return str(self.parameters.get("InstanceType", self.kind.name))

    def at(self, *keys: str) -> KeyPath:
        return ("available_instance_types", self.key, *keys)


@dataclass(frozen=True, slots=True)
class Place:
    zone: str = ""
    subnet: str = ""
    vpc: str = ""


def settings_of(config: Config) -> Settings:
    assert config.provider is not None
    settings: Settings = config.provider.settings
    return settings


def written_entries(config: Config) -> list[Entry]:
    settings = settings_of(config)
    return [
        Entry(
            replace(kind, provider_parameters=drift_parameters(kind, settings)),
            kind.name,
            parameters_of(kind, settings),
            pattern_of(kind),
        )
        for kind in config.types
    ]


def cached_hardware(cache: Cache, globs: Iterable[str]) -> dict[str, Hardware]:
    found = cache.values(HARDWARE)
    return {each["name"]: Hardware(**each) for glob in globs for each in found.get(glob, ())}


def expanded(
    entries: Sequence[Entry], hardware: Mapping[str, Hardware], settings: Settings, with_nodes: Container[str] = ()
) -> list[Entry]:
    """An entry of a type's own name wins over a pattern, and an earlier pattern over a later one.

    A pattern passes over no type in `with_nodes`, since the nodes of a type that is removed are ended.
    """
    taken = {entry.key for entry in entries if entry.pattern is None}
    by_size = sorted(hardware.values(), key=lambda each: (each.name.partition(".")[0], each.cpus, each.name))
    result = []
    for entry in entries:
        if entry.pattern is None:
            result.append(replace(entry, hardware=hardware.get(entry.ec2_type)))
            continue
        free = (each for each in by_size if each.name not in taken)
        covered = [each for each in free if entry.pattern.covers(each, each.name in with_nodes)]
        unusable = {each.name for each in covered if why_unusable(entry.kind, entry.parameters, each, settings)}
        usable = [each for each in covered if each.name in with_nodes or each.name not in unusable]
        # With nothing else they stay, so that their refusal tells what they need.
        for each in usable or covered:
            taken.add(each.name)
            kind = replace(entry.kind, name=each.name, match=None)
            parameters = {**entry.parameters, "InstanceType": each.name}
            result.append(replace(entry, kind=kind, parameters=parameters, hardware=each))
    return result


def oversize_warnings(config: Config, entry: Entry) -> list[str]:
    if entry.hardware is None or entry.kind.max_workers == 0:
        return []
    real = {GPU: 0} | entry.hardware.nominal
    return [
        config.document.located(
            f"{format_amount(name, amount)} is more than {entry.ec2_type} has ({format_amount(name, real[name])})",
            entry.at("resources", name),
        )
        for name, amount in entry.kind.declared.items()
        if amount > real.get(name, amount)
    ]


class Completer:
    def __init__(
        self, config: Config, cache: Cache, region: str, entries: Sequence[Entry], is_online: bool = False
    ) -> None:
        """`entries` are all of the catalogue, since an estimate depends on the prices beside it."""
        self._config, self._region, self._per_dollar = config, region, partition_of(region).per_dollar
        self._bought = [entry for entry in entries if entry.kind.max_workers != 0]
        self._guards_cost_limit = is_online and config.settings.max_hourly_cost is not None
        self._rows, self._on_demand, self._spot = read_price_file(config), cache.values(ON_DEMAND), cache.values(SPOT)
        self._is_for_ray = config.engine is not None and config.engine.name == "ray"

    def completed(self, entry: Entry, places: Sequence[Place]) -> InstanceType:
        kind, hardware = entry.kind, entry.hardware
        amounts = {**_looked_up(entry), **kind.declared}
        if self._is_for_ray and hardware:
            if MEMORY in amounts and MEMORY not in kind.declared:
                # As in Ray's own autoscaler, 30% is the object store's. In whole MiB.
                amounts[MEMORY] = (amounts[MEMORY] // UNIT * 7 // 10 >> 20 << 20) * UNIT
            kind, amounts = with_accelerator_type(kind, amounts, hardware)
        price, source = self._price(entry)
        row = self._rows.get(entry.ec2_type)
        if row and row.spot_price is not None and written_spot_price(kind, None) is None:
            kind = replace(kind, spot_by_file=True)
        offerings = tuple(
            Offering(
                self._spot_price(entry, place.zone, price) if market is Market.SPOT else price,
                market,
                place.zone,
                place.subnet,
                quota_group(entry.ec2_type, market),
            )
            for market in kind.markets
            for place in places
        )
        resources = Resources((name, amount) for name, amount in amounts.items() if amount)
        kind = replace(kind, resources=resources, region=self._region)
        return replace(kind, price=price, price_source=source, provider_offerings=offerings)

    def warnings(self) -> list[str]:
        if not any(map(self._has_price_from_aws, self._bought)):
            return []
        message = "is far above what such a type costs, and is compared with prices from AWS; write a real price"
        return [
            self._config.document.located(message, entry.at("price"))
            for entry in self._bought
            if entry.kind.price_source is PriceSource.CONFIG
            and entry.hardware
            and entry.kind.price > _machine(entry).most_dollars * self._per_dollar * _DEAREST_REGION
        ]

    def _price(self, entry: Entry) -> tuple[float, PriceSource]:
        if known := self._known_price(entry):
            return known
        machine = _machine(entry)
        price = machine.estimate
        if price and entry.kind.max_workers != 0:
            if self._high_estimates:
                price = self._high_estimates.of(machine, self._highest_spot_price(entry))
            elif self._guards_cost_limit:
                price = round((machine.most_dollars if machine.is_costly else price) * self._per_dollar, 6)
        return price, PriceSource.ESTIMATE

    def _known_price(self, entry: Entry) -> tuple[float, PriceSource] | None:
        if entry.kind.price_source is not PriceSource.ESTIMATE:
            return entry.kind.price, entry.kind.price_source
        if row := self._rows.get(entry.ec2_type):
            return row.price, PriceSource.PRICE_FILE
        listed = self._on_demand.get(entry.ec2_type)
        return (listed, PriceSource.PROVIDER) if listed else None

    @cached_property
    def _high_estimates(self) -> HighEstimates | None:
        """None where every price is an estimate, as those compare well with each other."""
        known = [(_machine(entry), found[0]) for entry in self._bought if (found := self._known_price(entry))]
        return (
            HighEstimates(known, self._per_dollar)
            if known or any(map(self._highest_spot_price, self._bought))
            else None
        )

    def _highest_spot_price(self, entry: Entry) -> float:
        """0 where none is known."""
        if Market.SPOT not in entry.kind.markets:
            return 0.0
        estimate = _machine(entry).estimate
        price = self._spot_price(entry, "", estimate)
        return 0.0 if price == estimate else price

    def _has_price_from_aws(self, entry: Entry) -> bool:
        is_spot_written = written_spot_price(entry.kind, self._rows.get(entry.ec2_type)) is not None
        is_listed = (known := self._known_price(entry)) is not None and known[1] is PriceSource.PROVIDER
        return is_listed or (not is_spot_written and bool(self._highest_spot_price(entry)))

    def _spot_price(self, entry: Entry, zone: str, on_demand: float) -> float:
        kind, row = entry.kind, self._rows.get(entry.ec2_type)
        if (written := written_spot_price(kind, row)) is not None:
            return row.spot_by_zone.get(zone, written) if row and written == row.spot_price else written
        by_zone = self._spot.get(entry.ec2_type, {})
        price: float = by_zone.get(zone) or max(by_zone.values(), default=0.0)
        # The on-demand price may be a weight or a high estimate.
        return price if price > min(on_demand, _machine(entry).estimate or on_demand) * _LEAST_SPOT_SHARE else on_demand


def written_spot_price(kind: InstanceType, row: PriceRow | None) -> float | None:
    if kind.spot_price is not None:
        return kind.spot_price
    if kind.markets == (Market.SPOT,) and kind.price_source is PriceSource.CONFIG:
        return kind.price
    return row.spot_price if row else None


def _looked_up(entry: Entry) -> Resources:
    if entry.hardware is None:
        return Resources()
    options = entry.parameters.get("CpuOptions", {})
    cpus = options.get("CoreCount", 0) * options.get("ThreadsPerCore", 0)
    return Resources(entry.hardware.usable | Resources.of({CPU: cpus}))


def _machine(entry: Entry) -> Machine:
    hardware = entry.hardware
    whole = hardware.nominal | Resources.of({GPU: hardware.gpu_share}) if hardware else {}
    return Machine(entry.ec2_type, Resources(entry.kind.resources | whole))
