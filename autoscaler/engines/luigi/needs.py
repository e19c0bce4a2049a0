"""Which of a task's resources come from its worker's pool, and which from Luigi's global counters.

The scheduler places by these rules and the engine buys by them, so that what is bought can be used.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from autoscaler.model import limits
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, Resources, canonical_name

HARDWARE = frozenset({CPU, GPU, MEMORY})


def read_amounts(written: Any) -> Resources | None:
    """None for what Luigi could not count either, such as `{"memory": "4GB"}`."""
    try:
        return _amounts(tuple(written.items())) if written else Resources()
    except (AttributeError, TypeError):
        return None


@lru_cache(maxsize=limits.MAX_SHAPES)
def _amounts(items: tuple[tuple[str, Any], ...]) -> Resources | None:
    is_countable = all(isinstance(amount, int | float) and 0 <= amount <= limits.MAX_AMOUNT for _, amount in items)
    return Resources.of(dict(items)) if is_countable else None


def canonical(amounts: Resources) -> Resources:
    return Resources.total({canonical_name(name): amount} for name, amount in amounts.items())


def default_share(pool: Mapping[str, int]) -> Resources:
    """What a task takes that names nothing of a pool. Otherwise one node would seem to hold any number of them."""
    name = min(pool, key=lambda name: (name != CPU, name == MEMORY, name == GPU, name), default=CPU)
    return Resources({name: min(UNIT, pool.get(name, UNIT))})


@dataclass(frozen=True, slots=True)
class Needs:
    local: Resources  # from the pool, with CPU, GPU and memory in their one spelling
    shared: Resources  # from the global counters, by the task's own spelling


class Rules:
    def __init__(self, configured: Mapping[str, float], offered: Iterable[str], once_offered: Iterable[str]) -> None:
        """`configured` is Luigi's [resources]. `offered` are the names in the present pools and instance types."""
        self._limits = {name: round(amount * UNIT) for name, amount in configured.items()}
        self.per_node = {*offered, *({*once_offered, *HARDWARE} - set(map(canonical_name, configured)))}
        # A name that is wrong only in its letter case waits for a pool, rather than run anywhere as a lock.
        self._folded = {name.casefold() for name in self.per_node}
        self._split: dict[Resources, Needs] = {}

    def is_configured(self, name: str) -> bool:
        return name in self._limits

    def on_pool(self, amounts: Resources) -> Needs:
        """The needs of a task on a worker with a pool. On any other, all are shared."""
        if amounts not in self._split:
            local = Resources((name, amount) for name, amount in amounts.items() if self._is_local(name))
            shared = {name: amount for name, amount in amounts.items() if name in self._limits or name not in local}
            self._split[amounts] = Needs(canonical(local), Resources(shared))
        return self._split[amounts]

    def allows(self, shared: Resources, used: Mapping[str, int]) -> bool:
        return all(amount + used.get(name, 0) <= self.limit(name) for name, amount in shared.items())

    def limit(self, name: str) -> int:
        """As in stock Luigi, a name that nobody has declared is a lock."""
        return self._limits.get(name, UNIT)

    def _is_local(self, name: str) -> bool:
        if name in self._limits:
            return canonical_name(name) in self.per_node
        return name.casefold() in self._folded
