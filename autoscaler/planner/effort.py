"""Limits planning by counted work. A time limit would give different plans for the same input."""

# Work is counted in about the microseconds that it takes on one core.
FOR_ALL_AT_ONCE = 2_200_000
FOR_A_PLAN = 2_400_000
LEAST_FOR_PARTS = 800_000  # however much the try at everything has used
_RESERVE = 500_000.0


class OutOfEffortError(Exception):
    pass


class Effort:
    def __init__(self, left: float) -> None:
        self.left = left
        self.reserve = _RESERVE  # which is not spent on packing thoroughly
        self.may_overdraw = False

    def expect(self, work: float) -> None:
        if work > self.left and not self.may_overdraw:
            raise OutOfEffortError

    def spend(self, work: float) -> None:
        """Called before the work is done."""
        self.expect(work)
        self.left -= work
