"""`trial` and `logs`: the commands that show how a node boots."""

import shlex
import signal
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.head import bring_up, show_plan
from autoscaler.cli.options import ConfigPath, StateDir
from autoscaler.cli.steps import Steps
from autoscaler.cli.terminal import complain, printable_log
from autoscaler.client.connection import LoopNotRunning, NotFound, connect
from autoscaler.model.errors import AutoscalerError, BadInput, shown

if TYPE_CHECKING:
    from autoscaler.providers.aws.deployment.cluster import Cluster
    from autoscaler.providers.aws.deployment.rollout import Rollout

_TRIAL_HEAD_LASTS = 2 * 3600.0


def trial(
    config: ConfigPath,
    type_name: Annotated[
        str | None, typer.Argument(metavar="TYPE", help="The instance type to boot. Without it, the cheapest.")
    ] = None,
) -> None:
    """Test a config by booting one node.

    It waits for the node to join, shows the node's log, and terminates the node.
    """
    from autoscaler.cli.log_setup import log_to_stderr
    from autoscaler.service.heads import cluster_of
    from autoscaler.service.plugins import lacks_head, read_config
    from autoscaler.service.trial import Trial

    log_to_stderr()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    cluster = cluster_of(read_config(config, for_head=True))
    if cluster and not cluster.is_this_machine and (cluster.machine.find() or lacks_head(cluster.config)):
        raise typer.Exit(_through_head(cluster, type_name, config))
    with Steps() as steps:
        result = Trial(read_config(config), steps).run(type_name)
    if result.log:
        print(f"\n{printable_log(result.log)}\n", flush=True)
    if not result.has_passed:
        raise AutoscalerError(result.summary)
    print(result.summary)


def _through_head(cluster: "Cluster", type_name: str | None, path: Path) -> int:
    """Only a machine in the cluster's network can see a node join. A head that is started for this is ended again."""
    from autoscaler.service.heads import rollout_of
    from autoscaler.service.plugins import read_config
    from autoscaler.service.shutdown import Shutdown
    from autoscaler.service.trial import chosen_type

    rollout = rollout_of(cluster, _TRIAL_HEAD_LASTS)
    type_name = chosen_type(rollout.types, type_name).name
    if rollout.head:
        if cluster.config.settings.files:
            complain("note", "the node gets the `files` that `autoscaler up` last sent")
        return _run_on_head(cluster, rollout, type_name)
    print("the node needs a head to join, so a head is started for the trial and terminated after it")
    show_plan(cluster, rollout)
    try:
        bring_up(cluster, rollout, waits=True)
        return _run_on_head(cluster, rollout, type_name)
    finally:
        Shutdown(read_config(path), None).carry_out()
        print(f"the head is terminated; `autoscaler down {path} --all` removes the rest, which costs almost nothing")


def _run_on_head(cluster: "Cluster", rollout: "Rollout", type_name: str) -> int:
    from autoscaler.client.remote import SSH_FAILED
    from autoscaler.service.heads import logged_in, run_on

    remote, name = logged_in(cluster), cluster.name
    trying = shlex.join([f"{remote.folder}/bin/autoscaler", "trial", f"{name}.yaml", "--", type_name])
    command = f'cd "$(mktemp -d)" && trap \'rm -r "$PWD"\' EXIT && cat >{name}.yaml && {trying}'
    status = run_on(remote, command, "-T", feed=rollout.order.config_for(cluster.running_head().private_address))
    if status == SSH_FAILED:
        raise remote.unreachable()
    return status


def logs(
    node: Annotated[str, typer.Argument(metavar="NODE", help="A node's id, or `head`.")],
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", metavar="CONFIG", help="Read the log from this config's provider, which needs no running loop."
        ),
    ] = None,
    state_dir: StateDir = None,
) -> None:
    """Show a node's boot and worker log, even after it is gone."""
    if config is None and state_dir:
        raise BadInput("--state-dir goes with --config")
    text = _from_provider(node, config, state_dir) if config else _from_loop(node)
    if text.strip():
        print(printable_log(text))
    else:
        complain("note", f"{node} has left no log yet; on aws, a running node needs a bucket to send one")


def _from_loop(node: str) -> str:
    try:
        return str(connect().call("GET", "/v1/logs", query={"node": node})["log"])
    except NotFound as error:
        raise BadInput(str(error)) from None
    except LoopNotRunning as error:
        raise LoopNotRunning(f"{error}\nWith --config CONFIG, logs are read without a loop.") from None


def _from_provider(node: str, path: Path, state_dir: Path | None) -> str:
    from autoscaler.control.ports.provider import ProviderContext
    from autoscaler.service.heads import cluster_of
    from autoscaler.service.plugins import create_provider, read_config
    from autoscaler.service.state_folder import StateFolder

    config = read_config(path)
    folder = StateFolder(config.settings.cluster_name, state_dir)
    missing: str | None = None
    if cluster := cluster_of(config, folder):
        config = cluster.config
        if node == "head":
            node, missing = cluster.last_head_id(), ""
    for part in config.parts().values():
        with closing(create_provider(ProviderContext(part, folder.path))) as provider:
            if (text := provider.node_log(node) or missing) is not None:
                return text
    raise BadInput(f"cluster {config.settings.cluster_name} has no log of a node {shown(node)}")
