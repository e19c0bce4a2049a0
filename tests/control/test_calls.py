import threading

from autoscaler.control.calls import ThreadedCalls
from tests.support.processes import wait_for
from tests.support.world import World, types


def test_a_launch_that_hangs_delays_no_other_decision_and_is_not_repeated():
    world = World(types("s", "g1"), interval=0.2)
    world.restart(ThreadedCalls())
    hang, launch = threading.Event(), world.cloud.launch
    world.cloud.launch = lambda order: (order.type_name != "s" or hang.wait()) and launch(order)

    def after_a_tick():
        world.tick()
        return world.cloud.launched

    world.submit(CPU=4)
    wait_for(lambda: after_a_tick() == [] and world.loop.view.nodes)
    world.submit(CPU=4, GPU=1)
    wait_for(lambda: after_a_tick() == ["g1"])
    hang.set()
    wait_for(lambda: after_a_tick() == ["g1", "s"] and {node.state for node in world.loop.view.nodes} == {"booting"})


def test_an_engine_that_hangs_is_a_silent_engine():
    world = World(interval=0.2)
    world.restart(ThreadedCalls())
    hang = threading.Event()
    world.engine.observe = hang.wait
    world.run_to(31)
    assert "does not answer" in world.loop.health_problems()[0]
    hang.set()
