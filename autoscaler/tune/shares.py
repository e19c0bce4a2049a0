"""Computes how many steps above its first size each trial should be. Does not import Ray."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Bundles, Shape, counted
from autoscaler.tune.reach import Reach

_MOST_STEPS = 2**14


@dataclass(frozen=True)
class Ladder:
    """The sizes that a trial can have. At level 0 it has its first size, and each level adds a step to one bundle."""

    base: tuple[Shape, ...]
    step: Resources
    at_most: Resources
    on_one_node: bool = False

    @property
    def growing(self) -> int:
        """The first bundle that has some of the step already."""
        return next((index for index, shape in enumerate(self.base) if shape.resources.keys() & self.step), 0)

    @property
    def top(self) -> int:
        room = self.at_most.minus(self.base[self.growing].resources)
        capped = (room.get(name, 0) // amount for name, amount in self.step.items() if name in self.at_most)
        return min(capped, default=_MOST_STEPS)

    def shapes(self, level: int) -> list[Shape]:
        shapes, grown = list(self.base), self.base[self.growing]
        shapes[self.growing] = Shape(Resources.total((grown.resources, self.step.times(level))), grown.selector)
        return shapes

    def level_of(self, bundles: Sequence[Resources]) -> int:
        added = bundles[self.growing].minus(self.base[self.growing].resources)
        return min(added.get(name, 0) // amount for name, amount in self.step.items())

    def bundles(self, levels: Iterable[int]) -> Bundles:
        """Of trials at these levels, all together."""
        return counted((shape, count) for level, count in Counter(levels).items() for shape in self._placed(level))

    def _placed(self, level: int) -> list[Shape]:
        shapes = self.shapes(level)
        if not self.on_one_node:
            return shapes
        return [Shape(Resources.total(shape.resources for shape in shapes), shapes[self.growing].selector)]


def highest(least: int, most: int, fits: Callable[[int], bool]) -> int:
    """The highest number up to `most` that fits, or `least` if none above it does."""
    return least + bisect_left(range(least + 1, most + 1), True, key=lambda number: not fits(number))


def even_levels(reach: Reach, ladder: Ladder, trials: int) -> list[int]:
    """Highest first. Where not all can go a step higher, as many as can do."""
    levels, rising = [0] * trials, trials

    def fits(count: int, level: int) -> bool:
        return level <= ladder.top and reach.holds(ladder.bundles([level] * count + levels[count:]))

    while rising:
        level = highest(levels[0], ladder.top, lambda level: fits(rising, level))  # noqa: B023
        levels[:rising] = [level] * rising
        rising = highest(0, rising - 1, lambda count: fits(count, level + 1))  # noqa: B023
        levels[:rising] = [level + 1] * rising
    return levels


def ranked_levels(reach: Reach, ladder: Ladder, ranked: int, others: int) -> list[int]:
    """Best first: each of the `ranked` takes all that leaves every trial after it its first size."""
    levels = [0] * (ranked + others)

    def fits(level: int) -> bool:
        return reach.holds(ladder.bundles([*levels[:rank], level, *levels[rank + 1 :]]))

    for rank in range(ranked):
        levels[rank] = highest(0, levels[rank - 1] if rank else ladder.top, fits)
        if not levels[rank]:
            break
    return levels
