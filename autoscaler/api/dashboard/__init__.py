"""The dashboard: one page with its style and scripts inside, so that no other route has to be reached by a link."""

import base64
import hashlib
from importlib.resources import files
from string import Template

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

_SCRIPTS = (
    "elements",
    "patch",
    "lists",
    "ask",
    "summary",
    "demand",
    "fleet",
    "history",
    "chart",
    "explanation",
    "main",
)


def dashboard_router(viewer_token: str) -> APIRouter:
    style, script = _read("style.css"), "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    page = Template(_read("page.html")).substitute(style=style, script=script, token=viewer_token)
    policy = (
        "default-src 'none'",
        f"script-src {_hash(script)}",
        f"style-src {_hash(style)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    )
    headers = {
        "Content-Security-Policy": "; ".join(policy),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    router = APIRouter()

    @router.get("/", include_in_schema=False)
    async def dashboard() -> HTMLResponse:
        return HTMLResponse(page, headers=headers)

    return router


def refusal_page() -> str:
    """For a browser that has followed a link with no valid token."""
    return _read("refused.html")


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
