"""The user's config, made fit for a loop inside the user's program."""

import ipaddress
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil

from autoscaler.config.cluster import Config, PluginChoice
from autoscaler.config.schema import PluginEntry
from autoscaler.dask.sizing import Sizing
from autoscaler.engines.dask.settings import NEEDS_ADDRESS, InProcessSettings, Settings
from autoscaler.model.errors import BadInput

_LOCAL_INTERVAL = 1.0  # as Dask's Adaptive; other providers are asked over a network, and keep the loop's default
_DEATH_TIMEOUT = 60.0  # a scheduler that ends with its program never comes back


class Source:
    """`read` gives the same object while neither the config nor the sizing has changed."""

    def __init__(self, read: Callable[[], Config], host: str | None) -> None:
        self._read = read
        self.written = read()
        self.name = self.written.settings.cluster_name
        is_local = self.written.provider is None or self.written.provider.name == "local"
        self.host = host or ("127.0.0.1" if is_local else reachable_host())
        self.sizing = Sizing()
        self.changing = threading.RLock()
        self._last: tuple[Config, Sizing, object, Config] | None = None

    def read(self) -> Config:
        with self.changing:
            problems: tuple[str, ...] = ()
            try:
                written = self._read()
                self._with_engine(written)
                self.written = written
            except BadInput as error:
                if self._last is None:
                    raise
                # Raising it would make the loop overlook a `scale` that is called while the file is broken.
                problems = (f"config not reloaded, the last good one stays: {error}",)
            last, state = self._last, (self.name, problems)
            if not (last and last[0] is self.written and last[1] is self.sizing and last[2] == state):
                config = self.sizing.applied(self._with_engine(self.written))
                config = replace(config, warnings=(*config.warnings, *problems))
                last = self._last = self.written, self.sizing, state, config
            return last[3]

    def is_current(self, config: Config) -> bool:
        """Whether a config that the loop holds has the latest sizing in it."""
        return self._last is not None and self._last[1] is self.sizing and self._last[3].types is config.types

    def _with_engine(self, config: Config) -> Config:
        if config.engine and config.engine.name != "dask":
            message = f"HeterogeneousCluster runs Dask, not {config.engine.name}; write dask, or leave the engine out"
            raise BadInput(config.document.located(message, ("engine", "type")))
        written = config.engine.settings if config.engine else Settings()
        defaults: dict[str, Any] = {} if written.address else {"death_timeout": _DEATH_TIMEOUT}
        given = {key: getattr(written, key) for key in written.model_fields_set}
        engine = InProcessSettings.model_construct(host=self.host, **(defaults | given))
        changes = {"cluster_name": self.name, "engine": config.settings.engine or PluginEntry(type="dask")}
        if "interval" not in config.settings.model_fields_set and config.provider and config.provider.name == "local":
            changes["interval"] = _LOCAL_INTERVAL
        return replace(
            config,
            settings=config.settings.model_copy(update=changes),
            engine=PluginChoice("dask", engine),
            obstacles=tuple(obstacle for obstacle in config.obstacles if NEEDS_ADDRESS not in obstacle),
        )


def reachable_host() -> str:
    """This machine's address for other machines: the one that its name stands for, or else its first."""
    states = psutil.net_if_stats()
    own = [
        entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET and name in states and states[name].isup
        if not ((address := ipaddress.ip_address(entry.address)).is_loopback or address.is_link_local)
    ]
    with suppress(OSError):
        if len(own) > 1 and (named := socket.gethostbyname(socket.gethostname())) in own:
            return named
    return own[0] if own else "127.0.0.1"
