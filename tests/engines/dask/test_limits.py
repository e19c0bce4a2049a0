"""Results on nodes that have to go: for a deadline, or to make room at a limit."""

import re
import time

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

import dask
from distributed import secede

from autoscaler.control.ports.engine import Drain
from autoscaler.engines.dask import reports
from tests.support.dask_rig import blocked, counted, open_gate, started
from tests.support.processes import wait_for

pytestmark = pytest.mark.engine

SMALL = {"resources": {"CPU": 1, "memory": "10MiB"}, "price": 0.1}
SPECIAL = {"resources": {"CPU": 1, "special": 1, "memory": "10MiB"}, "price": 1}


def two_nodes_with_results(rig, share):
    results = rig.client.map(lambda number: bytes([blocked(number)]) * int(share * 10 * 2**20), range(2))
    rig.tick_until(lambda: len(started) == 2)
    open_gate()
    rig.tick_until(lambda: all(result.done() for result in results))
    return results


@pytest.mark.parametrize("share", [0.001, 0.27, 0.45])
def test_results_are_moved_to_free_a_slot_for_another_type(make_rig, share):
    rig = make_rig({"small": SMALL, "special": SPECIAL}, max_workers=2, idle_timeout=600)
    results = two_nodes_with_results(rig, share)
    # The scheduler reads this, to know whether its workers would spill.
    with dask.config.set({"distributed.worker.memory.target": 0.6 if share > 0.35 else False}):
        special = rig.client.submit(counted, "special", resources={"special": 1})
        rig.tick_until(special.done)
    assert rig.types() == ["small", "special"]
    assert [value[0] for value in rig.client.gather(results)] == [0, 1]
    assert len(started) == 3


@pytest.mark.parametrize("holds", ["results", "tasks that wait for others"])
def test_work_that_a_limit_stalls_is_named_until_it_moves(make_rig, monkeypatch, holds):
    def parent():
        secede()
        blocked("parent")

    monkeypatch.setattr(reports, "PATIENCE", 0.2)
    rig = make_rig({"small": SMALL, "special": SPECIAL}, max_workers=1)
    held = rig.client.submit(counted, 1) if holds == "results" else rig.client.submit(parent)
    rig.tick_until(lambda: started)
    special = rig.client.submit(abs, 1, resources={"special": 1})
    (warning,) = rig.tick_until(lambda: rig.said("Dask work is stalled"))
    assert re.search(f"special 1.*max_workers of 1 is reached.*{holds}.*raise that limit", warning)
    assert any(warning in messages for messages in rig.loop.view.messages.values())

    open_gate()
    del held
    rig.tick_until(lambda: special.done() and "stalled" not in str(rig.loop.view.messages))


def test_crowded_results_alone_do_not_replace_nodes_at_the_limit(make_rig):
    rig = make_rig({"small": SMALL}, max_workers=2)
    _results = two_nodes_with_results(rig, 0.65)
    with dask.config.set({"distributed.worker.memory.target": 0.6}):
        rig.tick_for(1)
    assert (len(rig.said("launch")), rig.said("drain")) == (1, [])


@pytest.mark.oldest
def test_what_a_busy_node_stores_is_copied_off_before_its_deadline(make_rig):
    rig = make_rig()
    finished = rig.client.submit(counted, "finished")
    rig.tick_until(finished.done)
    scattered, long = rig.client.scatter("precious"), rig.client.submit(blocked, "long")
    (first,) = rig.tick_until(lambda: "long" in started and rig.loop.state.fleet.nodes.keys() & rig.instances)

    rig.warn(first)
    rig.tick_until(lambda: rig.holders(scattered) - {first} and rig.holders(finished) - {first})
    assert not long.done()
    rig.terminate([first])
    assert rig.client.gather([scattered, finished]) == ["precious", "finished"]
    assert started.count("finished") == 1


def test_the_only_node_that_the_limit_allows_works_on_until_its_deadline(make_rig):
    rig = make_rig(max_workers=1)
    first = rig.client.submit(counted, "first")
    rig.tick_until(first.done)
    rig.warn(*rig.instances)
    rig.tick_until(lambda: not rig.scheduler.running or any("is cordoned" in message for message in rig.events))

    second = rig.client.submit(len, first)
    rig.tick_until(second.done)
    assert (second.result(), len(rig.said("launch"))) == (5, 1)


def test_a_full_cluster_whose_nodes_all_end_together_is_replaced_with_nothing_lost(make_rig):
    rig = make_rig({"small": SMALL}, max_workers=2, idle_timeout=600)
    results, old = two_nodes_with_results(rig, 0.1), set(rig.instances)
    scattered = [rig.client.scatter(node, workers=[node]) for node in old]
    for node in old:
        rig.warn(node)

    rig.tick_until(lambda: not old & rig.instances.keys())
    assert set(rig.client.gather(scattered)) == old
    assert ([value[0] for value in rig.client.gather(results)], len(started)) == ([0, 1], 2)


def test_a_copy_on_a_node_with_a_deadline_is_no_copy(make_rig):
    rig = make_rig()
    rig.join("stays", "s")
    rig.join("ends", "s")
    _held = rig.client.submit(blocked, 1, workers=["ends"]), rig.client.scatter("precious", broadcast=True)
    wait_for(lambda: started)
    rig.engine.evacuate("ends", time.time() + 100)
    assert rig.drained("stays") is Drain.REFUSED


def test_the_memory_manager_does_not_drop_the_copy_that_is_safe(make_rig):
    rig = make_rig()
    rig.client.amm.stop()
    rig.join("ends", "s")
    safe = rig.worker("safe")
    scattered = rig.client.scatter("precious", broadcast=True)
    rig.engine.evacuate("ends", time.time() + 100)

    async def drop():
        rig.scheduler.request_remove_replicas(safe.address, [scattered.key], stimulus_id="test")
        return rig.holders(scattered)

    assert "safe" in rig.run(drop)


@pytest.mark.parametrize(("has_queue", "nodes"), [(False, 1), (True, 10)])
def test_on_a_batch_queue_tasks_of_unknown_length_get_their_jobs_at_once(make_rig, has_queue, nodes):
    rig = make_rig({"s": {"resources": {"CPU": 16}}}, validate=False, max_workers=10)
    rig.has_queue, rig.is_held = has_queue, True
    _held = rig.client.map(blocked, range(1000))
    wait_for(lambda: len(rig.scheduler.tasks) == 1000)
    rig.tick_until(lambda: rig.instances)
    rig.tick_for(0)
    assert len(rig.instances) == nodes
