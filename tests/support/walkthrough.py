"""Follows a page of the manual as its reader would, and checks that the output is what the page shows.

A code block whose first line is `# NAME.py` or `# NAME.yaml` is a file to save. In a `console` block, each line that
starts with `$ ` is a command. Each line below it must be printed, in that order. `...` stands for anything, and times,
ids and addresses may differ. Other blocks, such as those that install the package, are passed over.
"""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from tests.support.processes import wait_for

DOCS = Path(__file__).parents[2] / "docs"
_KEEPS_RUNNING = "autoscaler run "  # the reader gives it a terminal of its own
_ONLY_LOOKS = ("autoscaler status", "autoscaler events", "autoscaler explain", "squeue")  # so it may be repeated
_VARYING = {
    "TIME": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    "ADDRESS": r"\d+\.\d+\.\d+\.\d+(:\d+)?",
    "NODE": r"\bi-[0-9a-f]+|\blocal-[0-9a-f]{8}-\d+",
    "DURATION": r"(?<![\w.])\d+(\.\d+)?(ms|s|m(\d+s)?)\b",
    " ": r"[ \t]+",
}


@dataclass(frozen=True)
class Command:
    line: str
    shown: tuple[str, ...]


def code_blocks(page):
    """Each as its language and its text."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (DOCS / page).read_text())


def file_name(block):
    found = re.match(r"# (\w+\.(?:py|yaml))\n", block)
    return found and found[1]


def files_of(page):
    return {name: text for _, text in code_blocks(page) if (name := file_name(text))}


def commands_in(block):
    parts = [part.splitlines() for part in re.split(r"(?m)^\$ ", block)[1:]]
    return [Command(line, tuple(shown)) for line, *shown in parts]


def first_missing(shown, output):
    """The first line of `shown` that the output lacks at its place, or None."""
    printed = iter(_steady(output).splitlines())
    for line in shown:
        if line.strip() not in ("", "..."):
            pattern = ".*".join(re.escape(part.strip()) for part in _steady(line).split("..."))
            if not any(re.fullmatch(pattern, each.strip()) for each in printed):
                return line
    return None


def _steady(text):
    for name, pattern in _VARYING.items():
        text = re.sub(pattern, name, text)
    return text


class Reader(ExitStack):
    """Works in one folder, and answers yes when asked. Leaving the context ends what is still running."""

    def __init__(self, folder, patience=120, **variables):
        super().__init__()
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.folder, self.patience, self.variables = folder, patience, {"PATH": path, **variables}
        self.left_running = []

    def follow(self, page):
        """Yields each command's line and output once it has run, so that a test can look at the cluster in between."""
        for language, text in code_blocks(page):
            if name := file_name(text):
                (self.folder / name).write_text(text)
            for command in commands_in(text) if language == "console" else ():
                output = self._start(command) if command.line.startswith(_KEEPS_RUNNING) else self._run(command)
                print(f"$ {command.line}\n{output}", flush=True)
                missing = first_missing(command.shown, output)
                assert missing is None, f"docs/{page} shows a line that `{command.line}` does not print:\n{missing}"
                yield command.line, output

    def _call(self, command):
        environment = os.environ | self.variables
        return {"args": ["bash", "-c", command.line], "cwd": self.folder, "env": environment, "text": True}

    def _run(self, command):
        deadline = time.monotonic() + (self.patience if command.line.startswith(_ONLY_LOOKS) else 0)
        streams = {"input": "y\n", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        while True:
            done = subprocess.run(**self._call(command), **streams, timeout=self.patience)
            assert done.returncode == 0, f"$ {command.line}\n{done.stdout}"
            output = done.stdout.replace("[y/N] ", "[y/N] y\n")  # as a terminal would echo it
            if first_missing(command.shown, output) is None or time.monotonic() > deadline:
                return output
            time.sleep(1)

    def _start(self, command):
        log = self.enter_context(NamedTemporaryFile("w"))  # noqa: SIM115
        process = subprocess.Popen(**self._call(command), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.left_running.append(process)
        read = Path(log.name).read_text
        self.callback(lambda: print(f"in all, `{command.line}` printed:\n{read()}"))
        self.callback(process.wait, self.patience)
        self.callback(process.terminate)
        wait_for(lambda: process.poll() is not None or not first_missing(command.shown, read()), self.patience, read)
        return read()
