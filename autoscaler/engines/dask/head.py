"""The scheduler that `up` starts, and the Dask that nodes are given."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.control.ports.engine import HeadService
from autoscaler.engines.dask.settings import DEFAULT_PORT, Settings
from autoscaler.engines.dask.versions import SUPPORTED
from autoscaler.model.software import Software, installed_version


def dask_software(versions: Mapping[str, str]) -> Software:
    """`versions` are a scheduler's, or empty for this machine's."""
    software = Software("dask[distributed]", "distributed", installed_version("distributed"), SUPPORTED)
    if not versions:
        return software
    others = dict(versions)
    python, version = others.pop("python"), others.pop("distributed")
    constraints = tuple(f"{name}=={each}" for name, each in others.items())
    return replace(software, python=python, version=version, constraints=constraints)


def head_service(config: Config, address: str, send: Callable[..., str]) -> HeadService:
    assert config.engine is not None
    settings: Settings = config.engine.settings
    port, protocol = settings.port or DEFAULT_PORT, "tls" if settings.tls else "tcp"
    scheduler = settings.address or f"{protocol}://{address}:{port}"
    exported = {"DASK_SCHEDULER_ADDRESS": scheduler}
    if settings.tls:
        paths = {key: send("engine", "tls", key) for key, written in settings.tls if written}
        exported["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = paths.pop("ca_file")
        for role in ("SCHEDULER", "CLIENT"):
            exported |= {f"DASK_DISTRIBUTED__COMM__TLS__{role}__{key.upper()}": path for key, path in paths.items()}
    variables = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in exported.items())
    if settings.address:
        return HeadService(dask_software({}), variables=variables)
    script = (
        'exec "${AUTOSCALER_PYTHON:-python3}" -m distributed.cli.dask_scheduler '
        f"--protocol {protocol} --host {address} --port {port} --dashboard-address 127.0.0.1:8787"
    )
    return HeadService(dask_software({}), script, port, variables, {"engine": {"address": scheduler, "port": None}})
