"""Copies results to other workers. Dask's `retire_workers` does so only for a worker that it removes at once."""

import heapq
import time
from collections.abc import Collection, Iterable
from typing import Any

import dask.config

_FULL = 0.7  # of a worker's memory limit; from there on Dask spills by the process's size
_FULL_WITH_DISK = 2.0  # nothing says how large a worker's disk is
_ASK_AGAIN_AFTER = 10.0


def most_held(may_spill: bool) -> float:
    """As a share of a worker's memory limit. Workers are taken to have the scheduler's settings."""
    spills = any(dask.config.get(f"distributed.worker.memory.{limit}") for limit in ("target", "spill"))
    return _FULL_WITH_DISK if may_spill and spills else _FULL


def have_room(workers: Collection[Any], tasks: Iterable[Any], share: float) -> bool:
    size = sum(task.get_nbytes() for task in tasks)
    return bool(workers and sum(max(0.0, _room(worker, share)) for worker in workers) >= size)


def held_only_by(workers: Iterable[Any], others: set[Any]) -> set[Any]:
    """The results of `workers` of which none of `others` has a copy."""
    return {task for worker in workers for task in worker.has_what if others.isdisjoint(task.who_has)}


class Copies:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._asked: dict[str, dict[Any, tuple[str, float]]] = {}  # by node and key: whom, and when

    def request(self, node: str, tasks: Iterable[Any], takers: Collection[Any]) -> None:
        now, addresses = time.monotonic(), {worker.address for worker in takers}
        # A worker that has been closed since it was asked fetches nothing.
        self._asked[node] = asked = {
            key: (address, at)
            for key, (address, at) in self._asked.get(node, {}).items()
            if address in addresses and now < at + _ASK_AGAIN_AFTER
        }
        roomiest = sorted((-_room(worker, _FULL), worker.address) for worker in takers)
        orders: dict[tuple[bool, str], list[Any]] = {}
        for task in sorted((each for each in tasks if each.key not in asked), key=lambda each: -each.get_nbytes()):
            lack, address = roomiest[0]
            heapq.heapreplace(roomiest, (lack + task.get_nbytes(), address))
            orders.setdefault((task.run_spec is not None, address), []).append(task.key)
            asked[task.key] = address, now
        # Scattered data goes first, as it cannot be computed again.
        for (_, address), keys in sorted(orders.items()):
            self._scheduler.request_acquire_replicas(address, keys, stimulus_id="autoscaler-copies")

    def forget(self, node: str) -> None:
        self._asked.pop(node, None)


def _room(worker: Any, share: float) -> float:
    return float(share * (worker.memory_limit or 2**60) - worker.nbytes)
