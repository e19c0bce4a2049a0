"""What this scheduler can do. Its version decides nothing, and no other module probes it."""

from collections.abc import Callable
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

_REQUIRED = (
    *("_reschedule", "handle_worker_status_change", "request_acquire_replicas", "valid_workers", "worker_send"),
    *("queued", "running", "task_prefixes", "unrunnable"),
)


def _has(*names: str) -> Callable[[Any], bool]:
    return lambda scheduler: all(hasattr(scheduler, name) for name in names)


# By feature: how to tell, and what follows where it is missing.
_OPTIONAL: dict[str, tuple[Callable[[Any], bool], str]] = {
    "vetoes": (
        lambda _: hasattr(SchedulerPlugin, "valid_workers_downscaling"),
        "cannot say which workers a shuffle needs, so no node goes while any task runs",
    ),
    "placement": (
        _has(
            *("check_idle_saturated", "idle_task_count", "bulk_schedule_unrunnable_after_adding_worker"),
            *("decide_worker_rootish_queuing_disabled", "decide_worker_non_rootish"),
            "stimulus_queue_slots_maybe_opened",
        ),
        "cannot keep tasks off chosen workers, so dedicated types take any task and memory_retries has no effect",
    ),
    "shuffle placement": (
        lambda scheduler: (
            "shuffle" not in scheduler.plugins or hasattr(scheduler.plugins["shuffle"], "_calculate_worker_for")
        ),
        "cannot leave workers out of a new shuffle, so cordoned and dedicated nodes may stay until it ends",
    ),
    "shuffle runs": (
        lambda scheduler: "shuffle" not in scheduler.plugins or hasattr(scheduler.plugins["shuffle"], "_shuffles"),
        "cannot count a shuffle's restarts, so one that fills the cluster and waits for another type is left waiting",
    ),
    "replica lock": (
        lambda scheduler: hasattr(getattr(scheduler, "_replica_lock", None), "_count"),
        "cannot say when it rebalances, so a drain does not wait for that",
    ),
    "replica removal": (
        _has("request_remove_replicas"),
        "cannot be kept from dropping copies, so results may have to be copied off a cordoned node again",
    ),
    "scatter": (
        lambda scheduler: {"scatter", "ncores_running"} <= scheduler.handlers.keys() and hasattr(scheduler, "_comms"),
        "cannot report data that waits to be scattered, so no node is launched for it",
    ),
    "deaths": (
        lambda scheduler: "unregister" in scheduler.handlers and hasattr(scheduler, "connection_args"),
        "cannot report why a worker died, so memory_retries has no effect",
    ),
    "failing": (
        _has("_transition_no_worker_erred"),
        "cannot fail a task that no worker could run, so one with a malformed restriction waits",
    ),
}


class Features:
    def __init__(self, scheduler: Any) -> None:
        missing = [name for name in _REQUIRED if not hasattr(scheduler, name)]
        missing += [name for name in ("worker-status-change",) if name not in scheduler.stream_handlers]
        if missing:
            raise RuntimeError(f"this version of Dask lacks {', '.join(missing)}, which the engine cannot do without")
        self._lacking = {name: text for name, (probe, text) in _OPTIONAL.items() if not probe(scheduler)}

    def __contains__(self, name: str) -> bool:
        return name in _OPTIONAL and name not in self._lacking

    def warnings(self) -> list[str]:
        return [f"this Dask scheduler {text}" for text in self._lacking.values()]
