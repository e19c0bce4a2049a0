"""Dask: a scheduler's ready tasks are demand, and each node runs one or more of its workers."""

from autoscaler.config.cluster import Config
from autoscaler.control.ports.engine import Engine, EngineContext
from autoscaler.engines.dask.head import head_service
from autoscaler.engines.dask.settings import Settings, check, head_endpoint, lacks_head

__all__ = ["Settings", "check", "check_start", "create", "head_endpoint", "head_service", "lacks_head"]


def check_start(config: Config) -> None:
    from autoscaler.engines.dask.joining import check_worker_options
    from autoscaler.engines.dask.tls import Tls

    assert config.engine is not None
    check_worker_options(config.engine.settings, config)
    Tls(config.engine.settings, config)


def create(settings: Settings, context: EngineContext) -> Engine:
    from autoscaler.engines.dask.engine import DaskEngine

    return DaskEngine(settings, context)
