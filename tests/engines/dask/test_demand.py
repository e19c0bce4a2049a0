"""What the engine reports of a real scheduler's tasks and workers."""

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

import dask

from autoscaler.control.ports.engine import EngineContext
from autoscaler.service.plugins import create_engine
from tests.support.dask_rig import G1, S, blocked, counted, open_gate, started
from tests.support.processes import wait_for

pytestmark = pytest.mark.engine


def test_ready_tasks_are_demand_and_those_that_wait_on_others_are_not(make_rig):
    rig = make_rig({"s": S, "g1": G1})
    plain = rig.client.map(blocked, range(5))
    _held = [
        rig.client.submit(blocked, "a", resources={"GPU": 1}, priority=7),
        rig.client.submit(blocked, "b", resources={"CPU": 3}),
        rig.client.submit(blocked, "c", resources={"CPU": 0.5}),
        rig.client.submit(blocked, "tied", workers=["tcp://127.0.0.1:1"]),
        rig.client.submit(len, plain),
    ]
    wait_for(lambda: len(rig.scheduler.tasks) == 10)

    found = sorted((str(entry.shape), entry.count, entry.priority) for entry in rig.engine.observe().demand)

    assert found == [("{CPU 1, GPU 1}", 1, 7), ("{CPU 1}", 1, 0), ("{CPU 1}", 5, 0), ("{CPU 3}", 1, 0)]


def test_tasks_that_wait_for_a_resource_are_demand_and_move_to_the_next_node(make_rig):
    rig = make_rig({"g1": G1})
    rig.join("first", "g1")
    futures = rig.client.map(blocked, range(3), resources={"GPU": 1})
    wait_for(lambda: rig.demand() == {"{CPU 1, GPU 1}": 2})
    assert str(rig.members()["first"].free) == "{CPU 3, memory 16GiB}"

    rig.join("second", "g1")
    wait_for(lambda: rig.demand() == {"{CPU 1, GPU 1}": 1} and len(started) == 2)

    open_gate()
    assert rig.client.gather(futures) == sorted(started) == [0, 1, 2]


def test_a_node_tells_for_how_long_its_oldest_task_has_run(make_rig):
    rig = make_rig()
    rig.join("node", "s")
    assert rig.members()["node"].oldest_s is None
    _held = rig.client.submit(blocked, 1)
    wait_for(lambda: (rig.members()["node"].oldest_s or 0) > 0.1)


def test_dasks_own_work_stealing_goes_on_beside_the_agent(make_rig):
    rig = make_rig()
    rig.engine.observe()
    rig.worker("first")
    _held = [rig.client.submit(blocked, number, workers=["first"], allow_other_workers=True) for number in range(8)]
    wait_for(lambda: len(rig.scheduler.tasks) == 8)
    rig.worker("second")
    wait_for(lambda: len(started) == 2)


@pytest.mark.parametrize(("resources", "hint"), [({"gpu": 1}, "did you mean GPU"), ({"GPU": 0}, "leave GPU out")])
def test_a_near_miss_buys_nothing_and_gets_a_hint(make_rig, resources, hint):
    rig = make_rig({"g1": G1})
    _held = rig.client.submit(counted, 1, resources=resources)
    rig.tick_until(lambda: any(hint in message for message in rig.events))
    assert rig.types() == []


@pytest.mark.parametrize("has_worker", [False, True])
def test_the_old_form_of_resources_fails_with_a_hint(make_rig, has_worker):
    rig = make_rig({"g1": G1})
    if has_worker:
        rig.join("node", "g1")
    first = dask.delayed(counted)(1)
    future = rig.client.compute(dask.delayed(counted)(first), resources={(first.key,): {"GPU": 1}})

    seen = wait_for(lambda: (observation := rig.engine.observe()).warnings and observation)

    assert "restrict(task" in seen.warnings[0]
    assert seen.demand == ()
    with pytest.raises(ValueError, match="old form"):
        future.result(30)


def test_a_strangers_worker_is_capacity_for_what_dask_would_give_it(make_rig):
    rig = make_rig()
    rig.worker("colleague", threads=4)
    _plain = rig.client.map(blocked, range(3))
    wait_for(lambda: len(started) == 3)
    rig.tick_for(0.3)
    assert rig.types() == []

    # It has a thread to spare, but no resource called CPU.
    asks_for_cpu = rig.client.submit(counted, "x", resources={"CPU": 1})
    rig.tick_until(asks_for_cpu.done)
    assert len(rig.said("launch")) == 1


@pytest.mark.parametrize(
    ("types", "resources", "bought"),
    [
        ({"s": S, "q": {"resources": {"q_1day": 1}}}, {"q_1day": 1}, ["q", "q"]),
        ({"s": S, "q": {"resources": {"q_1day": 1}}}, None, ["s"]),
        ({"s": S, "q": {"resources": {"slots": 4}}}, {"slots": 1}, ["q", "q"]),
        ({"m": {"resources": {"memory": "1GiB"}}}, None, ["m", "m"]),
        ({"half": {"resources": {"CPU": 0.5}}}, None, ["half", "half"]),
        ({"q": {"resources": {"CPU": 1, "slots": 4}}}, {"slots": 1}, ["q", "q"]),
    ],
)
def test_every_task_needs_a_thread_whatever_its_type_declares(make_rig, types, resources, bought):
    rig = make_rig(types)
    _held = rig.client.map(blocked, range(2), resources=resources)
    rig.tick_until(lambda: len(started) == 2)
    rig.tick_for(0.2)
    assert rig.types() == bought


def test_a_task_too_large_for_one_process_buys_only_types_whose_workers_could_run_it(make_rig):
    rig = make_rig({"s": S, "l": {"resources": {"CPU": 8}, "price": 0.8}}, engine={"processes": 2})
    fits_large = rig.client.submit(blocked, "a", resources={"CPU": 3})
    _fits_none = rig.client.submit(blocked, "b", resources={"CPU": 6})
    rig.tick_until(lambda: started and any("lower `processes`" in message for message in rig.events))
    assert (rig.types(), started) == (["l"], ["a"])
    del fits_large


def test_a_dry_run_sees_the_demand_and_leaves_nothing_in_the_scheduler(make_rig, tmp_path):
    rig = make_rig()
    _held = rig.client.map(blocked, range(3))
    before = [dict(table) for table in (rig.scheduler.plugins, rig.scheduler.handlers, rig.scheduler.stream_handlers)]
    engine = create_engine(EngineContext(rig.config, tmp_path, dry_run=True))
    wait_for(lambda: [entry.count for entry in engine.observe().demand] == [3])
    assert before == [rig.scheduler.plugins, rig.scheduler.handlers, rig.scheduler.stream_handlers]


def test_closing_the_engine_leaves_the_scheduler_as_it_was(make_rig):
    rig = make_rig({"s": S, "g1": G1 | {"dedicated": True}})
    tables = rig.scheduler.plugins, rig.scheduler.handlers, rig.scheduler.stream_handlers, rig.scheduler.task_metadata
    before = [dict(table) for table in tables]
    rig.join("node", "g1")
    rig.engine.observe()
    rig.engine.cordon("node")
    future = rig.client.submit(counted, 1)
    wait_for(rig.demand)

    rig.engine.close()

    assert future.result(30) == 1
    assert before == list(tables)
    assert "valid_workers" not in vars(rig.scheduler)
