"""Calls the scheduler. Nothing need be installed there, since the `remote` package is sent as source text."""

import asyncio
import contextlib
import hashlib
import json
import pickle
from importlib.resources import files
from typing import Any

from distributed.comm import connect
from distributed.core import clean_exception, send_recv

from autoscaler.model.errors import AutoscalerError, describe_error

CONNECT_TIMEOUT = 5.0
CALL_TIMEOUT = 25.0
# Each imports only earlier ones.
_MODULES = (
    *("tasks", "patches", "features", "nodes", "mover", "placement", "protection", "copies", "draining", "scatters"),
    *("nanny", "deaths", "retries", "summary", "agent"),
)
_BOOTSTRAP = """
import __future__, sys, types
def autoscaler(dask_scheduler, sources, entry, arguments):
    names = ["_autoscaler", *("_autoscaler." + name for name in sources)]
    try:
        for name, source in zip(names, ["", *sources.values()]):
            module = sys.modules[name] = types.ModuleType(name)
            module.__package__, module.__source__ = "_autoscaler", source
            # Annotations are not evaluated, as the scheduler's Python may be older than ours.
            exec(compile(source, name, "exec", __future__.annotations.compiler_flag), vars(module))
        return getattr(module, entry)(dask_scheduler, *arguments)
    finally:
        for name in names:
            sys.modules.pop(name, None)
"""


class _Bootstrap:
    """Unpickles as the function above. A function pickled by value would need the same Python at both ends."""

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, ("exec(source, scope) or scope['autoscaler']", {"source": _BOOTSTRAP, "scope": {}})


class Link:
    """Each call has a connection of its own, so calls from several threads and a restarted scheduler need no care."""

    def __init__(self, address: str, security: Any, cluster_name: str) -> None:
        self.address, self._name = address, f"autoscaler-{cluster_name}"
        self._connection_args = security.get_connection_args("client")
        package = files("autoscaler.engines.dask.remote")
        self._sources = {name: package.joinpath(f"{name}.py").read_text(encoding="utf-8") for name in _MODULES}
        self._version = hashlib.sha256(json.dumps(self._sources).encode()).hexdigest()

    def ask(self, verb: str, **arguments: Any) -> Any:
        """Installs the agent first, if this scheduler lacks it."""
        return self._exchange(verb, arguments, CALL_TIMEOUT)

    def read(self, **arguments: Any) -> Any:
        """A summary that changes nothing and leaves nothing behind."""
        return self._exchange("read", arguments, CALL_TIMEOUT)

    def withdraw(self) -> None:
        with contextlib.suppress(AutoscalerError):
            self._exchange("withdraw", {}, CONNECT_TIMEOUT)

    def _exchange(self, verb: str, arguments: dict[str, Any], timeout: float) -> Any:
        try:
            return json.loads(asyncio.run(asyncio.wait_for(self._converse(verb, json.dumps(arguments)), timeout)))
        except TimeoutError:
            raise AutoscalerError(f"the Dask scheduler at {self.address} did not answer in {timeout:g}s") from None
        except OSError as error:
            cause = "the TLS handshake failed" if "SSL" in repr(error.__cause__ or error) else "it cannot be reached"
            raise AutoscalerError(f"the Dask scheduler at {self.address}: {cause}") from error
        except Exception as error:
            raise AutoscalerError(f"the Dask scheduler at {self.address}: {describe_error(error)}") from error

    async def _converse(self, verb: str, arguments: str) -> Any:
        comm = await connect(self.address, CONNECT_TIMEOUT, **self._connection_args)
        try:
            if verb == "read":
                return await self._run(comm, "read", self._name, arguments)
            if await send_recv(comm, op="get_metadata", keys=[self._name], default="") != self._version:
                await self._run(comm, "install", self._name, self._version)
            return await send_recv(comm, op=self._name, verb=verb, arguments=arguments)
        finally:
            comm.abort()

    async def _run(self, comm: Any, entry: str, *arguments: str) -> Any:
        keywords = {"sources": self._sources, "entry": entry, "arguments": arguments}
        function, packed = (pickle.dumps(part, protocol=4) for part in (_Bootstrap(), keywords))
        answer = await send_recv(comm, op="run_function", function=function, kwargs=packed)
        if answer["status"] != "OK":
            raise clean_exception(**answer)[1]
        return answer["result"]
