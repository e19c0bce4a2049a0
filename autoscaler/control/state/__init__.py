"""The loop's only mutable data. It changes through `ClusterState`'s methods alone, on the loop's thread.

Requests and overrides are its inputs: the API's threads write those, each under its own lock.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.config.schema import ConfigFile
from autoscaler.control.calls import Result
from autoscaler.control.decision import Decision, NewOrder, RequestState
from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger, LedgerError
from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.engine import Engine
from autoscaler.control.ports.provider import Order, Provider
from autoscaler.control.records import StoredRequest
from autoscaler.control.state.availability import Availability
from autoscaler.control.state.catalogue import CatalogueState
from autoscaler.control.state.fleet import Fleet
from autoscaler.control.state.lease import LeaseState, Runs
from autoscaler.control.state.listing import Listing
from autoscaler.control.state.members import Members
from autoscaler.control.state.orders import Orders
from autoscaler.control.state.overrides import Overrides
from autoscaler.control.state.ownership import Ownership
from autoscaler.control.state.prices import Prices
from autoscaler.control.state.providers import ProviderState
from autoscaler.control.state.removals import Removals
from autoscaler.control.state.requests import Requests
from autoscaler.control.state.usage import UsageHistory
from autoscaler.control.timers import Timers
from autoscaler.model.demand import describe_bundles
from autoscaler.model.values import format_duration

_OUTAGE = 60.0


class ClusterState:
    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        clock: Clock,
        providers: Mapping[str, Provider],
        engine: Engine | None,
        *,
        adopt: bool,
        dry_run: bool,
    ) -> None:
        self.timers, self.journal = timers, journal = Timers(clock.now()), Journal(ledger, clock)
        self.requests, self.overrides = Requests(ledger, clock), Overrides(ledger)
        self.fleet = fleet = Fleet(list(providers), ledger, journal, timers)
        self.catalogue = catalogue = CatalogueState(config, ledger, journal, timers)
        self.availability = availability = Availability(catalogue, ledger, journal, timers)
        self.usage, runs, owner = UsageHistory(ledger, journal, timers.now), Runs(ledger), ledger.owner()
        self.owners = {owner, *(ledger.fact("adopted_owners") or ())}
        self.members = Members(engine, fleet, catalogue, availability, self.usage, journal, timers)
        self.providers: dict[str, ProviderState] = {}
        for name, provider in providers.items():
            own = journal.about(name) if len(providers) > 1 else journal
            is_kept = type(provider).read_lease is not Provider.read_lease and not dry_run
            ownership = Ownership(config.settings.cluster_name, owner, self.owners, own, adopt or dry_run)
            listing = Listing(name, provider.listing_lag, fleet, catalogue, availability, ownership, own, timers)
            self.providers[name] = ProviderState(
                LeaseState(name, runs, ledger, own, timers, is_kept, adopt), ownership, listing
            )
        self._requests_at_start = list(self.requests.all().values())
        self.orders = Orders(owner, fleet, availability.refusals, journal, timers)
        self.removals = Removals(fleet, catalogue, availability, self.members, journal, timers)
        self._prices = Prices(fleet)
        self.live_requests: dict[str, StoredRequest] = {}
        self.paused = False
        self._ledger_error: str | None = None
        self._handlers: dict[str, Callable[[Result], None]] = {
            "resolve": catalogue.resolved,
            "lease": lambda result: self.providers[result.key].lease.answered(result),
            "list": lambda result: self.providers[result.key].listing.listed(result),
            "notices": lambda result: self.providers[result.key].listing.noticed(result),
            "observe": self.members.observed,
            "launch": self.orders.answered,
            "cordon": self.removals.cordoned,
            "drain": self.removals.drained,
            "terminate": self.removals.terminated,
            "report": lambda result: journal.trouble("report", result.trouble("reporting to the engine failed")),
        }

    @property
    def settings(self) -> ConfigFile:
        return self.catalogue.config.settings

    @property
    def is_revoked(self) -> bool:
        return any(each.lease.is_revoked for each in self.providers.values())

    @property
    def lacks_lease(self) -> bool:
        """A lease that cannot be read holds back its own provider. One that is another loop's holds back all."""
        leases = [each.lease for each in self.providers.values()]
        is_refused = any(each.is_lacking and each.has_answered and each.failing_since is None for each in leases)
        return is_refused or all(each.is_lacking for each in leases)

    @property
    def yields_to_rival(self) -> bool:
        return any(each.ownership.yields for each in self.providers.values())

    def begin(self, now: float) -> None:
        self.timers.start(now)
        for each in self.providers.values():
            each.listing.just_gone.clear()
        self._ledger_error = None

    def apply(self, results: Iterable[Result]) -> None:
        for result in results:
            try:
                self._handlers[result.lane](result)
            except Exception as error:
                # An answer that makes no sense is a failed call, and must not cost the others theirs.
                self._handlers[result.lane](result._replace(value=None, error=error))

    def reconcile(self) -> None:
        """Brings the nodes in line with the latest listing and observation, and reads the requests and overrides."""
        for each in self.providers.values():
            each.listing.reconcile(self.members.by_id if self.members.is_fresh else {})
        self.members.reconcile()
        self._prices.update(self.catalogue.current)
        self.availability.refresh(self.fleet.nodes, self.members.by_id, self._out_of_reach())
        self._heed_down()
        self._read_requests()
        if self.paused != self.overrides.paused:
            self.paused = not self.paused
            message = "paused: nothing is launched or drained until `autoscaler resume`" if self.paused else "resumed"
            self.journal.record("pause", "", message, warning=self.paused)

    def remember(self, decision: Decision) -> None:
        """The part of a decision that needs no call, which a dry run keeps too."""
        for node_id, holds in decision.holds.items():
            node = self.fleet.nodes[node_id]
            # The idle timeout runs from when a request lets go: with no engine, work may have run till then.
            idle_since = self.timers.now if node.requested and node.idle_since is not None else node.idle_since
            self.fleet.put(node._replace(holds=holds, idle_since=idle_since))
        for node in [each for each in self.fleet.unsteady.values() if each.queued]:
            is_needed = node.id in decision.plan.placed or node.id in decision.awaited
            if is_needed is (node.idle_since is not None):
                self.fleet.note(node._replace(idle_since=None if is_needed else self.timers.now))
            self.timers.look_again()
        with self._writing():
            for name, stored in self.requests.all().items():
                progress = decision.progress.get(name)
                if name not in self.live_requests:
                    self.requests.release_if_lapsed(stored)
                elif stored.keeps and progress and progress[:2] == (stored.revision, RequestState.MET):
                    self.requests.finish_resize(stored)
            if gone := frozenset(each for each in self.overrides.drains if each not in self.fleet.nodes):
                self.overrides.change_drains(remove=gone)
            if gone := frozenset(each for each in self.overrides.protected if each not in self.fleet.nodes):
                self.overrides.change_protected(remove=gone)

    def commit(self, decision: Decision, prepare: Callable[[NewOrder], Mapping[str, Any]]) -> list[Order]:
        """Returns the orders to send, each of which is in the ledger by then."""
        self.removals.commit(decision, hands_over=not self.lacks_lease)
        orders = self.orders.settle(decision)
        with self._writing():
            orders += self.orders.open(decision.orders, prepare)
        return orders

    def save(self) -> None:
        with self._writing():
            self.journal.save()

    def end(self) -> None:
        self.journal.trouble("loop", None, resolved="ticks succeed again")
        self.save()
        self.journal.trouble("ledger", self._ledger_error, resolved="the ledger can be written again")

    def _out_of_reach(self) -> frozenset[str]:
        """Of several providers, those that have failed for so long that their work is bought for elsewhere."""
        since = {name: each.failing_since() for name, each in self.providers.items() if len(self.providers) > 1}
        patience = min(_OUTAGE, 12 * self.settings.interval)
        return frozenset(name for name, at in since.items() if at is not None and self.timers.passed(at + patience))

    def _heed_down(self) -> None:
        """Also where it ran while this loop did not, or a restart by a service would buy the fleet again."""
        for each in self.providers.values():
            since, listed_at = each.lease.missing_since, each.listing.listed_at
            if since is not None and listed_at and listed_at[-1] >= since:
                each.lease.explain_absence(any(one.listing.shows_old_nodes() for one in self.providers.values()))
        if not self.requests.all() and not self._requests_at_start:
            return
        with self._writing():
            for name in self.requests.all() if self.is_revoked else ():
                self.requests.release(name)
            if self._requests_at_start and any(each.lease.was_revoked for each in self.providers.values()):
                for stored in self._requests_at_start:
                    self.requests.release(stored.request.name, stored.revision)
                self._requests_at_start = []
                self.journal.record(
                    "stop",
                    "",
                    "`autoscaler down` has run since the last start, so the requests are cleared",
                    warning=True,
                )

    def _read_requests(self) -> None:
        before, self.live_requests = self.live_requests, {}
        for name, stored in self.requests.all().items():
            expires_at = self.requests.expires_at(stored)
            if expires_at is None or not self.timers.passed(expires_at):
                self.live_requests[name] = stored
                if name not in before or before[name].request != stored.request:
                    message = f"request {name} asks for {describe_bundles(stored.request.bundles)}"
                    self.journal.record("request", name, message)
        for name in (name for name in before if name not in self.live_requests):
            expired = f"expired: not renewed within {format_duration(before[name].ttl or 0)}"
            self.journal.record(
                "request", name, f"request {name} {expired if self.requests.find(name) else 'was cleared'}"
            )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A ledger that cannot be written stops launches and nothing else: terminating only saves money."""
        try:
            yield
        except LedgerError as error:
            self._ledger_error = f"{error}; nothing is launched until it can be"
            self.timers.look_again()
