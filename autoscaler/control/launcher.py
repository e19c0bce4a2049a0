"""Buys nodes: intent in the ledger first, then the call, and an unknown outcome settled before anything else."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from autoscaler.control.calls import Outcome
from autoscaler.control.context import Context
from autoscaler.control.ledger import LedgerError
from autoscaler.control.ports.provider import Instance, Misconfigured, NoStock, Order, Rejected, TokenSpent
from autoscaler.control.records import Exit, LaunchRecord, NodeRecord
from autoscaler.control.stock import LARGEST_ORDER
from autoscaler.model import limits
from autoscaler.model.catalogue import InstanceType, Market, Offering, PriceSource
from autoscaler.model.errors import describe_error
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_price
from autoscaler.planner.launches import purpose
from autoscaler.planner.snapshot import Launch

FIRST_REPLAY_AFTER = 10.0  # a call that timed out here may still be running there
LONGEST_REPLAY_PAUSE = 120.0
GIVE_UP_AFTER = 600.0
MOST_CALLS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Purchase:
    launch: Launch
    replaces: tuple[str, ...] = ()
    replaced_exit: Exit = Exit.WHEN_IDLE


class Launcher:
    def __init__(self, context: Context) -> None:
        self._context = context

    def buy(self, purchases: Sequence[Purchase]) -> None:
        """Raises LedgerError, and then has launched nothing."""
        context = self._context
        by_type: dict[str, list[Purchase]] = {}
        for purchase in purchases:
            by_type.setdefault(purchase.launch.type_name, []).append(purchase)
        for name in [name for name in by_type if name in context.backoff.share_one_trial][1:]:
            del by_type[name]
        opened = [opening for name, group in by_type.items() for opening in self._open(name, group)]
        if not opened:
            return
        try:
            context.fleet.save()
        except LedgerError:
            for launch, _ in opened:
                context.fleet.withdraw(launch)
            raise
        for launch, message in opened:
            if not launch.unsaid:
                context.journal.record("launch", launch.order.type_name, message)
            self._send(launch)

    def _open(self, type_name: str, purchases: list[Purchase]) -> list[tuple[LaunchRecord, str]]:
        context = self._context
        kind = context.catalogue.types[type_name]
        choice = context.stock.choose(kind)
        if choice.offering is None or choice.awaited:
            return []
        try:
            script = context.engine.join_script(kind) if context.engine else ""
            request = context.provider.prepare(kind, choice.offering, script)
        except Exception as error:
            order = Order("", "", kind.name, kind.fingerprint, choice.offering, 1, {})
            self._refused(order, Misconfigured(describe_error(error)))
            return []
        size = context.stock.largest_order(kind, choice.offering) or LARGEST_ORDER
        calls_left = max(0, MOST_CALLS_AT_ONCE - len(context.fleet.launches))
        most = max(0, min(size * min(calls_left, 4), limits.MAX_NODES - len(context.fleet.nodes)))
        wanted: list[Purchase] = []
        for purchase in purchases:
            wanted += [purchase] * min(purchase.launch.count, most - len(wanted))
        opened = []
        for batch in (wanted[start : start + size] for start in range(0, len(wanted), size)):
            token = uuid.uuid4().hex
            order = Order(token, context.fleet.owner, kind.name, kind.fingerprint, choice.offering, len(batch), request)
            launch = LaunchRecord(order, context.timers.now)
            context.fleet.open_launch(launch, [_placeholder(launch, *numbered) for numbered in enumerate(batch)])
            message = "launch " + describe_purchase(kind, choice.offering, batch, choice.why_not)
            launch.unsaid = message if context.stock.is_retry(kind.name, choice.offering) else ""
            opened.append((launch, message))
        context.timers.look_again()
        return opened

    def _send(self, launch: LaunchRecord) -> None:
        provider, order = self._context.provider, launch.order
        self._context.calls.start(
            "launch", order.token, lambda: provider.launch(order), lambda done: self._answered(launch, done)
        )

    def _answered(self, launch: LaunchRecord, done: Outcome[Sequence[Instance]]) -> None:
        context, order = self._context, launch.order
        was_unknown = launch.unknown_since is not None
        if launch.unsaid and isinstance(done.error, NoStock):
            context.fleet.close_launch(launch)
            context.stock.refused(order, done.error, context.settings.spot_wait)
            return
        if launch.unsaid:
            context.journal.record("launch", order.type_name, launch.unsaid)
            launch.unsaid = ""
        if done.error is None:
            self._delivered(launch, done.value)
        elif isinstance(done.error, TokenSpent):
            context.fleet.close_launch(launch)
        elif isinstance(done.error, Rejected) and not (was_unknown and isinstance(done.error, Misconfigured)):
            context.fleet.close_launch(launch)
            self._refused(order, done.error)
        else:
            launch.unknown_since = context.timers.now
            if not was_unknown:
                message = (
                    f"the launch of {order.count} x {order.type_name} has no answer ({describe_error(done.error)}); "
                    "its nodes count until they are found or the launch is replayed"
                )
                context.journal.record("launch-unknown", order.type_name, message, warning=True)

    def _delivered(self, launch: LaunchRecord, instances: Sequence[Instance]) -> None:
        context, order = self._context, launch.order
        for instance in instances:
            if launch.waiting and instance.id not in context.fleet.nodes and instance.id not in launch.found:
                context.fleet.bind(launch, instance)
        context.fleet.close_launch(launch)
        if not instances:
            self._refused(order, Misconfigured("it started nothing and gave no reason"))
            return
        context.stock.delivered(order)
        if len(instances) < order.count:
            message = f"got {len(instances)} of {order.count} x {order.type_name}; the rest is planned again"
            context.journal.record("launch-partial", order.type_name, message, warning=True)

    def _refused(self, order: Order, error: Rejected) -> None:
        context = self._context
        remedy = context.stock.refused(order, error, context.settings.spot_wait)
        message = f"could not launch {order.count} x {order.type_name}: {remedy}"
        context.journal.record("launch-failed", order.type_name, message, warning=True)

    def settle_unknown(self, listed_at: float, may_replay: bool) -> None:
        """Looks for each unanswered launch in a listing that began after it, and only then replays it."""
        context = self._context
        for launch in list(context.fleet.launches.values()):
            context.timers.look_again()
            if launch.unknown_since is None or context.calls.is_open("launch", launch.order.token):
                continue
            pause = min(LONGEST_REPLAY_PAUSE, FIRST_REPLAY_AFTER * 2 ** min(launch.attempts - 1, 10))
            all_would_show = listed_at >= launch.unknown_since + max(pause, context.provider.listing_lag)
            is_overdue = launch.attempts > 1 and context.timers.now >= launch.created_at + GIVE_UP_AFTER
            if not launch.waiting:
                context.fleet.close_launch(launch)
            elif len(launch.waiting) < launch.order.count or is_overdue or not may_replay:
                # Some were found, so the call went through, or it is not sent again: only the listing can tell more.
                if all_would_show:
                    self._give_up(launch)
            elif listed_at >= launch.unknown_since + pause:
                launch.attempts += 1
                self._send(launch)

    def _give_up(self, launch: LaunchRecord) -> None:
        order = launch.order
        message = f"{len(launch.waiting)} of {order.count} x {order.type_name} never appeared, and count no longer"
        self._context.journal.record("launch-failed", order.type_name, message, warning=True)
        self._context.fleet.close_launch(launch)


def _placeholder(launch: LaunchRecord, number: int, purchase: Purchase) -> NodeRecord:
    order, planned = launch.order, purchase.launch
    return NodeRecord(
        id=f"{order.token[:12]}-{number}",
        type_name=order.type_name,
        state=State.REQUESTED,
        token=order.token,
        fingerprint=order.fingerprint,
        offering=order.offering,
        created_at=launch.created_at,
        reason=planned.reason,
        runner_up=planned.runner_up,
        holds=planned.holds,
        replaces=purchase.replaces,
        replaced_exit=purchase.replaced_exit,
    )


def describe_purchase(kind: InstanceType, offering: Offering, batch: Sequence[Purchase], why_not_cheaper: str) -> str:
    reasons = list(dict.fromkeys(purchase.launch.reason for purchase in batch))
    why = "; ".join(reasons)
    if len(reasons) > 2 and all(purchase.launch.holds for purchase in batch):
        why = purpose([hold for purchase in batch for hold in purchase.launch.holds])
    is_estimate = kind.price_source is PriceSource.ESTIMATE and offering.price == kind.price
    price = (
        ("an estimated " if is_estimate else "") + format_price(offering.price) + (" each" if len(batch) > 1 else "")
    )
    where = f" ({offering})" if offering.zone or offering.market is Market.SPOT else ""
    fallback = f" ({why_not_cheaper})" if why_not_cheaper else ""
    return f"{len(batch)} x {kind.name}{where} at {price} for {why}{fallback}"
