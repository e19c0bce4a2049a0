"""`autoscaler trial`: boots one node, waits for it to join, and terminates it, without disturbing a loop."""

import contextlib
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from autoscaler.config.cluster import Config
from autoscaler.control.ports.clock import SystemClock
from autoscaler.control.ports.engine import Drain, Engine, EngineContext
from autoscaler.control.ports.provider import TRIAL_OWNER, Instance, NoStock, Order, Phase, ProviderContext, Rejected
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, BadInput, describe_error, did_you_mean, shown
from autoscaler.model.values import format_duration, format_price
from autoscaler.providers.node_logs import START_WORKER, failure_in
from autoscaler.providers.progress import LogSteps, Report
from autoscaler.service.offline import resolve_types
from autoscaler.service.plugins import create_engine, create_provider
from autoscaler.service.state_folder import StateFolder

_POLL_EVERY = 1.0
_LOG_ARRIVES_WITHIN = 10.0
_ENDS_ITSELF_AFTER = 3600
_GONE_WITHIN = 120.0
_ALIVE, _OVER = (Phase.PENDING, Phase.RUNNING), (Phase.ENDING, Phase.ENDED)


@dataclass(frozen=True)
class Result:
    log: str
    summary: str
    has_passed: bool


def chosen_type(types: Sequence[InstanceType], name: str | None) -> InstanceType:
    """The type of this name, or with no name, the cheapest."""
    bought = {kind.name: kind for kind in types if kind.max_workers != 0}
    if name is not None and name not in bought:
        raise BadInput(f"the config has no launchable type {shown(name)}{did_you_mean(name, bought)}")
    if not bought:
        raise BadInput("every type has max_workers: 0, so there is none to try")
    return bought[name] if name else min(bought.values(), key=lambda kind: kind.offerings[0].price)


class Trial:
    def __init__(self, config: Config, report: Report) -> None:
        self._config, self._report, self._clock = config, report, SystemClock()
        self._folder = StateFolder(config.settings.cluster_name).path
        self._token, self._ids = "", list[str]()

    def run(self, type_name: str | None) -> Result:
        if self._config.obstacles:
            raise BadInput("\n".join(self._config.obstacles))
        with ExitStack() as stack:
            engine = self._engine = self._observed_engine(stack)
            if self._config.settings.providers:
                chosen = chosen_type(resolve_types(self._config, online=True).types, type_name)
                self._config, type_name = self._config.parts()[chosen.provider], chosen.name
            secrets, software = (engine.secrets, engine.head_software) if engine else (dict, lambda: None)
            self._provider = create_provider(
                ProviderContext(self._config, self._folder, self._clock, secrets, software)
            )
            stack.callback(self._provider.close)
            kind = chosen_type(self._resolved(), type_name)
            self._provider.before_launching(self._report.progress)
            stack.callback(self._end)
            started = self._clock.now()
            node_id, price = self._launch(kind)
            failure = self._await(node_id, kind)
            took, log = self._clock.now() - started, self._last_log(node_id, failure)
            if engine and not failure:
                self._drain(engine, node_id)
        cost = f"the trial cost about ${price * (self._clock.now() - started) / 3600:.2f}"
        outcome = failure or f"{'joined' if engine else 'was set up'} after {format_duration(took)}; {cost}"
        return Result(log, f"{kind.name} node {node_id} {outcome}", not failure)

    def _resolved(self) -> Sequence[InstanceType]:
        try:
            resolved = self._provider.resolve(self._config)
        except BadInput as error:
            raise BadInput(self._config.document.located(str(error), error.at) if error.at else str(error)) from None
        for warning in (*self._config.warnings, *resolved.warnings, *dict.fromkeys(resolved.unusable.values())):
            self._report.warn(warning)
        return resolved.types

    def _observed_engine(self, stack: ExitStack) -> Engine | None:
        """As in a dry run, so as not to disturb a loop, unless there is a scheduler only if the engine starts one."""
        engine = create_engine(EngineContext(self._config, self._folder, self._clock, dry_run=True))
        if engine and not engine.describe():
            engine.close()
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autoscaler-")))
            engine = create_engine(EngineContext(self._config, folder, self._clock))
        if engine is None:
            return None
        stack.callback(engine.close)
        try:
            is_unheard = engine.observe().unheard
        except Exception as error:
            raise AutoscalerError(
                f"the engine does not answer, so no node could join: {describe_error(error)}"
            ) from None
        if is_unheard:
            self._report.warn("this engine's workers report to a loop, so only the set-up is tried")
        return None if is_unheard else engine

    def _launch(self, kind: InstanceType) -> tuple[str, float]:
        # In case this command is killed.
        script = f"(sleep {_ENDS_ITSELF_AFTER}; kill $$) </dev/null &>/dev/null &\n"
        refusal = None
        for offering in kind.offerings:
            joining = self._engine.join_script(replace(kind, bought_as=offering)) if self._engine else "wait"
            self._report.begin(f"launch one {kind.name}, {offering}, at {format_price(offering.price)}")
            self._token, request = uuid.uuid4().hex, self._provider.prepare(kind, offering, script + joining)
            order = Order(self._token, TRIAL_OWNER, kind.name, kind.fingerprint, offering, 1, request)
            try:
                self._ids = [each.id for each in self._provider.launch(order)]
            except Rejected as error:
                self._token, refusal = "", error
                self._report.end()
                if not isinstance(error, NoStock):
                    break
            else:
                self._report.end()
                return self._ids[0], offering.price
        raise AutoscalerError(f"no {kind.name} could be launched: {refusal}")

    def _await(self, node_id: str, kind: InstanceType) -> str:
        """Waits for the node to join. Returns how it failed, or nothing."""
        steps, waited_since = LogSteps(self._report, "on the node"), self._clock.now()
        self._report.begin(f"wait for {node_id} to boot")
        was_listed = False
        while True:
            instance, log = self._listed(node_id), self._provider.node_log(node_id)
            steps.show(log or "")
            now, was_listed = self._clock.now(), was_listed or instance is not None
            if instance and instance.phase is Phase.PENDING:
                waited_since = now  # a job may wait long in its queue
            is_gone = instance is None and (was_listed or now > waited_since + self._provider.listing_lag)
            if is_gone or (instance and instance.phase not in _ALIVE):
                failure = (instance and instance.failure) or failure_in(self._provider.node_log(node_id) or "")
                return failure or f"ended with no log: {instance.detail if instance else 'it is no longer listed'}"
            if self._has_joined(node_id, instance, log, now - waited_since):
                self._report.end()
                return ""
            if now > waited_since + kind.join_timeout:
                return f"has not joined in {format_duration(kind.join_timeout)} (join_timeout)"
            time.sleep(_POLL_EVERY)

    def _has_joined(self, node_id: str, instance: Instance | None, log: str | None, waited: float) -> bool:
        if self._engine:
            with contextlib.suppress(AutoscalerError, OSError):
                return any(member.id == node_id for member in self._engine.observe().members)
            return False
        if log is None and instance and waited > 18 * _LOG_ARRIVES_WITHIN:
            self._report.warn("with no log and no engine, the trial can only tell that the node is still running")
            return True
        return START_WORKER in (log or "")

    def _last_log(self, node_id: str, failure: str) -> str:
        deadline = self._clock.now() + _LOG_ARRIVES_WITHIN
        while (log := self._provider.node_log(node_id)) and not failure and self._clock.now() < deadline:
            if log.partition(START_WORKER)[2].strip() or not self._engine:
                break
            time.sleep(_POLL_EVERY)
        return log or ""

    def _drain(self, engine: Engine, node_id: str) -> None:
        """The engine may have given it real work."""
        self._report.begin("drain the node")
        engine.cordon(node_id)
        while engine.drain(node_id) is not Drain.DONE:
            time.sleep(_POLL_EVERY)
        self._report.end()

    def _listed(self, node_id: str) -> Instance | None:
        return next((each for each in self._provider.list() if each.id == node_id), None)

    def _end(self) -> None:
        """A launch with no answer is looked for by its token."""
        deadline = self._clock.now() + self._provider.listing_lag
        while self._token and not self._ids:
            self._ids = [each.id for each in self._provider.list() if each.token == self._token]
            if self._ids or self._clock.now() > deadline:
                break
            time.sleep(_POLL_EVERY)
        if self._ids:
            self._report.begin("terminate the node")
            self._provider.terminate(self._ids)
            deadline = self._clock.now() + _GONE_WITHIN
            while left := [
                each.id for each in self._provider.list() if each.id in self._ids and each.phase not in _OVER
            ]:
                if self._clock.now() >= deadline:
                    raise AutoscalerError(f"{left[0]} still exists after it was terminated; end it at the provider")
                time.sleep(_POLL_EVERY)
                self._provider.terminate(left)
            self._report.end()
