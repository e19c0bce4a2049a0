"""The nodes that exist or may exist, kept in memory and written through to the ledger."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Change, Ledger, Table
from autoscaler.control.ports.provider import Instance, Phase
from autoscaler.control.records import Exit, LaunchRecord, NodeRecord
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import Offering
from autoscaler.model.lifecycle import NEXT_STATES, State


class Fleet:
    def __init__(self, ledger: Ledger, journal: Journal, timers: Timers) -> None:
        self._ledger, self._journal, self._timers = ledger, journal, timers
        self.owner = ledger.owner()
        self.owners = {self.owner, *(ledger.fact("adopted_owners") or ())}
        nodes = ledger.read("nodes", lambda key, row: NodeRecord.restore(key, row, timers.now))
        self.nodes = dict(sorted(nodes.items(), key=lambda item: item[1].created_at))
        self.launches = ledger.read("launches", lambda _, row: LaunchRecord.restore(row, timers.now))
        for node in self.nodes.values():
            if node.state is State.REQUESTED:
                self.launches[node.token].waiting.append(node.id)
        self._unsaved: dict[tuple[Table, str], Any] = {}

    @property
    def hourly_cost(self) -> float:
        return sum(node.offering.price for node in self.nodes.values())

    def in_state(self, state: State) -> list[NodeRecord]:
        return [node for node in self.nodes.values() if node.state is state]

    def adopt_owners(self, owners: Iterable[str]) -> None:
        self.owners.update(owners)
        self.store("facts", "adopted_owners", sorted(self.owners - {self.owner}))

    def add(self, node: NodeRecord) -> None:
        node.state_since = self._timers.now
        self.nodes[node.id] = node
        self.changed(node)

    def changed(self, node: NodeRecord) -> None:
        self.store("nodes", node.id, node)

    def move(self, node: NodeRecord, state: State) -> None:
        if state not in NEXT_STATES[node.state]:
            raise ValueError(f"{node.id} cannot go from {node.state} to {state}")
        node.state, node.state_since, node.next_call_at = state, self._timers.now, 0.0
        self._timers.look_again()
        if state is State.GONE:
            del self.nodes[node.id]
        self.store("nodes", node.id, self.nodes.get(node.id))

    def mark_to_leave(self, node: NodeRecord, how: Exit, reason: str) -> None:
        node.exit, node.exit_reason = how, reason
        self.changed(node)
        self._journal.record("retire", node.id, f"retire {node}: {reason}", warning=how is Exit.DOOMED)

    def open_launch(self, launch: LaunchRecord, nodes: Iterable[NodeRecord]) -> None:
        self.launches[launch.order.token] = launch
        self.store("launches", launch.order.token, launch)
        for node in nodes:
            self.add(node)
            launch.waiting.append(node.id)

    def close_launch(self, launch: LaunchRecord) -> None:
        """Whatever the launch has not brought by now, it never will."""
        while launch.waiting:
            self.move(self.nodes[launch.waiting.pop()], State.GONE)
        self.launches.pop(launch.order.token, None)
        self.store("launches", launch.order.token, None)

    def bind(self, launch: LaunchRecord, instance: Instance) -> NodeRecord:
        """The instance takes the place of one of the launch's `requested` records."""
        placeholder = self.nodes[launch.waiting.pop(0)]
        zone = placeholder.offering.zone or instance.zone
        node = replace(placeholder, id=instance.id, offering=replace(placeholder.offering, zone=zone))
        node.running = instance.phase is Phase.RUNNING
        # A slow call or a replay may have created it only just now, so its time to be listed and to join starts here.
        node.created_at = self._timers.now
        launch.found.add(instance.id)
        self.move(placeholder, State.GONE)
        self.add(node)
        self.move(node, State.BOOTING)
        return node

    def adopt(self, instance: Instance, offering: Offering) -> NodeRecord:
        created_at = self._timers.now if instance.launched_at is None else instance.launched_at
        reason = "a purpose that is not on record, as it was adopted"
        node = NodeRecord(
            instance.id,
            instance.type_name,
            State.BOOTING,
            instance.token,
            instance.fingerprint,
            offering,
            created_at,
            reason,
        )
        self.add(node)
        return node

    def store(self, table: Table, key: str, value: Any) -> None:
        """Written by the next `save`. None deletes the row."""
        self._unsaved[table, key] = value

    def save(self) -> None:
        """Raises LedgerError, and then keeps the changes for the next try."""
        events = self._journal.unsaved
        if not self._unsaved and not events:
            return
        changes: list[Change] = [
            (table, key, value.stored() if isinstance(value, NodeRecord | LaunchRecord) else value)
            for (table, key), value in self._unsaved.items()
        ]
        self._ledger.write(changes, list(events))
        self._unsaved.clear()
        events.clear()

    def withdraw(self, launch: LaunchRecord) -> None:
        """Takes back a launch that was neither saved nor sent, so that a full disk piles nothing up in memory."""
        for node_id in launch.waiting:
            del self.nodes[node_id], self._unsaved["nodes", node_id]
        del self.launches[launch.order.token], self._unsaved["launches", launch.order.token]
