"""`autoscaler validate`: finds why `run` or `up` would refuse a config, and what is likely to fail later.

A plug-in may help with these functions of a config. An engine: `lacks_head`, `head_endpoint`, and `check_start`,
which raises what `create` would. A provider: `online_warnings`, and `before_up`, the config without what `up` makes.
"""

import os
import socket
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.config.load import Role
from autoscaler.control.ports.provider import Resolved
from autoscaler.model.errors import BadInput, describe_error
from autoscaler.service.offline import provider_context, resolve_types
from autoscaler.service.plugins import create_provider, find_plugin, lacks_head

_CONNECT_SECONDS = 3.0


@dataclass
class Review:
    problems: list[str]
    warnings: list[str] = field(default_factory=list)
    is_for_up: bool = False  # the engine's head is the one that `up` starts
    type_count: int = 0


def review(config: Config, online: bool) -> Review:
    found = Review([*config.obstacles, *_missing_files(config)], list(config.warnings))
    found.is_for_up = lacks_head(config)
    if config.provider and not found.is_for_up:
        _check_engine(config, online, found)
    if online and config.obstacles and config.provider is None:
        return found
    if online:
        config = (found.is_for_up and _ask(config, "provider", "before_up")) or config
    for part in config.parts().values():
        if resolved := _resolved_online(part, found) if online else resolve_types(part):
            found.warnings += resolved.warnings
            found.type_count += len(resolved.types)
    return found


def _ask(config: Config, role: Role, function: str) -> Any:
    choice = config.provider if role == "provider" else config.engine
    answer = getattr(find_plugin(role, choice.name), function, None) if choice else None
    return answer(config) if answer else None


def _missing_files(config: Config) -> list[str]:
    settings, located = config.settings, config.document.located
    named = [(("files", path), source, "file or folder") for path, source in settings.files.items()]
    named += [(("api", key), getattr(settings.api, key), "file") for key in ("tls_cert", "tls_key")]
    # A path under the home of a user that does not exist stays as it is, and is missing.
    paths = ((at, config.folder / os.path.expanduser(written), what) for at, written, what in named if written)
    return [located(f"there is no {what} {path}", at) for at, path, what in paths if not os.path.exists(path)]


def _check_engine(config: Config, online: bool, found: Review) -> None:
    try:
        _ask(config, "engine", "check_start")
    except BadInput as error:
        found.problems.append(str(error))
    except ModuleNotFoundError as error:
        found.warnings.append(f"`run` needs {error.name}, which is not installed here")
    try:
        endpoint = _ask(config, "engine", "head_endpoint")
    except BadInput as error:
        # It may well be started, or named by the environment, between this and `run`.
        found.warnings.append(f"`run` would fail right now: {error}")
        return
    if online and endpoint:
        try:
            socket.create_connection(endpoint, _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            message = f"nothing answers at {endpoint[0]}:{endpoint[1]} from this machine ({cause})"
            found.warnings.append(config.document.located(message, ("engine", "address")))


def _resolved_online(config: Config, found: Review) -> Resolved | None:
    with closing(create_provider(provider_context(config))) as provider:
        problems = list(provider.diagnose(config))
    resolved = None
    try:
        resolved = resolve_types(config, online=True)
    except Exception as error:
        cause = describe_error(error)
        # The provider's own list has usually named it already.
        if not any(cause.rpartition(": ")[2] in problem for problem in problems):
            problems.append(cause)
    else:
        found.warnings += _ask(config, "provider", "online_warnings") or ()
    found.problems += problems
    return resolved
