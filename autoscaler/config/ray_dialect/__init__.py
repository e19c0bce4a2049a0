"""Reads Ray's cluster files, by translating them to the native schema. Native keys may stand beside Ray's."""

from typing import Any

from autoscaler.config.document import Document
from autoscaler.config.ray_dialect.commands import WorkerCommands
from autoscaler.config.ray_dialect.node_types import DEFAULT_MAX_WORKERS, translate_types
from autoscaler.config.ray_dialect.provider import ProviderKeys, translate_provider
from autoscaler.config.ray_dialect.reading import Part, Translation
from autoscaler.config.schema import ConfigFile

_RAY_DEFAULTS = {"max_workers": DEFAULT_MAX_WORKERS, "upscaling_speed": 1.0, "idle_timeout": "5m"}
_HEAD_IS_YOURS = "the head is yours to start"
_NOTHING_IS_COPIED = "no files are copied to workers"
_IGNORED = {
    "head_setup_commands": _HEAD_IS_YOURS,
    "head_start_ray_commands": f"{_HEAD_IS_YOURS}, with --no-monitor",
    "head_node": _HEAD_IS_YOURS,
    "worker_nodes": "each type has its own node_config",
    "min_workers": "each type has its own min_workers",
    "initial_workers": "use a type's min_workers, or request_resources",
    "autoscaling_mode": "use upscaling_speed",
    "target_utilization_fraction": "headroom keeps room free",
    "worker_default_node_type": "the cheapest type that fits is bought",
    "file_mounts_sync_continuously": _NOTHING_IS_COPIED,
    "rsync_exclude": _NOTHING_IS_COPIED,
    "rsync_filter": _NOTHING_IS_COPIED,
    "no_restart": "running workers are never restarted",
    "metadata": "nothing reads it",
}
_SIGNS_WITHOUT_TYPES = ("auth", "docker", "file_mounts", "worker_start_ray_commands", "idle_timeout_minutes")


def is_ray_file(data: object) -> bool:
    if not isinstance(data, dict):
        return False
    if any(key in data for key in ("available_node_types", "head_node_type", "head_node", "worker_nodes")):
        return True
    return "available_instance_types" not in data and any(key in data for key in _SIGNS_WITHOUT_TYPES)


def translate(document: Document, provider_keys: ProviderKeys) -> Translation:
    """Raises BadInput, with a path in the user's own keys."""
    translation = Translation(document)
    top, native = Part(document.data, (), translation), translation.data
    native["provider"], cloud = translate_provider(top, provider_keys)
    native["engine"] = _engine(top)
    native["available_instance_types"] = translate_types(top, WorkerCommands(top, cloud), cloud)
    native |= top.duration_as("idle_timeout_minutes", 60, ("idle_timeout",))
    native |= _cluster_name(top)
    for key in ("file_mounts", "cluster_synced_files"):
        if top.take(key):
            top.refuse(key, f"{_NOTHING_IS_COPIED}; put them in the image or fetch them in setup_commands")
    for key, value in (_RAY_DEFAULTS | top.rest(ConfigFile.model_fields, _IGNORED)).items():
        native.setdefault(key, value)
    return translation


def _engine(top: Part) -> object:
    written = top.take("engine")
    if not isinstance(written, dict | None):
        written = {"type": written}
    engine = {"type": "ray", **(written or {})}
    if str(engine["type"]).lower() == "ray" and "auth_mode" not in engine and (mode := top.take("auth_mode")):
        engine["auth_mode"] = mode
        top.stands_for(("engine", "auth_mode"), "auth_mode")
    return engine


def _cluster_name(top: Part) -> dict[str, Any]:
    """Ray takes spaces, while here the name is also a folder's."""
    written = top.take("cluster_name")
    if not isinstance(written, str):
        return {"cluster_name": written}
    name = written.strip().replace(" ", "-")
    if name != written.strip():
        top.warn("cluster_name", f"is taken as {name}")
    return {"cluster_name": name}
