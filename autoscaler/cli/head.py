"""`up`, `exec` and `attach`: the commands for a cluster with a head of its own."""

import os
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from autoscaler.cli.options import ConfigPath, Yes
from autoscaler.cli.steps import Steps, confirm
from autoscaler.cli.terminal import complain, printable
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.values import format_duration

if TYPE_CHECKING:
    from autoscaler.client.remote import RemoteHead
    from autoscaler.providers.aws.deployment.cluster import Cluster
    from autoscaler.providers.aws.deployment.rollout import Rollout

EXEC_SETTINGS = {"allow_interspersed_args": False}


def up(
    config: ConfigPath,
    yes: Yes = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return as soon as the head is launched.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what it would do, and change nothing.")] = False,
) -> None:
    """Start a cluster on AWS, or send edits to it.

    It lists what it will make in the account and the cost, asks, and then starts a head that runs the engine and the
    loop.
    """
    from autoscaler.service.heads import required_cluster, rollout_of
    from autoscaler.service.plugins import read_config

    cluster = required_cluster(read_config(config, for_head=True), "up")
    rollout = rollout_of(cluster)
    show_plan(cluster, rollout)
    if dry_run:
        return
    if not yes:
        confirm("Go on?")
    started, path = time.monotonic(), printable(shlex.quote(str(config)))
    head_id = bring_up(cluster, rollout, waits=not no_wait)
    if no_wait:
        print(f"the head {head_id} continues its set-up; `autoscaler up {path}` waits for it")
        return
    print(f"cluster {cluster.name} is up after {format_duration(time.monotonic() - started)}, with the head {head_id}")
    print(f"  autoscaler exec {path} -- COMMAND\n  autoscaler status\n  autoscaler down {path}")


def show_plan(cluster: "Cluster", rollout: "Rollout") -> None:
    for warning in dict.fromkeys((*cluster.config.warnings, *rollout.warnings)):
        complain("warning", warning)
    print(f"cluster {cluster.name} in {rollout.place}")
    for heading, lines in (("uses, as they are:", rollout.reused), ("will:", rollout.actions)):
        if lines:
            print("\n".join([heading, *(f"  {printable(line)}" for line in lines)]))
    print(f"costs {rollout.cost}", flush=True)


def bring_up(cluster: "Cluster", rollout: "Rollout", waits: bool) -> str:
    from autoscaler.service.location import Location
    from autoscaler.service.state_folder import StateFolder

    folder = StateFolder(cluster.name)
    Location(cluster.config, folder).keep(cluster.account.location())
    with Steps() as steps:
        head_id = rollout.carry_out(steps)
        _remember(cluster, head_id)
        if waits:
            rollout.wait(steps, folder.path)
        if waits and (remote := _remember(cluster, head_id)):
            steps.begin(f"log in to {remote.user}@{remote.host}")
            try:
                remote.tunnel()
                steps.end()
            except AutoscalerError as error:
                steps.warn(str(error))
    return head_id


def _remember(cluster: "Cluster", head_id: str) -> "RemoteHead | None":
    if (head := cluster.machine.once_listed(head_id)) is None:
        return None
    (remote := cluster.remote(head)).remember()
    return remote


def exec_(
    config: ConfigPath,
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND", help="A command and its arguments, or one line of shell in quotes."),
    ],
) -> None:
    """Run a command on the head, in the cluster's environment.

    The exit status is the command's, or 255 if ssh fails.
    """
    words = command[1:] if command[0] == "--" else command
    if not any(word.strip() for word in words):
        raise BadInput("expected a command, as in: autoscaler exec CONFIG -- python train.py")
    _enter(config, "exec", words[0] if len(words) == 1 else " ".join(map(_quoted, words)))


def attach(config: ConfigPath) -> None:
    """Open a shell on the head, in the cluster's environment."""
    _enter(config, "attach", None)


def _quoted(word: str) -> str:
    """The user's shell has turned ~/app into a path of this machine, or was kept from doing so."""
    home = str(Path.home()).rstrip("/") + "/"
    for start in ("~/", home):
        if word.startswith(start) and start != "/":
            return "~/" + (shlex.quote(word.removeprefix(start)) if word != start else "")
    return shlex.quote(word)


def _enter(config: Path, name: str, command: str | None) -> NoReturn:
    from autoscaler.client.remote import heads_folder
    from autoscaler.service.heads import logged_in, required_cluster
    from autoscaler.service.plugins import read_config

    remote = logged_in(required_cluster(read_config(config, for_head=True), name))
    # With a terminal, Ctrl-C reaches the command. Without one, its two streams stay apart.
    arguments = remote.ssh(remote.entering(command), "-t" if sys.stdin.isatty() and sys.stdout.isatty() else "-T")
    os.chdir(heads_folder())
    os.execvp(arguments[0], arguments)
