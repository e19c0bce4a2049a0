"""Parses YAML and JSON into plain data, and remembers the line of each key for error messages.

The tree is built from the parser's events. PyYAML's own composer lets a duplicate key win silently, recurses without
a limit, reads `010` as eight and `1e9` as text, and forgets where each value stood.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from autoscaler.model import limits
from autoscaler.model.errors import BadInput, KeyPath

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **{spelling: True for word in ("true", "yes", "on") for spelling in (word, word.title(), word.upper())},
    **{spelling: False for word in ("false", "no", "off") for spelling in (word, word.title(), word.upper())},
}
# With a leading zero it stays text: an account number needs its zeros, and an amount is read from text as well.
_INTEGER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[+-]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][+-]?[0-9]{1,2})?")
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(?:str|int|float|bool|null|map|seq)")
_MOST_MERGED = 50
_TOO_DEEP = f"nested deeper than the limit of {limits.MAX_NESTING} levels"
_KEYS_OF_PRICES = ("price", "spot_price", "max_hourly_cost")
_KEYS_OF_TEXT = frozenset({"labels", "name", "id", "type", "cluster_name", "setup_commands", "python", "packages"})


class LinedMapping(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


class LinedList(list[Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


@dataclass(frozen=True)
class Document:
    source: str
    data: Any

    def line_of(self, path: KeyPath) -> int | None:
        """The line of the deepest key on the path that the file has."""
        line = 1 if hasattr(self.data, "lines") else None
        value = self.data
        for key in path:
            if key not in getattr(value, "lines", ()):
                break
            line, value = value.lines[key], value[key]
        return line

    def located(self, message: str, path: KeyPath) -> str:
        line = self.line_of(path)
        where = f"{self.source}:{line}" if line else self.source
        return ": ".join(filter(None, (where, format_path(path), message)))


def format_path(path: KeyPath) -> str:
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:80]}" for key in path).removeprefix(".")
    return text if text.isprintable() else repr(text)


def parse_document(text: str, source: str, repeats: list[str] | None = None) -> Document:
    """A repeated key is an error, unless there is a list of `repeats` to note it in. Then the last one stands."""
    try:
        return Document(source, _Builder(yaml.parse(_plain_spaces(text), Loader=_LOADER), source, repeats).document())
    except yaml.MarkedYAMLError as error:
        raise BadInput(_syntax_message(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{source}:{line}: has a control character, which YAML does not allow") from None


def _plain_spaces(text: str) -> str:
    """Text pasted from a web page is indented with no-break spaces."""
    if "\u00a0" not in text:
        return text
    return re.sub(r"(?m)^[ \u00a0]+|[:,-]\u00a0+", lambda found: found[0].replace("\u00a0", " "), text)


def _syntax_message(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    lines = text.split("\n")
    number = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    problem = f"{error.problem}"
    if "nesting depth" in problem:
        # The parser reads ahead, and may reach its own limit before the builder reaches ours.
        return f"{source}:{number + 1}: {_TOO_DEEP}"
    if re.match(r" *\t", lines[number]):
        problem = "indent with spaces, not tabs"
    elif error.context and error.context_mark:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    return f"{source}:{number + 1}: is not valid YAML: {problem}"


class _Builder:
    def __init__(self, events: Iterator[Any], source: str, repeats: list[str] | None) -> None:
        self._events, self._repeats = events, repeats
        self._source = source
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, values in it, levels in it
        self._values = 0
        self._deepest = 0

    def document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0, as_text=False)
                if data is not None and value is not None:
                    raise self._error(event, "a second document starts here; expected one")
                data = data if value is None else value
        return data

    def _error(self, event: Any, message: str) -> BadInput:
        return BadInput(f"{self._source}:{event.start_mark.line + 1}: {message}")

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if self._values > limits.MAX_VALUES:
            raise self._error(event, f"over the limit of {limits.MAX_VALUES:,} values, with aliases expanded")
        if depth > limits.MAX_NESTING:
            raise self._error(event, _TOO_DEEP)

    def _value(self, event: Any, depth: int, as_text: bool) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"*{event.anchor} names no anchor above it (quote text that starts with *)")
            value, size, levels = self._anchors[event.anchor]
            self._count(event, size, depth + levels)
            return value
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise self._error(event, f'{event.tag} is read as a YAML tag; quote text that starts with "!"')
        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        self._count(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, as_text)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(depth, as_text)
        else:
            value = self._mapping(depth, as_text)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _list(self, depth: int, as_text: bool) -> LinedList:
        items = LinedList()
        items.lines = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = event.start_mark.line + 1
            items.append(self._value(event, depth + 1, as_text))
        return items

    def _mapping(self, depth: int, of_text: bool) -> LinedMapping:
        mapping = LinedMapping()
        mapping.lines = {}
        merged: list[LinedMapping] = []
        last_key, last = "", None
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth + 1, as_text=True)
            if not isinstance(key, str):
                raise self._error(event, "expected a plain key")
            first = next(self._events)
            if last and _is_decimal_comma(last, event, first):
                mapping[last_key], last = f"{last.value},{key}", None
                continue
            last_key, last = key, first
            if key in mapping:
                repeat = self._error(event, f"{format_path((key,))} is given twice, first on line {mapping.lines[key]}")
                if self._repeats is None:
                    raise repeat
                self._repeats.append(str(repeat))
            is_scalar = isinstance(first, yaml.ScalarEvent)
            is_text = key in _KEYS_OF_TEXT and (key == "labels" or not isinstance(first, yaml.MappingStartEvent))
            value = self._value(first, depth + 1, is_text or (of_text and is_scalar))
            if key != "<<":
                mapping[key], mapping.lines[key] = value, event.start_mark.line + 1
                continue
            merged += value if isinstance(value, list) else [value]
            if len(merged) > _MOST_MERGED:
                raise self._error(event, f"<< is over the limit of {_MOST_MERGED} mappings merged into one")
            if not all(isinstance(base, LinedMapping) for base in merged):
                raise self._error(event, "<< expects a mapping, or a list of mappings")
        for base in merged:
            for key in (key for key in base if key not in mapping):
                mapping[key], mapping.lines[key] = base[key], base.lines[key]
        mapping.update({key: with_decimal_point(mapping[key]) for key in _KEYS_OF_PRICES if key in mapping})
        return mapping


def with_decimal_point(value: Any) -> Any:
    """For a price such as 0,192. One that may be in thousands, as 1,250 is, stays as it is and is refused later."""
    found = re.fullmatch(r"(\$?[0-9]+),([0-9]+ ?\$?)", value) if isinstance(value, str) else None
    return f"{found[1]}.{found[2]}" if found and not re.fullmatch(r"\$?[1-9][0-9]{0,2},[0-9]{3}\D*", value) else value


def _is_decimal_comma(value: Any, key: Any, its_value: Any) -> bool:
    """YAML reads `{price: 0,192}` as a price of 0, and a key 192 with no value."""
    whole, part, rest = (getattr(event, "value", None) for event in (value, key, its_value))
    is_next = key.start_mark.index == value.end_mark.index + 1
    return is_next and rest == "" and bool(re.fullmatch(r"\$?[0-9]+,[0-9]+", f"{whole},{part}"))


def _scalar(event: Any, as_text: bool) -> Any:
    text: str = event.value
    if event.style or (event.tag or "").endswith(":str"):
        return text
    if text in _WORDS:
        return text if as_text and _WORDS[text] is not None else _WORDS[text]
    if as_text or len(text) > 64:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
