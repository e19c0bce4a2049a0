"""The scheduler that `up` starts, and the Luigi that nodes are given."""

from collections.abc import Callable

from autoscaler.config.cluster import Config
from autoscaler.control.ports.engine import HeadService
from autoscaler.engines.luigi.rpc import DEFAULT_ADDRESS, DEFAULT_PORT
from autoscaler.engines.luigi.versions import SUPPORTED
from autoscaler.model.software import Software, installed_version

# On every interface, since `luigi` on the head looks for it at localhost.
_START = f"""\
state=~/.local/state/autoscaler
mkdir -p "$state"
exec "$AUTOSCALER_LOOP_PYTHON" -I -m autoscaler luigid --port {DEFAULT_PORT} --state-path "$state/.luigi-state.pickle"
"""


def luigi_software() -> Software:
    return Software("luigi", "luigi", installed_version("luigi"), SUPPORTED)


def lacks_head(config: Config) -> bool:
    assert config.engine is not None
    settings = config.engine.settings
    return config.settings.head is not None and settings.address == DEFAULT_ADDRESS and not settings.worker_address


def head_service(config: Config, address: str, send: Callable[..., str]) -> HeadService:
    assert config.engine is not None
    if config.engine.settings.address != DEFAULT_ADDRESS:
        return HeadService(luigi_software())
    for_workers = {"worker_address": f"http://{address}:{DEFAULT_PORT}"}
    return HeadService(luigi_software(), _START, DEFAULT_PORT, config={"engine": for_workers})
