"""Edits YAML as text, so that comments, anchors and every line that need not change stay as they are."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from autoscaler.config.document import parse_document
from autoscaler.model.errors import BadInput, KeyPath

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_END: Any = yaml.CollectionEndEvent


@dataclass
class _Node:
    event: Any
    start: int
    end: int
    keys: dict[str | int, "_Node"] = field(default_factory=dict)
    values: dict[str | int, "_Node"] = field(default_factory=dict)

    @property
    def is_block(self) -> bool:
        return isinstance(self.event, yaml.CollectionStartEvent) and not self.event.flow_style


def data_of(text: str) -> Any:
    """With no part shared between two places, as an alias would have it."""
    return json.loads(json.dumps(parse_document(text, "config", []).data))


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def edited(text: str, wanted: Any) -> str:
    """Text that reads as `wanted`. A key that is null counts as left out, as it does in a config.

    An edit under an anchor also shows at each alias of it. Those are differences too, and are undone in their turn.
    """
    done, as_json = set(), is_json(text)
    while (path := next(_differences(data_of(text), wanted, ()), None)) is not None:
        if path in done:
            raise BadInput(f"{'.'.join(map(str, path))} is written in a way that cannot be edited")
        done.add(path)
        text = _Editor(text, as_json).with_value(path, wanted)
    return text


def _differences(found: Any, wanted: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in found | wanted:
            # A mapping whose only key has been taken out reads as null.
            if not (key in found and found[key] is None and wanted.get(key) == {}):
                yield from _differences(found.get(key), wanted.get(key), (*path, key))
    elif isinstance(found, list) and isinstance(wanted, list) and len(found) <= len(wanted):
        for index, item in enumerate(wanted):
            yield from _differences(found[index] if index < len(found) else None, item, (*path, index))
    elif found != wanted:
        yield path


class _Editor:
    def __init__(self, text: str, as_json: bool) -> None:
        self._text, self._as_json = text, as_json
        self._events = yaml.parse(text.replace("\u00a0", " "), Loader=_LOADER)
        self._root = self._node(next(each for each in self._events if isinstance(each, yaml.MappingStartEvent)))

    def with_value(self, path: KeyPath, wanted: Any) -> str:
        parent = self._root
        for depth, key in enumerate(path):
            wanted = wanted.get(key) if isinstance(wanted, dict) else wanted[key]
            if (node := parent.values.get(key)) is None:
                return self._inserted(parent, key, wanted)
            if depth == len(path) - 1:
                break
            if isinstance(node.event, yaml.AliasEvent):
                if isinstance(inner := path[depth + 1], int):
                    break
                merged = f"{{<<: *{node.event.anchor}, {self._pair(inner, wanted.get(inner))}}}"
                return self._spliced(node.start, node.end, merged)
            parent = node
        return self._replaced(parent, key, wanted)

    def _node(self, event: Any) -> _Node:
        node = _Node(event, event.start_mark.index, event.end_mark.index)
        if not isinstance(event, yaml.CollectionStartEvent):
            # A block of text ends after the blank lines that follow it.
            node.end = node.start + len(self._text[node.start : node.end].rstrip())
            return node
        while not isinstance(inner := next(self._events), _END):
            last = self._node(inner)
            if isinstance(event, yaml.MappingStartEvent):
                key = getattr(inner, "value", "")
                node.keys[key], last = last, self._node(next(self._events))
                node.values[key] = last
            else:
                node.values[len(node.values)] = last
            node.end = last.end
        node.end = node.end if node.is_block else inner.end_mark.index
        return node

    def _replaced(self, parent: _Node, key: str | int, value: Any) -> str:
        node, name = parent.values[key], parent.keys.get(key)
        anchor = "" if isinstance(node.event, yaml.AliasEvent) or not node.event.anchor else f"&{node.event.anchor} "
        if name is None:
            return self._spliced(node.start, node.end, anchor + self._flow(value))
        is_own_line = parent.is_block and not self._text[self._line_start(name.start) : name.start].strip()
        if value is None and is_own_line and not anchor and "\n" not in self._text[name.start : node.end]:
            return self._spliced(name.start, name.start, "# ")
        return self._spliced(name.end, node.end, f": {anchor}{self._flow(value)}")

    def _inserted(self, parent: _Node, key: str | int, value: Any) -> str:
        if not parent.is_block:
            at = max((each.end for each in parent.values.values()), default=parent.end - 1)
            item = self._flow(value) if isinstance(key, int) else self._pair(key, value)
            return self._spliced(at, at, ", " * bool(parent.values) + item)
        if isinstance(key, int):
            indent = re.findall(r"(?m)^(\s*?)-(?=\s)", self._text[: parent.values[0].start + 1])[-1].strip("\n")
            return self._after_line_of(parent.end, [f"{indent}- {self._flow(value)}"])
        first = min(each.start for each in parent.keys.values())
        indent = " " * (first - self._line_start(first))
        if isinstance(value, dict) and value:
            lines = [f"{self._flow(key)}:", *(f"  {self._pair(*item)}" for item in value.items())]
            return self._after_line_of(parent.end, [indent + line for line in lines])
        # A setting belongs with the other settings, which usually come before the sections.
        settings = (each.end for each in parent.values.values() if isinstance(each.event, yaml.ScalarEvent))
        return self._after_line_of(max(settings, default=parent.end), [indent + self._pair(key, value)])

    def _pair(self, key: str, value: Any) -> str:
        return f"{self._flow(key)}: {self._flow(value)}"

    def _flow(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(self._pair(*item) for item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self._flow, value)) + "]"
        return value if not self._as_json and _is_plain(value) else json.dumps(value, ensure_ascii=False)

    def _line_start(self, at: int) -> int:
        return self._text.rfind("\n", 0, at) + 1

    def _after_line_of(self, at: int, lines: list[str]) -> str:
        end = (self._text + "\n").index("\n", at)
        return self._spliced(end, end, "".join(f"\n{line}" for line in lines))

    def _spliced(self, start: int, end: int, new: str) -> str:
        return self._text[:start] + new + self._text[end:]


def _is_plain(value: object) -> bool:
    """Whether it is text to our reader and to Ray's without quotes."""
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w./-]*|[0-9]+[dhmsKMGT]\w*", value, re.ASCII)
    return bool(is_word) and yaml.load(str(value), Loader=_LOADER) == value
