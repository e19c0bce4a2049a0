"""Notices edits to the config file."""

from collections.abc import Callable
from pathlib import Path

from autoscaler.config.cluster import Config
from autoscaler.config.text import read_text
from autoscaler.model.errors import BadInput


class ConfigWatcher:
    """Compares contents, not times: a quick edit can keep both the size and the time stamp."""

    def __init__(self, path: Path, parse: Callable[[str], Config]) -> None:
        self._path, self._parse = path, parse
        self._text = read_text(path)
        self._config = parse(self._text)
        self._prices = self._price_text(self._config)
        self._shortened: str | None = None
        self._broken: tuple[str, BadInput] | None = None

    def current(self) -> Config:
        """The same object while nothing has changed. Raises BadInput while the file is broken or half-saved."""
        text = read_text(self._path)
        shortened_before, self._shortened = self._shortened, None
        if text == self._text and self._price_text(self._config) == self._prices:
            return self._config
        if self._broken and self._broken[0] == text and "price_file" not in text:
            raise self._broken[1].with_traceback(None)
        try:
            config = self._parse(text)
        except BadInput as error:
            self._broken = text, error
            raise
        if self._text.startswith(text) and self._text[len(text) :].strip():
            # The first part of a file is often valid YAML, with fewer types or `max_workers: 1` for 100.
            if "\n" not in (text[-1], self._text[len(text)]):
                line = text.count("\n") + 1
                raise BadInput(f"{self._path}:{line}: looks half-saved; if it is whole, end it with a line break")
            if text != shortened_before:
                self._shortened = text
                return self._config
        self._text, self._config, self._prices = text, config, self._price_text(config)
        return config

    @staticmethod
    def _price_text(config: Config) -> str:
        return read_text(config.path(config.settings.price_file)) if config.settings.price_file else ""
