import pytest

from autoscaler.control.ports.provider import Phase
from autoscaler.service.plugins import read_config
from tests.providers.batch.suite import QueueSuite
from tests.support.queues import output_of, private_queue

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def queue():
    with private_queue("sge") as name:
        yield name


class TestGridEngine(QueueSuite):
    WHY_STUCK = "cannot run in queue"
    OTHER_JOB = ("qsub", "-terse", "-h")

    def test_an_error_state_is_broken_with_its_cause(self, provider, kinds):
        instance = self.listed(provider, kinds["no log"], lambda each: each.phase is Phase.BROKEN)
        assert "can't open output file" in instance.detail

    def test_a_held_job_is_listed(self, provider, kinds):
        instance = self.listed(provider, kinds["stuck"], lambda each: True)
        output_of("qhold", instance.id.removeprefix("sge-"))
        assert [(each.phase, each.detail[:7]) for each in provider.list()] == [(Phase.PENDING, "on hold")]

    def test_cores_are_slots_of_a_parallel_environment(self, provider):
        entry = {"resources": {"CPU": 4, "memory": "400MiB"}, "node_config": {"pe": "smp"}}
        (kind,) = read_config({"available_instance_types": {"wide": entry}}).types
        instance = self.listed(provider, kind, lambda each: each.phase is Phase.RUNNING)
        shown = " ".join(output_of("qstat", "-j", instance.id.removeprefix("sge-")).split())
        assert "smp range: 4" in shown
        assert "mem_free=100M" in shown
