"""Converts the scheduler's waiting tasks to demand, as far as Luigi's global limits would let them run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from autoscaler.engines.luigi.needs import Rules, default_share, read_amounts
from autoscaler.model import limits
from autoscaler.model.amounts import MEMORY, UNIT, Resources, plain_amount
from autoscaler.model.demand import Demand, Shape
from autoscaler.model.errors import did_you_mean

_LEAST_PLAUSIBLE_BYTES = 2**20 * UNIT


def in_bytes(amounts: Resources, memory_unit: int) -> Resources:
    if MEMORY not in amounts or memory_unit == 1:
        return amounts
    return Resources({**amounts, MEMORY: min(amounts[MEMORY] * memory_unit, limits.MAX_AMOUNT * UNIT)})


class Backlog:
    def __init__(self, rules: Rules, used: Resources, sizes: Sequence[Resources], memory_unit: int) -> None:
        """`sizes` are those of the instance types and of the workers."""
        self._rules, self._used, self._sizes, self._memory_unit = rules, Counter(used), sizes, memory_unit
        self._default_share = in_bytes(default_share({name: UNIT for size in sizes for name in size}), memory_unit)
        self._counts: Counter[tuple[Resources, int]] = Counter()
        self._is_possible: dict[Resources, bool] = {}
        self.warnings: dict[str, str] = {}  # by resource, so that a thousand tasks give one

    @property
    def demand(self) -> tuple[Demand, ...]:
        return tuple(
            Demand(Shape(local), count, priority) for (local, priority), count in self._counts.items() if count
        )

    def add(self, group: Mapping[str, Any]) -> None:
        """Groups come best first, and the global limits go to them in that order."""
        amounts, family = read_amounts(group["resources"]), group["family"]
        if amounts is None:
            self.warnings.setdefault("", f"Luigi task {family} cannot run: its resources are not all plain numbers")
            return
        needs = self._rules.on_pool(amounts)
        local = in_bytes(needs.local, self._memory_unit) or self._default_share
        self._look_over(family, local, needs.shared)
        room = ((self._rules.limit(name) - self._used[name]) // amount for name, amount in needs.shared.items())
        count = max(0, min([group["count"], *room]))
        # A task that no node can hold is reported, but must not use up a limit that others could run under.
        if needs.shared and self._fits_somewhere(local):
            self._used.update(needs.shared.times(count))
        priority = round(max(-limits.MAX_COUNT, min(limits.MAX_COUNT, group["priority"])))
        self._counts[local, priority] += count

    def _fits_somewhere(self, local: Resources) -> bool:
        if local not in self._is_possible:
            self._is_possible[local] = any(map(local.fits_in, self._sizes))
        return self._is_possible[local]

    def _look_over(self, family: str, local: Resources, shared: Resources) -> None:
        for name in {*local, *shared}.difference(self.warnings):
            if problem := self._problem(name, local.get(name, 0), shared.get(name, 0)):
                self.warnings[name] = f"Luigi task {family} {problem}"

    def _problem(self, name: str, local: int, shared: int) -> str | None:
        rules = self._rules
        if name == MEMORY and self._memory_unit == 1 and 0 < local < _LEAST_PLAUSIBLE_BYTES:
            return f"needs memory {plain_amount(local)}, which is read as bytes; set engine.memory_unit, such as GiB"
        if rules.is_configured(name):
            if shared <= rules.limit(name):
                return None
            return f"needs {plain_amount(shared)} {name}, and [resources] allows {plain_amount(rules.limit(name))}"
        if name in rules.per_node:
            return None
        hint = did_you_mean(name, rules.per_node)
        if local or shared > UNIT:
            return f"waits for {name}, which is in no instance type, pool or [resources]{hint}"
        return hint and f"needs {name}, which is in no instance type, pool or [resources], so it is a global lock{hint}"
