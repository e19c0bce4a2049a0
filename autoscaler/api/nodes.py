"""How full each node is, and why it is still up."""

from typing import Any

from autoscaler.api.catalogue import price_source
from autoscaler.control.loop import Loop
from autoscaler.control.records import NodeRecord
from autoscaler.control.view import View
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import PriceSource
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import NodeView

_NOTHING = Resources()


class NodeReport:
    """The nodes of one tick's view."""

    def __init__(self, loop: Loop, view: View) -> None:
        self._loop, self._view = loop, view
        self.nodes = [node for node in view.nodes if node.state is not State.GONE]
        self._seen = {node.id: node for node in view.snapshot.nodes}
        self._types = {offer.type.name: offer.type for offer in view.snapshot.types}
        self._ending = {ending.node_id: ending.reason for ending in view.plan.terminate}
        self._resizes = {key: name for name, lease in loop.leases.all().items() for key in lease.keeps}
        self._has_engine = loop.context.engine is not None

    def plain(self, node: NodeRecord) -> dict[str, Any]:
        total, used = self.sizes(node)
        return {
            "id": node.id,
            "type": node.type_name,
            "state": node.state,
            "price": node.offering.price,
            "price_is_estimate": self.is_estimate(node),
            "market": node.offering.market,
            "zone": node.offering.zone,
            "age_s": round(self.age(node)),
            "resources": total.plain(),
            "used": used.plain(),
            "fullness": round(fullness(total, used), 3),
            "leaving": node.exit is not None or node.id in self._loop.steering.drains,
            "reason": node.reason,
            "why_up": self.why_up(node),
        }

    def age(self, node: NodeRecord) -> float:
        return max(0.0, self._view.at - node.created_at)

    def is_estimate(self, node: NodeRecord) -> bool:
        kind = self._types.get(node.type_name)
        return kind is not None and price_source(kind, node.offering) is PriceSource.ESTIMATE

    def sizes(self, node: NodeRecord) -> tuple[Resources, Resources]:
        """What it has, and what is in use. With no engine to say so, what requests hold counts as in use."""
        member, seen, kind = node.member, self._seen.get(node.id), self._types.get(node.type_name)
        total = seen.total if seen else kind.resources if kind else _NOTHING
        if not self._has_engine:
            holds = self._view.plan.placed.get(node.id, ())
            return total, Resources.total(hold.shape.resources.times(hold.count) for hold in holds)
        is_working = member and node.state is not State.TERMINATING
        return total, member.total.minus(member.free) if member and is_working else _NOTHING

    def why_up(self, node: NodeRecord) -> str:
        state, seen = node.state, self._seen.get(node.id)
        if state is State.REQUESTED:
            return "the provider has not named its instance yet"
        if state is State.TERMINATING:
            return "it is being terminated, and counts until the provider no longer lists it"
        if state is State.DRAINING:
            return "it is draining: it is terminated once the engine confirms that nothing is lost"
        if state is State.BOOTING:
            return self._why_booting(node)
        if seen is None or not self._view.ticks:
            return "the loop has not looked at it yet"
        if "engine" in self._view.standing:
            return "the engine is silent, so nothing is terminated"
        if self._has_engine and node.member is None:
            patience = format_duration(self._view.config.settings.silence_timeout)
            return f"the engine does not list it; it is let go after a silence of {patience}"
        return self._why_leaving(node, seen) if seen.leaving else self._why_serving(node, seen)

    def _why_booting(self, node: NodeRecord) -> str:
        kind = self._types.get(node.type_name)
        timeout = format_duration(kind.join_timeout if kind else self._view.config.settings.join_timeout)
        detail = f" ({node.detail})" if node.detail else ""
        return f"booting for {format_duration(self.age(node))}{detail}; it has {timeout} to join"

    def _why_leaving(self, node: NodeRecord, seen: NodeView) -> str:
        cause = node.exit_reason or "its type is no longer in the config"
        if seen.busy:
            return f"it leaves once its work is done: {cause}"
        is_ordered = node.id in self._loop.steering.drains
        obstacle = self._why_nothing_goes(heeds_pause=not is_ordered)
        if not obstacle and not self._has_engine and not is_ordered:
            obstacle = "the requests do not stand on other nodes yet"
        return f"it is to leave ({cause})" + (f", but {obstacle}" if obstacle else "")

    def _why_serving(self, node: NodeRecord, seen: NodeView) -> str:
        plan = self._view.plan
        if node.id in self._resizes:
            return f"request {self._resizes[node.id]} keeps it until its new size is met"
        requests = sorted({hold.name for hold in plan.placed.get(node.id, ()) if hold.kind is Kind.REQUEST})
        counted = f"counts toward request {', '.join(requests[:3])}" + " and others" * (len(requests) > 3)
        if seen.busy:
            return f"busy, and it {counted}" if requests else "busy, says the engine"
        if requests:
            return f"it {counted}"
        if node.id in self._ending:
            obstacle = self._why_nothing_goes(heeds_pause=True) or "its last drain was refused a moment ago"
            return f"it would be let go ({self._ending[node.id]}), but {obstacle}"
        idle = f"idle for {format_duration(seen.idle_s)}"
        if node.id in plan.kept:
            return f"{idle}, but kept: {plan.kept[node.id]}"
        if seen.idle_s < seen.idle_timeout:
            return f"{idle}; its idle timeout ends in {format_duration(seen.idle_timeout - seen.idle_s)}"
        return f"{idle}, but min_workers or waiting work needs it"

    def _why_nothing_goes(self, heeds_pause: bool) -> str:
        if self._loop.dry_run:
            return "this is a dry run"
        if heeds_pause and self._loop.steering.paused:
            return "the loop is paused"
        return "the provider cannot list its instances" if "provider" in self._view.standing else ""


def fullness(total: Resources, used: Resources) -> float:
    """The share in use of the resource that is nearest to running out."""
    return min(1.0, max((amount / total[name] for name, amount in used.items() if name in total), default=0.0))
