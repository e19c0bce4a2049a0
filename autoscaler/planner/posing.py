"""Poses claims, rooms and the market as a packing problem, and writes the answer into the draft."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from autoscaler.model.labels import Selector
from autoscaler.planner.claims import Claim, Need, hardest_first
from autoscaler.planner.draft import Draft
from autoscaler.planner.packing.problem import Bin, Item, Load, Problem
from autoscaler.planner.rooms import Room, Tier


class Posed:
    """The claims are all requests, or all take free room. Bins are the rooms, and after them the types."""

    def __init__(
        self, draft: Draft, claims: Sequence[Claim], cost_of: Callable[[Room], float | None], ranked: bool = False
    ) -> None:
        """`cost_of` is None for a room that is not to be used. Unless `ranked`, priorities count only among equals."""
        self._draft, self._kind = draft, claims[0].kind
        ranks = {priority: rank for rank, priority in enumerate(sorted({-claim.priority for claim in claims}))}
        lines: dict[tuple[int, Need], deque[Claim]] = {}
        for claim in claims:
            lines.setdefault((ranks[-claim.priority] if ranked else 0, claim.need), deque()).append(claim)
        self._keys = sorted(lines, key=lambda key: (key[0], hardest_first(key[1])))
        self._lines = [lines[key] for key in self._keys]
        self._names = sorted({name for _, need in lines for name in need.resources})
        self._spread = {claim.need.apart: claim for claim in claims if claim.need.apart >= 0}
        self._selectors = list({need.selector: None for _, need in lines if need.selector})
        self._sizes = [
            (
                *(need.resources.get(name, 0) for name in self._names),
                *(int(need.apart == gang) for gang in self._spread),
                0,
            )[: max(1, len(self._names) + len(self._spread))]
            for _, need in self._keys
        ]
        self._numbers = [sum(draft.left[claim] for claim in line) for line in self._lines]
        self._has_shares = any(need.shares for _, need in lines)
        self._classes = self._room_classes(cost_of)

    @property
    def room_classes(self) -> int:
        return len(self._classes)

    def problem(self, may_buy: bool = False, in_few: bool = False) -> Problem:
        draft, market = self._draft, self._draft.market
        bins = [bin._replace(limit=sum(draft.rooms[at].number for at in places)) for (bin, *_), places in self._classes]
        masks = self._room_masks()
        if may_buy:
            masks = [
                mask | market.eligible(need) << len(bins) for mask, (_, need) in zip(masks, self._keys, strict=True)
            ]
            apart = (1,) * len(self._spread)
            for offer, cost, devices in zip(market.offers, market.costs[in_few], market.devices, strict=True):
                capacity = (*[offer.type.resources.get(name, 0) for name in self._names], *apart) or (0,)
                bins.append(Bin(capacity, cost, draft.type_left(offer), offer.price, devices))
        items = tuple(
            Item(size, number, mask, rank, need.shares)
            for size, number, mask, (rank, need) in zip(self._sizes, self._numbers, masks, self._keys, strict=True)
        )
        return Problem(items, tuple(bins), *((draft.nodes_left, draft.price_left) if may_buy else (None, None)))

    def apply(self, loads: Iterable[Load]) -> None:
        draft = self._draft
        unused = [deque((at, draft.rooms[at]) for at in places) for _, places in self._classes]
        replaced: dict[int, list[Room]] = {}
        bought: list[Room] = []
        for load in sorted(loads, key=lambda load: (load.bin, -load.number)):
            wishes = [(self._lines[item], count) for item, count in load.filling]
            if load.bin >= len(unused):
                bought += draft.give(draft.buy(draft.market.offers[load.bin - len(unused)], load.number), wishes)
                continue
            number = load.number
            while number:
                at, room = unused[load.bin].popleft()
                taken, rest = room.split(min(number, room.number))
                replaced.setdefault(at, []).extend(draft.give(taken, wishes))
                number -= taken.number
                if rest:
                    unused[load.bin].appendleft((at, rest))
        for at, room in (rooms[0] for rooms in unused if rooms):
            if at in replaced:
                replaced[at].append(room)
        draft.rooms = [part for at, room in enumerate(draft.rooms) for part in replaced.get(at, (room,))] + bought

    def _room_classes(self, cost_of: Callable[[Room], float | None]) -> list[tuple[tuple[Bin, int, int], list[int]]]:
        """Rooms that are the same to these claims: the bin, its dedicated type, its selectors; and where they are."""
        market = self._draft.market
        least = [
            (name, amount)
            for name, amount in zip(self._names, map(min, zip(*self._sizes, strict=True)), strict=False)
            if amount
        ]
        classes: dict[tuple[Bin, int, int], list[int]] = {}
        for at, room in enumerate(self._draft.rooms):
            space, node = room.space(self._kind), room.example
            if any(space.resources.get(name, 0) < amount for name, amount in least) or (cost := cost_of(room)) is None:
                continue
            capacity = [space.resources.get(name, 0) for name in self._names]
            capacity += [int(not room.is_taken_for(claim)) for claim in self._spread.values()]
            gpus = space[1:] if self._has_shares else ()
            dedicated = market.dedicated & 1 << market.index[node.type_name] if node.type_name in market.index else 0
            matched = sum(1 << bit for bit, selector in enumerate(self._selectors) if selector.matches(node.labels))
            key = Bin(tuple(capacity) or (0,), cost, None, None, *gpus), dedicated if node.owned else 0, matched
            classes.setdefault(key, []).append(at)
        return list(classes.items())

    def _room_masks(self) -> list[int]:
        keys = [key for key, _ in self._classes]
        matching = {Selector(): (1 << len(keys)) - 1}
        for bit, selector in enumerate(self._selectors):
            matching[selector] = sum(1 << place for place, key in enumerate(keys) if key[2] >> bit & 1)
        dedicated = sum(1 << place for place, key in enumerate(keys) if key[1])
        closed = self._draft.market.closed
        return [matching[need.selector] & ~(dedicated if dedicated and closed(need) else 0) for _, need in self._keys]


def stays_anyway(room: Room) -> bool:
    return room.tier is not Tier.IDLE or bool(room.given)
