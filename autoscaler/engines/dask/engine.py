"""The `Engine` interface for Dask. Each call is a short exchange with the agent in the scheduler."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import dask.config
from dask.utils import parse_timedelta

from autoscaler.control.ports.engine import Drain, Engine, EngineContext, Observation, Report
from autoscaler.engines.dask.demand import Demands
from autoscaler.engines.dask.embedded import EmbeddedScheduler, Files, own_import_paths, serialized_dask_config
from autoscaler.engines.dask.fleet import Catalogue, Fleet
from autoscaler.engines.dask.head import dask_software
from autoscaler.engines.dask.joining import check_worker_options, join_script
from autoscaler.engines.dask.link import Link
from autoscaler.engines.dask.members import Members
from autoscaler.engines.dask.reports import Reports
from autoscaler.engines.dask.settings import Settings
from autoscaler.engines.dask.stalls import Limiter, stall_warnings
from autoscaler.engines.dask.summary import Summary
from autoscaler.engines.dask.tls import Tls
from autoscaler.engines.dask.versions import version_warnings
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape
from autoscaler.model.software import Software

_DEADLOCKED = (
    "a Dask shuffle holds every node that the limits allow, and waits for a task that none of them can run; "
    "it may be restarted to make room, which a higher limit would avoid"
)
_REOPENED = "{} is cordoned, but takes Dask tasks again until another node can be launched in its place"


class DaskEngine(Engine):
    def __init__(self, settings: Settings, context: EngineContext) -> None:
        config = context.config
        check_worker_options(settings, config)
        self._settings, self._context, self._tls = settings, context, Tls(settings, config)
        self._providers = {each.name for each in config.providers.values()}
        configured = parse_timedelta(dask.config.get("distributed.adaptive.target-duration"))
        self.target_duration: float = configured if settings.target_duration is None else settings.target_duration
        # For a cluster object, which steers its engine.
        self.keeps_results, self.limiter = True, Limiter.CONFIG
        self.withholds_demand: Callable[[], bool] = lambda: False
        # On aws a type's sizes are known only once they are looked up, which the first report tells.
        catalogue = Catalogue(() if "aws" in self._providers else config.types, settings.processes)
        self._reports, self._summary = Reports(catalogue, config.settings.interval), Summary()
        self._retried: Mapping[Shape, float] = {}
        self._order: list[str] = []
        self._staying: list[str] = []
        self._cordoned: dict[str, float | None] = {}  # with their deadlines
        self._breaking_deadlock: set[str] = set()
        self._has_agent = False
        starts_one = not (settings.address or context.dry_run)
        self._embedded = (
            EmbeddedScheduler(context.state_dir, settings, self._tls.fields, config) if starts_one else None
        )
        self.address = self._embedded.address if self._embedded else self._with_scheme(settings.address or "")
        self._link = Link(self.address, self._tls.security, config.settings.cluster_name)

    @property
    def security(self) -> Any:
        return self._tls.security

    def set_firm_minimums(self, firm: Mapping[str, int]) -> None:
        """For a cluster object, whose own minimum gives way to other types: by type, the nodes that do not."""
        self._reports.firm_minimums = firm

    def describe(self) -> dict[str, str]:
        described = {"Dask scheduler": self.address} if self.address else {}
        return described | ({"scheduler file": str(self._embedded.files.scheduler)} if self._embedded else {})

    def head_software(self) -> Software:
        return dask_software(self._summary.versions)

    def observe(self) -> Observation:
        fleet = self._reports.fleet
        self._summary = summary = Summary.model_validate(self._ask_for_summary(fleet))
        members = Members(summary, fleet, self._order, self.keeps_results)
        self._order, self._staying = members.order, members.staying
        demands, has_queue = Demands(summary, fleet.catalogue, members.all()), self._context.provider_has_queue()
        observation = demands.observation(self.target_duration, members.results_need_a_home, has_queue)
        self._retried = demands.retried
        self._breaking_deadlock = members.breaking_deadlock | {
            key for key in self._breaking_deadlock if key in summary.nodes and summary.nodes[key].is_draining
        }
        warnings = *observation.warnings, *version_warnings(summary.versions), *map(_REOPENED.format, fleet.reopened)
        warnings += (_DEADLOCKED,) if self._breaking_deadlock else (*stall_warnings(fleet, summary, self.limiter),)
        warnings += self._embedded.warnings() if self._embedded else ()
        observation = replace(observation, warnings=warnings)
        return replace(observation, demand=()) if self.withholds_demand() else observation

    def drain(self, node_id: str) -> Drain:
        return self._drain(node_id, evict=False)

    def evict(self, node_id: str) -> Drain:
        return self._drain(node_id, evict=True)

    def cordon(self, node_id: str) -> None:
        self._link.ask("cordon", node=node_id)
        self._cordoned.setdefault(node_id, None)

    def evacuate(self, node_id: str, deadline: float) -> None:
        self._link.ask("cordon", node=node_id, has_deadline=True)
        self._cordoned[node_id] = deadline

    def uncordon(self, node_id: str) -> None:
        self._cordoned.pop(node_id, None)
        self._link.ask("uncordon", node=node_id)

    def forget(self, node_id: str) -> None:
        self._cordoned.pop(node_id, None)

    def join_script(self, kind: InstanceType) -> str:
        python_path = own_import_paths() if self._embedded and self._context.config.provider_type(kind) != "aws" else []
        cluster_name = self._context.config.settings.cluster_name
        return join_script(kind, self.address, cluster_name, self._settings, self._tls, python_path)

    def secrets(self) -> Mapping[str, str]:
        if self._providers != {"local"}:
            return self._tls.secrets
        return {**self._tls.secrets, "DASK_INTERNAL_INHERIT_CONFIG": serialized_dask_config()}

    def report(self, report: Report) -> None:
        self._reports.read(report, self._summary, dict(self._cordoned), self._context.clock.now())

    def close(self) -> None:
        if self._embedded:
            self._embedded.close()
        elif self._has_agent:
            self._link.withdraw()

    def _with_scheme(self, address: str) -> str:
        if not address:
            # A dry run watches the scheduler of the real loop, if there is one.
            return str((Files(self._context.state_dir).identity() or {}).get("address", ""))
        return address if "://" in address else f"{'tls' if self._tls.is_on else 'tcp'}://{address}"

    def _ask_for_summary(self, fleet: Fleet) -> Any:
        known, target = list(fleet.nodes), self.target_duration
        if self._context.dry_run:
            return self._link.read(known=known, target=target) if self.address else {}
        if self._embedded:
            self._embedded.revive()
        nodes = {
            "known": known,
            "reserved": fleet.reserved,
            "ordinary": [worker.plain() for worker in fleet.catalogue.ordinary_workers] if fleet.reserved else [],
            "cordoned": {key: deadline is not None for key, deadline in dict(self._cordoned).items()},
            "reopened": fleet.reopened,
        }
        memory = {
            "most_moves": self._settings.memory_retries,
            "sizes": [worker.plain() for worker in fleet.sizes],
            "limiter": str(self.limiter),
            "hopeless": [least for shape, least in self._retried.items() if shape in fleet.hopeless],
        }
        terms = {"interval": self._context.config.settings.interval, "node_is_coming": fleet.node_is_coming}
        summary = self._link.ask("observe", target=target, nodes=nodes, memory=memory, **terms)
        self._has_agent = True
        return summary

    def _drain(self, node_id: str, evict: bool) -> Drain:
        terms = {"staying": self._staying, "target": self.target_duration, "keep_results": self.keeps_results}
        restart = evict and node_id in self._breaking_deadlock
        return Drain(self._link.ask("drain", node=node_id, evict=evict, restart_shuffles=restart, **terms))
