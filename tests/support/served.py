"""A `World`'s loop behind the real HTTP server, and Chromium to look at it."""

import shutil
from contextlib import closing, contextmanager

import pytest

from autoscaler.api.access import Viewer
from autoscaler.api.app import create_app
from autoscaler.api.server import ApiServer
from autoscaler.client.connection import Connection

TOKEN = "the-loops-own-token"
VIEWER = Viewer(TOKEN)
_DISABLED = ("gpu", "lcd-text", "quic", "background-networking", "component-update", "sync")


@contextmanager
def served(world, port=0, token=TOKEN):
    with closing(ApiServer("127.0.0.1", port)) as server:
        server.start(create_app(world.loop, token))
        yield Connection(server.url, token)


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _DISABLED)]
    with (
        playwright.sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=path, args=flags)) as app,
    ):
        yield app
