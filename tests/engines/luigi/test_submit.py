"""`luigi-submit` and the assistant, on a real scheduler."""

import contextlib
import json
import signal
import sys

import psutil
import pytest

from tests.support.luigi import MODULE, Luigid
from tests.support.processes import autoscaler

pytest.importorskip("luigi", reason="needs luigi")
pytestmark = pytest.mark.engine

SETTINGS = """\
[retcode]
already_running = 10
missing_data = 20
not_run = 25
task_failed = 30
scheduling_error = 35
unhandled_exception = 40
[core]
rpc-retry-attempts = 600
rpc-retry-wait = 1
[Configured]
password = from the file
"""
SUMMARY = "===== Luigi Execution Summary ====="


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Luigid(tmp_path_factory.mktemp("luigid"), SETTINGS) as server:
        server.join(A="cpu=16")
        yield server


@pytest.fixture
def luigid(tmp_path):
    with Luigid(tmp_path, SETTINGS) as server:
        yield server


def runs(folder):
    return sorted((folder / "runs").read_text().splitlines()) if (folder / "runs").exists() else []


def statuses(luigid):
    return {task["params"].get("name"): task["status"] for task in luigid.call("task_list").values()}


def held(luigid, name, **more):
    options = {"folder": luigid.folder, "name": name, **{key: json.dumps(value) for key, value in more.items()}}
    return ["Held", *(f"--{key}={value}" for key, value in options.items())]


@pytest.mark.parametrize(
    ("option", "status"),
    [
        pytest.param("--dynamic=Good", 0, marks=pytest.mark.oldest),
        pytest.param("--static=Good Failing", 30, marks=pytest.mark.oldest),
        ("--dynamic=Failing", 30),
        ("--static=Input Good", 20),
        ("--dynamic=Input", 25),
        ("--dynamic=Unschedulable", 35),
        ("--static=Locking", 25),
    ],
)
def test_the_summary_the_exit_status_and_the_runs_are_luigis(cluster, tmp_path, option, status):
    submitter = cluster.start_submitter("Needs", option, "--folder", tmp_path)
    got, printed = submitter.outcome()
    our_runs = runs(tmp_path)
    for path in tmp_path.iterdir():
        path.unlink()
    local = "Needs", option, "--folder", tmp_path, "--local-scheduler"
    expected, text = cluster.start_submitter(*local, command=(sys.executable, "-m", "luigi")).outcome()
    assert printed.split(SUMMARY)[1] == text.split(SUMMARY)[1], printed
    assert (got, expected, our_runs) == (status, status, runs(tmp_path)), printed
    assert ("the disk is full" in printed) == ("Failing" in option)


def test_with_keep_alive_it_waits_for_a_retry(cluster, tmp_path):
    submitter = cluster.start_submitter("Needs", "--dynamic=Flaky", "--folder", tmp_path, "--worker-keep-alive")
    cluster.wait_for(lambda: "not yet" in submitter.printed())
    (flaky,) = (key for key in cluster.call("task_list", status="FAILED") if key.startswith("Flaky"))
    cluster.call("forgive_failures", task_id=flaky)
    status, printed = submitter.outcome()
    assert (status, "they all succeeded in a retry" in printed) == (0, True), printed


@pytest.mark.oldest
def test_values_and_options_reach_the_assistant_as_they_are(cluster, tmp_path):
    status, printed = cluster.start_submitter(
        "UsesValues", "--folder", tmp_path, "--Values-table", '{"a": 1}'
    ).outcome()
    values = ["(1, None, {'a': 1})", "(2, 7, {1: 'one'})", "(3, 8, {'a': 1})"]
    assert (status, runs(tmp_path)) == (0, [*values, "UsesValues", "UsesValues"]), printed


def test_a_private_parameter_has_its_value_or_is_refused(cluster, tmp_path):
    for task, password in {"Secret": "default", "Configured": "from the file"}.items():
        assert (cluster.start_submitter(task, "--folder", tmp_path).outcome()[0], password in runs(tmp_path)) == (
            0,
            True,
        )
    status, printed = cluster.start_submitter(
        "Configured", "--name=b", "--password=hunter2", "--folder", tmp_path
    ).outcome()
    assert (status, "password of Configured is private" in printed, len(runs(tmp_path))) == (35, True, 2)


@pytest.mark.filterwarnings("ignore:Parameter .* is not of type string")
def test_tasks_from_a_stock_submitter_get_their_values_or_are_refused(cluster, tmp_path):
    from tests.support.luigi_tasks import Secret, Values

    secret = Secret(str(tmp_path), password="hunter2")
    cluster.add(Values(str(tmp_path)), Values(str(tmp_path), rate=2), secret)
    error = cluster.wait_for(lambda: cluster.call("fetch_error", task_id=secret.task_id)["error"] or runs(tmp_path)[2:])
    assert "password of Secret is private" in error
    cluster.wait_for(lambda: runs(tmp_path) == ["(1, None, {})", "(2, None, {})"])


def test_tasks_run_as_a_batch(cluster, tmp_path):
    cluster.call("pause")
    submitter = cluster.start_submitter("Days", "--folder", tmp_path)
    cluster.wait_for(lambda: "the scheduler is paused" in submitter.printed())
    cluster.call("unpause")
    assert (submitter.outcome()[0], runs(tmp_path)) == (0, ["Days", "day 2"])


@pytest.mark.oldest
def test_no_task_ends_or_blocks_another(cluster, tmp_path):
    from tests.support.luigi_tasks import Harmful

    cluster.submit(cluster.task("innocent"))
    cluster.wait_for(lambda: "innocent" in cluster.started())
    causes = {
        "exit": "exit code 0",
        "crash": "exit code -9",
        "kill group": "exit code -15",
        "interrupt": "",
        "timeout": "timed out",
        "bad timeout": "TypeError",
        "bad dependency": "can not return Target",
        "exiting dependency": "SystemExit",
        "bad priority": "RPCError",
    }
    tasks = {Harmful(str(tmp_path), how): cause for how, cause in causes.items()}
    cluster.add(*tasks, odd := Harmful(str(tmp_path), "odd result"))
    expected = {task.task_id: cause for task, cause in tasks.items()}
    (cluster.folder / "crashing.py").write_text("import os\nos._exit(0)")
    for name, module, cause in [("Crashing", "crashing", "ended the process"), ("Held", MODULE, "another id")]:
        params = {"folder": str(tmp_path), "name": "changed"}
        cluster.call("add_task", worker="another team", task_id=name, family=name, module=module, params=params)
        expected[name] = cause
    cluster.wait_for(lambda: expected.keys() <= cluster.call("task_list", status="FAILED").keys())
    for task_id, cause in expected.items():
        assert cause in cluster.call("fetch_error", task_id=task_id)["error"]
    cluster.wait_for(lambda: odd.task_id in cluster.call("task_list", status="DONE"))
    cluster.finish("innocent")
    assert cluster.started()["innocent"] == "A"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGUSR1, 25)])
def test_a_signal_lets_started_tasks_finish_and_withdraws_the_rest(cluster, number, status):
    first, second = f"first{number}", f"second{number}"
    submitter = cluster.start_submitter(*held(cluster, second, after=[cluster.task(first)]))
    cluster.wait_for(lambda: " runs on A" in submitter.printed())
    submitter.send_signal(number)
    cluster.wait_for(lambda: not any(task["workers"] for task in cluster.call("task_list", search=second).values()))
    cluster.finish(first)
    assert submitter.outcome()[0] == status
    assert (statuses(cluster)[second], cluster.call("pool_survey")["waiting"]) == ("PENDING", [])


def test_it_outlasts_a_restart_a_crash_and_a_node_and_runs_only_the_lost_task_twice(luigid):
    after = []
    for name in ("a", "b", "c"):
        after = [luigid.task(name, after=after)]
    submitter = luigid.start_submitter(*held(luigid, "d", after=after))
    luigid.join(A="cpu=2", B="cpu=2")
    luigid.wait_for(luigid.started)
    luigid.server.terminate()
    luigid.server.wait(60)
    luigid.start()
    luigid.finish("a")
    luigid.wait_for(lambda: "b" in luigid.started())
    luigid.finish("b")
    # A submitter that has not yet reached this scheduler would have nothing to lose with it.
    luigid.wait_for(lambda: "c" in luigid.started() and "is done" in submitter.printed())
    assert "lost track" not in submitter.printed()

    # The state file now says that a runs and b waits.
    luigid.server.kill()
    luigid.server.wait()
    luigid.start()
    luigid.wait_for(lambda: "lost track" in submitter.printed() and statuses(luigid)["b"] == "DONE")
    luigid.finish("c")

    luigid.wait_for(lambda: "d" in luigid.started())
    luigid.workers[luigid.started()["d"]].terminate()
    luigid.wait_for(lambda: runs(luigid.folder).count("d") == 2)
    luigid.release()
    status, printed = submitter.outcome()
    assert (status, "4 ran successfully" in printed, runs(luigid.folder)) == (0, True, list("abcdd")), printed


def test_a_task_does_not_outlive_a_worker_that_is_killed(cluster):
    cluster.join(B="fpga=1")
    cluster.submit(cluster.task("orphan", {"fpga": 1}))
    cluster.wait_for(lambda: "orphan" in cluster.started())
    (task,) = psutil.Process(cluster.workers["B"].pid).children()
    cluster.workers["B"].kill()

    def has_ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            return task.status() == psutil.STATUS_ZOMBIE
        return True

    assert cluster.wait_for(has_ended)


@pytest.mark.parametrize(
    ("option", "message"), [("--local-scheduler", "use `luigi` for that"), ("--Secret-password=x", "is private")]
)
def test_bad_input_is_named(option, message):
    done = autoscaler("luigi-submit", "--module", MODULE, "Good", "--folder=x", option)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_task_whose_output_was_just_removed_runs_again(cluster, tmp_path):
    """For ten seconds after a task is done, the scheduler ignores that it is submitted as pending."""
    arguments = "Good", "--folder", tmp_path
    assert cluster.start_submitter(*arguments).outcome()[0] == 0
    for path in tmp_path.iterdir():
        path.unlink()
    status, printed = cluster.start_submitter(*arguments).outcome()
    assert (status, len(runs(tmp_path))) == (0, 1), printed
