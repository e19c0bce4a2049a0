"""A plan under construction: the node groups, the unserved claims and the launches. It is cheap to copy."""

import copy
from collections import Counter, deque
from collections.abc import Iterable, Sequence, Set
from itertools import islice
from typing import Self

from autoscaler.model.demand import Hold
from autoscaler.planner import effort
from autoscaler.planner.claims import Claim
from autoscaler.planner.limits import Budget
from autoscaler.planner.node_groups import NodeGroup, Tier, groups_of
from autoscaler.planner.snapshot import Buyable, Snapshot
from autoscaler.planner.type_index import TypeIndex

_MOST_GANGS_TRIED = 8  # for one hold, besides those that are on the node already

Wish = tuple[deque[Claim], int]  # so many on each node, of claims that need the same; the first in line is served first


class Draft(Budget):
    def __init__(self, snapshot: Snapshot, index: TypeIndex, claims: Sequence[Claim]) -> None:
        super().__init__(snapshot)
        self.index = index
        self.groups = groups_of(snapshot, index, claims) if claims else []
        self.holds = sum(len(group.hints) for group in self.groups)
        self.left = {claim: claim.count for claim in claims}
        self.effort = effort.Effort(effort.FOR_ALL_AT_ONCE)  # which copies share
        self.refusals: dict[Claim, tuple[Claim, Budget]] = {}  # for a gang that did not fit: what fell short, and where
        self.deferred: Set[Claim] = frozenset()
        self.resume_at = 0
        if index.minimums:
            alive = Counter(node.type_name for node in snapshot.nodes if node.owned and node.serving)
            for offer in index.minimums:
                short = offer.type.min_workers - alive[offer.type.name] - self.bought[offer.type.name]
                if (number := int(min(short, self.allowed(offer)))) > 0:
                    self.groups.append(self.buy(offer, number, Tier.NEW_MINIMUM))
        self.bound = self.price  # proven for what is bought so far

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.groups, twin.left, twin.bought = list(self.groups), dict(self.left), self.bought.copy()
        twin._used = self._used.copy()
        return twin

    def wanting(self, claims: Iterable[Claim]) -> list[Claim]:
        return [claim for claim in claims if self.left[claim]]

    def buy(self, offer: Buyable, number: int, tier: Tier = Tier.NEW) -> NodeGroup:
        self.take(offer, number)
        return NodeGroup.new(offer, number, tier)

    def give(self, group: NodeGroup, wishes: Sequence[Wish]) -> list[NodeGroup]:
        """Gives every node of the group what is known to fit. The group splits where a claim ends."""
        groups = [group]
        for line, each in wishes:
            waiting, groups = [(group, each) for group in reversed(groups)], []
            while waiting:
                group, wanted = waiting.pop()
                if not wanted:
                    groups.append(group)
                    continue
                while not self.left[line[0]]:
                    line.popleft()
                count = min(wanted, self.left[line[0]])
                served, rest = self._serve(group, line[0], count)
                waiting += [(rest, wanted)] if rest else []
                waiting.append((served, wanted - count))
        return groups

    def follow_holds(self, claims: Sequence[Claim]) -> bool:
        """Puts claims where nodes were bought or kept for them, or else for their like. True if any were."""
        followed = False
        for by_name in (True, False) if self.holds else ():
            lines: dict[object, list[Claim]] = {}
            for claim in self.wanting(claims):
                lines.setdefault((claim.kind, claim.parts[0][0], claim.name if by_name else ""), []).append(claim)
            if not lines:
                break
            groups, self.groups = self.groups, []
            for group in groups:
                if group.hints:
                    followed |= self._follow(group, lines, by_name)
                else:
                    self.groups.append(group)
        return followed

    def _follow(self, group: NodeGroup, lines: dict[object, list[Claim]], by_name: bool) -> bool:
        waiting, followed = [(group, 0)], False
        while waiting:
            group, at = waiting.pop()
            if match := self._first_match(group, at, lines, by_name):
                at, claim, count = match
                served, rest = self._serve(group, claim, count)
                waiting += [(rest, at)] if rest else []
                hints = _without(group.hints, at, claim, count, by_name)
                waiting.append((served._replace(hints=hints), at if len(claim.parts) == 1 else 0))
                followed = True
            else:
                self.groups.append(group)
        return followed

    def _serve(self, group: NodeGroup, claim: Claim, count: int) -> tuple[NodeGroup, NodeGroup | None]:
        served, rest = group.split(min(group.number, self.left[claim] // count))
        self.left[claim] -= served.number * count
        return served.giving(claim, count), rest

    def _first_match(
        self, group: NodeGroup, start: int, lines: dict[object, list[Claim]], by_name: bool
    ) -> tuple[int, Claim, int] | None:
        for at in range(start, len(group.hints)):
            hint = group.hints[at]
            line = lines.get((hint.kind, hint.shape, hint.name if by_name else ""), [])
            while line and not self.left[line[0]]:
                del line[0]
            for claim in islice(line, len(group.given) + _MOST_GANGS_TRIED):
                wanted = min(self.left[claim], hint.count // claim.parts[0][1])
                if wanted and (count := group.most(claim, wanted, self.index)):
                    return at, claim, count
                if claim.gang is None and wanted:
                    break
        return None


def _without(hints: tuple[Hold, ...], at: int, claim: Claim, count: int, by_name: bool) -> tuple[Hold, ...]:
    start, end = (at, at + 1) if len(claim.parts) == 1 else (0, len(hints))
    followed = {shape: each * count for shape, each in claim.parts}
    kept = []
    for hint in hints[start:end]:
        if hint.kind is claim.kind and (hint.name == claim.name or not by_name) and followed.get(hint.shape):
            taken = min(hint.count, followed[hint.shape])
            followed[hint.shape] -= taken
            if taken < hint.count:
                kept.append(Hold(hint.kind, hint.name, hint.shape, hint.count - taken))
        else:
            kept.append(hint)
    return hints[:start] + tuple(kept) + hints[end:]
