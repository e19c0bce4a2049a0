"""Stands before every route: checks the token, and only then reads the body, within limits."""

import hmac
import json
from collections.abc import Callable, Sequence
from typing import Any

from starlette.datastructures import Headers, QueryParams
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from autoscaler.api.dashboard import refusal_page
from autoscaler.model import limits
from autoscaler.model.errors import BadInput, shown

# Given the method, the path and a token that is not the loop's own: may it do this?
Admits = Callable[[str, str, str], bool]


class Guard:
    def __init__(self, app: ASGIApp, token: str, lesser_tokens: Sequence[Admits] = ()) -> None:
        self._app, self._token, self._lesser_tokens = app, token, lesser_tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not self._is_admitted(scope):
            await _refusal(scope)(scope, receive, send)
            return
        body = b"" if scope["method"] in ("GET", "HEAD") else await _read_body(scope, receive)
        if body is None:
            detail = f"the body is over the limit of {limits.MAX_BODY_BYTES // 2**20} MiB"
            await JSONResponse({"detail": detail}, 413)(scope, receive, send)
            return
        if body.count(b"[") + body.count(b"{") > limits.MAX_VALUES:
            # Once parsed, each takes some thirty times its bytes. No body within the other limits has half as many.
            detail = f"the body is over the limit of {limits.MAX_VALUES:,} lists and mappings"
            await JSONResponse({"detail": detail}, 422)(scope, receive, send)
            return
        try:
            _check_json(body)
        except BadInput as error:
            await JSONResponse({"detail": str(error)}, 400)(scope, receive, send)
            return

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        # `curl -d` calls its body a form, and every body here is JSON.
        headers = [(name, value) for name, value in scope["headers"] if name != b"content-type"]
        await self._app({**scope, "headers": [*headers, (b"content-type", b"application/json")]}, replay, send)

    def _is_admitted(self, scope: Scope) -> bool:
        return (scope["method"], scope["path"]) == ("GET", "/healthz") or self.has_token(scope)

    def has_token(self, scope: Scope) -> bool:
        method, path = scope["method"], scope["path"]
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if hmac.compare_digest(token.encode(), self._token.encode()):
            return True
        if path == "/" and not token:
            # A link can carry no header. Addresses get logged, so the loop's own token is not taken this way.
            token = QueryParams(scope["query_string"]).get("token", "")
        return any(admits(method, path, token) for admits in self._lesser_tokens)


def _refusal(scope: Scope) -> Response:
    detail, headers = "expected the loop's token, as Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"}
    if scope.get("path") == "/":
        if "text/html" in Headers(scope=scope).get("accept", ""):
            return HTMLResponse(refusal_page(), 401, headers)
        detail += "; in a browser, open the link that `autoscaler dashboard` prints"
    return JSONResponse({"detail": detail}, 401, headers)


async def _read_body(scope: Scope, receive: Receive) -> bytes | None:
    """None if it is too large."""
    declared = Headers(scope=scope).get("content-length", "")
    if declared.isdecimal() and int(declared) > limits.MAX_BODY_BYTES:
        return None
    body = bytearray()
    while len(body) <= limits.MAX_BODY_BYTES:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body"):
            break
    return bytes(body) if len(body) <= limits.MAX_BODY_BYTES else None


def _check_json(body: bytes) -> None:
    try:
        level = [json.loads(body, object_pairs_hook=_values_of_distinct_keys)] if body else []
        for _ in range(limits.MAX_NESTING + 1):
            level = [item for value in level if isinstance(value, list) for item in value]
    except BadInput:
        raise
    except ValueError as error:
        raise BadInput(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        level = [None]
    if level:
        raise BadInput(f"the body is nested deeper than the limit of {limits.MAX_NESTING} levels")


def _values_of_distinct_keys(pairs: list[tuple[str, Any]]) -> list[Any]:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise BadInput(f"the key {shown(key)} is given twice")
        seen.add(key)
    return [value for _, value in pairs]
