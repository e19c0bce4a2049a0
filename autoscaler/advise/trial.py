"""One replay of one edited config on one part of the trace."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from autoscaler.advise.changes import Changes
from autoscaler.advise.harm import count_overruns, crowded_out
from autoscaler.advise.parts import Part, Work
from autoscaler.advise.rewriting import Rewriter
from autoscaler.model.catalogue import Market
from autoscaler.model.demand import Shape
from autoscaler.model.errors import BadInput
from autoscaler.sim.billing import standing_cost
from autoscaler.sim.coverage import floor_covered
from autoscaler.sim.engine import MOST_LOSSES
from autoscaler.sim.outcome import Outcome, outcome_of
from autoscaler.sim.placement import Placement
from autoscaler.sim.replay import Replay
from autoscaler.sim.summary import caveats

Trial = tuple[Changes, Part]
_SHAPES_KEPT = 3
_REQUESTS_TOLERANCE = 0.01


class Abandoned(Exception):
    """The replay's time is up."""


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    prepayment: float  # for the prepaid nodes that the changes add, over the whole replay
    standing: float  # dollars an hour that go on after the replay's end, for minimums and those prepaid nodes
    overruns: int  # tasks that a wall time would have killed
    unfinished: frozenset[tuple[int, float]]  # each task's line and submission
    requests_covered: float  # the share of their node-time. Minimums are left out, since the changes move them.
    uptime: Mapping[str, list[float]]  # by type, the share of the time with at least 1, 2, ... on-demand nodes
    concentration: float  # of the bill on few nodes: 1 for one node, and 0.1 for a hundred that cost the same
    most_waited: tuple[Shape, ...]
    caveats: tuple[str, ...]
    seconds: float  # that the replay took
    after_end: float = 0.0  # what `standing` adds until the present config's replay ends

    @property
    def bill(self) -> float:
        return self.outcome.cost + self.prepayment + self.after_end

    @property
    def wait(self) -> float:
        return self.outcome.mean_wait_s

    def does_the_work_of(self, other: "Result") -> bool:
        serves_requests = self.requests_covered >= other.requests_covered - _REQUESTS_TOLERANCE
        return self.unfinished <= other.unfinished and self.overruns <= other.overruns and serves_requests

    def for_as_long_as(self, other: "Result") -> "Result":
        """Otherwise a shorter idle timeout, which ends the replay sooner, would seem to save on the minimums too."""
        hours = max(0.0, other.outcome.duration_s - self.outcome.duration_s) / 3600
        return replace(self, after_end=self.standing * hours)


@dataclass(frozen=True)
class Study:
    """All that a process needs to run trials."""

    rewriter: Rewriter
    parts: Mapping[Part, Work]
    placement: Placement

    def run(self, trial: Trial, is_late: Callable[[], bool]) -> Result | str:
        """Text says why the changes make no valid config, as when minimums exceed a limit. Raises Abandoned."""

        def check_time() -> None:
            if is_late():
                raise Abandoned

        check_time()
        started, (changes, part) = time.monotonic(), trial
        try:
            rewritten = self.rewriter.rewritten(changes)
        except BadInput as error:
            return str(error)
        if blocked := crowded_out(rewritten.config) - crowded_out(self.rewriter.present):
            return f"under the limits, its minimums leave no room for a node of {min(blocked)}"
        work = self.parts[part]
        replay = Replay(rewritten.config, work.workload, work.conditions, self.placement)
        replay.run(check_time)
        outcome, jobs = outcome_of(replay), replay.engine.jobs
        left = [*replay.unfit, *(job.task for job in jobs if job.ended_at is None or job.losses >= MOST_LOSSES)]
        waited: dict[Shape, float] = defaultdict(float)
        for job in jobs:
            if job.waited:
                waited[job.task.shape] += job.waited
        costs = [each.price * each.seconds(outcome.duration_s) for each in replay.cloud.rentals]
        return Result(
            outcome=outcome,
            prepayment=rewritten.commitment * outcome.duration_s / 3600,
            standing=standing_cost(replay.cloud.rentals, outcome.duration_s) + rewritten.commitment,
            overruns=count_overruns(rewritten.config, replay.engine.runs),
            unfinished=frozenset((task.line, task.submit_s) for task in left),
            requests_covered=floor_covered(replay, outcome.duration_s, with_minimums=False),
            uptime=_uptime(replay, outcome.duration_s),
            concentration=math.hypot(*costs) / (sum(costs) or 1),
            most_waited=tuple(sorted(waited, key=lambda shape: -waited[shape])[:_SHAPES_KEPT]),
            caveats=tuple(caveats((replay, outcome), (replay, outcome))),
            seconds=time.monotonic() - started,
        )


def _uptime(replay: Replay, end: float) -> dict[str, list[float]]:
    steps: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for each in replay.cloud.rentals:
        if each.instance.market is Market.ON_DEMAND:
            steps[each.kind.name] += [(each.launched_at, 1), (each.launched_at + each.seconds(end), -1)]
    found = {}
    for name, changes in steps.items():
        at_level: Counter[int] = Counter()
        level, before = 0, 0.0
        for at, step in sorted(changes):
            at_level[level] += round(at - before)
            level, before = level + step, at
        shares, seconds = [], 0
        for level in range(max(at_level), 0, -1):
            seconds += at_level[level]
            shares.append(seconds / max(1.0, end))
        found[name] = shares[::-1]
    return found
