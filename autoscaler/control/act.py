"""Makes the calls that the committed state asks for. Decides nothing, and writes no state."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from autoscaler.control.calls import Calls
from autoscaler.control.decision import Decision, NewOrder
from autoscaler.control.ports.engine import Engine, Report
from autoscaler.control.ports.provider import Instance, NoStock, Order, Provider
from autoscaler.control.records import EVICTING, Node, Reason, is_cordoning
from autoscaler.control.state import ClusterState
from autoscaler.control.state.lease import check_lease
from autoscaler.model.lifecycle import State

_MOST_ENGINE_CALLS = 200  # of one lane at once


class Executor:
    def __init__(self, providers: Mapping[str, Provider], engine: Engine | None, calls: Calls) -> None:
        self._providers, self._engine, self._calls = providers, engine, calls

    def prepare(self, new: NewOrder) -> Mapping[str, Any]:
        node_type = replace(new.node_type, bought_as=new.offering)
        script = self._engine.join_script(node_type) if self._engine else ""
        return self._providers[new.provider].prepare(node_type, new.offering, script)

    def launch(self, state: ClusterState, orders: Iterable[Order]) -> None:
        for order in orders:
            name = state.fleet.orders[order.token].provider
            call = self._under_lease(state, name, partial(self._launch, self._providers[name], order))
            self._calls.start("launch", call, state.timers.now, order.token)

    def _launch(self, provider: Provider, order: Order) -> Sequence[Instance]:
        """Where stock is short, the loop is woken to buy elsewhere."""
        try:
            instances = provider.launch(order)
        except NoStock:
            self._calls.wake()
            raise
        if len(instances) < order.count:
            self._calls.wake()
        return instances

    def cordon_and_drain(self, state: ClusterState) -> None:
        """Brings each node's cordon in line with its record, on every tick."""
        engine, members, now = self._engine, state.members.by_id, state.timers.now
        if engine is None or not state.members.is_fresh or state.lacks_lease:
            return
        left = {
            lane: _MOST_ENGINE_CALLS - sum(each == lane for each, _ in self._calls.open) for lane in ("drain", "cordon")
        }
        for node in state.fleet.unsteady.values():
            wanted = node.leaving is not None and is_cordoning(node.leaving.reason, engine.can_uncordon)
            if node.state is State.DRAINING and ("drain", node.id) not in self._calls.open and left["drain"] > 0:
                left["drain"] -= 1
                ask = engine.evict if _is_evicted(node) else engine.drain
                self._calls.start("drain", partial(ask, node.id), now, node.id)
            elif (
                node.state is State.READY and node.cordoned is not wanted and node.id in members and left["cordon"] > 0
            ):
                left["cordon"] -= 1
                tell = partial(engine.cordon if wanted else engine.uncordon, node.id)
                if wanted and node.ends_at is not None:
                    tell = partial(engine.evacuate, node.id, node.ends_at)
                self._calls.start("cordon", tell, now, node.id, (wanted, node.ends_at))

    def terminate(self, state: ClusterState) -> None:
        """Asks until the listing shows the instance gone: a call that returns is no proof."""
        due = [node for node in state.fleet.in_state(State.TERMINATING) if state.timers.now >= node.retry_at]
        for name, provider in self._providers.items() if not state.lacks_lease else ():
            if (ids := [node.id for node in due if node.provider == name]) and not state.providers[
                name
            ].lease.is_lacking:
                call = self._under_lease(state, name, partial(provider.terminate, ids))
                self._calls.start("terminate", call, state.timers.now, name, ids)

    def report(self, state: ClusterState, decision: Decision) -> None:
        engine, snapshot = self._engine, decision.snapshot
        if engine and type(engine).report is not Engine.report and state.members.is_fresh and not state.lacks_lease:
            failures = {offer.type.name: offer.why_not for offer in snapshot.types if offer.why_not}
            report = Report(snapshot, decision.plan, failures)
            self._calls.start("report", partial(engine.report, report), state.timers.now)

    def forget(self, state: ClusterState) -> None:
        if self._engine:
            for node_id in (node_id for each in state.providers.values() for node_id in each.listing.just_gone):
                self._engine.forget(node_id)

    def release_leases(self, state: ClusterState) -> None:
        for name, provider in self._providers.items():
            if (lease := state.providers[name].lease).is_held:
                self._calls.start("lease", partial(lease.claim(False, 0).make, provider), state.timers.now, name)

    def _under_lease(self, state: ClusterState, name: str, call: Callable[[], Any]) -> Callable[[], Any]:
        lease = state.providers[name].lease

        def checked() -> Any:
            check_lease(self._providers[name], lease.holder)
            return call()

        return checked if lease.is_held else call


def _is_evicted(node: Node) -> bool:
    was_busy = node.idle_since is None
    return node.leaves_for(*EVICTING) or (was_busy and node.drain is not None and node.drain.reason is Reason.MAKE_ROOM)
