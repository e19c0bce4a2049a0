"""Spot stock over time, by type and zone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from autoscaler.config.cluster import Config
from autoscaler.config.prices import rows_by_type
from autoscaler.config.table import read_table
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count, parse_name
from autoscaler.sim.moments import moment_parser
from autoscaler.sim.workload import LONGEST_LEAD, Workload

_COLUMNS = {
    "at_s": ("at", "time", "time_s"),
    "type": ("instance_type",),
    "zone": ("availability_zone",),
    "spot_stock": ("stock",),
}


class Change(NamedTuple):
    at: float
    type_name: str
    zone: str
    most: int  # spot nodes, from then on


@dataclass(frozen=True)
class SpotStock:
    """A zone has none before its first change, and stays as it is after its last."""

    changes: tuple[Change, ...] = ()  # in order

    @property
    def end(self) -> float:
        return self.changes[-1].at if self.changes else 0.0

    def zones(self) -> dict[str, list[str]]:
        zones: dict[str, list[str]] = {}
        for type_name, zone in sorted({(each.type_name, each.zone) for each in self.changes}):
            zones.setdefault(type_name, []).append(zone)
        return zones

    def names_for(self, types: Sequence[InstanceType]) -> dict[str, str]:
        """What each type that it covers is called here. Entries that launch one EC2 type share its stock."""
        known = self.zones()
        names = ((kind.name, name) for kind in types for name in (kind.node_config.get("InstanceType"), kind.name))
        return {own: name for own, name in names if isinstance(name, str) and name in known}

    def in_its_zones(self, config: Config) -> tuple[InstanceType, ...]:
        zones, names, types = self.zones(), self.names_for(config.types), []
        rows = rows_by_type(config) if names else {}
        regions = {kind.region for kind in config.types} - {""}
        for kind in config.types:
            others = tuple(regions - {kind.region}) if kind.region else ()
            own = [zone for zone in zones.get(names.get(kind.name, ""), ()) if not zone.startswith(others)]
            spot_by_zone = rows[kind.name].spot_by_zone if kind.spot_by_file and kind.name in rows else {}
            types.append(_offered_in(kind, own, spot_by_zone) if own else kind)
        return tuple(types)


def read_stock(path: Path) -> SpotStock:
    table = read_table(path, _COLUMNS)
    parse_time = moment_parser([row.cells[table.columns["at_s"]] for row in table.rows])
    parsers: list[Callable[[str], object]] = [parse_time, parse_name, parse_name, parse_count]
    seen: dict[tuple[object, ...], tuple[Change, int]] = {}
    for row in table.rows:
        cells = zip(_COLUMNS, parsers, strict=True)
        change = Change._make(table.read(row, table.columns[key], parse) for key, parse in cells)
        first, line = seen.setdefault(change[:3], (change, row.line))
        if first != change:
            raise table.error(row, f"line {line} gives {shown(change.zone)} another stock for the same second")
    if not seen:
        raise BadInput(f"{path}: has no rows")
    return SpotStock(tuple(sorted(change for change, _ in seen.values())))


def on_one_clock(workload: Workload, stock: SpotStock) -> tuple[Workload, SpotStock]:
    """Files whose times overlap keep their places beside each other. Otherwise each starts at the replay's start."""
    first = stock.changes[0].at
    origin = first if first > LONGEST_LEAD else 0.0
    last = workload.origin + max((task.submit_s + task.duration_s for task in workload.tasks), default=0.0)
    if first <= last and workload.origin <= stock.end + LONGEST_LEAD:
        origin = min(origin, workload.origin)
        workload = workload.counted_from(origin)
    return workload, SpotStock(tuple(each._replace(at=each.at - origin) for each in stock.changes))


def _offered_in(kind: InstanceType, zones: Sequence[str], spot_by_zone: Mapping[str, float]) -> InstanceType:
    """In each of its markets. A zone with no price of its own gets the highest."""
    paid = [each for each in kind.offerings if not each.prepaid]
    highest = {each.market: each for each in paid}
    prices = {(each.market, each.zone): each.price for each in paid}
    prices |= {(Market.SPOT, zone): price for zone, price in spot_by_zone.items() if Market.SPOT in highest}
    offerings = (
        Offering(prices.get((market, zone), usual.price), market, zone, quota_group=usual.quota_group)
        for market, usual in highest.items()
        for zone in zones
    )
    return replace(kind, provider_offerings=tuple(offerings))
