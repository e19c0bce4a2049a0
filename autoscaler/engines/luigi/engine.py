"""The `Engine` interface for `autoscaler luigid`. It does not import Luigi."""

import json
import re
import shlex
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

from autoscaler.control.ports.engine import Drain, Engine, EngineContext, Member, Observation, Report
from autoscaler.engines.luigi import Settings, rpc, versions
from autoscaler.engines.luigi.demand import Backlog, in_bytes
from autoscaler.engines.luigi.head import luigi_software
from autoscaler.engines.luigi.needs import Rules
from autoscaler.model.amounts import MEMORY, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape, counted
from autoscaler.model.minify import shortened
from autoscaler.model.software import Software

_SHORTEST_LEASE = 600.0
_SENT_TO_NODES = ("parameters.py", "client.py", "task_process.py", "assistant.py")


class LuigiEngine(Engine):
    def __init__(self, settings: Settings, context: EngineContext) -> None:
        self._settings, self._context = settings, context
        self._assistant = _assistant_source()
        self._sizes = _sizes_of(context.config.types)
        self._software = luigi_software()
        self._are_sizes_known = False
        self._gone: list[str] = []  # that the scheduler has yet to be told of
        self._cordoned: set[str] = set()
        self._cordoning = threading.Lock()

    def observe(self) -> Observation:
        sizes, context = self._sizes, self._context
        catalogue = sorted({name for size in sizes for name in size})
        lease = 0 if context.dry_run else max(_SHORTEST_LEASE, 3 * context.config.settings.interval)
        survey = rpc.call(self._settings.address, "pool_survey", catalogue=catalogue, lease=lease)
        self._software = replace(self._software, **survey.get("versions", {}))
        if not context.dry_run:
            self._tell_scheduler(survey)
        members = tuple(map(self._member, survey["workers"]))
        rules = Rules(survey["configured"], [*survey["offered"], *catalogue], survey["once_offered"])
        all_sizes = [*sizes, *{member.total for member in members}]
        backlog = Backlog(rules, Resources.of(survey["used"]), all_sizes, self._settings.memory_unit)
        for group in survey["waiting"]:
            backlog.add(group)
        paused = ["Luigi's scheduler is paused, so no node is launched for its tasks"] if survey["paused"] else []
        warnings = (*versions.scheduler_warnings(survey), *paused, *backlog.warnings.values())
        return Observation(members, backlog.demand, warnings=warnings)

    def _tell_scheduler(self, survey: Mapping[str, Any]) -> None:
        """On every look, as it may have restarted."""
        address, unit, gone = self._settings.address, self._settings.memory_unit, list(self._gone)
        if versions.takes_fleet(survey):
            sizes = [size.plain() for size in self._sizes]
            pools = [{**size, MEMORY: size.get(MEMORY, 0) / unit} for size in sizes]
            rpc.call(address, "pool_fleet", sizes=pools if self._are_sizes_known else None, gone=gone)
        del self._gone[: len(gone)]
        for worker in survey["workers"]:
            with self._cordoning:
                if worker["id"] in self._cordoned and worker.get("cordoned") is False:
                    rpc.call(address, "pool_cordon", worker=worker["id"], cordoned=True)

    def _member(self, worker: Mapping[str, Any]) -> Member:
        unit, pool = self._settings.memory_unit, dict(worker["pool"])
        if MEMORY in pool:
            # From the figure as it was sent: at four decimals, the node would seem to be smaller than its type.
            pool[MEMORY] = round(pool[MEMORY] * unit)
        total = Resources.of(pool)
        running = counted((Shape(in_bytes(Resources.of(each), unit)), count) for each, count in worker["running"])
        used = Resources.total(shape.resources.times(count) for shape, count in running)
        free = total.minus(used) if worker["takes_work"] else Resources()
        return Member(worker["id"], total, free, worker["busy"], idle_s=worker["idle_s"], running=running)

    def drain(self, node_id: str) -> Drain:
        return Drain.DONE if rpc.call(self._settings.address, "pool_drain", worker=node_id) else Drain.REFUSED

    def cordon(self, node_id: str) -> None:
        self._cordoned.add(node_id)
        rpc.call(self._settings.address, "pool_cordon", worker=node_id, cordoned=True)

    def uncordon(self, node_id: str) -> None:
        with self._cordoning:
            self._cordoned.discard(node_id)
        rpc.call(self._settings.address, "pool_cordon", worker=node_id, cordoned=False)

    def forget(self, node_id: str) -> None:
        self._gone.append(node_id)
        self._cordoned.discard(node_id)

    def join_script(self, kind: InstanceType) -> str:
        settings = self._settings
        arguments = {
            "address": settings.worker_address or settings.address,
            "modules": settings.module,
            "folder": str(self._context.config.folder),
            "memory_unit": settings.memory_unit,
            "processes": settings.processes or 0,
        }
        return f'exec "$AUTOSCALER_PYTHON" -c {shlex.quote(self._assistant)} {shlex.quote(json.dumps(arguments))}'

    def head_software(self) -> Software:
        return self._software

    def describe(self) -> Mapping[str, str]:
        return {"Luigi scheduler": self._settings.address}

    def report(self, report: Report) -> None:
        """The catalogue may have been edited, or completed by the provider."""
        self._sizes = _sizes_of(offer.type for offer in report.snapshot.types)
        # A type that cannot be launched may be one whose size could not be looked up.
        self._are_sizes_known = not report.launch_failures


def _assistant_source() -> str:
    """As one module, since nodes need not have this package."""
    text = "\n".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in _SENT_TO_NODES)
    return re.sub(r"(?m)^from autoscaler\..*\n", "", shortened(text))


def _sizes_of(types: Iterable[InstanceType]) -> tuple[Resources, ...]:
    return tuple({kind.resources for kind in types})
