"""Packs this installation for the head's loop, since the package is on no index."""

import contextlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

DISTRIBUTION = "hetero-autoscaler"
OLDEST_PYTHON = (3, 11)
_ROOT = Path(__file__).parents[3]


def archive() -> bytes:
    """The same bytes for the same code, so that it is sent once and restarts no loop."""
    paths = (path for path in sorted(_ROOT.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    files = {f"autoscaler/{path.relative_to(_ROOT).as_posix()}": path.read_bytes() for path in paths}
    version = metadata.version(DISTRIBUTION)
    about = f"Metadata-Version: 2.1\nName: {DISTRIBUTION}\nVersion: {version}\n"
    files[f"{DISTRIBUTION.replace('-', '_')}-{version}.dist-info/METADATA"] = about.encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as written:
        for name, data in files.items():
            written.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def requirements(engine: str | None) -> list[str]:
    """With the distribution of an engine that is a plug-in."""
    plugins = (each.dist for each in metadata.entry_points(group="autoscaler.engines") if each.name == engine)
    return [*map(str, _required_by(DISTRIBUTION)), *(f"{each.name}=={each.version}" for each in plugins if each)]


def installed_versions() -> list[str]:
    """Of all that the package needs, so that the head runs what this machine does."""
    versions: dict[str, str] = {}
    waiting = _required_by(DISTRIBUTION)
    while waiting:
        if (name := canonicalize_name(waiting.pop().name)) not in versions:
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
                waiting += _required_by(name)
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _required_by(distribution: str) -> list[Requirement]:
    listed = map(Requirement, metadata.requires(distribution) or ())
    return [each for each in listed if not each.marker or each.marker.evaluate({"extra": ""})]
