"""Luigi, through `autoscaler luigid`: runnable tasks are demand, and a node is an assistant with a pool."""

from dataclasses import replace
from typing import Annotated
from urllib.parse import urlsplit

from autoscaler.config.cluster import Config
from autoscaler.config.command_warnings import Release, unsupported_pins
from autoscaler.config.fields import Section, Texts, read_by
from autoscaler.control.ports.engine import Engine, EngineContext
from autoscaler.engines.luigi.head import head_service, lacks_head, luigi_software
from autoscaler.engines.luigi.rpc import DEFAULT_ADDRESS, is_loopback, parse_address
from autoscaler.model.amounts import MEMORY, UNIT, parse_amount
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count

__all__ = ["Settings", "check", "create", "head_endpoint", "head_service", "lacks_head"]


def _parse_memory_unit(written: object) -> int:
    text = str(written).strip()
    size = parse_amount(MEMORY, "1" + text if text.isalpha() else written) // UNIT
    if not size:
        raise BadInput(f"expected a unit such as GiB or MB, got {shown(written)}")
    return size


Address = Annotated[str, read_by(parse_address, str)]


class Settings(Section):
    """The runnable tasks of `autoscaler luigid` are demand, and each node runs a Luigi assistant."""

    address: Address = DEFAULT_ADDRESS
    """The URL of `autoscaler luigid`. Luigi's own `luigid` does not work here, and is reported as such."""
    worker_address: Address | None = None
    """The URL at which nodes reach `autoscaler luigid`. Default: `address`."""
    module: Texts = ()
    """The Python modules that define the tasks. A node that cannot import them does not join."""
    memory_unit: Annotated[int, read_by(_parse_memory_unit, str | int)] = 1
    """What `"memory": 1` means in a task's resources, such as `GiB` or `MB`. Default: one byte."""
    processes: Annotated[int, read_by(lambda value: parse_count(value, least=1), int | str)] | None = None
    """The most tasks at once on a node. Default: one for each unit of the node's resources."""


def check(config: Config) -> Config:
    assert config.engine is not None
    settings: Settings = config.engine.settings
    for module in settings.module:
        if module.endswith(".py") or not all(part.replace("-", "_").isidentifier() for part in module.split(".")):
            raise BadInput(f"expected a name to import, such as etl.tasks, got {shown(module)}", "engine", "module")
    pins = unsupported_pins(config, Release("luigi", "", luigi_software().supported))
    config = replace(config, warnings=(*config.warnings, *pins))
    if lacks_head(config):
        return config
    if config.provider and config.provider.name != "local" and is_loopback(settings.worker_address or settings.address):
        message = "nodes on other machines cannot reach this address; set engine.worker_address"
        return replace(config, warnings=(*config.warnings, config.document.located(message, ("engine", "address"))))
    return config


def head_endpoint(config: Config) -> tuple[str, int]:
    assert config.engine is not None
    url = urlsplit(config.engine.settings.address)
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def create(settings: Settings, context: EngineContext) -> Engine:
    from autoscaler.engines.luigi.engine import LuigiEngine

    return LuigiEngine(settings, context)
