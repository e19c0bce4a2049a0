"""The `Engine` interface for Ray."""

import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from autoscaler.control.ports.engine import Drain, Engine, EngineContext, Observation, Report
from autoscaler.engines.ray import versions
from autoscaler.engines.ray.drains import Drains
from autoscaler.engines.ray.head import ray_software
from autoscaler.engines.ray.joining import join_script
from autoscaler.engines.ray.link import Link, TokenRefused, wants_token
from autoscaler.engines.ray.observation import HEAD, Plain, departed_nodes, live_nodes, observation_of
from autoscaler.engines.ray.requested import RequestFilter
from autoscaler.engines.ray.settings import Address, Settings, auth_mode, find_head, find_token, parse_address
from autoscaler.engines.ray.status import status_of
from autoscaler.engines.ray.totals import totals_of
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.software import Software
from autoscaler.planner.snapshot import Snapshot

# A raylet takes up to a minute to give up on its old head, and then has to start again.
REJOIN_GRACE = 150.0
REPORT_LAG = 1.25  # the head learns of a node's free room about a second late


class RayEngine(Engine):
    can_uncordon = False

    def __init__(self, settings: Settings, context: EngineContext) -> None:
        self._settings, self._context = settings, context
        self._providers = {each.name for each in context.config.providers.values()}
        self._address = find_head(settings, context.config)
        self._token_is_unused = False  # there is one, and the head does not ask for it
        if any(kind.min_workers for kind in context.config.types):
            # Those are launched before the first look.
            with suppress(AutoscalerError):
                self._token_is_unused = bool(find_token(settings, context.config)) and not wants_token(self._address)
        self._link = Link(self._address, lambda: None if self._drops_token else find_token(settings, context.config))
        try:
            self._version: str = self._link.call("version")
            self._require_supported(self._version, "this machine")
        except BaseException:
            self._link.close()
            raise
        if not versions.has_tokens(self._version):
            self._link.token_hint = f"it wants an auth token, which Ray {self._version} on this machine cannot send"
        self._head_host = self._host_for_workers()
        self._software = ray_software()
        self._types = context.config.types
        self._snapshot: Snapshot | None = None  # of the last plan
        self._totals: dict[str, int] = {}  # as the head has them
        self._requests = RequestFilter()
        self._drains = Drains(self._link, context.clock, settings.close_busy_nodes)
        self._session: str | None = None
        self._waiting: set[Shape] = set()
        self._nodes: Mapping[str, list[Plain]] = {}
        self._awaited: dict[str, float] = {}  # the nodes of the last head, each with the end of the wait for it

    def observe(self) -> Observation:
        """New work may be about to take room that is free already and still shows as taken, so it is read twice."""
        observation = self._look()
        new = _waiting_shapes(observation) - self._waiting
        if any(shape.fits(member.total, member.labels) for shape in new for member in observation.members):
            time.sleep(REPORT_LAG)
            observation = self._look()
        self._waiting = _waiting_shapes(observation)
        return self._requests.filtered(observation, self._snapshot, self._totals, self._context.clock.now())

    def _look(self) -> Observation:
        state = self._state()
        self._require_supported(state["version"] or self._version, "the head")
        nodes, now = live_nodes(state), self._context.clock.now()
        if state["session"] != self._session:
            if self._link.has_token:
                self._token_is_unused = not wants_token(self._address)
            self._drains.head_restarted()
            launched = [name for name, raylets in self._nodes.items() if raylets[0]["instance_id"]]
            self._awaited = dict.fromkeys((*self._awaited, *launched), now + REJOIN_GRACE)
        self._awaited = {name: end for name, end in list(self._awaited.items()) if name not in nodes and now < end}
        self._session, self._nodes = state["session"], nodes
        if state["version"] and state["python"]:
            self._software = replace(self._software, version=state["version"], python=state["python"])
        if self._address.is_this_machine:
            heads = (node["ip"] for node in state["nodes"] if HEAD in node["total"])
            self._head_host = next((f"[{ip}]" if ":" in ip else ip for ip in heads), self._head_host)
        self._drains.retry_cordons(nodes)
        seen = observation_of(state, self._types)
        # A requeued job keeps its id, and its last raylet is still listed while it boots.
        departed = frozenset(name for name in departed_nodes(state) if not self._context.is_booting(name))
        warnings = (*self._warnings(state), *self._drains.warnings(), *seen.warnings)
        return replace(seen, warnings=warnings, unheard=bool(self._awaited), departed=departed)

    def _state(self) -> Plain:
        try:
            state: Plain = self._link.call("state")
        except TokenRefused:
            # A newer head also refuses a token that it did not ask for.
            dropped = self._drops_token
            self._token_is_unused = self._link.has_token and not wants_token(self._address)
            if dropped == self._drops_token:
                raise
            state = self._link.call("state")
        return state

    @property
    def _drops_token(self) -> bool:
        return self._token_is_unused and not auth_mode(self._settings)

    def drain(self, node_id: str) -> Drain:
        # The last look may be older than the node's raylet, and Ray accepts any drain of one that it does not know.
        state = self._link.call("raylets", instance_id=node_id)
        if node_id in self._awaited or self._session not in (None, state["session"]):
            return Drain.PENDING
        return Drain.DONE if self._drains.if_idle(node_id, live_nodes(state).get(node_id, ())) else Drain.REFUSED

    def cordon(self, node_id: str) -> None:
        self._drains.cordon(node_id, self._nodes)

    def evacuate(self, node_id: str, deadline: float) -> None:
        self._drains.close(node_id, self._nodes.get(node_id, ()), deadline)

    def join_script(self, kind: InstanceType) -> str:
        written = self._settings.worker_address
        head = Address(self._head_host, self._address.port) if written == "auto" else parse_address(written)
        script = join_script(
            kind, head, self._settings, self._context.config.provider_type(kind), self._software.version
        )
        # A worker with a token turns away a head that sends none.
        return "unset RAY_AUTH_TOKEN\n" * self._drops_token + script

    def describe(self) -> Mapping[str, str]:
        return {"head": str(self._address)}

    def head_software(self) -> Software:
        return self._software

    def secrets(self) -> Mapping[str, str]:
        token = find_token(self._settings, self._context.config)
        return {"RAY_AUTH_TOKEN": token} if token else {}

    def forget(self, node_id: str) -> None:
        self._awaited.pop(node_id, None)
        self._drains.forget(node_id)

    def report(self, report: Report) -> None:
        self._types = tuple(offer.type for offer in report.snapshot.types)
        self._snapshot = report.snapshot
        if not self._context.dry_run:
            self._link.call("report", **status_of(report, self._context.clock.now()))
            self._totals = totals_of(report.snapshot, self._nodes)
            self._link.call("publish", totals=self._totals)

    def close(self) -> None:
        if self._totals:
            # With nothing to keep them true, they would fail jobs that nodes added by hand could run.
            self._link.last_call("publish", totals={})
        self._link.close()

    def _require_supported(self, version: str, whose: str) -> None:
        if not self._settings.allow_untested_version:
            versions.require_supported(version, whose)

    def _host_for_workers(self) -> str:
        """Until the head has said what it calls itself."""
        if self._address.is_this_machine and self._providers != {"local"}:
            with suppress(OSError):
                return socket.gethostbyname(socket.gethostname())
        return self._address.host

    def _warnings(self, state: Plain) -> tuple[str, ...]:
        version = state["version"] or self._version
        warnings = list(versions.shortcomings(version, state))
        if self._token_is_unused:
            remedy = "start it with RAY_AUTH_MODE=token" if versions.has_tokens(version) else f"Ray {version} has none"
            warnings.append(f"the Ray head ignores the auth token, and serves anyone who can reach it; {remedy}")
        if not self._settings.allow_untested_version:
            warnings += versions.untested(version)
        if self._awaited:
            warnings.append("the Ray head has restarted; no node is drained while the old nodes rejoin it")
        if state["has_monitor"]:
            warnings.append("the Ray head runs its own autoscaler, which may undo this one; start it with --no-monitor")
        if version != self._version and self._providers != {"aws"}:  # there nodes are given the head's
            warnings.append(
                f"the head runs Ray {version}, and this machine has {self._version}; workers need the head's"
            )
        is_loopback = self._head_host.startswith("127.") and self._settings.worker_address == "auto"
        if is_loopback and "aws" in self._providers:
            warnings.append(f"workers cannot reach the head at {self._head_host}; set engine.worker_address")
        return tuple(warnings)


def _waiting_shapes(observation: Observation) -> set[Shape]:
    of_gangs = (shape for gang in observation.gangs for shape, _ in gang.bundles)
    return {*of_gangs, *(entry.shape for entry in observation.demand)}
