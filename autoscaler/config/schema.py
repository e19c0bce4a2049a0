"""The keys of the config file. Their docstrings are the descriptions in `autoscaler schema` and in the manual."""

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

UP_TAKES_ONE_PROVIDER = "`up` takes one `provider`; with several, leave out `head` and use `autoscaler run`"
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
    """One entry of `available_instance_types`: a kind of node that the loop may launch."""

    provider: Name | None = None
    """The name in `providers` that supplies this type. Default: the only provider."""
    resources: Annotated[dict[str, int], read_by(parse_amounts, WrittenAmounts)] = {}
    """What one node offers, such as `{CPU: 4, memory: 16GiB}`. Amounts are taken as written, with nothing deducted. On
    aws, the amounts that you leave out are looked up.
    """
    price: Price | None = None
    """Dollars an hour for one node. Outside a cloud, use it as a relative weight: cheaper types are launched first.
    Default: looked up, or else estimated.
    """
    spot_price: Price | None = None
    """Dollars an hour for one spot node. Default: looked up, or else the on-demand price."""
    min_workers: Count = 0
    """The number of nodes of this type that stay up, with or without work."""
    max_workers: Count | None = None
    """The most nodes of this type. For an entry that stands for many types, it limits each of them separately. Default:
    no limit.
    """
    total_max_workers: Count | None = None
    """For an entry that stands for many types, the most nodes of all those types together. Default: no limit."""
    prepaid: Count = 0
    """The number of on-demand nodes of this type that you pay for whether they run or not. The loop treats them as
    free, so it uses them first.
    """
    labels: Labels = {}
    """Labels that work can select, such as `{team: ml}`. Every node also has `instance-type` and, where they are known,
    `provider`, `region`, `zone` and `market`.
    """
    dedicated: bool = False
    """Launch this type only for work that no other type can hold, or that selects it by a label."""
    processes: Annotated[int, read_by(lambda value: parse_count(value, least=1), int | str)] | None = None
    """With Dask, the number of worker processes on one node. Default: `engine.processes`."""
    idle_timeout: IdleTimeout | None = None
    """How long a node of this type may be idle before it is drained. Default: the cluster's."""
    join_timeout: PositiveDuration | None = None
    """How long a node of this type may take to join before it is replaced. Default: the cluster's."""
    queue_timeout: Duration | None = None
    """Once a job of this type has waited this long in a batch queue, the next cheapest type is launched for its work.
    Default: no limit.
    """
    node_config: dict[str, Any] = {}
    """Launch parameters for the provider: those of EC2's RunInstances on aws, and the job's keys (`queue`, `walltime`
    and so on) on slurm and sge.
    """
    setup_commands: Texts = ()
    """Shell commands that a node of this type runs after the cluster's `setup_commands`, in the shell that then starts
    the worker. If a command fails, the node ends.
    """
    install_engine: bool | None = None
    """Whether nodes of this type get Python and the engine before their set-up commands. Default: the cluster's."""
    market: Annotated[tuple[Market, ...], read_by(_parse_markets, str | list[str])] | None = None
    """The market in which this type is launched: `spot`, `on-demand` or `both`. Default: `on-demand`."""
    subnets: Texts = ()
    """The subnets to launch in. When one zone is out of stock, the next is tried. Default: the provider's."""
    match: dict[str, Any] | None = None
    """On aws, makes the entry stand for every EC2 type within these bounds on `CPU`, `memory`, `GPU` and
    `architecture`, such as `{GPU: 1, memory: [32GiB, 128GiB]}`.
    """

    @model_validator(mode="after")
    def _minimum_within_maximum(self) -> Self:
        if self.max_workers is not None and self.min_workers > self.max_workers:
            raise BadInput(f"{self.min_workers} is over this type's max_workers of {self.max_workers}", "min_workers")
        return self


class HeadEntry(Section):
    """The machine that `autoscaler up` launches on AWS. `head: m6i.xlarge` is short for its `instance_type`."""

    instance_type: Name = "m6i.large"
    """The head's EC2 type. The head is always on-demand."""
    price: Price | None = None
    """Dollars an hour. `status` shows the head's cost separately, and it counts toward no limit. Default: looked up."""
    runs_tasks: bool = False
    """With Ray, whether tasks may use the head's own CPUs and GPUs."""
    resources: Annotated[dict[str, int], read_by(parse_amounts, WrittenAmounts)] = {}
    """With Ray, what the head offers to tasks. Each amount overrides the one that `runs_tasks` gives."""
    labels: Labels = {}
    """With Ray, the head's labels, which work can select."""
    node_config: dict[str, Any] = {}
    """Parameters of EC2's RunInstances for the head."""
    setup_commands: Texts = ()
    """Shell commands that the head runs once, after the cluster's `setup_commands`."""
    install_engine: bool | None = None
    """Whether the head gets Python and the engine before its set-up commands. Default: the cluster's."""

    @model_validator(mode="before")
    @classmethod
    def _type_alone(cls, written: object) -> object:
        return {"instance_type": written} if isinstance(written, str) else written


class PluginEntry(Section):
    """A provider or an engine: its `type`, and the settings of that plug-in."""

    model_config = ConfigDict(extra="allow")
    type: Name

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, written: object) -> object:
        return {"type": written} if isinstance(written, str) else written


class ApiEntry(Section):
    """Where the loop serves its HTTP API and the dashboard."""

    host: Name = "127.0.0.1"
    """The address to listen on. With any other than loopback, set `tls_cert` too."""
    port: Annotated[Count, Field(le=65535)] | None = None
    """The port to listen on. Default: the last run's, or else any free port."""
    tls_cert: str | None = None
    """A PEM certificate file. With it, the API serves HTTPS."""
    tls_key: str | None = None
    """The certificate's private key file, unless `tls_cert` holds the key too."""
    public_url: Name | None = None
    """The URL at which nodes reach the API, if that differs from where it listens."""


class ConsolidationEntry(Section):
    """Moving work to cheaper nodes. Only work that you have marked movable is moved."""

    enabled: bool = False
    """Whether the loop moves work to save money. `status` reports the possible savings either way."""
    max_nodes: Count = 1
    """The most nodes that are being emptied at once."""


class ConfigFile(Section):
    """The keys at the top of the file."""

    ignores_x_keys = True
    cluster_name: Name = "default"
    """Tags the cluster's instances and names its state folder. Up to 63 letters, digits, `.`, `-` and `_`."""
    max_workers: Count | None = None
    """The most nodes of all types together, in any state. Default: no limit."""
    max_hourly_cost: Price | None = None
    """The most dollars an hour for all nodes together. On aws, `run` needs this key or `max_workers`. Default: no
    limit.
    """
    max_resources: Annotated[dict[str, int], read_by(parse_amounts, WrittenAmounts)] = {}
    """The most of each resource on all nodes together, such as `{GPU: 8}`. Default: no limit."""
    multi_region: bool = False
    """Whether nodes may run in several regions at once, for work that does not select a region."""
    idle_timeout: IdleTimeout = "auto"
    """How long a node may be idle before it is drained and terminated. `auto` starts at 5 minutes, and then follows
    how often the type is used and how long it takes to boot.
    """
    interval: PositiveDuration = 5.0
    """The time between two ticks of the loop. Each tick makes one decision."""
    join_timeout: PositiveDuration = 600.0
    """A node that has not joined the engine within this time is replaced. Time in a batch queue does not count."""
    silence_timeout: PositiveDuration = 300.0
    """A node that the engine has not listed for this long is replaced."""
    drain_timeout: PositiveDuration = 600.0
    """A drain that the engine has not answered within this time is cancelled, and the node stays."""
    settle_time: Duration = 180.0
    """How long after a node joins the resources that it reports are taken as its real size."""
    max_blind_time: PositiveDuration | None = None
    """Once the engine has not answered for this long, every node is terminated, busy or not. Default: never."""
    spot_wait: Duration = 0.0
    """How long to wait for spot stock before launching the next cheapest choice."""
    return_to_spot: bool = True
    """Whether on-demand nodes are replaced by spot nodes once spot is in stock again."""
    upscaling_speed: Annotated[float, read_by(_parse_speed, WrittenNumber)] | None = None
    """The most nodes that boot at once, as a multiple of the ready nodes. At least 5 may always boot, and requests are
    not limited. Default: no limit.
    """
    headroom: BundleEntries = []
    """Room that is kept free, so that the next task does not wait for a boot, such as `[{resources: {GPU: 1}, count:
    2}]`.
    """
    max_replacing: Count = 3
    """How many nodes are replaced at once after you edit their launch parameters. 0 replaces none."""
    consolidation: ConsolidationEntry = Field(default_factory=ConsolidationEntry)
    """Whether movable work is moved to cheaper nodes. Default: off."""
    price_file: str | None = None
    """A file of prices by type, in CSV, YAML or JSON. The path is relative to the config."""
    setup_commands: Texts = ()
    """Shell commands that every node runs before it joins. They are not kept secret."""
    head: HeadEntry | None = None
    """On aws, the machine that `up` launches to run the loop and the engine's head or scheduler."""
    files: dict[Destination, str] = {}
    """On aws, files and folders to copy to the head and every node, as `{PATH_THERE: PATH_HERE}`. Paths here are
    relative to the config. At most 100,000 files.
    """
    files_exclude: Texts = (".git", "__pycache__", ".venv", ".ssh", ".aws")
    """What to leave out of `files`, as .gitignore patterns. Setting it replaces the default list. Everything else is
    sent, a `.env` file too.
    """
    files_exclude_from: Texts = ()
    """Names of files with more such patterns, such as `.gitignore`. The patterns apply in the folder that holds the
    file.
    """
    synced_files: Annotated[tuple[Destination, ...], BeforeValidator(as_list, list[str] | str)] = ()
    """On aws, paths on the loop's machine. A worker gets a copy of those that exist when it is launched."""
    workdir: Destination = "~"
    """On aws, the folder in which workers and `exec` run. Set-up commands run in the home folder."""
    packages: Packages = ()
    """On aws, Python packages to install on every node beside the engine: a list such as `[pandas==2.2.3]`, or a
    requirements file.
    """
    python: PythonVersion | None = None
    """The version of Python that `up` installs on the head, such as `"3.12"`. Default: this machine's minor version."""
    install_engine: bool | None = None
    """On aws, whether nodes get Python and the engine before their set-up commands. With `false`, only `packages`
    are installed. Default: true, except for a type with set-up commands and no `packages` in a cluster that `up` did
    not start.
    """
    mirrors: Mirrors = Field(default_factory=Mirrors)
    """Where nodes download Python and packages from. Default: the image's own settings."""
    api: ApiEntry = Field(default_factory=ApiEntry)
    """Where the loop serves its HTTP API and the dashboard. Default: loopback."""
    provider: PluginEntry | None = None
    """Where nodes come from: `aws`, `local`, `sge` or `slurm`. Write the name alone, or a mapping of `type` and that
    provider's settings. `plan` and `simulate` need no provider.
    """
    providers: dict[Name, PluginEntry] = {}
    """Several providers, each under a name of your choice, in place of `provider`."""
    engine: PluginEntry | None = None
    """What runs the tasks: `dask`, `luigi`, `push` or `ray`. Write the name alone, or a mapping of `type` and that
    engine's settings. With no engine, only requests, minimums and headroom launch nodes.
    """
    available_instance_types: Annotated[dict[Name, TypeEntry], Field(max_length=limits.MAX_TYPES)]
    """The types of node that the loop may launch, by name. On aws the name is the EC2 type, unless
    `node_config.InstanceType` gives one.
    """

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
            raise BadInput("cannot be used together with `provider`; keep one of them", "providers")
        if self.providers and self.head:
            raise BadInput(UP_TAKES_ONE_PROVIDER, "head")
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
