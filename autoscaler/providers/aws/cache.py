"""Keeps sizes, prices and zones from AWS on disk, for offline commands and for outages."""

import contextlib
import hashlib
import json
import os
import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from autoscaler.client.discovery import make_private_folder
from autoscaler.providers.aws.settings import Settings

_FORMAT = 1  # in the file's name, so that a new format starts a new file
_WRITING = threading.Lock()  # two providers in one region share a file


class Cache:
    """Values by section and key, each with the time at which AWS gave it. Losing the file loses nothing."""

    def __init__(self, settings: Settings, region: str) -> None:
        # An emulator's answers must not pass for AWS's, and one account's us-east-1a is another's us-east-1c.
        source = [settings.endpoint_url or os.environ.get("AWS_ENDPOINT_URL"), settings.profile, region]
        digest = hashlib.sha256(json.dumps(source).encode()).hexdigest()[:12]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._path = home / "autoscaler" / f"aws-{_FORMAT}-{digest}.json"
        self._sections = self._read()

    def values(self, section: str) -> dict[str, Any]:
        return {key: value for key, (_, value) in self._sections.get(section, {}).items()}

    def stale(self, section: str, keys: Iterable[str], now: float, lifetime: float) -> list[str]:
        entries = self._sections.get(section, {})
        return sorted({key for key in keys if key not in entries or not 0 <= now - entries[key][0] < lifetime})

    def store(self, section: str, values: Mapping[str, Any], now: float) -> None:
        with _WRITING, contextlib.suppress(OSError):
            # Another provider, or another cluster's loop, may have added to the file.
            for name, entries in self._read().items():
                own = self._sections.get(name, {})
                self._sections[name] = own | {
                    key: entry for key, entry in entries.items() if key not in own or entry[0] > own[key][0]
                }
            fresh = {key: (now, value) for key, value in values.items()}
            self._sections[section] = self._sections.get(section, {}) | fresh
            make_private_folder(self._path.parent)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                draft = Path(folder) / "draft"
                draft.write_text(json.dumps(self._sections), encoding="utf-8")
                draft.replace(self._path)

    def _read(self) -> dict[str, dict[str, tuple[float, Any]]]:
        try:
            return {
                section: {key: (float(at), value) for key, (at, value) in entries.items()}
                for section, entries in json.loads(self._path.read_bytes()).items()
            }
        except (OSError, ValueError, TypeError, AttributeError):
            return {}
