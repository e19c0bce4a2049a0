"""Updates the fleet from the provider's listings. A node's loss is believed only after several listings agree."""

from collections.abc import Mapping, Sequence

from autoscaler.control.calls import Result
from autoscaler.control.journal import Journal
from autoscaler.control.ports.engine import Member
from autoscaler.control.ports.provider import Instance, Notice, Phase
from autoscaler.control.records import Node, Reason, Why
from autoscaler.control.snapshot import LISTINGS_TO_CONFIRM
from autoscaler.control.state.availability import Availability
from autoscaler.control.state.catalogue import CatalogueState
from autoscaler.control.state.fleet import Fleet
from autoscaler.control.state.ownership import Ownership
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import Market
from autoscaler.model.lifecycle import NodeEvent, State

STALE_AFTER = 120.0
MISSING_FOR = 60.0
ALL_MISSING_FOR = 300.0  # several nodes that vanish at once are more likely a fault of the listing
_REMEMBER_ENDED = 900.0
_AFTER_ADVICE = 900.0


class Listing:
    def __init__(
        self,
        provider: str,
        lag: float,
        fleet: Fleet,
        catalogue: CatalogueState,
        availability: Availability,
        ownership: Ownership,
        journal: Journal,
        timers: Timers,
    ) -> None:
        self.lag, self._fleet, self._catalogue, self._availability = lag, fleet, catalogue, availability
        self._ownership, self._journal, self._timers = ownership, journal, timers
        self._provider = provider
        self.listed_at: tuple[float, ...] = ()
        self.just_gone: list[str] = []
        self.disputed: list[str] = []  # missing from the listings, and not from the engine
        self.unconfirmed: set[str] = set()  # taken in with no record, and not listed as alive since
        self._arrived: list[tuple[Sequence[Instance], float]] = []
        self.failing_since: float | None = None
        self._suspects: dict[str, Instance] = {}  # that the last listing was the first to call broken or over
        self._expiring: set[str] = set()  # that it showed near their wall time, which takes two listings too
        self._missing: dict[str, tuple[float, int]] = {}  # since when, and from how many listings
        self._ended_at: dict[str, float] = {}  # a lagging listing may show these once more
        self._notices: dict[str, tuple[Notice, float]] = {}
        self._members: Mapping[str, Member] = {}

    @property
    def is_fresh(self) -> bool:
        limit = max(STALE_AFTER, 3 * self._catalogue.config.settings.interval)
        return bool(self.listed_at) and self.failing_since is None and self._timers.now - self.listed_at[-1] <= limit

    def shows_old_nodes(self) -> bool:
        nodes = (node for node in self._fleet.nodes.values() if node.provider == self._provider)
        return any(node.settled and node.running and node.id not in self._missing for node in nodes)

    def listed(self, result: Result) -> None:
        self._arrived += [] if result.error else [(tuple(result.value), result.started_at)]
        since = result.started_at if self.failing_since is None else self.failing_since
        self.failing_since = since if result.error else None
        trouble = result.trouble("the provider cannot list, so no idle node is drained")
        self._journal.trouble("provider", trouble, resolved="the provider lists instances again")

    def noticed(self, result: Result) -> None:
        trouble = result.trouble("interruption notices cannot be read")
        self._journal.trouble("notices", trouble, resolved="interruption notices are read again")
        self._notices.update({notice.instance_id: (notice, self._timers.now) for notice in result.value or ()})

    def reconcile(self, members: Mapping[str, Member]) -> None:
        """`members` are the nodes that the engine still lists."""
        self._members = members
        while self._arrived:
            self._take(*self._arrived.pop(0))
        # A notice is delivered once, and may come before its instance is known here.
        for node_id, (notice, arrived_at) in list(self._notices.items()):
            node = self._fleet.nodes.get(node_id)
            if node and notice.is_advice:
                self._advised(node, notice.reason)
            elif node and self._interrupt(node, notice.reason, notice.deadline):
                self._reclaimed(self._fleet.nodes[node_id])
            if node or self._timers.now > arrived_at + _REMEMBER_ENDED:
                del self._notices[node_id]
        if self.failing_since is not None or self._suspects or self._missing or self._expiring or self.unconfirmed:
            self._timers.look_again()

    def _take(self, instances: Sequence[Instance], asked_at: float) -> None:
        nodes, running, is_alone = self._fleet.nodes, Phase.RUNNING, len(self._fleet.providers) == 1
        instances = instances if is_alone else self._own_among(instances)
        self.listed_at = (*self.listed_at, asked_at)[-LISTINGS_TO_CONFIRM:]
        ours = self._ownership.ours_among(instances, nodes)
        suspects, self._suspects, expiring, self._expiring = self._suspects, {}, self._expiring, set()
        self.unconfirmed = {
            key
            for key in self.unconfirmed
            if key in nodes and nodes[key].state is not State.TERMINATING
            if not (key in ours and ours[key].phase in (Phase.PENDING, running))
        }
        for instance in ours.values():
            node = nodes.get(instance.id) or self._take_in(instance)
            if node is None:
                continue
            is_running = instance.phase is running
            if not node.listed or node.running is not is_running or node.detail != instance.detail:
                node = self._fleet.note(node._replace(listed=True, running=is_running, detail=instance.detail))
                if is_running and self._is_broken(node):
                    del self._fleet.findings[node.id]
            if node.queued is not instance.queued and node.state is State.BOOTING:
                node = self._fleet.note(node._replace(queued=instance.queued, left_queue_at=asked_at, idle_since=None))
            if not is_running and instance.phase is not Phase.PENDING:
                self._over(node, instance, suspects.get(node.id))
            elif instance.leave_by is not None and self._timers.passed(instance.leave_by):
                self._expiring.add(node.id)
                if node.id in expiring:
                    self._interrupt(node, "its wall time is running out", instance.ends_at)
        missing, self._missing, self.disputed = self._missing, {}, []
        absent = [node for key, node in nodes.items() if key not in ours and node.state is not State.REQUESTED]
        absent = [node for node in absent if node.provider == self._provider]
        wait = ALL_MISSING_FOR if len(absent) > 1 and not ours else MISSING_FOR
        wait = max(self.lag, wait * min(1.0, self._catalogue.config.settings.interval / 5))
        for node in absent:
            since, count = missing.get(node.id, (max(asked_at, node.since), 0))
            if (first := suspects.get(node.id)) and first.phase is Phase.ENDED:
                self._over(node, first, first)
            elif not node.listed and asked_at < node.since + self.lag:
                self._missing[node.id] = since, 0  # a listing that may lag is no witness
            elif count + 1 < LISTINGS_TO_CONFIRM or (asked_at < since + wait and not (node.terminated and node.listed)):
                self._missing[node.id] = since, count + 1
            elif node.id in self._members and not node.terminated:
                self._missing[node.id] = since, count + 1
                self.disputed.append(str(node))
            else:
                self._lost(node, "is no longer listed", reclaimed=False)
                self._gone(node)
        self._ended_at = {key: at for key, at in self._ended_at.items() if at > asked_at - _REMEMBER_ENDED}

    def _own_among(self, instances: Sequence[Instance]) -> list[Instance]:
        """Two providers may be one account or one site, and then list each other's instances."""
        by_token = {node.token: node.provider for node in self._fleet.nodes.values()}
        by_type = {name: each.provider for name, each in self._catalogue.current.types.items()}
        own = self._provider
        return [each for each in instances if (by_token.get(each.token) or by_type.get(each.type_name, own)) == own]

    def _take_in(self, instance: Instance) -> Node | None:
        is_over = instance.phase in (Phase.ENDING, Phase.ENDED)
        if is_over and instance.id in self._ended_at:
            return None
        node = self._fleet.bind(instance.token, instance)
        if node or instance.phase is Phase.ENDED:
            return node
        now = self._timers.now
        offering = self._catalogue.current.offering_of(instance.type_name, instance.market, instance.zone)
        reason = Reason.FOUND if instance.owner == self._ownership.owner else Reason.ADOPTED
        node = Node(
            *(instance.id, instance.type_name, State.BOOTING, instance.token, instance.fingerprint),
            *(offering, offering.price, now if instance.launched_at is None else instance.launched_at),
            Why(reason, "a purpose that is not on record, as it was adopted"),
            provider=self._provider,
            since=now,
        )
        self._journal.record("adopt", node.id, f"adopt {node}: it has this cluster's tags and no record", reason)
        self.unconfirmed.add(node.id)
        return self._fleet.put(node)

    def _over(self, node: Node, instance: Instance, first: Instance | None) -> None:
        """It takes a second witness: the listing before, or our own call to terminate it."""
        if not (first or node.terminated):
            self._suspects[node.id] = instance
            return
        verb = "is broken" if instance.phase is Phase.BROKEN else "ended by itself"
        what = f"{verb}: {instance.detail}" if instance.detail else verb
        # A provider may quote the log only once.
        failure = instance.failure or (first.failure if first else "")
        if not self._is_broken(node):
            self._lost(
                node, f"{what}; {failure}".rstrip() if failure and not instance.reclaimed else what, instance.reclaimed
            )
        if instance.phase is Phase.ENDED:
            self._gone(self._fleet.nodes[node.id])
            return
        self._suspects[node.id] = instance
        if instance.phase is Phase.BROKEN:
            self._fleet.findings[node.id] = Why(Reason.BROKEN, f"it {what}")
        elif node.state is not State.TERMINATING:
            self._fleet.move(self._fleet.nodes[node.id], NodeEvent.ENDING)

    def _is_broken(self, node: Node) -> bool:
        return node.id in self._fleet.findings and self._fleet.findings[node.id].reason is Reason.BROKEN

    def _lost(self, node: Node, what: str, reclaimed: bool) -> None:
        if node.state is State.TERMINATING:
            return
        # A worker that is told to drain may exit before its answer gets here.
        was_expected = node.state is State.DRAINING or node.leaving is not None
        self._journal.record("lost", node.id, f"{node} {what}", warning=not was_expected)
        if reclaimed and node.offering.market is Market.SPOT:
            self._reclaimed(node)
        if not (reclaimed or was_expected or node.settled):
            self._availability.failed(node, what)

    def _reclaimed(self, node: Node) -> None:
        if not node.reclaimed:
            self._availability.reclaimed(node, self._members.get(node.id))
            self._fleet.put(node._replace(reclaimed=True))

    def _advised(self, node: Node, advice: str) -> None:
        if not node.advice:
            self._journal.record("advice", node.id, f"{node} is at risk: {advice}", Reason.AT_RISK, warning=True)
            self._fleet.put(node._replace(advice=advice))
            if node.offering.market is Market.SPOT:
                self._availability.refusals.avoid(node, _AFTER_ADVICE, "a node there is at risk")

    def _gone(self, node: Node) -> None:
        self._availability.losses.ended(node)
        self._ended_at[node.id] = self._timers.now
        self._journal.record("gone", node.id, node.describe_end(self._timers.now), logged=False)
        self._fleet.move(node, NodeEvent.ENDED)
        self.just_gone.append(node.id)

    def _interrupt(self, node: Node, text: str, ends_at: float | None) -> bool:
        known = self._fleet.findings.get(node.id)
        if (
            node.leaves_for(Reason.INTERRUPTED)
            or node.state is State.TERMINATING
            or (known and known.reason is not Reason.UNDERSIZED)
        ):
            return False
        self._fleet.findings[node.id] = Why(Reason.INTERRUPTED, text)
        # An engine that has cordoned it already has to hear of the deadline too.
        self._fleet.put(node._replace(ends_at=ends_at, cordoned=node.cordoned and None))
        return True
