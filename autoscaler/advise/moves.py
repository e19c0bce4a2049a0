"""Which configs to try next to a given one, going by what its replay showed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from autoscaler.advise.changes import NONE, Change, Changes, Lever, in_order, values_of, with_changes
from autoscaler.advise.shortlist import cheaper_twin
from autoscaler.advise.trial import Result
from autoscaler.config.cluster import Config
from autoscaler.model.catalogue import InstanceType, Market
from autoscaler.model.demand import Shape
from autoscaler.model.values import parse_duration

# The likeliest first, for a config with time to spare and for one that waits too long.
_TIMEOUTS = {False: ("auto", "2m", "1m", "5m", "10m", "30m"), True: ("10m", "20m", "5m", "1h", "auto", "3h")}
_TIMEOUTS_OF_A_TYPE = {False: ("1m", "15m"), True: ("30m", "2h")}
_TYPES_TRIED = 3
_MOSTLY_UP = 0.7


@dataclass(frozen=True)
class Move:
    added: Changes = NONE
    undone: Changes = NONE

    def applied_to(self, changes: Changes) -> Changes:
        result = with_changes(changes - self.undone, self.added)
        gone = {each.subject for each in self.undone if each.lever is Lever.ADD}
        return frozenset(each for each in result if each.subject not in gone)


def _making(*changes: Change) -> Move:
    return Move(frozenset(changes))


def _adding(names: Iterable[str]) -> Move:
    return _making(*(Change(Lever.ADD, name) for name in names))


@dataclass(frozen=True)
class Moves:
    present: Config
    editable: Collection[str]  # the present types that have an entry of their own
    addable: Mapping[str, InstanceType]
    rankings: Sequence[Sequence[str]]  # of the addable types
    on_spot: Collection[str]  # the types that may go on spot
    needed: Collection[Shape]  # by any task, request or headroom
    levers: Collection[Lever]
    discount: float = 0.0

    def first(self, result: Result) -> list[Move]:
        """Whole sets of types, as one type at a time would take too many replays."""
        twins = self._twins(kind for kind in self.present.types if kind.name in result.outcome.types)
        sets = [twins, *([*twins, *ranking[:size]] for size in (12, 3, 6) for ranking in self.rankings)]
        sets.append([*twins, *(name for ranking in self.rankings for name in ranking)])
        return [_adding(names) for names in sets if names and Lever.ADD in self.levers]

    def around(self, changes: Changes, result: Result, is_too_slow: bool) -> list[Move]:
        """The levers take turns, each with its likeliest move first. The empty move is for a trimmed config."""
        types, uses = self._types(changes), result.outcome.types
        used = [types[name] for name in uses if name in self.editable or name in self.addable]
        if is_too_slow:
            # Tasks wait at launches. Otherwise the types are in the order of their cost.
            used.sort(key=lambda kind: -uses[kind.name].launches)
        by_lever = (
            (Lever.SPOT, self._spot(used)),
            (Lever.PREPAID, self._prepaid(changes, used, result)),
            (Lever.IDLE_TIMEOUT, self._timeouts(used, is_too_slow)),
            (Lever.MINIMUM, self._minimums(changes, used, result)),
            (Lever.ADD, self._additions(types, used)),
            (Lever.IDLE_TIMEOUT, self._timeouts_of_types(used, result, is_too_slow)),
            (Lever.HEADROOM, self._headroom(changes, result)),
            (Lever.DROP, self._drops(types, used)),
        )
        streams = [self._together(changes, used), *(moves for lever, moves in by_lever if lever in self.levers)]
        # Without its twin, the planner would pay more for the same node, which can do better only by chance.
        twins = {Change(Lever.ADD, name) for name in self._twins(types.values())}
        rank = {kind.name: number if is_too_slow else -number for number, kind in enumerate(used)}
        undoable = sorted(in_order(changes - twins), key=lambda each: rank.get(str(each.subject), len(used)))
        streams.append(Move(undone=frozenset([each])) for each in undoable)
        useful = ((move for move in moves if self.checked(move.applied_to(changes)) != changes) for moves in streams)
        return [Move(), *(move for turn in zip_longest(*useful) for move in turn if move)]

    def trimmed(self, changes: Changes, result: Result) -> Changes:
        """Without the changes to types that the replay never launched, unless that is what the change is for."""
        unused = self._types(changes).keys() - result.outcome.types.keys()
        return frozenset(each for each in changes if each.subject not in unused or each.lever is Lever.MINIMUM)

    def checked(self, changes: Changes) -> Changes | None:
        """Without the changes that change nothing. None if some work would lose its last type."""
        changes = frozenset(each for each in changes if not self._is_so_already(each))
        kept = [kind for kind in self._types(changes).values() if kind.max_workers != 0]
        if any(each.subject in self.addable and Change(Lever.ADD, each.subject) not in changes for each in changes):
            return None
        dropped = values_of(changes, Lever.DROP)
        if any(each.subject in dropped and each.lever not in (Lever.DROP, Lever.MINIMUM) for each in changes):
            return None
        gone, minimums = (
            [kind for kind in self.present.types if kind.name in dropped],
            values_of(changes, Lever.MINIMUM),
        )
        if any(minimums.get(kind.name, kind.min_workers) for kind in gone):
            return None
        return changes if all(self._can_do_without(kind, kept) for kind in gone) else None

    def _types(self, changes: Changes) -> dict[str, InstanceType]:
        added, dropped = values_of(changes, Lever.ADD), values_of(changes, Lever.DROP)
        kept = {kind.name: kind for kind in self.present.types if kind.name not in dropped}
        return kept | {name: kind for name, kind in self.addable.items() if name in added}

    def _twins(self, types: Iterable[InstanceType]) -> list[str]:
        return [name for kind in types if (name := cheaper_twin(kind, list(self.addable.values())))]

    def _can_do_without(self, kind: InstanceType, kept: Sequence[InstanceType]) -> bool:
        """A label or a resource that it alone has is there for some work, whether or not the trace shows that work."""
        stands_in = (
            other.provider == kind.provider
            and other.dedicated <= kind.dedicated
            and kind.resources.keys() <= other.resources.keys()
            and kind.labels.items() <= other.labels.items()
            for other in kept
        )
        held = (any(other.could_hold(shape) for other in kept) for shape in self.needed if kind.could_hold(shape))
        return not kind.prepaid and any(stands_in) and all(held)

    def _is_so_already(self, change: Change) -> bool:
        settings = self.present.settings
        if change.lever is Lever.HEADROOM:
            return change.value == sum(each.count for each in settings.headroom if each.shape == change.subject)
        entry = settings.available_instance_types.get(str(change.subject))
        if change.lever is Lever.IDLE_TIMEOUT:
            now = (entry.idle_timeout if entry else None) if change.subject else settings.idle_timeout
            return now == (change.value if change.value == "auto" else parse_duration(change.value))
        if change.lever is Lever.MINIMUM:
            return change.value == (entry.min_workers if entry else 0)
        return change.lever is Lever.PREPAID and int(change.value) <= (entry.prepaid if entry else 0)

    def _together(self, changes: Changes, used: Sequence[InstanceType]) -> Iterator[Move]:
        """A minimum and a long idle timeout each keep the same node up, and that node takes a cheaper type's work.

        So none of those changes saves anything alone. Headroom acts as a minimum does.
        """
        floors = [Change(Lever.MINIMUM, kind.name) for kind in used if kind.min_workers]
        floors += [Change(Lever.HEADROOM, each.shape) for each in self.present.settings.headroom if each.count]
        lifted = [
            each for each in floors if each.lever in self.levers and each.subject not in values_of(changes, each.lever)
        ]
        if not lifted:
            return
        subjects = (*self._with_own_timeout(used), "") if Lever.IDLE_TIMEOUT in self.levers else ()
        shorter = [[Change(Lever.IDLE_TIMEOUT, name, value) for name in subjects] for value in ("auto", "1m")]
        added = [Change(Lever.ADD, name) for ranking in self.rankings for name in ranking[:_TYPES_TRIED]]
        yield from (_making(*lifted, *others) for others in ([*shorter[0], *added], *shorter, added))

    def _with_own_timeout(self, used: Sequence[InstanceType]) -> list[str]:
        entries = self.present.settings.available_instance_types
        return [kind.name for kind in used if kind.name in entries and entries[kind.name].idle_timeout is not None]

    def _additions(self, types: Mapping[str, InstanceType], used: Sequence[InstanceType]) -> Iterator[Move]:
        names = dict.fromkeys(name for turn in zip_longest(*self.rankings, self._twins(used)) for name in turn if name)
        yield _adding(name for name in self._twins(used) if name not in types)
        # A set of small types may lose under a long idle timeout, and win once that has been shortened.
        for ranking in self.rankings:
            yield _adding(name for name in ranking if name not in types)
        yield from (_adding([name]) for name in names if name not in types)

    def _drops(self, types: Mapping[str, InstanceType], used: Sequence[InstanceType]) -> Iterator[Move]:
        """An added type goes together with the present types that it stands in for."""
        own = [kind for name, kind in types.items() if name in self.editable and kind.max_workers != 0]
        for kind in used:
            if names := [each.name for each in own if each is kind or self._twins([each]) == [kind.name]]:
                undone = [Change(Lever.ADD, kind.name)] if kind.name in self.addable else []
                yield Move(frozenset(Change(Lever.DROP, name) for name in names), frozenset(undone))

    def _spot(self, used: Sequence[InstanceType]) -> Iterator[Move]:
        changes = [Change(Lever.SPOT, kind.name) for kind in used if kind.name in self.on_spot]
        yield _making(*changes)
        yield from map(_making, changes)

    def _timeouts(self, used: Sequence[InstanceType], is_too_slow: bool) -> Iterator[Move]:
        own = self._with_own_timeout(used)
        for value in _TIMEOUTS[is_too_slow]:
            yield from (_making(Change(Lever.IDLE_TIMEOUT, name, value)) for name in (*own[:_TYPES_TRIED], ""))

    def _timeouts_of_types(self, used: Sequence[InstanceType], result: Result, is_too_slow: bool) -> Iterator[Move]:
        """Each launch starts with a wait, and ends with one idle timeout at the type's price."""
        uses = result.outcome.types
        ranked = used if is_too_slow else sorted(used, key=lambda kind: -uses[kind.name].launches * kind.price)
        for value in _TIMEOUTS_OF_A_TYPE[is_too_slow] if len(used) > 1 else ():
            yield from (_making(Change(Lever.IDLE_TIMEOUT, kind.name, value)) for kind in ranked[:_TYPES_TRIED])

    def _minimums(self, changes: Changes, used: Sequence[InstanceType], result: Result) -> Iterator[Move]:
        changed = values_of(changes, Lever.MINIMUM)
        now = {kind.name: int(changed.get(kind.name, kind.min_workers)) for kind in used}
        yield _making(*(Change(Lever.MINIMUM, name, 0) for name, count in now.items() if count))
        for name, count in now.items():
            yield from (_making(Change(Lever.MINIMUM, name, less)) for less in (0, count // 2, count - 1) if count)
        for name in sorted(now, key=lambda name: -result.outcome.types[name].launches)[:_TYPES_TRIED]:
            mostly = sum(share >= _MOSTLY_UP for share in result.uptime.get(name, ()))
            more = (max(mostly, now[name] + 1), 2 * now[name] + 2)
            yield from (_making(Change(Lever.MINIMUM, name, count)) for count in more)

    def _headroom(self, changes: Changes, result: Result) -> Iterator[Move]:
        now: dict[str | Shape, int] = {}
        for entry in self.present.settings.headroom:
            now[entry.shape] = now.get(entry.shape, 0) + entry.count
        now |= {shape: int(count) for shape, count in values_of(changes, Lever.HEADROOM).items()}
        for shape, count in now.items():
            yield from (_making(Change(Lever.HEADROOM, shape, less)) for less in (0, count // 2, count - 1) if count)
        for shape in (each for each in result.most_waited if each.resources):
            count = now.get(shape, 0)
            yield from (_making(Change(Lever.HEADROOM, shape, more)) for more in (count + 1, 2 * count + 2))

    def _prepaid(self, changes: Changes, used: Sequence[InstanceType], result: Result) -> Iterator[Move]:
        """A node pays for itself if it runs for a larger share of the time than its price is of the list price."""
        for_sale = [
            kind
            for kind in used
            if kind.price and Market.ON_DEMAND in kind.markets and self.present.provider_type(kind) in (None, "aws")
        ]
        worth = {
            kind.name: sum(share > 1 - self.discount for share in result.uptime.get(kind.name, ())) for kind in for_sale
        }
        yield _making(*(Change(Lever.PREPAID, name, count) for name, count in worth.items()))
        changed = values_of(changes, Lever.PREPAID)
        for kind in for_sale[: 2 * _TYPES_TRIED]:
            # A prepaid node is filled first, and so draws work that the curve does not show.
            now = int(changed.get(kind.name, kind.prepaid))
            counts = (count for count in (worth[kind.name], now + 1, now - 1) if count <= (kind.max_workers or count))
            yield from (_making(Change(Lever.PREPAID, kind.name, count)) for count in counts)
