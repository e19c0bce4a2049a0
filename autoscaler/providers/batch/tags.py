"""Encodes a node's cluster, type, owner and launch token in its job's name."""

import hashlib
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

_MARK, _SEPARATOR = "as", "+"
_LONGEST_TYPE = 90  # once encoded, so that the whole stays within the 255 characters of Slurm's accounting


class Tags(NamedTuple):
    type_name: str  # first, since a queue's listing shows only the start of a name
    cluster: str
    token: str
    owner: str
    fingerprint: str

    @classmethod
    def read(cls, word: str) -> Self | None:
        mark, *parts = word.split(_SEPARATOR)
        if mark != _MARK or len(parts) != len(cls._fields):
            return None
        return cls(*(unquote(part.replace("=", "%")) for part in parts))

    def __str__(self) -> str:
        return _SEPARATOR.join([_MARK, *map(_encoded, self)])


def carried_name(type_name: str) -> str:
    """The name, or where that is too long for a job to carry, a digest by which it is found in the config."""
    if len(_encoded(type_name)) <= _LONGEST_TYPE:
        return type_name
    return f"{_encoded(type_name)[:16].partition('=')[0]}~{hashlib.sha256(type_name.encode()).hexdigest()[:16]}"


def _encoded(text: str) -> str:
    # No percent sign, which both queues expand in the names of files.
    return quote(text, safe="").replace("%", "=")
