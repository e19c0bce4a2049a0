"""Dask's rules for which workers must stay, on a real scheduler."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

import dask
import dask.array as da
import numpy as np
from distributed import SchedulerPlugin, Variable, worker_client

from autoscaler.control.ports.engine import Drain
from autoscaler.dask import restrict
from autoscaler.engines.dask import reports
from tests.support.dask_rig import G1, blocked, counted, open_gate, started
from tests.support.processes import wait_for

pytestmark = pytest.mark.engine

ONE = {"resources": {"CPU": 1}, "price": 0.05}


def row(number, slow):
    return np.full((1, 6), blocked(number) if number == slow else counted(number))


def rechunk(rig, parts, **options):
    rows = da.concatenate([da.from_delayed(part, (1, 6), int) for part in parts])
    with dask.config.set(
        {"array.chunk-size": "48B", "optimization.fuse.active": False}
    ):  # or Dask joins the rows first
        return rig.client.compute(rows.rechunk((6, 1), method="p2p").sum(), **options)


def rechunk_with_a_straggler(rig, **options):
    return rechunk(rig, [dask.delayed(row)(number, 5) for number in range(6)], **options)


def taking_part(rig):
    shuffles = [*rig.scheduler.plugins["shuffle"].active_shuffles.values()]
    return {rig.scheduler.workers[address].name for each in shuffles for address in each.participating_workers}


@pytest.mark.oldest
def test_idle_nodes_stay_for_a_shuffle_that_waits_for_a_straggler(make_rig):
    rig = make_rig({"one": ONE}, idle_timeout=1)
    total = rechunk_with_a_straggler(rig)
    rig.tick_until(lambda: len(started) >= 6 and len(taking_part(rig)) > 1)
    nodes = taking_part(rig)
    rig.tick_for(1.5)
    assert nodes <= rig.instances.keys()
    assert {rig.drained(node, how) for node in nodes for how in ("drain", "evict")} == {Drain.REFUSED}

    open_gate()
    rig.tick_until(total.done)
    assert (total.result(), sorted(started)) == (90, [*range(6)])
    del total
    rig.tick_until(lambda: not rig.instances)


def test_a_cordoned_node_finishes_its_part_of_a_shuffle_and_takes_nothing_else(make_rig):
    rig = make_rig()
    rig.join("old", "s")
    rig.join("new", "s")
    total = rechunk_with_a_straggler(rig)
    wait_for(lambda: len(started) == 6 and taking_part(rig) == {"old", "new"})

    rig.engine.cordon("old")
    others = [*rig.client.map(abs, range(40)), rig.client.submit(len, "single")]
    rig.client.gather(others)
    assert {name for future in others for name in rig.holders(future)} == {"new"}
    open_gate()
    assert total.result(20) == 90
    wait_for(lambda: rig.drained("old") is Drain.DONE)
    assert sorted(started) == [*range(6)]


@pytest.mark.parametrize("is_cordoned", [False, True])
def test_a_shuffles_barrier_is_not_taken_from_the_worker_that_it_waits_on(make_rig, is_cordoned):
    with dask.config.set({"distributed.scheduler.work-stealing": False}):
        rig = make_rig()
    rig.join("node", "s")
    total = rechunk_with_a_straggler(rig)
    wait_for(lambda: len(started) == 6 and taking_part(rig))
    busy = rig.worker("busy")
    _held = rig.client.submit(blocked, "other", "other", workers=["busy"], allow_other_workers=True)
    (barrier,) = [task for task in rig.scheduler.tasks.values() if "barrier" in task.prefix.name]
    barrier.worker_restrictions, barrier.loose_restrictions = {busy.address}, True
    wait_for(lambda: rig.scheduler.workers[busy.address].executing)
    open_gate()
    wait_for(lambda: barrier.processing_on)
    barrier.worker_restrictions = None

    if is_cordoned:
        rig.engine.cordon("busy")
    rig.tick_for(0.3)
    open_gate("other")
    assert (total.result(20), len(started)) == (90, 7)


def test_a_new_shuffle_leaves_out_cordoned_and_dedicated_nodes(make_rig):
    rig = make_rig({"one": ONE | {"resources": {"CPU": 4}}, "g1": G1 | {"dedicated": True}})
    for node, kind in (("old", "one"), ("new", "one"), ("gpu", "g1")):
        rig.join(node, kind)
    rig.engine.observe()
    rig.engine.cordon("old")
    _total = rechunk_with_a_straggler(rig)
    assert wait_for(lambda: taking_part(rig)) == {"new"}


def test_any_plug_in_can_keep_a_node(make_rig):
    class Keep(SchedulerPlugin):
        def valid_workers_downscaling(self, scheduler, workers):
            return [worker for worker in workers if worker.name != "kept-1"]

    rig = make_rig(engine={"processes": 2})
    rig.scheduler.add_plugin(Keep())
    rig.join("kept", "s")
    rig.join("other", "s")
    assert {key: member.busy for key, member in rig.members().items()} == {"kept": True, "other": False}
    assert (rig.drained("kept"), rig.drained("other")) == (Drain.REFUSED, Drain.DONE)


def test_a_task_that_is_tied_to_a_worker_keeps_it_until_it_has_run_there(make_rig):
    rig = make_rig()
    rig.join("named", "s")
    rig.join("other", "s")
    rig.engine.observe()
    tied = rig.client.submit(counted, rig.client.submit(blocked, 1, workers=["other"]), workers=["named"])
    wait_for(lambda: started)
    assert rig.drained("named") is Drain.REFUSED

    rig.engine.cordon("named")
    open_gate()
    assert tied.result(20) == 1
    assert rig.drained("named") is Drain.DONE


def test_published_data_and_variables_outlive_their_futures_and_their_node(make_rig):
    rig = make_rig()
    rig.join("old", "s")
    rig.client.publish_dataset(table=rig.client.scatter("published"))
    Variable("v", rig.client).set(rig.client.scatter("variable"))
    assert rig.drained("old") is Drain.REFUSED

    rig.join("new", "s")
    assert rig.drained("old") is Drain.DONE
    with rig.client.as_current():
        kept = [rig.client.get_dataset("table"), Variable("v", rig.client).get()]
    assert rig.client.gather(kept) == ["published", "variable"]


def test_a_paused_worker_is_no_place_for_results(make_rig):
    rig = make_rig()
    rig.join("old", "s")
    _held = rig.client.scatter("precious")
    rig.set_status(rig.worker("paused"), "paused")
    assert rig.drained("old") is rig.drained("old", "evict") is Drain.REFUSED


def test_a_task_on_a_worker_that_has_just_paused_buys_a_node_only_if_no_heartbeat_names_it(make_rig):
    rig = make_rig()
    worker = rig.worker("pausing", heartbeat_interval="1h")
    worker.loop.add_callback(worker.periodic_callbacks["heartbeat"].stop)
    _running = rig.client.submit(blocked, "task")
    wait_for(lambda: started)
    rig.set_status(worker, "paused")
    assert rig.demand() == {}
    assert wait_for(rig.demand) == {"{CPU 1}": 1}


def test_a_copy_on_a_worker_that_dask_is_retiring_is_no_copy(make_rig):
    rig = make_rig()
    rig.join("old", "s")
    retiring = rig.worker("retiring")
    _held = rig.client.scatter("precious", broadcast=True)
    rig.set_status(retiring, "closing_gracefully")
    assert rig.drained("old") is Drain.REFUSED


def test_a_drain_waits_for_a_rebalance(make_rig):
    rig = make_rig()
    rig.join("node", "s")
    rig.run(rig.scheduler._replica_lock.acquire, "rebalance")
    assert rig.engine.drain("node") is Drain.PENDING

    async def release():
        rig.scheduler._replica_lock.release("rebalance")

    rig.run(release)
    assert rig.drained("node") is Drain.DONE


def test_an_actor_that_was_taken_back_before_it_started_does_not_keep_the_node(make_rig):
    rig = make_rig({"one": ONE}, validate=False)
    rig.join("old", "one")
    running = rig.client.submit(blocked, 1)
    wait_for(lambda: started)
    actor = rig.client.submit(dict, actor=True)
    wait_for(lambda: any(worker.actors for worker in rig.scheduler.workers.values()))
    rig.engine.cordon("old")
    rig.join("new", "one")
    wait_for(actor.done)
    open_gate()
    running.result(30)
    assert rig.drained("old") is Drain.DONE


def test_a_drained_node_at_the_limit_runs_the_tasks_that_its_own_task_waits_for(make_rig, monkeypatch, tmp_path):
    def parent():
        (tmp_path / "started").touch(exist_ok=False)
        while not (tmp_path / "go on").exists():
            time.sleep(0.05)
        with worker_client() as client:
            return client.submit(abs, -1).result()

    monkeypatch.setattr(reports, "PATIENCE", 0.3)
    rig = make_rig(max_workers=1)
    rig.has_nannies, future = True, rig.client.submit(parent)
    rig.tick_until((tmp_path / "started").exists)
    (node,) = rig.tick_until(lambda: rig.loop.state.fleet.nodes.keys() & rig.instances)
    rig.loop.overrides.change_drains(add={node})
    rig.tick_until(lambda: not rig.scheduler.running)

    (tmp_path / "go on").touch()
    rig.tick_until(future.done)
    assert future.result() == 1
    rig.tick_until(lambda: any(f"{node} is cordoned" in message for message in rig.events))
    del future
    rig.tick_until(lambda: not rig.instances)


@pytest.mark.parametrize("direct", [False, True])
def test_scattering_to_an_empty_cluster_buys_one_node(make_rig, direct):
    rig = make_rig()
    with ThreadPoolExecutor() as pool:
        rig.tick_for(0)
        scattering = pool.submit(rig.client.scatter, "data", direct=direct, timeout=20)
        rig.tick_until(scattering.done)
    assert (scattering.result().result(30), rig.types()) == ("data", ["s"])
    assert len(rig.said("launch")) == 1


def test_a_scatter_outwaits_dasks_default_time_out_for_a_booting_node_but_not_its_own(make_rig):
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        rig = make_rig()
        rig.is_held, scattered = True, []
        rig.tick_for(0)
        threading.Thread(target=lambda: scattered.append(rig.client.scatter("data")), daemon=True).start()
        rig.tick_until(lambda: rig.instances)
        with pytest.raises(TimeoutError):
            rig.client.scatter("impatient", timeout=0.1)
        rig.tick_for(2.2)
        rig.join(*rig.instances, "s")
        assert wait_for(lambda: scattered, 20)[0].result(30) == "data"


def test_a_node_stays_while_scattered_data_is_on_its_way_to_it(make_rig):
    rig = make_rig()
    worker, arrived, go_on = rig.worker("node"), threading.Event(), threading.Event()
    store = worker.handlers["update_data"]

    async def slowly(**message):
        arrived.set()
        await worker.loop.run_in_executor(None, go_on.wait, 30)
        return store(**message)

    worker.handlers["update_data"] = slowly
    rig.engine.observe()
    with ThreadPoolExecutor() as pool:
        scattering = pool.submit(rig.client.scatter, "data")
        arrived.wait(30)
        answer = rig.engine.drain("node")
        go_on.set()
        assert answer is Drain.REFUSED
        assert scattering.result().result(30) == "data"


def test_a_scatter_that_began_before_the_first_look_buys_a_node_too(make_rig):
    rig = make_rig()
    with ThreadPoolExecutor() as pool:
        scattering = pool.submit(rig.client.scatter, "data", timeout=20)
        wait_for(lambda: "scatter" in [*rig.scheduler._comms.values()])
        rig.tick_until(scattering.done)
    assert scattering.result().result(30) == "data"


def test_a_shuffle_whose_outputs_need_a_resource_goes_to_the_nodes_that_have_it(make_rig):
    rig = make_rig({"one": ONE, "g1": G1 | {"dedicated": True}})
    rig.join("plain", "one")
    rig.join("gpu", "g1")
    rig.engine.observe()
    open_gate()
    total = rechunk_with_a_straggler(rig, resources={"GPU": 1})
    assert total.result(20) == 90


def test_a_shuffle_that_fills_the_cluster_is_restarted_for_an_input_that_needs_another_type(make_rig, monkeypatch):
    monkeypatch.setattr(reports, "PATIENCE", 0.5)
    rig = make_rig({"one": ONE, "g1": G1 | {"resources": {"CPU": 1, "GPU": 1}}}, max_workers=2, idle_timeout=600)
    parts = [dask.delayed(row)(number, None) for number in range(5)]
    last = restrict(dask.delayed(np.copy)(dask.delayed(row)(5, 5)), {"GPU": 1})
    total = rechunk(rig, [*parts, last])
    rig.tick_until(lambda: len(started) == 6 and len(taking_part(rig)) == 2)

    open_gate()
    rig.tick_until(total.done)
    assert (total.result(), rig.types(), len(rig.said("drain"))) == (90, ["g1", "one"], 1)
    assert any("shuffle" in message for message in rig.events)
