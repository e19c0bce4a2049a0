import math

from autoscaler.control.ports.clock import Clock


class Timers:
    """Every deadline is checked through here, so the loop knows when it next has something to do."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.now = clock.now()
        self.next_due = math.inf

    def start_tick(self) -> None:
        self.now = self._clock.now()
        self.next_due = math.inf

    def passed(self, deadline: float) -> bool:
        if self.now >= deadline:
            return True
        if deadline < self.next_due:
            self.next_due = deadline
        return False

    def look_again(self) -> None:
        """Something is in motion, so the next tick matters even if the world stands still."""
        self.next_due = self.now
