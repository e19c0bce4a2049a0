"""`autoscaler luigi-submit`: Luigi with a worker that runs nothing, and follows its tasks on the assistants.

Luigi makes its summary and exit status from the worker's history, so what happens elsewhere is written into that.
"""

import json
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

import luigi
import luigi.retcodes
from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import Register
from luigi.task_status import DONE, FAILED, PENDING, UNKNOWN

from autoscaler.engines.luigi.client import PatientClient, Terminated, http_status, raise_terminated
from autoscaler.engines.luigi.parameters import NotingWorker, is_private, load_task, log
from autoscaler.engines.luigi.submissions import READY, RUNS, TOO_LARGE
from autoscaler.model.errors import BadInput

_OWN_SECTIONS = ("core", "worker", "scheduler", "retcode", "execution_summary")
_PINGS_TO_RETURN = 5


def submit(arguments: Sequence[str]) -> NoReturn:
    with CmdlineParser.global_instance(arguments) as parser:
        core = luigi.interface.core()
        if core.local_scheduler or core.assistant:
            option = "--local-scheduler" if core.local_scheduler else "--assistant"
            raise BadInput(f"{option} runs tasks in this process, and luigi-submit runs none; use `luigi` for that")
        Submitter.options = _options_for_nodes(parser.known_args)
    signal.signal(signal.SIGTERM, raise_terminated)
    luigi.interface._WorkerSchedulerFactory = _Factory  # `run_with_retcodes` takes none
    try:
        luigi.retcodes.run_with_retcodes(list(arguments))
    except Terminated:
        sys.exit(143)
    raise AssertionError("Luigi always exits")


def _options_for_nodes(given: Any) -> dict[str, Any]:
    """Such as --Extract-rows 5. Without it, a node would look for the output of another Extract."""
    options = {}
    for family, _, name, parameter in Register.get_all_params():
        key = f"{family}_{name}"
        if (value := getattr(given, key, None)) and (family not in _OWN_SECTIONS or key == "worker_timeout"):
            if is_private(parameter):
                raise BadInput(f"{name} of {family} is private, so it is not sent; set it in the nodes' luigi.cfg")
            options[key] = value
    return options


class _Factory:
    def create_remote_scheduler(self, url: str) -> PatientClient:
        return PatientClient(url)

    def create_worker(self, scheduler: PatientClient, **_: Any) -> "Submitter":
        return Submitter(scheduler)


class Submitter(NotingWorker):
    def __init__(self, scheduler: PatientClient) -> None:
        super().__init__(scheduler, worker_processes=0)
        self._polls = 0  # the scheduler counts too, which shows when it has lost some of its state
        self._watched: dict[str, Mapping[str, Any]] = {}  # the unfinished tasks, as last reported
        self._done: set[str] = set()
        self._has_withdrawn = False
        self._said: set[str] = set()

    def __enter__(self) -> Any:
        try:
            reply = self._scheduler.once._request("/api/pool_progress", {"worker": self._id, "poll": 1})
        except luigi.RPCError as error:
            if http_status(error.sub_exception) == 404:
                sys.exit(
                    "error: the scheduler is a stock luigid, or an older `autoscaler luigid`: start this one's "
                    "`autoscaler luigid` in its place (it takes the same options and state file)"
                )
            reply = self._poll()  # gives up when Luigi would
        self._polls, self._started_at = 1, reply["now"]
        self._scheduler.be_patient()
        return super().__enter__()

    def __exit__(self, kind: Any, *rest: Any) -> Any:
        super().__exit__(kind, *rest)
        if not self._scheduler.tell("pool_withdraw", worker=self._id):
            log.warning("The scheduler does not answer, so tasks that wait may still be run")
        elif kind:
            log.warning(
                "Stopped. Tasks that have started will finish; the others are withdrawn unless others want them"
            )

    def _add(self, task: Any, is_complete: Any) -> Any:
        # A task with no output is never complete, and must not run again when it is submitted again.
        return super()._add(task, task.task_id in self._done or is_complete)

    def _add_task(self, **call: Any) -> None:
        task_id = call["task_id"]
        if call["status"] == DONE:
            self._done.add(task_id)
            self._watched.pop(task_id, None)
        elif self._watched.setdefault(task_id, {}).get("status") == FAILED and not self._config.keep_alive:
            call["runnable"] = False  # it has had its try
        super()._add_task(**call)

    def run(self) -> bool:
        self._add_worker()
        while True:
            asked_at = time.monotonic()
            reply = self._poll()
            took = time.monotonic() - asked_at
            if reply["has_forgotten"]:
                self._submit_again(reply)
                continue
            if any(map(self._was_done_before, reply["tasks"].items())):
                self._say_once("Waiting, as the scheduler takes a task again only some seconds after it was done")
                time.sleep(self._config.wait_interval)
                self._add_again()
                continue
            if not self._take(reply["tasks"]):
                continue
            if not reply["is_enabled"]:
                self._start_phasing_out()
            if self._stop_requesting_work and not self._has_withdrawn:
                self._scheduler._request("/api/pool_withdraw", {"worker": self._id})
                self._has_withdrawn, self._polls = True, 0
            elif not self._has_reason_to_wait(reply):
                self._warn_if_output_is_elsewhere()
                return bool(self.run_succeeded)
            # The scheduler has one thread, and a large graph must not keep it from the assistants.
            time.sleep(max(self._config.wait_interval, min(10 * took, 15)))

    def _poll(self) -> Any:
        unknown = [task_id for task_id in self._watched if task_id not in self._scheduled_tasks]
        self._polls += 1
        call = {"worker": self._id, "poll": self._polls, "tasks": list(self._watched), "describe": unknown}
        return self._scheduler._request("/api/pool_progress", call)

    def _submit_again(self, reply: Mapping[str, Any]) -> None:
        """Not before the assistants have told a new scheduler what they run, or that would be started twice."""
        awaited = {each["worker"] for each in self._watched.values() if each.get("state") == RUNS}
        is_early = reply["uptime"] < _PINGS_TO_RETURN * self._config.ping_interval
        if is_early or (not awaited <= set(reply["workers"]) and reply["uptime"] < reply["disconnect_delay"]):
            time.sleep(self._config.wait_interval)
            return
        self._watched = {key: each for key, each in self._watched.items() if key in self._scheduled_tasks}
        self._polls = 0
        self._poll()
        if not self._stop_requesting_work:
            log.warning("The scheduler has lost track of this submission, so what is not done is submitted again")
            self._add_again()

    def _add_again(self) -> None:
        self._batch_families_sent.clear()
        known, self._scheduled_tasks = self._scheduled_tasks, {}  # or each would count twice toward `task_limit`
        self.add(known[self._first_task])
        self._scheduled_tasks = known | self._scheduled_tasks

    def _was_done_before(self, reported: tuple[str, Mapping[str, Any]]) -> bool:
        """It is not complete here, and the scheduler has ignored that for its `stable_done_cooldown_secs`."""
        task_id, report = reported
        is_first_report = task_id in self._scheduled_tasks and self._watched.get(task_id) == {}
        is_old = report["status"] == DONE and (report["started_at"] or 0) < self._started_at
        return is_first_report and is_old and not self._stop_requesting_work and not self._is_complete(task_id)

    def _is_complete(self, task_id: str) -> bool:
        with suppress(Exception):
            return bool(self._scheduled_tasks[task_id].complete())
        return True

    def _warn_if_output_is_elsewhere(self) -> None:
        first = self._scheduled_tasks.get(self._first_task)
        if (
            first
            and first.task_id in self._done
            and not self._is_complete(first.task_id)
            and luigi.task.flatten(first.output())
        ):
            log.warning(
                "%s is done, but its output is not on this machine; a relative path is on the node", first.task_id
            )

    def _take(self, reports: Mapping[str, Mapping[str, Any]]) -> bool:
        """Returns whether every task is known, which those that were yielded on an assistant are not at first."""
        for task_id in self._watched.keys() - reports.keys():
            del self._watched[task_id]
        for task_id, report in reports.items():
            if task_id not in self._scheduled_tasks:
                if "source" not in report:
                    self._watched[task_id] = {}
                    continue
                if not self._discover(task_id, report):
                    continue
            self._record(self._scheduled_tasks[task_id], self._watched.get(task_id, {}), report)
            for dependency in report["deps"]:
                if dependency not in self._done:
                    self._watched.setdefault(dependency, {})
        return self._watched.keys() <= self._scheduled_tasks.keys()

    def _discover(self, task_id: str, report: Mapping[str, Any]) -> bool:
        """Returns whether it had yet to run."""
        task = self._scheduled_tasks[task_id] = _task_for_summary(task_id, *report["source"])
        if report["status"] == DONE and (report["started_at"] or 0) < self._started_at:
            self._add_task_history.append((task, DONE, False))
            self._done.add(task_id)
            self._watched.pop(task_id)
            return False
        self._add_task_history.append((task, UNKNOWN if report["status"] == UNKNOWN else PENDING, report["runnable"]))
        return True

    def _record(self, task: Any, before: Mapping[str, Any], report: Mapping[str, Any]) -> None:
        task_id = task.task_id
        if report["failed_at"] > max(self._started_at, before.get("failed_at", 0)):
            self._add_task_history.append((task, FAILED, None))
            self.run_succeeded = False
            log.error("%s failed on %s:\n%s", task_id, report["worker"], self._error_of(task_id))
        if report["has_yielded"] and not before.get("has_yielded"):
            self._add_task_history.append((task, PENDING, None))
        if report["status"] == DONE:
            self._add_task_history.append((task, DONE, None))
            self._done.add(task_id)
            self._watched.pop(task_id, None)
            log.info("%s is done", task_id)
            return
        if report["status"] == "RUNNING" and report["started_at"] != before.get("started_at"):
            log.info("%s runs on %s", task_id, report["worker"])
        if report["state"] == TOO_LARGE:
            self._say_once(f"{task.task_family} needs more than any instance type, pool or [resources] has")
        self._watched[task_id] = report

    def _error_of(self, task_id: str) -> str:
        error = self._scheduler.fetch_error(task_id)["error"]
        with suppress(TypeError, ValueError):
            error = json.loads(error)
        return str(error)

    def _has_reason_to_wait(self, reply: Mapping[str, Any]) -> bool:
        states = {report["state"] for report in self._watched.values()}
        if RUNS in states or (READY in states and not self._stop_requesting_work):
            self._idle_since: datetime | None = None
            if reply["is_paused"]:
                self._say_once("Waiting, as the scheduler is paused")
            elif RUNS not in states and not reply["is_served"]:
                self._say_once("Waiting for `autoscaler run` or an assistant: the scheduler has heard from neither")
            return True
        self._idle_since = self._idle_since or datetime.now()
        if not self._config.keep_alive:
            return False
        counts = self._scheduler.count_pending(self._id)
        return bool(counts["running_tasks"] or self._keep_alive(luigi.worker.GetWorkResponse(task_id=None, **counts)))

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("%s", message)


def _task_for_summary(task_id: str, module: str, family: str, params: Mapping[str, Any]) -> Any:
    """Its code may be on the nodes alone."""
    with suppress(Exception):
        task = load_task(module, family, params)
        if task.task_id == task_id:
            return task
    return type(family or "Task", (luigi.Task,), {"_visible_in_registry": False, "id": luigi.Parameter()})(task_id)
