"""Asks the config file, the provider and the engine, and freezes what is known into a snapshot. Writes no state."""

import math
from collections.abc import Callable
from functools import partial
from types import MappingProxyType

from autoscaler.config.cluster import Config
from autoscaler.control.calls import Calls, Lane
from autoscaler.control.ports.engine import Engine
from autoscaler.control.ports.provider import Provider, Resolved
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.state import ClusterState
from autoscaler.model.errors import BadInput

POLLS: tuple[Lane, ...] = ("resolve", "lease", "list", "notices", "observe")


class Observer:
    def __init__(
        self, read: Callable[[], Config], provider: Provider, engine: Engine | None, calls: Calls, dry_run: bool
    ) -> None:
        self._read, self._provider, self._engine, self._calls, self._dry_run = read, provider, engine, calls, dry_run
        self.unprepared = False  # the provider's `before_launching` has failed, and is repeated after each `resolve`

    def read_config(self) -> tuple[Config | None, str]:
        """The config, or what is wrong with it."""
        try:
            config = self._read()
        except BadInput as error:
            return None, str(error)
        return (None, config.obstacles[0]) if config.obstacles else (config, "")

    def poll(self, state: ClusterState) -> None:
        now, lease = state.timers.now, state.lease
        self.resolve(state)
        if lease.is_kept:
            wanted = bool(state.fleet.nodes) or not state.ownership.yields
            self._calls.start("lease", partial(lease.claim(wanted, state.settings.interval).make, self._provider), now)
        self.list_instances(state)
        # A notice is delivered once, so a loop that does not act would take it from the one that does.
        if not (self._dry_run or lease.is_lacking):
            self._calls.start("notices", self._provider.notices, now)
        if self._engine:
            self._calls.start("observe", self._engine.observe, now)

    def resolve(self, state: ClusterState) -> None:
        if due := state.catalogue.due():
            self._calls.start("resolve", partial(self._resolve, due[1]), state.timers.now, about=due)

    def _resolve(self, config: Config) -> Resolved:
        resolved = self._provider.resolve(config)
        if self.unprepared:
            self._provider.before_launching(lambda *_: None)
            self.unprepared = False
        return resolved

    def list_instances(self, state: ClusterState) -> None:
        self._calls.start("list", self._provider.list, state.timers.now)


def build_snapshot(state: ClusterState, calls: Calls) -> ClusterSnapshot:
    fleet, listing, members = state.fleet, state.listing, state.members
    return ClusterSnapshot(
        now=state.timers.now,
        settings=state.settings,
        catalogue=state.catalogue.current,
        offers=state.availability.offers,
        usage=state.usage.current,
        nodes=MappingProxyType(fleet.nodes.copy()),
        findings=MappingProxyType(fleet.findings.copy()),
        unanswered=tuple(each for token, each in fleet.orders.items() if ("launch", token) not in calls.open),
        open_orders=len(fleet.orders),
        hung_orders=calls.hung("launch"),
        listed_at=listing.listed_at,
        listing_is_fresh=listing.is_fresh,
        listing_lag=listing.lag,
        has_engine=members.has_engine,
        can_uncordon=members.can_uncordon,
        observation=members.observation if members.is_fresh else None,
        observed_at=members.observed_at,
        members=MappingProxyType(members.by_id),
        blind_since=members.blind_since,
        sighted_since=members.sighted_since,
        adopted_can_join=members.adopted_can_join,
        requests=tuple(state.live_requests.values()),
        paused=state.paused,
        manual_drains=state.overrides.drains,
        protected=state.overrides.protected,
        at_risk={key: node.advice for key, node in fleet.nodes.items() if node.advice},
        lacks_lease=state.lease.is_lacking,
        leased_since=state.lease.held_since if state.lease.is_held else -math.inf,
        yields_to_rival=state.ownership.yields,
        must_make_way=state.ownership.must_make_way,
    )
