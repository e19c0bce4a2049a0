"""The planner's entry point: what to launch, what to terminate, and what cannot be served."""

import gc
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Hold, Kind, Request
from autoscaler.planner.claims import Claim, claims_of
from autoscaler.planner.draft import Draft
from autoscaler.planner.keeping_together import in_one_region, with_gangs_pinned
from autoscaler.planner.launches import launches_of, purpose
from autoscaler.planner.node_groups import NodeGroup, Tier
from autoscaler.planner.offerings import rules_on_offerings
from autoscaler.planner.pacing import pace
from autoscaler.planner.placement import Placer
from autoscaler.planner.scale_down import scale_down
from autoscaler.planner.snapshot import Buyable, Cause, Plan, Snapshot, Unplaced
from autoscaler.planner.type_index import index_of
from autoscaler.planner.unplaced import Obstacles

_DEFERRED = "more is waiting than one tick can plan, so a later tick plans this"
_KEPT_FOR_DEFERRED = "work that has not been planned yet may need it"


def plan(snapshot: Snapshot) -> Plan:
    # With many nodes, the collector's passes over objects that are all still in use take a third of the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _plan(snapshot)
    finally:
        if was_collecting:
            gc.enable()


def _plan(snapshot: Snapshot) -> Plan:
    index = index_of(snapshot.types)
    has_claims = snapshot.demand or snapshot.gangs or snapshot.requests or snapshot.headroom
    served = in_one_region(snapshot, _serve_together) if has_claims or index.minimums else Plan()
    endings, for_minimum = scale_down(snapshot, index, {*served.placed, *served.kept})
    if any(ending.node_id in served.placed for ending in endings):
        # A lowered limit takes nodes that were counted on.
        going = {ending.node_id for ending in endings}
        nodes = tuple(node._replace(leaving=True) if node.id in going else node for node in snapshot.nodes)
        served = in_one_region(replace(snapshot, nodes=nodes), _serve_together)
    if not endings and not for_minimum:
        return served
    return replace(served, terminate=tuple(endings), kept={**for_minimum, **served.kept})


def why_never(snapshot: Snapshot, request: Request) -> str | None:
    """Why the request could not be met even with the cluster to itself and everything in stock."""
    types = tuple(Buyable(offer.type, offer.type.offerings[0].price) for offer in snapshot.types)
    others = tuple(node for node in snapshot.nodes if not node.owned)
    alone = Snapshot(types, others, (), (), (request,), (), snapshot.max_workers, snapshot.max_hourly_cost)
    alone = replace(
        alone, max_resources=snapshot.max_resources, multi_region=snapshot.multi_region, types_key=snapshot.types_key
    )
    unplaced = sorted(plan(alone).unplaced, key=lambda entry: entry.cause is not Cause.IMPOSSIBLE)
    if unplaced and unplaced[0].cause is not Cause.IMPOSSIBLE:
        # The nodes that are up may be larger than their type says, or have been bought at a lower price.
        as_it_is = plan(replace(alone, nodes=snapshot.nodes))
        unplaced = unplaced if as_it_is.unplaced else []
    return next((entry.reason for entry in unplaced if entry.cause is not Cause.DEFERRED), None)


def _serve_together(snapshot: Snapshot) -> Plan:
    return _serve(with_gangs_pinned(snapshot, _serve))


def _serve(snapshot: Snapshot) -> Plan:
    claims = claims_of(snapshot)
    rules = rules_on_offerings(claim.need.selector for claim in claims)
    start = Draft(snapshot, index_of(snapshot.types, rules, snapshot.region), claims)
    obstacles = Obstacles(start)
    impossible = {claim: reason for claim in claims if (reason := obstacles.impossible(claim))}
    ruled_out = _with_their_gangs(impossible)
    draft = Placer(start).serve([claim for claim in claims if claim not in ruled_out])
    groups, paced, why_paced = pace(draft)
    waiting = _with_their_gangs(claim for claim in paced if claim.gang)
    if in_part := waiting | _with_their_gangs(claim for claim in draft.wanting(claims) if claim.gang):
        groups = [
            group._replace(given=tuple(pair for pair in group.given if pair[0] not in in_part)) for group in groups
        ]
    placed: dict[str, tuple[Hold, ...]] = {}
    spare = (node.id for node in snapshot.nodes if node.owned and node.serving and not node.busy)
    kept = dict.fromkeys(spare, _KEPT_FOR_DEFERRED) if draft.resume_at else {}
    for group in groups:
        if group.given and not group.is_new:
            ids, holds = [node.id for node in group.nodes[group.start : group.start + group.number]], group.holds()
            placed.update(dict.fromkeys(ids, holds))
            if group.tier > Tier.BUSY:
                kept.update(dict.fromkeys(ids, f"needed for {purpose(holds)}"))
    unplaced = list(_unplaced(claims, draft, obstacles, impossible))
    unplaced += [_entry(claim, count, Cause.PACED, why_paced) for claim, count in paced.items() if not claim.gang]
    unplaced += [_entry(c, 0, Cause.PACED, why_paced) for c in claims if c in waiting and c.is_first]
    price = math.fsum(group.example.price * group.number for group in groups if group.is_new)
    bound = start.bound if paced else draft.bound
    if bound < price * (1 - 1e-9):
        bound = max(bound, _bound_by_resource(start, groups))
    launches = launches_of(groups, draft)
    paid = math.fsum(each.offering.price * each.count for each in launches if each.offering)
    return Plan(launches, (), tuple(unplaced), placed, kept, paid, min(bound, price), draft.resume_at)


def _with_their_gangs(claims: Iterable[Claim]) -> set[Claim]:
    firsts = {claim.siblings[0] if claim.gang else claim for claim in claims}
    return {sibling for first in firsts for sibling in first.siblings or (first,)}


def _unplaced(
    claims: Sequence[Claim], draft: Draft, obstacles: Obstacles, impossible: Mapping[Claim, str]
) -> Iterator[Unplaced]:
    for claim in claims:
        members = claim.siblings or [claim]
        if not claim.is_first or not draft.wanting(members):
            continue
        if reason := next(filter(None, map(impossible.get, members)), None):
            yield _entry(claim, claim.count, Cause.IMPOSSIBLE, reason)
        elif claim in draft.deferred:
            yield _entry(claim, draft.left[claim], Cause.DEFERRED, _DEFERRED)
        else:
            cause, reason = obstacles.limit(*draft.refusals.get(claim, (claim, draft)))
            yield _entry(claim, draft.left[claim], cause, f"all or nothing: {reason}" if claim.gang else reason)


def _entry(claim: Claim, count: int, cause: Cause, reason: str) -> Unplaced:
    if claim.gang:
        return Unplaced(claim.kind, claim.name, None, sum(count for _, count in claim.gang.bundles), cause, reason)
    return Unplaced(claim.kind, claim.name, claim.parts[0][0], count, cause, reason)


def _bound_by_resource(start: Draft, groups: Sequence[NodeGroup]) -> float:
    """What is missing of any one resource costs at least its lowest price per unit."""
    bound = 0.0
    for kind in (Kind.DEMAND, Kind.REQUEST):
        counts: Counter[Resources] = Counter()
        for group in groups:
            for claim, each in group.given:
                if (claim.kind is Kind.REQUEST) == (kind is Kind.REQUEST):
                    counts[claim.need.resources] += each * group.number
        if not counts:
            continue
        there = Resources.total(group.space(kind).resources.times(group.number) for group in start.groups)
        for name, missing in Resources.total(size.times(count) for size, count in counts.items()).minus(there).items():
            offers = start.index.members(start.index.with_at_least(name, 1))
            bound = max(bound, missing * min((offer.price / offer.type.resources[name] for offer in offers), default=0))
    return start.price + bound
