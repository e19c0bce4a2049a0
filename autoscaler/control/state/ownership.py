"""Tells from the owner tags which loop each instance belongs to, and which of two loops must yield."""

import math
from collections.abc import Mapping, Sequence

from autoscaler.control.journal import Journal
from autoscaler.control.ports.provider import TRIAL_OWNER, Instance, Phase
from autoscaler.control.records import Node
from autoscaler.control.snapshot import LISTINGS_TO_CONFIRM

_OVER = (Phase.ENDING, Phase.ENDED)


class Ownership:
    """The cluster belongs to the owner of its oldest instance, and of equally old ones to the lowest owner id."""

    def __init__(self, cluster_name: str, owner: str, owners: set[str], journal: Journal, adopt: bool) -> None:
        """`owners` are this loop's own and those that it has adopted. It is shared among the providers."""
        self._cluster_name, self._journal, self.owner, self.owners = cluster_name, journal, owner, owners
        self._adopting_listings = LISTINGS_TO_CONFIRM if adopt else 0
        self._outranked = self._unrivalled = 0  # listings in a row
        self.conflict: str | None = None
        self.yields = False
        self.trials: list[Instance] = []

    @property
    def must_make_way(self) -> bool:
        return self.yields and self._outranked >= LISTINGS_TO_CONFIRM

    def ours_among(self, instances: Sequence[Instance], nodes: Mapping[str, Node]) -> dict[str, Instance]:
        owners = self.owners
        others = [each for each in instances if each.owner not in owners]
        self.trials = [each for each in others if each.owner == TRIAL_OWNER and each.phase is Phase.RUNNING]
        others = [each for each in others if each.owner != TRIAL_OWNER]
        known = {each.id: each for each in others if each.id in nodes and nodes[each.id].token == each.token}
        rivals = [each for each in others if each.id not in known and each.phase not in _OVER]
        self._adopting_listings -= 1
        if rivals and self._adopting_listings >= 0:
            owners.update(each.owner for each in rivals)
            self._journal.rows["facts", "adopted_owners"] = sorted(owners - {self.owner})
            rivals, self._adopting_listings = [], 0
        ours = {each.id: each for each in instances if each.owner in owners} | known
        self._unrivalled = 0 if rivals else self._unrivalled + 1
        if rivals:
            own = [_rank(each) for each in ours.values() if each.phase not in _OVER]
            self.yields = not own or min(map(_rank, rivals)) < min(own)
            self._outranked = self._outranked + 1 if own and self.yields else 0
            self.conflict = (
                f"instances of cluster {self._cluster_name} belong to another loop and are left alone, such as "
                f"{rivals[0].id} (owner {rivals[0].owner or 'unknown'}; {len(rivals):,} in all). Choose another "
                "cluster_name, or if that loop's state folder is lost, take them over with `autoscaler run --adopt`"
            )
        elif self._unrivalled >= LISTINGS_TO_CONFIRM:
            self.conflict, self.yields, self._outranked = None, False, 0
        self._journal.trouble("ownership", self.conflict)
        return ours


def _rank(instance: Instance) -> tuple[float, str]:
    return math.inf if instance.launched_at is None else instance.launched_at, instance.owner
