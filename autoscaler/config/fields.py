"""The value types that the schemas share, and the conversion of pydantic's errors to one message."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator

from autoscaler.model import limits
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Shape
from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.model.labels import Selector, parse_labels
from autoscaler.model.values import (
    parse_count,
    parse_duration,
    parse_name,
    parse_positive_duration,
    parse_price,
    parse_priority,
)

SectionT = TypeVar("SectionT", bound=BaseModel)
# These shape the JSON Schema alone. The parsers decide what is accepted.
_TextWithDigit = Annotated[str, Field(pattern=r"\d")]
WrittenNumber = Annotated[float, Field(ge=0)] | _TextWithDigit
WrittenAmounts = dict[str, WrittenNumber] | None
WrittenLabels = dict[str, str | float | bool] | None


def read_by(parse: Callable[[Any], Any], written_as: Any) -> PlainValidator:
    return PlainValidator(lambda value: parse(value), json_schema_input_type=written_as)


def as_list(value: object) -> object:
    """One item may be written without its list."""
    return [value] if isinstance(value, str) else value


Count = Annotated[int, read_by(parse_count, Annotated[int, Field(ge=0)] | _TextWithDigit)]
Priority = Annotated[int, read_by(parse_priority, int | _TextWithDigit)]
Price = Annotated[float, read_by(parse_price, WrittenNumber)]
Duration = Annotated[float, read_by(parse_duration, WrittenNumber)]
PositiveDuration = Annotated[float, read_by(parse_positive_duration, WrittenNumber)]
Name = Annotated[str, read_by(parse_name, str)]
Amounts = Annotated[Resources, read_by(Resources.parse, WrittenAmounts)]
Labels = Annotated[dict[str, str], read_by(parse_labels, WrittenLabels)]
LabelSelector = Annotated[Selector, read_by(Selector.parse, WrittenLabels)]
Texts = Annotated[tuple[str, ...], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]


class Section(BaseModel):
    """The base class of `Settings`: a pydantic model that refuses unknown keys, and treats an empty key as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)
    ignores_x_keys: ClassVar[bool] = False  # as in Compose files, they are a place for YAML anchors

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: object) -> object:
        if written is None or isinstance(written, cls):
            return written or {}
        if not isinstance(written, Mapping):
            raise BadInput(
                f"expected a mapping with keys such as {next(iter(cls.model_fields), '')}, got {shown(written)}"
            )
        if cls.ignores_x_keys:
            written = {key: value for key, value in written.items() if not str(key).startswith("x-")}
        for key in written:
            if key not in cls.model_fields and cls.model_config["extra"] == "forbid":
                hint = did_you_mean(str(key), cls.model_fields) or f"; expected one of: {', '.join(cls.model_fields)}"
                raise BadInput(f"unknown key{hint}", str(key))
        return {key: value for key, value in written.items() if value is not None}


class BundleEntry(Section):
    """A number of equal bundles. A bundle is a set of resources that must be on one node."""

    resources: Amounts
    """What one bundle needs, such as `{CPU: 4, GPU: 1}`."""
    count: Count = 1
    """The number of such bundles."""
    labels: LabelSelector = Field(default_factory=Selector)
    """The labels that the bundle's node must have, each as `value`, `!value`, `in(a,b)` or `!in(a,b)`."""

    @property
    def shape(self) -> Shape:
        return Shape(self.resources, self.labels)


class DemandEntry(BundleEntry):
    """A number of equal bundles that wait for room."""

    priority: Priority = 0
    """When a limit leaves too little for all, higher priorities are served first."""


BundleEntries = Annotated[list[BundleEntry], Field(max_length=limits.MAX_SHAPES, fail_fast=True)]
DemandEntries = Annotated[list[DemandEntry], Field(max_length=limits.MAX_SHAPES, fail_fast=True)]

_EXPECTED = {
    "dict_type": "a mapping",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def validated(schema: type[SectionT], written: object, *at: str | int) -> SectionT:
    try:
        return schema.model_validate(written)
    except ValidationError as error:
        raise first_problem(error.errors(include_url=False)[0]).under(*at) from None


def first_problem(detail: Mapping[str, Any]) -> BadInput:
    """One of pydantic's error details, in this project's words."""
    path = [key for key in detail["loc"] if key != "[key]"]
    context = detail.get("ctx", {})
    if isinstance(cause := context.get("error"), BadInput):
        return cause.under(*path)
    if detail["type"] == "missing":
        return BadInput("is required", *path)
    if detail["type"] == "too_long":
        return BadInput(f"is over the limit of {context['max_length']:,} entries", *path)
    expected = _EXPECTED.get(detail["type"]) or context.get("expected")
    problem = f"expected {expected}" if expected else detail["msg"].replace("Input should be", "expected")
    return BadInput(f"{problem.removeprefix('Value error, ')}, got {shown(detail.get('input'))}", *path)
