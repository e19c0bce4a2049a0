"""Reads a user's file as text, whatever its encoding or compression."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path

from autoscaler.model import limits
from autoscaler.model.errors import BadInput

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_COMPRESSED: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def read_text(path: Path, most_bytes: int = limits.MAX_FILE_BYTES, otherwise: str = "cp1252") -> str:
    """A compressed file is unpacked, and the limit is on its contents. `otherwise` is for what is not Unicode."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) <= most_bytes:
        data = _unpacked(data, path, most_bytes + 1)
    if len(data) > most_bytes:
        raise BadInput(f"{path}: is over the limit of {most_bytes // 2**20} MiB")
    try:
        text = _decode(data, otherwise)
    except UnicodeDecodeError:
        raise BadInput(f"{path}: is truncated or is not text; save it as UTF-8") from None
    if "\0" in text:
        raise BadInput(f"{path}: is not a text file; save it as UTF-8")
    # Ctrl-Z is the end-of-file mark of some Windows tools.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def _unpacked(data: bytes, path: Path, most_bytes: int) -> bytes:
    try:
        for mark, unpack in _COMPRESSED.items():
            if data.startswith(mark):
                with unpack(io.BytesIO(data)) as file:
                    data = file.read(most_bytes)
                break
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        raise BadInput(f"{path}: is compressed, and is truncated or damaged") from None
    if data.startswith(b"PK\3\4") or data.startswith(b"ustar\0", 257) or data.startswith(b"ustar  \0", 257):
        raise BadInput(f"{path}: is an archive or a spreadsheet; unpack it, or save it as CSV")
    return data


def _decode(data: bytes, otherwise: str) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode(otherwise)
