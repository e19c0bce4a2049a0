"""Turns the setup, start and `docker` sections into the `setup_commands` of each type and of the head.

Being part of the type, they are reloaded live and replace the nodes that they no longer describe. They leave shell
functions behind: `in_ray_shell COMMAND` runs a command where Ray is installed, and `start_ray_worker` or
`start_ray_head` runs the file's start commands there. The head also has `exec_in_ray_shell COMMAND`, for `exec`.
"""

import shlex
from importlib import metadata
from typing import Any

from autoscaler.config.ray_dialect.container import Container
from autoscaler.config.ray_dialect.files import Shared
from autoscaler.config.ray_dialect.reading import Part
from autoscaler.config.ray_dialect.shell import ATTACHED_SHELL, LOGGED_IN_ANEW, LOGIN_SHELL

_DEFAULT_START = ['ulimit -n 65536; ray start --address="$RAY_HEAD_ADDRESS" --object-manager-port=8076']
_SHARED_MACHINE = "these workers share their machines, where `ray stop` and fixed ports would affect other nodes"
_ON_THE_HOST = 'in_ray_shell() { on_host "$1"; }'


class Commands:
    def __init__(self, top: Part, cloud: str, shared: Shared) -> None:
        self._shares_machine, self._is_on_aws = cloud in ("local", "sge", "slurm"), cloud == "aws"
        self._initialization = top.lines("initialization_commands") or []
        self._common, self._worker_setup = top.lines("setup_commands"), top.lines("worker_setup_commands") or []
        self._written_install = top.peek("install_engine")
        if self._shares_machine:
            top.ignore("worker_start_ray_commands", _SHARED_MACHINE)
        self._start = top.lines("worker_start_ray_commands") or _DEFAULT_START
        if any("--redis-address" in command for command in self._start):
            top.refuse("worker_start_ray_commands", "Ray no longer has --redis-address; write --address")
        docker = self._docker(top)
        self._docker_for_head = docker.copy()
        if self._is_on_aws:
            docker.take("head_image")
            docker.take("head_run_options")
        self._container = Container(mounts=shared.paths, workdir=shared.workdir).overridden_by(docker)
        self.uses_docker = False  # in any of the commands made so far

    def for_type(self, part: Part) -> dict[str, Any]:
        """A type's own lists replace the file's. The common `setup_commands` run either way."""
        initialization, own_setup = part.lines("initialization_commands"), part.lines("worker_setup_commands")
        first = self._initialization if initialization is None else initialization
        common = _install_ray() if self._common is None and self._is_on_aws else self._common or []
        setup = [*common, *(self._worker_setup if own_setup is None else own_setup)]
        setup += part.lines("setup_commands") or []
        container = self._container.overridden_by(self._docker(part))
        if self._shares_machine:
            return {"setup_commands": [f"bash -c {shlex.quote(command)}" for command in (*first, *setup)]}
        self.uses_docker |= bool(container.image)
        commands = [
            *_on_host(first),
            *(container.start_on_worker() if container.image else [_ON_THE_HOST]),
            *_calls(setup, container),
            f"start_ray_worker() {{ {' && '.join(_calls(self._start, container))}; }}",
        ]
        return {"setup_commands": commands, **self._install_engine(container)}

    def for_head(self, own_setup: list[str], start: list[str], written_install: object) -> dict[str, Any]:
        """As in Ray, the sections of the head's type are for its workers alone."""
        container = self._container.for_head(self._docker_for_head)
        self.uses_docker |= bool(container.image)
        install = self._install_engine(container)
        choices = (written_install, self._written_install, install.get("install_engine"))
        has_ray = next((choice for choice in choices if choice is not None), None) is True
        common = _install_ray() if self._common is None and not has_ray else self._common or []
        on_the_host = [_ON_THE_HOST, f"exec_in_ray_shell() {{ anew {ATTACHED_SHELL}; }}"]
        starting = [*([container.resume()] if container.image else []), *_calls(start, container)]
        commands = [
            *_on_host(self._initialization),
            *(container.start_on_head() if container.image else on_the_host),
            *_calls([*common, *own_setup], container),
            f"start_ray_head() {{ {' && '.join(starting)}; }}",
        ]
        return {"setup_commands": commands, **install}

    def _install_engine(self, container: Container) -> dict[str, bool]:
        if not self._is_on_aws or self._written_install is not None:
            return {}
        if container.image:
            return {"install_engine": False}
        return {"install_engine": True} if self._common is None else {}

    def _docker(self, part: Part) -> Part:
        if self._shares_machine:
            part.ignore("docker", "these workers run as plain processes")
        return part.part("docker")


def _on_host(initialization: list[str]) -> list[str]:
    calls = (f"on_host {shlex.quote(command)}" for command in initialization)
    return [LOGGED_IN_ANEW, f"on_host() {{ anew {LOGIN_SHELL}; }}", *calls]


def _calls(commands: list[str], container: Container) -> list[str]:
    """Ray's rule: a command that starts with `docker` is meant for the host."""
    return [
        f"{'on_host' if each.startswith(container.tool) else 'in_ray_shell'} {shlex.quote(each)}" for each in commands
    ]


def _install_ray() -> list[str]:
    """Ray's own default installs a nightly build, which a released head would turn away."""
    try:
        version = f"=={metadata.version('ray')}"
    except metadata.PackageNotFoundError:
        version = ""
    return [f"command -v ray || pip install {shlex.quote(f'ray[default]{version}')}"]
