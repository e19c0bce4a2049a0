"""Parses the config keys that say what a node gets: paths, packages, a Python version and mirrors."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from autoscaler.config.fields import Section, read_by
from autoscaler.config.text import read_text
from autoscaler.model.errors import BadInput, shown

_DEEPEST_INCLUDE = 10
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_CONSTRAINTS = re.compile(r"(?:-c|--constraint)[ =]*(?!https?://)\S")
# A long name with no password is a token.
_CREDENTIALS = re.compile(r"https?://(?:[^/\s:]+:[^/\s$@][^/\s@]*|[\w-]{30,})@")
_CONDAS_BUILD = re.compile(r"@ ?file://\S*(?:/croot/|/conda-bld/|/feedstock_root/|/work$)")
_OTHER_FILE = re.compile(r"(?i)[\w./~-]*(?:\.ya?ml|\.toml|setup\.cfg|setup\.py|Pipfile)")
_NAMED_LIKE_A_FILE = ("ruamel.yaml",)


def parse_destination(written: object) -> str:
    """A path on a node: absolute, or starting with `~`. One that is neither lies in the home folder."""
    text = "~" if written is None else written.strip() if isinstance(written, str) else ""
    path = PurePosixPath(re.sub(r"^\$(HOME\b|\{HOME\})", "~", text))
    is_anothers_home = text.startswith("~") and path.parts[0] != "~"
    if not text.strip("/") or not text.isprintable() or ".." in path.parts or is_anothers_home:
        raise BadInput(f"expected a path on the nodes, such as ~/app or /data, got {shown(written)}")
    return str(path if path.is_absolute() or path.parts[:1] == ("~",) else "~" / path)


def _parse_python(written: object) -> str:
    if not isinstance(written, str) or not re.fullmatch(r"3\.([7-9]|[1-9]\d)(\.\d{1,3})?", written.strip(), re.ASCII):
        raise BadInput(f'expected a version such as "3.12" or "3.12.4", got {shown(written)}')
    return written.strip()


def _parse_packages(written: object) -> tuple[str, ...]:
    """A file stands in the result as the line `-r FILE`."""
    lines = []
    for index, item in enumerate(written if isinstance(written, list | tuple) else [written]):
        if not isinstance(item, str) or not item.strip().isprintable():
            raise BadInput(f"expected a package such as pandas==2.2.3, got {shown(item)}", index)
        is_file = item.strip().endswith((".txt", ".in", ".lock")) and not item.lstrip().startswith("-")
        lines.append(f"-r {item.strip()}" if is_file else item.strip())
    return tuple(filter(None, lines))


def requirements(written: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    """The lines of one requirements file that needs no other."""
    try:
        return tuple(_expanded(written, folder, (), set()))
    except BadInput as error:
        raise error.under("packages") from None


def _expanded(lines: tuple[str, ...], folder: Path, inside: tuple[Path, ...], read: set[Path]) -> Iterator[str]:
    where = f"{inside[-1]}: " if inside else ""
    for line in lines:
        if (found := _INCLUDE.fullmatch(line)) and "://" not in line:
            path = Path(os.path.realpath(folder / os.path.expanduser(found[1].strip("\"'"))))
            if path in inside or len(inside) > _DEEPEST_INCLUDE:
                raise BadInput(f"{where}{shown(line)} includes itself, or its includes are nested too deep")
            if path not in read:
                read.add(path)
                yield from _expanded(_lines_of(read_text(path)), path.parent, (*inside, path), read)
        elif problem := _why_unusable(line):
            raise BadInput(where + problem)
        elif line != "--require-hashes":
            # Hashes would be demanded of the engine too, which is installed beside these.
            yield re.sub(r"\s+--hash[= ]\S+", "", line)


def _lines_of(text: str) -> tuple[str, ...]:
    joined = re.sub(r"(?m)(^|\s)#.*", "", text + "\n").replace("\\\n", " ")
    return tuple(filter(None, (" ".join(line.split()) for line in joined.split("\n"))))


def _why_unusable(line: str) -> str | None:
    if _CONSTRAINTS.match(line):
        return f"{shown(line)} names a file that nodes do not have; pin the versions in the list itself"
    if _CONDAS_BUILD.search(line):
        return f"{shown(line)} names a folder in which conda built it; make the list with `pip list --format=freeze`"
    if _OTHER_FILE.fullmatch(line) and line.lower() not in _NAMED_LIKE_A_FILE:
        return f"{shown(line)} looks like a file, and only pip's requirements files are read, such as requirements.txt"
    if _CREDENTIALS.search(line):
        return "a URL has a password, which anyone who can see the instances could read; put it in the image"
    if line.startswith(("-", ".", "/")) or "://" in line:
        return None
    try:
        Requirement(line.partition(" --")[0])
    except InvalidRequirement:
        return f"expected a package such as pandas==2.2.3, or a requirements file, got {shown(line)}"
    return None


def _parse_mirror(written: object) -> str:
    text = written.strip() if isinstance(written, str) else ""
    if not re.fullmatch(r"(https?://[^\s/]|file:///)\S*", text):
        raise BadInput(f"expected a URL such as https://mirror.example.com/simple, got {shown(written)}")
    if urlsplit(text).password:
        raise BadInput("has a password, which anyone who can see the instances could read; put it in the image")
    return text


Destination = Annotated[str, read_by(parse_destination, str)]
Packages = Annotated[tuple[str, ...], read_by(_parse_packages, list[str] | str)]
PythonVersion = Annotated[str, read_by(_parse_python, str | float)]
_Mirror = Annotated[str, read_by(_parse_mirror, str)]


class Mirrors(Section):
    """Your own site's download servers, for nodes that cannot or should not use the public ones."""

    pypi: _Mirror | None = None
    """The URL of an index of Python packages, as for pip's `--index-url`."""
    conda: _Mirror | None = None
    """The URL of a copy of the conda-forge channel, from which Python itself may be installed."""
    python: _Mirror | None = None
    """The URL of a copy of uv's Python builds, as for `UV_PYTHON_INSTALL_MIRROR`."""
