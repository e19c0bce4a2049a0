"""Decides which tasks the scheduler keeps after their submitter has left, for an assistant to run."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from luigi.task_status import BATCH_RUNNING, DONE, FAILED, PENDING, RUNNING

# A task that takes its node down with it must not buy new ones for ever.
MOST_LOSSES = 3


def worth_keeping(tasks: Mapping[str, Any]) -> set[str]:
    """Tasks that run or can come to run, and their finished dependencies, without which they could not."""
    unmet: dict[str, int] = {}
    dependents: defaultdict[str, list[str]] = defaultdict(list)
    reached = []
    for task in tasks.values():
        if task.status in (RUNNING, BATCH_RUNNING) or is_retried(task):
            reached.append(task.id)
        elif task.status == PENDING and task.runnable:
            open_deps = [dep for dep in task.deps if dep not in tasks or tasks[dep].status != DONE]
            unmet[task.id] = len(open_deps)
            for dep in open_deps:
                dependents[dep].append(task.id)
            if not open_deps:
                reached.append(task.id)
    for task_id in reached:  # grows on the way
        for dependent in dependents[task_id]:
            unmet[dependent] -= 1
            if not unmet[dependent]:
                reached.append(dependent)
    return {*reached, *(dep for task_id in reached for dep in tasks[task_id].deps if dep in tasks)}


def was_lost(task: Any) -> bool:
    """It failed with its worker."""
    return task.status == FAILED and task.worker_running is None and getattr(task, "losses", 0) > 0


def is_retried(task: Any) -> bool:
    """By Luigi's defaults a lost task would be pruned five minutes before its retry."""
    return was_lost(task) and task.runnable and task.losses <= MOST_LOSSES
