"""Nodes as process groups on this machine."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from autoscaler.client.discovery import make_private_folder
from autoscaler.config.fields import Count, Section
from autoscaler.control.ports.provider import (
    Instance,
    Misconfigured,
    Order,
    Phase,
    Provider,
    ProviderContext,
    QuotaExceeded,
)
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.providers.node_logs import failure_in, prune_logs, read_log
from autoscaler.providers.node_script import node_script

_STOP_GRACE = 5.0
# The script starts only once its record is on disk. If the loop dies before that, the pipe closes and nothing runs.
_GATE = 'read -r go && exec bash "$1" </dev/null'


class Settings(Section):
    """Nodes are processes on this machine. A type's resources are not enforced."""

    max_nodes: Count = 256
    """The most nodes at once, so that a large request cannot overload this machine."""


def create(settings: Settings, context: ProviderContext) -> Provider:
    return LocalProvider(settings, context)


class LocalProvider(Provider):
    """Each node leads a session of its own, and has a record, a script and a log in the state folder."""

    stops_nodes_on_exit = True

    def __init__(self, settings: Settings, context: ProviderContext) -> None:
        self._settings, self._context = settings, context
        self._folder = context.state_dir.absolute() / "nodes"
        self._launching = threading.Lock()
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._closed = False

    def prepare(self, kind: InstanceType, offering: Offering, join_script: str) -> Mapping[str, Any]:
        return {"script": node_script(kind, join_script, owns_machine=False)}

    def launch(self, order: Order) -> Sequence[Instance]:
        with self._launching:
            records = self._records()
            started = [_instance(record, Phase.RUNNING) for record in records if record["token"] == order.token]
            if started:
                return started
            room = self._settings.max_nodes - len(records)
            if room <= 0:
                raise QuotaExceeded(f"provider.max_nodes is {self._settings.max_nodes}", scope="all")
            try:
                for number in range(0 if self._closed else min(order.count, room)):
                    started.append(self._start(order, f"local-{order.token[:8]}-{number}"))
            except OSError as error:
                if not started:
                    raise Misconfigured(f"a process cannot be started: {error}") from error
            return started

    def _start(self, order: Order, node_id: str) -> Instance:
        make_private_folder(self._folder)
        script = self._file(node_id, "sh")
        script.write_text(order.request["script"], encoding="utf-8")
        environment = {
            **{name: value for name, value in os.environ.items() if name != "AUTOSCALER_TOKEN"},
            **self._context.secrets(),
            "PATH": os.pathsep.join((str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath))),
            "AUTOSCALER_NODE_ID": node_id,
            "AUTOSCALER_PYTHON": sys.executable,
        }
        with self._file(node_id, "log").open("ab") as log:
            child = subprocess.Popen(
                ["bash", "-c", _GATE, node_id, script],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        self._children[node_id] = child
        assert child.stdin is not None
        with child.stdin as gate:
            record = {
                "id": node_id,
                "pid": child.pid,
                "started_after_boot": _started_after_boot(psutil.Process(child.pid)),
                "launched_at": self._context.clock.now(),
                **{key: getattr(order, key) for key in ("token", "owner", "type_name", "fingerprint")},
            }
            self._file(node_id, "tmp").write_text(json.dumps(record), encoding="utf-8")
            self._file(node_id, "tmp").replace(self._file(node_id, "json"))
            gate.write(b"\n")
        return _instance(record, Phase.RUNNING)

    def list(self) -> Sequence[Instance]:
        # A node whose script has ended may have left processes behind, so it is terminated like any other.
        return [
            _instance(record, Phase.RUNNING) if _leader(record) else self._broken(record) for record in self._records()
        ]

    def node_log(self, instance_id: str) -> str | None:
        return read_log(self._folder, instance_id)

    def terminate(self, ids: Sequence[str]) -> None:
        wanted = set(ids)
        records = [record for record in self._records() if record["id"] in wanted]
        processes = _processes_of(records)
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal_number)
            deadline = time.monotonic() + _STOP_GRACE
            while any(map(_is_alive, processes)) and time.monotonic() < deadline:
                time.sleep(0.02)
            processes = [*filter(_is_alive, processes), *_processes_of(records)]
        for record in records:
            if child := self._children.pop(record["id"], None):
                child.poll()
            for suffix in ("json", "sh"):
                self._file(record["id"], suffix).unlink(missing_ok=True)
        prune_logs(log for log in self._folder.glob("*.log") if not log.with_suffix(".sh").exists())

    def close(self) -> None:
        with self._launching:
            self._closed = True

    def _records(self) -> Sequence[dict[str, Any]]:
        records = []
        for path in sorted(self._folder.glob("*.json")):
            # A record is empty only after a power cut, which its processes did not survive either.
            with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
                records.append(json.loads(path.read_text(encoding="utf-8")))
        return records

    def _broken(self, record: Mapping[str, Any]) -> Instance:
        child = self._children.get(record["id"])
        status = "" if child is None or child.poll() is None else f" with status {child.returncode}"
        detail = f"its process ended{status}; see {self._file(record['id'], 'log')}"
        return replace(
            _instance(record, Phase.BROKEN), detail=detail, failure=failure_in(self.node_log(record["id"]) or "")
        )

    def _file(self, node_id: str, suffix: str) -> Path:
        return self._folder / f"{node_id}.{suffix}"


def _instance(record: Mapping[str, Any], phase: Phase) -> Instance:
    tags = {key: record[key] for key in ("id", "token", "owner", "type_name", "fingerprint", "launched_at")}
    return Instance(**tags, phase=phase)


def _started_after_boot(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _leader(record: Mapping[str, Any]) -> psutil.Process | None:
    """A process id is reused, so the start time must match as well."""
    try:
        process = psutil.Process(record["pid"])
        is_same = abs(_started_after_boot(process) - record["started_after_boot"]) < 2
        return process if is_same and os.getsid(process.pid) == process.pid and _is_alive(process) else None
    except (psutil.Error, OSError):
        return None


def _processes_of(records: Sequence[Mapping[str, Any]]) -> list[psutil.Process]:
    """The members of each node's session, and whatever they have started."""
    sessions: dict[int, list[psutil.Process]] = {record["pid"]: [] for record in records}
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            if (session := os.getsid(process.pid)) in sessions and _is_alive(process):
                sessions[session].append(process)
    found: set[psutil.Process] = set()
    for record in records:
        members, leader = sessions[record["pid"]], _leader(record)
        if leader or any(_node_id_of(member) == record["id"] for member in members):
            found.update(members)
        with contextlib.suppress(psutil.Error):
            found.update(leader.children(recursive=True) if leader else ())
    return list(found)


def _node_id_of(process: psutil.Process) -> str | None:
    try:
        return process.environ().get("AUTOSCALER_NODE_ID")
    except psutil.Error:
        return None
