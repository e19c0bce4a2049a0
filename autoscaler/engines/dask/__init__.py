"""Dask: a scheduler's ready tasks are demand, and each node runs one or more of its workers."""

from autoscaler.control.ports.engine import Engine, EngineContext
from autoscaler.engines.dask.settings import Settings, check

__all__ = ["Settings", "check", "create"]


def create(settings: Settings, context: EngineContext) -> Engine:
    from autoscaler.engines.dask.engine import DaskEngine

    return DaskEngine(settings, context)
