"""What the engine knows of the loop's types and nodes, from its last report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from autoscaler.engines.dask.worker_main import shares
from autoscaler.model.amounts import CPU, UNIT, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape
from autoscaler.planner.snapshot import NodeView, Unplaced


@dataclass(frozen=True)
class Catalogue:
    types: tuple[InstanceType, ...]
    processes: int

    @cached_property
    def by_name(self) -> Mapping[str, InstanceType]:
        return {kind.name: kind for kind in self.types}

    @cached_property
    def largest_worker(self) -> Mapping[str, Resources]:
        return {
            kind.name: Resources.of(shares(kind.resources.plain(), kind.processes or self.processes)[0])
            for kind in self.types
        }

    @cached_property
    def ordinary(self) -> tuple[InstanceType, ...]:
        """The types that plain work may buy, cheapest first."""
        usable = (kind for kind in self.types if not kind.dedicated and kind.max_workers != 0 and kind.resources)
        return tuple(sorted(usable, key=lambda kind: kind.price))

    @cached_property
    def ordinary_workers(self) -> tuple[Resources, ...]:
        return tuple(dict.fromkeys(self.largest_worker[kind.name] for kind in self.ordinary))

    @cached_property
    def dedicated(self) -> tuple[str, ...]:
        return tuple(sorted(kind.name for kind in self.types if kind.dedicated)) if self.ordinary else ()

    @cached_property
    def most_threads(self) -> int:
        return max([1, *(kind.resources.get(CPU, 0) // UNIT for kind in self.types)])

    def is_ordinary(self, needs: Resources) -> bool:
        return any(needs.fits_in(worker) for worker in self.ordinary_workers)


@dataclass(frozen=True)
class Fleet:
    catalogue: Catalogue
    nodes: Mapping[str, NodeView] = field(default_factory=dict)  # the loop's own
    requested: frozenset[str] = frozenset()  # nodes that a request keeps
    reserved: tuple[str, ...] = ()  # the types whose workers are given no ordinary tasks
    reopened: tuple[str, ...] = ()  # cordoned nodes that work on, as nothing can take their place
    tasks_lack_a_slot: bool = False  # they fit no node that is there, and a limit keeps theirs from being bought
    stalled: tuple[Unplaced, ...] = ()  # such tasks, once nothing has run or changed for a while
    node_is_coming: bool = False
    sizes: tuple[Resources, ...] = ()  # the workers that a task could move to for more memory
    hopeless: frozenset[Shape] = frozenset()  # what has waited in vain for a node
