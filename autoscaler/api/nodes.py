"""How full each node is, and why it is still up."""

from typing import Any

from autoscaler.api.waiting import DRY_RUN
from autoscaler.control.costs import is_estimate
from autoscaler.control.decide.disruption.idle import TYPE_REMOVED
from autoscaler.control.decide.planner_input import work_of
from autoscaler.control.loop import Loop
from autoscaler.control.records import Node
from autoscaler.control.view import View
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration
from autoscaler.planner.snapshot import NodeView

_NOTHING = Resources()


class NodeReport:
    """The nodes of one tick's view."""

    def __init__(self, loop: Loop, view: View) -> None:
        self._loop, self._view = loop, view
        self.nodes = view.nodes
        self._seen = {node.id: node for node in view.snapshot.nodes}
        self._types = {offer.type.name: offer.type for offer in view.snapshot.types}
        self._ending = {each.node_id for each in view.plan.terminate}
        self._members, self._deferred = view.cluster.members, view.decision.deferred
        self._decided = {each.node_id: each for each in view.decision.disruptions} if loop.dry_run else {}
        self._resizes = {key: name for name, stored in loop.requests.all().items() for key in stored.keeps}
        self._has_engine = loop.engine is not None

    def plain(self, node: Node) -> dict[str, Any]:
        total, used = self.sizes(node)
        return {
            "id": node.id,
            "type": node.type_name,
            "state": node.state,
            "price": node.offering.price,
            "price_is_estimate": is_estimate(node, self._view.cluster.catalogue),
            "billed": node.is_billed,
            "queued": node.queued,
            "provider": node.provider,
            "market": node.offering.market,
            "zone": node.offering.zone,
            "prepaid": node.offering.prepaid,
            "protected": node.id in self._loop.overrides.protected,
            "age_s": round(self.age(node)),
            "resources": total.plain(),
            "used": used.plain(),
            "fullness": round(fullness(total, used), 3),
            "leaving": self.is_leaving(node),
            "leaves_for": node.leaving.reason if node.leaving else None,
            "reason": node.bought.text,
            "why_up": self.why_up(node),
        }

    def age(self, node: Node) -> float:
        return max(0.0, self._view.at - node.created_at)

    def is_leaving(self, node: Node) -> bool:
        return node.leaving is not None or node.id in self._loop.overrides.drains

    @property
    def prepaid_hourly_cost(self) -> float:
        """The list price of the running nodes that were paid for in advance."""
        kinds = (self._types.get(node.type_name) for node in self.nodes if node.offering.prepaid and node.is_billed)
        return round(sum(kind.price for kind in kinds if kind), 6)

    @property
    def ordered_hourly_cost(self) -> float:
        """What the requested and queued nodes will add once they start."""
        return round(sum(node.offering.price for node in self.nodes if not node.is_billed), 6)

    def sizes(self, node: Node) -> tuple[Resources, Resources]:
        """What it has, and what is in use. With no engine to say so, what requests hold counts as in use."""
        member, seen, kind = self._members.get(node.id), self._seen.get(node.id), self._types.get(node.type_name)
        total = seen.total if seen else kind.resources if kind else _NOTHING
        if not self._has_engine:
            holds = self._view.plan.placed.get(node.id, ())
            return total, Resources.total(hold.shape.resources.times(hold.count) for hold in holds)
        is_working = member and node.state is not State.TERMINATING
        return total, member.total.minus(member.free) if member and is_working else _NOTHING

    def why_up(self, node: Node) -> str:
        state, seen = node.state, self._seen.get(node.id)
        if state is State.REQUESTED:
            return "the provider has not started its instance yet, so it costs nothing"
        if state is State.TERMINATING:
            return "it is being terminated, and counts toward the limits until the provider no longer lists it"
        if state is State.DRAINING:
            why = f" ({node.drain.text})" if node.drain else ""
            return f"it is draining{why}: it is terminated once the engine confirms that nothing is lost"
        disruption, gate = self._deferred.get(node.id) or (self._decided.get(node.id), DRY_RUN)
        if disruption:
            return f"the loop would {disruption.action} it ({disruption.why.text}), but {gate}"
        if state is State.BOOTING:
            return self._why_booting(node)
        if seen is None or not self._view.ticks:
            return "the loop has not looked at it yet"
        if self._view.cluster.observation is None:
            return "the engine is silent, so nothing is terminated"
        if self._has_engine and node.id not in self._members:
            patience = format_duration(self._view.config.settings.silence_timeout)
            return f"the engine does not list it; it is drained after a silence of {patience}"
        why = self._why_leaving(node, seen) if seen.leaving else self._why_serving(node, seen)
        return f"{why} (the provider reports: {node.detail})" if node.detail else why

    def _why_booting(self, node: Node) -> str:
        kind = self._types.get(node.type_name)
        timeout = format_duration(kind.join_timeout if kind else self._view.config.settings.join_timeout)
        detail = f" ({node.detail})" if node.detail else ""
        age = self.age(node)
        if node.queued:
            return f"in the queue for {format_duration(age)}{detail}; once it starts, it has {timeout} to join"
        age = min(age, self._view.at - node.left_queue_at)
        return f"booting for {format_duration(age)}{detail}; it has {timeout} to join"

    def _why_leaving(self, node: Node, seen: NodeView) -> str:
        cause = (node.leaving or TYPE_REMOVED).text
        return f"it leaves once its work is done: {cause}" if seen.busy else f"it is about to leave: {cause}"

    def _why_serving(self, node: Node, seen: NodeView) -> str:
        plan = self._view.plan
        if node.id in self._view.cluster.protected:
            return f"it is protected until you run `autoscaler protect {node.id} --undo`"
        if node.id in self._resizes:
            return f"request {self._resizes[node.id]} keeps it until its new size is met"
        requests = sorted({hold.name for hold in plan.placed.get(node.id, ()) if hold.kind is Kind.REQUEST})
        counted = f"counts toward request {', '.join(requests[:3])}" + " and others" * (len(requests) > 3)
        if seen.busy and node.id in self._members and not self._members[node.id].busy:
            return "idle; its drain has just been cancelled"
        if seen.busy and node.id in self._members and not work_of(self._members[node.id]):
            return "busy with stored results, or with work that reserves nothing" + f"; it {counted}" * bool(requests)
        if seen.busy:
            return f"busy, and it {counted}" if requests else "busy with work"
        if requests:
            return f"it {counted}"
        if node.id in self._ending:
            return "the engine has just refused its drain, as it holds work"
        idle = f"idle for {format_duration(seen.idle_s)}"
        if node.id in plan.kept:
            return f"{idle}, but kept: {plan.kept[node.id]}"
        if seen.idle_s < seen.idle_timeout:
            return f"{idle}; its idle timeout ends in {format_duration(seen.idle_timeout - seen.idle_s)}"
        return f"{idle}, but a minimum such as min_workers, or waiting work, needs it"


def fullness(total: Resources, used: Resources) -> float:
    """The share in use of the resource that is nearest to running out."""
    return min(1.0, max((amount / total[name] for name, amount in used.items() if name in total), default=0.0))
