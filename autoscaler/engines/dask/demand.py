"""Converts ready tasks and stored results to bundles that the planner can place only where Dask would."""

import math
from collections.abc import Sequence
from dataclasses import replace

from autoscaler.control.ports.engine import Member, Observation
from autoscaler.engines.dask.fleet import Catalogue
from autoscaler.engines.dask.load import threads_lacking
from autoscaler.engines.dask.summary import CROWDED, Batch, Summary, with_threads
from autoscaler.model import limits
from autoscaler.model.amounts import CPU, MEMORY, UNIT, Resources
from autoscaler.model.demand import Demand, Shape
from autoscaler.model.labels import TYPE_LABEL, LabelRule, Selector

_NODE_LABEL, _MEMORY_LABEL = "dask-node", "dask-memory"
FOR_RESULTS = "to hold results"
_LAST = -(10**9)


class Demands:
    def __init__(self, summary: Summary, catalogue: Catalogue, members: Sequence[Member]) -> None:
        self._summary, self._catalogue = summary, catalogue
        self._members = {member.id: member for member in members}
        self._warnings = list(summary.warnings)
        self.retried: dict[Shape, float] = {}  # the least memory that the scheduler knows each of these by

    def observation(self, target_duration: float, results_need_a_home: bool, has_queue: bool) -> Observation:
        alike: dict[tuple[Resources, float], list[Batch]] = {}
        for batch in self._summary.batches:
            if zero := [name for name, amount in batch.needs.items() if amount <= 0 and name not in (CPU, MEMORY)]:
                self._warn_of_zero(zero[0], batch)
                continue
            needs = batch.needs | ({MEMORY: batch.least_memory} if batch.least_memory else {})
            capped = Resources.of({name: min(amount, limits.MAX_AMOUNT) for name, amount in needs.items()})
            alike.setdefault((capped, batch.least_memory), []).append(batch)
        demand, per_job = [], self._catalogue.most_threads if has_queue else 0
        for (resources, least), batches in alike.items():
            if (count := threads_lacking(batches, target_duration, per_job)) and (shape := self._shape(resources)):
                entry = Demand(shape, count, max(batch.priority for batch in batches if batch.waiting))
                demand.append(self._for_retry(entry, batches, least) if least else entry)
        if self._summary.scatter_waits and not demand and (shape := self._shape(Resources())):
            demand.append(Demand(shape, 1, name="to hold scattered data"))
        demand += self._for_results(results_need_a_home)
        return Observation(tuple(self._members.values()), tuple(demand), warnings=tuple(dict.fromkeys(self._warnings)))

    def _for_retry(self, entry: Demand, batches: Sequence[Batch], least_memory: float) -> Demand:
        """The shape is a whole worker's memory, which tasks that died together share."""
        waiting = [batch for batch in batches if batch.waiting]
        share = max(batch.needs[MEMORY] for batch in waiting) / least_memory
        self.retried[entry.shape] = least_memory
        functions = sorted({batch.function for batch in waiting})
        named = ", ".join(functions[:3]) + " and others" * (len(functions) > 3)
        return replace(
            entry, count=math.ceil(entry.count * share), name=f"to run {named} again after running out of memory"
        )

    def _warn_of_zero(self, name: str, batch: Batch) -> None:
        if batch.waiting:
            self._warnings.append(
                f"Dask tasks ask for {name} 0, and Dask gives them only to a worker that has {name}; "
                f"none is launched for them, so leave {name} out of their resources"
            )

    def _shape(self, needs: Resources) -> Shape | None:
        catalogue = self._catalogue
        large_enough = [kind for kind in catalogue.types if needs.fits_in(kind.resources)]
        able = [kind for kind in large_enough if needs.fits_in(catalogue.largest_worker[kind.name])]
        if large_enough and not able:
            self._warnings.append(
                f"Dask tasks need {needs}, which a node of {large_enough[0].name} has, but shares out among its "
                "workers; lower `processes`"
            )
            return None
        is_ordinary = catalogue.is_ordinary(needs)
        candidates = [kind for kind in able if not (is_ordinary and kind.dedicated)]
        # A worker has a thread even where its type declares less than one CPU.
        thread = min(UNIT, max((kind.resources.get(CPU, 0) for kind in candidates), default=UNIT))
        resources = with_threads(needs, thread)
        if not resources:
            sized = [kind for kind in candidates if kind.resources]
            resources = min(sized, key=lambda kind: kind.price).resources if sized else Resources({CPU: UNIT})
        barred = {kind.name for kind in large_enough} - {kind.name for kind in able}
        rules = {_NODE_LABEL: self._only_seem_able(needs, resources, barred), TYPE_LABEL: barred}
        return Shape(
            resources, Selector(tuple(LabelRule(key, tuple(sorted(v)), True) for key, v in rules.items() if v))
        )

    def _only_seem_able(self, needs: Resources, resources: Resources, barred: set[str]) -> set[str]:
        """Such as a worker with threads but no `CPU` resource, to which Dask gives no task that asks for one."""
        found = set()
        for key, node in self._summary.nodes.items() if needs else ():
            if not node.is_whole or node.announced.get("type") in barred:
                continue
            is_able = any(needs.fits_in(Resources.of(worker.resources)) for worker in node.workers)
            if not is_able and resources.fits_in(self._members[key].total):
                self._label(key, _NODE_LABEL, key)
                found.add(key)
        return found

    def _for_results(self, need_a_home: bool) -> list[Demand]:
        nodes = self._summary.nodes
        size = self._summary.result_bytes
        room = sum(node.memory_limit for node in nodes.values() if not node.is_closed)
        is_crowded = bool(room) and size > CROWDED * room
        if not (is_crowded or need_a_home) or (shape := self._shape(Resources())) is None:
            return []
        if not is_crowded:
            return [Demand(shape, 1, name=FOR_RESULTS)]
        for key in nodes:
            self._label(key, _MEMORY_LABEL, "full")
        elsewhere = Selector(tuple(sorted((*shape.selector.rules, LabelRule(_MEMORY_LABEL, ("full",), True)))))
        sizes = [kind.resources[MEMORY] for kind in self._catalogue.ordinary if MEMORY in kind.resources]
        priority = 0 if need_a_home else _LAST
        if not sizes:
            return [Demand(replace(shape, selector=elsewhere), 1, priority, FOR_RESULTS)]
        count = math.ceil((size / CROWDED - room) * UNIT / min(sizes))
        return [
            Demand(Shape(Resources({MEMORY: min(sizes)}), elsewhere), min(count, len(nodes)), priority, FOR_RESULTS)
        ]

    def _label(self, key: str, name: str, value: str) -> None:
        member = self._members[key]
        member.labels = {**member.labels, name: value}
