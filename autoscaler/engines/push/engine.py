"""The `Engine` interface for a scheduler that reports over HTTP."""

import hashlib
import hmac
import re
import shlex
from collections.abc import Mapping

from fastapi import APIRouter

from autoscaler.control.ports.engine import Drain, Engine, EngineContext, Observation
from autoscaler.engines.push import Settings
from autoscaler.engines.push.board import Board
from autoscaler.engines.push.routes import PREFIX, push_router
from autoscaler.model.catalogue import InstanceType

_WORKER_PATH = re.compile(rf"{PREFIX}/workers/([^/]+)(/drain|/token)?")
# The node's id is not known before its launch, so it trades the cluster's join token for one of its own. It keeps
# trying, since it may be up before the loop has heard the provider's answer; the join timeout bounds that.
_ENROL = f"""
import json, os, ssl, sys, time, urllib.parse, urllib.request
env = os.environ
node = urllib.parse.quote(env["AUTOSCALER_NODE_ID"], safe="")
url = env["AUTOSCALER_ADDRESS"] + "{PREFIX}/workers/" + node + "/token"
tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=env.get("AUTOSCALER_CA_FILE")))
opener = urllib.request.build_opener(urllib.request.ProxyHandler(dict()), tls)
request = urllib.request.Request(url, b"", dict(Authorization="Bearer " + env["AUTOSCALER_JOIN_TOKEN"]))
while True:
    try:
        print(json.load(opener.open(request, timeout=10))["token"])
        break
    except OSError as error:
        print("no worker token yet:", error, file=sys.stderr)
        time.sleep(1)
"""


class PushEngine(Engine):
    def __init__(self, settings: Settings, context: EngineContext) -> None:
        self._settings, self._context = settings, context
        self._board = Board(context.clock, settings.ttl)

    def observe(self) -> Observation:
        return self._board.observe()

    def drain(self, node_id: str) -> Drain:
        return self._board.drain(node_id, evict=False)

    def evict(self, node_id: str) -> Drain:
        return self._board.drain(node_id, evict=True)

    def cordon(self, node_id: str) -> None:
        self._board.set_cordon(node_id, True)

    def uncordon(self, node_id: str) -> None:
        self._board.set_cordon(node_id, False)

    def forget(self, node_id: str) -> None:
        self._board.leave(node_id)

    def secrets(self) -> Mapping[str, str]:
        return {"AUTOSCALER_JOIN_TOKEN": self._derived("join")} if self._settings.command else {}

    def join_script(self, kind: InstanceType) -> str:
        if self._settings.command is None:
            return ""
        lines = [
            f"export AUTOSCALER_ADDRESS={shlex.quote(self._context.api_url.rstrip('/'))}",
            f'AUTOSCALER_TOKEN=$("$AUTOSCALER_PYTHON" -c {shlex.quote(_ENROL)})',
            "export AUTOSCALER_TOKEN",
            "unset AUTOSCALER_JOIN_TOKEN",
            f"bash -c {shlex.quote(self._settings.command)}",
        ]
        return "\n".join(lines)

    def router(self) -> APIRouter:
        return push_router(self._board, self._worker_token)

    def admits(self, method: str, path: str, token: str) -> bool:
        route = _WORKER_PATH.fullmatch(path)
        if route is None:
            return False
        if route[2] == "/token":
            return hmac.compare_digest(token.encode(), self._derived("join").encode()) and self._context.is_booting(
                route[1]
            )
        if hmac.compare_digest(token.encode(), self._worker_token(route[1]).encode()):
            return True
        self._board.turn_away(route[1])
        return False

    def _worker_token(self, worker_id: str) -> str:
        return self._derived(f"worker {worker_id}")

    def _derived(self, purpose: str) -> str:
        """Derived, not stored, so that it outlasts a restart and is revoked with the loop's own token."""
        return hmac.new(self._context.api_token.encode(), purpose.encode(errors="replace"), hashlib.sha256).hexdigest()
