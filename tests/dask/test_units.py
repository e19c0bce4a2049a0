import math

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

from autoscaler.dask.units import Bounds, Units
from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import read_config

TYPES = {
    "small": {"resources": {"CPU": 8, "memory": "16GB"}, "processes": 4},
    "large": {"resources": {"CPU": 32, "memory": "16GB"}},
    "plain": {"resources": {"CPU": 1}},
}
SMALL, LARGE, PLAIN = read_config({"available_instance_types": TYPES}).types


@pytest.mark.parametrize(
    ("amounts", "kind", "nodes"),
    [
        ({"n": 5}, SMALL, 2),
        ({"n": 5}, LARGE, 3),
        ({"n": None, "jobs": 5}, SMALL, 5),
        ({"cores": 17}, SMALL, 3),
        ({"memory": "100 GB"}, SMALL, 7),
        ({"jobs": 1, "cores": 16, "memory": 0}, SMALL, 2),
        ({"jobs": 0}, SMALL, 0),
    ],
)
def test_scale_takes_enough_nodes_for_each_amount(amounts, kind, nodes):
    assert Units([SMALL, LARGE], processes=2).nodes_for(amounts, kind) == nodes


@pytest.mark.parametrize(
    ("least", "most", "bounds"),
    [
        ({}, {"maximum": math.inf}, Bounds(0, None, 0, math.inf)),
        ({"minimum_jobs": 1}, {"maximum_jobs": 20}, Bounds(1, 20, 4, 80)),
        ({"minimum": 5}, {"maximum": 6}, Bounds(2, 2, 5, 6)),
        ({}, {"maximum": 1}, Bounds(0, 1, 0, 1)),
        ({"minimum": None}, {"maximum": 0}, Bounds(0, 0, 0, 0)),
        ({"minimum_cores": 9}, {"maximum_memory": "100GB", "maximum_jobs": 9}, Bounds(2, 6, 8, 24)),
        ({}, {"maximum_cores": 100}, Bounds(0, 3, 0, 12)),
    ],
)
def test_no_mix_of_types_passes_a_maximum_of_cores_or_memory(least, most, bounds):
    assert Units([SMALL, LARGE], processes=1).bounds(least, most, SMALL) == bounds


@pytest.mark.parametrize(
    ("least", "most", "message"),
    [
        ({"minimum_jobs": 3}, {"maximum": 8}, "the minimum takes 3 nodes, and maximum allows 2"),
        ({}, {"maximum_cores": 16}, "less than one node of type large"),
        ({}, {"maximum_memory": "1TB"}, "type plain declares no memory"),
        ({"minimum_memory": "lots"}, {}, "minimum_memory: expected bytes or a size"),
        ({"minimum_jobs": 1.5}, {}, "minimum_jobs: expected a whole number"),
    ],
)
def test_bounds_that_cannot_hold_are_refused(least, most, message):
    with pytest.raises(BadInput, match=message):
        Units([SMALL, LARGE, PLAIN], processes=1).bounds(least, most, SMALL)
