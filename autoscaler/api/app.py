"""Puts the routes together."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp

from autoscaler.api.access import Viewer
from autoscaler.api.dashboard import dashboard_router
from autoscaler.api.guard import Admits, Guard
from autoscaler.api.operating import AsciiJson, OperatingRoutes
from autoscaler.api.requests import RequestRoutes
from autoscaler.config.document import format_path
from autoscaler.config.fields import first_problem
from autoscaler.control.ledger import LedgerError
from autoscaler.control.loop import Loop
from autoscaler.model.errors import BadInput


@runtime_checkable
class ServesRoutes(Protocol):
    """An engine that is reported to over HTTP."""

    def router(self) -> APIRouter: ...

    def admits(self, method: str, path: str, token: str) -> bool: ...


def create_app(loop: Loop, token: str) -> ASGIApp:
    # FastAPI's own documentation pages load scripts from other hosts.
    app = FastAPI(title="autoscaler", version="1", docs_url=None, redoc_url=None)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(BadInput, _refuse)
    app.add_exception_handler(LedgerError, lambda _, error: JSONResponse({"detail": str(error)}, 503))
    viewer = Viewer(token)
    operating = OperatingRoutes(loop, lambda caller: guard.has_token({**caller.scope, "path": "/v1/logs"}))
    for router in (RequestRoutes(loop).router, operating.router, dashboard_router(viewer.token)):
        app.include_router(router)
    lesser_tokens: list[Admits] = [viewer.admits, Viewer(token, reads_logs=True).admits]
    if isinstance(engine := loop.engine, ServesRoutes):
        app.include_router(engine.router())
        lesser_tokens.append(engine.admits)
    guard: Guard = Guard(app, token, lesser_tokens)

    @app.get("/healthz", tags=["watching"], openapi_extra={"security": []})
    async def health(request: Request) -> JSONResponse:
        """Answers 200, or 503 while there is a problem. Needs no token; with one, the answer lists the `problems`."""
        problems = loop.health_problems()
        details = {"problems": problems} if guard.has_token(request.scope) else {}
        return AsciiJson({"status": "failing" if problems else "ok", **details}, 503 if problems else 200)

    _declare_bearer_scheme(app)
    return guard


def _declare_bearer_scheme(app: FastAPI) -> None:
    """The guard stands outside FastAPI, which therefore knows of no token."""
    generate = app.openapi

    def with_scheme() -> dict[str, Any]:
        document = generate()
        schemes = {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}}
        return {**document, "components": {**document["components"], **schemes}, "security": [{"bearer": []}]}

    app.openapi = with_scheme  # type: ignore[method-assign]


def _refuse(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        details: Sequence[Any] = error.errors()
        part, *path = details[0]["loc"]
        problem = first_problem({**details[0], "loc": path})
        error = problem if problem.at else problem.under(part)
    assert isinstance(error, BadInput)
    message = ": ".join(filter(None, (format_path(error.at), str(error))))
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, 422)
