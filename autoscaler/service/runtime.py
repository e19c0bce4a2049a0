"""Starts and stops a running autoscaler: the loop and its API."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, nullcontext, suppress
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
from autoscaler.service.identity import claim_for_cluster
from autoscaler.service.location import Location
from autoscaler.service.plugins import create_engine, create_provider, find_plugin, read_config, required_provider
from autoscaler.service.state_folder import StateFolder
from autoscaler.sim.recorder import Recorder

_LAST_CALLS_PATIENCE = 30.0


def config_reader(source: Path | Mapping[str, Any], now: Callable[[], float] = time.monotonic) -> Callable[[], Config]:
    """A file is watched for edits. A dict is read once."""
    if isinstance(source, Path):
        return _watcher(source, now).current
    config = read_config(source)
    return lambda: config


def resumed_reader(path: Path, state_dir: Path | None) -> Callable[[], Config]:
    """The same for a loop that may have run before, and may be starting while the file is being saved."""
    watcher = _watcher(path, time.monotonic)
    folder = StateFolder(watcher.current().settings.cluster_name, state_dir)
    # `down` finds a loop by its lock, and must find this one while it waits.
    with folder.locked() if (copy := folder.path / "last-config").exists() else nullcontext():
        watcher.resume(copy)
    return watcher.current


def _watcher(path: Path, now: Callable[[], float]) -> ConfigWatcher:
    return ConfigWatcher(path, lambda text: parse_config(text, path, find_plugin), now)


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
        while not (self._stopping.is_set() or loop.state.is_revoked):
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
        if self._record and self._dry_run and ledger.fact("owner"):
            log.warning("a dry run does not see the real loop's requests change; to record those, give it --record")
        claim_for_cluster(ledger, config, self.folder)
        token, server = own_folder.token(), self._listen(ledger)
        stack.callback(server.close)
        node_url = config.settings.api.public_url or server.url_from_elsewhere
        engine = create_engine(
            EngineContext(
                *(config, self.folder.path, clock, node_url, token, self._is_booting, self._dry_run),
                provider_has_queue=lambda: any(each.has_queue for each in providers.values()),
            )
        )
        if engine:
            stack.callback(engine.close)
        secrets = engine.secrets if engine and not self._dry_run else dict
        software = engine.head_software if engine else lambda: None
        providers: dict[str, Provider] = {}
        locations = {}
        for name, part in config.parts().items():
            location = Location(part, self.folder)
            providers[name] = create_provider(
                ProviderContext(location.config, self.folder.path, clock, secrets, software)
            )
            stack.callback(providers[name].close)
            locations[name] = dict(providers[name].location())
            (location.check if self._dry_run else location.keep)(locations[name])
        try:
            self.loop = Loop(
                self._read, providers, engine, ledger, clock, self._calls, adopt=self._adopt, dry_run=self._dry_run
            )
        except BadInput as error:
            raise BadInput(config.document.located(str(error), error.at) if error.at else str(error)) from None
        if refusal := self.loop.why_not_to_start():
            raise AutoscalerError(refusal)
        if not self._dry_run:
            self._prepare_launches(engine)
        server.start(create_app(self.loop, token))
        stack.callback(self._wind_down)
        self.connection = Connection(server.url, token, self._certificate())
        entry = RunningLoop(
            config.settings.cluster_name,
            server.url,
            str(own_folder.path),
            self._certificate(),
            self._dry_run,
            os.path.realpath(config.document.source),
            locations,
        )
        try:
            stack.enter_context(announced(entry))
        except OSError as error:
            log.warning("clients will need AUTOSCALER_ADDRESS and AUTOSCALER_TOKEN to find this loop: %s", error)

    def _prepare_launches(self, engine: Engine | None) -> None:
        self.loop.before_launching(self._progress)
        # The first tick may buy minimums before the engine has answered, and those nodes need the head's versions too.
        if (
            engine
            and engine.head_software()
            and not all(each.stops_nodes_on_exit for each in self.loop.providers.values())
        ):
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
        # `down` may have stopped looking before a launch that is under way lands.
        ends_all = self._terminate_on_exit or (state.is_revoked and bool(state.fleet.orders))
        loop.finish(_LAST_CALLS_PATIENCE)
        try:
            is_ours = not any(each.lease.is_anothers for each in state.providers.values())
            ending = [
                name for name, each in loop.providers.items() if is_ours and (ends_all or each.stops_nodes_on_exit)
            ]
            if self.folder.is_being_ended():
                log.info("stopping for `autoscaler down`")
            elif left := [
                node for node in state.fleet.nodes.values() if node.provider not in ending and not state.is_revoked
            ]:
                message = "leaving %s running at %s; the next `run` manages them, or `autoscaler down` ends them"
                log.warning(message, plural(len(left), "node"), format_price(sum(node.offering.price for node in left)))
            # Each is tried, whichever fails.
            with ExitStack() as stack:
                for name in ending:
                    stack.callback(self._terminate_all, name)
        finally:
            loop.release_leases(_LAST_CALLS_PATIENCE)

    def _terminate_all(self, name: str) -> None:
        loop = self.loop
        if ended := terminate_all(loop.providers[name], loop.ledger, loop.clock.now, loop.state.owners, name=name):
            log.info("terminated %s, as the loop is stopping", plural(len(ended), "node"))
