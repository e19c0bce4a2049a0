"""Nodes' logs: from the bucket, or where the cluster has none, the last lines that a node wrote to its console."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autoscaler.client.discovery import make_private_folder
from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Instance, Phase
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.store import Store
from autoscaler.providers.node_logs import failure_in, prune_logs, read_log

_POWERED_OFF = "InstanceInitiatedShutdown"
_FAILED = "nodes/failed/"
_ON_CONSOLE = re.compile(r"autoscaler-log-begin\n(.*?)autoscaler-log-end", re.DOTALL)
_READ_A_LISTING = 10
_BOOTS_WITHIN = 3600.0


class BootLogs:
    def __init__(self, api: Api, state_dir: Path, clock: Clock) -> None:
        self._api, self._folder, self._clock = api, state_dir / "logs", clock
        self._failures: dict[str, str] = {}
        self._marked: set[str] = set()

    def log(self, instance_id: str, store: Store | None) -> str | None:
        if not re.fullmatch(r"i-[0-9a-f]{8,17}", instance_id):
            return None
        if store and (data := store.get(f"logs/{instance_id}.log")) is not None:
            return data.decode(errors="replace")
        return read_log(self._folder, instance_id) or self._from_console(instance_id)

    def explained(self, instances: Sequence[Instance], store: Store | None) -> list[Instance]:
        """Adds why each node that has ended by itself did so. No trouble with a log may fail a listing."""
        with contextlib.suppress(AwsError):
            self._read_marks(instances, store)
        ended = [each for each in instances if _POWERED_OFF in each.detail or each.id in self._marked]
        known = {each.id: self._failures[each.id] for each in ended if each.id in self._failures}
        # One of each type first, since status quotes one.
        unread = [each for each in ended if each.id not in known]
        first = {each.type_name: each.id for each in unread}.values()
        for instance_id in list(dict.fromkeys((*first, *(each.id for each in unread))))[:_READ_A_LISTING]:
            known[instance_id] = ""
            with contextlib.suppress(AwsError):
                known[instance_id] = failure_in(self.log(instance_id, store) or "")
        self._failures = known
        return [self._with_failure(each) if each.id in known else each for each in instances]

    def _with_failure(self, instance: Instance) -> Instance:
        failure = self._failures[instance.id]
        instance = replace(instance, failure=failure, detail="" if failure else instance.detail)
        # A node powers off only where it is sure to be on EC2, and that takes a while.
        is_up = instance.phase in (Phase.PENDING, Phase.RUNNING)
        return replace(instance, phase=Phase.BROKEN) if is_up else instance

    def _read_marks(self, instances: Sequence[Instance], store: Store | None) -> None:
        alive = [each for each in instances if each.phase in (Phase.PENDING, Phase.RUNNING)]
        if store and any(self._clock.now() < (each.launched_at or 0) + _BOOTS_WITHIN for each in alive):
            self._marked = {each["Name"] for each in store.list(_FAILED)}
            over = self._marked & {each.id for each in instances if each.phase is Phase.ENDED}
            store.delete(_FAILED + instance_id for instance_id in over)

    def _from_console(self, instance_id: str) -> str | None:
        """EC2 keeps it for about an hour after the instance has gone, so it is copied."""
        # Only some instances have the latest output.
        for options in ({"Latest": True}, {}):
            try:
                answer = self._api.call("ec2", "GetConsoleOutput", {"InstanceId": instance_id, **options})
            except AwsError as error:
                if error.is_passing or error.is_not_signed_in:
                    raise
                if error.is_denied:
                    return None
                continue
            if found := _ON_CONSOLE.findall((answer.get("Output") or "").replace("\r", "")):
                with contextlib.suppress(OSError):
                    make_private_folder(self._folder)
                    (self._folder / f"{instance_id}.log").write_text(found[-1], encoding="utf-8")
                    prune_logs(self._folder.glob("i-*.log"))
                return str(found[-1])
        return None
