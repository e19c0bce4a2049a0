"""A shape as a person types it: `CPU=4,GPU=1`, or `{CPU 4, GPU 1} where team=ml` as status prints it."""

import re

from autoscaler.model.amounts import Resources, canonical_name, format_amount
from autoscaler.model.demand import Shape
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector

_COUNT = re.compile(r"^[\d,]+ x ")
_AMOUNT = re.compile(r"""["']?(.*?[^\s"'=:])["']?(?:\s*[=:]\s*|\s+)([\d.][\d.eE+]*\s*[A-Za-z]{0,3})""")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_LONGEST_PART = 300


def without_count(text: str) -> str:
    return _COUNT.sub("", text)


def parse_shape(text: str) -> Shape | None:
    """None if the text does not look like a shape. Raises BadInput if it does, and an amount is wrong."""
    amounts, _, rules = without_count(text).partition(" where ")
    parts = [_AMOUNT.fullmatch(part.strip()[:_LONGEST_PART]) for part in amounts.strip("{} ").split(",")]
    if not all(parts) or not re.search(r"[={]|^(?i:cpu|gpu|memory)\b", amounts):
        return None
    labels = (rule.partition("=") for rule in _COMMA_OUTSIDE_BRACKETS.split(rules) if rule.strip())
    try:
        resources = Resources.parse({part[1]: part[2] for part in parts if part})
        return Shape(resources, Selector.parse({key: value.strip() for key, _, value in labels}))
    except BadInput as error:
        raise BadInput(": ".join((*map(str, error.at), str(error)))) from None


def agrees(asked: Shape, shape: Shape) -> bool:
    """In all that was asked, to the precision with which amounts are printed."""
    return _printed(asked.resources) <= _printed(shape.resources) and {*asked.selector.rules} <= {*shape.selector.rules}


def is_same(asked: Shape, shape: Shape) -> bool:
    return agrees(asked, shape) and agrees(shape, asked)


def _printed(resources: Resources) -> set[tuple[str, str]]:
    return {(canonical_name(name), format_amount(name, amount)) for name, amount in resources.items()}
