"""Tasks that kill their workers, which are real processes under real nannies."""

import asyncio
import os
import signal
import time
from types import SimpleNamespace

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

import dask
from distributed import KilledWorker

from autoscaler.api.explain import explain
from autoscaler.engines.dask import reports
from autoscaler.engines.dask.remote import nanny
from autoscaler.engines.dask.stalls import Limiter

SMALL = {"resources": {"CPU": 2, "memory": "250MiB"}, "price": 0.1}
LARGE = {"resources": {"CPU": 2, "memory": "600MiB"}, "price": 0.3}
HUGE = {"resources": {"CPU": 2, "memory": "2GiB"}, "price": 1}


@pytest.fixture
def make_rig(make_rig):
    def make(types, allowed_failures=0, **settings):
        with dask.config.set({"distributed.scheduler.allowed-failures": allowed_failures}):
            rig = make_rig(types, idle_timeout=600, **settings)
        rig.has_nannies = True
        return rig

    with dask.config.set({"distributed.worker.memory.terminate": 0.95, "distributed.worker.memory.pause": 0.8}):
        yield make


@pytest.fixture
def tasks(tmp_path):
    """Closures, so that a worker need not import this file."""
    log = tmp_path / "runs"
    log.touch()

    def note(name):
        from distributed import get_worker

        with log.open("a") as file:
            file.write(f"{name} {get_worker().name.split('.')[0]}\n")

    def hog(mebibytes, *_):
        from distributed import get_worker

        note("hog")
        held = b"x" * (mebibytes * 2**20)
        while len(held) > get_worker().memory_manager.memory_limit:
            time.sleep(1)
        (tmp_path / "fed").touch()
        return len(held) >> 20

    def bystander():
        note("bystander")
        while not (tmp_path / "fed").exists():
            time.sleep(0.05)
        return "innocent"

    def crash():
        note("crash")
        os.kill(os.getpid(), signal.SIGKILL)

    return SimpleNamespace(hog=hog, bystander=bystander, crash=crash, runs=lambda: log.read_text().splitlines())


def bought(rig):
    return [message.split()[3].rstrip(":,") for message in rig.said("launch")]


def assert_killed(rig, future):
    rig.tick_until(future.done)
    with pytest.raises(KilledWorker):
        future.result()


@pytest.mark.engine
@pytest.mark.oldest
def test_a_task_that_runs_out_of_memory_moves_to_the_next_larger_type(make_rig, tasks):
    rig = make_rig({"small": SMALL, "large": LARGE, "huge": HUGE})
    bystander = rig.client.submit(tasks.bystander)
    rig.tick_until(tasks.runs)
    hog = rig.client.submit(tasks.hog, 300)
    rig.tick_until(lambda: hog.done() and bystander.done())

    assert (hog.result(), bystander.result(), bought(rig)) == (300, "innocent", ["small", "large"])
    assert sorted(tasks.runs()) == ["bystander large", "bystander small", "hog large", "hog small"]
    assert not rig.scheduler.tasks[bystander.key].resource_restrictions
    (large,) = rig.holders(hog)
    rig.tick_until(lambda: any(node.id == large for node in rig.loop.view.nodes))
    (answer,) = explain(rig.loop, large)
    assert "to run bystander, hog again after running out of memory" in dict(answer.facts)["launched for"]


@pytest.mark.engine
def test_it_moves_only_so_often_and_makes_room_for_itself_at_the_limit(make_rig, tasks):
    rig = make_rig({"small": SMALL, "large": LARGE, "huge": HUGE}, engine={"memory_retries": 1}, max_workers=1)
    assert_killed(rig, rig.client.submit(tasks.hog, 650))
    assert (tasks.runs(), bought(rig)) == (["hog small", "hog large"], ["small", "large"])
    rig.tick_until(lambda: any("has used up memory_retries" in message for message in rig.events))


@pytest.mark.engine
@pytest.mark.parametrize(
    "settings", [{"engine": {"memory_retries": 0}}, {"max_hourly_cost": 0.25}], ids=["turned off", "too dear"]
)
def test_it_fails_as_in_dask_where_it_may_not_move(make_rig, tasks, settings):
    rig = make_rig({"small": SMALL, "large": LARGE}, **settings)
    rig.engine.limiter = Limiter.SCALE
    assert_killed(rig, rig.client.submit(tasks.hog, 300))
    if "max_hourly_cost" in settings:
        rig.tick_until(lambda: any("that scale() has fixed allows no type with more" in each for each in rig.events))
    assert (tasks.runs(), bought(rig)) == (["hog small"], ["small"])


@pytest.mark.engine
def test_it_fails_rather_than_hang_where_its_input_holds_the_only_slot(make_rig, tasks, monkeypatch):
    monkeypatch.setattr(reports, "PATIENCE", 0.5)
    rig = make_rig({"small": SMALL | {"resources": SMALL["resources"] | {"disk": 1}}, "large": LARGE}, max_workers=1)
    assert_killed(rig, rig.client.submit(tasks.hog, 300, rig.client.submit(abs, 1, resources={"disk": 1})))
    assert (tasks.runs(), bought(rig)) == (["hog small"] * 2, ["small"])
    assert any("cannot get a worker with" in message for message in rig.events)
    assert not any("runs again" in warning for warning in rig.engine.observe().warnings)


@pytest.mark.engine
def test_another_death_is_not_taken_for_lack_of_memory(make_rig, tasks):
    rig = make_rig({"small": SMALL | {"max_workers": 1}, "large": LARGE})
    assert_killed(rig, rig.client.submit(tasks.crash))
    assert (tasks.runs(), bought(rig)) == (["crash small"], ["small"])


@pytest.mark.engine
def test_a_task_whose_node_is_lost_runs_again_on_the_same_type(make_rig, tasks):
    rig = make_rig({"small": SMALL, "large": LARGE}, allowed_failures=1)
    _held = rig.client.submit(tasks.bystander)
    rig.tick_until(tasks.runs)
    rig.lose(*rig.instances)
    rig.tick_until(lambda: len(tasks.runs()) == 2)
    assert (tasks.runs(), bought(rig)) == (["bystander small"] * 2, ["small"] * 2)


@pytest.mark.engine
def test_tasks_that_are_too_large_together_get_a_worker_each(make_rig):
    def half(_):
        import psutil
        from distributed import get_worker

        held, worker = b"x" * (290 * 2**20), get_worker()
        while (
            worker.state.executing_count > 1 or psutil.Process().memory_info().rss > worker.memory_manager.memory_limit
        ):
            time.sleep(0.05)
        return len(held) >> 20

    rig = make_rig({"small": SMALL, "large": LARGE}, max_workers=2)
    futures = rig.client.map(half, range(2))
    rig.tick_until(lambda: all(future.done() for future in futures))
    assert rig.client.gather(futures) == [290, 290]


@pytest.mark.parametrize(
    ("exitcode", "kills", "is_memory"), [(-signal.SIGKILL, 4, True), (-signal.SIGKILL, 3, False), (-11, 4, False)]
)
def test_the_kernels_kill_is_told_by_its_signal_and_its_count(monkeypatch, exitcode, kills, is_memory):
    process = SimpleNamespace(pid=7, exitcode=exitcode)
    manager = SimpleNamespace(_last_terminated_pid=6)
    watcher = SimpleNamespace(process=SimpleNamespace(process=process), memory_manager=manager)
    monkeypatch.setattr(nanny, "oom_kills", iter([3, kills]).__next__)
    asyncio.run(nanny.watch(watcher, "tcp://a"))
    assert asyncio.run(nanny.died_of_memory(watcher, "tcp://a")) is is_memory


@pytest.mark.parametrize(
    ("groups", "kills"), [("0::/job/1\n", 2), ("5:cpu:/x\n4:memory:/job/1\n0::/\n", 1), ("0::/elsewhere\n", 9)]
)
def test_kills_are_counted_in_the_nodes_own_control_group_if_it_has_one(tmp_path, groups, kills):
    files = {
        "proc/self/cgroup": groups,
        "proc/vmstat": "pgfault 3\noom_kill 9\n",
        "sys/fs/cgroup/job/1/memory.events": "oom 5\noom_kill 2\noom_group_kill 0\n",
        "sys/fs/cgroup/memory/job/1/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert nanny.oom_kills(tmp_path) == kills
