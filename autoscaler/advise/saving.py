"""Writes the new config as the old one was saved, and never over a file that is there."""

import codecs
import itertools
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from autoscaler.advise.yaml_edit import is_json


def save(text: str, comment: Sequence[str], original: Path, output: Path | None) -> Path:
    """Returns where it is. If that name is taken, a number is added to it."""
    if not is_json(text):
        printable = ("".join(each if each.isprintable() else "?" for each in line) for line in comment)
        text = "".join(f"# {line}\n" for line in printable) + text
    old = original.read_bytes() if original.is_file() else b""
    is_wide = old.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_wide else "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
    has_crlf = b"\r\n" in old.replace(b"\0", b"")
    data = (text.replace("\n", "\r\n") if has_crlf else text).encode(encoding)
    # A config may hold secrets, so the copy is no more open than the original.
    mode = stat.S_IMODE(original.stat().st_mode) & 0o666 | 0o600
    names = _numbered(output or beside(original))
    while True:
        try:
            descriptor = os.open(path := next(names), os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        except FileExistsError:
            continue
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
        except BaseException:
            path.unlink()
            raise
        return path


def beside(original: Path) -> Path:
    if original.suffix.lower() in (".yaml", ".yml", ".json"):
        return original.with_name(f"{original.stem}.advised{original.suffix}")
    return original.with_name(f"{original.name}.advised.yaml")


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.stem}-{number}{path.suffix}") for number in itertools.count(2))
