"""Decides the order in which claims are served, which nodes hold them, and what is launched for the rest."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from autoscaler.model.demand import Kind, Strategy
from autoscaler.planner import effort, packing
from autoscaler.planner.claims import Claim
from autoscaler.planner.draft import Draft
from autoscaler.planner.in_parts import InParts
from autoscaler.planner.limits import Budget
from autoscaler.planner.node_groups import NodeGroup, Tier
from autoscaler.planner.packing.problem import PRICE_SLACK, Load, Packing, Problem, price_of, score, unserved
from autoscaler.planner.packing_input import PackingInput, stays_anyway

_MOST_GROUP_CLASSES = 300  # beyond these, groups are filled first, and the packer sees only the rest
_MOST_SPREAD_GANGS = 12  # in one problem, to which each adds a dimension
_FEW_KINDS, _FEW_BUNDLES = 8, 30


class Placer:
    def __init__(self, start: Draft) -> None:
        self._start = start

    def serve(self, claims: Sequence[Claim]) -> Draft:
        try:
            return self._at_once(claims)
        except effort.OutOfEffortError:
            left = self._start.effort.left + effort.FOR_A_PLAN - effort.FOR_ALL_AT_ONCE
            parts = InParts(self._start, claims, lambda draft, part: self._together(draft, part, ranked=True))
            return parts.serve(max(left, effort.LEAST_FOR_PARTS))

    def _at_once(self, claims: Sequence[Claim]) -> Draft:
        """Packing everything together is cheapest. Only where it does not all fit does the order matter."""
        work = [claim for claim in claims if claim.kind is not Kind.HEADROOM]
        best = self._together(self._start, work)
        if best.wanting(work):
            drafts = [best]
            is_ranked = work[0].priority != work[-1].priority
            if is_ranked:
                drafts.append(self._together(self._start, work, ranked=True))
            if is_ranked or any(claim.gang for claim in work):
                drafts.insert(0, self._in_turn(work))
            best = min((draft for draft in drafts if not _splits_a_gang(draft, work)), key=lambda d: _score(d, work))
        spare = self._long_lived(best, [claim for claim in claims if claim.kind is Kind.HEADROOM])
        if spare.bought != best.bought and any(claim.kind is not Kind.REQUEST for claim in work):
            # Pending work may have been put where the headroom would have fitted.
            joint = self._together(self._start, claims)
            if not _splits_a_gang(joint, work) and _score(joint, claims) < _score(spare, claims):
                return joint
        return spare

    def _together(self, start: Draft, claims: Sequence[Claim], ranked: bool = False) -> Draft:
        """Pending work and requests share new nodes, so either may be the better one to buy for."""
        pending = [claim for claim in claims if claim.kind is not Kind.REQUEST]
        requests = [claim for claim in claims if claim.kind is Kind.REQUEST]
        half_way = self._pending(start, pending, ranked)
        draft = self._long_lived(half_way, requests, ranked)
        if (
            requests
            and half_way.bought != start.bought
            and (draft.bought != half_way.bought or draft.wanting(requests))
        ):
            other = self._pending(self._long_lived(start, requests, ranked), pending, ranked)
            bound = max(draft.bound, other.bound) if draft.left == other.left else None
            draft = min(draft, other, key=lambda draft: _score(draft, claims))
            draft.bound = bound or draft.bound
        return draft

    def _in_turn(self, claims: Sequence[Claim]) -> Draft:
        draft, refusals = self._start.copy(), {}
        for _, equals in groupby(claims, key=lambda claim: claim.priority):
            level = list(equals)
            refused: dict[object, tuple[Claim, Budget]] = {}
            for first in (claim for claim in level if claim.gang and claim.is_first):
                assert first.gang
                likeness = first.gang.strategy, first.gang.bundles, first.gang.placed_on
                if likeness not in refused:
                    tried = self._pending(draft, first.siblings)
                    if not (short := tried.wanting(first.siblings)):
                        draft = tried
                        continue
                    refused[likeness] = short[0], Budget.of(tried)
                refusals[first] = refused[likeness]
            draft = self._together(draft, [claim for claim in level if not claim.gang])
        draft.refusals = refusals
        return draft

    def _pending(self, start: Draft, claims: Sequence[Claim], ranked: bool = False) -> Draft:
        if not claims:
            return start
        draft = _copy_of(start)
        is_whole = not draft.follow_holds(claims) and start is self._start
        batches = _batches(draft.wanting(claims))
        draft.effort.expect((len(batches) - 1) * (10_000 + len(draft.groups) * 2))
        for batch in batches:
            self._place(draft, batch, ranked, is_whole)
            is_whole = False
        return draft

    def _long_lived(self, start: Draft, claims: Sequence[Claim], ranked: bool = False) -> Draft:
        """Requests and headroom stay for long. They move off their nodes only for a gain, so they never flip."""
        if not claims:
            return start
        held = _copy_of(start)
        followed = held.follow_holds(claims)
        self._place(held, held.wanting(claims), ranked, not followed and start is self._start)
        if held.bought != start.bought or held.wanting(claims):
            if not followed:
                return held
            afresh = start.copy()
            self._place(afresh, claims, ranked, start is self._start)
            return min(held, afresh, key=lambda draft: _score(draft, claims))
        burden = _burden(held, claims[0].kind)
        if burden == (0, 0):
            return held
        afresh = self._on_fewest_idle(start, claims)
        return afresh if not afresh.wanting(claims) and _burden(afresh, claims[0].kind) < burden else held

    def _on_fewest_idle(self, start: Draft, claims: Sequence[Claim]) -> Draft:
        draft = start.copy()
        least = draft.index.least_price * 1e-6
        _fill(
            draft,
            PackingInput(draft, claims, lambda group: 0.0 if group.tier <= Tier.IDLE and stays_anyway(group) else None),
        )
        if wanting := draft.wanting(claims):
            idle = PackingInput(
                draft, wanting, lambda group: None if stays_anyway(group) else group.example.price + least
            )
            if idle.group_classes:
                idle.apply(self._pack(idle.problem()).loads)
        if wanting := draft.wanting(claims):
            _fill(draft, PackingInput(draft, wanting, lambda group: float(group.tier)))
        return draft

    def _place(self, draft: Draft, claims: Sequence[Claim], ranked: bool, is_whole: bool) -> None:
        """`is_whole`: no choice has been made yet, so the packer's bound holds for the plan."""
        if not claims:
            return
        nudge = draft.index.least_price * 1e-8

        def cost_of(group: NodeGroup) -> float:
            return nudge * group.tier

        inputs = PackingInput(draft, claims, cost_of, ranked)
        loads: Sequence[Load] = []
        if inputs.group_classes:
            loads = packing.fill_existing(problem := inputs.problem())
            if not any(unserved(problem, loads)):
                inputs.apply(loads)
                return
            if not loads or inputs.group_classes > _MOST_GROUP_CLASSES:
                inputs.apply(loads)
                inputs, is_whole = (
                    PackingInput(draft, draft.wanting(claims), lambda _: None, ranked),
                    is_whole and not loads,
                )
        may_buy = draft.nodes_left != 0 and bool(draft.index.offers)
        if may_buy or inputs.group_classes:
            in_few = any(claim.gang and claim.gang.strategy is Strategy.PACK for claim in claims)
            answer = self._cheapest(inputs, may_buy, in_few)
            inputs.apply(answer.loads)
            draft.bound += answer.bound if is_whole else 0.0

    def _cheapest(self, inputs: PackingInput, may_buy: bool, in_few: bool) -> Packing:
        problem = inputs.problem(may_buy, in_few)
        answer = self._pack(problem)
        new = sum(load.number for load in answer.loads if problem.bins[load.bin].price is not None)
        is_crowding = new > 1 and problem.max_new is not None and problem.max_new / 2 < new
        if is_crowding and not in_few and not _is_large(problem):
            # Small nodes would use up max_workers, and leave nothing for the demand that comes next.
            other = self._pack(inputs.problem(may_buy, in_few=True))
            ours, theirs = (
                (score(problem, list(loads))[0], price_of(problem, loads)) for loads in (answer.loads, other.loads)
            )
            if theirs <= (ours[0], ours[1] + PRICE_SLACK):
                return other
        return answer

    def _pack(self, problem: Problem) -> Packing:
        work, ours = packing.work_of_thoroughness(problem), self._start.effort
        is_thorough = not work or work <= ours.left - ours.reserve
        ours.spend(work * is_thorough)
        return packing.pack(problem, is_thorough)


def _copy_of(draft: Draft) -> Draft:
    """With the effort of following its holds."""
    draft.effort.spend(50 + len(draft.left) * 0.02 + len(draft.groups) * 0.1 + draft.holds * 3)
    return draft.copy()


def _is_large(problem: Problem) -> bool:
    return len(problem.items) > _FEW_KINDS and sum(item.number for item in problem.items) > _FEW_BUNDLES


def _fill(draft: Draft, inputs: PackingInput) -> None:
    if inputs.group_classes:
        inputs.apply(packing.fill_existing(inputs.problem()))


def _batches(claims: Sequence[Claim]) -> list[list[Claim]]:
    spread = list(dict.fromkeys(claim.need.apart for claim in claims if claim.need.apart >= 0))
    batch_of = {gang: place // _MOST_SPREAD_GANGS for place, gang in enumerate(spread)}
    last = max(batch_of.values(), default=0)
    batches: list[list[Claim]] = [[] for _ in range(last + 1)]
    for claim in claims:
        batches[batch_of.get(claim.need.apart, last)].append(claim)
    return batches


def _splits_a_gang(draft: Draft, claims: Sequence[Claim]) -> bool:
    return any(
        draft.wanting(claim.siblings) and any(draft.left[sibling] < sibling.count for sibling in claim.siblings)
        for claim in claims
        if claim.gang and claim.is_first
    )


def _score(draft: Draft, claims: Sequence[Claim]) -> tuple[list[int], float]:
    """Lower is better: the bundles left over, from the highest priority down, and then the price."""
    short: Counter[int] = Counter()
    for claim in claims:
        short[claim.priority] += draft.left[claim] * sum(each for _, each in claim.parts)
    return list(short.values()), round(draft.price, 9)


def _burden(draft: Draft, kind: Kind) -> tuple[int, float]:
    """The bundles of this kind that wait for a boot, and the price of the idle nodes that stay for them alone."""
    waiting, price = 0, 0.0
    for group in draft.groups:
        if group.tier > Tier.IDLE:
            waiting += group.number * sum(count for claim, count in group.given if claim.kind is kind)
        elif group.tier is Tier.IDLE and group.given and all(claim.kind is kind for claim, _ in group.given):
            price += group.number * (group.example.price + 1e-6)
    return waiting, round(price, 7)
