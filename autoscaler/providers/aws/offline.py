"""Resolves types without calling AWS: from the price file's size columns, and from earlier look-ups."""

import contextlib
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.config.prices import PriceRow, read_price_file
from autoscaler.control.ports.provider import Resolved
from autoscaler.model.amounts import CPU, GPU
from autoscaler.providers.aws import catalogue
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import DEFAULT_SUBNETS, HARDWARE, SOLD_IN, SUBNETS, Entry, Place
from autoscaler.providers.aws.hardware import Hardware
from autoscaler.providers.aws.node_config import is_type_name, subnets_of, zones_of
from autoscaler.providers.aws.settings import Settings

_ADVICE = "give a price_file with size columns, or run `autoscaler validate --online` once"


def resolve_offline(config: Config) -> Resolved:
    """`unusable` has the entries whose sizes are not known."""
    settings, rows, located = catalogue.settings_of(config), read_price_file(config), config.document.located
    region = _region(settings)
    cache, written = Cache(settings, region), catalogue.written_entries(config)
    hardware = _from_rows(rows)
    looked_up, has_sizes = cache.values(HARDWARE), bool(hardware)
    hardware |= (cached := catalogue.cached_hardware(cache, looked_up))
    entries = catalogue.expanded(written, hardware, settings)
    found = {entry.key for entry in entries}
    unsized = {
        entry.key: located(f"the types that it stands for are not known offline; {_ADVICE}", entry.at())
        for entry in written
        if entry.pattern and not looked_up.keys() & {entry.pattern.glob, "*"} and not (has_sizes and entry.key in found)
    }
    unsized |= {
        entry.key: located(f"its size is not known offline; declare its resources, {_ADVICE}", entry.at())
        for entry in entries
        if entry.hardware is None and CPU not in entry.kind.declared and entry.kind.max_workers != 0
    }
    oversize = (each for entry in entries if not entry.pattern for each in catalogue.oversize_warnings(config, entry))
    zones = _Zones(settings, cache)
    placed = [(entry, places) for entry in entries if (places := zones.places(entry))]
    completer = catalogue.Completer(config, cache, region, [entry for entry, _ in placed])
    types = tuple(
        replace(completer.completed(entry, places), sized_by_file=entry.ec2_type not in cached)
        for entry, places in placed
    )
    return Resolved(
        types, (*unsized.values(), *oversize, *_missing_gpus(entries, cached), *completer.warnings()), unsized
    )


def known_machines(config: Config) -> dict[str, tuple[Hardware, float]]:
    """Every type whose size is known, with its price on demand, or 0 where that is not known."""
    settings, rows = catalogue.settings_of(config), read_price_file(config)
    cache = Cache(settings, _region(settings))
    hardware = _from_rows(rows) | catalogue.cached_hardware(cache, cache.values(HARDWARE))
    prices = cache.values(catalogue.ON_DEMAND) | {name: row.price for name, row in rows.items()}
    return {name: (each, prices.get(name) or 0.0) for name, each in hardware.items()}


def _missing_gpus(entries: Sequence[Entry], looked_up: Collection[str]) -> list[str]:
    """Some exports have no column for GPUs. EC2's G and P families all have them."""
    names = [
        entry.ec2_type
        for entry in entries
        if re.match("(g|gr|p)[0-9]", entry.ec2_type) and entry.ec2_type not in looked_up
        if entry.hardware and GPU not in {*entry.hardware.nominal, *entry.kind.declared}
    ]
    remedy = "add a column `gpus`, declare its resources, or run `autoscaler validate --online` once"
    return [f"the price file gives {name} no GPU; {remedy}" for name in names[:1]]


class _Zones:
    def __init__(self, settings: Settings, cache: Cache) -> None:
        self._settings, self._of_subnets, self._sold_in = settings, cache.values(SUBNETS), cache.values(SOLD_IN)

    def places(self, entry: Entry) -> list[Place]:
        """Empty for a type that a pattern passes over, as it is not sold there."""
        if entry.kind.max_workers == 0:
            return [Place()]
        subnets = subnets_of(entry.kind, self._settings, entry.parameters) or (DEFAULT_SUBNETS,)
        is_known = all(self._of_subnets.get(subnet) for subnet in subnets)
        reached = [zone for subnet in subnets for zone in self._of_subnets[subnet]] if is_known else []
        named = zones_of(self._settings, entry.parameters)
        zones = list(dict.fromkeys([zone for zone in named if zone in reached] or named or reached))
        sold = [zone for zone in zones if zone in self._sold_in.get(entry.ec2_type, zones)]
        if zones and not sold and entry.pattern:
            return []
        return [Place(zone) for zone in sold or zones[:1] or [""]]


def _region(settings: Settings) -> str:
    if region := settings.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return region
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    with contextlib.suppress(BotoCoreError):
        return str(Session(profile=settings.profile).get_config_variable("region") or "")
    return ""


def _from_rows(rows: Mapping[str, PriceRow]) -> dict[str, Hardware]:
    return {
        name: hardware_of(name, row) for name, row in rows.items() if row.cpus and row.memory and is_type_name(name)
    }


def hardware_of(name: str, row: PriceRow) -> Hardware:
    # A table that copies EC2's Count has a model and no GPUs for a slice of a card. The smallest slice is an eighth.
    share = row.gpus or (1 / 8 if row.gpu_model else 0)
    return Hardware(
        name, row.cpus, row.memory, math.ceil(share), share, gpu_model=row.gpu_model, architecture=row.architecture
    )
