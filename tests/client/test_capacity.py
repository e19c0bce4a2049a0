import math

import pytest

from autoscaler import BadInput
from tests.support.capacities import capacity

TYPES = {
    "small": {"resources": {"CPU": 2}, "price": 0.1},
    "large": {"resources": {"CPU": 8, "GPU": 1}, "price": 1, "max_workers": 2, "labels": {"team": "ml"}},
    "retired": {"resources": {"CPU": 64}, "price": 1, "max_workers": 0},
}
NODES = [("head", {"CPU": 1, "TPU": 1}, {"CPU": 1}), ("a", "large", {"CPU": 3}), ("b", "small", None)]


def test_total_and_free_are_of_ready_nodes_and_the_head():
    now = capacity(TYPES, NODES)
    assert (now.total, now.free, now.booting) == ({"CPU": 9, "GPU": 1, "TPU": 1}, {"CPU": 4}, {"CPU": 2})


@pytest.mark.parametrize(
    ("limits", "obtainable"),
    [
        ({}, {"CPU": math.inf, "GPU": 1}),
        ({"max_workers": 2}, {"CPU": 0, "GPU": 0}),
        ({"max_workers": 5}, {"CPU": 12, "GPU": 1}),
        ({"max_hourly_cost": 2.1}, {"CPU": 20, "GPU": 1}),
        ({"max_hourly_cost": 2.2, "max_workers": 5}, {"CPU": 10, "GPU": 1}),
    ],
)
def test_what_can_be_had_keeps_all_limits_together(limits, obtainable):
    assert capacity(TYPES, NODES, **limits).obtainable == obtainable


def test_what_can_be_had_is_written_like_the_total():
    types = {"shares": {"resources": {"CPU": 2, "GPU": 0.1}, "price": 1, "max_workers": 3}}
    assert str(capacity(types, []).obtainable) == "{'CPU': 6, 'GPU': 0.3}"


def test_a_bundle_can_fit_if_one_node_or_allowed_type_could_ever_hold_it():
    full = capacity(TYPES, NODES, max_workers=2)
    assert full.can_fit({"cpu": 8}, {"team": "ml"})
    assert full.can_fit({"TPU": 1})
    assert not full.can_fit({"CPU": 9})
    assert not full.can_fit({"CPU": 8}, {"team": "!ml"})
    assert not capacity(TYPES, max_hourly_cost=0.5).can_fit({"GPU": 1})
    with pytest.raises(BadInput):
        full.can_fit({"CPU": -1})
