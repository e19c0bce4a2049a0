"""Runs gcs.py, calls it, and replaces it after any failure."""

import itertools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from autoscaler.engines.ray.settings import Address
from autoscaler.model.errors import AutoscalerError

_PATIENCE, _LAST_WAIT = 60.0, 2.0


class TokenRefused(AutoscalerError):
    pass


def wants_token(address: Address) -> bool:
    """Whether the head does. Nothing that it reports says so."""
    with closing(Link(address, lambda: None)) as link:
        try:
            link.call("raylets", instance_id="")
        except TokenRefused:
            return True
    return False


class Link:
    """Safe to call from several threads."""

    def __init__(self, address: Address, read_token: Callable[[], str | None]) -> None:
        self._address, self._read_token = address, read_token
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._closed = self.has_token = False
        self.token_hint = "its auth token is needed in RAY_AUTH_TOKEN, ~/.ray/auth_token or engine.token_file"

    def call(self, name: str, **arguments: Any) -> Any:
        with self._lock:
            if self._closed:
                raise AutoscalerError("the link to Ray is closed")
            if self._process is None or self._process.ended_by:
                token = self._read_token()
                self._process, self.has_token = _Process(self._address, token), bool(token)
            process = self._process
            answer = process.ask(name, arguments)
        try:
            value, problem = answer.result(_PATIENCE)
        except TimeoutError:
            value, problem = None, f"no answer for {_PATIENCE:g}s"
        if problem is None:
            return value
        process.stop(problem)
        raise self._explained(problem) if name != "version" else AutoscalerError(f"Ray cannot be loaded: {problem}")

    def last_call(self, name: str, **arguments: Any) -> None:
        """Worth a short wait, and no new connection."""
        with self._lock, suppress(TimeoutError):
            if self._process:
                self._process.ask(name, arguments).result(_LAST_WAIT)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._process:
                self._process.stop()

    def _explained(self, problem: str) -> AutoscalerError:
        if "auth" in problem.lower():
            return TokenRefused(f"the Ray head at {self._address} refused the call: {self.token_hint}")
        return AutoscalerError(f"the Ray head at {self._address} cannot be reached: {problem.splitlines()[0][:200]}")


class _Process:
    def __init__(self, address: Address, token: str | None) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH_")}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if token else {"RAY_AUTH_MODE": "disabled"}
        # The loop tries again by itself.
        environment |= {"RAY_py_gcs_connect_timeout_s": "5", "RAY_gcs_rpc_server_connect_timeout_s": "5"}
        self._child = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("gcs.py"), str(address)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            text=True,
            start_new_session=True,  # Ctrl-C is the loop's to handle
        )
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[tuple[Any, str | None]]] = {}
        self._lock = threading.Lock()
        self.ended_by: str | None = None
        threading.Thread(target=self._read_answers, name="ray-link", daemon=True).start()

    def ask(self, name: str, arguments: dict[str, Any]) -> Future[tuple[Any, str | None]]:
        number, answer = next(self._numbers), Future[tuple[Any, str | None]]()
        with self._lock:
            if self.ended_by:
                answer.set_result((None, self.ended_by))
                return answer
            self._waiting[number] = answer
        with suppress(OSError, ValueError):  # the reader fails every waiting call once the process has ended
            print(json.dumps([number, name, arguments]), file=self._child.stdin, flush=True)
        return answer

    def stop(self, cause: str = "Ray's client ended") -> None:
        self.ended_by = self.ended_by or cause
        self._child.kill()

    def _read_answers(self) -> None:
        with suppress(OSError), self._child:
            try:
                with suppress(ValueError):  # a line that was cut off
                    for line in self._child.stdout or ():
                        number, value, problem = json.loads(line)
                        self._waiting.pop(number).set_result((value, problem))
            finally:
                with self._lock:
                    self.stop()
                    for answer in self._waiting.values():
                        answer.set_result((None, self.ended_by))
