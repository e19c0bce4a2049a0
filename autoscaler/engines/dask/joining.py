"""The script with which a node starts its workers."""

import inspect
import json
import shlex
from collections.abc import Sequence
from importlib.resources import files

from distributed import Nanny, Scheduler, Worker
from distributed.comm import get_address_host
from distributed.core import Server

from autoscaler.config.cluster import Config
from autoscaler.engines.dask.settings import AUTO, Settings
from autoscaler.engines.dask.tls import Tls
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import BadInput, did_you_mean

_WORKER_SOURCE = files(__package__).joinpath("worker_main.py").read_text(encoding="utf-8")


def join_script(
    kind: InstanceType, address: str, cluster_name: str, settings: Settings, tls: Tls, python_path: Sequence[str]
) -> str:
    options = dict(settings.worker_options)
    if (host := get_address_host(address)).startswith("127.") or host == "localhost":
        # Otherwise each worker's status pages would listen on every interface.
        options.setdefault("dashboard_address", "127.0.0.1:0")
    if settings.interface not in (None, AUTO) and "host" not in options:
        options.setdefault("interface", settings.interface)
    spec = {
        "address": settings.scheduler_options.get("contact_address") or address,
        "announced": {"cluster": cluster_name, "type": kind.name},
        "processes": kind.processes or settings.processes,
        "death_timeout": settings.death_timeout,
        "tls": tls.node_fields,
        "options": options,
        "python_path": python_path,
    }
    arguments = shlex.join(["-c", _WORKER_SOURCE, json.dumps(spec, default=str)])
    return f'exec "$AUTOSCALER_PYTHON" {arguments}'


def check_worker_options(settings: Settings, config: Config) -> None:
    """A wrong one would otherwise show only in the log of each node that fails to join, or of the scheduler."""
    for section, servers in {"worker_options": (Nanny, Worker), "scheduler_options": (Scheduler, Server)}.items():
        known = {name for server in servers for name in inspect.signature(server).parameters}
        for key in getattr(settings, section).keys() - known:
            message = f"distributed.{servers[0].__name__} has no such argument{did_you_mean(key, known)}"
            raise BadInput(config.document.located(message, ("engine", section, key)))
