"""The edits that the search tries."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from autoscaler.model.demand import Shape


class Lever(StrEnum):
    """In the order in which changes are applied and listed."""

    ADD = "add"
    DROP = "drop"
    SPOT = "spot"
    IDLE_TIMEOUT = "idle-timeout"
    MINIMUM = "minimum"
    HEADROOM = "headroom"
    PREPAID = "prepaid"


@dataclass(frozen=True)
class Change:
    lever: Lever
    subject: str | Shape = ""  # a type, a bundle of headroom, or the whole cluster
    value: int | str = 0  # a count, or an idle timeout as a config has it

    def __str__(self) -> str:
        subject, value = self.subject, self.value
        return {
            Lever.ADD: f"add {subject}",
            Lever.DROP: f"drop {subject}",
            Lever.SPOT: f"launch {subject} on spot, or else on demand",
            Lever.IDLE_TIMEOUT: f"set idle_timeout{f' of {subject}' if subject else ''} to {value}",
            Lever.MINIMUM: f"set min_workers of {subject} to {value}",
            Lever.HEADROOM: f"keep headroom for {value} x {subject}" if value else f"keep no headroom for {subject}",
            Lever.PREPAID: f"set prepaid of {subject} to {value}",
        }[self.lever]


Changes = frozenset[Change]
NONE: Changes = frozenset()


def in_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda each: (list(Lever).index(each.lever), str(each.subject)))


def with_changes(changes: Changes, new: Iterable[Change]) -> Changes:
    """Each new one takes the place of any other of its lever and subject."""
    return frozenset({(each.lever, each.subject): each for each in (*changes, *new)}.values())


def values_of(changes: Changes, lever: Lever) -> dict[str | Shape, int | str]:
    return {each.subject: each.value for each in in_order(changes) if each.lever is lever}
