"""Serves the API from a thread of its own."""

import asyncio
import socket
import threading
import time
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from autoscaler.api.access import exposure_warning
from autoscaler.api.connections import Connections
from autoscaler.control.journal import log
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.forking import keep_from_forks

_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ApiServer:
    """The port is taken at once, so that its number is known, and a clash found, before anything is launched."""

    def __init__(self, host: str, port: int, certificate: Path | None = None, key: Path | None = None) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=4096)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise AutoscalerError(f"cannot listen on {host}:{port}: {cause}; choose another --port") from None
        keep_from_forks(self._socket)
        # Connections inherit this. Without it, each answer on a kept connection waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._host, self._certificate, self._key = host, certificate, key
        self._running: tuple[uvicorn.Server, threading.Thread] | None = None
        self.port: int = self._socket.getsockname()[1]
        self.url = self._url(_EVERY_INTERFACE.get(host, host))
        self.url_from_elsewhere = self._url(socket.gethostname()) if host in _EVERY_INTERFACE else self.url

    def _url(self, host: str) -> str:
        return f"{'https' if self._certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"

    def start(self, app: ASGIApp) -> None:
        connections = Connections(self._socket)
        config = uvicorn.Config(
            connections.taking_turns(app),
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
            ssl_certfile=self._certificate,
            ssl_keyfile=self._key,
        )
        try:
            config.load()
        except OSError as error:
            raise BadInput(f"api.tls_cert {self._certificate} and its key cannot be used: {error}") from None
        if warning := exposure_warning(self._host, has_tls=self._certificate is not None):
            log.warning("%s", warning)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=asyncio.run, args=(_serve(server, connections),), name="api", daemon=True)
        thread.start()
        self._running = server, thread
        while not server.started:
            if not thread.is_alive():
                raise AutoscalerError("the API server did not start")
            time.sleep(0.01)

    def close(self) -> None:
        if self._running:
            server, thread = self._running
            server.should_exit = True
            thread.join(5)
        self._socket.close()


async def _serve(server: uvicorn.Server, connections: Connections) -> None:
    loop, config = asyncio.get_running_loop(), server.config

    def protocol() -> asyncio.Protocol:
        return config.http_protocol_class(  # type: ignore[call-arg]
            config=config, server_state=server.server_state, app_state={}
        )

    accepting = loop.create_task(
        connections.accept(lambda connection: loop.connect_accepted_socket(protocol, connection, ssl=config.ssl))
    )
    try:
        await server.serve(sockets=[])
    finally:
        accepting.cancel()
