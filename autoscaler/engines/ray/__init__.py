"""The engine for Ray, which takes the place of Ray's own autoscaler."""

from dataclasses import replace
from importlib.util import find_spec

from autoscaler.config.cluster import Config
from autoscaler.config.command_warnings import Release, unsupported_pins
from autoscaler.control.ports.engine import Engine, EngineContext
from autoscaler.engines.ray.engine import RayEngine
from autoscaler.engines.ray.head import head_service, lacks_head
from autoscaler.engines.ray.settings import Settings, find_head, find_token
from autoscaler.engines.ray.versions import SUPPORTED, TESTED
from autoscaler.model.amounts import UNIT

__all__ = ["Settings", "check", "check_start", "create", "head_endpoint", "head_service", "lacks_head"]

_RELEASE = Release("ray|ray-(?:core|default|all)", r"(?:rayproject|anyscale)/ray[\w-]*", SUPPORTED, TESTED)


def check(config: Config) -> Config:
    assert config.engine is not None
    pins = () if config.engine.settings.allow_untested_version else unsupported_pins(config, _RELEASE)
    # Each of these would end every node of the type as it starts.
    obstacles = [
        config.document.located(problem, ("available_instance_types", kind.name, "resources", name))
        for kind in config.types
        for name, amount in kind.resources.items()
        if (problem := _why_ray_refuses(name, amount))
    ]
    return replace(config, obstacles=(*config.obstacles, *obstacles), warnings=(*config.warnings, *pins))


def check_start(config: Config) -> None:
    """A token in its usual place may come with the head, so only a file that the config names must be there."""
    assert config.engine is not None
    if config.engine.settings.token_file:
        find_token(config.engine.settings, config)
    _require_ray()


def head_endpoint(config: Config) -> tuple[str, int]:
    assert config.engine is not None
    host, port = find_head(config.engine.settings, config)
    return host.strip("[]"), port


def _require_ray() -> None:
    if find_spec("ray") is None:
        raise ModuleNotFoundError("No module named 'ray'", name="ray")


def _why_ray_refuses(name: str, amount: int) -> str | None:
    if name.startswith("node:__internal"):
        return "Ray reserves this name; choose another"
    return "a Ray node's resources are whole numbers" if amount % UNIT else None


def create(settings: Settings, context: EngineContext) -> Engine:
    _require_ray()
    return RayEngine(settings, context)
