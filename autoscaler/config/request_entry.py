"""The schema of a request, in a demand file or in an API call."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from autoscaler.config.fields import Amounts, BundleEntries, Count, LabelSelector, Name, Priority, Section
from autoscaler.model import limits
from autoscaler.model.amounts import CPU, UNIT, Resources
from autoscaler.model.demand import DEFAULT_REQUEST, Bundles, Request, Shape, counted
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector

_ONE_CPU = Shape(Resources({CPU: UNIT}))


class BundleList(Section):
    bundles: Annotated[list[Amounts], Field(max_length=limits.MAX_LISTED_BUNDLES, fail_fast=True)] = []
    """The resources of each bundle, one entry for each, such as `[{GPU: 1}, {GPU: 1}]`."""
    bundle_label_selectors: Annotated[list[LabelSelector], Field(fail_fast=True)] = []
    """One label selector for each of `bundles`."""

    @model_validator(mode="after")
    def _one_selector_a_bundle(self) -> Self:
        selectors = len(self.bundle_label_selectors)
        if selectors and selectors != len(self.bundles):
            message = f"expected one for each of the {len(self.bundles)} bundles, got {selectors}"
            raise BadInput(message, "bundle_label_selectors")
        return self

    def listed(self) -> Bundles:
        selectors = self.bundle_label_selectors or [Selector()] * len(self.bundles)
        return counted((Shape(*bundle), 1) for bundle in zip(self.bundles, selectors, strict=True))


class RequestEntry(BundleList):
    name: Name = DEFAULT_REQUEST
    """The request's name. A request replaces the earlier one of the same name."""
    num_cpus: Count = 0
    """Asks for this many bundles of one CPU."""
    shapes: BundleEntries = []
    """Bundles with a `count` and `labels` each, which is shorter than listing them in `bundles`."""
    priority: Priority = 0
    """When a limit leaves too little for all, higher priorities are served first."""
    movable: bool = False
    """With no engine, whether the request's on-demand nodes may be replaced by spot nodes while it stands."""

    def request(self, name: str | None = None) -> Request:
        shapes = [(_ONE_CPU, self.num_cpus), *self.listed(), *((entry.shape, entry.count) for entry in self.shapes)]
        bundles = counted((shape, count) for shape, count in shapes if shape.resources or shape.selector)
        if len(bundles) > limits.MAX_SHAPES:
            raise BadInput(f"{len(bundles):,} shapes are over the limit of {limits.MAX_SHAPES:,}", "bundles")
        return Request(name or self.name, bundles, self.priority, self.movable)
