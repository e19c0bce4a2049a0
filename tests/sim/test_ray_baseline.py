import pytest

from tests.sim.rig import rentals, replayed, task
from tests.sim.test_replay import MIXED, random_tasks

pytest.importorskip("ray.autoscaler.v2.scheduler", reason="Ray is not installed")

from tools.ray_baseline import plan_with_ray, plan_with_ray_quickly


def test_ray_pays_for_no_more_than_its_own_timeout():
    assert rentals(replayed([task(0, 600)] * 2, options={"planner": plan_with_ray})) == [("s", 0, 960)] * 2


def test_sparing_ray_the_full_nodes_changes_none_of_its_choices():
    plain, quick = (
        rentals(replayed(random_tasks(1), MIXED, options={"planner": planner}))
        for planner in (plan_with_ray, plan_with_ray_quickly)
    )
    assert plain == quick and len({name for name, _, _ in plain}) > 1
