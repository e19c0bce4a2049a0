import pytest

from autoscaler.model.demand import Request
from autoscaler.model.errors import BadInput
from autoscaler.planner import planning
from tests.support.world import World, shape, types


def state_of(world, name="default"):
    return world.loop.view.decision.progress[name].state


@pytest.mark.parametrize("engine", [True, False])
def test_requests_add_up_and_a_dead_owners_lapses(engine):
    world = World(engine=engine)
    world.request(8, "a", ttl=60, CPU=1)
    world.request(4, "b", CPU=1)
    world.run_to(1000, each=lambda: world.loop.requests.renew("a"))
    assert world.alive() == ["s"] * 3
    world.run_to(1355)
    assert world.alive() == ["s"] * 3
    world.run_to(1370)
    assert (world.alive(), list(world.loop.requests.all())) == (["s"], ["b"])
    assert "expired" in world.log("request")[-1]


def test_a_request_is_not_added_to_the_work_that_it_was_made_for():
    world = World()
    world.request(8, CPU=1)
    world.submit(8, CPU=1)
    world.run_to(1000)
    assert world.cloud.launched == ["s", "s"]


def test_busy_nodes_cover_a_request_so_that_idle_ones_can_go():
    world = World(types("s", "g1"))
    world.request(4, CPU=1)
    world.run_to(100)
    world.submit(GPU=1)
    world.run_to(1000)
    assert world.alive() == ["g1"]


def test_a_request_is_met_when_its_nodes_are_ready_and_not_before():
    world = World()
    world.request(8, CPU=1)
    world.run_to(55)
    assert world.loop.view.decision.progress["default"][1:3] == ("waiting", "booting: 2 of its 2 nodes")
    world.tick()
    assert world.loop.view.decision.progress["default"][1:] == ("met", "covered by 2 ready nodes", ("i-1", "i-2"))


def test_a_request_beyond_the_stock_shows_its_shortfall_and_leaves_nothing_behind():
    world = World({"t": {"resources": {"CPU": 10}, "price": 1}})
    world.cloud.stock["t"] = 5
    world.request(100, ttl=600, CPU=1)
    world.run_to(100)
    (short,) = world.loop.view.plan.unplaced
    assert (len(world.alive()), short.count, "no stock" in short.reason) == (5, 50, True)
    world.run_to(905)
    assert world.alive() == []


def test_after_a_restart_an_owner_gets_one_more_ttl():
    world = World()
    world.request(4, ttl=60, CPU=1)
    world.tick()
    world.clock.time = 5000
    world.restart()
    world.run_to(5055)
    assert list(world.loop.requests.all()) == ["default"]
    world.tick()
    assert not world.loop.requests.all()


def test_a_resize_keeps_the_old_nodes_until_the_new_are_ready():
    world = World(types("s", "g1"), idle_timeout=10)
    world.request(1, CPU=4)
    world.run_to(100)
    old = world.loop.view.decision.progress["default"].node_ids
    world.loop.requests.put(Request("default", ((shape(GPU=1), 1),)), keeps=old)
    world.cloud.stock["g1"] = 0
    world.run_to(1000)
    assert (world.alive(), state_of(world)) == (["s"], "waiting")
    world.cloud.stock.clear()
    world.run_to(1400)
    assert (world.alive(), state_of(world)) == (["g1"], "met")


def test_an_awkward_request_is_bought_once_and_stays_put_across_restarts():
    world = World(types("s", "l", "g1", "g4"))
    sizes = ((shape(CPU=3, memory="5GiB"), 23), (shape(CPU=7, memory="31GiB"), 9), (shape(CPU=5, GPU=0.5), 11))
    world.loop.requests.put(Request("mixed", sizes))
    world.tick()
    bought = list(world.cloud.launched)
    for _ in range(3):
        world.run_for(400)
        world.restart()
    assert (world.cloud.launched, world.cloud.terminated) == (bought, [])


@pytest.mark.parametrize(("cleared", "ended"), [("a", "i-1"), ("b", "i-2")])
def test_with_no_engine_a_request_stays_on_its_own_node_when_its_twin_ends(cleared, ended):
    world = World(engine=False)
    for name in "ab":
        world.request(1, name, CPU=4)
        world.run_for(100)
    world.loop.requests.release(cleared)
    world.run_for(1000)
    assert world.cloud.terminated == [ended]


def test_the_holder_of_a_replaced_request_can_neither_renew_nor_release_its_successor():
    world = World()
    old, new = world.request(1, ttl=60, CPU=1), world.request(2, ttl=60, CPU=1)
    world.requests.release("default", old.revision)
    assert (world.requests.renew("default", old.revision), world.requests.all()) == (None, {"default": new})


@pytest.mark.parametrize("rescue", [lambda w: w.requests.renew("default"), lambda w: w.request(1, ttl=60, CPU=1)])
def test_a_request_that_is_renewed_or_made_again_during_the_tick_that_finds_it_lapsed_stays(rescue):
    world = World()
    world.request(1, ttl=60, CPU=1)
    world.restart(planner=lambda snapshot: rescue(world) and planning.plan(snapshot))
    world.sleep(100)
    world.tick()
    assert list(world.requests.all()) == ["default"]


@pytest.mark.parametrize("limit", ["MAX_REQUESTS", "MAX_SHAPES"])
def test_at_a_limit_a_request_can_be_replaced_and_none_can_be_added(limit, monkeypatch):
    monkeypatch.setattr(f"autoscaler.control.state.requests.limits.{limit}", 2)
    world = World()
    for name in "aba":
        world.request(1, name, CPU=1)
    with pytest.raises(BadInput, match="the limit"):
        world.request(1, "c", CPU=1)
    assert list(world.requests.all()) == ["a", "b"]


def test_a_request_is_impossible_only_if_no_type_holds_one_of_its_bundles():
    world = World(max_workers=1)
    world.request(2, "limited", CPU=4)
    world.request(1, "too-large", CPU=99)
    world.run_to(100)
    assert (state_of(world, "limited"), state_of(world, "too-large")) == ("waiting", "impossible")


def test_a_request_with_an_impossible_and_a_limited_bundle_names_the_impossible_one():
    world = World(max_workers=1)
    world.requests.put(Request("both", ((shape(CPU=4), 3), (shape(CPU=99), 1))))
    world.run_to(100)
    assert world.loop.view.decision.progress["both"].reason.startswith("1 x {CPU 99}")
