"""The short form of tools/compare_dask.py: one round, and the workers of both scalers in this process if they can."""

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")
pytest.importorskip("dask.dataframe", reason="pandas and pyarrow are not installed", exc_type=ImportError)

from tests.support.processes import wait_for
from tools.compare_dask import MOST_WORKERS, WORKLOADS, dasks_own, draining, measure, repeating

pytestmark = pytest.mark.engine

IDLE_S, STRAGGLER_S = 0.3, 0.8


@pytest.mark.parametrize("name", WORKLOADS)
def test_we_finish_what_dasks_own_scaler_is_given_and_repeat_no_more(make_rig, tmp_path, monkeypatch, name):
    monkeypatch.setattr("autoscaler.engines.dask.reports.PATIENCE", IDLE_S)
    # Workers in one process share their clients, and close them for each other.
    apart = name == "worker_client"
    with dasks_own(tmp_path, 3.0 if apart else IDLE_S, processes=apart, memory_limit=0) as client:
        theirs = measure(client, WORKLOADS[name], tmp_path / "theirs", STRAGGLER_S, rounds=1, timeout=30)

    rig = make_rig({"one": {"resources": {"CPU": 1}}}, validate=False, max_workers=MOST_WORKERS, idle_timeout=IDLE_S)
    rig.has_nannies = apart
    with repeating(rig.loop.tick, every=0.05), draining(rig.loop, every=STRAGGLER_S * (2 if apart else 0.5)):
        ours = measure(rig.client, WORKLOADS[name], tmp_path / "ours", STRAGGLER_S, rounds=1, timeout=90)
        wait_for(lambda: rig.said("cordon") or rig.said("drain"))

    assert (ours.failure, ours.repeats) == ("", 0), f"Dask's own: {theirs}\n" + "\n".join(rig.events)
    assert ours.repeats <= theirs.repeats
