"""Running the real command, and waiting for conditions."""

import json
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import yaml

from autoscaler.client.connection import Connection

COMMAND = [sys.executable, "-m", "autoscaler"]


def wait_for(condition, timeout=90, describe=lambda: ""):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout}s\n{describe()}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_yaml(path, data):
    draft = path.with_suffix(".draft")
    draft.write_text(yaml.safe_dump(data, sort_keys=False))
    return draft.replace(path)


def autoscaler(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **{"input": "", **options})


def autoscaler_json(*arguments):
    done = autoscaler(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class LoopProcess:
    def __init__(self, process, log_path, state_dir):
        self.process, self.state_dir, self._log_path = process, state_dir, log_path

    def log(self):
        return self._log_path.read_text()

    def connect(self):
        def address():
            assert self.process.poll() is None, self.log()
            return re.search(r"API at (https?://[^\s,]+)", self.log())

        self.address = self.wait_for(address)[1]
        token_file = self.state_dir / "token"
        self.token = token_file.read_text() if token_file.exists() else ""
        self.call = Connection(self.address, self.token).call

    def status(self):
        return self.call("GET", "/v1/status")

    def types(self, state=None):
        return sorted(node["type"] for node in self.status()["nodes"] if state in (None, node["state"]))

    def wait_for(self, condition, timeout=90):
        return wait_for(condition, timeout, self.log)

    def wait_ticks(self, count):
        target = self.status()["ticks"] + count
        self.wait_for(lambda: self.status()["ticks"] >= target)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()


@contextmanager
def running_loop(folder, config, *arguments, **options):
    """`autoscaler run` in a process of its own. `config` is a path, or a dict that goes to folder/config.yaml."""
    path = write_yaml(folder / "config.yaml", config) if isinstance(config, dict) else config
    state_dir, log_path = folder / "state", folder / f"loop-{time.monotonic_ns()}.log"
    with log_path.open("w") as log:
        command = [*COMMAND, "run", str(path), "--state-dir", str(state_dir), *map(str, arguments)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
    loop = LoopProcess(process, log_path, state_dir)
    try:
        loop.connect()
        yield loop
    finally:
        loop.stop()
