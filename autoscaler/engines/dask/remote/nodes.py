"""Which workers make up a node."""

from typing import Any


class Nodes:
    def __init__(self, scheduler: Any, agent_name: str) -> None:
        self._scheduler, self._agent_name = scheduler, agent_name
        self.known: set[str] = set()

    def announced(self, worker: Any) -> dict[str, Any]:
        """What a worker that was started by this cluster's join script has said of its node."""
        said = worker.extra.get("autoscaler") or {}
        return said if f"autoscaler-{said.get('cluster')}" == self._agent_name else {}

    def id_of(self, worker: Any) -> str:
        """Workers that the user's own commands start are named ID, or ID and a dash and anything."""
        if said := self.announced(worker):
            return str(said["node"])
        stem = name = str(worker.name)
        while stem and stem not in self.known:
            stem = stem.rpartition("-")[0]
        return stem or name

    def grouped(self) -> dict[str, list[Any]]:
        workers = list(self._scheduler.workers.values())
        self.known.update(said["node"] for said in map(self.announced, workers) if said)
        groups: dict[str, list[Any]] = {}
        for worker in workers:
            groups.setdefault(self.id_of(worker), []).append(worker)
        return groups

    def workers_of(self, node: str) -> list[Any]:
        self.known.add(node)
        return [worker for worker in self._scheduler.workers.values() if self.id_of(worker) == node]
