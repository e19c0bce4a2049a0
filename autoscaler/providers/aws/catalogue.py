"""Completes the config's types with sizes and prices that are known already. Does no network I/O."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.config.prices import PriceRow, read_price_file
from autoscaler.control.ports.provider import Resolved
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, Resources, format_amount
from autoscaler.model.catalogue import InstanceType, Market, Offering, PriceSource, estimate_price
from autoscaler.model.errors import KeyPath
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.default_image import why_unusable
from autoscaler.providers.aws.hardware import Hardware, quota_group
from autoscaler.providers.aws.node_config import drift_parameters, is_type_name, parameters_of
from autoscaler.providers.aws.patterns import Pattern, pattern_of
from autoscaler.providers.aws.ray_accelerators import with_accelerator_type
from autoscaler.providers.aws.settings import Settings

HARDWARE, ON_DEMAND, SPOT = "hardware", "on-demand", "spot"  # the cache's sections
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
    def __init__(self, config: Config, cache: Cache) -> None:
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
        return replace(kind, resources=resources, price=price, price_source=source, provider_offerings=offerings)

    def _price(self, entry: Entry) -> tuple[float, PriceSource]:
        kind, hardware = entry.kind, entry.hardware
        if kind.price_source is not PriceSource.ESTIMATE:
            return kind.price, kind.price_source
        if row := self._rows.get(entry.ec2_type):
            return row.price, PriceSource.PRICE_FILE
        if listed := self._on_demand.get(entry.ec2_type):
            return listed, PriceSource.PROVIDER
        # The whole machine is paid for, however little of it is declared.
        machine = hardware.nominal | Resources.of({GPU: hardware.gpu_share}) if hardware else {}
        return estimate_price(Resources(kind.resources | machine)), PriceSource.ESTIMATE

    def _spot_price(self, entry: Entry, zone: str, on_demand: float) -> float:
        kind, row = entry.kind, self._rows.get(entry.ec2_type)
        if (written := written_spot_price(kind, row)) is not None:
            return written
        by_zone = self._spot.get(entry.ec2_type, {})
        price: float = by_zone.get(zone) or max(by_zone.values(), default=0.0)
        return price if price > on_demand * _LEAST_SPOT_SHARE else on_demand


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


def resolve_offline(config: Config) -> Resolved:
    """From the price file's size columns, and from what earlier runs have looked up. `unusable` has the unsized."""
    cache, rows, written = Cache(settings_of(config)), read_price_file(config), written_entries(config)
    hardware = {
        name: _from_row(name, row) for name, row in rows.items() if row.cpus and row.memory and is_type_name(name)
    }
    looked_up, has_sizes = cache.values(HARDWARE), bool(hardware)
    hardware |= cached_hardware(cache, looked_up)
    entries, completer = expanded(written, hardware, settings_of(config)), Completer(config, cache)
    advice = "give a price_file with size columns, or run `autoscaler validate --online` once"
    found = {entry.key for entry in entries}
    unsized = {
        entry.key: config.document.located(f"the types that it stands for are not known offline; {advice}", entry.at())
        for entry in written
        if entry.pattern and not looked_up.keys() & {entry.pattern.glob, "*"} and not (has_sizes and entry.key in found)
    }
    unsized |= {
        entry.key: config.document.located(
            f"its size is not known offline; declare its resources, {advice}", entry.at()
        )
        for entry in entries
        if entry.hardware is None and CPU not in entry.kind.declared and entry.kind.max_workers != 0
    }
    warnings = list(unsized.values())
    warnings += [warning for entry in entries if not entry.pattern for warning in oversize_warnings(config, entry)]
    return Resolved(tuple(completer.completed(entry, [Place()]) for entry in entries), tuple(warnings), unsized)


def _from_row(name: str, row: PriceRow) -> Hardware:
    # A table that copies EC2's Count has a model and no GPUs for a slice of a card. The smallest slice is an eighth.
    share = row.gpus or (1 / 8 if row.gpu_model else 0)
    return Hardware(
        name, row.cpus, row.memory, math.ceil(share), share, gpu_model=row.gpu_model, architecture=row.architecture
    )
