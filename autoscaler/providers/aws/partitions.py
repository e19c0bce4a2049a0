"""Where each partition of AWS lists its prices, and in which currency."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Partition:
    pricing_region: str  # few regions serve the Pricing API, and each of them knows all of its partition's prices
    currency: str = "USD"
    per_dollar: float = 1.0  # rounded up. It scales estimates, and no price is converted with it
    has_own_pricing: bool = True


_COMMERCIAL = Partition("us-east-1")
_BY_PREFIX = {
    "cn-": Partition("cn-northwest-1", "CNY", 8.0),
    "eusc-": Partition("eusc-de-east-1", "EUR"),
    "us-gov-": Partition("us-east-1", has_own_pricing=False),
    "us-iso-": Partition("us-iso-east-1"),
    "us-isob-": Partition("us-isob-east-1"),
    "us-isof-": Partition("us-isof-south-1"),
    "eu-isoe-": Partition("eu-isoe-west-1"),
}


def partition_of(region: str) -> Partition:
    return next((each for prefix, each in _BY_PREFIX.items() if region.startswith(prefix)), _COMMERCIAL)
