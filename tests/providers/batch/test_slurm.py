import pytest

from autoscaler.control.ports.provider import Phase, TokenSpent
from autoscaler.service.plugins import read_config
from tests.providers.batch.suite import QueueSuite
from tests.providers.contract import order_for
from tests.support.processes import wait_for
from tests.support.queues import output_of, private_queue

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def queue():
    with private_queue("slurm") as name:
        yield name


class TestSlurm(QueueSuite):
    WHY_STUCK = "PartitionTimeLimit"
    OTHER_JOB = ("sbatch", "--parsable", "--hold")
    HOLD, RELEASE, BRIEF_ANSWER = "--hold", ("scontrol", "release"), "--parsable"

    def test_the_job_has_the_types_size(self, provider):
        (kind,) = read_config({"available_instance_types": {"wide": {"resources": {"CPU": 4, "memory": "3GiB"}}}}).types
        instance = self.listed(provider, kind, lambda each: each.phase is Phase.RUNNING)
        assert output_of("squeue", "-h", "-o", "%C %m", "-j", instance.id.removeprefix("slurm-")).split() == ["4", "3G"]

    def test_the_users_own_squeue_defaults_hide_nothing(self, provider, kind, monkeypatch):
        provider.launch(order_for(provider, kind))
        with monkeypatch.context() as patch:
            patch.setenv("SQUEUE_PARTITION", "q_1day")
            assert [each.phase in (Phase.PENDING, Phase.RUNNING) for each in provider.list()] == [True]

    def test_a_replay_after_the_jobs_have_ended_starts_none(self, provider, kind):
        order = order_for(provider, kind, join_script="true")
        provider.launch(order)
        wait_for(lambda: provider.list()[0].phase is Phase.ENDED)
        with pytest.raises(TokenSpent):
            provider.launch(order)
