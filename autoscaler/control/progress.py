"""How far each request has come."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from autoscaler.control.context import Context
from autoscaler.control.leases import Leases
from autoscaler.control.records import Lease
from autoscaler.model.demand import Kind, describe_bundles
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration, plural
from autoscaler.planner.snapshot import Cause, Plan, Snapshot


class Standing(StrEnum):
    WAITING = "waiting"
    MET = "met"
    IMPOSSIBLE = "impossible"


@dataclass(frozen=True, slots=True)
class Progress:
    revision: str
    standing: Standing
    reason: str
    node_ids: tuple[str, ...] = ()  # those that count toward it


class RequestLog:
    """Logs requests as they come and go, and lets those lapse whose owner is not heard from."""

    def __init__(self, context: Context, leases: Leases) -> None:
        self._context, self._leases = context, leases
        self._known: dict[str, Lease] = {}

    def standing(self) -> list[Lease]:
        journal, current = self._context.journal, {}
        for name, lease in self._leases.all().items():
            expires_at = self._leases.expires_at(lease)
            if expires_at is None or not self._context.timers.passed(expires_at):
                current[name] = lease
        for name, lease in current.items():
            if name not in self._known or self._known[name].request != lease.request:
                journal.record("request", name, f"request {name} asks for {describe_bundles(lease.request.bundles)}")
        for name in (name for name in self._known if name not in current):
            lapsed = f"lapsed: not renewed within {format_duration(self._known[name].ttl or 0)}"
            journal.record("request", name, f"request {name} {lapsed if self._leases.find(name) else 'was cleared'}")
        self._known = current
        return list(current.values())

    def tidy(self, progress: Mapping[str, Progress]) -> None:
        """Raises LedgerError."""
        for name, lease in self._leases.all().items():
            if name not in self._known:
                self._leases.release_if_lapsed(lease)
            elif (
                lease.keeps and (now := progress.get(name)) and (now.revision, now.standing) == (lease.revision, "met")
            ):
                self._leases.finish_resize(lease)


def assess(leases: Iterable[Lease], snapshot: Snapshot, plan: Plan, held_up: Mapping[str, str]) -> dict[str, Progress]:
    """`held_up` has the reason for each type whose planned launches are not being made."""
    if not snapshot.requests:
        return {}
    serving: dict[str, dict[str, bool]] = {}
    for node in snapshot.nodes:
        for hold in plan.placed.get(node.id, ()):
            if hold.kind is Kind.REQUEST:
                serving.setdefault(hold.name, {})[node.id] = node.state is State.READY
    waits = {
        hold.name: held_up.get(launch.type_name, "its nodes are being launched")
        for launch in plan.launch
        for hold in launch.holds
        if hold.kind is Kind.REQUEST
    }
    impossible = set()
    for entry in sorted(plan.unplaced, key=lambda entry: entry.cause is Cause.IMPOSSIBLE):
        if entry.kind is Kind.REQUEST:
            waits[entry.name] = f"{entry.count} x {entry.shape}: {entry.reason}"
            if entry.cause is Cause.IMPOSSIBLE:
                impossible.add(entry.name)
    progress = {}
    for lease in leases:
        name = lease.request.name
        nodes = serving.get(name, {})
        booting = sum(not is_ready for is_ready in nodes.values())
        reason = waits.get(name) or (f"booting: {booting} of its {plural(len(nodes), 'node')}" if booting else "")
        standing = Standing.IMPOSSIBLE if name in impossible else Standing.WAITING if reason else Standing.MET
        progress[name] = Progress(
            lease.revision, standing, reason or f"covered by {plural(len(nodes), 'ready node')}", tuple(nodes)
        )
    return progress
