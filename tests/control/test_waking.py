"""Requests, as the API's threads make them."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fastapi import HTTPException

from autoscaler.api.requests import RequestBody, RequestRoutes
from autoscaler.control import calls
from autoscaler.model.demand import Demand, Request
from autoscaler.service.runtime import Service, config_reader
from tests.support.processes import wait_for
from tests.support.world import World, shape, types


def test_a_burst_of_requests_is_answered_between_two_polls_and_packed_together(monkeypatch):
    monkeypatch.setattr(calls, "_BURST_GAP", 1.0)
    monkeypatch.setattr(calls, "_LONGEST_BURST", 30.0)
    config = {"interval": "1h", "provider": "local", "available_instance_types": types("s", l={"price": 0.7})}
    with Service(config_reader(config)) as service:
        loop, thread = service.loop, threading.Thread(target=service.run)
        thread.start()
        try:
            wait_for(lambda: loop.view.ticks)
            listed_at = loop.view.cluster.providers["local"].listed_at
            for name in "abcd":
                loop.requests.put(Request(name, ((shape(CPU=4), 1),)))
            assert [node.type_name for node in wait_for(lambda: loop.view.nodes)] == ["l"]
            assert (loop.view.ticks, loop.view.cluster.providers["local"].listed_at) == (2, listed_at)
            monkeypatch.setattr(calls, "_BURST_GAP", 0.01)
        finally:
            service.stop()
            thread.join()


def test_a_tick_between_two_polls_is_no_second_observation():
    world = World()
    world.submit(8, CPU=4)
    world.run_to(30)
    world.engine.extra_demand = [Demand(shape(CPU=4), 1)]
    world.tick()
    world.loop.tick(poll=False)
    assert len(world.cloud.launched) == 8
    world.tick()
    assert len(world.cloud.launched) == 9


def test_while_one_bundle_is_in_doubt_the_rest_of_its_demand_still_counts():
    world = World()
    world.submit(8, CPU=4)
    world.run_to(30)
    world.submit(CPU=4)
    world.tick()
    assert (len(world.cloud.launched), len(world.loop.view.plan.placed)) == (8, 8)


def test_of_two_callers_with_if_absent_one_wins():
    world, both_have_looked = World(), threading.Barrier(2)
    routes, find = RequestRoutes(world.loop), world.requests.find
    world.requests.find = lambda name: (find(name), both_have_looked.wait())[0]

    def ask(cpus):
        try:
            return routes.make_request(RequestBody(name="x", num_cpus=cpus, if_absent=True))["state"]
        except HTTPException as refusal:
            return str(refusal.status_code)

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(ask, (1, 2))) == ["409", "waiting"]
