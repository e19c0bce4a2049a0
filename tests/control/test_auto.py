import pytest

from autoscaler.sim.cloud import Conditions
from tests.sim.rig import rentals, replayed, task
from tests.support.world import World

TYPES = {"s": {"resources": {"CPU": 4}, "price": 1}}
# Enough to judge by, and long over when the tasks of a test arrive.
PAST = [task(n * 10_000, 100) for n in range(6)]
NOW = 100_000


def after_the_past(tasks, types=TYPES, **settings):
    """The type, launch and end of each node, in seconds from NOW."""
    replay = replayed(PAST + tasks, types, **{"idle_timeout": "auto", **settings})
    return [(name, start - NOW, end and end - NOW) for name, start, end in rentals(replay) if start >= NOW]


def test_with_nothing_to_judge_by_auto_is_five_minutes():
    assert rentals(replayed([task(0, 100)], idle_timeout="auto")) == [("s", 0, 460)]


def test_with_no_engine_auto_stays_five_minutes():
    world = World(engine=False, idle_timeout="auto")
    world.request(1, CPU=4)
    world.run_to(100)
    assert world.loop.view.snapshot.nodes[0].idle_timeout == 300


@pytest.mark.parametrize(("boot", "timeout"), [(10, 120), (60, 120), (100, 200)])
def test_a_type_that_is_seldom_used_idles_for_two_boots(boot, timeout):
    assert after_the_past([task(NOW, 100)], conditions=Conditions(boot)) == [("s", 0, boot + 100 + timeout)]


def test_a_type_that_is_used_again_and_again_idles_for_five_boots():
    tasks = [task(NOW, 100), task(NOW + 200, 100), task(NOW + 400, 100)]
    assert after_the_past(tasks) == [("s", 0, 500 + 300)]


def test_a_burst_is_no_sign_of_more_to_come():
    assert set(after_the_past([task(NOW, 100)] * 10)) == {("s", 0, 160 + 120)}


def test_a_type_whose_last_uses_are_long_ago_idles_for_two_boots():
    tasks = [task(NOW - 7200, 100), task(NOW, 100), task(NOW + 200, 100)]
    assert after_the_past(tasks) == [("s", 0, 300 + 120)]


def test_a_type_with_a_fixed_timeout_keeps_it():
    types = {"s": {**TYPES["s"], "idle_timeout": "7m"}}
    assert after_the_past([task(NOW, 100)], types) == [("s", 0, 160 + 420)]


@pytest.mark.parametrize(("clock_jump", "timeout"), [(0, 120), (-(10**6), 300)])
def test_what_it_has_learned_survives_a_restart_unless_it_lies_in_the_future(clock_jump, timeout):
    world = World(idle_timeout="auto", interval=60)
    for _ in range(5):
        world.submit(1, 60, CPU=1)
        world.run_for(300)
    world.run_for(600)
    world.sleep(10_000)
    world.loop_clock.offset = clock_jump
    world.restart()
    world.submit(1, 60, CPU=1)
    while not (idle := [node for node in world.loop.view.snapshot.nodes if node.idle_s]):
        world.run_for(60)
    assert idle[0].idle_timeout == timeout
