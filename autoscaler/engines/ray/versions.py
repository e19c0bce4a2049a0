"""The supported versions of Ray, and the warnings for the others.

What a head reports is found from its answers, in gcs.py. A number decides only what no answer shows.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from autoscaler.model.errors import BadInput

OLDEST, NEWEST = (2, 44), (2, 61)
SUPPORTED = ">={}.{}".format(*OLDEST)
TESTED = f"{SUPPORTED},<{NEWEST[0]}.{NEWEST[1] + 1}"
_TOKENS, _WORKERS_OWN_FOLDER = (2, 52), (2, 55)


def _release(version: str) -> tuple[int, ...]:
    found = re.match(r"([0-9]+)\.([0-9]+)", version)
    return tuple(map(int, found.groups())) if found else NEWEST


def is_supported(version: str) -> bool:
    return bool(version) and _release(version) >= OLDEST


def has_tokens(version: str) -> bool:
    return _release(version) >= _TOKENS


def honours_temp_dir(version: str) -> bool:
    """Whether a worker's `ray start` does. An older one uses the same path as the head."""
    return _release(version) >= _WORKERS_OWN_FOLDER


def require_supported(version: str, whose: str) -> None:
    if not is_supported(version):
        raise BadInput(
            f"Ray {version} is not supported, and {whose} has it: the calls that an autoscaler needs are internal to "
            f"Ray. Install a version {SUPPORTED}, or set engine.allow_untested_version"
        )


def untested(version: str) -> Iterator[str]:
    if _release(version) > NEWEST:
        yield "Ray {} is newer than {}.{}, the last that this release was tested with".format(version, *NEWEST)


def shortcomings(version: str, state: Mapping[str, Any]) -> Iterator[str]:
    """Warnings about what a head of this version cannot report."""
    head = f"the head's Ray {version}"
    if not state["reports_selectors"]:
        yield f"{head} does not report the labels that waiting work selects; ask for a type by a custom resource"
    elif not all(group["reports_selectors"] for group in state["groups"]):
        yield f"{head} does not report a placement group's label selectors; ask for a type by a custom resource"
