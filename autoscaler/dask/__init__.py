"""A Dask cluster object that runs the loop inside your program, and resource restrictions on single tasks."""

from importlib.util import find_spec

if find_spec("distributed") is None:
    raise ModuleNotFoundError(
        "autoscaler.dask needs Dask: install hetero-autoscaler with its extra [dask]", name="distributed"
    )

from autoscaler.dask.cluster import HeterogeneousCluster
from autoscaler.dask.restriction import restrict

__all__ = ["HeterogeneousCluster", "restrict"]
