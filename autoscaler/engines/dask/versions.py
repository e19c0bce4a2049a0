"""The versions of Dask that the engine is tested with."""

from collections.abc import Mapping

from packaging.specifiers import SpecifierSet

OLDEST, NEWEST_TESTED = "2024.8", "2026.11"
SUPPORTED = f">={OLDEST}"


def version_warnings(versions: Mapping[str, str]) -> list[str]:
    """`versions` are the scheduler's. No more hangs on them than this warning."""
    version = versions.get("distributed")
    if version is None or SpecifierSet(f"{SUPPORTED},<={NEWEST_TESTED}.99").contains(version, prereleases=True):
        return []
    return [f"the Dask scheduler has version {version}, and the engine is tested with {OLDEST} to {NEWEST_TESTED}"]
