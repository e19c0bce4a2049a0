"""The nodes that exist or may exist, and the orders that are open."""

from collections.abc import Sequence
from dataclasses import replace

from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.provider import Instance, Phase
from autoscaler.control.records import Json, Node, OpenOrder, Why
from autoscaler.control.timers import Timers
from autoscaler.model.lifecycle import NodeEvent, State


class Fleet:
    def __init__(self, providers: Sequence[str], ledger: Ledger, journal: Journal, timers: Timers) -> None:
        self.providers, self._rows, self._timers = providers, journal.rows, timers
        nodes = ledger.read("nodes", lambda key, row: Node.restore(key, self._with_provider(row), timers.now))
        self.nodes = dict(sorted(nodes.items(), key=lambda item: item[1].created_at))
        self.unsteady = {key: node for key, node in self.nodes.items() if not node.is_steady}
        self.findings: dict[str, Why] = {}
        self.orders = ledger.read("launches", lambda _, row: OpenOrder.restore(self._with_provider(row), timers.now))
        requested = self.in_state(State.REQUESTED)
        for token, each in self.orders.items():
            self.orders[token] = each._replace(waiting=tuple(node.id for node in requested if node.token == token))

    def _with_provider(self, row: Json) -> Json:
        return row if row.get("provider") in self.providers else {**row, "provider": self.providers[0]}

    @property
    def hourly_cost(self) -> float:
        """Of the nodes that exist."""
        unbilled = [node.offering.price for node in self.unsteady.values() if not node.is_billed]
        return max(0.0, sum([node.offering.price for node in self.nodes.values()]) - sum(unbilled))

    def in_state(self, state: State) -> list[Node]:
        """Any but `ready`."""
        return [node for node in self.unsteady.values() if node.state is state]

    def note(self, node: Node) -> Node:
        """For a change to fields that are not stored."""
        self.nodes[node.id] = node
        if node.is_steady:
            self.unsteady.pop(node.id, None)
        else:
            self.unsteady[node.id] = node
        return node

    def put(self, node: Node) -> Node:
        self._rows["nodes", node.id] = self.note(node)
        if node.state is State.GONE:
            self._rows["nodes", node.id] = None
            del self.nodes[node.id], self.unsteady[node.id]
            self.findings.pop(node.id, None)
        return node

    def move(self, node: Node, event: NodeEvent) -> Node:
        return self.put(node.after(event, self._timers.now))

    def open_order(self, opened: OpenOrder, nodes: Sequence[Node]) -> None:
        token, opened = opened.order.token, opened._replace(waiting=tuple(self.put(node).id for node in nodes))
        self._rows["launches", token] = self.orders[token] = opened

    def close_order(self, token: str) -> None:
        """Whatever the order has not brought by now, it never will."""
        for node_id in self.orders.pop(token).waiting:
            self.move(self.nodes[node_id], NodeEvent.ABANDONED)
        self._rows["launches", token] = None

    def withdraw_order(self, token: str) -> None:
        """For one that was neither saved nor sent, so that a full disk piles nothing up in memory."""
        for node_id in self.orders.pop(token).waiting:
            del self.nodes[node_id], self.unsteady[node_id], self._rows["nodes", node_id]
        del self._rows["launches", token]

    def bind(self, token: str, instance: Instance) -> Node | None:
        """The instance takes the place of one of the order's `requested` nodes, if one is left for it."""
        opened = self.orders.get(token)
        if not opened or not opened.waiting or instance.id in opened.found or instance.id in self.nodes:
            return None
        self.orders[token] = opened._replace(waiting=opened.waiting[1:], found=opened.found | {instance.id})
        requested = self.nodes.pop(opened.waiting[0])
        self._rows["nodes", requested.id] = None
        del self.unsteady[requested.id]
        offering = replace(requested.offering, zone=requested.offering.zone or instance.zone)
        running = instance.phase is Phase.RUNNING
        node = requested._replace(id=instance.id, offering=offering, running=running, created_at=self._timers.now)
        return self.move(node._replace(queued=instance.queued), NodeEvent.CREATED)
