"""Closing, emptying and giving up nodes, on a real scheduler."""

import threading

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

import dask
from distributed import secede

from autoscaler.control.ports.engine import Drain
from tests.support.dask_rig import G1, S, blocked, counted, open_gate, started
from tests.support.processes import wait_for

pytestmark = pytest.mark.engine


def test_workers_named_after_a_node_are_one_member_and_retire_together(make_rig):
    rig = make_rig()
    for name in ("i-1-0", "i-1-1", "i-1-gpu", "i-10"):
        rig.worker(name)
    running = rig.client.submit(blocked, 1, workers=["i-1-gpu"])
    wait_for(lambda: started)

    assert rig.drained("i-1") is Drain.REFUSED
    assert len(rig.scheduler.running) == 4
    open_gate()
    running.result(30)
    assert rig.drained("i-1") is Drain.DONE
    assert [worker.name for worker in rig.scheduler.workers.values()] == ["i-10"]
    assert (running.result(30), started) == (1, [1])


def test_the_last_holder_of_results_counts_as_busy_and_refuses_to_go(make_rig):
    rig = make_rig()
    rig.join("node", "s")
    scattered = rig.client.scatter("precious")

    assert rig.members()["node"].busy
    assert rig.drained("node") is Drain.REFUSED
    assert rig.client.submit(len, scattered).result(30) == 8


def test_two_nodes_that_drain_at_once_do_not_count_on_each_other(make_rig):
    rig = make_rig()
    rig.join("a", "s")
    rig.join("b", "s")
    everywhere = rig.client.scatter("precious", broadcast=True)
    answers = []
    drains = [threading.Thread(target=lambda node=node: answers.append(rig.drained(node))) for node in "ab"]
    for drain in drains:
        drain.start()
    for drain in drains:
        drain.join()

    assert sorted(answers) == [Drain.DONE, Drain.REFUSED]
    assert everywhere.result(30) == "precious"


def test_results_stay_where_no_other_node_has_room_for_them(make_rig):
    rig = make_rig({"s": S, "tiny": {"resources": {"CPU": 1, "memory": "1MiB"}}})
    rig.join("large", "s")
    rig.join("small", "tiny")
    _held = rig.client.scatter(bytes(2**21), workers=["large"])
    assert rig.drained("large") is Drain.REFUSED


def test_an_actor_keeps_its_node(make_rig):
    rig = make_rig()
    rig.join("node", "s")
    actor = rig.client.submit(dict, actor=True)
    wait_for(actor.done)
    rig.join("other", "s")

    assert rig.members()["node"].busy
    assert rig.drained("node") is rig.drained("node", "evict") is Drain.REFUSED
    assert rig.holders(actor) == {"node"}


def test_a_task_that_has_seceded_keeps_its_node_but_frees_its_thread(make_rig):
    def seceding():
        secede()
        return blocked(1)

    rig = make_rig()
    rig.join("node", "s")
    _held = rig.client.submit(seceding)
    wait_for(lambda: any(worker.long_running for worker in rig.scheduler.workers.values()))

    member = rig.members()["node"]
    assert member.busy
    assert member.free == member.total
    assert rig.drained("node") is Drain.REFUSED


def test_a_node_that_joins_after_its_drain_is_given_nothing(make_rig):
    rig = make_rig()
    future = rig.client.submit(counted, 1)
    assert rig.drained("late") is Drain.DONE
    rig.join("late", "s")
    assert (rig.demand(), started) == ({"{CPU 1}": 1}, [])

    rig.join("other", "s")
    future.result(30)
    assert rig.holders(future) == {"other"}


def test_a_cordoned_node_finishes_what_it_runs_and_gives_back_the_rest(make_rig):
    rig = make_rig({"g1": G1})
    rig.join("node", "g1")
    futures = rig.client.map(blocked, range(3), resources={"GPU": 1})
    wait_for(lambda: started)

    rig.engine.cordon("node")
    wait_for(lambda: len(rig.scheduler.unrunnable) == 2)
    open_gate()
    wait_for(lambda: any(future.done() for future in futures))
    assert (len(started), len(rig.scheduler.unrunnable)) == (1, 2)
    assert "{CPU 1, GPU 1}" in rig.demand()

    rig.engine.uncordon("node")
    assert rig.client.gather(futures) == sorted(started) == [0, 1, 2]


def test_only_work_that_is_marked_movable_is_evicted(make_rig):
    rig = make_rig()
    rig.join("old", "s")
    with dask.annotate(movable=True):
        movable = rig.client.submit(blocked, "movable", resources={"CPU": 2})
    fixed = rig.client.submit(blocked, "fixed", "other")
    wait_for(lambda: len(started) == 2)
    rig.join("new", "s")
    assert not rig.members()["old"].movable
    assert rig.drained("old", "evict") is Drain.REFUSED

    open_gate("other")
    fixed.result(30)
    member = rig.members()["old"]
    assert member.movable
    assert [(str(shape), count) for shape, count in member.running] == [("{CPU 2}", 1)]
    assert rig.drained("old") is Drain.REFUSED
    assert rig.drained("old", "evict") is Drain.DONE

    open_gate()
    assert movable.result(30) == "movable"
    assert rig.holders(movable) == rig.holders(fixed) == {"new"}
    assert sorted(started) == ["fixed", "movable", "movable"]
