"""A private Grid Engine or Slurm, and stand-ins for their commands."""

import ctypes
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

START_QUEUE = Path(__file__).parents[2] / "tools" / "start_queue.py"
CANNOT_RUN = 77
SUBMIT, LIST = {"sge": "qsub", "slurm": "sbatch"}, {"sge": "qstat", "slurm": "squeue"}


@contextmanager
def private_queue(name, hosts=0):
    """Inside it, this process's environment leads to the queue. With `hosts`, this thread is on the login host."""
    command = [sys.executable, START_QUEUE, name, f"--hosts={hosts}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as tool, pytest.MonkeyPatch.context() as patch:
        try:
            if not (line := tool.stdout.readline()):
                complaint = tool.stderr.read()
                (pytest.skip if tool.wait() == CANNOT_RUN else pytest.fail)(complaint.strip())
            for assignment in shlex.split(line)[1:]:
                patch.setenv(*assignment.split("=", 1))
            with _in_network(os.environ["QUEUE_NETWORK"]) if hosts else nullcontext():
                yield name
        finally:
            tool.terminate()


@contextmanager
def _in_network(path):
    def enter(namespace):
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")

    with open("/proc/thread-self/ns/net") as outer, open(path) as inner:
        enter(inner)
        try:
            yield
        finally:
            enter(outer)


def output_of(*command, stdin=""):
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True, timeout=60).stdout


def queued(name):
    """A line for each job, by the queue's own word."""
    return output_of("qstat").splitlines()[2:] if name == "sge" else output_of("squeue", "--noheader").splitlines()


def stand_in(folder, monkeypatch, program, script):
    path = folder / "bin" / program
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
    return path
