"""How often a queue is asked, on a virtual clock with the loop's default interval."""

import contextlib

import pytest

from autoscaler.control.ports.clock import VirtualClock
from autoscaler.control.ports.provider import Phase, ProviderContext
from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.batch import commands
from autoscaler.providers.batch.tags import Tags
from autoscaler.service.plugins import create_provider, read_config
from tests.providers.contract import order_for

TAGS = Tags("t", "default", "token", "owner-1", "f")


class Slurm:
    def __init__(self, folder):
        self.clock, self.listings, self.states, self.ends_at = VirtualClock(1000), 0, {"7": "PENDING"}, 10**6
        self.tags = TAGS
        self.config = read_config({"provider": "slurm", "available_instance_types": {"t": {"resources": {"CPU": 1}}}})
        self.provider = create_provider(ProviderContext(self.config, folder, self.clock))

    def run(self, command, *_):
        if command[0] != "squeue":
            self.states |= {"8": "PENDING"} if command[0] == "sbatch" else {command[-1]: "COMPLETING"}
            return "8"
        self.listings += 1
        if self.states is None:
            raise AutoscalerError("squeue failed")
        rows = (f"{number}|{state}|1|2|{self.ends_at}|None|{self.tags}" for number, state in self.states.items())
        return "\n".join(["JOBID|STATE", *rows])

    def tick(self, count=1):
        """The phases that the last tick saw."""
        phases = None
        for _ in range(count):
            self.clock.time += 5
            with contextlib.suppress(AutoscalerError):
                phases = [each.phase for each in self.provider.list()]
        return phases


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program, path: program)
    monkeypatch.setattr(commands, "run", lambda *arguments: queue.run(*arguments))
    queue = Slurm(tmp_path)
    return queue


@pytest.mark.parametrize("states", [{}, {"7": "PENDING"}, {"7": "RUNNING"}, None], ids=str)
def test_a_queue_in_which_nothing_changes_is_asked_about_once_a_minute(slurm, states):
    slurm.states = states
    assert (slurm.tick(720) is None) == (states is None)
    assert 60 <= slurm.listings <= 72


def test_bad_news_is_seen_within_a_minute_and_confirmed_by_the_queue_itself(slurm):
    slurm.tick(100)
    slurm.states, before = {"7": "FAILED"}, slurm.listings
    assert any(slurm.tick() == [Phase.ENDED] for _ in range(12))
    slurm.states = {"7": "RUNNING"}
    assert (slurm.tick(), slurm.listings) == ([Phase.RUNNING], before + 2)


def test_a_jobs_start_and_the_end_of_its_wall_time_are_seen_at_the_next_tick(slurm, tmp_path):
    slurm.tick(100)
    slurm.states, slurm.ends_at = {"7": "RUNNING"}, int(slurm.clock.time) + 603
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "slurm-7.log").touch()
    assert slurm.tick() == slurm.tick(119) == [Phase.RUNNING]
    slurm.states = {"7": "TIMEOUT"}
    assert slurm.tick() == [Phase.ENDED]


def test_so_are_a_submission_and_a_cancellation(slurm):
    slurm.tick(100)
    slurm.provider.launch(order_for(slurm.provider, slurm.config.types[0]))
    assert slurm.tick() == slurm.tick(100) == [Phase.PENDING] * 2
    slurm.provider.terminate(["slurm-7"])
    assert slurm.tick() == [Phase.ENDING, Phase.PENDING]


def test_jobs_that_are_slow_to_end_are_waited_for_with_few_questions(slurm, monkeypatch):
    slurm.states, pauses = {"7": "COMPLETING"}, []
    slurm.tick()
    monkeypatch.setattr("time.sleep", pauses.append)
    monkeypatch.setattr("time.monotonic", lambda: sum(pauses))
    slurm.provider.close()
    assert (sum(pauses), slurm.listings) == (45, 7)


def test_nothing_is_submitted_until_a_listing_has_shown_a_rivals_new_jobs(slurm):
    slurm.states, order = {}, order_for(slurm.provider, slurm.config.types[0])
    slurm.tick(100)
    slurm.states, slurm.tags = {"7": "PENDING"}, TAGS._replace(owner="rival")
    with pytest.raises(AutoscalerError, match="another loop"):
        slurm.provider.launch(order)
    assert slurm.tick() == [Phase.PENDING]
    assert [each.id for each in slurm.provider.launch(order)] == ["slurm-8"]
