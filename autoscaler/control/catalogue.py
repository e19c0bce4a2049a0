"""The config in force and its types: reloaded, completed by the provider, and corrected by measurements."""

from collections.abc import Callable
from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.control.calls import Calls, Outcome
from autoscaler.control.journal import Journal
from autoscaler.control.ports.provider import Provider, Resolved
from autoscaler.control.sizes import Sizes
from autoscaler.control.timers import Timers
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType, PriceSource
from autoscaler.model.errors import BadInput, describe_error

REFRESH_EVERY = 900.0  # spot prices move
RETRY_AFTER = 30.0
_FIXED_AT_START = ("cluster_name", "provider", "engine", "api")


class Catalogue:
    def __init__(
        self,
        read: Callable[[], Config],
        provider: Provider,
        sizes: Sizes,
        calls: Calls,
        journal: Journal,
        timers: Timers,
    ) -> None:
        self._read, self._provider, self._sizes = read, provider, sizes
        self._calls, self._journal, self._timers = calls, journal, timers
        self.config = self._attempted = self._accepted = read()
        self.types: dict[str, InstanceType] = {}  # replaced, never changed
        self._resolved: dict[str, InstanceType] = {}
        self._take(self.config, provider.resolve(self.config))

    def refresh(self) -> None:
        try:
            config = self._read()
            if config.obstacles:
                raise BadInput(config.obstacles[0])
        except BadInput as error:
            self._report(str(error))
            return
        if config is self._accepted:
            self._report(None)
        is_due = config is not self._attempted or self._timers.now >= self._next_at
        if is_due and not self._calls.is_open("resolve"):
            self._attempted = config
            usable = self._with_fixed_parts(config)
            self._calls.start(
                "resolve", "", lambda: self._provider.resolve(usable), lambda done: self._finish(config, usable, done)
            )

    def learn(self, type_name: str, node_id: str, total: Resources) -> None:
        kind = self._resolved[type_name]
        if self._sizes.learn(kind, node_id, total):
            self.types = {**self.types, type_name: self._sizes.corrected(kind)}

    def _with_fixed_parts(self, config: Config) -> Config:
        running = self.config
        changed = [key for key in _FIXED_AT_START if getattr(config.settings, key) != getattr(running.settings, key)]
        if not changed:
            return config
        settings = config.settings.model_copy(update={key: getattr(running.settings, key) for key in changed})
        warnings = (*config.warnings, *(f"the change to {key} takes effect at the next start" for key in changed))
        return replace(config, settings=settings, provider=running.provider, engine=running.engine, warnings=warnings)

    def _finish(self, written: Config, config: Config, done: Outcome[Resolved]) -> None:
        is_edit = written is not self._accepted
        if done.error is not None:
            self._next_at = self._timers.now + RETRY_AFTER
            cause = describe_error(done.error)
            if isinstance(done.error, BadInput):
                cause = config.document.located(cause, done.error.at)
            if is_edit:
                self._report(cause)
            else:
                self._journal.problem("prices", f"sizes and prices could not be refreshed: {cause}")
            return
        changes = _describe_changes(self.config, config)
        self._accepted = written
        self._report(None)
        if is_edit and changes:
            self._journal.record("config", "", f"config reloaded: {changes}")
        self._take(config, done.value)

    def _take(self, config: Config, resolved: Resolved) -> None:
        self.config, self._next_at = config, self._timers.now + REFRESH_EVERY
        self._resolved = {kind.name: kind for kind in resolved.types}
        self.types = {kind.name: self._sizes.corrected(kind) for kind in resolved.types}
        self._journal.problem("prices", None)
        self._journal.notes("config-warning", (*config.warnings, *resolved.warnings, *self._cost_warnings()))

    def _cost_warnings(self) -> list[str]:
        estimated = [kind.name for kind in self.types.values() if kind.price_source is PriceSource.ESTIMATE]
        if self.config.settings.max_hourly_cost is None or not estimated:
            return []
        return [f"max_hourly_cost rests on estimated prices for {len(estimated)} types, such as {estimated[0]}"]

    def _report(self, problem: str | None) -> None:
        self._journal.notes(
            "config-error", [f"config not reloaded, the last good one stays: {problem}"] if problem else []
        )


def _describe_changes(old: Config, new: Config) -> str:
    before, after = ({kind.name: kind for kind in config.types} for config in (old, new))
    keys = [
        key for key, value in new.settings if key != "available_instance_types" and value != getattr(old.settings, key)
    ]
    groups = {
        "changed": keys + [name for name in after if name in before and before[name] != after[name]],
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in groups.items() if names)
