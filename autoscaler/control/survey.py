"""Turns what the loop knows into the planner's snapshot."""

from collections.abc import Collection, Sequence

from autoscaler.control.context import Context
from autoscaler.control.ports.engine import Member, Observation
from autoscaler.control.records import Exit, NodeRecord
from autoscaler.model.amounts import CPU, MEMORY, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Demand, Kind, Request, Shape, counted
from autoscaler.model.lifecycle import ON_THE_WAY, SERVING, State
from autoscaler.planner.snapshot import Buyable, NodeView, Plan, Snapshot

DEFAULT_IDLE_TIMEOUT = 300.0
REPLACEMENT = "replacement"  # the name of demand that stands for the work of a doomed node
_NOTHING = Resources()


class Survey:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._unhindered: tuple[object, tuple[Buyable, ...]] = (None, ())
        self.awaited: dict[str, str] = {}  # types whose spot stock is being waited for, with the reason

    def snapshot(self, observation: Observation | None, requests: Sequence[Request], kept: Collection[str]) -> Snapshot:
        """Without an observation every node that has joined is taken to be busy. So are the `kept` ones."""
        context, settings = self._context, self._context.settings
        nodes = context.fleet.nodes
        views = [self._view(node, observation is not None) for node in nodes.values()]
        for view in views if kept else ():
            view.busy = view.busy or view.id in kept
        seen = observation or Observation()
        others = [_foreign_view(member) for member in seen.members if member.id not in nodes]
        displaced = [demand for node in nodes.values() if node.exit is Exit.DOOMED for demand in _displaced(node)]
        return Snapshot(
            types=self._buyable(),
            nodes=(*others, *views),
            demand=(*seen.demand, *displaced),
            gangs=seen.gangs,
            requests=(*requests, *seen.requests),
            headroom=counted((entry.shape, entry.count) for entry in settings.headroom) if observation else (),
            max_workers=settings.max_workers,
            max_hourly_cost=settings.max_hourly_cost,
            upscaling_speed=settings.upscaling_speed,
        )

    def remember(self, snapshot: Snapshot, plan: Plan) -> None:
        """Nodes keep the packing that covers the requests, since a later search might not find it again."""
        fleet, timers = self._context.fleet, self._context.timers
        for view in snapshot.nodes:
            placed = plan.placed.get(view.id, ())
            if (placed or view.holds) and (node := fleet.nodes.get(view.id)):
                requested = tuple(hold for hold in placed if hold.kind is Kind.REQUEST)
                if requested != node.requested:
                    node.holds = (*(hold for hold in node.holds if hold.kind is not Kind.REQUEST), *requested)
                    fleet.changed(node)
            if view.owned and view.state is State.READY and not view.busy:
                timers.passed(timers.now - view.idle_s + view.idle_timeout)

    def _buyable(self) -> tuple[Buyable, ...]:
        context, types = self._context, self._context.catalogue.types
        context.stock.expire()
        context.backoff.keep_only(types)
        is_unhindered = context.stock.all_available and context.backoff.all_clear
        self.awaited = {}
        if is_unhindered and self._unhindered[0] is types:
            return self._unhindered[1]
        allowances = context.backoff.allowances(types)
        offers = []
        for kind in types.values():
            choice = context.stock.choose(kind)
            if choice.offering is None:
                offers.append(Buyable(kind, kind.price, 0, choice.why_not))
                continue
            if choice.awaited:
                self.awaited[kind.name] = choice.why_not
            offers.append(Buyable(kind, choice.offering.price, *allowances.get(kind.name, (None, ""))))
        if is_unhindered:
            self._unhindered = types, tuple(offers)
        return tuple(offers)

    def _view(self, node: NodeRecord, can_see: bool) -> NodeView:
        kind, member = self._context.catalogue.types.get(node.type_name), node.member
        total = free = kind.resources if kind else _NOTHING
        labels = kind.node_labels if kind else {}
        busy, idle_s = False, 0.0
        if node.state not in ON_THE_WAY:
            if member and kind:
                is_current = node.fingerprint == kind.fingerprint
                total, free = _sizes(member, kind, is_settling=is_current and not node.settled)
                labels = {**labels, **member.labels} if member.labels else labels
            elif member:
                total, free = member.total, member.free
            if not (member and can_see):
                free = _NOTHING
            if node.idle_since is not None and node.requested:
                # The idle timeout runs from when the request lets go: with no engine, work may have run till then.
                node.idle_since = self._context.timers.now
            busy = not can_see or node.idle_since is None
            idle_s = 0.0 if node.idle_since is None else self._context.timers.now - node.idle_since
        is_unwanted = kind is None and not self._context.is_protected(node)
        return NodeView(
            node.id,
            node.type_name,
            node.state,
            total,
            free,
            labels,
            node.offering.price,
            busy=busy,
            idle_s=idle_s,
            idle_timeout=DEFAULT_IDLE_TIMEOUT if kind is None or kind.idle_timeout is None else kind.idle_timeout,
            leaving=node.exit is not None or is_unwanted or (bool(node.replaces) and self._is_understudy(node)),
            holds=node.holds,
            free_gpus=member.free_gpus if member and free is member.free else None,
        )

    def _is_understudy(self, node: NodeRecord) -> bool:
        """A successor counts for nothing until it is ready, or the node that it is to replace would go too soon."""
        olds = filter(None, map(self._context.fleet.nodes.get, node.replaces))
        return node.state in ON_THE_WAY and any(old.state in SERVING and old.exit is None for old in olds)


def _sizes(member: Member, kind: InstanceType, is_settling: bool) -> tuple[Resources, Resources]:
    """A node that is still settling is credited with all that its type has: drivers and workers come up late."""
    if member.total == kind.resources:
        return member.total, member.free
    unseen = {
        name: amount
        for name, amount in kind.resources.minus(member.total).items()
        if is_settling or (name in (CPU, MEMORY) and name not in member.total)
    }
    if not unseen:
        return member.total, member.free
    return Resources.total((member.total, unseen)), Resources.total((member.free, unseen))


def _foreign_view(member: Member) -> NodeView:
    return NodeView(
        member.id,
        "",
        State.READY,
        member.total,
        member.free,
        member.labels,
        owned=False,
        busy=member.busy,
        free_gpus=member.free_gpus,
    )


def _displaced(node: NodeRecord) -> list[Demand]:
    member = node.member
    if member is None or not member.busy or node.state is State.TERMINATING:
        return []
    used = member.total.minus(member.free)
    bundles = member.running or (((Shape(used), 1),) if used else ())
    return [Demand(shape, count, name=REPLACEMENT) for shape, count in bundles]
