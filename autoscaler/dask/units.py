"""Converts the arguments of `scale` and `adapt` (workers, jobs, cores or memory) to numbers of nodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autoscaler.engines.dask.worker_main import shares
from autoscaler.model.amounts import CPU, MEMORY, UNIT, parse_amount
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import BadInput
from autoscaler.model.values import parse_count, plural


@dataclass(frozen=True)
class Bounds:
    least_nodes: int
    most_nodes: int | None
    least_workers: int
    most_workers: float


@dataclass(frozen=True)
class Units:
    """Amounts come by the name of their argument, whose last word is the unit. Any other name counts workers."""

    types: Sequence[InstanceType]
    processes: int  # the engine's

    def nodes_for(self, amounts: Mapping[str, object], kind: InstanceType) -> int:
        wanted = _parsed(amounts).items()
        return max((math.ceil(amount / self._size(name, kind)) for name, amount in wanted if amount), default=0)

    def bounds(self, least: Mapping[str, object], most: Mapping[str, object], default: InstanceType) -> Bounds:
        lows, highs, each = _parsed(least), _parsed(most), self._size("workers", default)
        if lows.get("minimum", 0) > highs.get("maximum", math.inf):
            raise BadInput(f"minimum {lows['minimum']} is over maximum {highs['maximum']}")
        nodes = self.nodes_for(least, default)
        # Workers come a node at a time, so their maximum gives way rather than allow none, or fewer than the minimum.
        at_least = max(1, math.ceil(lows.get("minimum", 0) / each))
        limits = {
            name: amount and (max(at_least, amount // each) if name == "maximum" else self._within(name, amount))
            for name, amount in highs.items()
        }
        for name, limit in limits.items():
            if nodes > limit:
                raise BadInput(f"the minimum takes {plural(nodes, 'node')}, and {name} allows {limit}")
        fewest = min(limits.values(), default=None)
        most_workers = highs.get("maximum", math.inf if fewest is None else fewest * each)
        return Bounds(nodes, fewest, lows.get("minimum", nodes * each), most_workers)

    def _within(self, name: str, amount: int) -> int:
        """So many nodes stay within it, whichever types they have."""
        usable = [kind for kind in self.types if kind.max_workers != 0] or self.types
        largest = max(usable, key=lambda kind: self._size(name, kind))
        if (size := self._size(name, largest)) > amount:
            raise BadInput(f"{name} is less than one node of type {largest.name} has")
        return amount // size

    def _size(self, name: str, kind: InstanceType) -> int:
        unit, parts = name.rpartition("_")[2], shares(kind.resources.plain(), kind.processes or self.processes)
        if unit == "memory":
            if MEMORY not in kind.resources:
                raise BadInput(f"{name}: type {kind.name} declares no memory")
            return kind.resources[MEMORY] // UNIT
        return {"jobs": 1, "cores": max(1, kind.resources.get(CPU, 0) // UNIT)}.get(unit, len(parts))


def amount_of(name: str, value: object) -> int:
    try:
        return parse_amount(MEMORY, value) // UNIT if name.endswith("memory") else parse_count(value)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _parsed(amounts: Mapping[str, object]) -> dict[str, int]:
    no_bound = {name: (None, math.inf) if name.startswith("maximum") else (None,) for name in amounts}
    return {name: amount_of(name, value) for name, value in amounts.items() if value not in no_bound[name]}
