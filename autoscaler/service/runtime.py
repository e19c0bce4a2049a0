"""A running autoscaler: the loop, its API, and their orderly start and end."""

import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from autoscaler.api.app import create_app
from autoscaler.api.server import ApiServer
from autoscaler.client.connection import Connection
from autoscaler.client.discovery import RunningLoop, announced
from autoscaler.config.cluster import Config
from autoscaler.config.load import parse_config
from autoscaler.config.watch import ConfigWatcher
from autoscaler.control.calls import ThreadedCalls
from autoscaler.control.journal import log
from autoscaler.control.ledger import Ledger
from autoscaler.control.loop import Loop
from autoscaler.control.ports.clock import SystemClock
from autoscaler.control.ports.engine import Engine, EngineContext
from autoscaler.control.ports.provider import Provider, ProviderContext, ShowProgress
from autoscaler.control.teardown import terminate_all
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_price, plural
from autoscaler.service.location import Location
from autoscaler.service.plugins import create_engine, create_provider, find_plugin, read_config, required_provider
from autoscaler.service.state_folder import StateFolder
from autoscaler.sim.recorder import Recorder

_LAST_CALLS_PATIENCE = 30.0


def config_reader(source: Path | Mapping[str, Any], now: Callable[[], float] = time.monotonic) -> Callable[[], Config]:
    """A file is watched for edits. A dict is read once."""
    if isinstance(source, Path):
        return ConfigWatcher(source, lambda text: parse_config(text, source, find_plugin), now).current
    config = read_config(source)
    return lambda: config


class Service:
    """Entering it starts everything but the ticks, which `run` makes."""

    loop: Loop
    connection: Connection

    def __init__(
        self,
        read: Callable[[], Config],
        state_dir: Path | None = None,
        port: int | None = None,
        *,
        adopt: bool = False,
        dry_run: bool = False,
        terminate_on_exit: bool = False,
        record: Path | None = None,
        progress: ShowProgress = lambda *_: None,
    ) -> None:
        self._read, self._config, self._port = read, read(), port
        self._adopt, self._dry_run, self._terminate_on_exit = adopt, dry_run, terminate_on_exit
        self.folder = StateFolder(self._config.settings.cluster_name, state_dir)
        self._stopping, self._calls = threading.Event(), ThreadedCalls()
        self._record, self._progress = record, progress
        self._recorder: Recorder | None = None

    def __enter__(self) -> Self:
        if self._config.obstacles:
            raise BadInput("\n".join(self._config.obstacles))
        required_provider(self._config)
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self) -> None:
        """Ticks until `stop`, or until `down` revokes the lease. A new request is answered between two polls."""
        loop, poll_at = self.loop, time.monotonic()
        while not (self._stopping.is_set() or loop.state.lease.is_revoked):
            started = time.monotonic()
            loop.tick_safely(poll=started >= poll_at)
            if self._recorder:
                self._recorder.record(loop.view)
            interval, now = loop.state.settings.interval, time.monotonic()
            if started >= poll_at:
                # The pause leaves the API's threads some time even when ticks are slow.
                poll_at = max(now + interval / 10, started + interval)
            if not self._stopping.is_set():
                loop.calls.sleep(max(0.0, poll_at - now))

    def stop(self) -> None:
        self._stopping.set()
        self._calls.wake()

    def _start(self, stack: ExitStack) -> None:
        config, clock, own_folder = self._config, SystemClock(), self.folder
        if self._dry_run:
            own_folder = StateFolder("", Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autoscaler-"))))
        stack.enter_context(own_folder.locked())
        if self._record:
            self._recorder = stack.enter_context(closing(Recorder(self._record)))
        ledger = Ledger.copy_of(self.folder.ledger) if self._dry_run else Ledger(self.folder.ledger)
        stack.callback(ledger.close)
        claim_for_cluster(ledger, config, self.folder)
        token, server = own_folder.token(), self._listen(ledger)
        stack.callback(server.close)
        node_url = config.settings.api.public_url or server.url_from_elsewhere
        engine = create_engine(
            EngineContext(
                *(config, self.folder.path, clock, node_url, token, self._is_booting, self._dry_run),
                provider_has_queue=lambda: provider.has_queue,
            )
        )
        if engine:
            stack.callback(engine.close)
        secrets = engine.secrets if engine and not self._dry_run else dict
        software = engine.head_software if engine else lambda: None
        location = Location(config, self.folder)
        provider: Provider = create_provider(
            ProviderContext(location.config, self.folder.path, clock, secrets, software)
        )
        stack.callback(provider.close)
        (location.check if self._dry_run else location.keep)(provider.location())
        try:
            self.loop = Loop(
                self._read, provider, engine, ledger, clock, self._calls, adopt=self._adopt, dry_run=self._dry_run
            )
        except BadInput as error:
            raise BadInput(config.document.located(str(error), error.at) if error.at else str(error)) from None
        if refusal := self.loop.why_not_to_start():
            raise AutoscalerError(refusal)
        if not self._dry_run:
            self._prepare_launches(provider, engine)
        server.start(create_app(self.loop, token))
        stack.callback(self._wind_down)
        self.connection = Connection(server.url, token, self._certificate())
        entry = RunningLoop(
            config.settings.cluster_name, server.url, str(own_folder.path), self._certificate(), self._dry_run
        )
        try:
            stack.enter_context(announced(entry))
        except OSError as error:
            log.warning("clients will need AUTOSCALER_ADDRESS and AUTOSCALER_TOKEN to find this loop: %s", error)

    def _prepare_launches(self, provider: Provider, engine: Engine | None) -> None:
        self.loop.before_launching(self._progress)
        # The first tick may buy minimums before the engine has answered, and those nodes need the head's versions too.
        if engine and engine.head_software() and not provider.stops_nodes_on_exit:
            with suppress(Exception):
                engine.observe()

    def _is_booting(self, node_id: str) -> bool:
        node = self.loop.state.fleet.nodes.get(node_id)
        return node is not None and node.state is State.BOOTING

    def _certificate(self) -> str | None:
        written = self._config.settings.api.tls_cert
        return str(self._config.path(written)) if written else None

    def _listen(self, ledger: Ledger) -> ApiServer:
        config, api = self._config, self._config.settings.api
        files = [config.path(written) if written else None for written in (api.tls_cert, api.tls_key)]
        # A dry run is likely to stand beside the real loop, which has the configured port.
        port = self._port if self._port is not None or self._dry_run else api.port
        last_port = 0 if self._dry_run else ledger.fact("port") or 0
        try:
            server = ApiServer(api.host, last_port if port is None else port, *files)
        except AutoscalerError:
            if port is not None or not last_port:
                raise
            server = ApiServer(api.host, 0, *files)
        if server.port != last_port:
            ledger.write([("facts", "port", server.port)])
        return server

    def _wind_down(self) -> None:
        loop, state = self.loop, self.loop.state
        if self._dry_run:
            return
        loop.finish(_LAST_CALLS_PATIENCE)
        try:
            if (self._terminate_on_exit or loop.provider.stops_nodes_on_exit) and not state.lease.is_anothers:
                if ended := terminate_all(loop.provider, loop.ledger, loop.clock.now, state.ownership.owners):
                    log.info("terminated %s, as the loop is stopping", plural(len(ended), "node"))
            elif state.fleet.nodes and not state.lease.is_revoked:
                message = "leaving %s running at %s; start the loop again, or run `autoscaler down`"
                log.warning(message, plural(len(state.fleet.nodes), "node"), format_price(state.fleet.hourly_cost))
        finally:
            loop.release_lease(_LAST_CALLS_PATIENCE)


def identity_of(config: Config) -> list[str | None]:
    provider = required_provider(config)
    return [config.settings.cluster_name, provider.name, getattr(provider.settings, "region", None)]


def claim_for_cluster(ledger: Ledger, config: Config, folder: StateFolder) -> None:
    """Under another name or provider the ledger's nodes would be missing from the listing, and so be forgotten."""
    identity, stored = identity_of(config), ledger.fact("cluster")
    if stored == identity:
        return
    if stored and ledger.read("nodes", lambda *_: None):
        raise BadInput(
            f"the state folder {folder.path} has running nodes of cluster {' '.join(filter(None, stored))}; "
            "end them with `autoscaler down` and the old config, or choose another --state-dir"
        )
    ledger.write([("facts", "cluster", identity)])
