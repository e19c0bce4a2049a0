"""The keys of the config file. Their docstrings become the JSON Schema's descriptions."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from autoscaler.config.fields import (
    BundleEntries,
    Count,
    Duration,
    Labels,
    Name,
    PositiveDuration,
    Price,
    Section,
    Texts,
    WrittenAmounts,
    WrittenNumber,
    as_list,
    read_by,
)
from autoscaler.config.software import Destination, Mirrors, Packages, PythonVersion
from autoscaler.model import limits
from autoscaler.model.amounts import format_amount, parse_amounts
from autoscaler.model.catalogue import Market
from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.model.values import parse_count, parse_duration, parse_number

_MARKETS = {
    "ondemand": {Market.ON_DEMAND},
    "spot": {Market.SPOT},
    "both": {Market.ON_DEMAND, Market.SPOT},
}


def _parse_markets(written: object) -> tuple[Market, ...]:
    names = written if isinstance(written, list) and written else [written]
    found = [_MARKETS.get(re.sub(r"[-_ ]", "", str(name).lower()), set()) for name in names]
    if not all(found):
        raise BadInput(f"expected spot, on-demand or both, got {shown(written)}")
    return tuple(sorted(set().union(*found)))


def _parse_idle_timeout(written: object) -> float | Literal["auto"]:
    return "auto" if str(written).lower() == "auto" else parse_duration(written)


def _parse_speed(written: object) -> float:
    return float(parse_number(written, "a number", limits.MAX_COUNT))


IdleTimeout = Annotated[float | Literal["auto"], read_by(_parse_idle_timeout, WrittenNumber | Literal["auto"])]


class TypeEntry(Section):
    provider: Name | None = None
    """Which of `providers` it comes from, where there are several."""
    resources: Annotated[dict[str, int], read_by(parse_amounts, WrittenAmounts)] = {}
    """What one node offers. On aws, what is left out is looked up."""
    price: Price | None = None
    """Dollars an hour. Left out, it is looked up or estimated."""
    spot_price: Price | None = None
    """Dollars an hour on the spot market."""
    min_workers: Count = 0
    """Nodes of this type that are always up."""
    max_workers: Count | None = None
    """The most nodes of this type."""
    total_max_workers: Count | None = None
    """For an entry that stands for many types, the most nodes of all of them together."""
    prepaid: Count = 0
    """On-demand nodes of this type that are paid for whether they run or not. They are filled first."""
    labels: Labels = {}
    """For label selectors."""
    dedicated: bool = False
    """Buy it only for work that needs what it alone offers, or that selects it by a label."""
    processes: Annotated[int, read_by(lambda value: parse_count(value, least=1), int | str)] | None = None
    """With Dask, the worker processes on one node. Overrides the engine's."""
    idle_timeout: IdleTimeout | None = None
    """Overrides the cluster's."""
    join_timeout: PositiveDuration | None = None
    """Overrides the cluster's."""
    queue_timeout: Duration | None = None
    """Once a job has waited in a batch queue for this long, the next cheapest type is bought for its work."""
    node_config: dict[str, Any] = {}
    """The provider's own parameters."""
    setup_commands: Texts = ()
    """Shell commands that a node runs before it joins, after the cluster's."""
    install_engine: bool | None = None
    """Overrides the cluster's."""
    market: Annotated[tuple[Market, ...], read_by(_parse_markets, str | list[str])] | None = None
    """spot, on-demand or both."""
    subnets: Texts = ()
    """The subnets to launch in; a zone that is out of stock gives way to the next."""
    match: dict[str, Any] | None = None
    """On aws: bounds on CPU, memory, GPU and architecture. The entry stands for every type within them."""

    @model_validator(mode="after")
    def _minimum_within_maximum(self) -> Self:
        if self.max_workers is not None and self.min_workers > self.max_workers:
            raise BadInput(f"{self.min_workers} is over this type's max_workers of {self.max_workers}", "min_workers")
        return self


class HeadEntry(Section):
    instance_type: Name = "m6i.large"
    """The head's EC2 type."""
    price: Price | None = None
    """Dollars an hour. Left out, it is looked up."""
    runs_tasks: bool = False
    """With Ray, the head offers its own CPUs and GPUs to tasks."""
    resources: Annotated[dict[str, int], read_by(parse_amounts, WrittenAmounts)] = {}
    """With Ray, what the head offers to tasks, key by key over what runs_tasks gives."""
    labels: Labels = {}
    """With Ray, for label selectors."""
    node_config: dict[str, Any] = {}
    """The provider's own parameters."""
    setup_commands: Texts = ()
    """Shell commands that the head runs once, after the cluster's."""
    install_engine: bool | None = None
    """Overrides the cluster's."""

    @model_validator(mode="before")
    @classmethod
    def _type_alone(cls, written: object) -> object:
        return {"instance_type": written} if isinstance(written, str) else written


class PluginEntry(Section):
    """A provider or an engine. Its other keys are the plug-in's own."""

    model_config = ConfigDict(extra="allow")
    type: Name

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, written: object) -> object:
        return {"type": written} if isinstance(written, str) else written


class ApiEntry(Section):
    host: Name = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[Count, Field(le=65535)] | None = None
    """Left out, the port of the last run, or any free one."""
    tls_cert: str | None = None
    """A PEM certificate file, to serve HTTPS."""
    tls_key: str | None = None
    """Its private key, unless the certificate file holds it."""
    public_url: Name | None = None
    """Where nodes reach the API, if that differs from where it listens."""


class ConsolidationEntry(Section):
    enabled: bool = False
    """Act on savings, for work that is marked movable. They are reported either way."""
    max_nodes: Count = 1
    """The disruption budget: the most nodes that are being emptied at once."""


class ConfigFile(Section):
    ignores_x_keys = True
    cluster_name: Name = "default"
    """Tags the cluster's instances and names its state folder."""
    max_workers: Count | None = None
    """The most nodes, all types together."""
    max_hourly_cost: Price | None = None
    """The most dollars an hour, all types together."""
    max_resources: Annotated[dict[str, int], read_by(parse_amounts, WrittenAmounts)] = {}
    """The most of each resource, all nodes together."""
    multi_region: bool = False
    """Whether nodes may be bought in several regions at once for work that selects none."""
    idle_timeout: IdleTimeout = "auto"
    """How long a node may idle before it is drained. auto adapts it, and turns the other cost-saving policies on."""
    interval: PositiveDuration = 5.0
    """The time between decisions."""
    join_timeout: PositiveDuration = 600.0
    """A node that has not joined by then is replaced."""
    silence_timeout: PositiveDuration = 300.0
    """A node that the engine has not heard from for this long is replaced."""
    drain_timeout: PositiveDuration = 600.0
    """A drain that has no answer by then is called off, and the node stays."""
    settle_time: Duration = 180.0
    """How long after joining a node's resources are taken as a measurement."""
    max_blind_time: PositiveDuration | None = None
    """Once the engine has been silent for this long, every node is terminated, busy or not."""
    spot_wait: Duration = 0.0
    """How long to wait for spot stock before buying the next cheapest."""
    return_to_spot: bool = True
    """Whether on-demand nodes are replaced by spot once there is stock again."""
    upscaling_speed: Annotated[float, read_by(_parse_speed, WrittenNumber)] | None = None
    """The most nodes booting at once, as a multiple of those that are ready, and at least 5. Requests bypass it."""
    headroom: BundleEntries = []
    """Bundles that are kept free, so that the next task does not wait for a boot."""
    max_replacing: Count = 3
    """How many nodes are replaced at once after an edit to their launch parameters; 0 replaces none."""
    consolidation: ConsolidationEntry = Field(default_factory=ConsolidationEntry)
    price_file: str | None = None
    """A CSV file of prices, relative to this file."""
    setup_commands: Texts = ()
    """Shell commands that every node runs before it joins."""
    head: HeadEntry | None = None
    """On aws, the machine that `up` launches to run the engine's head or scheduler, and the loop."""
    files: dict[Destination, str] = {}
    """On aws, files and folders for every node: by their path there, their path here, relative to this file."""
    files_exclude: Texts = (".git", "__pycache__", ".venv", ".ssh", ".aws")
    """What is left out of `files`, as patterns of .gitignore."""
    files_exclude_from: Texts = ()
    """Names of files such as .gitignore, whose patterns hold in the folder that they are in."""
    synced_files: Annotated[tuple[Destination, ...], BeforeValidator(as_list, list[str] | str)] = ()
    """On aws, paths on the loop's machine that workers get a copy of, if they exist."""
    workdir: Destination = "~"
    """On aws, the folder in which workers and `exec` run."""
    packages: Packages = ()
    """On aws, Python packages for every node, beside the engine: a list, or a requirements file."""
    python: PythonVersion | None = None
    """The version of Python that `up` gives the head, such as "3.12". Left out, this machine's."""
    install_engine: bool | None = None
    """On aws, whether nodes get Python and the engine before their set-up commands. Left out, only with none."""
    mirrors: Mirrors = Field(default_factory=Mirrors)
    """Where nodes download from, if their image does not say."""
    api: ApiEntry = Field(default_factory=ApiEntry)
    provider: PluginEntry | None = None
    providers: dict[Name, PluginEntry] = {}
    """Several providers, by name. `provider` is the short form for one."""
    engine: PluginEntry | None = None
    available_instance_types: Annotated[dict[Name, TypeEntry], Field(max_length=limits.MAX_TYPES)]
    """The catalogue, by name."""

    @field_validator("cluster_name")
    @classmethod
    def _safe_in_paths_and_filters(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,62}", name, re.ASCII):
            raise BadInput(f"expected up to 63 letters, digits, dots, dashes and underscores, got {shown(name)}")
        return name

    @property
    def provider_names(self) -> list[str]:
        is_named = self.provider and self.provider.type.lower() != "none"
        return [self.provider.type.lower()] if self.provider and is_named else list(self.providers)

    @model_validator(mode="after")
    def _each_type_has_a_provider(self) -> Self:
        if self.provider and self.providers:
            raise BadInput("stands beside `provider`, which is its short form; keep one of them", "providers")
        if self.providers and self.head:
            raise BadInput("is for `up`, which takes one `provider`; with `providers`, use `autoscaler run`", "head")
        for name, entry in self.providers.items():
            # It becomes a label's value, and a part of ids and of files' names.
            if not re.fullmatch(r"[A-Za-z0-9]([\w-]{0,30}[A-Za-z0-9])?", name, re.ASCII):
                raise BadInput("expected up to 32 letters, digits, dashes and underscores", "providers", name)
            if entry.type.lower() == "none":
                raise BadInput("expected the type of a provider", "providers", name, "type")
        names = self.provider_names
        for name, each in self.available_instance_types.items():
            if each.provider not in names and (each.provider or len(names) > 1):
                got = f", got {shown(each.provider)}{did_you_mean(each.provider, names)}" if each.provider else ""
                expected = f"expected one of {', '.join(names)}" if names else "expected a name from `providers`"
                raise BadInput(expected + got, "available_instance_types", name, "provider")
        return self

    @model_validator(mode="after")
    def _minimums_within_limits(self) -> Self:
        entries = self.available_instance_types.values()
        if not entries:
            raise BadInput("expected at least one instance type", "available_instance_types")
        nodes = sum(entry.min_workers for entry in entries)
        if nodes > limits.MAX_NODES:
            raise BadInput(f"min_workers add up to over the limit of {limits.MAX_NODES:,}", "available_instance_types")
        if self.max_workers is not None and nodes > self.max_workers:
            raise BadInput(
                f"{self.max_workers} is below the types' min_workers, which add up to {nodes}", "max_workers"
            )
        cost = sum(
            max(0, entry.min_workers - entry.prepaid) * (entry.spot_price or entry.price or 0) for entry in entries
        )
        if self.max_hourly_cost is not None and cost > self.max_hourly_cost + 1e-9:
            message = f"{self.max_hourly_cost:g} is below what the types' min_workers cost, {cost:g}"
            raise BadInput(message, "max_hourly_cost")
        for name, most in self.max_resources.items():
            if (least := sum(entry.min_workers * entry.resources.get(name, 0) for entry in entries)) > most:
                message = f"is below what the types' min_workers have, {format_amount(name, least)}"
                raise BadInput(f"{format_amount(name, most)} {message}", "max_resources", name)
        return self
