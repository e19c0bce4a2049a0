"""Reads one section of a dask-jobqueue file, and tracks which keys were read, so that the rest get a warning."""

import shlex
from collections.abc import Callable
from typing import Any, TypeVar

from autoscaler.config.document import Document
from autoscaler.model.errors import BadInput, did_you_mean, shown

T = TypeVar("T")
# Those of dask-jobqueue 0.9 that are not empty.
DEFAULTS: dict[str, Any] = {
    "name": "dask-worker",
    "death-timeout": 60,
    "worker-command": "distributed.cli.dask_worker",
    "shebang": "#!/usr/bin/env bash",
    "walltime": "00:30:00",
}
_OTHER_DEFAULTS: dict[str, dict[str, Any]] = {
    "lsf": {"walltime": "00:30", "use-stdin": True},
    "htcondor": {"shebang": "#!/usr/bin/env condor_submit"},
}
_EMPTY: tuple[object, ...] = (None, "", [], {})


class Section:
    def __init__(self, document: Document, name: str, notes: list[str]) -> None:
        self.name = self.type_name = name
        self._document, self._notes, self._read = document, notes, set[str]()
        self._data = document.data["jobqueue"][name] or {}
        if not isinstance(self._data, dict):
            message = f"expected a section with keys such as cores, got {shown(self._data)}"
            raise BadInput(document.located(message, ("jobqueue", name)))
        self._defaults = DEFAULTS | _OTHER_DEFAULTS.get(name, {})
        # Dask takes dashes and underscores alike.
        self._spelled = {key.replace("_", "-"): key for key in self._data}

    @property
    def is_used(self) -> bool:
        """dask-jobqueue's template has a section for every queue, and people leave the others as they are."""
        return any(self._is_set(key) for key in self._spelled)

    def has(self, key: str) -> bool:
        return key in self._spelled

    def take(self, key: str, parse: Callable[[Any], T]) -> T | None:
        self._read.add(key)
        value = self._data[self._spelled[key]] if self.has(key) else self._defaults.get(key)
        return None if value in _EMPTY else self.checked(key, parse, value)

    def current(self, key: str, former: str) -> str:
        """Which of a key and its former name counts."""
        self._read |= {key, former}
        if self._is_set(key) and self._is_set(former):
            self.drop(former, f"dask-jobqueue ignores it beside {key}")
        return former if self._is_set(former) and not self._is_set(key) else key

    def checked(self, key: str | None, parse: Callable[[Any], T], value: object) -> T:
        try:
            return parse(value)
        except BadInput as error:
            raise BadInput(self._located(key, str(error))) from None

    def refuse(self, key: str, why: str) -> None:
        """For a key that has no counterpart."""
        self._read.add(key)
        if self._is_set(key):
            self.drop(key, why)

    def drop(self, key: str, why: str, part: str = "") -> None:
        self.note(key, f"{shown(part) + ' ' if part else ''}is not carried over: {why}")

    def note(self, key: str, text: str) -> None:
        self._notes.append(self._located(key, text))

    def name_the_rest(self) -> None:
        for key, written in ((key.replace("_", "-"), key) for key in self._data):
            if self._spelled[key] != written:
                self.drop(written, f"{self._spelled[key]} is the same key")
            elif key not in self._read and self._is_set(key):
                hint = "" if "epilogue" in key else did_you_mean(key, self._read)  # the prologue is no near miss
                self.drop(key, f"dask-jobqueue does not read it for this queue{hint}")

    def _is_set(self, key: str) -> bool:
        return self.has(key) and self._data[self._spelled[key]] not in (*_EMPTY, self._defaults.get(key))

    def _located(self, key: str | None, text: str) -> str:
        at = () if key is None else (key if key in self._data else self._spelled.get(key, key),)
        return self._document.located(text, ("jobqueue", self.name, *at))


def lines(written: object) -> list[str]:
    entries = written if isinstance(written, list) else [written]
    if wrong := [each for each in entries if isinstance(each, dict | list | bool)]:
        raise BadInput(f"expected a list of text, got {shown(wrong[0])}; quote a line that holds a colon")
    return [str(each) for each in entries if each not in _EMPTY]


def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise BadInput(f"{shown(text)} has a quote that is not closed") from None
