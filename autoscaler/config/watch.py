"""Notices edits to the config file."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from autoscaler.config.cluster import Config
from autoscaler.config.text import read_text
from autoscaler.model.errors import BadInput, KeyPath
from autoscaler.model.values import format_duration

_STEADY_FOR = 0.5
_CUT_SHORT_STEADY_FOR = 10.0  # or six intervals, if that is longer


class _Reading(NamedTuple):
    text: str
    prices: str
    config: Config
    at: float

    def is_still(self, text: str) -> bool:
        return text == self.text and _price_text(self.config) == self.prices


class ConfigWatcher:
    """Compares contents, not times: a quick edit can keep both the size and the time stamp.

    The first part of a file is often valid YAML, with fewer types, no `max_workers`, or 1 for 100. So an edit counts
    only once it has been read again unchanged, and one that loses a key or ends in a new type with no limit only
    after a longer wait.
    """

    def __init__(self, path: Path, parse: Callable[[str], Config], now: Callable[[], float] = time.monotonic) -> None:
        self._path, self._parse, self._now = path, parse, now
        text = read_text(path)
        config = parse(text)
        self._in_force = _Reading(text, _price_text(config), config, now())
        self._edit: _Reading | None = None
        self._broken: tuple[str, BadInput] | None = None
        self._copy: Path | None = None
        self._copied = ""

    def resume(self, copy: Path, sleep: Callable[[float], None] = time.sleep) -> None:
        """Waits while the file is new and has less than the last run's. From then on `copy` has what is in force."""
        self._copy = copy
        with suppress(OSError, BadInput):
            if (text := read_text(copy)) == self._in_force.text:
                return
            before = self._read(text)
            while 0 <= time.time() - self._path.stat().st_mtime < _CUT_SHORT_STEADY_FOR and _looks_cut_short(
                before, self._in_force
            ):
                sleep(_STEADY_FOR)
                with suppress(BadInput):
                    self._in_force = self._read(read_text(self._path))

    def current(self) -> Config:
        """The same object while nothing has changed. Raises BadInput while the file is broken or looks half-saved."""
        old, last, self._edit = self._in_force, self._edit, None
        if self._copy and self._copied != old.text:
            with suppress(OSError):
                self._copy.write_text(old.text, encoding="utf-8")
                self._copied = old.text
        text = read_text(self._path)
        if old.is_still(text):
            return old.config
        edit = self._edit = last if last and last.is_still(text) else self._read(text)
        if old.text.startswith(text) and old.text[len(text) :].strip() and "\n" not in (text[-1], old.text[len(text)]):
            line = text.count("\n") + 1
            raise BadInput(f"{self._path}:{line}: looks half-saved; if it is complete, end it with a line break")
        steady_for, patience = self._now() - edit.at, max(_CUT_SHORT_STEADY_FOR, 6 * old.config.settings.interval)
        if steady_for < _STEADY_FOR:
            return old.config
        if steady_for < patience and _looks_cut_short(old, edit):
            wait = format_duration(patience)
            raise BadInput(f"{self._path}: may be half-saved; it takes effect once it is unchanged for {wait}")
        self._in_force = edit
        return edit.config

    def _read(self, text: str) -> _Reading:
        if self._broken and self._broken[0] == text and "price_file" not in text:
            raise self._broken[1].with_traceback(None)
        try:
            config = self._parse(text)
        except BadInput as error:
            self._broken = text, error
            raise
        return _Reading(text, _price_text(config), config, self._now())


def _looks_cut_short(old: _Reading, new: _Reading) -> bool:
    if any(was.endswith("\n") and now and not now.endswith("\n") for was, now in zip(old[:2], new[:2], strict=True)):
        return True
    if 0 < new.prices.count("\n") < old.prices.count("\n"):
        return True
    before, after = _keys(old.config.document.data), _keys(new.config.document.data)
    last_type = new.config.types[-1]
    ends_in_new_type = last_type.name in next(reversed(after)) and all(last_type.name not in key for key in before)
    return bool(before.keys() - after.keys()) or (ends_in_new_type and last_type.max_workers is None)


def _keys(data: object, at: KeyPath = ()) -> dict[KeyPath, None]:
    """The way to each value, in the file's order."""
    inner = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    below = (key for name, value in inner if value is not None for key in _keys(value, (*at, name)))
    return dict.fromkeys((at, *below))


def _price_text(config: Config) -> str:
    return read_text(config.path(config.settings.price_file)) if config.settings.price_file else ""
