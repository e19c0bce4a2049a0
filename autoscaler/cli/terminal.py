"""Prints text and tables, with control characters and markup in outside text made harmless."""

import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

_UNWRAPPED = 100_000  # columns: in a pipe each row stays on one line, for grep


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def printable_log(text: str) -> str:
    """Without colours, and with only the last state of a line that a progress bar has redrawn."""
    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text).rstrip().split("\n")
    return "\n".join(printable(line.rstrip().rpartition("\r")[2].expandtabs()) for line in lines)


def complain(level: str, message: str) -> None:
    print(f"{level}: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def styled(text: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(str(text)), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> "RenderableType":
    """`right` names the columns of numbers."""
    from rich.table import Table
    from rich.text import Text

    cells = [[cell if isinstance(cell, Text) else styled(cell) for cell in row] for row in rows]
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for header in headers:
        grid.add_column(header, justify="right" if header in right else "left", overflow="fold")
    for row in cells:
        grid.add_row(*row)
    return grid


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _UNWRAPPED)


def show(*parts: "RenderableType") -> None:
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)
