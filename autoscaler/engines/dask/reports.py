"""Turns the loop's decisions into instructions for the scheduler, mainly for work that can get no node."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from autoscaler.control.ports.engine import Report
from autoscaler.engines.dask.demand import FOR_RESULTS
from autoscaler.engines.dask.fleet import Catalogue, Fleet
from autoscaler.engines.dask.summary import Summary
from autoscaler.model.amounts import MEMORY, Resources
from autoscaler.model.demand import Kind, Shape
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Cause, NodeView, Snapshot, Unplaced

PATIENCE = 10.0  # for a standstill to end by itself
_LONGEST_WAIT_FOR_MEMORY = 1800.0  # while other tasks run, and may yet free a slot
_UNRESERVED_FOR = 60.0
_LASTING = (Cause.IMPOSSIBLE, Cause.LIMIT, Cause.UNAVAILABLE)


class _Wait(NamedTuple):
    in_all: float
    in_standstill: float


class Reports:
    def __init__(self, catalogue: Catalogue, interval: float) -> None:
        self.fleet = Fleet(catalogue, reserved=catalogue.dedicated, sizes=_sizes(catalogue, None, {}))
        self.firm_minimums: Mapping[str, int] = {}  # in place of a type's min_workers
        self._patience = max(PATIENCE, 3 * interval)
        self._unreserved_until = 0.0
        self._reopened_for: dict[str, Shape] = {}
        self._stalled_since: dict[str, float] = {}  # by cordoned node
        self._unserved_since: dict[Shape, float] = {}
        self._moved_at = 0.0  # when a task last ran, or a node came or went

    def read(self, report: Report, summary: Summary, cordoned: Mapping[str, float | None], now: float) -> None:
        """`cordoned` gives each such node's deadline."""
        snapshot, plan, catalogue = report.snapshot, report.plan, self.fleet.catalogue
        types = tuple(offer.type for offer in snapshot.types)
        if types != catalogue.types:
            catalogue = replace(catalogue, types=types)
        nodes = {node.id: node for node in snapshot.nodes if node.owned}
        waiting = (entry for entry in plan.unplaced if entry.kind is Kind.DEMAND and entry.cause in _LASTING)
        unserved = [entry for entry in waiting if entry.shape and not _is_served(entry.shape, report, catalogue)]
        self._reopened_for = {
            key: shape
            for key, shape in self._reopened_for.items()
            if key in cordoned and not _is_served(shape, report, catalogue)
        }
        self._reopen(unserved, self._stalled(nodes, summary, cordoned, now))
        waited = self._time_waited(unserved, report, summary, now)
        lacking = [each for each in unserved if each.cause is Cause.LIMIT and each.name != FOR_RESULTS]
        self.fleet = Fleet(
            catalogue,
            nodes,
            frozenset(key for key, holds in plan.placed.items() if any(hold.kind is Kind.REQUEST for hold in holds)),
            self._reserved(report, catalogue, now),
            tuple(self._reopened_for),
            tasks_lack_a_slot=bool(lacking),
            stalled=tuple(e for e in lacking if e.shape and waited[e.shape].in_standstill >= self._patience),
            node_is_coming=any(node.state in ON_THE_WAY for node in nodes.values()),
            sizes=_sizes(catalogue, snapshot, self.firm_minimums),
            # Twice as long, so that a deadlock is broken first.
            hopeless=frozenset(
                shape
                for shape, wait in waited.items()
                if wait.in_standstill >= 2 * self._patience or wait.in_all >= _LONGEST_WAIT_FOR_MEMORY
            ),
        )

    def _reserved(self, report: Report, catalogue: Catalogue, now: float) -> tuple[str, ...]:
        """Ordinary work that can get no node of its own had better run on a dedicated one than never."""
        names = [node.type_name for node in report.snapshot.nodes if node.serving]
        shapes = (entry.shape for entry in report.plan.unplaced if entry.kind is Kind.DEMAND and entry.shape)
        if any(name not in catalogue.dedicated for name in (*names, *(each.type_name for each in report.plan.launch))):
            self._unreserved_until = 0.0
        elif any(catalogue.is_ordinary(shape.resources) for shape in shapes):
            self._unreserved_until = now + _UNRESERVED_FOR
        return () if now < self._unreserved_until else catalogue.dedicated

    def _stalled(
        self, nodes: Mapping[str, NodeView], summary: Summary, cordoned: Mapping[str, float | None], now: float
    ) -> list[NodeView]:
        """Cordoned nodes that waiting would not empty. First are those that stay anyway, and then the longest."""
        seen = summary.nodes
        held = [key for key in cordoned if key in nodes and key in seen and (seen[key].is_held or seen[key].at_risk)]
        self._stalled_since = {key: self._stalled_since.get(key, now) for key in held if not seen[key].runs_tasks}
        due = [key for key in held if cordoned[key] or now >= self._stalled_since.get(key, now) + self._patience]
        due.sort(key=lambda key: (not seen[key].is_pinned, -(cordoned[key] or float("inf")), key))
        return [nodes[key] for key in due if nodes[key].state is State.READY]

    def _reopen(self, unserved: Sequence[Unplaced], stalled: Sequence[NodeView]) -> None:
        for shape in (entry.shape for entry in unserved if entry.shape):
            able = [node.id for node in stalled if shape.fits(node.total, node.labels)]
            if able and self._reopened_for.keys().isdisjoint(able):
                self._reopened_for[able[0]] = shape

    def _time_waited(
        self, unserved: Sequence[Unplaced], report: Report, summary: Summary, now: float
    ) -> dict[Shape, _Wait]:
        is_changing = any(node.owned and node.state is not State.READY for node in report.snapshot.nodes)
        if is_changing or report.plan.launch or any(node.runs_tasks for node in summary.nodes.values()):
            self._moved_at = now
        since = {entry.shape: self._unserved_since.get(entry.shape, now) for entry in unserved if entry.shape}
        self._unserved_since = since
        # Stock may come back in a quiet cluster, but a limit gives way only to a change in it.
        limited = {entry.shape for entry in unserved if entry.cause is not Cause.UNAVAILABLE}
        return {
            shape: _Wait(now - at, now - max(at, self._moved_at) if shape in limited else 0.0)
            for shape, at in since.items()
        }


def _is_served(shape: Shape, report: Report, catalogue: Catalogue) -> bool:
    """Whether a node that stays, or is being bought, could hold it, be it only after other work."""
    bought = (catalogue.by_name[launch.type_name] for launch in report.plan.launch)
    return any(node.serving and shape.fits(node.total, node.labels) for node in report.snapshot.nodes) or any(
        kind.could_hold(shape) for kind in bought
    )


def _sizes(catalogue: Catalogue, snapshot: Snapshot | None, firm: Mapping[str, int]) -> tuple[Resources, ...]:
    """The workers of known memory that the limits leave room for, beside the nodes that min_workers keeps."""
    names = [kind.name for kind in catalogue.types if kind.max_workers != 0]
    if snapshot:
        budget = Budget(snapshot, ())
        for offer in snapshot.types:
            budget.add(offer.type.name, offer.price, firm.get(offer.type.name, offer.type.min_workers))
        offers = (replace(offer, available=None) for offer in snapshot.types)
        names = [offer.type.name for offer in offers if offer.type.min_workers or budget.allowed(offer) >= 1]
    return tuple(dict.fromkeys(worker for name in names if MEMORY in (worker := catalogue.largest_worker[name])))
