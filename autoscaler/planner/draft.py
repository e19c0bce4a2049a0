"""A plan in the making: the rooms, what is still wanted, and what has been bought. A copy is cheap."""

import copy
import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Self

from autoscaler.model.demand import Hold
from autoscaler.planner.claims import Claim
from autoscaler.planner.market import Market
from autoscaler.planner.packing.problem import PRICE_SLACK
from autoscaler.planner.rooms import Room, Tier, rooms_of
from autoscaler.planner.snapshot import Buyable, Snapshot

Wish = tuple[deque[Claim], int]  # so many on each node, of claims that need the same; the first in line is served first


class Draft:
    def __init__(self, snapshot: Snapshot, market: Market, claims: Sequence[Claim]) -> None:
        self.snapshot, self.market = snapshot, market
        self.rooms = rooms_of(snapshot, market, claims) if claims else []
        self.left = {claim: claim.count for claim in claims}
        owned = [node for node in snapshot.nodes if node.owned]
        self.existing = Counter(node.type_name for node in owned)
        self.bought: Counter[str] = Counter()
        self.price = 0.0  # of what is bought
        self.bound = 0.0  # proven for that price so far
        self.refusals: dict[Claim, tuple[Claim, Draft]] = {}  # for a gang that did not fit: what fell short, and where
        self._owned, self._owned_price = len(owned), math.fsum(node.price for node in owned)
        if market.minimums:
            alive = Counter(node.type_name for node in owned if node.serving)
            for offer in market.minimums:
                if (number := int(min(offer.type.min_workers - alive[offer.type.name], self.allowed(offer)))) > 0:
                    self.rooms.append(self.buy(offer, number, Tier.NEW_MINIMUM))
        self.bound = self.price

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.rooms, twin.left, twin.bought = list(self.rooms), dict(self.left), self.bought.copy()
        return twin

    def wanting(self, claims: Iterable[Claim]) -> list[Claim]:
        return [claim for claim in claims if self.left[claim]]

    @property
    def nodes_left(self) -> int | None:
        most = self.snapshot.max_workers
        return None if most is None else max(0, most - self._owned - self.bought.total())

    @property
    def price_left(self) -> float | None:
        most = self.snapshot.max_hourly_cost
        return None if most is None else max(0.0, most - self._owned_price - self.price)

    def type_left(self, offer: Buyable) -> int | None:
        """What the type's own max_workers and its stock allow."""
        name, most = offer.type.name, offer.available
        if offer.type.max_workers is not None:
            below_limit = offer.type.max_workers - self.existing.get(name, 0)
            most = below_limit if most is None else min(most, below_limit)
        return None if most is None else max(0, most - self.bought.get(name, 0))

    def allowed(self, offer: Buyable) -> float:
        price_left = self.price_left
        affordable = None if price_left is None or not offer.price else (price_left + PRICE_SLACK) // offer.price
        bounds = self.type_left(offer), self.nodes_left, affordable
        return min((most for most in bounds if most is not None), default=math.inf)

    def buy(self, offer: Buyable, number: int, tier: Tier = Tier.NEW) -> Room:
        self.bought[offer.type.name] += number
        self.price += offer.price * number
        return Room.new(offer, number, tier)

    def give(self, room: Room, wishes: Sequence[Wish]) -> list[Room]:
        """Gives every node of the room what is known to fit. The room splits where a claim ends."""
        rooms = [room]
        for line, each in wishes:
            waiting, rooms = [(room, each) for room in reversed(rooms)], []
            while waiting:
                room, wanted = waiting.pop()
                if not wanted:
                    rooms.append(room)
                    continue
                while not self.left[line[0]]:
                    line.popleft()
                count = min(wanted, self.left[line[0]])
                served, rest = self._serve(room, line[0], count)
                waiting += [(rest, wanted)] if rest else []
                waiting.append((served, wanted - count))
        return rooms

    def follow_holds(self, claims: Sequence[Claim]) -> bool:
        """Puts claims where nodes were bought or kept for them, or else for their like. True if any were."""
        followed = False
        for by_name in (True, False):
            lines: dict[object, list[Claim]] = {}
            for claim in self.wanting(claims):
                lines.setdefault((claim.kind, claim.parts[0][0], claim.name if by_name else ""), []).append(claim)
            if not lines:
                break
            waiting, self.rooms = self.rooms[::-1], []
            while waiting:
                room = waiting.pop()
                if room.hints and (match := self._first_match(room, lines, by_name)):
                    claim, count = match
                    served, rest = self._serve(room, claim, count)
                    waiting += [rest] if rest else []
                    waiting.append(served._replace(hints=_without(room.hints, claim, count, by_name)))
                    followed = True
                else:
                    self.rooms.append(room)
        return followed

    def _serve(self, room: Room, claim: Claim, count: int) -> tuple[Room, Room | None]:
        served, rest = room.split(min(room.number, self.left[claim] // count))
        self.left[claim] -= served.number * count
        return served.giving(claim, count), rest

    def _first_match(self, room: Room, lines: dict[object, list[Claim]], by_name: bool) -> tuple[Claim, int] | None:
        for hint in room.hints:
            line = lines.get((hint.kind, hint.shape, hint.name if by_name else ""), [])
            while line and not self.left[line[0]]:
                del line[0]
            for claim in line:
                wanted = min(self.left[claim], hint.count // claim.parts[0][1])
                if wanted and (count := room.most(claim, wanted, self.market)):
                    return claim, count
                if claim.gang is None and wanted:
                    break
        return None


def _without(hints: tuple[Hold, ...], claim: Claim, count: int, by_name: bool) -> tuple[Hold, ...]:
    followed = {shape: each * count for shape, each in claim.parts}
    kept = []
    for hint in hints:
        if hint.kind is claim.kind and (hint.name == claim.name or not by_name) and followed.get(hint.shape):
            taken = min(hint.count, followed[hint.shape])
            followed[hint.shape] -= taken
            if taken < hint.count:
                kept.append(Hold(hint.kind, hint.name, hint.shape, hint.count - taken))
        else:
            kept.append(hint)
    return tuple(kept)
