"""The `price_file`: a CSV table of instance types with prices and perhaps sizes, or a mapping from type to price."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from autoscaler.config.cluster import Config
from autoscaler.config.document import parse_document
from autoscaler.config.table import Row, Table, parse_table
from autoscaler.config.text import read_text
from autoscaler.model import limits
from autoscaler.model.amounts import MEMORY, UNIT, parse_amount
from autoscaler.model.catalogue import PriceSource
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_name, parse_number, parse_price

T = TypeVar("T")

_REQUIRED = {
    "instance_type": ("type", "instance", "name", "api_name"),
    "usd_per_hour": ("price", "price_per_hour", "hourly_price", "price_usd", "cost", "hourly_cost", "on_demand"),
}
_MEMORY_UNITS = {"memory_mib": "MiB", "memory_gib": "GiB", "memory": ""}
_OPTIONAL = {
    "spot_price": ("spot", "spot_usd_per_hour"),
    "vcpus": ("vcpu", "cpus", "cpu"),
    "gpus": ("gpu",),
    "gpu_model": (),
    "architecture": ("arch",),
    **dict.fromkeys(_MEMORY_UNITS, ()),
}
_NO_VALUE = ("", "-", "n/a", "na", "#n/a", "null", "none", "unavailable")


@dataclass(frozen=True, slots=True)
class PriceRow:
    price: float
    spot_price: float | None = None
    cpus: float = 0
    memory: int = 0  # bytes
    gpus: float = 0
    gpu_model: str = ""
    architecture: str = ""


def with_price_file(config: Config) -> Config:
    """The config, with the file's price for each type that has none of its own."""
    rows, types = read_price_file(config), []
    for kind in config.types:
        row = rows.get(kind.name) or rows.get(str(kind.node_config.get("InstanceType")))
        if row and kind.price_source is PriceSource.ESTIMATE:
            spot_price = row.spot_price if kind.spot_price is None else kind.spot_price
            kind = replace(kind, price=row.price, spot_price=spot_price, price_source=PriceSource.PRICE_FILE)
        types.append(kind)
    return replace(config, types=tuple(types))


def read_price_file(config: Config) -> Mapping[str, PriceRow]:
    if config.settings.price_file is None:
        return {}
    path = config.path(config.settings.price_file)
    try:
        return _parse(read_text(path), path)
    except BadInput as error:
        raise BadInput(str(error), "price_file") from None


@lru_cache(maxsize=1)
def _parse(text: str, path: Path) -> Mapping[str, PriceRow]:
    rows = _from_mapping(text, path) if path.suffix.lower() in (".yaml", ".yml", ".json") else _from_table(text, path)
    if not rows:
        raise BadInput(f"{path}: has no prices")
    return rows


def _from_mapping(text: str, path: Path) -> dict[str, PriceRow]:
    document = parse_document(text, str(path))
    if not isinstance(document.data, Mapping):
        raise BadInput(f"{path}: expected a mapping such as {{m5.large: 0.096}}, got {shown(document.data)}")
    rows = {}
    for name, price in document.data.items():
        try:
            rows[parse_name(name)] = PriceRow(parse_price(price))
        except BadInput as error:
            raise BadInput(document.located(str(error), (name,))) from None
    return rows


def _from_table(text: str, path: Path) -> dict[str, PriceRow]:
    table = parse_table(text, path, _REQUIRED, _OPTIONAL)
    found: dict[str, PriceRow] = {}
    lines: dict[str, int] = {}
    for row in table.rows:
        # Price lists have rows for types that are not on sale.
        if (price := _cell(table, row, "usd_per_hour", parse_price)) is None:
            continue
        if not (name := row.cells[table.columns["instance_type"]]):
            raise table.error(row, "has a price and no instance type")
        entry = _price_row(table, row, price)
        if found.setdefault(name, entry) != entry:
            raise table.error(row, f"{shown(name)} is on line {lines[name]} too, with other figures")
        lines.setdefault(name, row.line)
    return found


def _price_row(table: Table, row: Row, price: float) -> PriceRow:
    sizes = (_cell(table, row, column, partial(_parse_memory, unit)) for column, unit in _MEMORY_UNITS.items())
    return PriceRow(
        price=price,
        spot_price=_cell(table, row, "spot_price", parse_price),
        cpus=_cell(table, row, "vcpus", _parse_devices) or 0,
        memory=next(filter(None, sizes), 0),
        gpus=_cell(table, row, "gpus", _parse_devices) or 0,
        gpu_model=_cell(table, row, "gpu_model", str) or "",
        architecture=_cell(table, row, "architecture", str.lower) or "",
    )


def _cell(table: Table, row: Row, key: str, parse: Callable[[str], T]) -> T | None:
    column = table.columns.get(key)
    return None if column is None or row.cells[column].lower() in _NO_VALUE else table.read(row, column, parse)


def _parse_devices(text: str) -> float:
    return float(parse_number(re.sub(r"(?i)\s*v?[cg]pus?$", "", text), "a number", limits.MAX_COUNT))


def _parse_memory(unit: str, text: str) -> int:
    return parse_amount(MEMORY, text if text[-1].isalpha() else text + unit) // UNIT
