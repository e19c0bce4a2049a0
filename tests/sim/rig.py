"""Small simulations. `s` costs $3.60 an hour, so that a dollar is a thousand seconds."""

from autoscaler.service.plugins import read_config
from autoscaler.sim.cloud import Conditions
from autoscaler.sim.outcome import outcome_of
from autoscaler.sim.placement import Placement
from autoscaler.sim.replay import Replay
from autoscaler.sim.workload import Task, Workload
from tests.support.world import shape

S = {"resources": {"CPU": 4}, "price": 3.6}


def task(submit, duration, movable=False, priority=0, **resources):
    return Task(float(submit), float(duration), shape(**(resources or {"CPU": 4})), priority, movable)


def prepared(tasks, types=None, conditions=None, placement="tight", options=None, **settings):
    config = read_config({"idle_timeout": "5m", "available_instance_types": types or {"s": S}, **settings})
    workload = tasks if isinstance(tasks, Workload) else Workload(tuple(sorted(tasks, key=lambda t: t.submit_s)))
    return Replay(config, workload, conditions or Conditions(), Placement(placement), **(options or {}))


def replayed(*arguments, **keywords):
    replay = prepared(*arguments, **keywords)
    replay.run()
    return replay


def simulated(*arguments, **keywords):
    return outcome_of(replayed(*arguments, **keywords))


def rentals(replay):
    return [(each.kind.name, each.launched_at, each.ended_at) for each in replay.cloud.rentals]
