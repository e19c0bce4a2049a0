"""What Ray is told of the cluster's limits, and what is served of a request beyond them."""

from dataclasses import replace

import pytest

from autoscaler.control.ports.engine import Member, Observation
from autoscaler.engines.ray.requested import WAIT_FOR_GROUP, RequestFilter
from autoscaler.engines.ray.totals import totals_of
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Gang, Request, Shape, Strategy
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Buyable, NodeView, Snapshot

CPU, GPU, TPU = (Shape(Resources.of({name: 1})) for name in ("CPU", "GPU", "TPU"))


def offer(name, price=1.0, most=None, **resources):
    return Buyable(InstanceType(name, Resources.of(resources), price, max_workers=most), price)


TWO_GPUS = Snapshot((offer("gpu", most=2, GPU=1), offer("cpu", most=4, CPU=1)))


@pytest.mark.parametrize(
    ("limits", "totals"),
    [
        ({}, {}),
        ({"max_workers": 3}, {"CPU": 8 + 8 + 2, "GPU": 2}),
        ({"max_hourly_cost": 5}, {"CPU": 20, "GPU": 1}),
        ({"max_workers": 3, "max_hourly_cost": 3.9}, {"CPU": 15, "GPU": 0}),
        ({"max_workers": 0}, {"CPU": 0, "GPU": 0}),
    ],
)
def test_the_totals_are_the_most_that_the_limits_allow(limits, totals):
    types = (offer("small", 0.5, CPU=2), offer("gpu", 4, most=2, CPU=8, GPU=1), offer("off", most=0, TPU=1))
    assert totals_of(Snapshot(types, **limits), {}) == totals


def test_prepaid_nodes_are_outside_the_cost_limit():
    gpu = offer("gpu", 4, GPU=1)
    paid_for = replace(gpu, type=replace(gpu.type, prepaid=2, reserved={"a": 1}))
    assert totals_of(Snapshot((paid_for,), max_hourly_cost=5), {}) == {"GPU": 4}


def test_the_totals_have_all_that_a_job_could_use():
    ours = NodeView("i-1", "gpu", State.READY, Resources(), Resources(), {})
    nodes = {
        "ray-head": [{"total": {"GPU": 1, "node:__internal_head__": 1}}],
        "i-1": [{"total": {"GPU": 1, "memory": 100, "GPU_group_" + "a" * 36: 1}}],
    }
    totals = totals_of(replace(TWO_GPUS, nodes=(ours,)), nodes)
    assert totals == {"CPU": 4, "GPU": 3, "memory": 100, "node:__internal_head__": 1}
    unknown = offer("not looked up", most=1)
    assert totals_of(Snapshot((*TWO_GPUS.types, replace(unknown, why_not="EC2 is unreachable"))), nodes) == {}


class Served:
    def __init__(self):
        self.filter, self.now = RequestFilter(), 0.0

    def __call__(self, request, group=None, *, after=0, members=(), last=TWO_GPUS, totals=None):
        self.now += after
        gangs = (Gang("group", Strategy.PACK, tuple(group.items())),) if group else ()
        seen = Observation(members, gangs=gangs, requests=(Request("a", tuple(request.items())),) if request else ())
        self.seen = self.filter.filtered(seen, last, totals or {}, self.now)
        return {shape: count for each in self.seen.requests for shape, count in each.bundles}


def test_a_request_within_the_limits_is_served_at_once():
    served = Served()
    assert served({GPU: 2, TPU: 1}, {GPU: 2}) == {GPU: 2, TPU: 1}
    assert served.seen.warnings == ()


def test_one_beyond_them_is_served_in_part_after_a_wait_in_which_its_nodes_stay():
    served, node = Served(), Member("a", CPU.resources, CPU.resources, busy=False)
    assert served({CPU: 1000}, members=(node,)) == {CPU: 1}
    assert served({CPU: 900}, after=WAIT_FOR_GROUP / 2) == {}
    assert served({CPU: 800}, after=WAIT_FOR_GROUP / 2) == {CPU: 800}
    assert served({}) == served({GPU: 3}) == {}


def test_nothing_is_bought_beside_a_group_that_can_never_be_placed_even_once_its_job_is_killed():
    served = Served()
    assert served({GPU: 3}, {GPU: 3}, last=None) == {}
    assert served({GPU: 3, CPU: 2}, {GPU: 3}, after=100) == {CPU: 2}
    assert "nothing is launched for the request of 3 x {GPU 1}" in served.seen.warnings[0]
    assert served({GPU: 4}, {GPU: 3}) == {GPU: 1}
    assert served({GPU: 3}, after=100) == served({GPU: 3}, after=100) == {}
    assert served({GPU: 3}, last=Snapshot((offer("gpu", most=3, GPU=1),))) == {GPU: 3}


def test_the_group_that_stands_for_the_whole_cluster_is_no_node_to_ask_for():
    whole = Shape(Resources.of({"CPU": 4, "GPU": 2, "memory": 2**30}))
    assert Served()({CPU: 1, whole: 1}, totals={"CPU": 4, "GPU": 2, "memory": 2**30 + 5}) == {CPU: 1}
