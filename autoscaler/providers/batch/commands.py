"""Running a queue's commands: as lists, with a time-out, and without the loop's secrets."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence

from autoscaler.model.errors import AutoscalerError
from autoscaler.model.values import format_duration

# The loop's token, and variables that would narrow a listing or a cancellation, or change what a submission means.
_WITHHELD = ("AUTOSCALER_TOKEN", "SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS")
_LONGEST_MESSAGE = 400


class Failed(AutoscalerError):
    """The command ran to its end, and exited with an error."""

    def __init__(self, program: str, status: int, output: str) -> None:
        self.lines = [line.strip() for line in output.splitlines() if line.strip() not in ("", "Exiting.")]
        super().__init__(f"{program} failed: {one_line(self.lines) or f'exit status {status}'}")


def one_line(lines: Sequence[str]) -> str:
    text = "; ".join(dict.fromkeys(" ".join(line.split()) for line in lines))
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 3] + "..."


def flag_lines(arguments: Sequence[str]) -> list[str]:
    """Each flag with its values."""
    lines: list[list[str]] = []
    for word in arguments:
        if word.startswith("-") or not lines:
            lines.append([])
        lines[-1].append(word)
    return [shlex.join(line) for line in lines]


def run(command: Sequence[str], timeout: float, stdin: str = "", variables: Mapping[str, str] | None = None) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env={**environment, **(variables or {})},
        # Ctrl-C must not cut a submission short, and a time-out must reach what a site's wrapper script has started.
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise AutoscalerError(f"{command[0]} did not answer within {format_duration(timeout)}") from None
    if process.returncode < 0:
        raise AutoscalerError(f"{command[0]} was ended by signal {-process.returncode}")
    if process.returncode:
        raise Failed(command[0], process.returncode, f"{errors}\n{output}")
    return output
