"""The config in force and its types: reloaded, completed by the provider, and corrected by measurements."""

import math
from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.control.calls import Result
from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.provider import Resolved
from autoscaler.control.records import Node
from autoscaler.control.snapshot import Catalogue
from autoscaler.control.state.sizes import ALIKE, Measured, read_measured
from autoscaler.control.timers import Timers
from autoscaler.model.amounts import Resources, format_amount
from autoscaler.model.catalogue import InstanceType, PriceSource
from autoscaler.model.errors import BadInput, describe_error
from autoscaler.model.values import plural

REFRESH_EVERY = 900.0  # spot prices move
RETRY_AFTER = 30.0
_FIXED_AT_START = ("cluster_name", "provider", "providers", "engine", "api")
_NEW_PROVIDERS = "a provider was added, removed or renamed, so the whole edit takes effect at the next start"


class CatalogueState:
    def __init__(self, config: Config, ledger: Ledger, journal: Journal, timers: Timers) -> None:
        self._journal, self._timers, self._measured = journal, timers, read_measured(ledger)
        self.config = self._written = self._attempted = self._accepted = config
        self._resolved: dict[str, InstanceType] = {}
        self.error: Exception | None = None  # of the last call to resolve
        self.has_resolved = False
        self.current = Catalogue({}, {}, frozenset())
        self.suspend("the provider has not answered yet")

    def take_edit(self, config: Config | None, fault: str) -> None:
        self._written = config or self._accepted
        if config is None or config is self._accepted:
            self._report(fault)

    def is_edit(self, written: Config) -> bool:
        return written is not self._accepted

    def due(self) -> tuple[Config, Config] | None:
        """A config that is to be resolved now: as it is written, and with the parts that only a restart changes."""
        if self._written is self._attempted and self._timers.now < self._next_at:
            return None
        config, running = self._written, self.config
        changed = [key for key in _FIXED_AT_START if getattr(config.settings, key) != getattr(running.settings, key)]
        if not changed:
            return config, config
        if running.settings.providers.keys() != config.settings.providers.keys():
            # Its types may be for providers that this run does not have.
            return config, replace(running, warnings=(*running.warnings, _NEW_PROVIDERS))
        settings = config.settings.model_copy(update={key: getattr(running.settings, key) for key in changed})
        warnings = (*config.warnings, *(f"the change to {key} takes effect at the next start" for key in changed))
        fixed = replace(config, settings=settings, provider=running.provider, engine=running.engine, warnings=warnings)
        native = (
            {**config.native, "providers": running.native.get("providers")} if settings.providers else config.native
        )
        return config, replace(fixed, further_providers=running.further_providers, native=native)

    def resolved(self, result: Result) -> None:
        (written, config), error = result.about, result.error
        is_edit, self._attempted, self.error = self.is_edit(written), written, error
        self.has_resolved = True
        self._next_at = self._timers.now + (RETRY_AFTER if error or result.value.unusable else REFRESH_EVERY)
        if error is not None:
            cause = describe_error(error)
            cause = config.document.located(cause, error.at) if isinstance(error, BadInput) else cause
            if is_edit:
                self._report(cause)
            elif self.current.types.keys() - self.current.unusable.keys():
                self._journal.trouble("prices", f"sizes and prices could not be refreshed: {cause}")
            else:
                self._take(config, Resolved((), unusable={each.name: cause for each in config.types}))
            return
        if is_edit:
            self._accepted = written
            self._report("")
            # Dask's scale() and adapt() change the config without a reload. Launches and drains name those calls.
            is_reload = config.document is not self.config.document
            if is_reload and (changes := _describe_changes(self.config, config)):
                self._journal.record("config", "", f"config reloaded: {changes}")
        self._take(config, result.value)
        self._journal.trouble("prices", None)
        warnings = [*config.warnings, *result.value.warnings]
        estimated = [name for name, each in self._resolved.items() if each.price_source is PriceSource.ESTIMATE]
        if estimated and config.settings.max_hourly_cost is not None:
            which = f"{plural(len(estimated), 'type')}, such as {estimated[0]}"
            warnings.append(f"max_hourly_cost relies on estimated prices for {which}")
        self._journal.notes("config-warning", warnings)

    def measured(self, node: Node, total: Resources) -> None:
        name, configured = node.type_name, self._resolved[node.type_name]
        before = self._measured.get(name)
        before = before if before and before.fingerprint == node.fingerprint else Measured(node.fingerprint)
        after = self._measured[name] = before.with_sample(configured, total)
        if after != before:
            self._journal.rows["sizes", name] = after.stored()
        if after.sizes == before.sizes:
            return
        old, new = self.current.types[name].resources, after.applied(configured)
        self.current = Catalogue({**self.current.types, name: new}, self.current.unusable, self.current.unresolved)
        for key, amount in new.resources.items():
            if abs(amount - old[key]) > old[key] * ALIKE or (amount < old[key] and key not in before.sizes):
                sizes = f"{format_amount(key, amount)}, not {format_amount(key, old[key])}"
                message = f"{name} has {key} {sizes}, as measured on {node.id}; planning with the measured size"
                self._journal.record("size", name, message, warning=True)

    def suspend(self, cause: str) -> None:
        """No type is launched until the provider has resolved them again."""
        self._take(self.config, Resolved((), unusable={each.name: cause for each in self.config.types}))
        self._next_at = -math.inf

    def _take(self, config: Config, resolved: Resolved) -> None:
        """A type that drops out keeps what was last known of it, so that its nodes are judged as before."""
        last_known = {name: each for name, each in self._resolved.items() if name in resolved.unusable}
        self.config, self._resolved = config, last_known | {each.name: each for each in resolved.types}
        unknown = resolved.unusable.keys() - self._resolved.keys()
        types = {each.name: each for each in config.types if each.name in unknown}
        for name, each in self._resolved.items():
            types[name] = self._measured[name].applied(each) if name in self._measured else each
        for each in config.types:
            if each.name in last_known:
                counts = {key: getattr(each, key) for key in ("min_workers", "max_workers", "prepaid", "family")}
                types[each.name] = replace(types[each.name], **counts)
        catalogue = Catalogue(types, dict(resolved.unusable), frozenset(unknown))
        # Offers and prices are worked out anew for each new catalogue.
        if catalogue != self.current or list(types) != list(self.current.types):
            self.current = catalogue

    def _report(self, fault: str) -> None:
        self._journal.notes("config-error", [f"config not reloaded, the last good one stays: {fault}"] if fault else [])


def _describe_changes(old: Config, new: Config) -> str:
    before, after = ({each.name: each for each in config.types} for config in (old, new))
    keys = [
        key for key, value in new.settings if key != "available_instance_types" and value != getattr(old.settings, key)
    ]
    groups = {
        "changed": keys + [name for name in after if name in before and before[name] != after[name]],
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in groups.items() if names)
