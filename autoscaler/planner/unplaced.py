"""Explains why a bundle could not be placed."""

from collections.abc import Collection
from functools import cached_property
from itertools import chain, islice

import numpy as np

from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources, format_amount
from autoscaler.model.demand import Kind, Strategy
from autoscaler.model.errors import did_you_mean
from autoscaler.model.labels import LabelRule, Selector
from autoscaler.planner.claims import Claim, Need
from autoscaler.planner.draft import Draft
from autoscaler.planner.fit_table import FitTable
from autoscaler.planner.limits import Budget
from autoscaler.planner.node_groups import Space
from autoscaler.planner.packing.bits import as_integer
from autoscaler.planner.snapshot import Cause, NodeView, Unplaced

_ADD_A_TYPE = "add a larger type to"
_MOST_TYPES_NAMED = 3
_MOST_READ = 50  # types or nodes, for one reason
_MOST_WORDS_COMPARED = 20_000  # a near miss takes long to look for


def describe_unplaced(entry: Unplaced) -> str:
    what = f"{entry.count} x {entry.shape}" if entry.shape else "all bundles"
    whose = {Kind.DEMAND: "", Kind.HEADROOM: " of headroom"}.get(entry.kind, f" of {entry.kind} {entry.name}")
    return f"{what}{whose}: {entry.reason}"


class Obstacles:
    def __init__(self, start: Draft) -> None:
        self._index, self._snapshot = start.index, start.snapshot
        self._hints_left = _MOST_WORDS_COMPARED
        self._limits: dict[tuple[Budget, int], tuple[Cause, str]] = {}
        self._exhausted: dict[Budget, list[int]] = {}

    def impossible(self, claim: Claim) -> str | None:
        """Why no type and no node could ever hold the claim."""
        need = claim.need
        if self._index.eligible(need) or self._node_for(need):
            return None
        if elsewhere := self._in_another_region(need):
            return elsewhere
        together = "STRICT_PACK on one node " if claim.gang and claim.gang.strategy is Strategy.STRICT_PACK else ""
        if reason := self._unknown_resource(need):
            remedy = "add it to a type's resources in"
        elif reason := self._unknown_labels(need.selector):
            remedy = f"add {'a type with such labels' if need.selector else 'one'} to"
        else:
            reason, remedy = self._too_large(need), _ADD_A_TYPE
        return f"{together}{reason}; {'if not, ' if reason.endswith('?)') else ''}{remedy} {self._snapshot.types_key}"

    def limit(self, claim: Claim, draft: Budget) -> tuple[Cause, str]:
        """What stopped the draft from buying more for it."""
        eligible = self._index.eligible(claim.need) & ~self._index.prepaid
        if not eligible:
            node = self._node_for(claim.need)
            remedy = f"{_ADD_A_TYPE} {self._snapshot.types_key}"
            return Cause.LIMIT, f"no type can hold it, and {node}, which can, has no room left; {remedy}"
        if (draft, eligible) not in self._limits:
            self._limits[draft, eligible] = self._limit_on(eligible, draft)
        cause, reason = self._limits[draft, eligible]
        other = self._in_another_region(claim.need) if draft.nodes_left != 0 else ""
        return cause, "; ".join(filter(None, (reason, other)))

    def _in_another_region(self, need: Need) -> str:
        if other := next(self._index.members(self._index.elsewhere(need)), None):
            return (
                f"the cluster is in {self._index.region}, and {other.type.name} in {other.type.region} would hold it: "
                "select that region, or set multi_region"
            )
        return ""

    def _limit_on(self, eligible: int, draft: Budget) -> tuple[Cause, str]:
        if draft.nodes_left == 0:
            return Cause.LIMIT, draft.node_limit_reached
        index = self._index
        if draft not in self._exhausted:
            causes = [draft.obstacle(offer)[0] if draft.type_left(offer) == 0 else "" for offer in index.offers]
            self._exhausted[draft] = [as_integer(np.array(causes) == each) for each in (Cause.UNAVAILABLE, Cause.LIMIT)]
        unavailable, at_limit = (types & eligible for types in self._exhausted[draft])
        reasons: dict[str, None] = {}
        unread = (unavailable | at_limit).bit_count()
        for offer in islice(chain(index.members(unavailable), index.members(at_limit)), _MOST_READ):
            if (reason := draft.obstacle(offer)[1]) not in reasons and len(reasons) == _MOST_TYPES_NAMED:
                break
            reasons[reason], unread = None, unread - 1
        listed = [*reasons, *[f"{unread} more types are held back too"] * bool(unread)]
        listed += [draft.obstacle(offer)[1] for offer in islice(index.members(eligible ^ unavailable ^ at_limit), 1)]
        return Cause.UNAVAILABLE if unavailable else Cause.LIMIT, "; ".join(listed)

    @cached_property
    def _nodes(self) -> list[NodeView]:
        """Those that may offer what no type does."""
        unlike = {}
        for node in self._snapshot.nodes:
            known = self._index.by_name.get(node.type_name)
            if node.serving and not (known and node.total == known.resources and node.labels in known.offered_labels):
                unlike[node.total, frozenset(node.labels.items())] = node
        return list(unlike.values())

    @cached_property
    def _node_table(self) -> FitTable:
        return FitTable([node.total for node in self._nodes], [node.labels for node in self._nodes])

    def _node_for(self, need: Need) -> str | None:
        nodes = (self._nodes[row] for row in self._node_table.candidates(need, _MOST_READ))
        return next((f"node {node.id}" for node in nodes if Space.of(node.total).most(need, 1)), None)

    @cached_property
    def _resource_names(self) -> set[str]:
        return {*self._index.table.amounts, *self._node_table.amounts}

    @cached_property
    def _label_values(self) -> dict[str, set[str]]:
        types, nodes = self._index.table.labelled, self._node_table.labelled
        values = {key: {*types.get(key, ()), *nodes.get(key, ())} for key in (*types, *nodes)}
        for offer in self._snapshot.types:
            for key, value in (pair for labels in offer.type.offered_labels for pair in labels.items()):
                values.setdefault(key, set()).add(value)
        return values

    def _hint(self, word: str, known: Collection[str]) -> str:
        self._hints_left -= len(known) + 20
        return did_you_mean(word, known) if self._hints_left >= 0 else ""

    def _unknown_resource(self, need: Need) -> str | None:
        name = min((name for name in need.resources if name not in self._resource_names), default=None)
        if name is None:
            return None
        if name in (CPU, GPU, MEMORY):
            return f"needs {name}, which no type declares{self._hint(name, self._resource_names)}"
        return f"needs {name}, an unknown resource: no type has it{self._hint(name, self._resource_names)}"

    def _unknown_labels(self, selector: Selector) -> str | None:
        if self._index.matching(selector) or self._node_table.matching(selector).any():
            return None
        if not selector:
            return "there are no instance types"
        hints = (self._label_hint(rule) for rule in selector.rules if not rule.negated)
        return f"no type has labels that match {selector}{next(filter(None, hints), '')}"

    def _label_hint(self, rule: LabelRule) -> str:
        values = self._label_values.get(rule.key)
        if values is None:
            return self._hint(rule.key, self._label_values)
        return self._hint(rule.values[0], values) if values.isdisjoint(rule.values) else ""

    def _too_large(self, need: Need) -> str:
        """Narrows the types resource by resource, scarcest first, and names the one at which none is left."""
        index = self._index
        types, met = index.matching(need.selector), Resources()
        if not types:
            return f"no node that matches {need.selector} is large enough, and no type matches it"
        by_scarcity = sorted(need.resources.items(), key=lambda p: ((types & index.with_at_least(*p)).bit_count(), p))
        for name, amount in by_scarcity:
            if not types & index.with_at_least(name, amount):
                largest = index.with_most(name, types).type
                among = (f" with {met}" if met else "") + (f" where {need.selector}" if need.selector else "")
                most = format_amount(name, largest.resources.get(name, 0))
                gap = f"the most on any type{among} is {most} ({largest.name})"
                return f"needs {format_amount(name, amount)} {name}; " + (
                    gap if name in largest.resources else f"no type{among} has any"
                )
            types &= index.with_at_least(name, amount)
            met = Resources({**met, name: amount})
        return "needs GPU shares that cannot be arranged on the devices of any type"
