"""Remembers the provider's recent refusals, so that those offerings are not tried again at once."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from autoscaler.control.ports.provider import Misconfigured, NoStock, Order, QuotaExceeded, Rejected, TooLarge
from autoscaler.control.records import Node
from autoscaler.control.snapshot import Choice
from autoscaler.control.state.catalogue import CatalogueState
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.values import format_duration

AFTER_NO_STOCK, AFTER_QUOTA, AFTER_MISCONFIGURED = 180.0, 300.0, 120.0
SPOT_RETRY = 15.0
MOST_REFUSALS, _SEARCH_FOR_SPOT = 12, 2.5  # in a row, or for so many seconds: then spot comes last
_SHORTAGE = 30.0


class _Block(NamedTuple):
    until: float
    reason: str
    remedy: type[Rejected]


class _SpotWait(NamedTuple):
    until: float
    last_refusal: float
    refused: frozenset[Offering]


class Refusals:
    def __init__(self, catalogue: CatalogueState, timers: Timers) -> None:
        self._catalogue, self._timers = catalogue, timers
        self._blocks: dict[Hashable, _Block] = {}  # by scope
        self._order_sizes: dict[Hashable, tuple[int, float]] = {}  # by quota group, with until when
        self._spot_waits: dict[str, _SpotWait] = {}
        self._spot_refused_at: list[float] = []  # since it was last had
        self._shortage_until = -math.inf

    def expire(self) -> bool:
        """True while any refusal still counts."""
        passed = self._timers.passed
        self._blocks = {scope: block for scope, block in self._blocks.items() if not passed(block.until)}
        self._order_sizes = {group: size for group, size in self._order_sizes.items() if not passed(size[1])}
        is_waiting = any(not passed(wait.until) for wait in self._spot_waits.values())
        return bool(self._blocks or self._order_sizes or is_waiting or not passed(self._shortage_until))

    def misconfigured(self) -> list[str]:
        return [block.reason for block in self._blocks.values() if block.remedy is Misconfigured]

    def delivered(self, order: Order) -> None:
        if order.offering.market is Market.SPOT:
            self._spot_waits.pop(order.type_name, None)
            self._spot_refused_at, self._shortage_until = [], -math.inf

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
            self._spot_refused_at = [*(at for at in self._spot_refused_at if at > now - _SHORTAGE), now]
            if len(self._spot_refused_at) >= MOST_REFUSALS or now - self._spot_refused_at[0] >= _SEARCH_FOR_SPOT:
                self._spot_refused_at, self._shortage_until = [], now + _SHORTAGE

    def avoid(self, node: Node, seconds: float, why: str) -> None:
        scope = self._scopes_of(node.type_name, "", node.offering)["offering"]
        self._block(scope, seconds, f"no stock of {node.type_name} ({node.offering}): {why}", remedy=NoStock)

    def _scopes_of(self, type_name: str, fingerprint: str, offering: Offering) -> dict[str, Hashable]:
        known = self._catalogue.current.types.get(type_name)
        return _scopes(known.provider if known else "", type_name, fingerprint, offering)

    def _block(self, scope: Hashable, seconds: float, reason: str, remedy: type[Rejected] = Rejected) -> str:
        self._blocks[scope] = _Block(self._timers.now + seconds, reason, remedy)
        return f"{reason}; it is not tried for up to {format_duration(seconds)}"

    def choose(self, node_type: InstanceType, rank: Callable[[Offering], tuple[int, float]]) -> Choice:
        """`rank` gives how often nodes have failed there, and the cost."""
        name, why_not = node_type.name, ""
        wait = self._spot_waits.get(name)
        wait = wait if wait and not self._timers.passed(wait.until) else None
        offerings = sorted(node_type.offerings, key=rank)
        if not (wait or self._timers.passed(self._shortage_until)):
            offerings.sort(key=lambda each: (rank(each)[0], each.market is Market.SPOT))
        usable, awaited, sizes = list[Offering](), list[Offering](), dict[Offering, int]()
        for offering in offerings:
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


def place_of(offering: Offering) -> str:
    return offering.subnet or offering.zone


def _scopes(provider: str, type_name: str, fingerprint: str, offering: Offering) -> dict[str, Hashable]:
    return {
        "all": ("all", provider),
        "market": ("market", provider, offering.market),
        "group": ("group", provider, offering.quota_group or type_name, offering.market),
        "type": ("type", type_name, fingerprint),  # so that an edit to the type is tried at once
        "subnet": ("subnet", offering.subnet),
        "offering": ("offering", type_name, offering.market, place_of(offering)),
    }
