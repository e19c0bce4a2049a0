"""The types that may be added to a config, each with its entry, and the types that have a spot price."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from autoscaler.advise.rewriting import Data, resolved, types_in, written_amounts
from autoscaler.advise.siblings import Sibling, is_ordinary
from autoscaler.advise.yaml_edit import data_of
from autoscaler.config.cluster import Config
from autoscaler.config.dumping import as_yaml
from autoscaler.config.load import parse_config
from autoscaler.config.prices import read_price_file, rows_by_type
from autoscaler.config.ray_dialect import is_ray_file
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT
from autoscaler.model.catalogue import InstanceType, Market, PriceSource
from autoscaler.model.demand import Shape
from autoscaler.model.values import format_price
from autoscaler.providers.aws import catalogue
from autoscaler.providers.aws.default_image import why_unusable
from autoscaler.providers.aws.hardware import Hardware, family
from autoscaler.providers.aws.offline import hardware_of, known_machines
from autoscaler.service.plugins import find_plugin

# What describes the sibling's own machine, or its own share of the fleet.
_NOT_INHERITED = (
    *("resources", "labels", "price", "spot_price", "processes", "match"),
    *("min_workers", "total_max_workers", "prepaid", "idle_timeout", "idle_timeout_s"),
)
_SAME_PRICES_WITHIN = 1.25
_Offer = tuple[Hardware, float, Sibling]


@dataclass
class Additions:
    entries: dict[str, Data] = field(default_factory=dict)
    like: dict[str, Sibling] = field(default_factory=dict)
    machines: dict[str, Hardware] = field(default_factory=dict)
    types: tuple[InstanceType, ...] = ()  # as they are once added
    spot_prices: dict[str, float | None] = field(default_factory=dict)  # also of the present types; see Rewriter
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Finder:
    path: Path
    text: str
    present: Config
    shapes: Collection[Shape]
    allowed: Sequence[str] = ()  # patterns of types that the user knows to suit the work
    excluded: Sequence[str] = ()

    def find(self, may_add: bool) -> Additions:
        found, data = Additions(), data_of(self.text)
        for part in parse_config(self.text, self.path, find_plugin).parts().values():
            # A Ray file for a cloud that is not supported has no provider either.
            sells_them = part.provider.name == "aws" if part.provider else not is_ray_file(data)
            if may_add and sells_them and types_in(data) and part.types:
                for new, _, sibling in _undominated(self._offers(part, data, found.notes)):
                    if new.name not in found.entries:
                        found.entries[new.name] = _entry(new, sibling, data, is_looked_up=part.provider is not None)
                        found.like[new.name], found.machines[new.name] = sibling, new
        if may_add and not found.entries and not found.notes:
            needs = "a price table with sizes (price_file or --price-file), and the aws provider or none"
            has_table = self.present.settings.price_file is not None
            found.notes.append(f"No type could be added. That needs {needs}{', and a type that suits' * has_table}.")
        types_in(data).update(found.entries)
        whole = resolved(as_yaml(data), self.path) if found.entries else self.present
        found.types = tuple(kind for kind in whole.types if kind.name in found.entries)
        found.spot_prices = _spot_prices(whole)
        return found

    def _offers(self, part: Config, data: Data, notes: list[str]) -> list[_Offer]:
        machines, every = self._machines_and_siblings(part)
        bought = [each for each in every if each.kind.max_workers != 0]
        if machines and (doubt := _doubt_about_prices(bought, machines)):
            notes.append(f"No type was added, as {doubt}, so the config's prices cannot be compared with the table's.")
            return []
        siblings = [each for each in bought if each.key != data.get("head_node_type")]
        head = {each.machine for each in every if each.key == data.get("head_node_type")}
        taken = {each.machine for each in every if each.machine not in head or each in siblings} | set(types_in(data))
        taken |= {kind.name for kind in self.present.types}
        holders = {shape: [each for each in bought if each.kind.could_hold(shape)] for shape in self._gpu_shapes()}
        offers, smaller = [], set()
        for name, (new, price) in machines.items():
            if name in taken or not price or _matches(name, self.excluded):
                continue
            able = [each for each in siblings if each.can_launch(new) and not _lacks_driver(each, new, part)]
            if not _matches(name, self.allowed):
                able = able if is_ordinary(new) else []
                suited = [each for each in able if each.is_no_better_than(new)] if _keeps_memory(new, holders) else []
                if new.gpus and not suited and any(price < each.kind.price for each in able):
                    smaller.add(family(name))
                able = suited
            if able:
                offers.append((new, price, min(able, key=lambda each: _unlikeness(each, new))))
        if smaller and holders:
            notes.append(
                f"Types whose GPUs have less memory than yours, or may have, were left out"
                f" ({', '.join(sorted(smaller))}). If they suit your work, add"
                f" an option such as --allow '{min(smaller)}*'."
            )
        return offers

    def _gpu_shapes(self) -> list[Shape]:
        return [shape for shape in self.shapes if GPU in shape.resources]

    def _machines_and_siblings(self, part: Config) -> tuple[dict[str, tuple[Hardware, float]], list[Sibling]]:
        kinds = {kind.name: kind for kind in self.present.types if kind.provider == part.types[0].provider}
        if part.provider is None:
            rows = read_price_file(part)
            machines = {name: (hardware_of(name, row), row.price) for name, row in rows.items() if row.cpus}
            names = {name: str(kind.node_config.get("InstanceType", name)) for name, kind in kinds.items()}
            return machines, [
                Sibling(kinds[name], name, its, machines[its][0] if its in machines else None, kinds[name].node_config)
                for name, its in names.items()
            ]
        machines = known_machines(part)
        hardware = {name: each for name, (each, _) in machines.items()}
        entries = catalogue.expanded(catalogue.written_entries(part), hardware, catalogue.settings_of(part))
        return machines, [
            Sibling(kinds[each.kind.name], each.key, each.ec2_type, each.hardware, each.parameters)
            for each in entries
            if each.kind.name in kinds
        ]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _doubt_about_prices(bought: Sequence[Sibling], machines: Mapping[str, tuple[Hardware, float]]) -> str:
    for each in bought:
        if each.kind.price_source is PriceSource.ESTIMATE:
            return f"the price of {each.kind.name} is an estimate"
        listed = machines[each.machine][1] if each.machine in machines else 0.0
        if listed and each.kind.price > listed * _SAME_PRICES_WITHIN:
            return f"{each.kind.name} costs {format_price(each.kind.price)} and the table says {format_price(listed)}"
    return ""


def _lacks_driver(sibling: Sibling, new: Hardware, part: Config) -> bool:
    return bool(part.provider and why_unusable(sibling.kind, sibling.parameters, new, catalogue.settings_of(part)))


def _keeps_memory(new: Hardware, holders: Mapping[Shape, Sequence[Sibling]]) -> bool:
    """Whether every task that fits it can already land on a GPU with no more memory."""
    fitting = (able for shape, able in holders.items() if able and new.gpus and shape.resources.fits_in(new.nominal))
    return all(any(each.has_no_more_gpu_memory(new) for each in able) for able in fitting)


def _unlikeness(sibling: Sibling, new: Hardware) -> tuple[object, ...]:
    kind = sibling.kind
    return (
        sibling.has_gpus != bool(new.gpus),
        bool(kind.declared.keys() - {CPU, MEMORY, GPU}) or kind.dedicated,
        Market.SPOT in kind.markets,
        family(sibling.machine) != family(new.name),
        abs(math.log(max(1, kind.resources.get(CPU, 0)) / UNIT / new.cpus)),
    )


def _undominated(offers: Sequence[_Offer]) -> list[_Offer]:
    """Without those for which another has as much of everything, and costs no more."""
    kept: list[_Offer] = []
    for offer in sorted(offers, key=lambda each: (each[1], -each[0].cpus, -each[0].memory, each[0].name)):
        new = offer[0]
        if not any(old.cpus >= new.cpus and old.memory >= new.memory and old.gpus >= new.gpus for old, *_ in kept):
            kept.append(offer)
    return kept


def _entry(new: Hardware, sibling: Sibling, data: Data, is_looked_up: bool) -> Data:
    written = types_in(data)[sibling.key] or {}
    entry = {key: value for key, value in written.items() if key not in _NOT_INHERITED and value is not None}
    if sibling.kind.family and "max_workers" not in entry:
        entry["max_workers"] = sibling.kind.family[1]
    node_config = entry.get("node_config") or {}
    if "InstanceType" in node_config or "LaunchTemplate" in sibling.parameters or (is_looked_up and is_ray_file(data)):
        entry["node_config"] = {**node_config, "InstanceType": new.name}
    amounts = {}
    for name, step in ((CPU, UNIT), (MEMORY, 2**20 * UNIT), (GPU, UNIT)):
        declared, whole = sibling.kind.declared.get(name), new.nominal.get(name)
        if whole and (declared or (name != MEMORY and not is_looked_up)):
            # The share that the user keeps back on the sibling is kept back here too.
            its_whole = sibling.hardware.nominal.get(name, 0) if sibling.hardware else 0
            amount = whole * declared // its_whole if declared and declared < its_whole else whole
            amounts[name] = max(step, amount // step * step)
    sizes = (
        {name: amount // UNIT for name, amount in amounts.items()} if is_ray_file(data) else written_amounts(amounts)
    )
    return ({"resources": sizes} if sizes else {}) | entry


def _spot_prices(config: Config) -> dict[str, float | None]:
    rows, found = rows_by_type(config), dict[str, float | None]()
    for kind in config.types:
        row, provider = rows.get(kind.name), config.provider_type(kind)
        price = kind.spot_price if kind.spot_price is not None or row is None else row.spot_price
        if price and price < kind.price and provider in (None, "aws") and Market.SPOT not in kind.markets:
            found[kind.name] = None if provider or kind.spot_price else price
    return found
