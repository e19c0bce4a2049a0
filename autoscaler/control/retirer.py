"""Lets nodes go: drain first, and terminate only on the engine's word."""

from collections.abc import Callable
from functools import partial

from autoscaler.control.calls import Outcome
from autoscaler.control.context import Context
from autoscaler.control.ports.engine import Drain, Engine
from autoscaler.control.records import Exit, NodeRecord
from autoscaler.model.errors import describe_error
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration

ASK_AGAIN_AFTER_REFUSAL = 60.0
TERMINATE_AGAIN_AFTER = 120.0
TERMINATE_AGAIN_AFTER_ERROR = 15.0
STUCK_AFTER = 900.0
MOST_CALLS_AT_ONCE = 200


class Retirer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._reasons: dict[str, str] = {}  # of the drains under way

    def drain(self, node: NodeRecord, reason: str) -> None:
        context = self._context
        if not context.timers.passed(node.next_call_at):
            return
        if context.engine is None:
            self.terminate(node, reason)
            return
        self._reasons[node.id] = reason
        context.fleet.move(node, State.DRAINING)
        context.journal.record("drain", node.id, f"drain {node}: {reason}")

    def terminate(self, node: NodeRecord, reason: str) -> None:
        self._context.fleet.move(node, State.TERMINATING)
        self._context.journal.record("terminate", node.id, f"terminate {node}: {reason}")

    def ask_engine(self) -> None:
        """Only with a fresh observation."""
        context, engine = self._context, self._context.engine
        self._reasons = {key: reason for key, reason in self._reasons.items() if key in context.fleet.nodes}
        calls_left = MOST_CALLS_AT_ONCE - context.calls.count("drain")
        for node in list(context.fleet.nodes.values()):
            if node.state is State.DRAINING:
                context.timers.look_again()
                if engine is None:
                    self.terminate(node, "drained")
                elif calls_left > 0 and not context.calls.is_open("drain", node.id):
                    calls_left -= 1
                    ask = engine.evict if node.exit is Exit.EVICTED else engine.drain
                    context.calls.start("drain", node.id, partial(ask, node.id), partial(self._answered, engine, node))
            elif node.exit in _CORDONED and not node.cordoned and node.member and engine and node.state is State.READY:
                node.cordoned = True
                self._tell(engine.cordon, node)

    def reopen(self, node: NodeRecord, reason: str) -> None:
        """Takes back the mark on a node that was to leave."""
        context = self._context
        if node.cordoned and context.engine:
            self._tell(context.engine.uncordon, node)
        node.exit, node.exit_reason, node.cordoned = None, "", False
        context.fleet.changed(node)
        context.journal.record("keep", node.id, f"keep {node}: {reason}")

    def _tell(self, action: Callable[[str], None], node: NodeRecord) -> None:
        def told(done: Outcome[None]) -> None:
            if done.error:
                node.cordoned = False
            problem = done.problem(f"{node} could not be closed or opened to work")
            self._context.journal.problem("cordon", problem)

        self._context.calls.start("cordon", (node.id, action.__name__), partial(action, node.id), told)

    def _answered(self, engine: Engine, node: NodeRecord, done: Outcome[Drain]) -> None:
        context = self._context
        if node.state is not State.DRAINING:
            return
        is_overdue = context.timers.now >= node.state_since + context.settings.drain_timeout
        if done.error is None and done.value is Drain.DONE:
            if node.joined_at is not None and node.exit is None and node.member:
                context.backoff.served_well(node)
            self.terminate(node, f"drained ({self._reasons.pop(node.id, 'before the restart')})")
        elif done.error is None and done.value is Drain.REFUSED:
            self._keep(node, "the engine refused the drain, as it holds work")
        elif is_overdue and node.member is None:
            self.terminate(node, "its drain has no answer, and the engine no longer lists it")
        elif is_overdue:
            cause = f" ({describe_error(done.error)})" if done.error else ""
            self._keep(
                node, f"its drain has had no answer for {format_duration(context.settings.drain_timeout)}{cause}"
            )
            if not node.cordoned:
                self._tell(engine.uncordon, node)

    def _keep(self, node: NodeRecord, reason: str) -> None:
        context, now = self._context, self._context.timers.now
        context.fleet.move(node, State.READY)
        node.idle_since = node.missing_since = None
        node.next_call_at = now + min(ASK_AGAIN_AFTER_REFUSAL, 12 * context.settings.interval)
        if node.joined_at is None:
            node.joined_at = now
        context.journal.record("keep", node.id, f"keep {node}: {reason}")

    def ask_provider(self) -> None:
        """Asks until the listing shows the instance gone: a call that returns is no proof."""
        context, timers = self._context, self._context.timers
        ending = context.fleet.in_state(State.TERMINATING)
        stuck = [node for node in ending if timers.passed(node.state_since + STUCK_AFTER)]
        context.journal.notes(
            "stuck", [f"{node} still exists {format_duration(STUCK_AFTER)} after it was terminated" for node in stuck]
        )
        due = [node for node in ending if timers.passed(node.next_call_at)]
        if ending:
            timers.look_again()
        else:
            context.journal.problem("terminate-failed", None)
        if due and not context.calls.is_open("terminate"):
            call = partial(context.provider.terminate, [node.id for node in due])
            context.calls.start("terminate", "", call, partial(self._terminated, due))

    def _terminated(self, nodes: list[NodeRecord], done: Outcome[None]) -> None:
        context = self._context
        pause = TERMINATE_AGAIN_AFTER_ERROR if done.error else TERMINATE_AGAIN_AFTER
        for node in nodes:
            node.next_call_at = context.timers.now + min(pause, 24 * context.settings.interval)
        problem = done.problem("terminating failed, and is tried again")
        context.journal.problem("terminate-failed", problem)


_CORDONED = (Exit.CORDONED, Exit.DOOMED, Exit.EVICTED)
