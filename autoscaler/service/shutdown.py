"""`autoscaler down`: stops every loop that can be reached, ends every instance, and sees that none comes back."""

import contextlib
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from autoscaler.client.discovery import running_loops
from autoscaler.client.remote import forget_head
from autoscaler.config.cluster import Config
from autoscaler.control.journal import log
from autoscaler.control.ledger import Ledger, LedgerError
from autoscaler.control.ports.clock import Clock, SystemClock
from autoscaler.control.ports.provider import (
    TRIAL_OWNER,
    Instance,
    Misconfigured,
    Phase,
    Provider,
    ProviderContext,
    Unreachable,
)
from autoscaler.control.state.backoff import FIRST_PAUSE
from autoscaler.control.state.lease import Runs, epoch_fact
from autoscaler.control.state.overrides import Overrides
from autoscaler.control.teardown import clear, revoke_lease, terminate_all
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.values import format_duration, plural
from autoscaler.service.heads import cluster_of, stop_loop_on
from autoscaler.service.identity import claim_for_cluster, may_be_for
from autoscaler.service.location import Location
from autoscaler.service.plugins import create_provider
from autoscaler.service.state_folder import FolderInUse, StateFolder
from autoscaler.service.stopping import stop_loops

if TYPE_CHECKING:
    from autoscaler.providers.aws.deployment.cluster import Cluster

_EXIT_TAKES = 2.0
_LONGEST_WATCH = 60.0
_TICKS_TO_BUY_AGAIN = 5


class Shutdown:
    def __init__(
        self,
        config: Config,
        state_dir: Path | None,
        clock: Clock | None = None,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        name, self._clock, self._sleep = config.settings.cluster_name, clock or SystemClock(), sleep
        self._config, self._loops = config, [loop for loop in running_loops() if not loop.dry_run]
        named = {loop: StateFolder(name, Path(loop.state_dir)) for loop in self._loops if loop.cluster_name == name}
        running = {loop: folder for loop, folder in named.items() if _may_be_for(folder, config)}
        self._running = list(running.values())
        # Without --state-dir, the ledger is that of the loop which runs, wherever it is.
        self._folder = self._running[0] if self._running and not state_dir else StateFolder(name, state_dir)
        self._providers: dict[str, Provider] = {}
        regions = []
        for key, part in config.parts().items():
            location = Location(part, self._folder, next((loop.locations.get(key) for loop in running), None))
            self._providers[key] = create_provider(ProviderContext(location.config, self._folder.path, self._clock))
            location.check(found := self._providers[key].location())
            regions += [found["region"]] if "region" in found else []
        self.where = f" in {' and '.join(dict.fromkeys(regions))}" if regions else ""
        self.cluster = cluster_of(
            config if config.settings.providers else location.config, self._folder, self._clock, sleep
        )

    def instance_ids(self) -> list[str]:
        """Of several providers, one that does not answer must not keep the others' instances running."""
        ids = []
        for provider in self._providers.values():
            with contextlib.suppress(*[Exception] * (len(self._providers) > 1)):
                ids += [each.id for each in _alive(provider)]
        return list(dict.fromkeys(ids))

    def head_ids(self) -> list[str]:
        cluster = self.cluster
        return [each.id for each in cluster.machine.heads()] if cluster and not cluster.is_this_machine else []

    def carry_out(self) -> list[str]:
        """Returns the ids that were ended. Whatever else fails, the instances are ended first."""
        name, source = self._config.settings.cluster_name, os.path.realpath(self._config.document.source)
        others = [loop for loop in self._loops if loop.cluster_name != name]
        for loop in (loop for loop in others if Path(loop.state_dir) == self._folder.path):
            raise BadInput(f"the state folder {loop.state_dir} belongs to cluster {loop.cluster_name}")
        ended: list[str] = []
        left = [
            f"this file's loop still runs as cluster {loop.cluster_name}; restore that cluster_name to stop it"
            for loop in others
            if loop.config_file == source
        ]
        with ExitStack() as stack:
            by_path = {each.path.resolve(): each for each in (self._folder, *self._running)}
            folders = [by_path[path] for path in sorted(by_path)]
            for folder in folders:
                stack.enter_context(folder.being_ended())
            left += self._end_heads(self.cluster) if self.cluster else []
            has_stopped = stop_loops(folders)
            ledger, in_use = self._ledger(stack)
            # The instances of a loop whose ledger had been deleted look like another's.
            are_known = has_stopped and ledger.fact("owner") is None
            endings = [
                _Ending(self._config, key, stack.enter_context(closing(provider)), ledger, self._clock, self._sleep)
                for key, provider in self._providers.items()
            ]
            is_revoked = any([each.revoke() for each in endings])  # noqa: C419 (every lease is revoked)
            if in_use and not is_revoked:
                raise AutoscalerError(f"{in_use}, which this command cannot stop; stop it there first")
            for each in endings:
                ended += each.end_instances(are_known or (is_revoked and not each.has_lease))
            if left := left + [problem for each in endings for problem in each.left]:
                raise AutoscalerError("\n".join(left))
            for each in endings:
                each.remove_what_is_stored()
        return ended

    def _end_heads(self, cluster: "Cluster") -> list[str]:
        """Runs before the workers are ended, since a head's service would start its loop again."""
        cluster.hold_loop()
        heads = cluster.heads_to_end()
        try:
            if heads:
                cluster.end(heads, are_stopped=all(stop_loop_on(cluster, head) for head in heads))
        except AutoscalerError as error:
            return [f"the head is still running, and may launch more nodes: {error}"]
        forget_head(cluster.name)
        return []

    def _ledger(self, stack: ExitStack) -> tuple[Ledger, FolderInUse | None]:
        """One in memory if the folder cannot be had. Also who has it, if that is a process that cannot be seen."""
        try:
            stack.enter_context(self._folder.locked(patience=_EXIT_TAKES))
            ledger = stack.enter_context(closing(Ledger(self._folder.ledger)))
            claim_for_cluster(ledger, self._config, self._folder)
            clear(ledger, "requests", "failures")
            Overrides(ledger).set_paused(False)
        except FolderInUse as in_use:
            return Ledger(), in_use
        except BadInput:
            raise
        except AutoscalerError as error:
            log.warning("finding the instances by their tags alone: %s", error)
            with contextlib.suppress(LedgerError):
                return Ledger.copy_of(self._folder.ledger), None
            return Ledger(), None
        return ledger, None


class _Ending:
    """Ends the part of the cluster that is on one provider."""

    def __init__(
        self,
        config: Config,
        name: str,
        provider: Provider,
        ledger: Ledger,
        clock: Clock,
        sleep: Callable[[float], None],
    ) -> None:
        self._config, self._name, self._provider, self._ledger = config, name, provider, ledger
        self._clock, self._sleep = clock, sleep
        self.has_lease = self._is_held_elsewhere = False
        self.left: list[str] = []  # what may still cost money

    def revoke(self) -> bool:
        try:
            lease = self._provider.read_lease()
            self._is_held_elsewhere = lease is not None and lease.holder not in ("", *Runs(self._ledger).earlier)
            self.has_lease = lease is not None and revoke_lease(self._provider)
        except AutoscalerError as error:
            problem = f"a loop on another machine may launch more nodes, as the lease could not be revoked: {error}"
            is_unknown = isinstance(error, Unreachable) and not self._ledger.fact(epoch_fact(self._name))
            if is_unknown:
                log.warning("%s", problem)
            elif self._is_held_elsewhere or isinstance(error, Unreachable) or not isinstance(error, Misconfigured):
                self._leave(problem)
        return self.has_lease

    def end_instances(self, are_loops_stopped: bool) -> list[str]:
        try:
            is_doubtful = self._is_held_elsewhere if self.has_lease else not are_loops_stopped and self._has_anothers()
            ended = self._terminate_all()
            return ended + (self._watch() if is_doubtful else [])
        except AutoscalerError as error:
            self._leave(str(error))
            return []

    def remove_what_is_stored(self) -> None:
        try:
            if self.has_lease:
                self._provider.remove_lease()
            self._provider.remove_secrets()
        except AutoscalerError as error:
            if self._config.engine:
                log.warning("%s", error)

    def _leave(self, problem: str) -> None:
        self.left.append(f"{self._name}: {problem}" if self._config.further_providers else problem)

    def _terminate_all(self) -> list[str]:
        name = self._name if self._config.further_providers else None
        return terminate_all(self._provider, self._ledger, self._clock.now, sleep=self._sleep, name=name)

    def _has_anothers(self) -> bool:
        own = {self._ledger.fact("owner"), *(self._ledger.fact("adopted_owners") or ()), TRIAL_OWNER}
        with contextlib.suppress(AutoscalerError):
            return (
                any(each.owner not in own for each in _alive(self._provider)) and not self._provider.stops_nodes_on_exit
            )
        return False

    def _watch(self) -> list[str]:
        """With a lease only a launch that was under way can still land. With none, a loop shows by buying again."""
        # A loop backs off when its new nodes end.
        to_buy_again = FIRST_PAUSE + min(_TICKS_TO_BUY_AGAIN * self._config.settings.interval, _LONGEST_WATCH)
        seconds = min(self._provider.listing_lag, _LONGEST_WATCH) if self.has_lease else to_buy_again
        log.info("another loop has run this cluster; watching for %s for more instances", format_duration(seconds))
        self._sleep(seconds)
        again = self._terminate_all()
        if self.has_lease and (lease := self._provider.read_lease()) and lease.holder:
            self._leave(
                "a loop was started again, perhaps by a service, and will launch nodes; stop it, and run this again"
            )
        elif again and not self.has_lease:
            bought = f"{plural(len(again), 'more instance')}, such as {again[0]}"
            self._leave(f"a loop that this command cannot reach has launched {bought}; stop it, and run this again")
        return again


def _alive(provider: Provider) -> list[Instance]:
    return [each for each in provider.list() if each.phase not in (Phase.ENDING, Phase.ENDED)]


def _may_be_for(folder: StateFolder, config: Config) -> bool:
    with contextlib.suppress(LedgerError), closing(Ledger.copy_of(folder.ledger)) as ledger:
        return may_be_for(ledger, config)
    return True
