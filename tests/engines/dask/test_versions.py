"""Schedulers of other versions, made by taking from a real one."""

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

import distributed

from autoscaler.control.ports.engine import Drain
from autoscaler.model.errors import AutoscalerError
from tests.support.dask_rig import blocked, started
from tests.support.processes import wait_for

pytestmark = pytest.mark.engine


@pytest.mark.oldest
def test_a_supported_version_lacks_nothing(make_rig):
    assert make_rig().engine.observe().warnings == ()


def test_a_newer_version_is_served_with_a_warning(make_rig, monkeypatch):
    rig = make_rig()
    monkeypatch.setattr(distributed, "__version__", "2099.1.0")
    future = rig.client.submit(abs, -1)
    rig.tick_until(future.done)
    assert sum("has version 2099.1.0" in message for message in rig.events) == 1


def test_what_a_scheduler_cannot_do_is_named_and_its_work_is_kept_safe(make_rig, monkeypatch):
    rig = make_rig()
    monkeypatch.delattr(distributed.SchedulerPlugin, "valid_workers_downscaling")
    del rig.scheduler.handlers["ncores_running"], rig.scheduler._replica_lock
    rig.join("busy", "s")
    _held = rig.client.submit(blocked, 1)
    wait_for(lambda: started)
    rig.join("idle", "s")

    shuffle, rebalance, scatter = rig.engine.observe().warnings
    assert "a shuffle" in shuffle and "rebalances" in rebalance and "scattered" in scatter
    assert rig.drained("idle") is Drain.REFUSED


def test_a_scheduler_that_lacks_what_is_essential_is_refused_by_name(make_rig):
    rig = make_rig()
    del rig.scheduler.stream_handlers["worker-status-change"]
    with pytest.raises(AutoscalerError, match="lacks worker-status-change"):
        rig.engine.observe()
