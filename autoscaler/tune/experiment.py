"""All calls into Tune and Ray. Some are internal to Tune, so the tests run them on a real experiment."""

import threading
import time
from collections.abc import Iterable
from typing import Any

import ray
from ray.tune import PlacementGroupFactory
from ray.tune.trainable import FunctionTrainable

from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Shape
from autoscaler.model.labels import Selector

_ABANDONED_AFTER = 30.0
_OF_CONTROLLER = ("_trial_to_actor", "_stopping_actors", "_set_trial_status", "_unstage_trial_with_resources")
_OF_ACTOR_MANAGER = ("_resource_request_to_pending_actors", "_live_actors_to_ray_actors_resources")


def missing_internals(controller: Any) -> list[str]:
    """Those that resizing needs and this version of Tune lacks."""
    controller = getattr(controller, "_tune_controller", controller)
    owners = ((controller, _OF_CONTROLLER), (getattr(controller, "_actor_manager", None), _OF_ACTOR_MANAGER))
    return [name for owner, names in owners for name in names if not hasattr(owner, name)]


def shapes_of(factory: Any) -> tuple[Shape, ...]:
    selectors = factory._bound.arguments.get("bundle_label_selector") or [None] * len(factory.bundles)
    pairs = zip(factory.bundles, selectors, strict=True)
    return tuple(Shape(Resources.of(bundle), Selector.parse(selector)) for bundle, selector in pairs)


def resized(factory: Any, shapes: Iterable[Shape]) -> Any:
    bundles: list[dict[str, float]] = [{} for _ in range(factory.head_bundle_is_empty)]
    bundles += [shape.resources.plain() for shape in shapes]
    return PlacementGroupFactory(bundles, factory.strategy, *factory._args, **factory._kwargs)


def can_pause(trial: Any, result: dict[str, Any]) -> bool:
    """A function can save only where it reports a checkpoint. Paused elsewhere, it would lose what it did since."""
    return bool(result.get("should_checkpoint")) or not issubclass(trial.get_trainable_cls(), FunctionTrainable)


def _placed_bundles(group: Any) -> list[tuple[str, Resources]]:
    table = ray.util.placement_group_table(group)
    nodes = table["bundles_to_node_id"] if table.get("state") == "CREATED" else {}
    return [(node, Resources.of(table["bundles"][index])) for index, node in nodes.items()]


class Experiment:
    """Tune's controller, for one step."""

    def __init__(self, controller: Any) -> None:
        self._controller = getattr(controller, "_tune_controller", controller)
        self._actors = self._controller._actor_manager

    def live_trials(self) -> list[Any]:
        return [trial for trial in self._controller.get_live_trials() if not trial.is_finished()]

    def is_waiting(self, trial: Any) -> bool:
        """Pending, and not merely starting up in room that it has."""
        return bool(trial.status == trial.PENDING) and self._group_of(trial) is None

    def held_by(self, trial: Any) -> list[tuple[str, Resources]]:
        group = self._group_of(trial)
        return _placed_bundles(group) if group else []

    def actor_of(self, trial: Any) -> Any:
        return self._controller._trial_to_actor.get(trial)

    def is_stopping(self, actor: Any) -> bool:
        return actor in self._controller._stopping_actors

    def put_first(self, trial: Any) -> None:
        """The next room of its size goes to this waiting trial."""
        line = self._actors._resource_request_to_pending_actors.get(trial.placement_group_factory, ())
        if (actor := self.actor_of(trial)) in line:
            line.insert(0, line.pop(line.index(actor)))

    def withdraw(self, trial: Any) -> None:
        """Takes a waiting trial's request back, and leaves the trial paused."""
        if self.actor_of(trial) is None:
            self._controller._set_trial_status(trial, trial.PAUSED)
            return
        self._controller._unstage_trial_with_resources(trial)
        self._controller.pause_trial(trial, should_checkpoint=False)

    def _group_of(self, trial: Any) -> Any:
        live = self._actors._live_actors_to_ray_actors_resources.get(self.actor_of(trial))
        return getattr(live[1], "placement_group", None) if live else None


class Reservation:
    """A placement group that stands in for a trial's next size. Pending, it buys the node; placed, it holds it."""

    def __init__(self, factory: Any, level: int) -> None:
        self.level, self._group = level, factory.to_placement_group()
        self._ended = threading.Event()
        self.renew()
        # Tune tells nobody that an experiment has ended, and its driver may be a notebook that lives on.
        threading.Thread(target=self._lapse, name="tune-reservation", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def held(self) -> list[tuple[str, Resources]]:
        return _placed_bundles(self._group)

    def renew(self) -> None:
        self._renewed_at = time.monotonic()

    def release(self) -> None:
        self._ended.set()
        if ray.is_initialized():
            ray.util.remove_placement_group(self._group)

    def _lapse(self) -> None:
        while not self._ended.wait(_ABANDONED_AFTER / 10):
            if time.monotonic() - self._renewed_at > _ABANDONED_AFTER:
                self.release()
