import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.errors import BadInput
from tests.support.luigi import Bench

Scheduler = pytest.importorskip("luigi.scheduler", reason="needs luigi").Scheduler
TaskStatusReporter = pytest.importorskip("luigi.worker").TaskStatusReporter


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def fill(bench, worker, units, prefix):
    bench.add(*names(prefix, units), units=1)
    assert [bench.join(worker, units=units), *bench.take_all(worker)] == names(prefix, units)


class TestPools:
    @pytest.mark.parametrize(
        ("needs", "pool", "at_once"),
        [
            ({"units": 1}, {"units": 8}, 8),
            ({"units": 0.1}, {"units": 0.3}, 3),
            ({"cpu": 2}, {"CPU": 4}, 2),
            ({"cpu": 1, "memory": 6}, {"cpu": 8, "memory": 16}, 2),
            ({}, {"cpu": 3, "memory": 16}, 3),
            ({}, {"units": 2}, 2),
            ({"cpu": 1, "undeclared_lock": 1}, {"cpu": 8}, 1),
            ({"gpu": 1}, {"cpu": 8}, 0),
            ({"Licence": 1}, {"licence": 8}, 0),
            ({"cpu": "4"}, {"cpu": 8}, 0),
            ({"cpu": [4]}, {"cpu": 8}, 0),
        ],
    )
    def test_the_pool_decides_how_many_run(self, bench, needs, pool, at_once):
        bench.join("A", **pool)
        bench.add(*names("t", 12), **needs)
        assert len(bench.take_all("A")) == at_once

    def test_configured_resources_stay_global(self, bench):
        bench.restart(db=3)
        for worker in "AB":
            bench.join(worker, cpu=2)
        bench.add(*names("t", 9), cpu=1, db=1)
        assert [len(bench.take_all(worker)) for worker in "AB"] == [2, 1]

    def test_a_name_in_both_places_has_both_limits(self, bench):
        bench.restart(gpu=3)
        for worker, pool in {"A": {"gpu": 2}, "plain": {"cpu": 8}, "B": {"gpu": 2}}.items():
            bench.join(worker, **pool)
        bench.add(*names("t", 9), gpu=1)
        assert [len(bench.take_all(worker)) for worker in ("A", "plain", "B")] == [2, 0, 1]

    def test_a_resource_does_not_turn_into_a_lock_when_its_pool_leaves(self, bench):
        bench.join("A", cpu=1, fpga=1)
        bench.join("B", cpu=1)
        bench.pass_time(70, alive=["B"])
        bench.add("t", fpga=1)
        assert bench.ask("B") is None

    def test_resources_that_a_task_gives_back_are_free_again(self, bench):
        bench.add("big", "next", cpu=4)
        assert (bench.join("A", cpu=5), bench.ask("A")) == ("big", None)
        bench.scheduler.decrease_running_task_resources("big", {"cpu": 3})
        assert bench.ask("A") == "next"

    def test_a_batch_is_still_formed_and_takes_room_once(self, bench):
        scheduler = bench.scheduler
        scheduler.add_worker("A", {"pool": {"cpu": 4}})
        scheduler.add_task_batcher(worker="A", task_family="Day", batched_args=["day"])
        for day in "123":
            task = {"family": "Day", "params": {"day": day}, "batchable": True, "resources": {"cpu": 4}}
            scheduler.add_task(worker="A", task_id=day, **task)
        assert scheduler.get_work(worker="A")["task_params"] == {"day": ["1", "2", "3"]}

    @pytest.mark.parametrize("pool", [{"cpu": "many"}, {"cpu": -1}, {"cpu": float("nan")}, [8], "cpu=8"])
    def test_a_malformed_pool_is_refused_and_harms_nobody(self, bench, pool):
        with pytest.raises(BadInput, match="expected a pool"):
            bench.scheduler.add_worker("bad", {"pool": pool})
        bench.add("t", cpu=1)
        assert bench.join("A", cpu=1) == "t"


STEP = st.one_of(
    st.tuples(
        st.just("add"),
        st.sampled_from("XYZ"),
        st.integers(0, 2),
        st.dictionaries(st.sampled_from(["db", "lock", "cpu"]), st.integers(1, 2), max_size=2),
    ),
    st.tuples(st.just("ask"), st.sampled_from("XYZ")),
    st.tuples(st.just("finish")),
)


@settings(max_examples=80)
@given(steps=st.lists(STEP, min_size=15, max_size=40))
def test_workers_without_a_pool_get_what_stock_luigi_gives_them(bench, steps):
    def play(kind):
        bench.restart(kind, db=3)
        bench.scheduler.add_worker("bystander", {"pool": {"cpu": 4}})
        bench.scheduler.add_worker("X", {"workers": 2})
        answers, running = [], []
        for number, (action, *rest) in enumerate(steps):
            if action == "add":
                bench.add(f"t{number}", by=rest[0], priority=rest[1], **rest[2])
            elif action == "ask":
                answers.append(bench.ask(rest[0], assistant=rest[0] == "Z"))
                running += filter(None, answers[-1:])
            elif running:
                bench.finish(running.pop(0))
        return answers

    assert play(None) == play(Scheduler)


class TestReservations:
    def test_only_the_worker_nearest_to_having_room_keeps_it(self, bench):
        fill(bench, "A", 4, "a")
        fill(bench, "B", 4, "b")
        bench.add("big", priority=9, units=4)
        bench.add(*names("small", 9), units=1)
        for task in ("a0", "a1", "b0"):
            bench.finish(task)
        assert (bench.ask("A"), bench.ask("B")) == (None, "small0")

    def test_a_long_task_on_that_worker_does_not_starve_it_either(self, bench):
        bench.add("long", units=1)
        assert bench.join("A", units=4) == "long"
        fill(bench, "B", 4, "b")
        bench.add("big", priority=9, units=4)
        bench.add(*names("small", 99), units=1)
        running = names("b", 4)
        for _ in range(15):
            bench.pass_time(10, alive="AB")
            assert bench.ask("A") is None
            bench.finish(running.pop(0))
            running += bench.take_all("B")
            if "big" in running:
                break
        assert running == ["big"]

    def test_nothing_is_held_for_a_task_that_fits_no_worker(self, bench):
        bench.add("huge", priority=9, units=12)
        fill(bench, "A", 8, "a")

    def test_what_is_beyond_the_reservation_is_used(self, bench):
        bench.add("first", units=3)
        bench.join("A", units=5)
        bench.add("big", priority=9, units=4)
        bench.add("s0", "s1", priority=1, units=1)
        assert bench.take_all("A") == ["s0"]

    @pytest.mark.parametrize("absence", ["silent", "disabled", "cordoned"])
    def test_a_worker_that_takes_no_work_holds_no_global_resource(self, bench, absence):
        bench.restart(db=1)
        bench.join("A", units=8)
        bench.join("C", units=2)
        bench.add("big", priority=9, units=4, db=1)
        bench.add("small", units=1, db=1)
        assert bench.ask("C") is None
        {
            "silent": lambda: bench.pass_time(70, alive="AC"),
            "disabled": lambda: bench.scheduler.disable_worker("A"),
            "cordoned": lambda: bench.scheduler.pool_cordon("A"),
        }[absence]()
        assert bench.ask("C") == "small"

    def test_a_cordon_can_be_undone(self, bench):
        bench.join("A", cpu=1)
        bench.add("t")
        bench.scheduler.pool_cordon("A")
        assert bench.ask("A") is None
        bench.scheduler.pool_cordon("A", False)
        assert bench.ask("A") == "t"


class TestPruning:
    def wait_with_loop(self, bench, seconds):
        bench.pass_time(seconds, each_step=lambda: bench.scheduler.pool_survey(["CPU"], lease=600))

    def test_tasks_outlast_a_slow_launch_with_their_dependencies(self, bench):
        bench.scheduler.add_task(worker="submitter", task_id="input", status="DONE", runnable=False)
        bench.add("first", deps=["input"], cpu=4)
        bench.add("second", deps=["first"], cpu=4)
        self.wait_with_loop(bench, 3600)
        assert bench.join("A", cpu=4) == "first"
        bench.pass_time(3600, alive="A")
        bench.finish("first")
        assert bench.ask("A") == "second"

    def test_tasks_that_cannot_come_to_run_are_pruned_as_usual(self, bench):
        bench.scheduler.add_task(worker="submitter", task_id="missing input", runnable=False)
        bench.add("stuck", deps=["missing input"])
        self.wait_with_loop(bench, 700)
        assert bench.statuses() == {}

    def test_nothing_is_kept_once_the_loop_has_gone(self, bench):
        bench.add("t", cpu=4)
        self.wait_with_loop(bench, 700)
        bench.pass_time(1300)
        assert bench.statuses() == {}

    def test_a_task_that_is_lost_with_its_node_is_retried_but_not_for_ever(self, bench):
        bench.add("t", cpu=4)
        tries = 0
        while bench.join(f"node{tries}", cpu=4) and tries < 9:
            tries += 1
            self.wait_with_loop(bench, 1000)
        assert tries == 4


class TestNothingIsLostOrRepeated:
    def test_a_tracking_url_does_not_erase_what_a_retry_needs(self, bench):
        bench.scheduler.add_task(
            worker="submitter", task_id="t", resources={"gpu": 1}, retry_policy_dict={"retry_count": 2}
        )
        bench.join("A", gpu=1)
        TaskStatusReporter(bench.client(), "t", "A", None).update_tracking_url("http://a")
        bench.scheduler.pool_leave("A")
        assert (bench.join("plain", cpu=1), bench.join("B", gpu=1)) == (None, "t")
        bench.scheduler.pool_leave("B")
        assert bench.statuses() == {"t": "DISABLED"}

    def test_a_task_of_a_worker_that_stops_is_retried_at_once_but_not_for_ever(self, bench):
        bench.add("t")
        tries = 0
        while bench.join(f"node{tries}", cpu=1) and tries < 9:
            bench.scheduler.pool_leave(f"node{tries}")
            tries += 1
        assert tries == 4

    def test_what_a_task_yields_on_a_disabled_worker_is_run_by_another(self, bench):
        bench.add("parent")
        bench.join("A", cpu=1)
        bench.scheduler.disable_worker("A")
        bench.add("child", by="A")
        bench.finish("parent", "PENDING", runnable=None, new_deps=["child"])
        assert (bench.ask("A"), bench.join("B", cpu=1)) == (None, "child")

    def test_a_submitters_tasks_are_batched_and_protect_the_node_from_the_start(self, bench):
        bench.scheduler.add_task_batcher("submitter", "Day", ["day"])
        for day in "123":
            bench.scheduler.add_task(worker="submitter", task_id=day, family="Day", params={"day": day}, batchable=True)
        bench.scheduler.add_worker("A", {"pool": {"cpu": 4}})
        assert bench.scheduler.get_work(worker="A", assistant=True)["task_params"] == {"day": ["1", "2", "3"]}
        assert bench.scheduler.pool_drain("A") is False

    def test_a_task_runs_with_the_insignificant_parameters_of_its_last_submission(self, bench):
        for threads in "12":
            bench.scheduler.add_task(worker="submitter", task_id="t", params={"threads": threads})
        bench.scheduler.add_worker("A", {"pool": {"cpu": 4}})
        assert bench.scheduler.get_work(worker="A", assistant=True)["task_params"] == {"threads": "2"}

    def test_a_priority_that_is_no_number_stops_no_other_task(self, bench):
        with pytest.raises(BadInput, match="expected a number"):
            bench.add("bad", priority="high")
        bench.add("t")
        assert bench.join("A", cpu=1) == "t"

    @pytest.mark.parametrize("has_crashed", [False, True])
    def test_a_task_whose_worker_comes_back_is_not_started_again(self, bench, has_crashed):
        bench.add("t", cpu=1)
        bench.join("A", cpu=1)
        if has_crashed:
            bench.restart()
        else:
            bench.pass_time(70, alive=["submitter"])
        bench.scheduler.ping(worker="A", info={"pool": {"cpu": 1}, "assistant": True}, running={"t": {"cpu": 1}})
        bench.add("t", cpu=1)
        assert (bench.join("B", cpu=1), bench.statuses()) == (None, {"t": "RUNNING"})


class TestSubmitters:
    def submit(self, bench, name, by="waiter", deps=None):
        bench.scheduler.pool_progress(by, 1)
        bench.scheduler.add_task(worker=by, task_id=name, deps=deps, notes={"options": {}})

    def test_only_what_nobody_else_has_asked_for_is_withdrawn(self, bench):
        bench.add("plain", by="gone")
        self.submit(bench, "shared", by="other waiter")
        for name in ("plain", "shared", "own"):
            self.submit(bench, name)
        bench.scheduler.pool_withdraw("waiter")
        assert [bench.join("A", cpu=4), *bench.take_all("A")] == ["plain", "shared"]

    def test_what_a_withdrawn_task_yields_is_not_run_until_it_is_submitted_again(self, bench):
        self.submit(bench, "parent")
        bench.join("A", cpu=4)
        bench.scheduler.pool_withdraw("waiter")
        bench.add("child", by="A")
        bench.finish("parent", "PENDING", runnable=None, new_deps=["child"])
        assert bench.ask("A") is None
        self.submit(bench, "parent", deps=[])
        assert bench.ask("A") == "parent"

    def test_a_yielded_task_that_failed_is_kept_for_its_retry_after_its_node_has_gone(self, bench):
        self.submit(bench, "parent")
        bench.join("A", cpu=1)
        bench.add("child", by="A")
        bench.finish("parent", "PENDING", runnable=None, new_deps=["child"])
        bench.ask("A")
        bench.finish("child", "FAILED")
        bench.pass_time(1000, each_step=lambda: bench.scheduler.pool_progress("waiter", 1, ["parent"]))
        assert bench.join("B", cpu=1) == "child"

    def test_an_orderly_restart_needs_no_new_submission_and_a_crash_after_it_does(self, bench):
        self.submit(bench, "t")
        bench.scheduler.dump()
        bench.now += 500
        bench.restart()
        bench.scheduler.prune()
        assert not bench.scheduler.pool_progress("waiter", 2)["has_forgotten"]
        bench.restart()
        assert bench.scheduler.pool_progress("waiter", 3)["has_forgotten"]


class TestResourcePage:
    def test_it_has_each_pool_and_their_sum_beside_the_global_resources(self, bench):
        bench.restart(db=2)
        bench.add("t", cpu=3, db=1)
        bench.join("a.b", cpu=4)
        bench.join("C", cpu=2, gpu=1)
        rows = bench.scheduler.resource_list()
        assert {row["name"]: (row["num_used"], row["num_total"], list(row["running"])) for row in rows} == {
            "db": (1, 2, ["t"]),
            "CPU-in-all-pools": (3, 6, ["t"]),
            "CPU-on-a_b": (3, 4, ["t"]),
            "CPU-on-C": (0, 2, []),
            "GPU-in-all-pools": (0, 1, []),
            "GPU-on-C": (0, 1, []),
        }

    def test_its_buttons_change_only_global_resources(self, bench):
        bench.join("A", cpu=4)
        assert [bench.scheduler.update_resource(name, 9) for name in ("CPU-on-A", "db")] == [False, True]
        assert bench.scheduler.pool_survey()["configured"] == {"db": 9}


class TestStateFile:
    def test_pools_and_what_runs_on_them_survive_a_long_stop(self, bench):
        bench.join("gone", fpga=1)
        bench.scheduler.pool_leave("gone")
        bench.add("t0", "t1", units=3)
        bench.add("special", fpga=1)
        bench.join("A", units=4)
        bench.scheduler.dump()
        bench.now += 500
        bench.restart()
        bench.scheduler.prune()
        assert bench.ask("A") is None
        bench.finish("t0")
        assert bench.ask("A") == "t1"

    @pytest.mark.parametrize(("writer", "reader"), [(Scheduler, None), (None, Scheduler)])
    def test_either_luigid_reads_the_others(self, bench, writer, reader):
        bench.restart(writer)
        bench.add("t")
        bench.scheduler.dump()
        bench.restart(reader)
        assert bench.join("A", cpu=1) == "t"
