"""Orders: in the ledger before the provider hears of them, and open until their outcome is known."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autoscaler.control.calls import Result
from autoscaler.control.decision import Decision, NewOrder
from autoscaler.control.journal import Journal
from autoscaler.control.ledger import LedgerError
from autoscaler.control.ports.provider import Instance, Misconfigured, NoStock, Order, Rejected, TokenSpent
from autoscaler.control.records import Node, OpenOrder, Why
from autoscaler.control.state.fleet import Fleet
from autoscaler.control.state.lease import LeaseLost
from autoscaler.control.state.refusals import Refusals
from autoscaler.control.timers import Timers
from autoscaler.model.errors import describe_error
from autoscaler.model.lifecycle import State


class Orders:
    def __init__(self, owner: str, fleet: Fleet, refusals: Refusals, journal: Journal, timers: Timers) -> None:
        self._owner, self._fleet, self._refusals = owner, fleet, refusals
        self._journal, self._timers = journal, timers
        self.fell_short = False  # for lack of stock, since the last decision

    def open(self, orders: Sequence[NewOrder], prepare: Callable[[NewOrder], Mapping[str, Any]]) -> list[Order]:
        """Raises LedgerError, and then has opened none."""
        opened: list[tuple[Order, NewOrder]] = []
        for new in orders:
            self._timers.passed(self._timers.now + new.node_type.join_timeout)
            head = uuid.uuid4().hex, self._owner, new.node_type.name, new.node_type.fingerprint, new.offering
            try:
                order = Order(*head, len(new.nodes), prepare(new))
            except Exception as error:
                self._refused(Order(*head, len(new.nodes), {}), Misconfigured(describe_error(error)))
                continue
            record = OpenOrder(
                order, self._timers.now, unlogged=new.why if new.is_retry else None, provider=new.provider
            )
            self._fleet.open_order(record, _requested_nodes(order, new, self._timers.now))
            opened.append((order, new))
        try:
            self._journal.save()
        except LedgerError:
            for order, _ in opened:
                self._fleet.withdraw_order(order.token)
            raise
        for order, new in opened:
            if not new.is_retry:
                self._log_launch(order, new.why)
        return [order for order, _ in opened]

    def settle(self, decision: Decision) -> list[Order]:
        """Returns those to send again."""
        orders, self.fell_short = self._fleet.orders, False
        for token in decision.abandon:
            if missing := len(orders[token].waiting):
                self._warn(
                    "launch-failed", orders[token].order, f"{missing} of {{}} never appeared, and count no longer"
                )
            self._fleet.close_order(token)
        for token in decision.resend:
            orders[token] = orders[token]._replace(attempts=orders[token].attempts + 1)
            self._warn("launch", orders[token].order, "launch {} again, with the same token: no listing has shown it")
        return [orders[token].order for token in decision.resend]

    def answered(self, result: Result) -> None:
        fleet, token, error = self._fleet, result.key, result.error
        if (opened := fleet.orders.get(token)) is None:
            return
        order, is_first = opened.order, opened.unknown_since is None and opened.attempts == 1
        if opened.unlogged and not isinstance(error, NoStock):
            self._log_launch(order, opened.unlogged)
        # These two say nothing about an earlier call with the same token.
        is_final = not result.overlaps and (is_first or not isinstance(error, Misconfigured | LeaseLost))
        if error or len(result.value) < order.count:
            self._timers.look_again()
        if error is None:
            self._delivered(order, result.value)
        elif isinstance(error, Rejected) and is_final:
            fleet.close_order(token)
            if not isinstance(error, TokenSpent):
                self._refused(order, error, is_routine=bool(opened.unlogged) and isinstance(error, NoStock))
        else:
            fleet.orders[token] = opened._replace(unknown_since=self._timers.now, unlogged=None)
            if is_first:
                advice = "its nodes count until they are found or the launch is replayed"
                self._warn(
                    "launch-unknown", order, f"the launch of {{}} has no answer ({describe_error(error)}); {advice}"
                )

    def _delivered(self, order: Order, instances: Sequence[Instance]) -> None:
        for instance in instances:
            self._fleet.bind(order.token, instance)
        self._fleet.close_order(order.token)
        if not instances:
            self._refused(order, Misconfigured("it started nothing and gave no reason"))
            return
        self._refusals.delivered(order)
        if len(instances) < order.count:
            self.fell_short = True
            self._warn("launch-partial", order, f"got {len(instances)} of {{}}; the rest is planned again")

    def _refused(self, order: Order, error: Rejected, is_routine: bool = False) -> None:
        is_ours = isinstance(error, LeaseLost)
        remedy = str(error) if is_ours else self._refusals.refused(order, error, is_urgent=not is_routine)
        self.fell_short |= isinstance(error, NoStock)
        if not is_routine:
            self._warn("launch-failed", order, f"could not launch {{}}: {remedy}")

    def _log_launch(self, order: Order, why: Why) -> None:
        self._journal.record("launch", order.type_name, f"launch {why.text}", why.reason)

    def _warn(self, kind: str, order: Order, message: str) -> None:
        """The first `{}` stands for what was ordered."""
        message = message.replace("{}", f"{order.count} x {order.type_name}", 1)
        self._journal.record(kind, order.type_name, message, warning=True)


def _requested_nodes(order: Order, new: NewOrder, now: float) -> list[Node]:
    same = order.type_name, State.REQUESTED, order.token, order.fingerprint, order.offering, order.offering.price, now
    return [
        Node(
            *(f"{order.token[:12]}-{number}", *same, Why(reason, launch.reason), launch.runner_up, launch.holds),
            replaces=replaces,
            may_return_to_spot=True,
            provider=new.provider,
            size=new.node_type.resources,
            since=now,
            cordoned=False,
        )
        for number, (launch, reason, replaces) in enumerate(new.nodes)
    ]
