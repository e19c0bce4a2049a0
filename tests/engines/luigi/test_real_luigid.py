import signal
import sys
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from autoscaler.control.ports.engine import EngineContext
from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.node_script import node_script
from autoscaler.service.plugins import create_engine, read_config
from tests.engines.contract import EngineContract
from tests.support.luigi import MODULE, Luigid
from tests.support.processes import COMMAND, autoscaler, running_loop

pytest.importorskip("luigi", reason="needs luigi")
pytestmark = pytest.mark.engine


@pytest.fixture
def luigid(tmp_path):
    with Luigid(tmp_path, "[resources]\ndb = 2\n[scheduler]\nworker_disconnect_delay = 6\n") as server:
        yield server


def config_for(luigid, cpus=4):
    return {
        "interval": 0.2,
        "idle_timeout": 1,
        "provider": "local",
        "engine": {"type": "luigi", "address": luigid.address, "module": MODULE, "memory_unit": "GB"},
        "available_instance_types": {"s": {"resources": {"CPU": cpus, "memory": "16GiB"}, "price": 0.2}},
    }


@pytest.mark.oldest
class TestLuigi(EngineContract):
    @pytest.fixture
    def rig(self, luigid):
        config = read_config(config_for(luigid, cpus=2))
        engine, kind = create_engine(EngineContext(config, luigid.folder)), config.types[0]

        def join():
            script = node_script(kind, engine.join_script(kind), owns_machine=False)
            # As on a node that has Luigi and not this package.
            (luigid.folder / "node").mkdir()
            (luigid.folder / "node/autoscaler.py").write_text("raise ImportError")
            variables = {"AUTOSCALER_NODE_ID": "node-1", "AUTOSCALER_PYTHON": sys.executable}
            luigid.spawn("bash", "-c", f"cd {luigid.folder}/node\n{script}", **variables)
            return "node-1"

        def submit(count):
            luigid.submit(*(luigid.task(f"t{number}", {"cpu": 1}) for number in range(count)))

        return SimpleNamespace(engine=engine, join=join, submit=submit, finish=luigid.release)


def test_each_task_runs_only_where_a_pool_holds_it(luigid):
    luigid.join(A="units=8", B="units=6", C="units=2")
    luigid.submit(luigid.task("twelve", {"units": 12}), *(luigid.task(f"four{n}", {"units": 4}) for n in range(3)))
    luigid.wait_for(lambda: len(luigid.started()) == 3)
    assert sorted(luigid.started().values()) == ["A", "A", "B"]
    for number in range(3):
        luigid.finish(f"four{number}")

    luigid.submit(*(luigid.task(f"one{n}", {"units": 1}) for n in range(16)))
    luigid.wait_for(lambda: len(luigid.started()) == 19)
    workers = [worker for task, worker in luigid.started().items() if task.startswith("one")]
    assert [workers.count(name) for name in "ABC"] == [8, 6, 2]
    luigid.release()
    luigid.wait_for(lambda: len(luigid.done()) == 19)
    assert "twelve" not in luigid.started()

    luigid.join(D="units=12")
    luigid.wait_for(lambda: "twelve" in luigid.done())
    assert luigid.started()["twelve"] == "D"
    luigid.workers["D"].terminate()
    luigid.workers["D"].wait(60)
    assert sorted(luigid.pools()) == ["A", "B", "C"]


def test_a_stock_assistant_takes_a_pool_that_was_pushed_for_it(luigid):
    flags = f"--module {MODULE} Task --assistant --worker-id A --workers 4 --worker-keep-alive --no-lock".split()
    luigid.workers["A"] = luigid.spawn(sys.executable, "-m", "luigi", *flags, "--scheduler-url", luigid.address)
    luigid.submit(luigid.task("four", {"units": 4}))
    luigid.wait_for(lambda: any(each.get("assistant") for each in luigid.call("worker_list")))
    assert not luigid.started()
    luigid.call("add_worker", worker="A", info={"pool": {"units": 4}})
    luigid.wait_for(luigid.started)
    assert luigid.started() == {"four": "A"}


def test_a_task_whose_module_is_missing_fails_alone(luigid):
    luigid.join(A="units=2")
    luigid.submit(luigid.task("innocent"))
    luigid.wait_for(luigid.started)
    theirs = {"task_id": "Theirs", "family": "Theirs", "module": "not_installed", "resources": {"units": 1}}
    luigid.call("add_task", worker="another team", **theirs)
    assert luigid.wait_for(lambda: luigid.call("task_list", status="FAILED"))["Theirs"]["resources"] == {"units": 1}
    assert "not_installed" in luigid.call("fetch_error", task_id="Theirs")["error"]
    luigid.finish("innocent")


def test_a_stream_of_small_tasks_does_not_starve_a_big_one(luigid):
    luigid.join(A="units=4")
    luigid.submit(*(luigid.task(f"small{n}", {"units": 1}) for n in range(12)))
    luigid.wait_for(lambda: len(luigid.started()) == 4)
    first = set(luigid.started())
    luigid.submit(luigid.task("big", {"units": 4}, rank=100))
    for name in first:
        luigid.finish(name)
    luigid.wait_for(lambda: len(luigid.started()) > 4)
    assert set(luigid.started()) == {*first, "big"}


def test_a_worker_that_is_scheduling_or_phasing_out_holds_nothing(luigid):
    luigid.call("add_worker", worker="backfill", info={"pool": {"units": 12}, "workers": 12})
    backfill = {"worker": "backfill", "task_id": "Backfill", "priority": 200, "resources": {"units": 12, "db": 2}}
    luigid.join(A="units=8", C="units=2")
    luigid.submit(luigid.task("long", {"units": 7}))
    luigid.wait_for(luigid.started)
    luigid.submit(luigid.task("big", {"units": 4, "db": 2}, rank=100), luigid.task("small", {"units": 1, "db": 1}))

    def is_started_meanwhile():
        luigid.call("add_task", **backfill)
        return "small" in luigid.started()

    # While A asks for work, both of db are held for the big task.
    assert luigid.call("get_work", worker="probe", assistant=True, info={"pool": {"units": 1}})["task_id"] is None
    luigid.workers["A"].send_signal(signal.SIGUSR1)
    luigid.wait_for(is_started_meanwhile)
    assert luigid.started() == {"long": "A", "small": "C"}
    assert "A" in luigid.pools()


def test_a_restart_keeps_tasks_and_pools_and_a_crash_kills_no_work(luigid):
    luigid.join(A="cpu=2")
    luigid.submit(luigid.task("waits", {"cpu": 3}), luigid.task("runs", {"cpu": 1}))
    luigid.wait_for(luigid.started)
    luigid.server.terminate()
    luigid.server.wait(60)
    luigid.start()
    assert (luigid.pools(), len(luigid.call("task_list"))) == ({"A": {"CPU": 2}}, 2)
    with urlopen(luigid.address) as page:
        assert b"Luigi Task Visualiser" in page.read()

    luigid.server.kill()
    luigid.server.wait()
    (luigid.folder / "luigi.pickle").unlink()
    luigid.start()
    luigid.wait_for(lambda: luigid.pools() == {"A": {"CPU": 2}})
    assert luigid.call("pool_drain", worker="A") is False
    luigid.release()
    luigid.wait_for(lambda: luigid.done() == {"runs"})


def test_a_worker_that_starts_before_its_scheduler_waits_for_it(tmp_path):
    with Luigid(tmp_path) as luigid:
        luigid.server.kill()
        luigid.server.wait()
        luigid.spawn(*COMMAND, "luigi-worker", "--address", luigid.address, "--name", "early", "--resources", "cpu=1")
        luigid.wait_for(lambda: "no answer from" in (tmp_path / "luigi.log").read_text())
        luigid.start()
        luigid.wait_for(lambda: "early" in luigid.pools())


def test_a_stock_luigid_is_named_as_the_cause(tmp_path):
    code = "from autoscaler.engines.luigi.versions import *; import_luigi(); import luigi.cmdline as c; c.luigid()"
    with Luigid(tmp_path, command=(sys.executable, "-c", code)) as stock:
        with pytest.raises(AutoscalerError, match="start `autoscaler luigid` in place"):
            create_engine(EngineContext(read_config(config_for(stock)), tmp_path)).observe()
        done = autoscaler("luigi-worker", "--resources", "cpu=1", "--address", stock.address)
        assert (done.returncode, "start `autoscaler luigid` in place" in done.stderr) == (1, True)
        status, printed = stock.start_submitter("Good", "--folder", tmp_path).outcome()
        assert (status, "the scheduler is a stock luigid" in printed, stock.call("task_list")) == (1, True, {})


def run_to_the_end(luigid, tasks, at_once):
    """Returns how many nodes ran the tasks, having seen no more than that and none at the end."""
    luigid.submit(*tasks)
    with running_loop(luigid.folder, config_for(luigid), env=luigid.environment) as loop:
        loop.wait_for(lambda: len(luigid.started()) == at_once)
        loop.wait_ticks(10)
        assert loop.types() == ["s"] * at_once
        luigid.release()
        loop.wait_for(lambda: len(luigid.done()) == len(tasks) and not loop.types())
        assert "WARNING" not in loop.log()
    return len(set(luigid.started().values()))


def test_a_global_limit_caps_the_fleet_and_is_not_sought_on_a_node(luigid):
    tasks = [luigid.task(f"t{number}", {"CPU": 4, "memory": 8, "db": 1}) for number in range(10)]
    assert run_to_the_end(luigid, tasks, at_once=2) == 2


def test_tasks_that_wait_for_a_lock_or_a_dependency_buy_nothing(luigid):
    locked = [luigid.task(name, {"CPU": 4, "lock": 1}) for name in ("first", "second")]
    later = []
    for number in range(20):
        later.append(luigid.task(f"later{number}", {"CPU": 4}, after=later[-1:] or locked))
    assert run_to_the_end(luigid, [*locked, *later], at_once=1) == 1
