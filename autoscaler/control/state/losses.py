"""What losing spot nodes has wasted, by type and zone. It counts against their price, and is stored."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.engine import Member
from autoscaler.control.records import Node
from autoscaler.control.timers import Timers
from autoscaler.model.catalogue import InstanceType, Market, Offering

HALF_LIFE = 24 * 3600.0
_REVISE_EVERY = 3600.0
_PRIOR = 1800.0  # node-seconds for which a zone is taken to be like its type, and a type like the rest
_UNKNOWN_AGE = 900.0  # the most that is taken to be lost where the engine does not say how old its tasks are
_NEGLIGIBLE = 30.0
_MOST_WASTED = 0.99


class _Tally(NamedTuple):
    kept: float = 0.0  # node-seconds whose work was not lost
    wasted: float = 0.0

    def plus(self, other: "_Tally") -> "_Tally":
        return _Tally(self.kept + other.kept, self.wasted + other.wasted)

    def share(self, prior: float) -> float:
        return (self.wasted + prior * _PRIOR) / (self.kept + self.wasted + _PRIOR)


class Losses:
    def __init__(self, ledger: Ledger, journal: Journal, timers: Timers) -> None:
        self._rows, self._timers = journal.rows, timers
        stored = ledger.read("losses", lambda _, row: ((row["type"], row["zone"]), _Tally(row["kept"], row["wasted"])))
        # They fade only while the loop runs, since a stored time may be wrong.
        self._pools: dict[tuple[str, str], _Tally] = dict(stored.values())
        self._faded_at = timers.now
        self._is_changed = bool(self._pools)
        self._shares: dict[tuple[str, ...], float] = {}  # by (type, zone), by (type,), and for all

    def lost(self, node: Node, member: Member | None, node_type: InstanceType) -> None:
        """A loss wastes the node's boot, that of the node that stands in, and the work that starts over."""
        life, at_stake = self._life(node), self._at_stake(node, member)
        boot = max(0.0, self._timers.now - node.created_at - life)
        highest = max(each.price for each in node_type.offerings)
        stand_in = boot * highest / node.offering.price if node.offering.price else 0.0
        self._add(node, _Tally(life - at_stake, boot + stand_in + at_stake))

    def ended(self, node: Node) -> None:
        if node.offering.market is Market.SPOT and not node.reclaimed:
            self._add(node, _Tally(self._life(node)))

    def revise(self, nodes: Iterable[Node], members: Mapping[str, Member]) -> bool:
        """True if the surcharges may have changed. That happens when a node is lost, and once an hour."""
        is_wasteful = any(each.wasted for each in self._pools.values())
        if not is_wasteful and not self._shares:
            self._faded_at = self._timers.now
            return False
        if self._timers.passed(self._faded_at + _REVISE_EVERY):
            self._fade()
        elif not self._is_changed:
            return False
        self._is_changed, tallies = False, dict[tuple[str, ...], _Tally]()
        running = [
            (
                (node.type_name, node.offering.zone),
                _Tally(self._life(node) - self._at_stake(node, members.get(node.id))),
            )
            for node in nodes
            if node.offering.market is Market.SPOT and not node.reclaimed
        ]
        for pool, tally in (*self._pools.items(), *running) if is_wasteful else ():
            for key in ((), pool[:1], pool):
                tallies[key] = tallies.get(key, _Tally()).plus(tally)
        self._shares = {}
        for level in sorted(tallies, key=len):
            self._shares[level] = tallies[level].share(self._expected(level))
        return True

    def surcharge(self, type_name: str, offering: Offering) -> float:
        """What an hour of finished work costs there, in hours."""
        if offering.market is not Market.SPOT:
            return 1.0
        return round(1 / (1 - min(self._share((type_name, offering.zone)), _MOST_WASTED)), 2)

    def _share(self, level: tuple[str, ...]) -> float:
        return self._shares[level] if level in self._shares else self._expected(level)

    def _expected(self, level: tuple[str, ...]) -> float:
        """Before its own losses count. A zone starts at half the odds of its type, so that it is tried."""
        share = self._share(level[:-1]) if level else 0.0
        return share / (2 - share) if len(level) == 2 else share

    def _life(self, node: Node) -> float:
        return 0.0 if node.joined_at is None else max(0.0, self._timers.now - node.joined_at)

    def _at_stake(self, node: Node, member: Member | None) -> float:
        if not (member.busy if member else node.idle_since is None):
            return 0.0
        return min(self._life(node), _UNKNOWN_AGE if member is None or member.oldest_s is None else member.oldest_s)

    def _add(self, node: Node, tally: _Tally) -> None:
        pool = node.type_name, node.offering.zone
        self._store(pool, self._pools.get(pool, _Tally()).plus(tally))
        self._is_changed |= tally.wasted > 0

    def _fade(self) -> None:
        factor = 0.5 ** ((self._timers.now - self._faded_at) / HALF_LIFE)
        self._faded_at = self._timers.now
        self._timers.passed(self._faded_at + _REVISE_EVERY)
        for pool, tally in list(self._pools.items()):
            self._store(pool, _Tally(*(part * factor if part * factor > _NEGLIGIBLE else 0.0 for part in tally)))

    def _store(self, pool: tuple[str, str], tally: _Tally) -> None:
        self._pools[pool] = tally
        self._rows["losses", " ".join(pool)] = (
            {"type": pool[0], "zone": pool[1], **tally._asdict()} if any(tally) else None
        )
        if not any(tally):
            del self._pools[pool]
