"""Routes for a person who watches the loop, or steps in."""

import json
import math
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse

from autoscaler.api.catalogue import describe_type
from autoscaler.api.explain import explain, unknown_name
from autoscaler.api.gone import GoneNodes
from autoscaler.api.metrics import METRICS_MEDIA_TYPE, render_metrics
from autoscaler.api.spending import cost_changes, describe_spending
from autoscaler.api.status import describe_event, describe_status
from autoscaler.control.decision import Gate
from autoscaler.control.ledger import EVENTS_KEPT
from autoscaler.control.loop import Loop
from autoscaler.control.records import Node, Reason
from autoscaler.model.errors import AutoscalerError, did_you_mean, shown
from autoscaler.model.lifecycle import SERVING, State
from autoscaler.model.values import format_price

_LONGEST_NAME = 4000  # a shape with many resources and labels
_LARGEST_ID = 2**63 - 1


class AsciiJson(JSONResponse):
    """An engine's or a provider's text may hold a lone surrogate, which UTF-8 cannot carry."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


class OperatingRoutes:
    def __init__(self, loop: Loop, may_read_logs: Callable[[Request], bool]) -> None:
        self._loop, self._gone, self._may_read_logs = loop, GoneNodes(loop.ledger), may_read_logs
        self.router = router = APIRouter()
        router.get("/v1/status", tags=["watching"])(self.status)
        router.get("/v1/events", tags=["watching"])(self.events)
        router.get("/v1/explain", tags=["watching"])(self.explain)
        router.get("/v1/gone", tags=["watching"])(self.gone)
        router.get("/v1/logs", tags=["watching"])(self.logs)
        router.get("/v1/types", tags=["watching"])(self.types)
        router.get("/v1/cost", tags=["watching"])(self.cost)
        router.get("/v1/spending", tags=["watching"])(self.spending)
        router.get("/metrics", tags=["watching"], response_class=Response)(self.metrics)
        router.post("/v1/pause", tags=["stepping in"])(self.pause)
        router.post("/v1/resume", tags=["stepping in"])(self.resume)
        router.post("/v1/nodes/{node_id:path}/drain", tags=["stepping in"])(self.drain)
        router.delete("/v1/nodes/{node_id:path}/drain", tags=["stepping in"])(self.undo_drain)
        router.post("/v1/nodes/{node_id:path}/protect", tags=["stepping in"])(self.protect)
        router.delete("/v1/nodes/{node_id:path}/protect", tags=["stepping in"])(self.undo_protect)

    def status(self, caller: Request) -> JSONResponse:
        """Returns the headline, problems, nodes, cost, requests and waiting demand, as of the last tick."""
        return AsciiJson(describe_status(self._loop, self._may_read_logs(caller)))

    def events(
        self,
        caller: Request,
        limit: Annotated[int, Query(ge=1, le=EVENTS_KEPT)] = 100,
        after: Annotated[int, Query(ge=0, le=_LARGEST_ID)] = 0,
        subject: str | None = None,
    ) -> JSONResponse:
        """Returns the newest `limit` events with an id above `after`, oldest first.

        `subject` keeps only the events about the node, type or request of that name. A decision has a `reason`.
        """
        events, quotes_logs = self._loop.ledger.events(limit, after, subject), self._may_read_logs(caller)
        return AsciiJson([describe_event(event, quotes_logs) for event in events])

    def explain(self, caller: Request, name: Annotated[str, Query(max_length=_LONGEST_NAME)]) -> JSONResponse:
        """Explains each request, gang, node, type or shape that has this `name`. Answers 404 if there is none."""
        explanations = explain(self._loop, name)
        if not explanations:
            raise HTTPException(404, unknown_name(self._loop, name))
        return AsciiJson([explanation.plain(self._may_read_logs(caller)) for explanation in explanations])

    def gone(
        self,
        search: Annotated[str, Query(max_length=_LONGEST_NAME)] = "",
        limit: Annotated[int, Query(ge=1, le=EVENTS_KEPT)] = 100,
        offset: Annotated[int, Query(ge=0)] = 0,
    ) -> JSONResponse:
        """Returns the `total` of nodes that have gone, and a page of those `nodes`, the newest first.

        Each has an `id`, `gone_at`, the `reason` why it went, and a `summary` of its life. `search` keeps only the
        nodes that have all of its words in their reason or summary.
        """
        found = self._gone.search(search)
        return AsciiJson({"total": len(found), "nodes": found[offset : offset + limit]})

    def logs(self, node: Annotated[str, Query(max_length=_LONGEST_NAME)]) -> JSONResponse:
        """Returns a node's boot and worker `log`, also after the node has gone. For the head, pass `node=head`.

        Answers 404 for an unknown node. A log may hold secrets, so the read-only token cannot call this route.
        """
        view = self._loop.view
        try:
            asked = next(([each.provider] for each in view.nodes if each.id == node), list(self._loop.providers))
            node_id = view.head.id if node == "head" and view.head else node
            logs = (self._loop.providers[name].node_log(node_id) for name in asked)
            text = next((each for each in logs if each is not None), None)
        except AutoscalerError as error:
            raise HTTPException(502, str(error)) from None
        known = [each.id for each in view.nodes]
        if text is None and node not in known:
            raise HTTPException(404, f"there is no log of a node {shown(node)}{did_you_mean(node, known)}")
        return AsciiJson({"node": node, "log": text or ""})

    def types(self) -> JSONResponse:
        """Lists the types as the planner sees them, with the source of each size and price."""
        return AsciiJson([describe_type(offer.type, offer.why_not) for offer in self._loop.view.snapshot.types])

    def cost(self) -> JSONResponse:
        """Lists each change of the hourly cost as `[Unix time, dollars an hour]`.

        The list does not show when no loop was running; `GET /v1/spending` does.
        """
        return AsciiJson(cost_changes(self._loop.view))

    def spending(self, seconds: Annotated[int | None, Query(ge=1, le=_LARGEST_ID)] = None) -> JSONResponse:
        """Returns the cost history from `start` to `now`: all that is kept, or the last `seconds` of it.

        `spent` and `spot_saved` are in dollars. Each of the `spans` has a `start`, an `end`, an `hourly_cost`, an
        `hourly_spot_saving` and `is_estimate`. `unknown` lists, as `[start, end]`, the times when no loop was running.
        """
        return AsciiJson(describe_spending(self._loop.view, self._loop.clock.now(), seconds or math.inf))

    def metrics(self) -> Response:
        """Returns the metrics in Prometheus's text format."""
        return Response(render_metrics(self._loop), media_type=METRICS_MEDIA_TYPE)

    def pause(self) -> dict[str, bool]:
        """Pauses the loop, also across restarts: it launches nothing, and starts no drain of its own.

        Answers 409 in a dry run.
        """
        return self._set_paused(True)

    def resume(self) -> dict[str, bool]:
        """Ends a pause. Answers 409 in a dry run."""
        return self._set_paused(False)

    def drain(self, node_id: str) -> dict[str, Any]:
        """Stops new work from going to the node, and terminates the node once it is idle.

        Answers 404 for an unknown node, and 409 in a dry run or for a node that is still `requested`.
        """
        node = self._node(node_id)
        self._loop.overrides.change_drains(add=frozenset({node.id}))
        when = "once its work is done" if self._loop.engine else "now, because no engine reports whether it is busy"
        final = "" if self._loop.view.cluster.can_uncordon else "; this engine cannot undo that"
        return {"id": node.id, "message": f"{node} is terminated {when}; it is replaced if it is still needed{final}"}

    def undo_drain(self, node_id: str) -> dict[str, Any]:
        """Cancels a drain that was asked for through the API. Answers 404 for an unknown node, 409 if too late."""
        node = self._node(node_id)
        if node.id not in self._loop.overrides.drains:
            raise HTTPException(409, f"nobody has asked for the drain of {node}")
        if node.state not in SERVING:
            raise HTTPException(409, f"it is too late: {node} is {node.state}")
        if node.leaving and node.cordoned is not False and not self._loop.view.cluster.can_uncordon:
            raise HTTPException(409, f"it is too late: {Gate.CORDON_IS_FINAL}, so {node} goes once its work is done")
        self._loop.overrides.change_drains(remove=frozenset({node.id}))
        other = node.leaving if not node.leaves_for(Reason.MANUAL) else None
        return {"id": node.id, "message": f"{node} is still leaving: {other.text}" if other else f"{node} stays"}

    def protect(self, node_id: str) -> dict[str, Any]:
        """Keeps the node up, whatever it costs. `drain`, `down` and the provider can still end the node.

        Answers 404 for an unknown node, and 409 in a dry run or if the node is already on its way out.
        """
        node = self._node(node_id)
        if node.state not in SERVING or node.leaves_for(Reason.INTERRUPTED, Reason.MANUAL):
            raise HTTPException(409, f"it is too late: {node} is {'leaving' if node.state in SERVING else node.state}")
        self._loop.overrides.change_protected(add=frozenset({node.id}))
        price = format_price(node.offering.price)
        return {"id": node.id, "message": f"{node} stays up, at {price}, until `autoscaler protect {node.id} --undo`"}

    def undo_protect(self, node_id: str) -> dict[str, Any]:
        """Ends a node's protection. Answers 409 if the node is not protected."""
        node = self._node(node_id)
        if node.id not in self._loop.overrides.protected:
            raise HTTPException(409, f"{node} is not protected")
        self._loop.overrides.change_protected(remove=frozenset({node.id}))
        return {"id": node.id, "message": f"{node} is no longer protected"}

    def _set_paused(self, paused: bool) -> dict[str, bool]:
        self._refuse_in_dry_run()
        self._loop.overrides.set_paused(paused)
        return {"paused": paused}

    def _node(self, node_id: str) -> Node:
        self._refuse_in_dry_run()
        view = self._loop.view
        nodes = {node.id: node for node in view.nodes}
        if (node := nodes.get(node_id)) and node.state is State.REQUESTED:
            raise HTTPException(409, f"{node} has no instance yet, and will get another id; try again when it boots")
        if node:
            return node
        if any(node.id == node_id and not node.owned for node in view.snapshot.nodes):
            raise HTTPException(409, f"{shown(node_id)} was not launched by this loop, which leaves it alone")
        raise HTTPException(404, f"this cluster has no node {shown(node_id)}{did_you_mean(node_id, nodes)}")

    def _refuse_in_dry_run(self) -> None:
        if self._loop.dry_run:
            raise HTTPException(
                409, "this loop is a dry run, which changes nothing; point AUTOSCALER_ADDRESS at the real loop"
            )
