"""Reads Ray's cluster files, by translating them to the native schema. Native keys may stand beside Ray's."""

from pathlib import Path
from typing import Any

from autoscaler.config.document import Document
from autoscaler.config.ray_dialect.commands import Commands
from autoscaler.config.ray_dialect.files import refuse_for_containers, shared_with_containers, translate_files
from autoscaler.config.ray_dialect.head import translate_head
from autoscaler.config.ray_dialect.node_types import DEFAULT_MAX_WORKERS, translate_types
from autoscaler.config.ray_dialect.provider import ProviderKeys, translate_provider
from autoscaler.config.ray_dialect.reading import Part, TranslatedDocument, Translation
from autoscaler.config.schema import ConfigFile

_RAY_DEFAULTS = {"max_workers": DEFAULT_MAX_WORKERS, "upscaling_speed": 1.0, "idle_timeout": "5m"}
_HEAD_IS_YOURS = "`up` starts a head only on aws; elsewhere, start the head yourself"
_IGNORED = {
    "head_setup_commands": _HEAD_IS_YOURS,
    "head_start_ray_commands": f"{_HEAD_IS_YOURS}, with --no-monitor",
    "head_node": _HEAD_IS_YOURS,
    "worker_nodes": "each type has its own node_config",
    "min_workers": "each type has its own min_workers",
    "initial_workers": "use a type's min_workers, or request_resources",
    "autoscaling_mode": "use upscaling_speed",
    "target_utilization_fraction": "use headroom to keep room free",
    "worker_default_node_type": "the cheapest type that fits is launched",
    "file_mounts_sync_continuously": "a worker gets its files when it boots",
    "no_restart": "running workers are never restarted",
    "metadata": "nothing reads it",
}
_RAYS_SMALLEST = {"cluster_name", "max_workers", "provider"}
_SIGNS_WITHOUT_TYPES = ("auth", "docker", "file_mounts", "worker_start_ray_commands", "idle_timeout_minutes")


def is_ray_file(data: object) -> bool:
    if not isinstance(data, dict):
        return False
    if any(key in data for key in ("available_node_types", "head_node_type", "head_node", "worker_nodes")):
        return True
    provider = data.get("provider")
    if data.keys() <= _RAYS_SMALLEST and isinstance(provider, dict) and provider.get("type") == "aws":
        return True
    return "available_instance_types" not in data and any(key in data for key in _SIGNS_WITHOUT_TYPES)


def translate(document: Document, provider_keys: ProviderKeys) -> Translation:
    """Raises BadInput, with a path in the user's own keys."""
    translation = Translation(document)
    top, native = Part(document.data, (), translation), translation.data
    native["provider"], cloud = translate_provider(top, provider_keys)
    native["engine"] = _engine(top)
    native |= translate_files(top, cloud, Path(document.source).parent)
    shared = shared_with_containers(native, top.peek("workdir"))
    commands = Commands(top, cloud, shared)
    native["available_instance_types"], heads_type = translate_types(top, commands, cloud)
    if cloud == "aws":
        translate_head(top, heads_type, commands, native)
    if commands.uses_docker:
        refuse_for_containers(top, shared)
    native |= top.duration_as("idle_timeout_minutes", 60, ("idle_timeout",))
    native |= _cluster_name(top)
    for key, value in (_RAY_DEFAULTS | top.rest(ConfigFile.model_fields, _IGNORED)).items():
        native.setdefault(key, value)
    return translation


def head_problem(document: Document) -> str:
    """Why a Ray file's keys for the head could not be translated, with the line and key. Empty if they could."""
    return document.head_problem if isinstance(document, TranslatedDocument) else ""


def _engine(top: Part) -> dict[str, Any]:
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
