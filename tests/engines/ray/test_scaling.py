"""`autoscaler run` on a Ray cluster file, with a real Ray and the local provider."""

import os
from contextlib import ExitStack

import pytest

from autoscaler import Capacity
from tests.support.processes import running_loop
from tests.support.ray_cluster import NEEDS_RAY, cluster_file, ray_head

pytestmark = NEEDS_RAY

PROGRAM = """
import os
from ray.util import placement_group, remove_placement_group
def where(): return os.environ["RAY_NODE_TYPE_NAME"]
class Keeper:
    def where(self): return where()
"""


@pytest.mark.timeout(600)
def test_each_kind_of_work_gets_the_cheapest_nodes_and_only_a_busy_one_stays(tmp_path):
    types = {
        "dear": {"resources": {"CPU": 2}, "price": 0.5},
        "cheap": {"resources": {"CPU": 2}, "price": 0.1},
        "dear-licensed": {"resources": {"CPU": 8, "licence": 1}, "price": 2},
        "licensed": {"resources": {"CPU": 1, "licence": 1}, "price": 0.3},
    }
    with ExitStack() as stack:
        # The loop finds a token in the home, which this head does not use.
        head = stack.enter_context(ray_head(wants_token=False))
        unset = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_MODE"}
        loop = stack.enter_context(running_loop(tmp_path, cluster_file(types), env=unset))
        run = stack.enter_context(head.driver())
        run(PROGRAM)
        assert run("""
            tasks = [ray.remote(where).options(num_cpus=2).remote()]
            keeper = ray.remote(Keeper).options(num_cpus=1, resources={"licence": 1}).remote()
            answer = ray.get([*tasks, keeper.where.remote()], timeout=200)
        """) == ["cheap", "licensed"], loop.log()
        # Ray reports a finished task's CPUs as taken for another second or so.
        loop.wait_for(lambda: Capacity(loop.call("GET", "/v1/capacity")).free.get("CPU") == 2)
        nodes = run("""
            group = placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD")
            group.wait(200)
            answer = ray.util.placement_group_table(group)["bundles_to_node_id"]
        """)
        assert len(set(filter(None, nodes.values()))) == 2, loop.log()
        assert loop.types() == ["cheap", "cheap", "licensed"], loop.log()

        run("remove_placement_group(group); from ray.autoscaler.sdk import *; request_resources(bundles=[{'TPU': 1}])")
        loop.wait_for(lambda: loop.types() == ["licensed"])
        assert "infeasible 1 x {TPU 1}" in head.status()
        assert run("answer = ray.get(keeper.where.remote()); ray.kill(keeper)") == "licensed"
        loop.wait_for(lambda: loop.types() == [])
        assert "the Ray head ignores the auth token" in loop.log()
        assert "WARNING local-" not in loop.log()
        assert not list(head.folder.glob("ray.*"))
        assert run("answer = sum(node['Alive'] for node in ray.nodes())") == 1
