"""A cluster object that `distributed.Client` accepts, with the loop on a thread of the user's program."""

import asyncio
import atexit
import itertools
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Never

import dask.config
from distributed.core import Status, rpc
from distributed.deploy import Cluster

from autoscaler.config.cluster import Config
from autoscaler.config.fields import validated
from autoscaler.config.schema import ConfigFile
from autoscaler.control.journal import log
from autoscaler.dask.config_source import Source
from autoscaler.dask.sizing import Sizing
from autoscaler.dask.units import Units, amount_of
from autoscaler.engines.dask.engine import DaskEngine
from autoscaler.engines.dask.stalls import Limiter
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, BadInput, did_you_mean, shown
from autoscaler.model.lifecycle import State
from autoscaler.model.values import parse_duration
from autoscaler.providers.batch.provider import BatchProvider
from autoscaler.service.runtime import Service, config_reader
from autoscaler.service.state_folder import FolderInUse, StateFolder

_PATIENCE = 60.0
_LOOK_FOR_DOWN_EVERY = 0.5
_UNSET: Any = object()


class HeterogeneousCluster(Cluster):  # type: ignore[misc]
    """A Dask cluster with workers of several instance types, which runs the loop inside your program.

    Until you call `scale` or `adapt`, it follows the load within the config's limits. `config` is the path of a config
    file, or the same as a dict; its `engine` may be left out. Unless the engine has an `address`, a scheduler is
    started on this machine, and listens on `host`.

    `name` overrides `cluster_name`, and is refused if it is in use. With no name anywhere, clusters are called
    `default`, `default-2` and so on. `interface`, `scheduler_options` and `scheduler_file` override the engine's keys.
    `n_workers` is the same as a first call of `scale`. `state_dir` is the state folder, which also holds the
    scheduler's log.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | Mapping[str, Any],
        *,
        name: str | None = None,
        host: str | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        n_workers: int = 0,
        interface: str | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        scheduler_file: str | os.PathLike[str] | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            raise TypeError(
                f"HeterogeneousCluster takes no {', '.join(unknown)}; what describes a job belongs in the config, "
                "which `autoscaler init --from jobqueue.yaml` writes"
            )
        if not isinstance(config, str | os.PathLike | Mapping):
            raise BadInput(f"expected the path of a config file, or a dict, got {shown(config)}")
        read = config_reader(config if isinstance(config, Mapping) else Path(config).expanduser().absolute())
        source = Source(read, host, interface, scheduler_options, scheduler_file)
        self._source, self._closing, self._stack = source, threading.Lock(), ExitStack()
        self._pid, self._resized_at = os.getpid(), -math.inf
        self._least: Mapping[str, object] = {}
        self._most: Mapping[str, object] = {}
        self._service: Service | None = None
        with ExitStack() as stack:
            self._service = service = self._enter_service(stack, name, Path(state_dir) if state_dir else None)
            service.folder.mark_as_program()
            assert isinstance(service.loop.engine, DaskEngine)
            self._engine: DaskEngine = service.loop.engine
            self.security, self._engine.withholds_demand = self._engine.security, self._is_loop_behind
            super().__init__(name=self._source.name, quiet=True)
            self._loop_runner.start()
            stack.callback(self._disconnect)
            self.sync(self._connect, callback_timeout=_PATIENCE)
            if n_workers:
                self._scale({"n_workers": n_workers}, None)
            ticking = threading.Thread(target=service.run, name="autoscaler", daemon=True)
            ticking.start()
            stack.callback(ticking.join, _PATIENCE)
            stack.callback(service.stop)
            self._stack = stack.pop_all()
        atexit.register(self._shut_down)
        threading.Thread(
            target=self._close_at_down, args=(service, ticking), name="autoscaler-down", daemon=True
        ).start()

    def scale(
        self,
        n: int | None = None,
        instance_type: str | None = None,
        *,
        jobs: int | None = None,
        cores: int | None = None,
        memory: str | int | None = None,
    ) -> None:
        """Sets the number of workers to `n`, or to enough for `jobs`, `cores` and `memory`. A job is a node.

        With `instance_type`, only that type changes, and types that you never scaled stay at their `min_workers`.
        Without it, the workers are of the default type, and other types go to zero. The default type is the one named
        `default`, or else the cheapest that is not dedicated.

        Busy nodes finish their tasks before they go. As in Dask, a cluster on which you have called `adapt` reaches
        this size and then adapts again, and `scale(0)` drops the results that the workers hold. Raises `BadInput` for
        more nodes than `max_workers` allows.
        """
        given = {"n": n, "jobs": jobs, "cores": cores, "memory": memory}
        if all(value is None for value in given.values()):
            raise BadInput("scale needs a number of workers, or jobs=, cores= or memory=")
        self._scale(given, instance_type)

    def adapt(
        self,
        minimum: int = _UNSET,
        maximum: float | None = _UNSET,
        *,
        minimum_jobs: int | None = _UNSET,
        maximum_jobs: int | None = _UNSET,
        minimum_cores: int | None = _UNSET,
        maximum_cores: int | None = _UNSET,
        minimum_memory: str | int | None = _UNSET,
        maximum_memory: str | int | None = _UNSET,
        target_duration: str | float | timedelta | None = None,
        interval: str | float | timedelta | None = None,
        wait_count: int | None = None,
    ) -> "Adapting":
        """Makes the cluster follow the load, within bounds on all types together.

        `minimum` and `maximum` count workers; the other bounds count jobs (nodes), cores or memory. A bound that you
        leave out keeps its earlier value. `target_duration` overrides the engine's key. As in Dask, a node may be idle
        for `wait_count` times `interval`; with neither, the config's `idle_timeout` applies.

        Calling `stop()` on the result keeps the cluster at its present size.
        """
        least = _given(minimum=minimum, minimum_jobs=minimum_jobs)
        least |= _given(minimum_cores=minimum_cores, minimum_memory=minimum_memory)
        most = _given(maximum=maximum, maximum_jobs=maximum_jobs)
        most |= _given(maximum_cores=maximum_cores, maximum_memory=maximum_memory)
        with self._source.changing:
            kind, units, sizing = self._type(None), self._units(), self._source.sizing
            bounds = units.bounds(least or self._least, most or self._most, kind)
            self._refuse_over_limits(kind, bounds.least_nodes, among_all=True)
            if interval is not None or wait_count is not None:
                sizing = replace(sizing, idle_timeout=_idle_timeout(interval, wait_count))
            if target_duration is not None:
                self._engine.target_duration = _seconds(target_duration)
            sizing = replace(sizing, is_adaptive=True, at_most={}, default_type=kind.name)
            self._resize(replace(sizing, minimum=bounds.least_nodes, maximum=bounds.most_nodes))
            self._least, self._most = least or self._least, most or self._most
            self._adaptive: Adapting | None = Adapting(self, bounds.least_workers, bounds.most_workers)
            return self._adaptive

    def job_script(self, instance_type: str | None = None) -> str:
        """On Slurm or Grid Engine, the flags and the script of a job of this type, or of the default type."""
        kind = self._type(instance_type)
        assert self._service is not None
        if not isinstance(provider := self._service.loop.providers[kind.provider], BatchProvider):
            raise AutoscalerError("only the providers slurm and sge have a job script")
        return provider.job_script(kind, self._engine.join_script(kind))

    def close(self, timeout: float | None = None) -> Any:
        """Terminates every node, busy or not, and returns once the provider lists none, however long that takes.

        Leaving a `with` block, the interpreter's exit and `autoscaler down` do the same.
        """
        if self.asynchronous:
            return asyncio.to_thread(self._shut_down)
        return self._shut_down()

    def __enter__(self) -> "HeterogeneousCluster":
        return self

    @property
    def scheduler_address(self) -> str:
        """The address that clients connect to."""
        return self._engine.address

    @property
    def workers(self) -> dict[str, str]:
        """The type of each node that is running or starting, by node id."""
        nodes = self._service.loop.view.nodes if self._service else ()
        return {node.id: node.type_name for node in nodes if node.state not in (State.TERMINATING, State.GONE)}

    def _enter_service(self, stack: ExitStack, name: str | None, state_dir: Path | None) -> Service:
        """A name that the user chose is the user's to keep apart. The default one is numbered until it is free."""
        source = self._source
        first = source.name if name is None else _checked_name(name)
        is_chosen = name is not None or state_dir or "cluster_name" in source.written.settings.model_fields_set
        for number in itertools.count(1):
            source.name = first if number == 1 else f"{first}-{number}"
            StateFolder(source.name, state_dir).wait_for_down()
            try:
                return stack.enter_context(Service(self._read, state_dir, terminate_on_exit=True))
            except FolderInUse as in_use:
                if is_chosen:
                    advice = "close it, or give this one another name=" + (" and state_dir=" if state_dir else "")
                    raise AutoscalerError(f"cluster {first} is running already: {in_use}; {advice}") from None
        raise AssertionError

    def _read(self) -> Config:
        source = self._source
        with source.changing:
            if self._service and source.is_current((view := self._service.loop.view).config):
                # What follows from the fleet is no resize: withholding demand for it would undo it.
                source.sizing, self._resized_at = source.sizing.following(view, source.written), -math.inf
                self._engine.set_firm_minimums(self._firm_minimums())
            return source.read()

    def _firm_minimums(self) -> dict[str, int]:
        sizing, types = self._source.sizing, self._source.written.types
        return {kind.name: kind.min_workers for kind in types} if sizing.is_adaptive else {}

    def _scale(self, amounts: Mapping[str, object], instance_type: str | None) -> None:
        with self._source.changing:
            kind, sizing = self._type(instance_type), self._source.sizing
            count = self._units().nodes_for(amounts, kind)
            self._refuse_over_limits(kind, count)
            counts = {} if instance_type else {each.name: 0 for each in self._types()}
            sizing = sizing.scaled(counts | {kind.name: count}, Counter(self.workers.values()), bool(self._adaptive))
            self._resize(sizing)

    def _hold_size(self) -> None:
        with self._source.changing:
            self._adaptive = None
            self._resize(Sizing(is_adaptive=False, at_least=Counter(self.workers.values())))

    def _resize(self, sizing: Sizing) -> None:
        self._source.sizing, self._resized_at = sizing, time.monotonic()
        self._engine.keeps_results = sizing.is_adaptive or any(sizing.at_least.values())
        adapting = Limiter.CONFIG if sizing.maximum is None else Limiter.ADAPT
        self._engine.limiter = adapting if sizing.is_adaptive else Limiter.SCALE

    def _is_loop_behind(self) -> bool:
        """Tasks that are submitted right after `adapt(maximum=2)` must not be planned for under the old limits."""
        service = self._service
        with self._source.changing:
            is_recent = time.monotonic() < self._resized_at + _PATIENCE
            return bool(service and is_recent and not self._source.is_current(service.loop.state.catalogue.config))

    def _types(self) -> tuple[InstanceType, ...]:
        if self._service is None or self._closing.locked():
            raise AutoscalerError(f"cluster {self.name} is closed")
        looked_up = self._service.loop.state.catalogue.current.types
        pairs = ((kind, looked_up.get(kind.name, kind)) for kind in self._source.written.types)
        return tuple(replace(kind, resources=found.resources, price=found.price) for kind, found in pairs)

    def _type(self, name: str | None) -> InstanceType:
        types = {kind.name: kind for kind in self._types()}
        if name is None:
            return types.get("default") or min(types.values(), key=lambda k: (k.max_workers == 0, k.dedicated, k.price))
        if name not in types:
            hint = did_you_mean(str(name), types) or f"; expected one of: {', '.join(list(types)[:20])}"
            raise BadInput(f"there is no instance type {shown(name)}{hint}")
        return types[name]

    def _units(self) -> Units:
        engine = self._source.written.engine
        return Units(self._types(), engine.settings.processes if engine else 1)

    def _refuse_over_limits(self, kind: InstanceType, nodes: int, among_all: bool = False) -> None:
        written = self._source.written
        others = sum(each.min_workers for each in written.types if each.name != kind.name) if among_all else 0
        bounds = {f"the max_workers of {kind.name}": (kind.max_workers, nodes - others)}
        bounds["max_workers"] = written.settings.max_workers, nodes
        for limit, (most, wanted) in bounds.items():
            if most is not None and wanted > most:
                raise BadInput(f"{wanted} nodes are over {limit} in the config, {most}")

    async def _connect(self) -> None:
        self.scheduler_comm = rpc(self.scheduler_address, connection_args=self.security.get_connection_args("client"))
        await self._start()

    def _disconnect(self) -> None:
        self.status = Status.closing
        try:
            self.sync(self._close, callback_timeout=10)
        except (OSError, RuntimeError) as error:
            log.debug("the scheduler did not confirm that the cluster closed: %s", error)
        self.status, self.scheduler_info["workers"] = Status.closed, {}

    def _close_at_down(self, service: Service, ticking: threading.Thread) -> None:
        while ticking.is_alive() and not service.folder.is_being_ended():
            ticking.join(_LOOK_FOR_DOWN_EVERY)
        if ticking.is_alive() or service.loop.state.is_revoked:
            log.warning("`autoscaler down` is closing cluster %s", self.name)
            self._shut_down()

    def _shut_down(self) -> None:
        # A forked child inherits the exit handler, but the nodes are its parent's.
        with self._closing:
            if self._service is None or os.getpid() != self._pid:
                return
            self.status = Status.closing
            try:
                self._stack.close()
            finally:
                self._service = None
                # Only now, so that an exit waits for a close that another thread has begun.
                atexit.unregister(self._shut_down)


class Adapting:
    """What `adapt` returns."""

    def __init__(self, cluster: HeterogeneousCluster, minimum: int, maximum: float) -> None:
        self._cluster, self.minimum, self.maximum = cluster, minimum, maximum

    @property
    def periodic_callback(self) -> bool:
        """Dask's widget reads this to tell an adaptive cluster from a manual one."""
        return self._cluster._adaptive is self

    def stop(self) -> None:
        """Keeps the cluster at its present size."""
        if self.periodic_callback:
            self._cluster._hold_size()


def _given(**arguments: object) -> dict[str, object]:
    return {name: value for name, value in arguments.items() if value is not _UNSET}


def _idle_timeout(interval: str | float | timedelta | None, wait_count: int | None) -> float:
    dasks_own = dask.config.get("distributed.adaptive")
    count = amount_of("wait_count", dasks_own["wait-count"] if wait_count is None else wait_count)
    return count * _seconds(dasks_own["interval"] if interval is None else interval)


def _seconds(duration: str | float | timedelta) -> float:
    return parse_duration(duration.total_seconds() if isinstance(duration, timedelta) else duration)


def _checked_name(name: str) -> str:
    return validated(ConfigFile, {"cluster_name": name, "available_instance_types": {"any": {}}}).cluster_name
