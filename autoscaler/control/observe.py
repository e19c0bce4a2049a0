"""Asks the config file, the provider and the engine, and freezes what is known into a snapshot. Writes no state."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType

from autoscaler.config.cluster import Config
from autoscaler.control.calls import Calls, Lane
from autoscaler.control.ports.engine import Engine
from autoscaler.control.ports.provider import Provider
from autoscaler.control.resolver import Resolver
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.state import ClusterState
from autoscaler.model.errors import BadInput

POLLS: tuple[Lane, ...] = ("resolve", "lease", "list", "notices", "observe")


class Observer:
    def __init__(
        self,
        read: Callable[[], Config],
        providers: Mapping[str, Provider],
        engine: Engine | None,
        calls: Calls,
        dry_run: bool,
    ) -> None:
        self._read, self._providers, self._engine, self._calls, self._dry_run = read, providers, engine, calls, dry_run
        self.resolver = Resolver(providers, calls)

    def read_config(self) -> tuple[Config | None, str]:
        """The config, or what is wrong with it."""
        try:
            config = self._read()
        except BadInput as error:
            return None, str(error)
        return (None, config.obstacles[0]) if config.obstacles else (config, "")

    def poll(self, state: ClusterState) -> None:
        now, wanted = state.timers.now, bool(state.fleet.nodes) or not state.yields_to_rival
        self.resolve(state)
        for name, provider in self._providers.items():
            lease = state.providers[name].lease
            if lease.is_kept:
                self._calls.start(
                    "lease", partial(lease.claim(wanted, state.settings.interval).make, provider), now, name
                )
            self._calls.start("list", provider.list, now, name)
            # A notice is delivered once, so a loop that does not act would take it from the one that does.
            if not (self._dry_run or lease.is_lacking):
                self._calls.start("notices", provider.notices, now, name)
        if self._engine:
            self._calls.start("observe", self._engine.observe, now)

    def resolve(self, state: ClusterState) -> None:
        if due := state.catalogue.due():
            may_refuse = state.catalogue.is_edit(due[0]) or not (state.fleet.nodes or state.catalogue.has_resolved)
            self._calls.start(
                "resolve", partial(self.resolver.resolve, due[1], may_refuse), state.timers.now, about=due
            )

    def list_instances(self, state: ClusterState) -> None:
        for name, provider in self._providers.items():
            self._calls.start("list", provider.list, state.timers.now, name)


def build_snapshot(state: ClusterState, calls: Calls) -> ClusterSnapshot:
    fleet, members = state.fleet, state.members
    return ClusterSnapshot(
        now=state.timers.now,
        settings=state.settings,
        catalogue=state.catalogue.current,
        offers=state.availability.offers,
        usage=state.usage.by_type,
        nodes=MappingProxyType(fleet.nodes.copy()),
        unsteady=MappingProxyType(fleet.unsteady.copy()),
        findings=MappingProxyType(fleet.findings.copy()),
        unanswered=tuple(each for token, each in fleet.orders.items() if ("launch", token) not in calls.open),
        open_orders=len(fleet.orders),
        hung_orders=calls.hung("launch"),
        providers={name: each.access() for name, each in state.providers.items()},
        has_engine=members.has_engine,
        can_uncordon=members.can_uncordon,
        observation=members.observation if members.is_fresh else None,
        observed_at=members.observed_at,
        members=MappingProxyType(members.by_id),
        blind_for=None if members.blind_since is None else members.blind_for,
        sighted_since=members.sighted_since,
        adopted_can_join=members.adopted_can_join,
        requests=tuple(state.live_requests.values()),
        paused=state.paused,
        manual_drains=state.overrides.drains,
        protected=state.overrides.protected,
        at_risk={key: node.advice for key, node in fleet.unsteady.items() if node.advice},
        lacks_lease=state.lacks_lease,
        yields_to_rival=state.yields_to_rival,
        must_make_way=any(each.ownership.must_make_way for each in state.providers.values()),
        types_key=state.catalogue.config.types_key,
    )
