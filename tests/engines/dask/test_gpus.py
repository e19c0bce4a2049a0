"""Which GPUs each of a node's worker processes sees."""

import os

import pytest

from autoscaler.engines.dask.worker_main import gpu_environments


@pytest.mark.parametrize(
    ("gpus", "visible", "seen"),
    [
        ([1, 1], "0,1", ["0", "1"]),
        ([2, 1], "GPU-a, GPU-b,GPU-c", ["GPU-a,GPU-b", "GPU-c"]),
        ([1, 1, 0], "4,6", ["4", "6", "4"]),
        ([2, 2], "3", ["3", "3"]),
        ([0.5, 0], "5", ["5", "5"]),
        ([2], "0,1", [None]),
        ([0, 0], "0,1", [None, None]),
        ([1, 1], "", [None, None]),
    ],
)
def test_the_devices_that_a_node_was_given_are_dealt_out(gpus, visible, seen):
    environments = gpu_environments([{"GPU": count} for count in gpus], visible)
    assert [each.get("CUDA_VISIBLE_DEVICES") for each in environments] == seen


@pytest.mark.engine
def test_two_workers_on_a_node_with_two_gpus_see_one_each(tmp_path):
    distributed = pytest.importorskip("distributed", reason="Dask is not installed")
    from tests.support.dask_stock import Stock, engine_for

    options = {"env": {"OWN": "kept", "CUDA_VISIBLE_DEVICES": "2,3"}}
    with Stock(tmp_path) as stock, distributed.Client(stock.address) as client:
        stock.join(*engine_for(tmp_path, stock.address, {"CPU": 2, "GPU": 2}, processes=2, worker_options=options))
        client.wait_for_workers(2, timeout=90)
        seen = client.run(lambda: (os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OWN"]))
    assert sorted(seen.values()) == [("2", "kept"), ("3", "kept")]
