"""Puts the routes together."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp

from autoscaler.api.guard import Admits, Guard
from autoscaler.api.requests import RequestRoutes
from autoscaler.api.status import describe_status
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
    app.include_router(RequestRoutes(loop).router)

    @app.get("/v1/status")
    def status() -> JSONResponse:
        return JSONResponse(describe_status(loop))

    @app.get("/healthz")
    async def health() -> JSONResponse:
        """503 while ticks have stalled or the loop cannot see. It needs no token, so it gives no details."""
        is_healthy = not loop.health_problems()
        return JSONResponse({"status": "ok" if is_healthy else "failing"}, 200 if is_healthy else 503)

    lesser_tokens: list[Admits] = []
    if isinstance(engine := loop.context.engine, ServesRoutes):
        app.include_router(engine.router())
        lesser_tokens.append(engine.admits)
    return Guard(app, token, lesser_tokens)


def _refuse(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        details: Sequence[Any] = error.errors()
        error = first_problem({**details[0], "loc": details[0]["loc"][1:] or details[0]["loc"]})
    assert isinstance(error, BadInput)
    message = ": ".join(filter(None, (format_path(error.at), str(error))))
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, 422)
