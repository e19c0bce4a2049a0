"""Checks deadlines, and remembers the earliest one that has not passed."""

import math


class Timers:
    """Every deadline is checked through one of these, so the loop knows when it next has something to do."""

    def __init__(self, now: float) -> None:
        self.start(now)

    def start(self, now: float) -> None:
        self.now, self.next_due = now, math.inf

    def passed(self, deadline: float) -> bool:
        if self.now < deadline < self.next_due:
            self.next_due = deadline
        return self.now >= deadline

    def look_again(self) -> None:
        """Something is in motion, so the next tick matters even if the world stands still."""
        self.next_due = self.now
