"""The engine's keys in the config file."""

import re
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from autoscaler.config.advice import Release, unsupported_pins
from autoscaler.config.cluster import Config
from autoscaler.config.fields import Count, Duration, Name, PositiveDuration, Section, read_by
from autoscaler.engines.dask.versions import SUPPORTED
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count, parse_name

DEFAULT_PORT = 8786
NEEDS_ADDRESS = (
    "the dask engine starts a scheduler of its own only on the local provider; "
    "start `dask scheduler` where the nodes can reach it, and give its address, such as tcp://10.0.0.5:8786; "
    "or on aws, give the file a `head` and use `autoscaler up`"
)
_ADDRESS = re.compile(r"(?:(tcp|tls)://)?([\w.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?/?", re.ASCII | re.IGNORECASE)
_RELEASE = Release("dask|dask-core|distributed", r"(?:daskdev|dask)/dask[\w-]*", SUPPORTED)
_SET_BY_THE_ENGINE = ("name", "nthreads", "resources", "security", "death_timeout", "scheduler_ip", "scheduler_file")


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


PemPath = Annotated[str, read_by(_parse_path, str)]


class TlsFiles(Section):
    ca_file: PemPath
    """The certificate authority, as a PEM file."""
    cert: PemPath
    """A certificate that it has signed."""
    key: PemPath | None = None
    """Its private key, unless the certificate file holds it."""


class Settings(Section):
    address: Annotated[str, read_by(_parse_address, str)] | None = None
    """The scheduler. Left out, one is started on loopback, on the local provider only."""
    port: Annotated[Count, Field(le=65535)] | None = None
    """For a scheduler that is started here. Left out, the port of the last run, or 8786, or any free one."""
    processes: Annotated[int, read_by(lambda value: parse_count(value, least=1), int | str)] = 1
    """Worker processes on each node, at most one a CPU. They share out the node's resources."""
    target_duration: Duration | None = None
    """Enough threads are bought to end the ready tasks in this time; 0 buys one a task. Left out, Dask's own, 5s."""
    memory_retries: Count = 2
    """How often a task that kills its worker for lack of memory moves to a type with more. 0 turns that off."""
    death_timeout: PositiveDuration = 300.0
    """How long a node waits for its scheduler to come, or to come back."""
    tls: TlsFiles | None = None
    """Files on this machine, relative to the config. Left out, those of Dask's own configuration."""
    node_tls: TlsFiles | None = None
    """Files on the nodes. Left out, the nodes are sent this machine's as secrets."""
    worker_options: dict[Name, Any] = {}
    """More arguments for distributed.Nanny, such as local_directory or interface. They are not kept secret."""

    @field_validator("worker_options")
    @classmethod
    def _not_the_engines_own(cls, options: dict[str, Any]) -> dict[str, Any]:
        for key in options:
            if key in _SET_BY_THE_ENGINE:
                raise BadInput("is set by the engine, from its own keys and the type's resources", key)
            if not key.isidentifier():
                raise BadInput("expected the name of an argument of distributed.Nanny, such as local_directory", key)
        return options

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.address and self.port is not None:
            raise BadInput("is for a scheduler that is started here; put the port in the address", "port")
        if (self.tls or self.node_tls) and (self.address or "").startswith("tcp://"):
            raise BadInput("tcp:// is not encrypted; with certificates, write tls://", "address")
        return self


class InProcessSettings(Settings):
    """For a loop inside the user's program. No config file can say these."""

    host: str = "127.0.0.1"


def lacks_head(config: Config) -> bool:
    assert config.engine is not None
    return not (config.engine.settings.address or config.provider is None or config.provider.name == "local")


def head_endpoint(config: Config) -> tuple[str, int] | None:
    assert config.engine is not None
    found = _ADDRESS.fullmatch(config.engine.settings.address or "")
    return (found[2].strip("[]"), int(found[3])) if found else None


def check(config: Config) -> Config:
    config = replace(config, warnings=(*config.warnings, *unsupported_pins(config, _RELEASE)))
    is_for_up = config.settings.head and config.provider and config.provider.name == "aws"
    if is_for_up or not lacks_head(config):
        return config
    return replace(config, obstacles=(*config.obstacles, config.document.located(NEEDS_ADDRESS, ("engine",))))
