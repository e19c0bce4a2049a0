"""Rewrites a Ray file's `head_start_ray_commands`, so that the head does not run Ray's own autoscaler."""

import re
from typing import Any

from autoscaler.config.ray_dialect.reading import Part

_KEY = "head_start_ray_commands"
_DEFAULT_PORT = 6379
_DEFAULT = "ulimit -n 65536; ray start --head --port={port} --object-manager-port=8076 --dashboard-host=0.0.0.0"
_SPACE = r"(?:[ \t]|\\\n)+"
_VALUE = rf"""(?:=|{_SPACE})((?:"[^"]*"|'[^']*')?(?:\$\([^)]*\)|\\.|[^\s;&|<>)"'\\])*)"""
# To the end of that one command, so that another program's --port is not taken for Ray's.
_RAY_START = re.compile(rf"""(?i:ray\w*|scripts)["}}]*{_SPACE}start\b(?:"[^"]*"|'[^']*'|\\[\s\S]|[<>]&|[^;&|\n])*""")
_HEAD = re.compile(r"(?<!\S)--head(?![\w-])")


def start_commands(top: Part, engine: dict[str, Any]) -> list[str]:
    """Also gives the engine the port that they name."""
    wanted = str(engine.get("head_port") or "")
    ports: list[str] = []

    def changed(found: re.Match[str]) -> str:
        if not _HEAD.search(command := found[0]):
            return command
        if "--redis-port" in command:
            raise top.error(_KEY, "Ray no longer has --redis-port; write --port")
        named = re.findall(rf"(?<!\S)--port{_VALUE}", command)
        ports.append(named[-1].strip("\"'") if named else wanted or str(_DEFAULT_PORT))
        added = " --no-monitor" * ("--no-monitor" not in command)
        added += f" --port={wanted}" if wanted.isdecimal() and not named else ""
        return _HEAD.sub(f"--head{added}", re.sub(f"{_SPACE}--autoscaling-config{_VALUE}", "", command), count=1)

    written = top.lines(_KEY) or [_DEFAULT.format(port=wanted if wanted.isdecimal() else _DEFAULT_PORT)]
    commands = [_RAY_START.sub(changed, command) for command in written]
    if not ports:
        top.warn(_KEY, "has no `ray start --head`; whatever starts the head must pass --no-monitor")
    elif re.fullmatch(r"[1-9][0-9]{0,4}", port := ports[-1]) and int(port) < 2**16:
        if wanted not in ("", port):
            raise top.error(_KEY, f"starts the head on port {port}, but engine.head_port is {wanted}")
        if int(port) != _DEFAULT_PORT and str(engine["type"]).lower() == "ray":
            engine["head_port"] = int(port)
    elif not wanted:
        raise top.error(_KEY, f"the head's port cannot be read from --port={port}; write a number, or engine.head_port")
    return commands
