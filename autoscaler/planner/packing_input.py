"""Turns claims, node groups and types into a packing problem, and writes the answer into the draft."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from autoscaler.model.labels import Selector
from autoscaler.planner.claims import Claim, Need, hardest_first
from autoscaler.planner.draft import Draft
from autoscaler.planner.fit_table import FitTable
from autoscaler.planner.limits import Cap
from autoscaler.planner.node_groups import NodeGroup, Tier
from autoscaler.planner.packing.bits import as_integer
from autoscaler.planner.packing.problem import Bin, Item, Load, Problem


class PackingInput:
    """The claims are all requests, or all take free room. Bins are the groups, and after them the types."""

    def __init__(
        self, draft: Draft, claims: Sequence[Claim], cost_of: Callable[[NodeGroup], float | None], ranked: bool = False
    ) -> None:
        """`cost_of` is None for a group that is not to be used. Unless `ranked`, priorities count only among equals."""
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
        draft.effort.spend(200 + len(claims) * 3 + len(lines) * (8 + len(self._names) * 0.15) + len(draft.groups) * 1.5)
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
        self._classes = self._group_classes(cost_of)

    @property
    def group_classes(self) -> int:
        return len(self._classes)

    def problem(self, may_buy: bool = False, in_few: bool = False) -> Problem:
        draft, index = self._draft, self._draft.index
        self._pay_for_packing(len(self._classes) + len(index.offers) * may_buy)
        bins = [
            bin._replace(limit=sum(draft.groups[at].number for at in places)) for (bin, *_), places in self._classes
        ]
        masks, caps = self._group_masks(), dict[Cap, int]()
        if may_buy:
            masks = [
                mask | index.eligible(need) << len(bins) for mask, (_, need) in zip(masks, self._keys, strict=True)
            ]
            apart = (1,) * len(self._spread)
            sizes = index.sizes(tuple(self._names))
            is_unlimited = index.is_unlimited and not draft.snapshot.max_resources
            for offer, size, cost, devices in zip(index.offers, sizes, index.costs[in_few], index.devices, strict=True):
                shared = () if is_unlimited else draft.shared_uses(offer, index)
                uses = tuple([(caps.setdefault(cap, len(caps)), n) for cap, n in shared]) if shared else ()
                limit = None if is_unlimited else draft.own_left(offer)
                bins.append(Bin(size + apart or (0,), cost, limit, offer.price, devices, (), uses))
        items = tuple(
            Item(size, number, mask, rank, need.shares)
            for size, number, mask, (rank, need) in zip(self._sizes, self._numbers, masks, self._keys, strict=True)
        )
        if not may_buy:
            return Problem(items, tuple(bins))
        return Problem(items, tuple(bins), draft.nodes_left, draft.price_left, tuple(map(draft.left_of, caps)))

    def _pay_for_packing(self, bins: int) -> None:
        """For first fit, which looks at every bin for each item, and at the bins that the items before it filled."""
        items, dimensions = len(self._keys), len(self._sizes[0]) + 2
        for_an_item = 130 + 150 * self._has_shares + (bins + items / 2) * dimensions * 0.003
        self._draft.effort.spend(1_000 + bins * (8 + dimensions * 0.2) + items * for_an_item)

    def apply(self, loads: Iterable[Load]) -> None:
        draft = self._draft
        unused = [deque((at, draft.groups[at]) for at in places) for _, places in self._classes]
        replaced: dict[int, list[NodeGroup]] = {}
        bought: list[NodeGroup] = []
        for load in sorted(loads, key=lambda load: (load.bin, -load.number)):
            wishes = [(self._lines[item], count) for item, count in load.filling]
            if load.bin >= len(unused):
                bought += draft.give(draft.buy(draft.index.offers[load.bin - len(unused)], load.number), wishes)
                continue
            number = load.number
            while number:
                at, group = unused[load.bin].popleft()
                taken, rest = group.split(min(number, group.number))
                replaced.setdefault(at, []).extend(draft.give(taken, wishes))
                number -= taken.number
                if rest:
                    unused[load.bin].appendleft((at, rest))
        for at, group in (groups[0] for groups in unused if groups):
            if at in replaced:
                replaced[at].append(group)
        # Known only now. It includes the describing of the launches.
        draft.effort.left -= sum(100 + 20 * len(part.given) + len(draft.index.offers) * 0.15 for part in bought)
        draft.effort.left -= 40 * sum(map(len, replaced.values()))
        draft.groups = [part for at, group in enumerate(draft.groups) for part in replaced.get(at, (group,))] + bought

    def _group_classes(
        self, cost_of: Callable[[NodeGroup], float | None]
    ) -> list[tuple[tuple[Bin, int, bytes], list[int]]]:
        """Groups that are the same to these claims: the bin, its type if special, its selectors; and where they are."""
        index = self._draft.index
        least = [
            (name, amount)
            for name, amount in zip(self._names, map(min, zip(*self._sizes, strict=True)), strict=False)
            if amount
        ]
        usable = []
        for at, group in enumerate(self._draft.groups):
            room = group.space(self._kind).resources
            for name, amount in least:
                if room.get(name, 0) < amount:
                    break
            else:
                usable += [(at, group, cost)] if (cost := cost_of(group)) is not None else []
        for_each = 4 + len(self._names) * 0.15 + len(self._spread) * 0.3 + bool(self._selectors) * 4
        self._draft.effort.spend(len(usable) * (for_each + len(self._selectors) * 0.02))
        table = FitTable([{}] * len(usable), [group.example.labels for _, group, _ in usable])
        matches = np.array([table.matching(selector) for selector in self._selectors] or [np.ones(len(usable), bool)]).T
        classes: dict[tuple[Bin, int, bytes], list[int]] = {}
        for (at, group, cost), matched in zip(usable, matches, strict=True):
            space, node = group.space(self._kind), group.example
            capacity = [space.resources.get(name, 0) for name in self._names]
            if self._spread:
                capacity += group.free_of(self._spread.values())
            gpus = space[1:] if self._has_shares else ()
            special = (index.dedicated | index.remote) & index.places[node.type_name]
            bin = Bin(tuple(capacity) or (0,), cost, None, None, *gpus)
            classes.setdefault((bin, special if node.owned else 0, matched.tobytes()), []).append(at)
        return list(classes.items())

    def _group_masks(self) -> list[int]:
        keys = [key for key, _ in self._classes]
        matches = np.frombuffer(b"".join(key[2] for key in keys), bool).reshape(-1, max(1, len(self._selectors))).T
        matching = {Selector(): (1 << len(keys)) - 1} | dict(
            zip(self._selectors, map(as_integer, matches), strict=False)
        )
        index, needs = self._draft.index, [need for _, need in self._keys]
        dedicated, remote = (
            as_integer(np.array([key[1] & types != 0 for key in keys], bool))
            for types in (index.dedicated, index.remote)
        )
        masks = [matching[need.selector] & ~(dedicated if dedicated and index.closed(need) else 0) for need in needs]
        if remote and any(index.eligible(need) & index.remote for need in needs):
            # Otherwise work that may not buy there would take its nodes from work that may, which would buy more.
            masks = [mask & ~(remote if index.elsewhere(need) else 0) for mask, need in zip(masks, needs, strict=True)]
        return masks


def stays_anyway(group: NodeGroup) -> bool:
    return group.tier is not Tier.IDLE or bool(group.given)
