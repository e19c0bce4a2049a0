"""Reports what moving work would save and, if allowed, moves it: new node first, and a few nodes at a time."""

from dataclasses import replace

from autoscaler.control.context import Context
from autoscaler.control.launcher import Purchase
from autoscaler.control.ports.engine import Member
from autoscaler.control.records import Exit
from autoscaler.control.retirer import Retirer
from autoscaler.control.rollout import Budget
from autoscaler.control.thrift.savings import Saving, find_savings, work_of
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_price
from autoscaler.planner.snapshot import Cause, Plan, Snapshot

_TICKS_BETWEEN_SEARCHES = 12
_LONGEST_PAUSE = 60.0
_SUCCESSOR = "consolidation"  # begins the reason of a node that was bought to take moved work


class Consolidation:
    def __init__(self, context: Context, retirer: Retirer) -> None:
        self._context, self._retirer = context, retirer
        self.savings: tuple[Saving, ...] = ()
        self.reports = True  # a simulation has no use for savings that are not acted on
        self._next_search_at = 0.0
        self._seen_before: set[tuple[str, ...]] = set()
        self._moved: set[Resources] = set()  # by the latest move
        self._used_before: dict[str, Resources] = {}  # on each node, as that move began
        self._settled: set[str] = set()  # nodes that have taken moved work, which is not moved twice

    def keep_successors(self, snapshot: Snapshot) -> None:
        """However short its idle timeout, a new node waits for the work that is being moved to it."""
        nodes = self._context.fleet.nodes
        for view in snapshot.nodes if self._context.settings.consolidation.enabled else ():
            if view.owned and not view.busy and nodes[view.id].reason.startswith(_SUCCESSOR):
                view.idle_timeout = max(view.idle_timeout, 3 * self._pause)

    def advance(self, snapshot: Snapshot, plan: Plan, planned: list[Purchase], may_act: bool) -> list[Purchase]:
        context, settings = self._context, self._context.settings.consolidation
        if not (self.reports or settings.enabled):
            return []
        if may_act:
            self._follow_moves()
        busy = {
            node.id: node.member
            for node in context.fleet.nodes.values()
            if node.state is State.READY and node.exit is None and node.member and node.member.busy
        }
        self.savings = tuple(saving for saving in self.savings if all(node_id in busy for node_id in saving.node_ids))
        if not busy or not context.timers.passed(self._next_search_at):
            return []
        self._next_search_at = context.timers.now + self._pause
        context.timers.passed(self._next_search_at)
        if self.reports:
            self.savings = tuple(find_savings(snapshot, busy))
        return self._move(snapshot, busy) if settings.enabled and may_act and not planned and _is_calm(plan) else []

    @property
    def _pause(self) -> float:
        return min(_LONGEST_PAUSE, _TICKS_BETWEEN_SEARCHES * self._context.settings.interval)

    def _follow_moves(self) -> None:
        nodes = self._context.fleet.nodes.values()
        for node in nodes:
            if node.exit is not Exit.EVICTED or not node.member or not node.member.busy:
                continue
            if node.state is State.READY and not (node.member.movable and self._context.settings.consolidation.enabled):
                self._retirer.reopen(node, "its work may no longer be moved")
                continue
            if not self._moved:
                self._used_before = {each.id: _used(each.member) for each in nodes if each.member}
            self._moved.update(shape.resources for shape, _ in work_of(node.member))

    def _settle(self, busy: dict[str, Member]) -> None:
        for node_id, member in busy.items() if self._moved else ():
            grown = _used(member).minus(self._used_before.get(node_id, {}))
            if any(resources.fits_in(grown) for resources in self._moved):
                self._settled.add(node_id)
        self._moved = set()
        self._settled.intersection_update(busy)

    def _move(self, snapshot: Snapshot, busy: dict[str, Member]) -> list[Purchase]:
        context, nodes = self._context, self._context.fleet.nodes
        most = context.settings.consolidation.max_nodes
        if not most or any(node.exit is Exit.EVICTED or node.replaces for node in nodes.values()):
            return []
        self._settle(busy)
        movable = {key: member for key, member in busy.items() if member.movable and key not in self._settled}
        savings = find_savings(snapshot, movable)
        # A saving that is gone by the next search would not have paid for the restart.
        lasting = [saving for saving in savings if saving.node_ids in self._seen_before]
        self._seen_before = {saving.node_ids for saving in savings}
        for saving in lasting:
            if saving.launch and Budget(snapshot, []).take(saving.launch.type_name):
                continue
            # The rest of a larger group follows at later searches, once the new node is there to take its work.
            first = saving.node_ids[:most]
            reason = f"{_SUCCESSOR}, to save {format_price(saving.dollars_an_hour)}: {saving.description}"
            if saving.launch:
                return [Purchase(replace(saving.launch, reason=reason), first, Exit.EVICTED)]
            for node_id in first:
                context.fleet.mark_to_leave(nodes[node_id], Exit.EVICTED, reason)
            context.timers.look_again()
            break
        return []


def _used(member: Member) -> Resources:
    return member.total.minus(member.free)


def _is_calm(plan: Plan) -> bool:
    """Nothing waits, since room that waiting work is about to take is no room for moved work."""
    is_placing = any(hold.kind in (Kind.DEMAND, Kind.GANG) for holds in plan.placed.values() for hold in holds)
    return not is_placing and all(entry.cause is Cause.IMPOSSIBLE for entry in plan.unplaced)
