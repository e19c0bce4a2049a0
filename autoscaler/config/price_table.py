"""Reads a CSV table of prices: a user's own, or an export from AWS or from a comparison site."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from autoscaler.config.table import Row, Table, parse_table
from autoscaler.model import limits
from autoscaler.model.amounts import MEMORY, UNIT, parse_amount
from autoscaler.model.errors import shown
from autoscaler.model.values import parse_number, parse_price

T = TypeVar("T")

# Where a table has several of a column's names, the earliest here is taken.
_REQUIRED = {
    "instance_type": ("api_name", "instance_name", "instance", "type", "name"),
    "usd_per_hour": (
        *("linux_on_demand_cost", "linux_on_demand", "on_demand_linux_pricing", "on_demand_hourly_rate", "on_demand"),
        *("on_demand_price", "on_demand_cost", "price_per_hour", "hourly_price", "hourly_cost", "price_usd"),
        *("price_per_unit", "price", "cost"),
    ),
}
_MEMORY_UNITS = {"memory_mib": "MiB", "memory_gib": "GiB", "memory_gb": "GB", "memory": ""}
# AWS's own price list has a row for each way to buy a type. These pick on-demand Linux on a shared host.
_PLAIN_ON_DEMAND = {
    "term_type": ("ondemand",),
    "market_option": ("ondemand",),
    "tenancy": ("shared",),
    "operating_system": ("linux", "linux/unix"),
    "pre_installed_s_w": ("na",),
    "capacity_status": ("used",),
    "location_type": ("aws region",),
    "product_family": ("compute instance", "compute instance (bare metal)"),
}
_OPTIONAL = {
    "spot_price": (
        *("spot", "spot_usd_per_hour", "linux_spot_average_cost", "linux_spot_cost", "linux_spot_minimum_cost"),
    ),
    "vcpus": ("vcpu", "cpus", "cpu"),
    "gpus": ("gpu", "gpu_count", "accelerator_count"),
    "gpu_model": ("gpu_name", "accelerator_name"),
    "architecture": ("arch",),
    "region": ("region_code",),
    "zone": ("availability_zone_name", "availability_zone", "az"),
    "currency": (),
    **dict.fromkeys((*_MEMORY_UNITS, *_PLAIN_ON_DEMAND), ()),
    "memory": ("instance_memory", "ram"),
}
_NO_VALUE = ("", "-", "n/a", "na", "#n/a", "nan", "null", "none", "unavailable")
_HOURS_IN = {"second": 1 / 3600, "minute": 1 / 60, "hour": 1, "dai": 24, "week": 168, "month": 730, "annual": 8760}
_PERIOD = re.compile(rf"(?i)(.*) (?:per (hour|month)|({'|'.join(_HOURS_IN)})ly)")
_NOT_A_GPU = re.compile(r"(?i)inferentia|trainium|gaudi|tpu|fpga")


@dataclass(frozen=True, slots=True)
class PriceRow:
    price: float
    spot_price: float | None = None  # the highest, where it differs by zone
    cpus: float = 0
    memory: int = 0  # bytes
    gpus: float = 0
    gpu_model: str = ""
    architecture: str = ""
    spot_by_zone: Mapping[str, float] = field(default_factory=dict)


def parse_price_table(text: str, path: Path, region: str = "") -> dict[str, PriceRow]:
    table = parse_table(text, path, _REQUIRED, _OPTIONAL, ranked={*_REQUIRED, *_OPTIONAL})
    found: dict[str, tuple[PriceRow, Row]] = {}
    spot: dict[str, dict[str, tuple[float, Row]]] = {}  # by type and zone
    for row in _in_region(table, [row for row in table.rows if _is_plain_on_demand(table, row)], region):
        if _text(table, row, "instance_type").lower() in ("total", "sum"):
            continue
        # Price lists have rows for types that are not on sale.
        if (price := _cell(table, row, "usd_per_hour", _parse_price)) is None:
            continue
        if not (name := _text(table, row, "instance_type")):
            raise table.error(row, "has a price and no instance type")
        if (currency := _text(table, row, "currency")).upper() not in ("", "USD"):
            raise table.error(row, f"expected prices in USD, got {shown(currency)}")
        _keep(table, found, name, _price_row(table, row, price), row)
        if (spot_price := _cell(table, row, "spot_price", _parse_price)) is not None:
            _keep(table, spot.setdefault(name, {}), _text(table, row, "zone"), spot_price, row)
    rows = {name: entry for name, (entry, _) in found.items()}
    for name, by_zone in spot.items():
        prices = {zone: price for zone, (price, _) in by_zone.items()}
        in_zones = {zone: price for zone, price in prices.items() if zone}
        rows[name] = replace(rows[name], spot_price=max(prices.values()), spot_by_zone=in_zones)
    return rows


def _keep(table: Table, kept: dict[str, tuple[T, Row]], key: str, value: T, row: Row) -> None:
    first, earlier = kept.setdefault(key, (value, row))
    if first != value:
        name, hint = shown(_text(table, row, "instance_type")), ""
        if _region(table, row) != _region(table, earlier):
            hint = f"; choose a region, as in `provider: {{type: aws, region: {_region(table, earlier)}}}`"
        raise table.error(row, f"{name} is on line {earlier.line} too, with other values{hint}")


def _is_plain_on_demand(table: Table, row: Row) -> bool:
    return "term_type" not in table.columns or all(
        _text(table, row, key).lower() in ("", *values) for key, values in _PLAIN_ON_DEMAND.items()
    )


def _in_region(table: Table, rows: Sequence[Row], region: str) -> Sequence[Row]:
    regions = [_region(table, row) for row in rows] if region else []
    listed = {(_text(table, row, "instance_type"), its) for row, its in zip(rows, regions, strict=False) if its}
    if len({name for name, _ in listed}) == len(listed):  # no type is in two regions
        return rows
    if region not in regions:
        raise table.error(table.header, f"has several regions, such as {shown(max(regions))}, and not {region}")
    return [row for row, its in zip(rows, regions, strict=True) if its in ("", region)]


def _region(table: Table, row: Row) -> str:
    found = re.match(r"[a-z]{2,4}(?:-[a-z]+)+-[0-9]+", zone := _text(table, row, "zone"))
    return _text(table, row, "region") or (found[0] if zone and found else "")


def _price_row(table: Table, row: Row, price: float) -> PriceRow:
    sizes = (_cell(table, row, column, partial(_parse_memory, unit)) for column, unit in _MEMORY_UNITS.items())
    model = _cell(table, row, "gpu_model", str) or ""
    has_gpus = not _NOT_A_GPU.search(model)
    return PriceRow(
        price=price,
        cpus=_cell(table, row, "vcpus", _parse_devices) or 0,
        memory=next(filter(None, sizes), 0),
        gpus=(_cell(table, row, "gpus", _parse_devices) or 0) * has_gpus,
        gpu_model=model * has_gpus,
        architecture=_cell(table, row, "architecture", str.lower) or "",
    )


def _text(table: Table, row: Row, key: str) -> str:
    return row.cells[table.columns[key]] if key in table.columns else ""


def _cell(table: Table, row: Row, key: str, parse: Callable[[str], T]) -> T | None:
    return None if _text(table, row, key).lower() in _NO_VALUE else table.read(row, table.columns[key], parse)


def _parse_price(text: str) -> float:
    if period := _PERIOD.fullmatch(text):
        return round(parse_price(period[1]) / _HOURS_IN[(period[2] or period[3]).lower()], 10)
    return parse_price(text)


def _parse_devices(text: str) -> float:
    """Such as `2`, `1/8` or `2 vCPUs for a 2h 24m burst`."""
    if share := re.fullmatch(r"1/([1-9][0-9]?)", text):
        return 1 / int(share[1])
    return float(parse_number(re.split(r"(?i) ?v?[cg]pus?\b", text)[0], "a number", limits.MAX_COUNT))


def _parse_memory(unit: str, text: str) -> int:
    return parse_amount(MEMORY, text if text[-1].isalpha() else text + unit) // UNIT
