import base64
import random
import subprocess
import sys
from types import SimpleNamespace

import pytest

from autoscaler.control.ports.engine import EngineContext
from autoscaler.engines.luigi.head import luigi_software
from autoscaler.engines.luigi.versions import import_luigi
from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import create_engine, read_config
from tests.providers.aws.test_user_data import user_data
from tests.support.luigi import Bench
from tests.support.processes import autoscaler

pytest.importorskip("luigi", reason="needs luigi")

GIB = 2**30
SMALL = {"CPU": 4, "memory": "16GiB"}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def config_of(resources=SMALL, provider=None, **settings):
    types = {"s": {"resources": resources}}
    return read_config(
        {"engine": {"type": "luigi", **settings}, "provider": provider, "available_instance_types": types}
    )


def engine_of(resources=SMALL, dry_run=False, **settings):
    return create_engine(EngineContext(config_of(resources, **settings), None, dry_run=dry_run))


def report(engine, resources, failures=None):
    offer = SimpleNamespace(type=config_of(resources).types[0])
    engine.report(SimpleNamespace(snapshot=SimpleNamespace(types=[offer]), launch_failures=failures or {}))


def demand(engine):
    return [(each.count, each.shape.resources.plain(), each.priority) for each in engine.observe().demand]


class TestDemand:
    def test_only_runnable_tasks_count_with_their_priorities(self, bench):
        bench.add("a", "b", cpu=2)
        bench.add("urgent", priority=7.4, CPU=4)
        bench.add("later", deps=["a"], cpu=3)
        bench.scheduler.add_task(worker="submitter", task_id="external", runnable=False)
        assert demand(engine_of()) == [(1, {"CPU": 4}, 7), (2, {"CPU": 2}, 0)]

    @pytest.mark.parametrize(("resources", "share"), [(SMALL, {"CPU": 1}), ({"units": 8}, {"units": 1})])
    def test_a_task_without_resources_takes_one_unit(self, bench, resources, share):
        bench.add("a", "b")
        assert demand(engine_of(resources)) == [(2, share, 0)]

    def test_a_global_limit_goes_to_the_best_tasks_that_can_be_placed(self, bench):
        bench.restart(db=3)
        bench.add("running", cpu=1, db=1)
        bench.join("A", cpu=1)
        bench.add("h0", "h1", priority=9, cpu=99, db=1)
        bench.add("m", priority=5, cpu=2, db=1)
        bench.add("l0", "l1", "l2", cpu=4, db=1)
        assert demand(engine_of()) == [(2, {"CPU": 99}, 9), (1, {"CPU": 2}, 5), (1, {"CPU": 4}, 0)]

    def test_what_its_own_worker_is_about_to_take_buys_nothing(self, bench):
        bench.scheduler.add_worker("laptop", {"workers": 2})
        bench.ask("laptop", assistant=False)
        bench.add("a", "b", "c", by="laptop")
        assert demand(engine_of()) == [(1, {"CPU": 1}, 0)]

    @pytest.mark.parametrize(("most", "count"), [(float("inf"), 2), (2, 4)])
    def test_tasks_that_will_run_as_one_batch_count_once(self, bench, most, count):
        bench.scheduler.add_task_batcher("submitter", "Day", ["day"], most)
        for place, day in [*(("here", day) for day in "12345"), ("there", "1")]:
            task = {"family": "Day", "params": {"day": day, "place": place}, "batchable": True}
            bench.scheduler.add_task(worker="submitter", task_id=place + day, **task)
        assert demand(engine_of()) == [(count, {"CPU": 1}, 0)]

    def test_a_paused_scheduler_has_none(self, bench):
        bench.add("a")
        bench.scheduler.pause()
        assert demand(engine_of()) == []

    def test_a_types_own_resource_is_waited_for_before_any_node_has_it(self, bench):
        engine = engine_of()
        report(engine, {"fpga": 1})
        bench.add("a", "b", fpga=1)
        assert demand(engine) == [(2, {"fpga": 1}, 0)]
        assert bench.join("plain", cpu=4) is None

    def test_a_dry_run_leaves_nothing_in_the_scheduler(self, bench):
        bench.add("a", "b", fpga=1)
        engine = engine_of({"fpga": 1}, dry_run=True)
        assert demand(engine) == [(2, {"fpga": 1}, 0)]
        bench.pass_time(700, each_step=engine.observe)
        assert (bench.statuses(), bench.scheduler.pool_survey()["once_offered"]) == ({}, [])

    def test_memory_is_counted_in_the_tasks_unit(self, bench):
        size = 16 * GIB - 12345
        bench.add("a", "b", cpu=1, memory=10)
        bench.join("A", CPU=4, memory=size / GIB)
        engine = engine_of(memory_unit="GiB")
        (member,) = engine.observe().members
        assert (member.total.plain()["memory"], member.free.plain()["memory"]) == (size, size - 10 * GIB)
        assert demand(engine) == [(1, {"CPU": 1, "memory": 10 * GIB}, 0)]

    @pytest.mark.parametrize(
        ("needs", "hint"),
        [
            ({"memory": 4}, "set engine.memory_unit"),
            ({"gpus": 1}, "global lock (did you mean GPU?)"),
            ({"cpus": 4}, "waits for cpus, which is in no instance type, pool or [resources] (did you mean CPU?)"),
            ({"FPGA": 1}, "(did you mean fpga?)"),
            ({"db": 3}, "needs 3 db, and [resources] allows 2"),
            ({"memory": "4GB"}, "not all plain numbers"),
            ({"cpu": 1, "db": 1, "warehouse": 1}, None),
        ],
    )
    def test_a_likely_mistake_gets_one_hint(self, bench, needs, hint):
        bench.restart(db=2)
        bench.add("a", "b", **needs)
        warnings = engine_of({**SMALL, "fpga": 1}).observe().warnings
        assert [hint in warning for warning in warnings] == ([True] if hint else [])


class TestMembers:
    def test_a_worker_with_no_free_process_offers_no_room(self, bench):
        bench.add("a", cpu=1)
        bench.join("A", processes=1, cpu=4)
        (member,) = engine_of().observe().members
        assert (member.busy, member.free) == (True, {})

    def test_a_worker_that_has_been_full_for_long_offers_room_as_its_task_ends(self, bench):
        bench.add("a", cpu=1)
        bench.join("A", processes=1, cpu=1)
        bench.pass_time(600, alive="A")
        bench.finish("a")
        assert engine_of().observe().members[0].free.plain() == {"CPU": 1}

    def test_a_task_between_two_looks_restarts_the_idle_time(self, bench):
        bench.join("A", cpu=4)
        bench.pass_time(50, alive="A")
        bench.add("a", cpu=1)
        bench.ask("A")
        bench.pass_time(30, alive="A")
        bench.finish("a")
        bench.pass_time(10, alive="A")
        assert round(engine_of().observe().members[0].idle_s) == 10

    def test_a_node_that_was_drained_before_it_joined_gets_no_task(self, bench):
        engine_of().drain("late")
        bench.add("a", cpu=1)
        assert bench.join("late", cpu=4) is None


class TestWhatTheSchedulerIsTold:
    def test_a_task_is_retried_without_luigis_delay_once_its_node_is_known_to_be_gone(self, bench):
        engine = engine_of()
        bench.add("a", "b", cpu=1)
        assert (bench.join("ended", cpu=1), bench.join("cut off", cpu=1)) == ("a", "b")
        engine.forget("ended")
        engine.observe()
        assert set(bench.statuses().values()) == {"RUNNING"}
        bench.pass_time(70, each_step=engine.observe)
        assert bench.statuses() == {"a": "PENDING", "b": "FAILED"}

    def test_a_cordon_outlasts_a_crash_of_the_scheduler(self, bench):
        engine = engine_of()
        for name in "AB":
            bench.join(name, cpu=1)
            engine.cordon(name)
        engine.uncordon("B")
        bench.restart()
        for name in "AB":
            bench.join(name, cpu=1)
        engine.observe()
        bench.add("t")
        assert (bench.ask("A"), bench.ask("B")) == (None, "t")

    @pytest.mark.parametrize(
        ("needs", "failures", "state"),
        [
            ({"memory": 16}, None, "ready"),
            ({"memory": 17}, None, "too large"),
            ({"gpu": 1}, None, "too large"),
            ({"gpu": 1}, {"s": "the provider has not answered yet"}, "ready"),
            ({"lock": 2}, None, "too large"),
        ],
    )
    def test_a_submitter_hears_of_a_task_that_no_type_holds(self, bench, needs, failures, state):
        engine = engine_of(memory_unit="GiB")
        report(engine, SMALL, failures)
        engine.observe()
        bench.add("t", **needs)
        assert bench.scheduler.pool_progress("submitter", 1, ["t"])["tasks"]["t"]["state"] == state


class TestVersions:
    @pytest.mark.parametrize(
        ("version", "warning"), [("3.5.0", None), ("3.8.9", None), ("3.10.0", "newer than"), ("3.4.0", "older than")]
    )
    def test_it_is_the_schedulers_version_that_counts(self, bench, monkeypatch, version, warning):
        monkeypatch.setattr("luigi.__version__", version)
        engine = engine_of()
        assert [warning in each for each in engine.observe().warnings] == ([True] if warning else [])
        assert engine.head_software().pinned == f"luigi=={version}"

    def test_an_older_scheduler_of_ours_is_served_and_what_it_lacks_is_named(self, bench, monkeypatch):
        monkeypatch.delattr(type(bench.scheduler), "pool_fleet")
        bench.add("a")
        observation = engine_of().observe()
        assert (len(observation.demand), "`luigi-submit` cannot" in observation.warnings[0]) == (1, True)

    @pytest.mark.oldest
    def test_a_luigi_that_has_renamed_what_is_overridden_is_refused(self, monkeypatch):
        assert import_luigi() == []
        monkeypatch.delattr("luigi.scheduler.Scheduler._has_resources")
        with pytest.raises(BadInput, match=r"has no luigi\.scheduler\.Scheduler\._has_resources"):
            import_luigi()


def test_the_assistant_leaves_room_in_ec2s_user_data():
    """For 3,000 bytes of set-up, beyond which the provider makes a bucket."""
    script = engine_of().join_script(config_of().types[0])
    set_up = base64.b64encode(random.Random(0).randbytes(2900)).decode()
    assert "environment.py" in user_data(script, [f"echo {set_up}"], software=luigi_software())


class TestSettings:
    @pytest.mark.parametrize(
        ("written", "address"),
        [
            ("head", "http://head:8082"),
            ("head:9000", "http://head:9000"),
            ("https://example.test/luigi/", "https://example.test/luigi"),
            ("http://head:8082/static/visualiser/index.html#tab=tasks", "http://head:8082"),
        ],
    )
    def test_addresses(self, written, address):
        assert config_of(address=written).engine.settings.address == address

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"address": "tcp://head:8082"}, "expected an address"),
            ({"address": "head:port"}, "expected an address"),
            ({"address": "http://me:secret@head"}, "password cannot be part"),
            ({"module": "tasks.py"}, "a name to import"),
            ({"memory_unit": 0}, "a unit such as"),
            ({"processes": 0}, "not below 1"),
        ],
    )
    def test_mistakes_are_named(self, settings, message):
        with pytest.raises(BadInput, match=message):
            config_of(**settings)

    def test_a_loopback_address_is_doubted_where_nodes_are_other_machines(self):
        assert "worker_address" in config_of(provider="slurm").warnings[0]
        assert config_of(provider="slurm", worker_address="head").warnings == ()

    def test_a_config_is_checked_without_luigi(self):
        code = "import sys, autoscaler.engines.luigi.engine; sys.exit('luigi' in sys.modules)"
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["cpu"], "expected NAME=AMOUNT"), (["cpu=1,CPU=2"], "twice"), (["cpu=1", "--module", "nope"], "nope cannot be")],
)
def test_the_worker_command_names_bad_input(arguments, message):
    done = autoscaler("luigi-worker", "--resources", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
