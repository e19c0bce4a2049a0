"""Has each provider complete its own types. Of several, one that fails or hangs holds up no other."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from autoscaler.config.cluster import Config
from autoscaler.control.calls import Calls, Outcome
from autoscaler.control.ports.provider import Provider, Resolved
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, BadInput, describe_error

_PATIENCE = 25.0


class Resolver:
    def __init__(self, providers: Mapping[str, Provider], calls: Calls) -> None:
        self._providers, self._calls = providers, calls
        self.unprepared: set[str] = set()  # their `before_launching` has failed, and is repeated after each `resolve`
        self._under_way: dict[str, tuple[Config, Future[Outcome]]] = {}
        self._last_good: dict[str, tuple[Config, Resolved]] = {}

    def resolve(self, config: Config, may_refuse: bool) -> Resolved:
        """Unless `may_refuse`, a mistake in one provider's types leaves only those unusable."""
        if len(self._providers) == 1:
            (name,) = self._providers
            part = config if config.further_providers else config.parts()[config.provider_name]
            with part.placing_errors():
                return self._resolve(name, part)
        parts, deadline = config.parts(), time.monotonic() + _PATIENCE
        for name, part in parts.items():
            if name not in self._under_way:
                self._under_way[name] = config, self._calls.begin(partial(self._resolve, name, part), "resolve")
        outcomes = {name: self._outcome(name, config, deadline) for name in parts}
        for name, (value, error) in outcomes.items():
            if isinstance(error, BadInput) and may_refuse:
                raise parts[name].placed(error)
            if error is None:
                self._last_good[name] = config, value
        return joined(
            [self._despite(n, config, parts[n], error) if error else value for n, (value, error) in outcomes.items()]
        )

    def _outcome(self, name: str, config: Config, deadline: float) -> Outcome:
        asked, future = self._under_way[name]
        wait([future], max(0.0, deadline - time.monotonic()))
        if future.done():
            del self._under_way[name]
        return future.result() if future.done() and asked == config else (None, AutoscalerError("no answer yet"))

    def _resolve(self, name: str, config: Config) -> Resolved:
        resolved = self._providers[name].resolve(config)
        if name in self.unprepared:
            self._providers[name].before_launching(lambda *_: None)
            self.unprepared.discard(name)
        return resolved

    def _despite(self, name: str, config: Config, part: Config, error: Exception) -> Resolved:
        cause = f"{name}: {describe_error(error)}"
        resolved_for, last = self._last_good.get(name, (None, Resolved(())))
        if resolved_for == config and name not in self.unprepared:
            return replace(last, warnings=(*last.warnings, f"sizes and prices could not be refreshed: {cause}"))
        # A pattern's types have names of their own. Any other type that the config has lost is removed.
        entries = {each.name for each in resolved_for.types} if resolved_for else set()
        names = [each.name for each in part.types] + [each.name for each in last.types if each.name not in entries]
        return Resolved((), unusable=dict.fromkeys(names, cause))


def joined(parts: Sequence[Resolved]) -> Resolved:
    """Of two types with one name, which patterns can give, the earlier provider's stands."""
    types: dict[str, InstanceType] = {}
    warnings = [warning for part in parts for warning in part.warnings]
    for each in (each for part in parts for each in part.types):
        first = types.setdefault(each.name, each)
        if first is not each:
            warnings.append(f"{each.provider} shares type names with {first.provider}, whose types are used")
    unusable = {name: why for part in parts for name, why in part.unusable.items()}
    return Resolved(tuple(types.values()), tuple(dict.fromkeys(warnings)), unusable)


def of_each(config: Config, resolve: Callable[[Config], Resolved]) -> Resolved:
    """For commands that run without a loop, and stop at any error."""
    found = []
    for part in config.parts().values():
        with part.placing_errors():
            found.append(resolve(part))
    return joined(found)
