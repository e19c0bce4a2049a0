"""What both queues must do, on the real thing. A subclass gives the fixture `queue` and what differs."""

import json
import os
import shutil
import stat
import time

import pytest

from autoscaler.control.ports.provider import Misconfigured, Phase, ProviderContext, Rejected
from autoscaler.model.errors import AutoscalerError
from autoscaler.service.plugins import create_provider, read_config
from tests.providers.contract import ProviderContract, alive, order_for
from tests.support.processes import running_loop, wait_for
from tests.support.queues import LIST, SUBMIT, output_of, queued, stand_in

AWKWARD = "1 a'b\" $(touch pwned) |,+=%j/:@*\\ é"
LONG = "鯨" * 200
SECRET = "open 'sesame' $x"
ONE = {"CPU": 1, "memory": "100MiB"}


class QueueSuite(ProviderContract):
    STUCK = {"queue": "q_1hour", "walltime": "2:00:00"}
    WHY_STUCK: str
    OTHER_JOB: tuple[str, ...]
    HOLD: str
    RELEASE: tuple[str, ...]
    BRIEF_ANSWER: str

    @pytest.fixture
    def types(self):
        specs = {
            "day": {"queue": "q_1day", "walltime": "10:00:00", "drain_before": "30m"},
            "hour": {"queue": "q_1hour"},
            "stuck": self.STUCK,
            "refused": {"queue": "no_such_queue"},
            "no log": {"flags": ["-o /nonexistent/log"]},
            LONG: {},
        }
        setup = ["#$ -q no_such_queue\n#SBATCH -p no_such_queue\nexport GREETING='it is set'"]
        return {AWKWARD: {"resources": ONE, "setup_commands": setup}} | {
            name: {"resources": ONE, "node_config": spec} for name, spec in specs.items()
        }

    @pytest.fixture
    def config(self, queue, types):
        return read_config({"provider": queue, "available_instance_types": types})

    @pytest.fixture
    def kinds(self, config):
        return {kind.name: kind for kind in config.types}

    @pytest.fixture
    def kind(self, kinds):
        return kinds[AWKWARD]

    @pytest.fixture
    def new_provider(self, queue, types, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

        def new_provider(cluster="ours", **settings):
            # Slurm lists a job for minutes after its end, so each test has a cluster of its own.
            written = {"cluster_name": f"{tmp_path.name}-{cluster}", "provider": {"type": queue, **settings}}
            config = read_config({**written, "available_instance_types": types})
            return create_provider(ProviderContext(config, tmp_path / "state dir", secrets=lambda: {"S": SECRET}))

        return new_provider

    def listed(self, provider, kind, condition):
        (launched,) = provider.launch(order_for(provider, kind))
        return wait_for(lambda: [each for each in provider.list() if each.id == launched.id and condition(each)])[0]

    def test_a_job_sees_its_type_as_text_and_nobody_else_its_secrets(
        self, queue, provider, kind, tmp_path, monkeypatch
    ):
        monkeypatch.setenv("AUTOSCALER_TOKEN", "the-loops-own")
        script = 'printf "%s\\n" "$AUTOSCALER_NODE_ID" "$AUTOSCALER_NODE_TYPE" "$GREETING $S ${AUTOSCALER_TOKEN-none}"'
        order = order_for(provider, kind, join_script=f"{script}; sleep 600")
        (instance,) = provider.launch(order)
        folder, number = tmp_path / "state dir" / "jobs", instance.id.partition("-")[2]
        log = folder / f"{instance.id}.log"
        wait_for(lambda: log.exists() and " none" in log.read_text())
        assert log.read_text().splitlines()[-3:] == [instance.id, AWKWARD, f"it is set {SECRET} none"]
        assert not (tmp_path / "pwned").exists()
        shown = output_of(*(("qstat", "-j") if queue == "sge" else ("scontrol", "show", "job")), number)
        assert "sesame" not in shown + json.dumps(order.request)
        assert stat.S_IMODE((folder / "secrets").stat().st_mode) == 0o600

    def test_a_name_too_long_for_a_job_is_found_again(self, provider, new_provider, kinds):
        provider.launch(order_for(provider, kinds[LONG]))
        assert [each.type_name for each in new_provider().list()] == [LONG]

    @pytest.mark.parametrize(("name", "works_for", "lasts"), [("day", 34200, 36000), ("hour", 3240, 3600)])
    def test_a_node_leaves_before_its_own_or_the_queues_limit(
        self, provider, kinds, name, works_for, lasts, monkeypatch
    ):
        monkeypatch.setenv("TZ", "Asia/Tokyo")
        before = time.time()
        instance = self.listed(provider, kinds[name], lambda each: each.phase is Phase.RUNNING)
        assert before - 1 <= instance.leave_by - works_for <= time.time()
        assert before - 1 <= instance.ends_at - lasts <= time.time()
        assert not instance.queued

    def test_a_waiting_job_says_why(self, provider, kinds):
        instance = self.listed(provider, kinds["stuck"], lambda each: self.WHY_STUCK in each.detail)
        assert (instance.phase, instance.leave_by) == (Phase.PENDING, None)

    def test_a_job_that_ends_points_to_its_log(self, provider, kind):
        provider.launch(order_for(provider, kind, join_script="exit 3"))
        (ended,) = wait_for(lambda: [each for each in provider.list() if each.phase is Phase.ENDED])
        assert ended.detail.endswith(f"jobs/{ended.id}.log")

    def test_a_refusal_is_passed_on_and_found_without_launching(self, provider, config, kinds):
        with pytest.raises(Misconfigured, match="no_such_queue"):
            provider.launch(order_for(provider, kinds["refused"]))
        problems = provider.diagnose(config)
        doubted = {problem.partition(":")[0] for problem in problems}
        assert doubted - {"stuck"} == {"refused"}, problems
        assert not alive(provider)

    def test_the_users_other_jobs_are_neither_listed_nor_cancelled(self, queue, provider):
        number = output_of(*self.OTHER_JOB, stdin="#!/bin/bash\nsleep 600\n").strip()
        try:
            provider.terminate([f"{queue}-{number}"])
            assert provider.list() == []
            assert any(line.split()[0] == number for line in queued(queue))
        finally:
            output_of("qdel" if queue == "sge" else "scancel", number)

    def test_a_submission_whose_answer_is_lost_is_not_doubled(
        self, queue, provider, new_provider, kind, tmp_path, monkeypatch
    ):
        script = f'{shutil.which(SUBMIT[queue])} "$@" >/dev/null; echo "Socket timed out on send/recv" >&2; exit 1'
        wrapper = stand_in(tmp_path, monkeypatch, SUBMIT[queue], script)
        order = order_for(provider, kind)
        with pytest.raises(AutoscalerError) as failure:
            provider.launch(order)
        assert not isinstance(failure.value, Rejected)
        wrapper.unlink()
        assert [each.id for each in new_provider().launch(order)] == list(alive(provider))

    @pytest.mark.parametrize("rest", ["", "| tr 0-9 x", "; echo 2026"], ids=["sentence", "no number", "two numbers"])
    def test_a_sites_own_answer_to_a_submission_is_read(self, queue, provider, kind, tmp_path, monkeypatch, rest):
        drop = f'for word; do shift; [ "$word" = {self.BRIEF_ANSWER} ] || set -- "$@" "$word"; done'
        stand_in(tmp_path, monkeypatch, SUBMIT[queue], f'{drop}; {shutil.which(SUBMIT[queue])} "$@" {rest}')
        launched = [each.id for each in provider.launch(order_for(provider, kind, count=3))]
        assert (len(launched), set(launched)) == (3, set(alive(provider)))

    def test_the_config_can_name_the_site(self, provider, new_provider, kind, monkeypatch):
        site = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SGE_"))}
        with monkeypatch.context() as patch:
            for name in site:
                patch.setenv(name, "/nonexistent")
            own = new_provider(environment=site)
            launched = [each.id for each in own.launch(order_for(own, kind))]
            assert launched == list(alive(own))
        assert launched == list(alive(provider))

    def test_the_job_script_can_be_submitted_by_hand(self, queue, provider, kinds):
        script = provider.job_script(kinds["day"], 'echo "in $SLURM_JOB_PARTITION$QUEUE"')
        number = output_of(SUBMIT[queue], self.BRIEF_ANSWER, stdin=script).strip()
        assert wait_for(lambda: "in q_1day" in (provider.node_log(f"{queue}-{number}") or ""))

    def loop_config(self, queue, tmp_path, **types):
        entries = {name: {"resources": ONE, **entry} for name, entry in types.items()}
        basics = {"cluster_name": tmp_path.name, "provider": queue, "interval": 0.5, "idle_timeout": 0}
        return {**basics, "available_instance_types": entries}

    def request_one_cpu(self, loop):
        loop.call("PUT", "/v1/requests/one", {"num_cpus": 1})

    def test_a_job_keeps_its_place_in_the_queue_past_join_timeout_and_a_restart(self, queue, tmp_path):
        waiting = {"price": 1, "join_timeout": 1, "node_config": {"flags": self.HOLD}}
        config = self.loop_config(queue, tmp_path, waiting=waiting, dearer={"price": 2})
        with running_loop(tmp_path, config) as loop:
            self.request_one_cpu(loop)
            (line,) = loop.wait_for(lambda: queued(queue))
            loop.wait_ticks(5)
        with running_loop(tmp_path, config) as loop:
            loop.wait_ticks(5)
            number = line.split()[0]
            assert [line.split()[0] for line in queued(queue)] == [number]
            output_of(*self.RELEASE, number)
            loop.wait_for(lambda: loop.types("ready"))
            assert [node["id"] for node in loop.status()["nodes"]] == [f"{queue}-{number}"]
            loop.call("DELETE", "/v1/requests/one")
            loop.wait_for(lambda: not queued(queue))

    def test_the_loop_gives_up_on_jobs_that_cannot_start_or_fail_and_tries_another_type(self, queue, tmp_path):
        config = self.loop_config(
            queue,
            tmp_path,
            stuck={"price": 1, "join_timeout": 3, "node_config": self.STUCK},
            broken={"price": 2, "node_config": {"flags": "-o /nonexistent/log"}},
            good={"price": 3},
        )
        with running_loop(tmp_path, config) as loop:
            self.request_one_cpu(loop)
            loop.wait_for(lambda: loop.types() == loop.types("ready") == ["good"] and len(queued(queue)) == 1)
            assert "did not join within 3s" in loop.log()
            assert self.WHY_STUCK in loop.log()
            loop.call("DELETE", "/v1/requests/one")
            loop.wait_for(lambda: not queued(queue))

    def test_the_loop_keeps_its_jobs_through_a_crash_and_a_failing_listing(self, queue, tmp_path, monkeypatch):
        switch = tmp_path / "failing"
        stand_in(tmp_path, monkeypatch, LIST[queue], f'[ ! -e {switch} ] && exec {shutil.which(LIST[queue])} "$@"')
        config = self.loop_config(queue, tmp_path, good={})
        with running_loop(tmp_path, config) as loop:
            self.request_one_cpu(loop)
            loop.wait_for(lambda: loop.types("ready"))
            (first,) = loop.status()["nodes"]
            loop.kill()
        with running_loop(tmp_path, config) as loop:
            switch.touch()
            loop.wait_for(lambda: "cannot list" in loop.log())
            loop.wait_ticks(3)
            switch.unlink()
            loop.wait_for(lambda: "lists instances again" in loop.log())
            assert [node["id"] for node in loop.status()["nodes"]] == [first["id"]]
            assert len(queued(queue)) == 1
            loop.call("DELETE", "/v1/requests/one")
            loop.wait_for(lambda: not queued(queue))

    def test_the_loop_replaces_a_node_before_its_wall_time_ends(self, queue, tmp_path):
        config = self.loop_config(queue, tmp_path, brief={"node_config": {"walltime": "10m", "drain_before": 594}})
        with running_loop(tmp_path, config) as loop:
            self.request_one_cpu(loop)
            first = loop.wait_for(lambda: [node["id"] for node in loop.status()["nodes"] if node["state"] == "ready"])
            loop.wait_for(lambda: first[0] not in [node["id"] for node in loop.status()["nodes"]])
            assert loop.types("ready")
            assert "its wall time is running out" in loop.log()
            loop.call("DELETE", "/v1/requests/one")
            loop.wait_for(lambda: not queued(queue))
