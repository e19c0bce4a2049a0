"""Chooses one zone for each gang that needs that, and one region for the cluster, by planning for each in turn."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from autoscaler.model.demand import Gang, Kind, Shape, counted
from autoscaler.model.labels import PROVIDER_LABEL, REGION_LABEL, ZONE_LABEL, LabelRule, Selector
from autoscaler.planner.snapshot import Plan, Snapshot
from autoscaler.planner.type_index import index_of, names_a_place

_MOST_TRIALS = 24  # in one plan, each of which looks at every node
_NODES_A_TRIAL = 5_000

Serve = Callable[[Snapshot], Plan]


def in_one_region(snapshot: Snapshot, serve: Serve) -> Plan:
    """Plans in the region of the oldest node, or with no node, in the region that serves the most for the least."""
    index = index_of(snapshot.types)
    if snapshot.multi_region or len(index.regions) < 2:
        return serve(snapshot)
    types = (index.by_name.get(node.type_name) for node in snapshot.nodes if node.owned and node.serving)
    home = next((each.region for each in types if each and each.region), None)
    return min((serve(replace(snapshot, region=region)) for region in ([home] if home else index.regions)), key=_score)


def with_gangs_pinned(snapshot: Snapshot, serve: Serve) -> Snapshot:
    """A gang stays where nodes were bought for it, for as long as all of it can be had there."""
    if not any(gang.same for gang in snapshot.gangs):
        return snapshot
    labels = _Labels(snapshot)
    alone = replace(snapshot, demand=(), requests=(), headroom=(), upscaling_speed=None)
    trials, pinned = _MOST_TRIALS // (1 + len(snapshot.nodes) // _NODES_A_TRIAL), list[Gang]()
    for gang in sorted((each for each in snapshot.gangs if each.same), key=lambda each: (-each.priority, each.name)):
        choices, scores = list(labels.choices(gang)), []
        for choice in choices[: trials if len(choices) > 1 else 0]:
            scores.append(_score(serve(replace(alone, gangs=(*pinned, choice)))))
            if len(scores) == 1 and gang.name in labels.bought_for and not scores[0][0]:
                break
        trials -= len(scores)
        pinned.append(choices[scores.index(min(scores)) if scores else 0])
    return replace(snapshot, gangs=(*pinned, *(each for each in snapshot.gangs if not each.same)))


def _score(plan: Plan) -> tuple[int, float]:
    return sum(entry.count for entry in plan.unplaced), round(plan.hourly_cost, 9)


class _Labels:
    def __init__(self, snapshot: Snapshot) -> None:
        self._by_id = {node.id: node.labels for node in snapshot.nodes if node.serving}
        offered = (labels for offer in snapshot.types for labels in offer.type.offered_labels)
        self._all, self._region = [*offered, *self._by_id.values()], snapshot.region
        self._values: dict[tuple[str, bool], list[str]] = {}
        self.bought_for: dict[str, Mapping[str, str]] = {
            hold.name: node.labels
            for node in snapshot.nodes
            if node.serving
            for hold in node.holds
            if hold.kind is Kind.GANG
        }

    def choices(self, gang: Gang) -> Iterator[Gang]:
        """The gang with each value of its label written into its selectors. Lacking the label counts as a value."""
        key = gang.same
        # A value of our choosing must not count as the work's own wish to leave the cluster's region.
        stays = bool(self._region) and not any(names_a_place(shape.selector) for shape, _ in gang.bundles)
        if (key, stays) not in self._values:
            near = (each for each in self._all if not stays or each.get(REGION_LABEL, self._region) == self._region)
            self._values[key, stays] = sorted({labels.get(key, "") for labels in near})
        values, before = self._values[key, stays], self.bought_for.get(gang.name, {}).get(key, "")
        if key not in (ZONE_LABEL, REGION_LABEL, PROVIDER_LABEL) and not any(values):
            values = ["any"]  # which no type has, so that a misspelt key is reported
        taken = [self._by_id[node_id].get(key, "") for node_id in sorted(gang.placed_on) if node_id in self._by_id]
        own = [rule for shape, _ in gang.bundles for rule in shape.selector.rules if rule.key == key]
        allowed = [value for value in taken[:1] or values if all(rule.matches({key: value}) for rule in own)]
        # Where its own selectors allow no value, any one shows that it is impossible.
        for value in sorted(allowed, key=lambda value: value != before) or (taken or values)[:1]:
            rule = LabelRule(key, (value,)) if value else LabelRule(key, tuple(filter(None, values)), negated=True)
            yield _with_rule(gang, rule, replacing=bool(allowed)) if rule.values else gang


def _with_rule(gang: Gang, rule: LabelRule, replacing: bool) -> Gang:
    def narrowed(shape: Shape) -> Shape:
        kept = (each for each in shape.selector.rules if each.key != rule.key or not replacing)
        return Shape(shape.resources, Selector(tuple(sorted({*kept, rule}))))

    return replace(gang, bundles=counted((narrowed(shape), count) for shape, count in gang.bundles))
