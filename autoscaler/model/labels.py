"""Labels on nodes, and the selectors that ask for them, in Ray's syntax."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from autoscaler.model import limits
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_name

TYPE_LABEL = "instance-type"  # every node carries its type's name under this key
PROVIDER_LABEL, REGION_LABEL, ZONE_LABEL, MARKET_LABEL = "provider", "region", "zone", "market"  # where they are known

_SET = re.compile(r"(?i)in\s*\((.*)\)")


@dataclass(frozen=True, order=True, slots=True)
class LabelRule:
    key: str
    values: tuple[str, ...]  # sorted
    negated: bool = False

    @classmethod
    def parse(cls, key: str, text: str) -> "LabelRule":
        body = text.removeprefix("!").strip()
        if listed := _SET.fullmatch(body):
            values = {value.strip() for value in listed[1].split(",")} - {""}
        else:
            values = set() if re.match(r"(?i)in\s*\(", body) else {body}
        if not values:
            raise BadInput(f"expected value, !value, in(a,b) or !in(a,b), got {shown(text)}", key)
        return cls(key, tuple(sorted(values)), text.startswith("!"))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return (labels.get(self.key) in self.values) != self.negated

    def written(self) -> str:
        is_bare = len(self.values) == 1 and not re.match(r"(?i)!|in\s*\(", self.values[0])
        return "!" * self.negated + (self.values[0] if is_bare else f"in({','.join(self.values)})")


@dataclass(frozen=True, order=True, slots=True)
class Selector:
    """The labels that a node must have. `Selector.parse` reads a mapping such as `{"team": "in(ml,infra)"}`."""

    rules: tuple[LabelRule, ...] = ()  # sorted; all must hold

    @classmethod
    def parse(cls, written: object) -> "Selector":
        return cls(tuple(sorted(LabelRule.parse(key, text) for key, text in parse_labels(written).items())))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(rule.matches(labels) for rule in self.rules)

    def plain(self) -> dict[str, str]:
        return {rule.key: rule.written() for rule in self.rules}

    def __bool__(self) -> bool:
        return bool(self.rules)

    def __str__(self) -> str:
        return ", ".join(f"{rule.key}={rule.written()}" for rule in self.rules)


def parse_labels(written: object) -> dict[str, str]:
    if written is None:
        return {}
    if not isinstance(written, Mapping):
        raise BadInput(f"expected labels such as {{team: ml}}, got {shown(written)}")
    if len(written) > limits.MAX_LABELS:
        raise BadInput(f"{len(written):,} labels are over the limit of {limits.MAX_LABELS}")
    labels = {}
    for key, value in written.items():
        try:
            text = str(value).lower() if isinstance(value, bool) else value
            labels[parse_name(key)] = text if text == "" else parse_name(text)
        except BadInput as error:
            raise error.under(str(key)) from None
    return labels
