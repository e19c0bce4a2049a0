"""What can be bought now, and where: going by the provider's refusals, by nodes that have failed, and by losses."""

from collections.abc import Mapping
from dataclasses import replace

from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.engine import Member
from autoscaler.control.records import Node
from autoscaler.control.snapshot import Choice, Offers
from autoscaler.control.state.backoff import Streaks
from autoscaler.control.state.catalogue import CatalogueState
from autoscaler.control.state.losses import Losses
from autoscaler.control.state.refusals import AFTER_NO_STOCK, Refusals, place_of
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.lifecycle import ON_THE_WAY
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import Buyable

_AFTER_QUEUE = 180.0
_WHERE_NODES_FAIL = 1.1  # so that spot does not spread there
# With this many types failing the cause is likely shared, and the rest of a wide catalogue would fail in turn.
TYPES_THAT_MAKE_A_PATTERN = 3


class Availability:
    def __init__(self, catalogue: CatalogueState, ledger: Ledger, journal: Journal, timers: Timers) -> None:
        self._catalogue, self._journal, self._timers = catalogue, journal, timers
        self.refusals, self.losses = Refusals(catalogue, timers), Losses(ledger, journal, timers)
        self._by_type = Streaks("failures", ledger, journal, timers)
        self._by_place = Streaks("places", ledger, journal, timers)  # a subnet, or else a zone
        self._slow: dict[str, tuple[str, float]] = {}  # by type: why it is passed over, and until when
        self.offers = Offers((), {})
        self._unhindered_for: object = None

    def refresh(self, nodes: Mapping[str, Node], members: Mapping[str, Member], out_of_reach: frozenset[str]) -> None:
        catalogue = self._catalogue.current
        # An edit to a type gives it a clean slate.
        self._by_type.expire(
            lambda name, streak: (
                catalogue.is_removed(name)
                or ((known := catalogue.resolved(name)) is not None and known.fingerprint != streak.fingerprint)
            )
        )
        self._by_place.expire(lambda *_: False)
        is_hindered = any((self.refusals.expire(), self._by_type.all, self._by_place.all, out_of_reach))
        is_revised = self.losses.revise(nodes.values(), members)
        if not (is_hindered or is_revised) and self._unhindered_for is catalogue:
            return
        allowances, shared = self._allowances(nodes)
        choices = {name: self._choose(each, out_of_reach) for name, each in catalogue.types.items()}
        by_name = {
            n: self._buyable(each, choices[n], allowances.get(n, (None, ""))) for n, each in catalogue.types.items()
        }
        passed_over = self._pass_over_slow_queues(nodes, by_name)
        if out_of_reach:
            passed_over += [
                node.id for node in nodes.values() if node.state in ON_THE_WAY and node.provider in out_of_reach
            ]
        # The planner indexes the types anew whenever it is given another tuple.
        types = tuple(by_name.values())
        self.offers = Offers(
            self.offers.types if types == self.offers.types else types, choices, shared, frozenset(passed_over)
        )
        has_queues = any(each.queue_timeout is not None for each in catalogue.types.values())
        self._unhindered_for = None if is_hindered or has_queues else catalogue

    def failures(self) -> dict[str, str]:
        """By type: how its last node failed, until another has joined."""
        return {name: streak.cause for name, streak in self._by_type.failing().items()}

    def reclaimed(self, node: Node, member: Member | None) -> None:
        """Where one instance was taken back, its replacement would be next."""
        self.refusals.avoid(node, AFTER_NO_STOCK, "a spot node there was just interrupted")
        if node.offering.market is Market.SPOT and (node_type := self._catalogue.current.resolved(node.type_name)):
            self.losses.lost(node, member, node_type)

    def joined(self, node: Node) -> None:
        self._by_type.joined(node.type_name, node.fingerprint)
        self._by_place.joined(place_of(node.offering), "")
        self._by_place.clear(place_of(node.offering), "", node)

    def served_well(self, node: Node) -> None:
        self._by_type.clear(node.type_name, node.fingerprint, node)

    def failed(self, node: Node, cause: str) -> None:
        if self._catalogue.current.type_of(node) is None:
            return
        if node.joined_at is None and place_of(node.offering):
            self._by_place.failed(place_of(node.offering), "", node, "")
        cause += f"\n(`autoscaler logs {node.id}` shows its log)"
        if streak := self._by_type.failed(node.type_name, node.fingerprint, node, cause):
            pause = format_duration(streak.pause())
            message = f"back off {node.type_name} for {pause}, then try one node: {node.id} {streak.headline}"
            self._journal.record("backoff", node.type_name, message, warning=True)

    def _choose(self, node_type: InstanceType, out_of_reach: frozenset[str]) -> Choice:
        name = node_type.name
        if cause := self._catalogue.current.unusable.get(name):
            return Choice(why_not=f"{name} cannot be launched: {cause}")
        if node_type.provider in out_of_reach:
            return Choice(why_not=f"{name} cannot be launched: {node_type.provider} does not answer")
        return self.refusals.choose(
            node_type, lambda each: (self._failures_in(each), each.price * self.losses.surcharge(name, each))
        )

    def _buyable(self, node_type: InstanceType, choice: Choice, allowance: tuple[int | None, str]) -> Buyable:
        if not choice.offerings:
            return Buyable(node_type, node_type.price, 0, choice.why_not)
        fewest, surcharges = min(map(self._failures_in, node_type.offerings)), {}
        for each in choice.offerings:
            factor = _WHERE_NODES_FAIL if self._failures_in(each) > fewest else 1.0
            if (factor := factor * self.losses.surcharge(node_type.name, each)) != 1.0:
                surcharges[each] = factor
        return Buyable(node_type, choice.offerings[0].price, *allowance, choice.offerings, surcharges)

    def _failures_in(self, offering: Offering) -> int:
        streak = self._by_place.all.get(place_of(offering))
        return streak.failures if streak else 0

    def _pass_over_slow_queues(self, nodes: Mapping[str, Node], offers: dict[str, Buyable]) -> list[str]:
        """The jobs that have been queued for their queue_timeout, if another type could take their work.

        Their types are made unavailable in `offers`.
        """
        timers, interval = self._timers, self._catalogue.config.settings.interval
        timeouts = {
            name: each.type.queue_timeout for name, each in offers.items() if each.type.queue_timeout is not None
        }
        queued = (node for node in (nodes.values() if timeouts else ()) if node.queued and node.type_name in timeouts)
        overdue = [node for node in queued if timers.passed(node.since + timeouts[node.type_name])]
        slow = {node.type_name for node in overdue}
        others = [
            e.type for name, e in offers.items() if 0 not in (e.available, e.type.max_workers) and name not in slow
        ]
        jobs = [node for node in overdue if any(each.could_hold(hold.shape) for hold in node.holds for each in others)]
        for node in jobs:
            # That outlasts the job, which may be cancelled to make room for the other type.
            until = timers.now + min(_AFTER_QUEUE, 3 * interval + timeouts[node.type_name])
            self._slow[node.type_name] = f"{node} has been queued for its whole queue_timeout", until
        self._slow = {name: each for name, each in self._slow.items() if name in offers and not timers.passed(each[1])}
        for name, (why, _) in self._slow.items():
            offers[name] = replace(offers[name], available=0, why_not=why)
        return [node.id for node in jobs]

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
