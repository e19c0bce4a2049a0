"""A real `autoscaler luigid` with real workers, and the same scheduler in this process on a clock that tests move."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from autoscaler.engines.luigi import rpc
from autoscaler.model.errors import AutoscalerError
from tests.support.processes import COMMAND, free_port, wait_for

MODULE = "tests.support.luigi_tasks"
QUICK_WORKERS = "[worker]\nwait_interval = 0.1\nwait_jitter = 0\nping_interval = 0.5\n"


class Luigid:
    def __init__(self, folder, settings="", command=(*COMMAND, "luigid")):
        self.folder, self._command, self._port, self._processes = folder, command, free_port(), []
        self.address = f"http://127.0.0.1:{self._port}"
        (folder / "luigi.cfg").write_text(QUICK_WORKERS + settings)
        paths = {"LUIGI_CONFIG_PATH": str(folder / "luigi.cfg"), "PYTHONPATH": f"{Path(__file__).parents[2]}:{folder}"}
        self.environment = os.environ | paths
        self.workers = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def start(self):
        options = "--port", str(self._port), "--address", "127.0.0.1", "--state-path", self.folder / "luigi.pickle"
        self.server = self.spawn(*self._command, *options)
        self.wait_for(self._answers)

    def _answers(self):
        with contextlib.suppress(AutoscalerError):
            return self.call("is_paused")

    def spawn(self, *command, output=None, **variables):
        with (output or self.folder / "luigi.log").open("a") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            self._processes.append(subprocess.Popen(command, env=self.environment | variables, **options))
        return self._processes[-1]

    def call(self, method, **arguments):
        return rpc.call(self.address, method, **arguments)

    def wait_for(self, condition):
        return wait_for(condition, describe=lambda: (self.folder / "luigi.log").read_text()[-3000:])

    def join(self, **pools):
        for name, pool in pools.items():
            options = "--address", self.address, "--module", MODULE, "--name", name, "--resources", pool
            self.workers[name] = self.spawn(*COMMAND, "luigi-worker", *options)
        self.wait_for(lambda: pools.keys() <= self.pools().keys())

    def pools(self):
        return {worker["id"]: worker["pool"] for worker in self.call("pool_survey")["workers"]}

    def task(self, name, needs=None, rank=0, after=()):
        return {"folder": str(self.folder), "name": name, "needs": needs or {}, "rank": rank, "after": after}

    def submit(self, *tasks):
        from tests.support.luigi_tasks import Held

        self.add(*(Held(**task) for task in tasks))

    def add(self, *tasks):
        """As `luigi --workers 0` does."""
        import luigi

        scheduler = luigi.RemoteScheduler(self.address)
        worker = luigi.worker.Worker(scheduler, worker_processes=0, no_install_shutdown_handler=True)
        for task in tasks:
            assert worker.add(task)
        scheduler.close()

    def start_submitter(self, *arguments, command=(*COMMAND, "luigi-submit")):
        """Its `outcome()` waits, and gives the exit status and all that it printed."""
        output = self.folder / f"submitter-{len(self._processes)}.log"
        options = "--module", MODULE, "--scheduler-url", self.address, "--no-lock"
        process = self.spawn(*command, *map(str, arguments), *options, output=output)
        process.printed = output.read_text
        process.outcome = lambda: (
            self.wait_for(lambda: process.poll() is not None) and process.poll(),
            output.read_text(),
        )
        return process

    def started(self):
        """The worker of each task that has started."""
        names = {str(process.pid): name for name, process in self.workers.items()}
        found = {path.stem: path.read_text() for path in self.folder.glob("*.started")}
        return {task: names.get(parent, parent) for task, parent in found.items() if parent}

    def done(self):
        return {path.stem for path in self.folder.glob("*.done")}

    def release(self, *names):
        for name in names or ["all"]:
            (self.folder / f"{name}.go").touch()

    def finish(self, name):
        """Returns once the scheduler knows."""
        self.release(name)
        self.wait_for(
            lambda: name in {task["params"].get("name") for task in self.call("task_list", status="DONE").values()}
        )


class Bench:
    """Plays the workers of a scheduler in this process."""

    def __init__(self, folder, monkeypatch):
        from types import SimpleNamespace

        import luigi.scheduler

        from autoscaler.engines.luigi.versions import import_luigi

        import_luigi()
        from autoscaler.engines.luigi import scheduler, state

        self.now, self._folder, self._class = 1e9, folder, scheduler.PooledScheduler
        for module in (luigi.scheduler, scheduler, state):
            monkeypatch.setattr(module, "time", SimpleNamespace(time=self._tick))
        monkeypatch.setattr(rpc, "call", lambda _, method, **arguments: getattr(self.scheduler, method)(**arguments))
        self.restart()

    def _tick(self):
        self.now += 1e-4
        return self.now

    def restart(self, kind=None, **resources):
        self.scheduler = (kind or self._class)(resources=resources, state_path=str(self._folder / "state.pickle"))
        self.scheduler.load()

    def client(self):
        """Luigi's own, which sends each argument that its caller leaves out as that argument's default."""
        import luigi

        client = luigi.RemoteScheduler()
        client._request = lambda url, call, **_: getattr(self.scheduler, url.removeprefix("/api/"))(**call)
        return client

    def join(self, name, processes=16, **pool):
        self.scheduler.add_worker(name, {"pool": pool, "workers": processes})
        return self.ask(name)

    def add(self, *names, by="submitter", priority=0, deps=None, **resources):
        for name in names:
            self.scheduler.add_task(
                worker=by, task_id=name, family="Job", priority=priority, deps=deps, resources=resources
            )

    def ask(self, name, assistant=True):
        return self.scheduler.get_work(worker=name, assistant=assistant)["task_id"]

    def take_all(self, name):
        return list(iter(lambda: self.ask(name), None))

    def finish(self, name, status="DONE", **call):
        task = self.scheduler._state.get_task(name)
        self.scheduler.add_task(
            worker=task.worker_running, task_id=name, status=status, resources=task.resources, assistant=True, **call
        )

    def pass_time(self, seconds, alive=(), each_step=lambda: None):
        """The workers that are `alive` ping, and ask for nothing."""
        for _ in range(0, seconds, 10):
            self.now += 10
            for name in alive:
                self.scheduler.ping(worker=name)
            each_step()
            self.scheduler.prune()

    def statuses(self):
        return {name: task["status"] for name, task in self.scheduler.task_list().items()}
