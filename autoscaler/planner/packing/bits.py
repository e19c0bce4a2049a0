"""Sets stored as rows of 64-bit words, which compare far faster than rows of booleans."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def packed(members: Array) -> Array:
    rows, width = members.shape
    padded = np.zeros((rows, -(-width // 64) * 64), bool)
    padded[:, :width] = members
    return np.packbits(padded, axis=1, bitorder="little").view("<u8")


def as_integer(members: Array) -> int:
    """With a bit for each member."""
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def disjoint(ours: Array, theirs: Array) -> Array:
    """By a row of each, both of booleans: whether they share no member."""
    ours, theirs = packed(ours), packed(theirs)
    apart = np.ones((len(ours), len(theirs)), bool)
    for word in range(ours.shape[1]):
        apart &= ours[:, word, None] & theirs[:, word] == 0
    return apart


def grouped(group: Array, groups: int) -> Array:
    """For each group, the set of the places at which `group` names it."""
    places = np.arange(len(group), dtype=np.uint64)
    sets = np.zeros((groups, -(-len(group) // 64)), np.uint64)
    np.bitwise_or.at(sets, (group, (places // 64).astype(np.intp)), np.uint64(1) << places % 64)
    return sets


def at_most(amounts: Array, limits: Array) -> Array:
    """For each limit, the set of the places of the amounts that are within it."""
    steps, step_of = np.unique(limits, return_inverse=True)
    within: Array = np.bitwise_or.accumulate(grouped(np.searchsorted(steps, amounts), len(steps) + 1))[step_of]
    return within


def first(sets: Array) -> Array:
    """The lowest member of each set, or -1."""
    word = (sets != 0).argmax(axis=1)
    bits = sets[np.arange(len(sets)), word]
    return np.where(bits == 0, -1, word * 64 + np.frexp((bits & ~bits + np.uint64(1)).astype(float))[1] - 1)
