"""Runs the loop over a workload, skipping the ticks at which it could do nothing."""

import gc
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from autoscaler.config.cluster import Config
from autoscaler.control.journal import log
from autoscaler.control.ledger import Change, Ledger
from autoscaler.control.loop import Loop
from autoscaler.control.ports.clock import VirtualClock
from autoscaler.control.records import Event
from autoscaler.model.errors import BadInput
from autoscaler.planner import planning
from autoscaler.planner.snapshot import Plan, Snapshot
from autoscaler.sim.cloud import Conditions, SimulatedCloud
from autoscaler.sim.engine import SimulatedEngine
from autoscaler.sim.gangs import with_gangs
from autoscaler.sim.placement import Placement, Room
from autoscaler.sim.workload import MAX_TASKS, Task, Workload

GIVE_UP_AFTER = 6 * 3600.0  # with nothing running and nothing to come, and beyond the config's own waits
_STEPS_A_SECOND = 1024  # ticks fall on binary fractions, so that sums of times are exact


class _Unwritten(Ledger):
    """A replay never restarts, so nothing would read what it wrote."""

    def write(self, changes: Iterable[Change] = (), events: Sequence[Event] = ()) -> None:
        pass


class Replay:
    """The config's types must be resolved. Its provider and engine are ignored."""

    def __init__(
        self,
        config: Config,
        workload: Workload,
        conditions: Conditions | None = None,
        placement: Placement = Placement.TIGHT,
        planner: Callable[[Snapshot], Plan] = planning.plan,
    ) -> None:
        # Simulated nodes have their full size at once, so there is no measurement to wait for.
        settings = config.settings.model_copy(update={"settle_time": 0.0})
        self.conditions, self.clock = conditions or Conditions(), VirtualClock()
        self.workload = workload = with_gangs(workload, config.types, self.conditions.split)
        types = self.conditions.spot_stock.in_its_zones(config)
        self.config = config = replace(config, settings=settings, types=types, obstacles=())
        if sum(task.nodes for task in workload.tasks) > MAX_TASKS:
            raise BadInput(f"with each node of a gang as one, the trace is over the limit of {MAX_TASKS:,} tasks")
        rooms = [Room(kind) for kind in types]
        shapes = {task.shape for task in workload.tasks}
        fits = {shape: any(room.could_hold(shape) for room in rooms) for shape in shapes}
        self.unfit: list[Task] = [task for task in workload.tasks if not fits[task.shape]]
        fitting = replace(workload, tasks=tuple(task for task in workload.tasks if fits[task.shape]))
        self.engine = SimulatedEngine(fitting, config.types, placement, self.clock)
        self.cloud = SimulatedCloud(config.types, self.conditions, self.engine, self.clock)
        with _silenced():
            self.loop = Loop(lambda: config, self.cloud, self.engine, _Unwritten(), self.clock, planner=planner)
        self.loop.reports_savings = self.loop.reports = False
        # The ticks are in step with the first submission, so that moving a whole trace in time changes nothing.
        self._origin = workload.tasks[0].submit_s if workload.tasks else 0.0
        self._ticked_at = -math.inf
        self.kept_from_spot: dict[str, str] = {}  # by type: the limit that last did so
        has_work = workload.tasks or workload.requests
        self.until = self.conditions.until or (0.0 if has_work else self.conditions.spot_stock.end)

    def run(self, after_tick: Callable[[], None] = lambda: None, every_tick: bool = False) -> None:
        engine, cloud, settings = self.engine, self.cloud, self.config.settings
        # These two go by the room on busy nodes, which any task changes.
        follows_every_task = bool(settings.headroom) or settings.consolidation.enabled
        own_waits = max((kind.idle_timeout or 0 for kind in self.config.types), default=0) + settings.spot_wait
        patience = GIVE_UP_AFTER + own_waits + self.conditions.boot_s + 3 * settings.interval
        due_at = 0.0
        with _silenced(), _collecting_seldom(), closing(self.loop.ledger):
            while True:
                work_at = engine.next_event
                is_done = work_at == math.inf and not engine.is_waiting
                if is_done and engine.last_activity >= self.until:
                    cloud.stop_taking_back()
                event_at = min(work_at, cloud.next_event)
                if work_at == math.inf and min(event_at, due_at) > self._last_moment(is_done, patience):
                    return
                tick_at = min(due_at, self._first_tick_from(self.clock.time)) if every_tick else due_at
                if event_at <= tick_at:
                    self.clock.time = event_at
                    cloud.catch_up()
                    engine.catch_up()
                else:
                    self._tick(tick_at)
                    after_tick()
                    due_at = self._first_tick_from(self.loop.next_due)
                if engine.has_news or cloud.has_news or (follows_every_task and event_at <= tick_at):
                    due_at = min(due_at, self._first_tick_from(self.clock.time))

    def _last_moment(self, is_done: bool, patience: float) -> float:
        """Once nothing runs, and nothing more is to come."""
        last = self.engine.last_activity
        if not is_done:
            return max(last, self.until, self.conditions.spot_stock.end) + patience
        return self.until if last < self.until else last + patience

    def _tick(self, moment: float) -> None:
        self.clock.time = self._ticked_at = moment
        self.engine.has_news = self.cloud.has_news = False
        self.loop.tick()
        self.kept_from_spot |= self.loop.view.decision.kept_from_spot
        self.engine.dispatch()

    def _first_tick_from(self, moment: float) -> float:
        if moment == math.inf:
            return moment
        interval = max(self.config.settings.interval, 1 / _STEPS_A_SECOND)
        number = math.floor((max(moment, self._ticked_at) - self._origin) / interval)
        while True:
            tick_at = math.ceil((self._origin + number * interval) * _STEPS_A_SECOND) / _STEPS_A_SECOND
            if tick_at >= moment and tick_at > self._ticked_at:
                return tick_at
            number += 1


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A tick leaves almost no cycles, and the collector would pass over the whole history again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _silenced() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)
