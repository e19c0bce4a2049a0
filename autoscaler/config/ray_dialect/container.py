"""Translates a Ray file's `docker` section into the commands that start its container."""

import re
import shlex
from dataclasses import dataclass, field, replace

from autoscaler.config.ray_dialect.reading import Part
from autoscaler.config.ray_dialect.shell import ATTACHED_SHELL, LOGIN_SHELL, quoted_path

# What the caller exports, and a container does not inherit.
_PASSED_IN = (
    *("RAY_HEAD_IP", "RAY_HEAD_ADDRESS", "RAY_CLOUD_INSTANCE_ID", "RAY_NODE_TYPE_NAME"),
    *("RAY_OVERRIDE_RESOURCES", "RAY_OVERRIDE_LABELS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"),
)
_PASSED_IN_ON_HEAD = (*_PASSED_IN, "RAY_ADDRESS", "AUTOSCALER_ADDRESS", "AUTOSCALER_TOKEN", "RAY_enable_autoscaler_v2")
_FOR_THE_HEAD = dict.fromkeys(("head_image", "head_run_options"), "on aws the head has the file's own docker section")
_CHANGES_HOME = re.compile(r"""\s*(--user\b|-u|(-e|--env)[= ]*["']?HOME=)""")


@dataclass(frozen=True)
class Container:
    image: str = ""
    name: str = "ray_container"
    tool: str = "docker"
    always_pull: bool = True
    options: list[str] = field(default_factory=list)
    role_options: list[str] = field(default_factory=list)  # the workers' alone, or the head's
    detects_gpus: bool = True
    sizes_shared_memory: bool = True
    mounts: tuple[str, ...] = ()  # paths that it shares with the host
    workdir: str = ""

    def overridden_by(self, part: Part) -> "Container":
        image, pull, worker_options = part.text("image"), part.flag("pull_before_run"), part.lines("worker_run_options")
        container = replace(
            self,
            image=part.text("worker_image") or image or self.image,
            name=part.text("container_name") or self.name,
            tool="podman" if part.flag("use_podman") else self.tool,
            always_pull=self.always_pull if pull is None else pull,
            options=self.options + (part.lines("run_options") or []),
            role_options=self.role_options if worker_options is None else worker_options,
            detects_gpus=not part.flag("disable_automatic_runtime_detection") and self.detects_gpus,
            sizes_shared_memory=not part.flag("disable_shm_size_detection") and self.sizes_shared_memory,
        )
        part.rest((), _FOR_THE_HEAD, strict=False)
        return container

    def for_head(self, part: Part) -> "Container":
        image = part.text("head_image") or part.text("image") or ""
        return replace(self, image=image, role_options=part.lines("head_run_options") or [])

    def start_on_worker(self) -> list[str]:
        return [
            *self._preparations(),
            f"{self._tool} run --rm {self._arguments(self._options)}",
            f"in_ray_shell() {{ {self._tool} exec {self._target(_PASSED_IN)} {LOGIN_SHELL}; }}",
        ]

    def start_on_head(self) -> list[str]:
        """The container outlives a reboot with all that the set-up put in it, and a new set-up replaces it."""
        target, options = self._target(_PASSED_IN_ON_HEAD), re.sub(r"(?<!\S)--rm(=true)?(?!\S)", "", self._options)
        attached = "local attached=-i; if [ -t 0 ] && [ -t 1 ]; then attached=-it; fi"
        return [
            *self._preparations(),
            f"{self._tool} rm -f {shlex.quote(self.name)} >/dev/null 2>&1 || true",
            f"{self._tool} run {self._arguments(options)}",
            f"in_ray_shell() {{ {self._tool} exec {target} {LOGIN_SHELL}; }}",
            f'exec_in_ray_shell() {{ {attached}; {self._tool} exec "$attached" {target} {ATTACHED_SHELL}; }}',
        ]

    def resume(self) -> str:
        return f"{self._tool} start {shlex.quote(self.name)} >/dev/null"

    @property
    def _tool(self) -> str:
        return f"anew {self.tool}"

    @property
    def _options(self) -> str:
        """Shell text, as they are for Ray."""
        return " ".join(option.strip() for option in (*self.options, *self.role_options))

    def _arguments(self, options: str) -> str:
        image, name, locale = shlex.quote(self.image), shlex.quote(self.name), "-e LC_ALL=C.UTF-8 -e LANG=C.UTF-8"
        return f'--name {name} -d -it {locale} "${{detected[@]}}" {options} --net=host {image} bash'

    def _target(self, passed: tuple[str, ...]) -> str:
        return " ".join([*(f"-e {name}" for name in passed), shlex.quote(self.name)])

    def _preparations(self) -> list[str]:
        image, tool = shlex.quote(self.image), self._tool
        lines = [
            "detected=()",
            ("" if self.always_pull else f"{tool} image inspect {image} >/dev/null 2>&1 || ") + f"{tool} pull {image}",
        ]
        if self.detects_gpus:
            has_gpus = f"{tool} info -f '{{{{.Runtimes}}}}' | grep -q nvidia && nvidia-smi >/dev/null 2>&1"
            lines.append(f"if {has_gpus}; then detected+=(--runtime=nvidia); fi")
        if self.sizes_shared_memory and "--shm-size" not in self._options:
            # The object store takes 30% of memory.
            third = """awk '/^MemAvailable:/ {printf "%.0f", $2 / 3}' /proc/meminfo"""
            lines.append(f'detected+=("--shm-size=$({third})k")')
        return lines + self._shared_paths()

    def _shared_paths(self) -> list[str]:
        lines = []
        if any(path.startswith("~") for path in (*self.mounts, self.workdir)):
            as_user = [option.strip() for option in (*self.options, *self.role_options) if _CHANGES_HOME.match(option)]
            ask = [self._tool, "run --rm", *as_user, "--entrypoint printenv", shlex.quote(self.image), "HOME"]
            lines.append(f"container_home=$({' '.join(ask)})")
        for path in self.mounts:
            outside, inside = quoted_path(path, "HOME"), quoted_path(path, "container_home")
            # In place of a synced file that does not exist, docker would make a folder that root owns.
            lines.append(f"if [ -e {outside} ]; then detected+=(-v {outside}:{inside}); fi")
        if self.workdir:
            lines.append(f"detected+=(--workdir {quoted_path(self.workdir, 'container_home')})")
        return lines
