"""What can be bought now, and where: going by the provider's refusals, and by nodes that have failed."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.engine import Member
from autoscaler.control.ports.provider import Misconfigured, NoStock, Order, QuotaExceeded, Rejected, TooLarge
from autoscaler.control.records import Node
from autoscaler.control.snapshot import Choice, Offers
from autoscaler.control.state.backoff import Streaks
from autoscaler.control.state.catalogue import CatalogueState
from autoscaler.control.state.losses import Losses
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.lifecycle import ON_THE_WAY
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import Buyable

AFTER_NO_STOCK, AFTER_QUOTA, AFTER_MISCONFIGURED = 180.0, 300.0, 120.0
SPOT_RETRY = 15.0
MOST_REFUSALS, _SEARCH_FOR_SPOT = 12, 2.5  # in a row, or for so many seconds: then spot comes last
_SHORTAGE, _AFTER_QUEUE = 30.0, 180.0
_WHERE_NODES_FAIL = 1.1  # so that spot does not spread there
# With this many types failing the cause is likely shared, and the rest of a wide catalogue would fail in turn.
TYPES_THAT_MAKE_A_PATTERN = 3


class _Block(NamedTuple):
    until: float
    reason: str
    remedy: type[Rejected]


class _SpotWait(NamedTuple):
    until: float
    last_refusal: float
    refused: frozenset[Offering]


class Availability:
    def __init__(self, catalogue: CatalogueState, ledger: Ledger, journal: Journal, timers: Timers) -> None:
        self._catalogue, self._journal, self._timers = catalogue, journal, timers
        self._blocks: dict[Hashable, _Block] = {}  # by scope
        self._order_sizes: dict[Hashable, tuple[int, float]] = {}  # by quota group, with until when
        self._spot_waits: dict[str, _SpotWait] = {}
        self._by_type = Streaks("failures", ledger, journal, timers)
        self._by_place = Streaks("places", ledger, journal, timers)  # a subnet, or else a zone
        self._slow: dict[str, tuple[str, float]] = {}  # by type: why it is passed over, and until when
        self._out_of_reach = frozenset[str]()
        self.losses = Losses(ledger, journal, timers)
        self._refusals: list[float] = []  # of spot, since it was last had
        self._shortage_until, self._has_queues = -math.inf, False
        self.offers = Offers((), {})
        self._unhindered_for: object = None

    def refresh(self, nodes: Mapping[str, Node], members: Mapping[str, Member], out_of_reach: frozenset[str]) -> None:
        catalogue, passed = self._catalogue.current, self._timers.passed
        self._blocks = {scope: block for scope, block in self._blocks.items() if not passed(block.until)}
        self._order_sizes = {group: size for group, size in self._order_sizes.items() if not passed(size[1])}
        # An edit to a type gives it a clean slate.
        self._by_type.expire(
            lambda name, streak: (
                catalogue.is_removed(name)
                or ((known := catalogue.resolved(name)) is not None and known.fingerprint != streak.fingerprint)
            )
        )
        self._by_place.expire(lambda *_: False)
        self._out_of_reach = out_of_reach
        is_hindered = any(
            (self._blocks, self._order_sizes, self._by_type.all, self._by_place.all, out_of_reach, self._has_queues)
        )
        is_revised = self.losses.revise(nodes.values(), members)
        if not (is_hindered or is_revised) and self._unhindered_for is catalogue:
            return
        allowances, shared = self._allowances(nodes)
        choices = {name: self._choose(each) for name, each in catalogue.types.items()}
        types = [
            self._buyable(each, choices[name], allowances.get(name, (None, "")))
            for name, each in catalogue.types.items()
        ]
        passed_over = self._passed_over(nodes, types)
        for node in passed_over:
            # It outlasts the job, which may be cancelled to make room for the other type.
            until = self._timers.now + min(
                _AFTER_QUEUE,
                3 * self._catalogue.config.settings.interval + (catalogue.types[node.type_name].queue_timeout or 0),
            )
            self._slow[node.type_name] = f"{node} has waited out its queue_timeout", until
        self._slow = {name: each for name, each in self._slow.items() if not passed(each[1])}
        slow = {name: why for name, (why, _) in self._slow.items()}
        offers = tuple(replace(e, available=0, why_not=slow[e.type.name]) if e.type.name in slow else e for e in types)
        # The planner indexes the types anew whenever it is given another tuple.
        offers = self.offers.types if offers == self.offers.types else offers
        unseen = [
            n for n in (nodes.values() if out_of_reach else ()) if n.state in ON_THE_WAY and n.provider in out_of_reach
        ]
        self.offers = Offers(offers, choices, shared, frozenset(node.id for node in (*passed_over, *unseen)))
        self._has_queues = any(each.queue_timeout is not None for each in catalogue.types.values())
        is_passing = (
            is_hindered or any(choice.retried for choice in choices.values()) or not passed(self._shortage_until)
        )
        self._unhindered_for = None if is_passing else catalogue

    def failures(self) -> dict[str, str]:
        """By type: how its last node failed, until another has joined."""
        return {name: streak.cause for name, streak in self._by_type.failing().items()}

    def misconfigured(self) -> list[str]:
        return [block.reason for block in self._blocks.values() if block.remedy is Misconfigured]

    def delivered(self, order: Order) -> None:
        if order.offering.market is Market.SPOT:
            self._spot_waits.pop(order.type_name, None)
            self._refusals, self._shortage_until = [], -math.inf

    def refused(self, order: Order, error: Rejected, is_urgent: bool) -> str:
        """Takes the remedy that the error calls for, and says what it is."""
        now, scopes = self._timers.now, self._scopes_of(order.type_name, order.fingerprint, order.offering)
        what = f"{order.type_name} ({order.offering})"
        is_group_quota = isinstance(error, QuotaExceeded) and error.scope == "group"
        if order.count > 1 and (is_group_quota or isinstance(error, TooLarge)):
            self._order_sizes[scopes["group"]] = order.count // 2, now + AFTER_QUOTA
            return f"{'over quota' if is_group_quota else 'too many'} ({error}); asking for {order.count // 2} at once"
        if isinstance(error, QuotaExceeded):
            held = f"{order.offering.quota_group or what}" if is_group_quota else "every launch"
            return self._block(scopes[error.scope], AFTER_QUOTA, f"quota holds back {held}: {error}")
        if isinstance(error, NoStock) and error.scope == "subnet":
            return self._block(scopes["subnet"], AFTER_NO_STOCK, f"no room in {order.offering.subnet}: {error}")
        if isinstance(error, NoStock):
            if order.offering.market is Market.SPOT:
                self._no_spot(order, is_urgent)
            return self._block(scopes["offering"], AFTER_NO_STOCK, f"no stock of {what}: {error}", remedy=NoStock)
        scope = error.scope if isinstance(error, Misconfigured) else "type"
        return self._block(scopes[scope], AFTER_MISCONFIGURED, f"the provider refuses {what}: {error}", Misconfigured)

    def _no_spot(self, order: Order, is_urgent: bool) -> None:
        now, settings, wait = self._timers.now, self._catalogue.config.settings, self._spot_waits.get(order.type_name)
        # Refusals that follow each other closely are one shortage, which is waited for only once.
        if wait is None or now - wait.last_refusal > settings.spot_wait + 2 * AFTER_NO_STOCK:
            wait = _SpotWait(now + settings.spot_wait, now, frozenset())
        self._spot_waits[order.type_name] = _SpotWait(wait.until, now, wait.refused | {order.offering})
        if is_urgent:
            # Waiting work does not wait for every zone of every type to refuse. It returns to spot later.
            self._refusals = [*(at for at in self._refusals if at > now - _SHORTAGE), now]
            if len(self._refusals) >= MOST_REFUSALS or now - self._refusals[0] >= _SEARCH_FOR_SPOT:
                self._refusals, self._shortage_until = [], now + _SHORTAGE

    def reclaimed(self, node: Node, member: Member | None) -> None:
        """Where one instance was taken back, its replacement would be next."""
        self.avoid(node, AFTER_NO_STOCK, "one was just taken back")
        if node.offering.market is Market.SPOT and (node_type := self._catalogue.current.resolved(node.type_name)):
            self.losses.lost(node, member, node_type)

    def avoid(self, node: Node, seconds: float, why: str) -> None:
        scope = self._scopes_of(node.type_name, "", node.offering)["offering"]
        self._block(scope, seconds, f"no stock of {node.type_name} ({node.offering}): {why}", remedy=NoStock)

    def _scopes_of(self, type_name: str, fingerprint: str, offering: Offering) -> dict[str, Hashable]:
        known = self._catalogue.current.types.get(type_name)
        return _scopes(known.provider if known else "", type_name, fingerprint, offering)

    def joined(self, node: Node) -> None:
        self._by_type.joined(node.type_name, node.fingerprint)
        self._by_place.joined(_place(node.offering), "")
        self._by_place.clear(_place(node.offering), "", node)

    def served_well(self, node: Node) -> None:
        self._by_type.clear(node.type_name, node.fingerprint, node)

    def failed(self, node: Node, cause: str) -> None:
        if self._catalogue.current.type_of(node) is None:
            return
        if node.joined_at is None and _place(node.offering):
            self._by_place.failed(_place(node.offering), "", node, "")
        cause += f"\n(`autoscaler logs {node.id}` shows its log)"
        if streak := self._by_type.failed(node.type_name, node.fingerprint, node, cause):
            pause = format_duration(streak.pause())
            message = f"back off {node.type_name} for {pause}, then try one node: {node.id} {streak.headline}"
            self._journal.record("backoff", node.type_name, message, warning=True)

    def _block(self, scope: Hashable, seconds: float, reason: str, remedy: type[Rejected] = Rejected) -> str:
        self._blocks[scope] = _Block(self._timers.now + seconds, reason, remedy)
        return f"{reason}; it is not tried for up to {format_duration(seconds)}"

    def _buyable(self, node_type: InstanceType, choice: Choice, allowance: tuple[int | None, str]) -> Buyable:
        if not choice.offerings:
            return Buyable(node_type, node_type.price, 0, choice.why_not)
        surcharges = {each: n for each in choice.offerings if (n := self._surcharge(node_type, each)) != 1.0}
        return Buyable(node_type, choice.offerings[0].price, *allowance, choice.offerings, surcharges)

    def _surcharge(self, node_type: InstanceType, offering: Offering) -> float:
        is_failing = (
            self._failures_in(offering) > min(map(self._failures_in, node_type.offerings))
            if self._by_place.all
            else False
        )
        return self.losses.surcharge(node_type.name, offering) * (_WHERE_NODES_FAIL if is_failing else 1.0)

    def _failures_in(self, offering: Offering) -> int:
        streak = self._by_place.all.get(_place(offering))
        return streak.failures if streak else 0

    def _choose(self, node_type: InstanceType) -> Choice:
        name, why_not = node_type.name, ""
        if cause := self._catalogue.current.unusable.get(name):
            return Choice(why_not=f"{name} cannot be launched: {cause}")
        if node_type.provider in self._out_of_reach:
            return Choice(why_not=f"{name} cannot be launched: {node_type.provider} does not answer")
        wait = self._spot_waits.get(name)
        wait = wait if wait and not self._timers.passed(wait.until) else None
        is_short = not (wait or self._timers.passed(self._shortage_until))
        usable, awaited, sizes = list[Offering](), list[Offering](), dict[Offering, int]()

        def rank(each: Offering) -> tuple[int, bool, float]:
            is_last = is_short and each.market is Market.SPOT
            return self._failures_in(each), is_last, each.price * self.losses.surcharge(name, each)

        for offering in sorted(node_type.offerings, key=rank):
            scopes = _scopes(node_type.provider, name, node_type.fingerprint, offering)
            blocks = [self._blocks[scope] for scope in scopes.values() if scope in self._blocks]
            if blocks and wait and offering.market is Market.SPOT and all(block.remedy is NoStock for block in blocks):
                if self._timers.passed(wait.last_refusal + SPOT_RETRY):
                    self._blocks.pop(scopes["offering"], None)
                    blocks = []
                else:
                    awaited.append(offering)
            if blocks:
                why_not = why_not or ("" if usable else blocks[0].reason)
                continue
            usable.append(offering)
            if size := self._order_sizes.get(scopes["group"]):
                sizes[offering] = size[0]
        awaited = [] if any(each.market is Market.SPOT for each in usable) else awaited
        why_not = why_not or ("" if usable else f"{name} is offered in none of its zones")
        return Choice((*awaited, *usable), frozenset(awaited), why_not, sizes, wait.refused if wait else frozenset())

    def _passed_over(self, nodes: Mapping[str, Node], types: Sequence[Buyable]) -> list[Node]:
        """Jobs that have waited out their queue_timeout, and whose work another type could take."""
        timeouts = {each.type.name: each.type.queue_timeout for each in types if each.type.queue_timeout is not None}
        overdue = [
            node
            for node in (nodes.values() if timeouts else ())
            if node.queued and node.type_name in timeouts and self._timers.passed(node.since + timeouts[node.type_name])
        ]
        slow = {node.type_name for node in overdue}
        others = [e.type for e in types if e.available != 0 and e.type.max_workers != 0 and e.type.name not in slow]
        return [node for node in overdue if any(each.could_hold(hold.shape) for hold in node.holds for each in others)]

    def _allowances(self, nodes: Mapping[str, Node]) -> tuple[dict[str, tuple[int, str]], frozenset[str]]:
        """For each type that backs off, how many may be launched and why no more; and the types that share a trial."""
        failing, passed = self._by_type.failing(), self._timers.passed
        on_trial = {node.type_name for node in nodes.values() if node.state in ON_THE_WAY} if failing else set()
        own = {
            name: (
                int(passed(each.last_at + each.pause()) and name not in on_trial),
                f"{name} backs off: its last node {each.headline}",
            )
            for name, each in failing.items()
        }
        latest = max(failing.values(), key=lambda streak: streak.last_at, default=None)
        if latest is None or len(failing) < TYPES_THAT_MAKE_A_PATTERN or self._by_type.last_joined_at > latest.last_at:
            return own, frozenset()
        working = {node.type_name for node in nodes.values() if node.joined_at is not None}
        types = self._catalogue.current.types
        troubled = {types[name].provider for name in failing if name in types}
        suspects = frozenset(
            n for n, each in types.items() if n in failing or (n not in working and each.provider in troubled)
        )
        may_try = (
            passed(latest.last_at + latest.pause(len(failing) - TYPES_THAT_MAKE_A_PATTERN)) and not on_trial & suspects
        )
        reason = f"nodes of {len(failing)} types have failed, so launches back off: the last {latest.headline}"
        return own | {name: (min(int(may_try), own.get(name, (1, ""))[0]), reason) for name in suspects}, suspects


def _place(offering: Offering) -> str:
    return offering.subnet or offering.zone


def _scopes(provider: str, type_name: str, fingerprint: str, offering: Offering) -> dict[str, Hashable]:
    return {
        "all": ("all", provider),
        "market": ("market", provider, offering.market),
        "group": ("group", provider, offering.quota_group or type_name, offering.market),
        "type": ("type", type_name, fingerprint),  # so that an edit to the type is tried at once
        "subnet": ("subnet", offering.subnet),
        "offering": ("offering", type_name, offering.market, _place(offering)),
    }
