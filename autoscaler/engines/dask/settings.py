"""The config keys of the dask engine, and the checks on them."""

import json
import re
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from autoscaler.config.cluster import Config
from autoscaler.config.command_warnings import Release, unsupported_pins
from autoscaler.config.fields import Count, Duration, Name, PositiveDuration, Section, read_by
from autoscaler.engines.dask.versions import SUPPORTED
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count, parse_name

DEFAULT_PORT = 8786
AUTO = "auto"
NEEDS_ADDRESS = (
    "the dask engine starts a scheduler of its own only on the local provider; "
    "start `dask scheduler` where the nodes can reach it, and give its address, such as tcp://10.0.0.5:8786; "
    "or on a batch queue, let it start one with `interface: auto`; "
    "or on aws, give the file a `head` and use `autoscaler up`"
)
_ADDRESS = re.compile(r"(?:(tcp|tls)://)?([\w.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?/?", re.ASCII | re.IGNORECASE)
_RELEASE = Release("dask|dask-core|distributed", r"(?:daskdev|dask)/dask[\w-]*", SUPPORTED)
_SET_BY_THE_ENGINE = ("name", "nthreads", "resources", "security", "death_timeout", "scheduler_ip", "scheduler_file")
_NOT_FOR_THE_SCHEDULER = {
    **dict.fromkeys(("security", "protocol"), "is set by the engine; for TLS, use engine.tls"),
    "idle_timeout": "would end a scheduler that the loop starts again; the config's own idle_timeout ends idle nodes",
}
_HOST = re.compile(r"(?:\w+://)?([\w.-]*)(?::([0-9]{1,5}))?", re.ASCII)


def _parse_address(written: object) -> str:
    found = _ADDRESS.fullmatch(written.strip()) if isinstance(written, str) else None
    if not found or not 0 < int(found[3] or DEFAULT_PORT) < 2**16:
        raise BadInput(f"expected a scheduler's address such as tcp://10.0.0.5:8786, got {shown(written)}")
    scheme = f"{found[1].lower()}://" if found[1] else ""
    return f"{scheme}{found[2]}:{found[3] or DEFAULT_PORT}"


def _parse_path(written: object) -> str:
    if isinstance(written, str) and "-----BEGIN" in written:
        raise BadInput("expected the path of a PEM file, not its contents")
    return parse_name(written)


def _parse_scheduler_option(key: str, value: object) -> object:
    if key in _NOT_FOR_THE_SCHEDULER:
        raise BadInput(_NOT_FOR_THE_SCHEDULER[key])
    if key == "host" and not _HOST.fullmatch(str(value)):
        raise BadInput(f"expected a host's name or IPv4 address, got {shown(value)}")
    if key == "port" and parse_count(value) >= 2**16:
        raise BadInput(f"expected a port, got {shown(value)}")
    if key == "dashboard_address" and not re.fullmatch(r"\S*?[0-9]{1,5}", str(value)):
        raise BadInput(f"expected a port or an address, such as ':8787', got {shown(value)}")
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError):
        raise BadInput("expected text, numbers and lists, as the scheduler has a process of its own") from None


PemPath = Annotated[str, read_by(_parse_path, str)]


class TlsFiles(Section):
    """The PEM files for Dask's TLS."""

    ca_file: PemPath
    """The certificate of the certificate authority."""
    cert: PemPath
    """A certificate that this authority has signed."""
    key: PemPath | None = None
    """The private key of `cert`, unless that file holds the key too."""


class Settings(Section):
    """The ready tasks of a Dask scheduler are demand, and each node runs Dask workers."""

    address: Annotated[str, read_by(_parse_address, str)] | None = None
    """The address of your scheduler, such as `tcp://10.0.0.5:8786`. Without it the loop starts a scheduler, on the
    local provider or where `interface` is set.
    """
    port: Annotated[Count, Field(le=65535)] | None = None
    """The port of a scheduler that the loop starts. Default: the last run's, or else 8786 (not for
    `HeterogeneousCluster`), or else any free port.
    """
    processes: Annotated[int, read_by(lambda value: parse_count(value, least=1), int | str)] = 1
    """Worker processes on each node, at most one for each CPU. They divide the node's resources in whole units, and a
    task must fit one worker's share. A type's own `processes` overrides this.
    """
    interface: Name | None = None
    """The network interface, such as `ib0`, of the workers and of a scheduler that the loop starts. `auto` chooses one
    from the routing table.
    """
    scheduler_options: dict[Name, Any] = {}
    """More arguments, as plain data, for a `distributed.Scheduler` that the loop starts, such as `dashboard_address`.
    `security`, `protocol` and `idle_timeout` are refused.
    """
    scheduler_file: Name | None = None
    """Where a scheduler that the loop starts also writes its address, for `Client(scheduler_file=...)`. The path is
    relative to the config. The file is removed when the scheduler stops.
    """
    target_duration: Duration | None = None
    """The loop launches enough threads to finish the ready tasks in this time. 0 launches a thread for every ready
    task. Default: Dask's `distributed.adaptive.target-duration`, 5s.
    """
    memory_retries: Count = 2
    """How many times a task that kills its worker for lack of memory is moved to a type with more memory. 0 turns this
    off.
    """
    death_timeout: PositiveDuration = 300.0
    """How long a node waits for its scheduler to start, or to come back after a restart. Default: `5m`, or `1m` where
    `HeterogeneousCluster` starts the scheduler.
    """
    tls: TlsFiles | None = None
    """The certificates on this machine. Paths are relative to the config. Default: those of Dask's own configuration.
    """
    node_tls: TlsFiles | None = None
    """The certificates on the nodes. Default: this machine's, sent to the nodes as secrets."""
    worker_options: dict[Name, Any] = {}
    """More arguments for `distributed.Nanny`, such as `local_directory` or `interface`. They are not kept secret."""

    @field_validator("worker_options")
    @classmethod
    def _not_the_engines_own(cls, options: dict[str, Any]) -> dict[str, Any]:
        for key in options:
            if key in _SET_BY_THE_ENGINE:
                raise BadInput("is set by the engine, from its own keys and the type's resources", key)
            if not key.isidentifier():
                raise BadInput("expected the name of an argument of distributed.Nanny, such as local_directory", key)
        return options

    @field_validator("scheduler_options")
    @classmethod
    def _plain_options(cls, written: dict[str, Any]) -> dict[str, Any]:
        options = {}
        for key, value in written.items():
            name = key.replace("-", "_")
            try:
                options[name] = None if value is None else _parse_scheduler_option(name, value)
            except BadInput as error:
                raise error.under(key) from None
        return options

    @property
    def scheduler_host(self) -> str:
        found = _HOST.fullmatch(str(self.scheduler_options.get("host") or ""))
        return found[1] if found else ""

    @property
    def scheduler_port(self) -> int | None:
        found = _HOST.fullmatch(str(self.scheduler_options.get("host") or ""))
        written = self.scheduler_options.get("port") or (found and found[2])
        return parse_count(written) if written else self.port

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("scheduler_options", "scheduler_file"):
            if self.address and getattr(self, key):
                raise BadInput("is for a scheduler that is started here, and the engine has an address", key)
        if self.address and self.port is not None:
            raise BadInput("is for a scheduler that is started here; put the port in the address", "port")
        if (self.tls or self.node_tls) and (self.address or "").startswith("tcp://"):
            raise BadInput("tcp:// is not encrypted; with certificates, write tls://", "address")
        return self


class InProcessSettings(Settings):
    """For a loop inside the user's program. No config file can say these."""

    host: str | None = None


def is_all_local(config: Config) -> bool:
    return all(choice.name == "local" for choice in config.providers.values())


def lacks_head(config: Config) -> bool:
    assert config.engine is not None
    settings: Settings = config.engine.settings
    if settings.address or is_all_local(config):
        return False
    # Others can reach a scheduler that nodes can, so one is started only where the config says where it listens.
    is_placed = settings.interface or settings.scheduler_host or settings.scheduler_options.get("interface")
    return not is_placed or (config.provider is not None and config.provider.name == "aws")


def head_endpoint(config: Config) -> tuple[str, int] | None:
    assert config.engine is not None
    found = _ADDRESS.fullmatch(config.engine.settings.address or "")
    return (found[2].strip("[]"), int(found[3])) if found else None


def check(config: Config) -> Config:
    config = replace(config, warnings=(*config.warnings, *unsupported_pins(config, _RELEASE)))
    is_for_up = config.settings.head and config.provider and config.provider.name == "aws"
    assert config.engine is not None
    for key in ("scheduler_options", "scheduler_file"):
        if is_for_up and getattr(config.engine.settings, key):
            raise BadInput("is not for the scheduler that `up` starts", "engine", key)
    if is_for_up or not lacks_head(config):
        return config
    return replace(config, obstacles=(*config.obstacles, config.document.located(NEEDS_ADDRESS, ("engine",))))
