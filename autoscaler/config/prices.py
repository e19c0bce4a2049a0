"""The `price_file`: a CSV table of instance types with prices and perhaps sizes, or a mapping from type to price."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from autoscaler.config.cluster import Config
from autoscaler.config.document import parse_document, with_decimal_point
from autoscaler.config.price_table import PriceRow, parse_price_table
from autoscaler.config.table import NoHeader
from autoscaler.config.text import read_text
from autoscaler.model.catalogue import PriceSource
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_name, parse_price

__all__ = ["PriceRow", "read_price_file", "rows_by_type", "with_price_file"]

_MAPPING = re.compile(r"""\A\s*[{\[]|^["']?[\w.-]+["']?: +["']?\$?[0-9.,]+["']?(?: *#.*)?$""", re.MULTILINE)


def with_price_file(config: Config) -> Config:
    """The config, with the file's price for each type that has none of its own."""
    rows, types = rows_by_type(config), []
    for kind in config.types:
        if (row := rows.get(kind.name)) and kind.price_source is PriceSource.ESTIMATE:
            kind = replace(kind, price=row.price, price_source=PriceSource.PRICE_FILE)
            if kind.spot_price is None and row.spot_price is not None:
                kind = replace(kind, spot_price=row.spot_price, spot_by_file=True)
        types.append(kind)
    return replace(config, types=tuple(types))


def rows_by_type(config: Config) -> dict[str, PriceRow]:
    """For the config's own types, each in the region of its provider."""
    found = {}
    for part in config.parts().values():
        rows = read_price_file(part)
        for kind in part.types:
            if row := rows.get(kind.name) or rows.get(str(kind.node_config.get("InstanceType"))):
                found[kind.name] = row
    return found


def read_price_file(config: Config) -> Mapping[str, PriceRow]:
    if config.settings.price_file is None:
        return {}
    path = config.path(config.settings.price_file)
    # A provider that has no region, such as a batch queue, takes that of another.
    others = ((entry.model_extra or {}).get("region") for entry in config.settings.providers.values())
    region = getattr(config.provider.settings, "region", None) if config.provider else None
    try:
        return _parse(read_text(path), path, region or str(next(filter(None, others), "")))
    except BadInput as error:
        raise BadInput(str(error), "price_file") from None


@lru_cache(maxsize=4)
def _parse(text: str, path: Path, region: str) -> Mapping[str, PriceRow]:
    try:
        rows = parse_price_table(text, path, region)
    except NoHeader:
        if not (_MAPPING.search(text[:10_000]) or path.suffix.lower() in (".yaml", ".yml", ".json")):
            raise
        rows = _from_mapping(text, path)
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
            rows[parse_name(name)] = PriceRow(parse_price(with_decimal_point(price)))
        except BadInput as error:
            raise BadInput(document.located(str(error), (name,))) from None
    return rows
