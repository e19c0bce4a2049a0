"""Shows a long command's steps as they happen, each with the time that it took."""

import sys
import time
from typing import TYPE_CHECKING

from autoscaler.cli.terminal import complain, printable
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.values import format_bytes, format_duration

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_AFTER = 1.0  # seconds


class Steps:
    """As a context manager, it ends the line of a step that fails."""

    def __init__(self) -> None:
        self._title, self._started, self._is_mid_line = "", time.monotonic(), False
        self._bar: Progress | None = None
        self._tenths = 0

    def __enter__(self) -> "Steps":
        return self

    def __exit__(self, *_: object) -> None:
        self._break_line()

    def begin(self, title: str) -> None:
        self._break_line()
        self._title, self._started, self._is_mid_line = printable(title), time.monotonic(), True
        print(f"  {self._title} ... ", end="", flush=True)

    def end(self, seconds: float | None = None) -> None:
        if self._title:
            if not self._is_mid_line:
                self._break_line()
                print(f"  {self._title} ... ", end="")
            print(format_duration(time.monotonic() - self._started if seconds is None else seconds), flush=True)
        self._title, self._is_mid_line = "", False

    def warn(self, message: str) -> None:
        self._break_line()
        complain("warning", message)

    def progress(self, name: str, done: int, total: int) -> None:
        """A bar on a terminal, and elsewhere a line for each tenth."""
        if time.monotonic() < self._started + _BAR_AFTER:
            return
        if sys.stderr.isatty():
            bar = self._bar or self._new_bar()
            bar.update(bar.task_ids[0], completed=done, total=total)
            if done == total:
                self._break_line()
        elif (tenths := 10 * done // total) != self._tenths:
            self._tenths = tenths
            self._break_line()
            print(f"    {name}: {10 * tenths}% of {format_bytes(total)}", file=sys.stderr, flush=True)

    def _new_bar(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        self._break_line()
        columns = (progress.DownloadColumn(), progress.TransferSpeedColumn(), progress.TimeRemainingColumn())
        self._bar = progress.Progress("   ", progress.BarColumn(), *columns, console=Console(stderr=True))
        self._bar.add_task("")
        self._bar.start()
        return self._bar

    def _break_line(self) -> None:
        if self._bar:
            self._bar.stop()
        if self._is_mid_line:
            print(flush=True)
        self._bar, self._is_mid_line = None, False


def confirm(question: str) -> None:
    try:
        answer = input(f"{question} [y/N] ")
    except EOFError:
        raise BadInput("cannot ask for confirmation here, so nothing was done; pass --yes") from None
    if answer.strip().lower() not in ("y", "yes"):
        raise AutoscalerError("nothing was done")
