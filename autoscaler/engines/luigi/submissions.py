"""The scheduler's side of `luigi-submit`: how a submitter's tasks are doing, and withdrawing them."""

from collections.abc import Iterable, Mapping
from typing import Any

from luigi.task_status import DONE, PENDING

from autoscaler.engines.luigi.parameters import NOTES

POLLS = "polls"  # in the info of a submitter that waits
# A task that is none of these is done, has failed, or waits for another.
RUNS, READY, TOO_LARGE = "runs", "ready", "too large"


def is_unattended(task: Any) -> bool:
    """It was scheduled by a worker that does not say when it no longer wants it."""
    return bool(task.runnable and getattr(task, "is_unattended", True))


def scheduled(task: Any, call: Mapping[str, Any], notes: Any, is_unattended: bool) -> None:
    task.is_unattended, task.is_withdrawn = is_unattended, False
    if task.status == PENDING:
        task.has_yielded, task.losses = False, 0
        # Luigi keeps the first, so a task would run with the insignificant parameters of an earlier submission.
        if call.get("params"):
            task.set_params(call["params"])
    task.notes = notes or {}


def yielded(state: Any, task: Any) -> None:
    task.has_yielded = True
    if getattr(task, "is_withdrawn", False):
        withdraw(state, task.deps)


def unfinished(tasks: Mapping[str, Any], ids: Iterable[str]) -> dict[str, Any]:
    """Those of these tasks that are not done, and all that they wait for."""
    found, queue = {}, list(ids)
    for task_id in queue:  # grows on the way
        task = tasks.get(task_id)
        if task and task.status != DONE and task_id not in found:
            found[task_id] = task
            queue += task.deps
    return found


def report(tasks: Mapping[str, Any], task: Any, state: str | None, has_source: bool) -> dict[str, Any]:
    source = task.module, task.family, {**task.params, NOTES: getattr(task, "notes", {})}
    return {
        "status": task.status,
        "state": state,
        "runnable": task.runnable,
        "deps": [each for each in task.deps if each in tasks],
        "worker": task.worker_running or getattr(task, "lost_on", None),
        "started_at": task.time_running,
        "failed_at": task.failures[-1] if task.failures else 0,
        "has_yielded": getattr(task, "has_yielded", False),
        **({"source": source} if has_source else {}),
    }


def withdraw(state: Any, ids: Iterable[str]) -> None:
    """Assistants start none of these tasks, or of their dependencies, unless somebody else has asked for them."""
    workers = list(state.get_active_workers())
    waiting = {worker.id for worker in workers if POLLS in worker.info}
    assistants = {worker.id for worker in workers if worker.assistant}
    asked_for = (task.id for task in state.get_active_tasks() if is_unattended(task) or task.stakeholders & waiting)
    wanted = unfinished(state._tasks, asked_for)
    for task in unfinished(state._tasks, ids).values():
        if task.id not in wanted:
            task.runnable, task.is_withdrawn = False, True
            for name in assistants.intersection(task.workers):
                task.workers.remove(name)
                state.get_worker(name).tasks.discard(task)
            task.stakeholders -= assistants
