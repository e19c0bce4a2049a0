"""Fits fractions of a GPU onto devices. A share of 0.6 does not fit on two devices with 0.4 free each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from autoscaler.model.amounts import UNIT

Pieces = tuple[tuple[int, int], ...]  # (a share of one device, how many), largest first; a whole device is UNIT

_MOST_SHARES_SEARCHED = 24
_MOST_STEPS = 300
_MOST_DEVICES_LISTED = 1_024


def pieces_of(gpus: int) -> Pieces:
    whole, share = divmod(gpus, UNIT)
    return ((UNIT, whole),) * (whole > 0) + ((share, 1),) * (share > 0)


def merged(parts: Iterable[tuple[Pieces, int]]) -> Pieces:
    counts: dict[int, int] = {}
    for pieces, times in parts:
        for share, count in pieces:
            counts[share] = counts.get(share, 0) + count * times
    return tuple(sorted((piece for piece in counts.items() if piece[0] and piece[1]), reverse=True))


def has_fraction(pieces: Pieces) -> bool:
    return bool(pieces) and pieces[-1][0] < UNIT


@lru_cache(maxsize=1 << 15)
def fit(shares: Pieces, devices: Pieces) -> bool:
    """True only if they fit. Of a few dozen shares and more, an intricate arrangement may be missed."""
    if _best_fit(shares, devices) is not None:
        return True
    if len(shares) < 2 or sum(count for _, count in shares) > _MOST_SHARES_SEARCHED:
        return False
    listed = [share for share, count in shares for _ in range(count)]
    levels = tuple(level for level, count in devices for _ in range(min(count, len(listed))))
    return sum(listed) <= sum(levels) and _search(listed, levels, set())


def most_beside(taken: Pieces, each: Pieces, devices: Pieces, wanted: int) -> int:
    """How many times `each` fits beside what is taken, up to `wanted`."""
    if not each or fit(merged(((taken, 1), (each, wanted))), devices):
        return wanted
    fitting, failing = 0, wanted
    while failing - fitting > 1:
        middle = (fitting + failing) // 2
        if fit(merged(((taken, 1), (each, middle))), devices):
            fitting = middle
        else:
            failing = middle
    return fitting


def left_after(running: Sequence[int], gpus: int) -> tuple[int, ...] | None:
    """What is free on each device once the bundles have started one by one. None if all take whole devices."""
    if not any(amount % UNIT for amount in running):
        return None
    devices: Pieces | None = pieces_of(gpus)
    for amount in running:
        devices = None if devices is None else _best_fit(pieces_of(amount), devices)
    if devices is None:
        # They cannot have started in that order.
        devices = _best_fit(merged((pieces_of(amount), 1) for amount in running), pieces_of(gpus)) or ()
    return tuple(level for level, count in devices for _ in range(min(count, _MOST_DEVICES_LISTED)))


def weight(pieces: Pieces, parts: int) -> int:
    """A measure that shares which fit never exceed together (Fekete and Schepers' dual-feasible functions).

    With `parts` of 2, anything over a third counts as half a device. With 0, only whole devices count.
    """
    if not parts:
        return sum(count for share, count in pieces if share == UNIT)
    total = 0
    for share, count in pieces:
        steps, rest = divmod(share * (parts + 1), UNIT)
        total += count * steps * (parts + 1 if rest else parts)
    return total


def _best_fit(shares: Pieces, devices: Pieces) -> Pieces | None:
    levels = Counter(dict(devices))
    for share, left in shares:
        for level in sorted(level for level in levels if level >= share):
            each = level // share
            filled = min(levels[level], left // each)
            levels[level] -= filled
            levels[level % share] += filled
            left -= filled * each
            if left and levels[level]:
                levels[level] -= 1
                levels[level - left * share] += 1
                left = 0
        if left:
            return None
    return merged([(tuple(levels.items()), 1)])


def _search(shares: list[int], levels: tuple[int, ...], failed: set[tuple[int, ...]]) -> bool:
    if not shares:
        return True
    if levels in failed or len(failed) > _MOST_STEPS:
        return False
    for place, level in enumerate(levels):
        if level >= shares[0] and level not in levels[:place]:
            after = tuple(sorted((*levels[:place], level - shares[0], *levels[place + 1 :])))
            if _search(shares[1:], after, failed):
                return True
    failed.add(levels)
    return False
