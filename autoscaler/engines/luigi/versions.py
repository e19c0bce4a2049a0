"""What each version of Luigi and of `autoscaler luigid` supports. The scheduler's version decides."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from packaging.version import InvalidVersion, Version

from autoscaler.model.errors import BadInput
from autoscaler.model.software import installed_version

OLDEST, NEWEST_TESTED = "3.5", "3.8"
SUPPORTED = f">={OLDEST}"
# What this package overrides. Were one renamed, Luigi would run on and ignore ours.
_OVERRIDDEN = {
    "scheduler.Scheduler": ("_has_resources", "_prune_tasks"),
    "scheduler.SimpleTaskState": ("get_state", "set_state", "get_batcher"),
    "server": ("Scheduler",),
    "interface": ("_WorkerSchedulerFactory",),
    "rpc.RemoteScheduler": ("_get_retryer",),
    "worker": ("load_task",),
    "worker.TaskProcess": ("_run_get_new_deps",),
    "worker.Worker": (
        "_add",
        "_add_task",
        "_get_work_task_id",
        "_run_task",
        "_create_task_process",
        "_handle_next_task",
    ),
}


def version_warnings(version: str) -> list[str]:
    try:
        release = Version(version).release[:2]
    except InvalidVersion:
        return []
    if release > Version(NEWEST_TESTED).release:
        return [f"Luigi {version} is newer than {NEWEST_TESTED}, the newest that was tested"]
    if release < Version(OLDEST).release:
        return [f"Luigi {version} is older than {OLDEST}, the oldest that was tested"]
    return []


def takes_fleet(survey: Mapping[str, Any]) -> bool:
    return "pool_fleet" in survey.get("calls", ())


def scheduler_warnings(survey: Mapping[str, Any]) -> list[str]:
    warnings = version_warnings(survey.get("versions", {}).get("version", ""))
    if not takes_fleet(survey):
        warnings.append(
            "`autoscaler luigid` comes from an older hetero-autoscaler: until it is restarted, `luigi-submit` cannot "
            "be used, and a task that is lost with its node waits for Luigi's retry_delay"
        )
    return warnings


def import_luigi() -> list[str]:
    """Refuses a Luigi that lacks what this package builds on, and returns the warnings about any other."""
    if find_spec("luigi") is None:
        raise BadInput("this command needs luigi: install hetero-autoscaler with its extra [luigi]")
    _import_server()
    version, missing = installed_version("luigi"), []
    for path, names in _OVERRIDDEN.items():
        module, _, kind = path.partition(".")
        owner: Any = import_module(f"luigi.{module}")
        owner = getattr(owner, kind, None) if kind else owner
        missing += [f"luigi.{path}.{name}" for name in names if not hasattr(owner, name)]
    if missing:
        raise BadInput(f"Luigi {version} has no {', '.join(missing)}; install one from {OLDEST} to {NEWEST_TESTED}")
    return version_warnings(version)


def _import_server() -> None:
    """Luigi up to 3.6 finds its templates with pkg_resources, which it does not require and setuptools has dropped."""
    try:
        import_module("luigi.server")
    except ModuleNotFoundError as error:
        if error.name != "pkg_resources":
            raise
        folder = Path(import_module("luigi").__path__[0])
        stand_in: Any = SimpleNamespace(resource_filename=lambda _, name: str(folder / name))
        sys.modules["pkg_resources"] = stand_in
        try:
            import_module("luigi.server")
        finally:
            del sys.modules["pkg_resources"]
