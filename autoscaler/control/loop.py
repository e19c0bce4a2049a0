"""One tick: observe, snapshot, decide, commit, act."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.control.act import Executor
from autoscaler.control.calls import Calls, Lane
from autoscaler.control.costs import CostHistory
from autoscaler.control.decide import decide
from autoscaler.control.decide.planner_input import input_for_planner
from autoscaler.control.decision import Decision
from autoscaler.control.journal import log
from autoscaler.control.ledger import Ledger
from autoscaler.control.observe import POLLS, Observer, build_snapshot
from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.engine import Engine
from autoscaler.control.ports.provider import Provider, ShowProgress
from autoscaler.control.problems import problems_by_topic, report
from autoscaler.control.state import ClusterState
from autoscaler.control.state.refusals import MOST_REFUSALS
from autoscaler.control.view import View
from autoscaler.model.errors import BadInput, describe_error
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Plan, Snapshot

_START_PATIENCE = 30.0
_LONGEST_REPLANNING = 1.0  # after which the next tick, which polls nothing, goes on


class Loop:
    def __init__(
        self,
        read_config: Callable[[], Config],
        providers: Provider | Mapping[str, Provider],
        engine: Engine | None,
        ledger: Ledger,
        clock: Clock,
        calls: Calls | None = None,
        *,
        adopt: bool = False,
        dry_run: bool = False,
        planner: Callable[[Snapshot], Plan] = planning.plan,
    ) -> None:
        """`read_config` gives the same object while the config is unchanged, and may raise BadInput after the first."""
        config = read_config()
        self.providers = providers = providers if isinstance(providers, Mapping) else {config.provider_name: providers}
        self.engine, self.ledger, self.clock = engine, ledger, clock
        self.calls, self.dry_run, self._planner = calls or Calls(), dry_run, planner
        self.reports_savings = True  # a simulation has no use for savings that are not acted on
        self.reports = True  # nor for the problems and the cost history
        self._is_new, self._adopt = ledger.fact("owner") is None, adopt
        self.state = state = ClusterState(config, ledger, clock, providers, engine, adopt=adopt, dry_run=dry_run)
        self.requests, self.overrides = state.requests, state.overrides
        self.costs = CostHistory(ledger, state.journal)
        self.requests.on_change = self.calls.wake
        self._observer = Observer(read_config, providers, engine, self.calls, dry_run)
        self._executor = Executor(providers, engine, self.calls)
        self._observer.resolve(state)
        self._apply(_START_PATIENCE if state.fleet.nodes else 10 * _START_PATIENCE, "resolve")
        if state.catalogue.error and self._stops_at(state.catalogue.error):
            raise state.catalogue.error
        state.reconcile()
        cluster = build_snapshot(state, self.calls)
        nodes, cost = tuple(cluster.nodes.values()), state.fleet.hourly_cost
        decision = Decision(input_for_planner(cluster))
        self.view = View(clock.now(), state.catalogue.config, cluster, decision, nodes, cost, self.costs.spans)

    def tick(self, poll: bool = True) -> None:
        """Without `poll` it goes by what it last saw, and so answers a request at once."""
        started, state = time.perf_counter(), self.state
        state.begin(self.clock.now())
        self._apply()
        if poll:
            state.catalogue.take_edit(*self._observer.read_config())
            self._observer.poll(state)
            self._apply(min(2.0, state.settings.interval / 2), *POLLS)
            self.calls.sleep(0)
        memory = before = self.view.decision.memory
        # What finds no stock is planned again at once, so that a shortage costs one tick and not one for each zone.
        for _ in range(MOST_REFUSALS + 4):
            state.reconcile()
            cluster = build_snapshot(state, self.calls)
            decision = decide(cluster, memory, self._planner, self.reports_savings)
            state.remember(decision)
            if not self.dry_run:
                self._act(decision)
            if not state.orders.fell_short or self.clock.now() > cluster.now + _LONGEST_REPLANNING:
                break
            memory = decision.memory._replace(doubted=before.doubted, doubted_at=before.doubted_at)
        self._executor.forget(state)
        if self.reports:
            report(state, cluster, decision, self.calls, self.view.messages, self.dry_run)
            self.costs.record(cluster.now, state.fleet.nodes.values(), cluster.catalogue, self.view.stale_after)
        state.end()
        cost = round(state.fleet.hourly_cost, 6)
        self.view = View(
            *(self.clock.now(), state.catalogue.config, cluster, decision, tuple(state.fleet.nodes.values()), cost),
            costs=self.costs.spans,
            messages=state.journal.messages(),
            failures=state.availability.failures(),
            head=next(filter(None, (each.listed_head() for each in self.providers.values())), None),
            call_errors=dict(self.calls.errors),
            ticks=self.view.ticks + 1,
            tick_seconds=time.perf_counter() - started,
        )

    def _act(self, decision: Decision) -> None:
        state, executor = self.state, self._executor
        executor.launch(state, state.commit(decision, executor.prepare))
        executor.cordon_and_drain(state)
        self._apply(min(1.0, state.settings.interval / 4), "launch", "drain")
        state.save()
        executor.terminate(state)
        executor.report(state, decision)
        self._apply()

    def _apply(self, patience: float = 0.0, *lanes: Lane) -> None:
        self.state.apply(self.calls.collect(self.state.timers.now, patience, lanes))

    def tick_safely(self, poll: bool = True) -> None:
        """No error ends the loop."""
        try:
            self.tick(poll)
        except Exception as error:
            if "loop" not in self.view.messages:
                log.exception("a tick failed; please report this")
            self.state.journal.trouble("loop", f"ticks are failing: {describe_error(error)}")
            self.view = replace(self.view, messages=self.state.journal.messages())

    def why_not_to_start(self) -> str | None:
        """Lists once before the first tick. A loop with no nodes does not start beside another's."""
        self._observer.list_instances(self.state)
        self._apply(_START_PATIENCE, "list")
        self.state.reconcile()
        conflicts = (each.ownership.conflict for each in self.state.providers.values())
        return None if self.state.fleet.nodes else next(filter(None, conflicts), None)

    def before_launching(self, progress: ShowProgress) -> None:
        for name, provider in self.providers.items():
            try:
                provider.before_launching(progress)
            except Exception as error:
                if self._stops_at(error) and (len(self.providers) == 1 or isinstance(error, BadInput)):
                    raise
                self._observer.resolver.unprepared.add(name)
                self.state.catalogue.suspend(describe_error(error))

    def _stops_at(self, error: Exception) -> bool:
        """At the start, and only with nothing running: a fleet must not be left without a loop."""
        return not (self.state.fleet.nodes or self._adopt) and (self._is_new or isinstance(error, BadInput))

    def finish(self, patience: float) -> None:
        """Waits for the calls that cost or save money, and writes what is not yet in the ledger."""
        self.calls.sleep(0)
        self._apply(patience, "launch", "terminate", "lease")
        self.state.journal.record("stop", "", "the loop has stopped", logged=False)
        self.costs.save()
        self.state.end()

    def release_leases(self, patience: float) -> None:
        self._executor.release_leases(self.state)
        self.calls.collect(self.state.timers.now, patience, ("lease",))

    @property
    def next_due(self) -> float:
        """Until then a tick does nothing, unless the engine, the provider, the config or a request changes."""
        return min(self.state.timers.next_due, self.view.decision.next_due)

    def health_problems(self) -> list[str]:
        by_topic = problems_by_topic(self.view, self.clock.now())
        return [message for messages in by_topic.values() for message in messages]
