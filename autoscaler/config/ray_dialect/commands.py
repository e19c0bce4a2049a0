"""Turns the setup, start and `docker` sections into one type's `setup_commands`.

Being part of the type, they are reloaded live and replace the nodes that they no longer describe. They leave two
shell functions behind for the Ray engine's join script: `in_ray_shell COMMAND` runs a command where Ray is installed,
and `start_ray_worker` runs the file's start commands there.
"""

import shlex
from dataclasses import dataclass, field, replace
from importlib import metadata

from autoscaler.config.ray_dialect.reading import Part

# What the join script exports, and a container does not inherit.
_PASSED_IN = (
    *("RAY_HEAD_IP", "RAY_HEAD_ADDRESS", "RAY_CLOUD_INSTANCE_ID", "RAY_NODE_TYPE_NAME"),
    *("RAY_OVERRIDE_RESOURCES", "RAY_OVERRIDE_LABELS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"),
)
# Ray gives each command a fresh interactive login shell, and files rely on that: one command edits ~/.bashrc for the
# next. The line break lets a command end in a comment.
_LOGIN_SHELL = """bash --login -i -c '. ~/.bashrc; export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore; ('"$1"$'\\n)'"""
# Over SSH each command is a new login, so `usermod -aG docker` takes effect for the next. Here sudo does that.
_LOGGED_IN_ANEW = """\
groups_of() { id -G "$@" | tr ' ' '\\n' | sort; }
anew() {
  if [ "$(groups_of)" != "$(groups_of "$(id -un)")" ] && sudo -n true 2>/dev/null; then
    set -- sudo -n -E -u "$(id -un)" -- "$@"
  fi
  "$@"
}"""
_DEFAULT_START = ['ulimit -n 65536; ray start --address="$RAY_HEAD_ADDRESS" --object-manager-port=8076']
_SHARED_MACHINE = "these workers share their machines, where `ray stop` and fixed ports would hit other nodes"
_FOR_THE_HEAD = dict.fromkeys(("head_image", "head_run_options"), "the head is yours to start")


@dataclass(frozen=True)
class _Container:
    image: str = ""
    name: str = "ray_container"
    tool: str = "docker"
    always_pull: bool = True
    options: list[str] = field(default_factory=list)
    worker_options: list[str] = field(default_factory=list)
    detects_gpus: bool = True
    sizes_shared_memory: bool = True

    def overridden_by(self, part: Part) -> "_Container":
        image, pull, worker_options = part.text("image"), part.flag("pull_before_run"), part.lines("worker_run_options")
        container = replace(
            self,
            image=part.text("worker_image") or image or self.image,
            name=part.text("container_name") or self.name,
            tool="podman" if part.flag("use_podman") else self.tool,
            always_pull=self.always_pull if pull is None else pull,
            options=self.options + (part.lines("run_options") or []),
            worker_options=self.worker_options if worker_options is None else worker_options,
            detects_gpus=not part.flag("disable_automatic_runtime_detection") and self.detects_gpus,
            sizes_shared_memory=not part.flag("disable_shm_size_detection") and self.sizes_shared_memory,
        )
        part.rest((), _FOR_THE_HEAD, strict=False)
        return container

    def start(self) -> list[str]:
        image, name, tool = shlex.quote(self.image), shlex.quote(self.name), f"anew {self.tool}"
        options = " ".join(option.strip() for option in (*self.options, *self.worker_options))
        lines = [
            "detected=()",
            ("" if self.always_pull else f"{tool} image inspect {image} >/dev/null 2>&1 || ") + f"{tool} pull {image}",
        ]
        if self.detects_gpus:
            has_gpus = f"{tool} info -f '{{{{.Runtimes}}}}' | grep -q nvidia && nvidia-smi >/dev/null 2>&1"
            lines.append(f"if {has_gpus}; then detected+=(--runtime=nvidia); fi")
        if self.sizes_shared_memory and "--shm-size" not in options:
            # The object store takes 30% of memory.
            third = """awk '/^MemAvailable:/ {printf "%.0f", $2 / 3}' /proc/meminfo"""
            lines.append(f'detected+=("--shm-size=$({third})k")')
        locale, passed = "-e LC_ALL=C.UTF-8 -e LANG=C.UTF-8", " ".join(f"-e {name}" for name in _PASSED_IN)
        return [
            *lines,
            # The options are shell text, as they are for Ray.
            f'{tool} run --rm --name {name} -d -it {locale} "${{detected[@]}}" {options} --net=host {image} bash',
            f"in_ray_shell() {{ {tool} exec {passed} {name} {_LOGIN_SHELL}; }}",
        ]


class WorkerCommands:
    def __init__(self, top: Part, cloud: str) -> None:
        self._shares_machine = cloud in ("local", "sge", "slurm")
        self._initialization = top.lines("initialization_commands") or []
        common = top.lines("setup_commands")
        if common is None:
            common = _install_ray() if cloud == "aws" else []
        self._common, self._worker_setup = common, top.lines("worker_setup_commands") or []
        if self._shares_machine:
            top.ignore("worker_start_ray_commands", _SHARED_MACHINE)
        self._start = top.lines("worker_start_ray_commands") or _DEFAULT_START
        if any("--redis-address" in command for command in self._start):
            top.refuse("worker_start_ray_commands", "Ray no longer has --redis-address; write --address")
        self._container = self._docker(top, _Container())

    def for_type(self, part: Part) -> list[str]:
        """A type's own lists replace the file's. The common `setup_commands` run either way."""
        initialization, own_setup = part.lines("initialization_commands"), part.lines("worker_setup_commands")
        first = self._initialization if initialization is None else initialization
        setup = [*self._common, *(self._worker_setup if own_setup is None else own_setup)]
        setup += part.lines("setup_commands") or []
        container = self._docker(part, self._container)
        if self._shares_machine:
            return [f"bash -c {shlex.quote(command)}" for command in (*first, *setup)]

        def call(command: str) -> str:
            # Ray's rule: a command that starts with `docker` is meant for the host.
            return f"{'on_host' if command.startswith(container.tool) else 'in_ray_shell'} {shlex.quote(command)}"

        return [
            _LOGGED_IN_ANEW,
            f"on_host() {{ anew {_LOGIN_SHELL}; }}",
            *(f"on_host {shlex.quote(command)}" for command in first),
            *(container.start() if container.image else ['in_ray_shell() { on_host "$1"; }']),
            *map(call, setup),
            f"start_ray_worker() {{ {' && '.join(map(call, self._start))}; }}",
        ]

    def _docker(self, part: Part, inherited: _Container) -> _Container:
        if self._shares_machine:
            part.ignore("docker", "these workers run as plain processes")
        return inherited.overridden_by(part.part("docker"))


def _install_ray() -> list[str]:
    """Ray's own default installs a nightly build, which a released head would turn away."""
    try:
        version = f"=={metadata.version('ray')}"
    except metadata.PackageNotFoundError:
        version = ""
    return [f"command -v ray || pip install {shlex.quote(f'ray[default]{version}')}"]
