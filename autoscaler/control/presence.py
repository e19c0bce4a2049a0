"""What the engine says about each node: that it has joined, is idle, or has gone quiet."""

from autoscaler.control.calls import Outcome
from autoscaler.control.context import Context
from autoscaler.control.ports.engine import Member, Observation
from autoscaler.control.records import Exit, NodeRecord
from autoscaler.model.amounts import CPU, MEMORY, Resources
from autoscaler.model.errors import describe_error
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration, format_price, plural

STALE_AFTER = 30.0
REMIND_EVERY = 900.0


class Presence:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.observation = Observation()  # the last good one
        self._asked_at: float | None = None  # of the call that is under way
        self._observed_at: float | None = None
        self._failure: str | None = None
        self._started_at = context.timers.now
        self.is_fresh = False
        self.blind_since: float | None = None
        self._sighted_since = context.timers.now

    @property
    def has_given_up(self) -> bool:
        """The engine has been silent for `max_blind_time`."""
        limit = self._context.settings.max_blind_time
        if limit is None or self.blind_since is None:
            return False
        return self._context.timers.passed(self.blind_since + limit)

    def look(self) -> None:
        context = self._context
        if context.engine and not context.calls.is_open("observe"):
            self._asked_at = context.timers.now
            context.calls.start("observe", "", context.engine.observe, self._observed)

    def _observed(self, done: Outcome[Observation]) -> None:
        self._failure = describe_error(done.error) if done.error else None
        if done.error is None:
            self.observation, self._observed_at = done.value, self._asked_at
            self._context.journal.notes("engine-warning", done.value.warnings)

    def update(self) -> list[tuple[NodeRecord, str]]:
        """Applies the latest look. Returns the nodes that have missed a deadline, each with the cause."""
        context = self._context
        if context.engine is None:
            self.is_fresh = True
            members = self._running_nodes()
        else:
            self._judge_sight()
            members = {member.id: member for member in self.observation.members}
        if not self.is_fresh:
            return []
        overdue = []
        for node in context.fleet.nodes.values():
            if node.state is State.REQUESTED or node.state is State.TERMINATING:
                continue
            node.member = members.get(node.id)
            if node.member:
                self._present(node, node.member)
            elif cause := self._absent(node):
                overdue.append((node, cause))
        return overdue

    def _running_nodes(self) -> dict[str, Member]:
        types, members = self._context.catalogue.types, {}
        for node in self._context.fleet.nodes.values():
            if node.running or node.joined_at is not None:
                kind = types.get(node.type_name)
                # Of a removed type's size, only what the node covers is still known.
                held = (hold.shape.resources.times(hold.count) for hold in node.requested)
                total = kind.resources if kind else Resources.total(held)
                members[node.id] = Member(node.id, total, total, busy=False)
        return members

    def _judge_sight(self) -> None:
        context, now = self._context, self._context.timers.now
        limit = max(STALE_AFTER, 3 * context.settings.interval)
        cause = self._failure
        if cause is None and now - (self._started_at if self._observed_at is None else self._observed_at) > limit:
            cause = "it does not answer"
        if cause is None and self.observation.unheard and context.fleet.in_state(State.READY):
            cause = "nothing has reported"
        self.is_fresh = cause is None and self._observed_at is not None
        if cause is None:
            if self.blind_since is not None:
                self._sighted_since, self.blind_since = now, None
            context.journal.problem("engine", None, resolved="the engine answers again")
            return
        if self.blind_since is None:
            self.blind_since = now
            # Nodes may have worked or come back unseen, so their clocks start over.
            for node in context.fleet.nodes.values():
                node.idle_since = node.missing_since = None
        context.timers.look_again()
        self._say_blind(cause, now - self.blind_since)

    def _say_blind(self, cause: str, blind_for: float) -> None:
        fleet = self._context.fleet
        lasting = f" for {format_duration(blind_for)}" if blind_for >= REMIND_EVERY else ""
        message = (
            f"the engine is silent{lasting} ({cause}), so nothing is terminated; "
            f"meanwhile it costs {format_price(fleet.hourly_cost)} to keep {plural(len(fleet.nodes), 'node')}"
        )
        reminder = int(blind_for // REMIND_EVERY) if fleet.nodes else 0
        self._context.journal.standing("engine", [(str(reminder), message)])

    def _present(self, node: NodeRecord, member: Member) -> None:
        context, now = self._context, self._context.timers.now
        node.missing_since = None
        if node.state is State.BOOTING:
            node.joined_at = now
            context.fleet.move(node, State.READY)
            context.backoff.joined(node)
        if member.busy:
            node.idle_since = None
        elif node.idle_since is None:
            node.idle_since = now
        elif member.idle_s is not None:
            node.idle_since = max(node.idle_since, now - member.idle_s)
        if not node.settled and node.joined_at is not None:
            is_due = context.timers.passed(node.joined_at + context.settings.settle_time)
            if is_due and node.state is State.READY:
                self._settle(node, member)

    def _settle(self, node: NodeRecord, member: Member) -> None:
        context = self._context
        node.settled = True
        context.fleet.changed(node)
        if context.current_type(node) is None:
            return
        context.catalogue.learn(node.type_name, node.id, member.total)
        expected = context.catalogue.types[node.type_name].resources
        lacking = [
            name
            for name, amount in expected.items()
            if name != MEMORY and member.total.get(name, amount if name == CPU else 0) < amount
        ]
        if not lacking:
            context.backoff.served_well(node)
            return
        # Otherwise one such node after another would be bought for work that none of them can run.
        cause = f"joined with {member.total}, short of {', '.join(lacking)}"
        context.blame_type(node, cause)
        if node.exit is None:
            context.fleet.mark_to_leave(node, Exit.WHEN_IDLE, cause)

    def _absent(self, node: NodeRecord) -> str | None:
        context = self._context
        settings, timers = context.settings, context.timers
        node.idle_since = None
        if node.state is State.BOOTING:
            kind = context.catalogue.types.get(node.type_name)
            timeout = kind.join_timeout if kind else settings.join_timeout
            # A node cannot join an engine that is down, and one that was adopted may be on its way back.
            grace_from = max(self._sighted_since, node.state_since)
            if timers.passed(max(node.created_at + timeout, grace_from + min(timeout / 2, settings.silence_timeout))):
                return f"did not join within {format_duration(timeout)}" + (f" ({node.detail})" if node.detail else "")
        elif node.state is State.READY:
            if node.missing_since is None:
                node.missing_since = timers.now
            if timers.passed(node.missing_since + settings.silence_timeout):
                return f"has not been heard from for {format_duration(settings.silence_timeout)}"
        return None
