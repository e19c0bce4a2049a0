"""Converts dask-jobqueue's worker settings to a type's size and set-up commands, and the engine's settings."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from autoscaler.cli.jobqueue.section import DEFAULTS, Section, lines, words
from autoscaler.config.fields import validated
from autoscaler.engines.dask.settings import Settings
from autoscaler.model.amounts import MEMORY, UNIT, parse_amount, plain_amount
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count, parse_duration, parse_name

_STAND_INS = {"cores": 1, "memory": "4GiB"}
_NANNY_ARGUMENTS = {
    "--memory-limit": "memory_limit",
    "--worker-port": "worker_port",
    "--nanny-port": "port",
    "--dashboard-address": "dashboard_address",
}
_WHY_NOT = {
    "--lifetime.*": "a node leaves before its wall time by itself; drain_before says how long before",
    "--(tls-.*|protocol)": "give the certificates as engine.tls",
    "--(nthreads|nworkers|nprocs)": "the type's CPU and processes decide that",
    ".*": "engine.worker_options takes the arguments of distributed.Nanny",
}
_NEEDS_SHELL = re.compile(r"^~|[$`]")
_UNFINISHED_LINE = re.compile(r"(?:\b(?:then|do|else|in)|[{(\\|]|&&)\s*$|<<|^\s*(?:fi|done|esac)\b")


class Worker:
    def __init__(self, section: Section) -> None:
        self._section = section
        self.settings: dict[tuple[str, ...], tuple[Any, str]] = {}  # by our path: the value, and their key
        self.directives: list[tuple[str, str]] = []
        self.setup_commands = self._prologue()
        cores = self._size("cores", section.take("cores", _positive))
        self.resources: dict[str, Any] = {"CPU": cores, "memory": self._size("memory", section.take("memory", _memory))}
        self.processes = section.take("processes", _positive) or _usual_processes(cores)
        for key in ("interface", "local-directory", "death-timeout", "python", "log-directory"):
            self._set(key, key, section.take(key, parse_name))
        self._scheduler_options()
        self._extra_arguments()
        section.refuse("worker-command", "every node runs distributed.Nanny")
        section.refuse("shared-temp-directory", "certificates reach the nodes through the provider's job_folder")
        if not re.fullmatch(r"#! ?\S*(/|env )(ba)?sh", section.take("shebang", str) or DEFAULTS["shebang"]):
            section.drop("shebang", "jobs run in bash; for a login shell, add `. /etc/profile` to setup_commands")

    def _size(self, key: str, value: Any) -> Any:
        if not value:
            self._section.note(key, f"is not set, so {_STAND_INS[key]} is assumed; write what your program passes")
        return value or _STAND_INS[key]

    def _prologue(self) -> list[str]:
        key = self._section.current("job-script-prologue", "env-extra")
        commands = self._section.take(key, lines) or []
        # It follows the directives, so its first lines can be more of them.
        while commands and commands[0].startswith(("#SBATCH", "#$")):
            self.directives.append((key, commands.pop(0)))
        # Each set-up command runs by itself.
        return ["\n".join(commands)] if any(map(_UNFINISHED_LINE.search, commands)) else commands

    def _set(self, setting: str, key: str, value: str | None) -> None:
        """One of the settings that may come from a key of its own, or from a flag in the list `key`."""
        if value is None:
            return
        needs_shell = _NEEDS_SHELL.search(value)
        if setting == "python" and " " in value:
            self._section.drop(key, "put this command in a script, and give its path as provider.python")
        elif setting in ("python", "local-directory") and needs_shell:
            variable = "AUTOSCALER_PYTHON" if setting == "python" else "DASK_TEMPORARY_DIRECTORY"
            self.setup_commands.append(f"export {variable}={value}")
        elif needs_shell and not value.startswith("~"):
            self._section.drop(key, "no shell expands it here; write its value", value)
        elif setting == "death-timeout":
            seconds = self._section.checked(key, parse_duration, value)
            self.settings["engine", "death_timeout"] = f"{seconds or DEFAULTS[setting]:g}s", key
        else:
            paths = {
                "interface": ("engine", "interface"),
                "python": ("provider", "python"),
                "log-directory": ("provider", "job_folder"),
            }
            self.settings[paths.get(setting, ("engine", "worker_options", setting.replace("-", "_")))] = value, key

    def _scheduler_options(self) -> None:
        key = "scheduler-options"
        for name, value in (self._section.take(key, _mapping) or {}).items():
            try:
                validated(Settings, {"scheduler_options": {name: value}})
                self.settings["engine", "scheduler_options", name.replace("-", "_")] = value, key
            except BadInput as error:
                self._section.drop(key, f"it {error}", name)

    def _extra_arguments(self) -> None:
        section = self._section
        key = section.current("worker-extra-args", "extra")
        preload = []
        for flag, value in _pairs(section.take(key, lambda written: words(" ".join(lines(written)))) or []):
            if flag == "--resources":
                self.resources |= section.checked(key, partial(self._per_node, key), value)
            elif flag == "--preload":
                preload.append(value)
            elif flag in ("--interface", "--local-directory", "--death-timeout") or flag in _NANNY_ARGUMENTS:
                self._set(_NANNY_ARGUMENTS.get(flag, flag[2:]), key, value or None)
            elif flag in ("--dashboard", "--no-dashboard"):
                self.settings["engine", "worker_options", "dashboard"] = flag == "--dashboard", key
            elif flag != "--nanny":
                why = next(why for pattern, why in _WHY_NOT.items() if re.fullmatch(pattern, flag, re.DOTALL))
                section.drop(key, why, f"{flag} {value}".strip())
        if preload:
            self.settings["engine", "worker_options", "preload"] = preload, key

    def _per_node(self, key: str, written: str) -> dict[str, float]:
        """`--resources` gives each process that much, and a type's resources are shared out."""
        amounts = {}
        for name, _, amount in (pair.partition("=") for pair in written.replace(",", " ").split()):
            if name.lower() in ("cpu", "memory") or (name.lower() == "gpu" and name != "GPU"):
                known = MEMORY if name.lower() == MEMORY else name.upper()
                self._section.note(key, f"tasks must ask for {name} as the type's own {known}")
            if name.lower() not in ("cpu", "memory"):
                amounts[name] = plain_amount(parse_amount(name, amount) * self.processes)
        return amounts


def _positive(written: object) -> int:
    return parse_count(written, least=1)


def _memory(written: object) -> str | int:
    size = parse_amount(MEMORY, written) // UNIT
    return written.strip() if isinstance(written, str) and size else size


def _mapping(written: object) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise BadInput(f"expected a mapping such as {{dashboard_address: ':8787'}}, got {shown(written)}")
    return written


def _usual_processes(cores: int) -> int:
    """dask-jobqueue's choice: one a core up to four, and then the least divisor that is not below the square root."""
    return cores if cores <= 4 else next(n for n in range(math.isqrt(cores - 1) + 1, cores + 1) if not cores % n)


def _pairs(arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Each flag, with what follows it up to the next."""
    starts = [index for index, word in enumerate(arguments) if word.startswith("--") or not index]
    for start, end in zip(starts, [*starts[1:], len(arguments)], strict=False):
        flag, _, value = arguments[start].partition("=")
        yield flag, " ".join([value, *arguments[start + 1 : end]]).strip()
