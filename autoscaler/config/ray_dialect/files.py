"""Translates a Ray file's `file_mounts`, `cluster_synced_files` and `rsync_` keys."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscaler.config.fields import as_list
from autoscaler.config.ray_dialect.reading import Part
from autoscaler.config.ray_dialect.rsync import as_gitignore
from autoscaler.config.software import parse_destination
from autoscaler.model.errors import BadInput

_NOT_COPIED = "files are copied to nodes only on aws"
_NATIVE = {
    "cluster_synced_files": "synced_files",
    "rsync_exclude": "files_exclude",
    "rsync_filter": "files_exclude_from",
}


@dataclass(frozen=True)
class Shared:
    """The host's paths that a container must mount."""

    paths: tuple[str, ...] = ()
    workdir: str = ""


def translate_files(top: Part, cloud: str, folder: Path) -> dict[str, Any]:
    """With no provider they are read as on aws, since the file is then only planned with."""
    if cloud not in ("aws", "", "none"):
        for key in ("file_mounts", "cluster_synced_files"):
            if top.take(key):
                top.refuse(key, f"{_NOT_COPIED}; put them where the workers see them, or fetch them in setup_commands")
        for key in ("rsync_exclude", "rsync_filter"):
            top.ignore(key, _NOT_COPIED)
        return {}
    native = {"files": _files(top, folder), "synced_files": top.take("synced_files")}
    if top.peek("cluster_synced_files"):
        native["synced_files"] = _joined(top, "cluster_synced_files", top.lines("cluster_synced_files"), native)
    top.take("cluster_synced_files")
    native |= {key: top.take(key) for key in ("files_exclude", "files_exclude_from")}
    # A pattern that cannot be read might have kept a secret at home, so it is passed over only with nothing to copy.
    with top.ignoring_errors(not (native["files"] or native["synced_files"])):
        excludes = as_gitignore(top.lines("rsync_exclude") or [])
        native["files_exclude"] = _joined(top, "rsync_exclude", excludes, native)
    with top.ignoring_errors(not (native["files"] or native["synced_files"])):
        native["files_exclude_from"] = _joined(top, "rsync_filter", top.lines("rsync_filter"), native)
    return {key: value for key, value in native.items() if value is not None}


def _joined(top: Part, key: str, translated: list[str] | None, native: dict[str, Any]) -> object:
    """With what the file has under the native key."""
    written = as_list(native[_NATIVE[key]])
    if written is None:
        top.stands_for((_NATIVE[key],), key)
    return [*(written or ()), *(translated or ())] if isinstance(written, list | None) else written


def _files(top: Part, folder: Path) -> dict[str, Any]:
    mounts, files = top.part("file_mounts"), top.part("files").take_all()
    for written in mounts.unread():
        if not (source := mounts.text(written)):
            raise mounts.error(written, "expected the path of a file or folder on this machine")
        if not os.path.exists(folder / os.path.expanduser(source)) and os.path.exists(source):
            source = os.path.abspath(source)  # Ray starts at the current folder
        # rsync puts a file inside a destination that is a folder.
        is_into_folder = written.endswith("/") or written == "~"
        is_file = os.path.isfile(folder / os.path.expanduser(source))
        path = f"{written.rstrip('/')}/{Path(source).name}" if is_into_folder and is_file else written
        try:
            destination = parse_destination(path)
        except BadInput as error:
            raise error.under(*mounts.path, written) from None
        mounts.stands_for(("files", destination), written)
        files.setdefault(destination, source)
    return files


def shared_with_containers(native: dict[str, Any], workdir: object) -> Shared:
    """Skips values that are not paths, since the schema reports those."""
    synced = as_list(native.get("synced_files"))
    paths = map(_path, [*native.get("files", ()), *(synced if isinstance(synced, list) else ())])
    return Shared(tuple(sorted(set(filter(None, paths)))), "" if workdir is None else _path(workdir))


def _path(written: object) -> str:
    try:
        return parse_destination(written)
    except BadInput:
        return ""


def refuse_for_containers(top: Part, shared: Shared) -> None:
    if top.peek("packages"):
        remedy = "put them in the image, or `pip install` them in setup_commands"
        top.refuse("packages", f"are installed on the host, where a docker container does not see them; {remedy}")
    for path in shared.paths:
        if path == "~":
            top.refuse("docker", "files at ~ would hide the container's own home folder; put them in one such as ~/app")
        elif ":" in path:
            top.refuse("docker", f"cannot mount {path}, which has a colon")
