"""Follows, through the bucket, the head's set-up and the workers' copying of edited files."""

from collections.abc import Callable

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Phase
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.values import format_duration
from autoscaler.providers.aws.api import Json
from autoscaler.providers.aws.boot_logs import BootLogs
from autoscaler.providers.aws.deployment.machine import HeadMachine
from autoscaler.providers.aws.store import Store
from autoscaler.providers.node_logs import failure_in
from autoscaler.providers.progress import LogSteps, Report

_POLL_EVERY, _ASK_EC2_EVERY = 0.5, 5.0
_HEARD_WITHIN = 600.0
_FILES_WITHIN, _BYTES_A_SECOND = 60.0, 10 * 2**20


def head_state(store: Store, head_id: str) -> Json:
    """As node/agent.py has last written it."""
    return store.get_json(f"head/state/{head_id}.json") or {}


class Watch:
    def __init__(
        self, store: Store, machine: HeadMachine, logs: BootLogs, clock: Clock, sleep: Callable[[float], None]
    ) -> None:
        self._store, self._machine, self._logs, self._clock, self._sleep = store, machine, logs, clock, sleep

    def head(self, head_id: str, revision: str, report: Report, path: str) -> None:
        heard_at, asked_at, earlier = self._clock.now(), 0.0, head_state(self._store, head_id)
        steps = LogSteps(report, "on the head")
        report.begin("wait for the head to answer")
        while True:
            state, now = head_state(self._store, head_id), self._clock.now()
            is_ours = state.get("revision") == revision
            # An earlier order, which this one waits for, is shown too.
            if is_ours or (state.get("revision") and state["status"] is None):
                steps.show(state["log"])
                heard_at = now
            if is_ours and state["status"] is not None:
                break
            if now > asked_at + _ASK_EC2_EVERY:
                asked_at = now
                self._require_running(head_id)
            if now > heard_at + _HEARD_WITHIN:
                raise AutoscalerError(self._silence(head_id, bool(earlier)))
            self._sleep(_POLL_EVERY)
        if state["status"]:
            raise AutoscalerError(
                f"the head {failure_in(state['log'])}\n"
                "Correct that and run `autoscaler up` again, which continues with this head. "
                f"`autoscaler logs head --config {path}` shows its whole log, and `autoscaler down {path}` ends it."
            )
        report.end()

    def workers(self, revision: str, new_bytes: int) -> list[str]:
        """The ids of those that have not taken the files in time."""
        deadline = self._clock.now() + _FILES_WITHIN + new_bytes / _BYTES_A_SECOND
        waiting = {each.id for each in self._machine.workers}
        while True:
            self._machine.heads()
            waiting &= {each.id for each in self._machine.workers if each.phase is Phase.RUNNING}
            waiting -= {each["Name"] for each in self._store.list(f"nodes/files/{revision}/")}
            if not waiting or self._clock.now() > deadline:
                return sorted(waiting)
            self._sleep(2 * _POLL_EVERY)

    def _require_running(self, head_id: str) -> None:
        if (head := self._machine.described(head_id)) and head.state not in ("pending", "running"):
            failure = failure_in(self._logs.log(head_id, self._store) or "")
            raise AutoscalerError(f"the head {head_id} is {head.state}" + (f"; it {failure}" if failure else ""))

    def _silence(self, head_id: str, has_answered_before: bool) -> str:
        cause = "reboot it" if has_answered_before else "it needs a route to S3, and an image with cloud-init"
        silence = f"the head {head_id} has not answered in {format_duration(_HEARD_WITHIN)}; {cause}"
        return f"{silence}. It keeps running until `autoscaler down` ends it"
