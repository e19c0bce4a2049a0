"""Finds and logs in to the head that `up` starts for a config."""

import contextlib
import subprocess
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from autoscaler.client.remote import RemoteHead, heads_folder
from autoscaler.config.cluster import Config
from autoscaler.config.schema import UP_TAKES_ONE_PROVIDER
from autoscaler.control.ports.clock import Clock, SystemClock
from autoscaler.control.ports.provider import Head
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.service.location import Location
from autoscaler.service.plugins import find_plugin, required_provider
from autoscaler.service.state_folder import StateFolder

if TYPE_CHECKING:
    from autoscaler.providers.aws.deployment.cluster import Cluster
    from autoscaler.providers.aws.deployment.rollout import Rollout

_STOPS_IN = 600.0


def cluster_of(
    config: Config,
    folder: StateFolder | None = None,
    clock: Clock | None = None,
    sleep: Callable[[float], None] = time.sleep,
) -> "Cluster | None":
    """The cluster that `up` manages, or None. If the file names no region, it is where the cluster has machines."""
    if config.settings.providers or not (
        make := getattr(find_plugin("provider", required_provider(config).name), "cluster", None)
    ):
        return None
    location = Location(config, folder or StateFolder(config.settings.cluster_name))
    cluster: Cluster = make(location.config, clock or SystemClock(), sleep)
    location.check(cluster.account.location())
    return cluster


def required_cluster(config: Config, command: str) -> "Cluster":
    if config.settings.providers:
        raise BadInput(config.document.located(UP_TAKES_ONE_PROVIDER, ("providers",)))
    if (cluster := cluster_of(config)) is None:
        message = f"`{command}` is for a head on aws; with this provider, start the loop here with `autoscaler run`"
        raise BadInput(config.document.located(message, ("provider",)))
    return cluster


def rollout_of(cluster: "Cluster", lifetime: float = 0) -> "Rollout":
    from autoscaler.providers.aws.deployment.rollout import Rollout

    config = cluster.config
    if config.obstacles:
        raise BadInput("\n".join(config.obstacles))
    engine = find_plugin("engine", config.engine.name) if config.engine else None
    return Rollout(cluster, getattr(engine, "head_service", None), lifetime)


def logged_in(cluster: "Cluster") -> RemoteHead:
    """The cluster's head, which is remembered, so that the commands that take no config find its loop too."""
    remote = cluster.remote(cluster.running_head())
    remote.remember()
    return remote


def run_on(remote: RemoteHead, command: str, *options: str, feed: str) -> int:
    """Runs a command on the head, with this process's output streams, and returns its exit status."""
    return subprocess.run(remote.ssh(command, *options), cwd=heads_folder(), input=feed, text=True).returncode


def stop_loop_on(cluster: "Cluster", head: Head) -> bool:
    """Runs `down` there, since only that ledger knows of instances that EC2 does not list yet. False if it cannot."""
    with contextlib.suppress(AutoscalerError, OSError, subprocess.TimeoutExpired):
        if head.state == "running" and cluster.has_served(head):
            (remote := cluster.remote(head)).remember()
            command = f"{remote.folder}/bin/autoscaler down --yes {remote.folder}/config/cluster.yaml"
            arguments = remote.ssh(command, "-n", "-o", "BatchMode=yes")
            return not subprocess.run(arguments, cwd=heads_folder(), capture_output=True, timeout=_STOPS_IN).returncode
    return False
