"""Records disruptions as they are decided, and the answers to cordons, drains and terminations."""

from autoscaler.control.calls import Result
from autoscaler.control.decision import Action, Decision
from autoscaler.control.journal import Journal
from autoscaler.control.ports.engine import Drain
from autoscaler.control.records import ABSENT, Node, Reason
from autoscaler.control.state.availability import Availability
from autoscaler.control.state.catalogue import CatalogueState
from autoscaler.control.state.fleet import Fleet
from autoscaler.control.state.members import Members
from autoscaler.control.timers import Timers
from autoscaler.model.errors import describe_error
from autoscaler.model.lifecycle import NodeEvent, State
from autoscaler.model.values import format_duration

ASK_AGAIN_AFTER_REFUSAL = 60.0
LONGEST_REFUSAL = 1800.0  # of a node that is never seen busy
TERMINATE_AGAIN_AFTER = 120.0
TERMINATE_AGAIN_AFTER_ERROR = 15.0


class Removals:
    def __init__(
        self,
        fleet: Fleet,
        catalogue: CatalogueState,
        availability: Availability,
        members: Members,
        journal: Journal,
        timers: Timers,
    ) -> None:
        self._fleet, self._catalogue, self._availability = fleet, catalogue, availability
        self._members, self._journal, self._timers = members, journal, timers
        self.failed_drains: dict[str, str] = {}  # by node
        self._first_refused_at: dict[str, float] = {}
        self.failed_cordons: dict[str, str] = {}
        self._failed_terminations: dict[str, str] = {}  # by provider

    def commit(self, decision: Decision, hands_over: bool) -> None:
        fleet = self._fleet
        for successor in [node for node in fleet.unsteady.values() if node.replaces] if hands_over else ():
            if successor.state is State.READY and not successor.leaving:
                fleet.put(successor._replace(replaces=()))
        for disruption in decision.disruptions:
            (node_id, action, why), before = disruption, fleet.nodes[disruption.node_id]
            node = fleet.put(disruption.applied(before, self._timers.now))
            self._timers.look_again()
            kind = Action.RETIRE if action is Action.CORDON else action
            is_warning = why.reason is Reason.INTERRUPTED and action is Action.CORDON
            self._journal.record(kind, node_id, f"{action} {node}: {why.text}", why.reason, warning=is_warning)
            if why.reason in ABSENT and not (node.settled or node.leaving):
                self._availability.failed(node, why.text)
            elif why.reason is Reason.DRAIN_TIMEOUT and action is Action.KEEP:
                self.failed_drains.setdefault(node_id, f"{node} {why.text}")
                # The engine may still hold the node closed for the drain.
                self._wait_before_next_drain(node._replace(cordoned=None))
        self._forget_what_is_over(decision)

    def _forget_what_is_over(self, decision: Decision) -> None:
        nodes, members, plan = self._fleet.nodes, self._members.by_id, decision.plan
        for node_id in {*self.failed_drains, *self._first_refused_at}:
            is_wanted = node_id in plan.placed or node_id in plan.kept or (node_id in members and members[node_id].busy)
            if node_id not in nodes or (nodes[node_id].state is not State.DRAINING and is_wanted):
                self.failed_drains.pop(node_id, None)
                self._first_refused_at.pop(node_id, None)
        self.failed_cordons = {key: cause for key, cause in self.failed_cordons.items() if key in nodes}
        if terminating := {node.provider for node in self._fleet.in_state(State.TERMINATING)}:
            self._timers.look_again()
        self._failed_terminations = {key: why for key, why in self._failed_terminations.items() if key in terminating}
        self._journal.lasting("terminate-failed", self._failed_terminations.items())

    def cordoned(self, result: Result) -> None:
        self.failed_cordons.pop(result.key, None)
        if node := self._fleet.nodes.get(result.key):
            cordoned, ends_at = result.about
            self._fleet.note(node._replace(cordoned=None if result.error or ends_at != node.ends_at else cordoned))
            if result.error:
                self.failed_cordons[node.id] = f"{node} {describe_error(result.error)}"
                self._timers.look_again()

    def drained(self, result: Result) -> None:
        node = self._fleet.nodes.get(result.key)
        if node is None or node.state is not State.DRAINING or node.drain is None:
            return
        if result.error:
            self.failed_drains[node.id] = f"{node} {describe_error(result.error)}"
        elif result.value is Drain.DONE:
            self.failed_drains.pop(node.id, None)
            if node.joined_at is not None and not node.leaving and node.id in self._members.by_id:
                self._availability.served_well(node)
            self._fleet.move(node, NodeEvent.DRAINED)
            message = f"terminate {node}: drained ({node.drain.text})"
            self._journal.record("terminate", node.id, message, node.drain.reason)
        elif result.value is Drain.REFUSED:
            self.failed_drains.pop(node.id, None)
            if node.silent_since is not None:
                self.failed_drains[node.id] = f"{node} is not listed by the engine, but it may hold work"
            elif self._timers.now >= self._first_refused_at.setdefault(node.id, self._timers.now) + LONGEST_REFUSAL:
                refused = f"the engine has refused to drain it for {format_duration(LONGEST_REFUSAL)}"
                self.failed_drains[node.id] = f"{node} is reported idle, but {refused}"
            self._wait_before_next_drain(self._fleet.move(node, NodeEvent.KEPT))
            self._journal.record("keep", node.id, f"keep {node}: the engine refused the drain, as it holds work")

    def terminated(self, result: Result) -> None:
        pause = TERMINATE_AGAIN_AFTER_ERROR if result.error else TERMINATE_AGAIN_AFTER
        retry_at = self._timers.now + min(pause, 24 * self._catalogue.config.settings.interval)
        for node in filter(None, map(self._fleet.nodes.get, result.about)):
            self._fleet.note(node._replace(retry_at=retry_at, terminated=node.terminated or not result.error))
        self._failed_terminations.pop(result.key, None)
        if trouble := result.trouble("terminating failed, and is tried again"):
            self._failed_terminations[result.key] = trouble
        self._journal.lasting("terminate-failed", self._failed_terminations.items())

    def _wait_before_next_drain(self, node: Node) -> None:
        pause = min(ASK_AGAIN_AFTER_REFUSAL, 12 * self._catalogue.config.settings.interval)
        self._fleet.note(node._replace(retry_at=self._timers.now + pause))
