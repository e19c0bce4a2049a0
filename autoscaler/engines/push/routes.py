"""The push engine's part of the API."""

from collections.abc import Callable
from typing import Any, Self

from fastapi import APIRouter, HTTPException
from pydantic import model_validator

from autoscaler.config.demand_file import GangEntries
from autoscaler.config.fields import (
    Amounts,
    BundleEntries,
    DemandEntries,
    Duration,
    Labels,
    Name,
    PositiveDuration,
    Section,
)
from autoscaler.control.ports.engine import Member
from autoscaler.engines.push.board import Board, Orders
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, counted
from autoscaler.model.errors import BadInput
from autoscaler.model.values import parse_name

PREFIX = "/v1/push"


class DemandReport(Section):
    demand: DemandEntries = []
    gangs: GangEntries = []
    source: Name = "default"
    """A report replaces the last one of the same source. Sources add up."""
    ttl: PositiveDuration | None = None


class WorkerReport(Section):
    resources: Amounts
    """All that the worker has."""
    running: BundleEntries = []
    """What it is using."""
    free: Amounts | None = None
    """What is left, for a worker that does not list what runs."""
    busy: bool | None = None
    """Whether anything would be lost with it. Left out: whether anything is in use."""
    movable: bool = False
    """All that runs here may be restarted elsewhere."""
    labels: Labels = {}
    oldest_s: Duration | None = None
    """For how long its oldest task has run."""

    @model_validator(mode="after")
    def _free_within_total(self) -> Self:
        if self.free is not None and not self.free.fits_in(self.resources):
            raise BadInput(f"{self.free} is more than the worker has, {self.resources}", "free")
        return self

    def member(self, worker_id: str) -> Member:
        running = counted((entry.shape, entry.count) for entry in self.running)
        used = Resources.total(shape.resources.times(count) for shape, count in running)
        free = self.resources.minus(used) if self.free is None else self.free
        busy = (bool(running) or free != self.resources) if self.busy is None else self.busy
        return Member(
            worker_id,
            self.resources,
            free,
            busy,
            self.labels,
            running=running,
            movable=self.movable,
            oldest_s=self.oldest_s,
        )


class DrainAnswer(Section):
    accepted: bool
    """True: the worker holds nothing and will take nothing."""


def push_router(board: Board, token_of: Callable[[str], str]) -> APIRouter:
    router = APIRouter(prefix=PREFIX, tags=["push engine"])

    @router.put("/demand")
    def push_demand(report: DemandReport) -> dict[str, Any]:
        """All that is pending. Send it, even if empty, more often than the ttl."""
        demand = tuple(Demand(entry.shape, entry.count, entry.priority) for entry in report.demand if entry.count)
        gangs = tuple(each.gang(each.name or f"{report.source}-{index}") for index, each in enumerate(report.gangs))
        board.push(report.source, demand, gangs, report.ttl)
        return {"ttl": report.ttl or board.ttl}

    @router.get("/workers")
    def list_orders() -> dict[str, Orders]:
        return board.orders()

    @router.put("/workers/{worker_id}")
    def report_worker(worker_id: str, report: WorkerReport) -> Orders:
        """Announces a worker, and keeps it counted. Send it more often than the ttl."""
        return board.report(report.member(parse_name(worker_id)))

    @router.delete("/workers/{worker_id}")
    def remove_worker(worker_id: str) -> dict[str, Any]:
        board.leave(worker_id)
        return {}

    @router.post("/workers/{worker_id}/drain")
    def answer_drain(worker_id: str, answer: DrainAnswer) -> dict[str, Any]:
        """409 means that the drain was called off, and the worker serves on."""
        if not board.answer(worker_id, answer.accepted):
            raise HTTPException(409, "no drain is being asked of this worker")
        return {}

    @router.post("/workers/{worker_id}/token")
    def issue_token(worker_id: str) -> dict[str, str]:
        """A token that can report on this worker, and do nothing else."""
        return {"token": token_of(parse_name(worker_id))}

    return router
