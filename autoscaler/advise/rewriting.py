"""From changes to a config's text. What is replayed is read back from that text, so it is what gets written."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autoscaler.advise.changes import Change, Changes, Lever, in_order, values_of
from autoscaler.advise.yaml_edit import data_of, edited
from autoscaler.config.cluster import Config
from autoscaler.config.load import parse_config
from autoscaler.model.amounts import GPU, MEMORY, UNIT, canonical_name, plain_amount
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape
from autoscaler.model.values import parse_duration
from autoscaler.service.offline import resolve_types
from autoscaler.service.plugins import find_plugin

Data = dict[str, Any]


@dataclass(frozen=True)
class Rewritten:
    text: str
    config: Config  # with its types resolved
    commitment: float = 0.0  # dollars an hour, for the prepaid nodes that the changes add
    limits: Mapping[str, float] = field(default_factory=dict)  # those that had to be set, by key


@dataclass(frozen=True)
class Rewriter:
    path: Path
    text: str
    present: Config
    entries: Mapping[str, Data] = field(default_factory=dict)  # of the types that may be added
    spot_prices: Mapping[str, float | None] = field(default_factory=dict)  # None: the config needs none written
    discount: float = 0.0

    def rewritten(self, changes: Changes) -> Rewritten:
        if not changes:
            return Rewritten(self.text, self.present)
        data = data_of(self.text)
        for change in in_order(changes):
            self._apply(change, data)
        config = resolved(text := edited(self.text, data), self.path)
        prepaid, before = values_of(changes, Lever.PREPAID), {kind.name: kind.prepaid for kind in self.present.types}
        added = (
            kind.price * (kind.prepaid - before.get(kind.name, 0)) for kind in config.types if kind.name in prepaid
        )
        commitment = sum(added) * (1 - self.discount)
        if limits := _limits_to_set(self.present, config, commitment):
            for key, value in limits.items():
                _set_limit(data, key, value)
            config = resolved(text := edited(text, data), self.path)
        return Rewritten(text, config, commitment, limits)

    def _apply(self, change: Change, data: Data) -> None:
        subject, value = change.subject, change.value
        if isinstance(subject, Shape):
            self._set_headroom(data, subject, int(value))
            return
        if not subject:
            _set_idle_timeout(data, "idle_timeout_minutes", 60, str(value))
            return
        types = types_in(data)
        entry = types[subject] = dict(self.entries[subject]) if change.lever is Lever.ADD else types[subject] or {}
        if change.lever is Lever.DROP:
            # The entry stays, with its comments and any anchor that another entry uses.
            entry["max_workers"] = 0
        elif change.lever is Lever.SPOT:
            entry["market"] = "both"
            entry |= {} if self.spot_prices[subject] is None else {"spot_price": self.spot_prices[subject]}
        elif change.lever is Lever.IDLE_TIMEOUT:
            _set_idle_timeout(entry, "idle_timeout_s", 1, str(value))
        elif change.lever is not Lever.ADD:
            entry["min_workers" if change.lever is Lever.MINIMUM else "prepaid"] = value

    def _set_headroom(self, data: Data, shape: Shape, count: int) -> None:
        bundles = data["headroom"] = data.get("headroom") or []
        alike = [at for at, each in enumerate(self.present.settings.headroom) if each.shape == shape]
        for at in alike:
            bundles[at]["count"] = count if at == alike[0] else 0
        if not alike:
            labels = {"labels": shape.selector.plain()} if shape.selector else {}
            bundles.append({"resources": written_amounts(shape.resources), "count": count, **labels})


def resolved(text: str, path: Path) -> Config:
    config = parse_config(text, path, find_plugin)
    return replace(config, types=resolve_types(config).types)


def types_in(data: Data) -> Data:
    """Empty for an old Ray file, which has no section of types."""
    return data.get("available_instance_types") or data.get("available_node_types") or {}


def written_amounts(amounts: Mapping[str, int]) -> Data:
    written: Data = {name: plain_amount(amount) for name, amount in amounts.items()}
    for unit, size in (("MiB", 2**20 * UNIT), ("GiB", 2**30 * UNIT)):
        if MEMORY in amounts and amounts[MEMORY] % size == 0:
            written[MEMORY] = f"{amounts[MEMORY] // size}{unit}"
    return written


def _set_idle_timeout(section: Data, rays_key: str, unit_s: int, value: str) -> None:
    if section.get(rays_key) is not None and value != "auto":
        section[rays_key] = plain_amount(round(parse_duration(value) / unit_s * UNIT))
    else:
        section.pop(rays_key, None)
        section["idle_timeout"] = value


def _limits_to_set(old: Config, new: Config, commitment: float) -> dict[str, float]:
    """A limit on a type, or on the number of nodes, also bounds the whole cluster. Added types must not lift that."""
    measures: dict[str, tuple[Callable[[InstanceType], float], float | None]] = {
        "max_workers": (lambda kind: 1, old.settings.max_workers),
        "max_hourly_cost": (lambda kind: kind.price, old.settings.max_hourly_cost),
        f"max_resources.{GPU}": (
            lambda kind: kind.resources.get(GPU, 0) / UNIT,
            old.settings.max_resources[GPU] / UNIT if GPU in old.settings.max_resources else None,
        ),
    }
    limits = {}
    for key, (measure, written) in measures.items():
        limit = math.inf if written is None else written
        before, after = (min(limit, _most(config, measure)) for config in (old, new))
        # max_hourly_cost leaves prepaid nodes out, so what they cost is taken off it.
        taken = commitment if key == "max_hourly_cost" else 0.0
        if after + taken * (written is not None) > before + 1e-9:
            limits[key] = plain_amount(math.ceil(round((before - taken) * UNIT, 3)))
    return limits


def _most(config: Config, measure: Callable[[InstanceType], float]) -> float:
    """Of any fleet that the config's limits on nodes allow."""
    total, left = 0.0, math.inf if config.settings.max_workers is None else config.settings.max_workers
    of_entries: Counter[str] = Counter()  # the nodes so far, of each entry that has a total_max_workers
    for kind in sorted(filter(measure, config.types), key=measure, reverse=True):
        entry, most = kind.family or ("", math.inf)
        count = min(left, math.inf if kind.max_workers is None else kind.max_workers, most - of_entries[entry])
        if count == math.inf:
            return count
        total, left = total + count * measure(kind), left - count
        of_entries[entry] += int(count)
    return total


def _set_limit(data: Data, key: str, value: float) -> None:
    key, _, resource = key.partition(".")
    if resource:
        amounts = data[key] = data.get(key) or {}
        amounts[next((name for name in amounts if canonical_name(name) == resource), resource)] = value
    else:
        data[key] = value
