"""What the engine says about each node: that it has joined, is idle, or has gone silent."""

from autoscaler.control.calls import Result
from autoscaler.control.journal import Journal
from autoscaler.control.ports.engine import Engine, Member, Observation
from autoscaler.control.records import Node, Reason, Why
from autoscaler.control.state.availability import Availability
from autoscaler.control.state.catalogue import CatalogueState
from autoscaler.control.state.fleet import Fleet
from autoscaler.control.state.usage import UsageHistory
from autoscaler.control.timers import Timers
from autoscaler.model.amounts import CPU, MEMORY, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, describe_error
from autoscaler.model.lifecycle import NodeEvent, State
from autoscaler.model.values import format_duration, format_price, plural

STALE_AFTER = 30.0
LONG_SILENCE = 300.0  # after which nodes may have worked unseen, so that their clocks start over
REMIND_EVERY = 900.0
_LONGEST_TICK = 10.0


class Members:
    def __init__(
        self,
        engine: Engine | None,
        fleet: Fleet,
        catalogue: CatalogueState,
        availability: Availability,
        usage: UsageHistory,
        journal: Journal,
        timers: Timers,
    ) -> None:
        self.has_engine, self.can_uncordon = engine is not None, engine is None or engine.can_uncordon
        self._fleet, self._catalogue, self._availability = fleet, catalogue, availability
        self._usage, self._journal, self._timers = usage, journal, timers
        self.observation = Observation()  # the last good one
        self.by_id: dict[str, Member] = {}  # replaced, never changed
        self.observed_at: float | None = None
        self.blind_since: float | None = None
        self.blind_for, self._judged_at = 0.0, timers.now  # without the time in which the loop itself stood still
        self.sighted_since = self._started_at = timers.now
        self.is_fresh = engine is None
        self.adopted_can_join = any(_is_adopted(node) and node.joined_at is not None for node in fleet.nodes.values())
        self._failure: str | None = None
        self._short_at: dict[str, float | None] = {}  # by node: the first observation in which it was undersized

    def observed(self, result: Result) -> None:
        self._failure = describe_error(result.error) if result.error else None
        if result.error is None:
            _check_counts(result.value)
            self.by_id = {member.id: member for member in result.value.members}
            self.observation, self.observed_at = result.value, result.started_at
            self._journal.notes("engine-warning", self.observation.warnings)

    def reconcile(self) -> None:
        if not self.has_engine:
            for node in [each for each in self._fleet.nodes.values() if each.idle_since is None or not each.settled]:
                if node.state is State.READY or (node.state is State.BOOTING and node.running):
                    self._present(node, None)
            return
        self._judge_silence()
        if not self.is_fresh:
            return
        members = self.by_id
        self._short_at = {key: at for key, at in self._short_at.items() if key in members}
        for node in list(self._fleet.nodes.values()):
            member = members.get(node.id)
            if member is None:
                if node.silent_since is None and node.state in (State.READY, State.DRAINING):
                    # An engine that has lost a node may have lost its cordon too.
                    cordoned = False if node.cordoned is False else None
                    self._fleet.note(node._replace(silent_since=self._timers.now, cordoned=cordoned))
            elif not (member.busy and node.settled and node.idle_since is None and node.silent_since is None):
                self._present(node, member)

    def _why_silent(self) -> str | None:
        heard_at = self._started_at if self.observed_at is None else self.observed_at
        if self._failure is None and self._timers.now - heard_at > max(
            STALE_AFTER, 3 * self._catalogue.config.settings.interval
        ):
            return "it does not answer"
        if self._failure is None and self.observation.unheard:
            expected = (
                n
                for n in self._fleet.nodes.values()
                if n.state is State.READY or (n.state is State.BOOTING and _is_adopted(n))
            )
            return "nothing has reported" if any(expected) else None
        return self._failure

    def _judge_silence(self) -> None:
        fleet, now, cause = self._fleet, self._timers.now, self._why_silent()
        self.is_fresh = cause is None and self.observed_at is not None
        gap = 0.0 if self.blind_since is None else now - self.blind_since
        step = min(now - self._judged_at, max(_LONGEST_TICK, 3 * self._catalogue.config.settings.interval))
        self.blind_for, self._judged_at = 0.0 if self.blind_since is None else self.blind_for + step, now
        if cause is not None:
            self.blind_since = now if self.blind_since is None else self.blind_since
            self._timers.look_again()
            lasting = f" for {format_duration(gap)}" if gap >= REMIND_EVERY else ""
            until = "" if self._catalogue.config.settings.max_blind_time is None else " before max_blind_time"
            message = (
                f"the engine is silent{lasting} ({cause}), so nothing is terminated{until}; "
                f"meanwhile it costs {format_price(fleet.hourly_cost)} to keep {plural(len(fleet.nodes), 'node')}"
            )
            self._journal.trouble("engine", message, str(gap // REMIND_EVERY if fleet.nodes else 0.0))
        elif self.blind_since is not None:
            self._journal.trouble("engine", None, resolved="the engine answers again")
            self.blind_since, self.sighted_since = None, now if gap >= LONG_SILENCE else self.sighted_since
            for node in list(fleet.nodes.values()):
                # The engine's silence is not the node's, and may have been a restart that lost its cordons.
                silent_since = None if node.silent_since is None or gap >= LONG_SILENCE else node.silent_since + gap
                idle_since = None if gap >= LONG_SILENCE else node.idle_since
                cordoned = False if node.cordoned is False else None
                fleet.note(node._replace(silent_since=silent_since, idle_since=idle_since, cordoned=cordoned))

    def _present(self, node: Node, member: Member | None) -> None:
        now, idle_since = self._timers.now, node.idle_since
        if node.state is State.BOOTING:
            if node.since == node.created_at:  # and so has not been restored or adopted
                self._usage.booted(node.type_name, now - node.since)
            node, idle_since = self._fleet.move(node, NodeEvent.JOINED), now
            self._availability.joined(node)
            self.adopted_can_join |= _is_adopted(node)
        elif node.state is not State.READY:
            self._fleet.note(node._replace(silent_since=None))
            return
        was_idle_since = idle_since
        if member and member.busy:
            idle_since = None
        elif idle_since is None or (node.silent_since is not None and now >= node.silent_since + LONG_SILENCE):
            idle_since = was_idle_since = now
        elif member and member.idle_s is not None:
            idle_since = max(idle_since, now - member.idle_s)
        # An engine's own clock moves the start of idleness by a little.
        if was_idle_since is not None and (
            idle_since is None or (idle_since > was_idle_since + 1 and not node.requested)
        ):
            self._usage.put_to_use(node.type_name, now)
        if idle_since != node.idle_since or node.silent_since is not None:
            node = self._fleet.note(node._replace(idle_since=idle_since, silent_since=None))
        if not node.settled and self._timers.passed(node.since + self._catalogue.config.settings.settle_time):
            self._settle(node, member.total if member else None)

    def _settle(self, node: Node, total: Resources | None) -> None:
        node_type = self._catalogue.current.type_of(node)
        is_short = node_type and total is not None and _lacking(node_type, total)
        if is_short and self._short_at.setdefault(node.id, self.observed_at) == self.observed_at:
            # It takes a second observation.
            self._timers.look_again()
            return
        self._short_at.pop(node.id, None)
        self._fleet.put(node._replace(settled=True))
        if node_type is None:
            return
        lacking = []
        if total is not None:
            self._catalogue.measured(node, total)
            lacking = _lacking(self._catalogue.current.types[node.type_name], total)
        if not lacking:
            self._availability.served_well(node)
            return
        # Otherwise one such node after another would be bought for work that none of them can run.
        cause = f"joined with {total}, short of {', '.join(lacking)}"
        self._availability.failed(node, cause)
        self._fleet.findings.setdefault(node.id, Why(Reason.UNDERSIZED, cause))


def _check_counts(observation: Observation) -> None:
    in_gangs = (count for gang in observation.gangs for _, count in gang.bundles)
    for count in (*(each.count for each in observation.demand), *in_gangs):
        if not (count >= 0 and count % 1 == 0):
            raise AutoscalerError(f"it reported {count} bundles of one shape")


def _lacking(node_type: InstanceType, total: Resources) -> list[str]:
    """An engine need not know a node's CPUs, and every machine lacks some memory."""
    expected = node_type.resources.items()
    return [name for name, n in expected if name != MEMORY and total.get(name, n if name == CPU else 0) < n]


def _is_adopted(node: Node) -> bool:
    return node.bought.reason is Reason.ADOPTED
