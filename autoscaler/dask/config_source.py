"""Gives the loop inside `HeterogeneousCluster` its config: the user's file, the arguments and the size."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from autoscaler.config.cluster import Config, PluginChoice
from autoscaler.config.document import format_path
from autoscaler.config.fields import validated
from autoscaler.config.schema import PluginEntry
from autoscaler.dask.sizing import Sizing
from autoscaler.engines.dask.settings import NEEDS_ADDRESS, InProcessSettings, Settings, is_all_local
from autoscaler.model.errors import BadInput

_LOCAL_INTERVAL = 1.0  # as Dask's Adaptive; other providers are asked over a network, and keep the loop's default
_DEATH_TIMEOUT = 60.0  # a scheduler that ends with its program never comes back


class Source:
    """`read` gives the same object while neither the config nor the sizing has changed."""

    def __init__(
        self,
        read: Callable[[], Config],
        host: str | None,
        interface: str | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        scheduler_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._read, self._host = read, host
        self._arguments = _engine_keys(interface, scheduler_options, scheduler_file)
        self.written = read()
        self.name = self.written.settings.cluster_name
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
        given |= self._arguments
        if "scheduler_options" in given:
            given["scheduler_options"] = written.scheduler_options | given["scheduler_options"]
        engine = _checked(InProcessSettings, {"host": self._host, **defaults, **given})
        changes = {"cluster_name": self.name, "engine": config.settings.engine or PluginEntry(type="dask")}
        if "interval" not in config.settings.model_fields_set and is_all_local(config):
            changes["interval"] = _LOCAL_INTERVAL
        return replace(
            config,
            settings=config.settings.model_copy(update=changes),
            engine=PluginChoice("dask", engine),
            obstacles=tuple(obstacle for obstacle in config.obstacles if NEEDS_ADDRESS not in obstacle),
        )


def _engine_keys(interface: object, options: object, file: str | os.PathLike[str] | None) -> dict[str, Any]:
    """A path in a program starts at its working folder, and not at the config."""
    if isinstance(options, Mapping):
        options = dict(options)
        file = options.pop("scheduler_file", None) or file
    path = file and str(Path(file).expanduser().absolute())
    settings = _checked(Settings, {"interface": interface, "scheduler_options": options, "scheduler_file": path})
    return {key: getattr(settings, key) for key in settings.model_fields_set}


def _checked(schema: type[Settings], values: Mapping[str, Any]) -> Settings:
    try:
        return validated(schema, values)
    except BadInput as error:
        raise BadInput(f"{format_path(error.at)}: {error}") from None
