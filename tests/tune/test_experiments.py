"""Real Tune runs, on a cluster that `autoscaler run` scales."""

from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from autoscaler.tune import ShareCapacity
from tests.support.processes import running_loop
from tests.support.ray_cluster import NEEDS_RAY, cluster_file, ray_head

HAS_TUNE = all(map(find_spec, ("pandas", "pyarrow", "fsspec")))
pytestmark = [
    *NEEDS_RAY,
    pytest.mark.skipif(not HAS_TUNE, reason="Ray Tune is not installed (ray[tune])"),
    pytest.mark.timeout(900),
]

PROGRAM = """
import json, os, tempfile, time
from pathlib import Path
from ray import tune
from ray.tune.schedulers import ResourceChangingScheduler
from autoscaler.tune import ShareCapacity

def train(config):
    step = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step = int(Path(folder, "step").read_text())
    has = tune.get_context().get_trial_resources().required_resources
    while True:
        step += 1
        time.sleep(1)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            metrics = {"step": step, "node": os.environ.get("RAY_NODE_TYPE_NAME"), **has}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))

def fit(resources, allocation, watcher, search=None, trials=1):
    deadline = time.monotonic() + 400
    class Stop(tune.Stopper):
        def __call__(self, trial_id, result): return False
        def stop_all(self): return watcher.is_done or time.monotonic() > deadline
    scheduler = ResourceChangingScheduler(resources_allocation_function=allocation)
    tune.Tuner(
        tune.with_resources(train, resources),
        tune_config=tune.TuneConfig("max", "step", scheduler=scheduler, search_alg=search, num_samples=trials),
        run_config=tune.RunConfig(stop=Stop(), callbacks=[watcher], verbose=0),
    ).fit()
"""

GROWTH = """
class Watcher(tune.Callback):
    is_done, results, cpus_when_paused = False, [], None
    def on_step_end(self, iteration, trials, **_):
        if trials[0].status == "PAUSED" and Watcher.cpus_when_paused is None:
            Watcher.cpus_when_paused = ray.cluster_resources()["CPU"]
    def on_trial_result(self, iteration, trials, trial, result, **_):
        Watcher.results.append((result["step"], result["CPU"], result["node"]))
        Watcher.is_done = result["CPU"] > 2

fit({"CPU": 2}, ShareCapacity(settle=1), Watcher())
answer = Watcher.results, Watcher.cpus_when_paused
"""

# Three trials run on four GPUs, and one is given the spare. Just as it is paused for that, 70 more trials arrive and
# take the spare GPU and the trial's own. Later one trial ends, and its GPU is the first to come free.
CROWD = """
os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = "100"

class Search(tune.search.Searcher):
    allowed, made = 3, 0
    def suggest(self, trial_id):
        if Search.made < Search.allowed:
            Search.made += 1
            return {}
    def on_trial_complete(self, *_, **__): pass

class Allocation(ShareCapacity):
    def __call__(self, controller, trial, result, scheduler):
        Watcher.controller = controller
        if (resources := super().__call__(controller, trial, result, scheduler)) and Watcher.resized is None:
            Watcher.resized, Watcher.paused_at, Search.allowed = trial, result["step"], 73
        return resources

class Watcher(tune.Callback):
    is_done, resized, asked, has_freed, outcome = False, None, [], False, None
    def on_step_end(self, iteration, trials, **_):
        if (resized := Watcher.resized) and resized.status == "PENDING":
            gpus = resized.placement_group_factory.required_resources["GPU"]
            Watcher.asked += [gpus] * (gpus not in Watcher.asked)
            running = [trial for trial in trials if trial.status == "RUNNING"]
            if gpus == 1 and len(running) == 4 and not Watcher.has_freed:
                Watcher.has_freed = True
                Watcher.controller.stop_trial(running[-1])
    def on_trial_result(self, iteration, trials, trial, result, **_):
        if trial is Watcher.resized and Watcher.asked and not Watcher.is_done:
            pending = sum(each.status == "PENDING" for each in trials)
            Watcher.is_done = True
            Watcher.outcome = {"GPU": result["GPU"], "steps on": result["step"] - Watcher.paused_at, "pending": pending}

fit({"GPU": 1}, Allocation(settle=1), Watcher(), Search(), trials=73)
answer = Watcher.asked, Watcher.outcome
"""

# One trial has all four GPUs when more trials arrive than there is room for.
SHRINKING = """
os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = "100"

class Watcher(tune.Callback):
    is_done, sizes = False, []
    def on_trial_result(self, iteration, trials, trial, result, **_):
        if trial is trials[0] and [result["GPU"]] != Watcher.sizes[-1:]:
            Watcher.sizes.append(result["GPU"])
            Search.allowed = 9 if result["GPU"] == 4 else Search.allowed
        Watcher.is_done = len(Watcher.sizes) == 3 and trial is not trials[0]

Search.allowed, Search.made = 1, 0
fit({"GPU": 2}, ShareCapacity("best", settle=1), Watcher(), Search(), trials=9)
answer = Watcher.sizes
"""


@pytest.fixture(scope="module")
def head():
    with ray_head() as head:
        yield head


def test_with_a_tune_that_lacks_what_is_needed_trials_run_on_at_their_sizes():
    scheduler = SimpleNamespace(choose_trial_to_run=None)
    with pytest.warns(UserWarning, match="trials keep their sizes: this version of Tune lacks _trial_to_actor"):
        assert ShareCapacity()(object(), None, {}, scheduler) is None
    assert scheduler.choose_trial_to_run is None


def test_a_trial_grows_on_a_node_bought_for_it_and_goes_on_from_its_checkpoint(head, tmp_path):
    types = {"two": {"resources": {"CPU": 2}, "price": 0.1}, "four": {"resources": {"CPU": 4}, "price": 0.3}}
    with running_loop(tmp_path, cluster_file(types)) as loop, head.driver() as run:
        results, cpus_when_paused = run(PROGRAM + GROWTH)
        assert [step for step, _, _ in results] == list(range(1, len(results) + 1))
        assert list(dict.fromkeys(result[1:] for result in results)) == [(2, "two"), (4, "four")], loop.log()
        assert cpus_when_paused == 6
        loop.wait_for(lambda: loop.types() == [])
        assert loop.log().count("launch 1 x") == 2, loop.log()


def test_a_trial_that_grows_or_shrinks_never_starves_behind_pending_ones(head, tmp_path):
    types = {"gpus": {"resources": {"CPU": 4, "GPU": 4}, "price": 4}}
    with (
        running_loop(tmp_path, cluster_file(types, max_workers=1, idle_timeout_minutes=5)) as loop,
        head.driver() as run,
    ):
        assert run(PROGRAM + CROWD) == ([2, 1], {"GPU": 1, "steps on": 1, "pending": 68}), loop.log()
        assert run(SHRINKING) == [2, 4, 2], loop.log()
