"""The HTTP routes through which a scheduler and its workers report to the push engine."""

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
    """The bundles that wait for room."""
    gangs: GangEntries = []
    """The gangs that wait for room."""
    source: Name = "default"
    """Who reports. A report replaces the last one of the same source, and different sources add up."""
    ttl: PositiveDuration | None = None
    """How long this report stays valid. Default: `engine.ttl`."""


class WorkerReport(Section):
    resources: Amounts
    """All the resources that the worker has."""
    running: BundleEntries = []
    """The bundles that run on the worker."""
    free: Amounts | None = None
    """The unused resources, for a worker that does not list what is `running`."""
    busy: bool | None = None
    """Whether terminating the worker would lose anything. Default: whether any resource is in use."""
    movable: bool = False
    """Whether everything that runs on the worker may be restarted elsewhere."""
    labels: Labels = {}
    """The worker's labels, besides those of its type."""
    oldest_s: Duration | None = None
    """How long the worker's oldest task has run. The loop uses it to estimate the work that a spot loss wastes."""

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
    """True promises that the worker holds no work and will take none. False refuses the drain."""


def push_router(board: Board, token_of: Callable[[str], str]) -> APIRouter:
    router = APIRouter(prefix=PREFIX, tags=["push engine"])

    @router.put("/demand")
    def push_demand(report: DemandReport) -> dict[str, Any]:
        """Reports all pending work. Send it more often than the `ttl`, even when it is empty."""
        demand = tuple(Demand(entry.shape, entry.count, entry.priority) for entry in report.demand if entry.count)
        gangs = tuple(each.gang(each.name or f"{report.source}-{index}") for index, each in enumerate(report.gangs))
        board.push(report.source, demand, gangs, report.ttl)
        return {"ttl": report.ttl or board.ttl}

    @router.get("/workers")
    def list_orders() -> dict[str, Orders]:
        """Gives every worker's orders (`drain`, `evict` and `cordon`) by its id, for a scheduler that acts for them."""
        return board.orders()

    @router.put("/workers/{worker_id}")
    def report_worker(worker_id: str, report: WorkerReport) -> Orders:
        """Announces a worker, and answers with its orders. Send it more often than the `ttl`."""
        return board.report(report.member(parse_name(worker_id)))

    @router.delete("/workers/{worker_id}")
    def remove_worker(worker_id: str) -> dict[str, Any]:
        """Reports that a worker has left."""
        board.leave(worker_id)
        return {}

    @router.post("/workers/{worker_id}/drain")
    def answer_drain(worker_id: str, answer: DrainAnswer) -> dict[str, Any]:
        """Accepts or refuses a `drain` order. 409 means that the drain was cancelled, and the worker keeps working."""
        if not board.answer(worker_id, answer.accepted):
            raise HTTPException(409, "no drain is being asked of this worker")
        return {}

    @router.post("/workers/{worker_id}/token")
    def issue_token(worker_id: str) -> dict[str, str]:
        """Gives a `token` that can report on this worker, and do nothing else."""
        return {"token": token_of(parse_name(worker_id))}

    return router
