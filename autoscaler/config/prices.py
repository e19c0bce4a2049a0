"""The `price_file`: a CSV table of instance types and their prices."""

import csv
import io
from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.config.text import read_text
from autoscaler.model.catalogue import PriceSource
from autoscaler.model.errors import BadInput
from autoscaler.model.values import parse_price


def with_price_file(config: Config) -> Config:
    """The config, with the file's price for each type that has none of its own."""
    if config.settings.price_file is None:
        return config
    path = config.path(config.settings.price_file)
    prices = {}
    for line, row in enumerate(csv.DictReader(io.StringIO(read_text(path))), start=2):
        try:
            prices[row["instance_type"]] = parse_price(row["usd_per_hour"])
        except (KeyError, BadInput) as error:
            raise BadInput(f"{path}:{line}: expected instance_type and usd_per_hour: {error}", "price_file") from None
    types = [
        replace(kind, price=prices[kind.name], price_source=PriceSource.PRICE_FILE)
        if kind.price_source is PriceSource.ESTIMATE and kind.name in prices
        else kind
        for kind in config.types
    ]
    return replace(config, types=tuple(types))
