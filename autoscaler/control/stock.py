"""Which offerings can be bought now, going by the provider's refusals."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from autoscaler.control.ports.provider import Misconfigured, NoStock, Order, QuotaExceeded, Rejected, TooLarge
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.values import format_duration

STOCK_REST = 180.0
QUOTA_REST = 300.0
MISCONFIGURED_REST = 120.0
SPOT_RETRY = 15.0
LARGEST_ORDER = 500


@dataclass(frozen=True, slots=True)
class Choice:
    offering: Offering | None  # the cheapest to be had
    awaited: bool = False  # it is spot that is worth waiting for: plan with it, but do not launch yet
    why_not: str = ""  # of the cheapest one that rests


@dataclass(frozen=True, slots=True)
class _Rest:
    until: float
    reason: str
    for_stock: bool = False


@dataclass(slots=True)
class _SpotWait:
    until: float
    last_refusal: float
    refused: set[Offering] = field(default_factory=set)


class Stock:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._rests: dict[Hashable, _Rest] = {}
        self._order_caps: dict[Hashable, tuple[int, float]] = {}
        self._spot_waits: dict[str, _SpotWait] = {}

    @property
    def all_available(self) -> bool:
        return not self._rests

    def expire(self) -> None:
        passed = self._timers.passed
        self._rests = {scope: rest for scope, rest in self._rests.items() if not passed(rest.until)}
        self._order_caps = {group: cap for group, cap in self._order_caps.items() if not passed(cap[1])}

    def choose(self, kind: InstanceType) -> Choice:
        why_not, awaited = "", None
        waiting = self._is_waiting_for_spot(kind.name)
        for offering in kind.offerings:
            if awaited and offering.market is not Market.SPOT:
                break
            scopes = _scopes(kind.name, kind.fingerprint, offering).values()
            rests = [self._rests[scope] for scope in scopes if scope in self._rests]
            if not rests:
                return Choice(offering, why_not=why_not)
            if waiting and offering.market is Market.SPOT and all(rest.for_stock for rest in rests):
                if self._timers.passed(self._spot_waits[kind.name].last_refusal + SPOT_RETRY):
                    del self._rests[_scopes(kind.name, kind.fingerprint, offering)["offering"]]
                    return Choice(offering)
                awaited = awaited or offering
            why_not = why_not or rests[0].reason
        return Choice(awaited, awaited is not None, why_not or f"{kind.name} is offered in none of its zones")

    def is_retry(self, type_name: str, offering: Offering) -> bool:
        """Whether this offering has refused before, in a wait for spot that still goes on."""
        wait = self._spot_waits.get(type_name)
        return wait is not None and offering in wait.refused and self._timers.now < wait.until

    def largest_order(self, kind: InstanceType, offering: Offering) -> int | None:
        """Set while orders are being halved to find what a quota still admits."""
        cap = self._order_caps.get(_scopes(kind.name, kind.fingerprint, offering)["group"])
        return cap[0] if cap else None

    def delivered(self, order: Order) -> None:
        if order.offering.market is Market.SPOT:
            self._spot_waits.pop(order.type_name, None)

    def refused(self, order: Order, error: Rejected, spot_wait: float) -> str:
        """Takes the remedy that the error calls for, and says what it is."""
        now, scopes = self._timers.now, _scopes(order.type_name, order.fingerprint, order.offering)
        what = f"{order.type_name} ({order.offering})"
        is_group_quota = isinstance(error, QuotaExceeded) and error.scope == "group"
        if order.count > 1 and (is_group_quota or isinstance(error, TooLarge)):
            self._order_caps[scopes["group"]] = order.count // 2, now + QUOTA_REST
            return f"{'over quota' if is_group_quota else 'too many'} ({error}); asking for {order.count // 2} at once"
        if isinstance(error, QuotaExceeded):
            held = f"{order.offering.quota_group or what}" if is_group_quota else "every launch"
            return self._rest(scopes[error.scope], QUOTA_REST, f"quota holds back {held}: {error}")
        if isinstance(error, NoStock) and error.scope == "subnet":
            return self._rest(scopes["subnet"], STOCK_REST, f"no room in {order.offering.subnet}: {error}")
        if isinstance(error, NoStock):
            if order.offering.market is Market.SPOT:
                self._note_spot_refusal(order, spot_wait)
            return self._rest(scopes["offering"], STOCK_REST, f"no stock of {what}: {error}", for_stock=True)
        scope = error.scope if isinstance(error, Misconfigured) else "type"
        return self._rest(scopes[scope], MISCONFIGURED_REST, f"the provider refuses {what}: {error}")

    def reclaimed(self, type_name: str, offering: Offering) -> None:
        """Where one instance was taken back, its replacement would be next."""
        scope = _scopes(type_name, "", offering)["offering"]
        self._rest(scope, STOCK_REST, f"no stock of {type_name} ({offering}): one was just taken back", for_stock=True)

    def _rest(self, scope: Hashable, seconds: float, reason: str, for_stock: bool = False) -> str:
        self._rests[scope] = _Rest(self._timers.now + seconds, reason, for_stock)
        return f"{reason}; it rests for up to {format_duration(seconds)}"

    def _note_spot_refusal(self, order: Order, spot_wait: float) -> None:
        now, wait = self._timers.now, self._spot_waits.get(order.type_name)
        # Refusals that follow each other's rests are one shortage, which is waited for only once.
        if wait is None or now - wait.last_refusal > spot_wait + 2 * STOCK_REST:
            wait = self._spot_waits[order.type_name] = _SpotWait(now + spot_wait, now)
        wait.last_refusal = now
        wait.refused.add(order.offering)

    def _is_waiting_for_spot(self, type_name: str) -> bool:
        wait = self._spot_waits.get(type_name)
        return wait is not None and not self._timers.passed(wait.until)


def _scopes(type_name: str, fingerprint: str, offering: Offering) -> dict[str, Hashable]:
    return {
        "all": "all",
        "market": ("market", offering.market),
        "group": ("group", offering.quota_group or type_name, offering.market),
        "type": ("type", type_name, fingerprint),  # so that an edit to the type is tried at once
        "subnet": ("subnet", offering.subnet),
        "offering": ("offering", type_name, offering.market, offering.subnet or offering.zone),
    }
