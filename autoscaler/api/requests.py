"""Routes for requests and capacity: all that the Python client calls."""

from typing import Any

from fastapi import APIRouter, HTTPException

from autoscaler.api.capacity import describe_capacity
from autoscaler.api.never_met import never_met
from autoscaler.api.waiting import DRY_RUN, held_up, stuck_requests
from autoscaler.config.fields import PositiveDuration, Section
from autoscaler.config.request_entry import RequestEntry
from autoscaler.control.decide.progress import assess
from autoscaler.control.decision import Progress, RequestState
from autoscaler.control.loop import Loop
from autoscaler.control.records import StoredRequest, plain_bundles
from autoscaler.control.state.requests import RequestExists
from autoscaler.control.view import View
from autoscaler.model.demand import Request, describe_bundles
from autoscaler.model.errors import BadInput
from autoscaler.model.values import parse_name

_NOT_SEEN = "the loop will see it on its next tick"


class RequestBody(RequestEntry):
    ttl: PositiveDuration | None = None
    """The request expires unless it is renewed within this time."""
    resize: bool = False
    """Keep the nodes of the request that this one replaces until this one is met."""
    if_absent: bool = False
    """Answer 409 rather than replace a request of this name."""


class RenewalBody(Section):
    revision: str | None = None
    """Renew the request only if it still has this revision."""


def describe_request(loop: Loop, stored: StoredRequest, view: View | None = None) -> dict[str, Any]:
    progress, expires_at = _progress(loop, stored, view or loop.view), loop.requests.expires_at(stored)
    return {
        "name": stored.request.name,
        "revision": stored.revision,
        "bundles": plain_bundles(stored.request.bundles),
        "priority": stored.request.priority,
        "movable": stored.request.movable,
        "ttl": stored.ttl,
        "expires_in_s": None if expires_at is None else round(max(0.0, expires_at - loop.clock.now()), 3),
        "state": progress.state,
        "reason": progress.reason,
    }


def describe_requests(loop: Loop, view: View) -> list[tuple[Request, dict[str, Any]]]:
    """Those made through the API, and then those that the engine reports as its own."""
    requests = loop.requests.all()
    found = [
        (stored.request, {**describe_request(loop, stored, view), "source": "api"}) for stored in requests.values()
    ]
    # The view's progress covers exactly the API's requests as they were at that tick.
    others = [
        StoredRequest(each, "", view.at) for each in view.snapshot.requests if each.name not in view.decision.progress
    ]
    progress = assess(others, view.cluster, view.snapshot, view.plan, held_up(loop, view)) if others else {}
    for request in (stored.request for stored in others if stored.request.bundles):
        described = {
            "name": request.name,
            "revision": "",
            "bundles": plain_bundles(request.bundles),
            "priority": request.priority,
            "movable": False,
            "ttl": None,
            "expires_in_s": None,
            "state": progress[request.name].state,
            "reason": progress[request.name].reason,
            "source": "engine",
        }
        found.append((request, described))
    stuck = stuck_requests(loop, view)
    for request, described in found:
        # One that was replaced since the tick has not been planned yet.
        remedy = None if described["reason"] == _NOT_SEEN else stuck.get(request.name)
        described.update(asks_for=describe_bundles(request.bundles), stuck=remedy is not None, remedy=remedy or "")
    return found


def _progress(loop: Loop, stored: StoredRequest, view: View) -> Progress:
    progress = view.decision.progress.get(stored.request.name)
    if progress is None or progress.revision != stored.revision:
        return Progress(stored.revision, RequestState.WAITING, _NOT_SEEN)
    if loop.dry_run and progress.state is RequestState.WAITING and view.decision.orders:
        return progress._replace(reason=f"{DRY_RUN}; otherwise: {progress.reason}")
    if progress.state is RequestState.MET and view.cluster.observation is None:
        return progress._replace(reason=f"{progress.reason} when the engine last answered")
    return progress


class RequestRoutes:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.router = APIRouter(prefix="/v1", tags=["requests"])
        self.router.get("/requests")(self.list_requests)
        self.router.post("/requests")(self.make_request)
        self.router.get("/requests/{name:path}")(self.get_request)
        self.router.put("/requests/{name:path}")(self.put_request)
        self.router.patch("/requests/{name:path}")(self.renew_request)
        self.router.delete("/requests/{name:path}")(self.clear_request)
        self.router.get("/capacity")(self.get_capacity)

    def list_requests(self) -> list[dict[str, Any]]:
        """Lists the requests that were made through the API, each with its `state` and the `reason` for it."""
        return [describe_request(self._loop, stored) for stored in self._loop.requests.all().values()]

    def make_request(self, body: RequestBody) -> dict[str, Any]:
        """Makes a request, or replaces the request with the same `name`. A body with no bundles clears the request."""
        requests, request = self._loop.requests, body.request()
        previous = requests.find(request.name)
        exists = HTTPException(409, f"there is a request named {request.name} already")
        if previous and body.if_absent:
            raise exists
        if not request.bundles:
            # With if_absent there was nothing to clear, and a request that has come since is not this caller's.
            return self.clear_request(request.name, "" if body.if_absent else None)
        keeps: tuple[str, ...] = ()
        if previous and body.resize:
            keeps = previous.keeps or _progress(self._loop, previous, self._loop.view).node_ids
        try:
            return describe_request(self._loop, requests.put(request, body.ttl, keeps, body.if_absent))
        except RequestExists:
            raise exists from None

    def put_request(self, name: str, body: RequestBody) -> dict[str, Any]:
        """Does the same as `POST /v1/requests`, with the name in the path."""
        if "name" in body.model_fields_set and body.name != name:
            raise BadInput(f"{body.name} differs from the name in the path", "name")
        return self.make_request(body.model_copy(update={"name": parse_name(name)}))

    def get_request(self, name: str, revision: str | None = None) -> dict[str, Any]:
        """Returns one request, whose `state` is `waiting`, `met` or `impossible`.

        For a request that the config's limits could never allow, this route says `impossible`, while the list and the
        status say `waiting`. It answers 404 if the request has ended, or no longer has the given `revision`.
        """
        stored = self._found(self._loop.requests.find(name, revision), name)
        described = describe_request(self._loop, stored)
        waiting = [stored.request] if described["state"] is RequestState.WAITING else []
        if reason := never_met(self._loop, self._loop.view, waiting).get(name):
            described.update(state=RequestState.IMPOSSIBLE, reason=reason)
        return described

    def renew_request(self, name: str, body: RenewalBody | None = None) -> dict[str, Any]:
        """Renews a request, so that its `ttl` starts again. Answers 404 if the request has ended."""
        stored = self._loop.requests.renew(name, body.revision if body else None)
        return describe_request(self._loop, self._found(stored, name))

    def clear_request(self, name: str, revision: str | None = None) -> dict[str, Any]:
        """Clears a request. With `revision`, the request is cleared only if it has not been replaced since."""
        self._loop.requests.release(name, revision)
        return {"name": name, "revision": "", "state": "cleared", "reason": "it asks for nothing"}

    def get_capacity(self) -> dict[str, Any]:
        """Returns the resources that the cluster has, and how much more its limits allow."""
        return describe_capacity(self._loop.view.snapshot)

    @staticmethod
    def _found(stored: StoredRequest | None, name: str) -> StoredRequest:
        if stored is None:
            raise HTTPException(404, f"request {name} has been cleared or replaced, or has expired")
        return stored
