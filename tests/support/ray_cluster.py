"""A real Ray head on loopback, and programs that run against it."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import psutil
import pytest

from tests.support.processes import free_port, wait_for, write_yaml

NEEDS_RAY = [pytest.mark.engine, pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed (extra: ray)")]
# Of the head, the workers and the drivers. With another environment's, test_engine.py meets a Ray that is not its own.
PYTHON = os.environ.get("PYTHON_OF_TEST_RAY", sys.executable)
RAY = str(Path(PYTHON).with_name("ray"))
HOST = "127.0.0.2"  # Ray replaces 127.0.0.1 with the machine's outward address
TOKEN = "5e" * 32
LIGHT_WORKERS = ["--include-log-monitor=false", "--object-store-memory=80000000"]

_DRIVER = """
import sys, traceback, ray
ray.init(log_to_driver=False, logging_level="ERROR")
scope = {"ray": ray}
for line in sys.stdin:
    try:
        exec(eval(line), scope)
        print("\\nanswer", repr(scope.pop("answer", None)), flush=True)
    except Exception:
        print("\\nfailed", repr(traceback.format_exc()), flush=True)
"""


def ray_has(path, text=""):
    """Whether this file of the cluster's Ray is there, and has this text."""
    if sys.executable == PYTHON:
        folders = spec.submodule_search_locations or () if (spec := find_spec("ray")) else ()
    else:
        folders = Path(PYTHON).parents[1].glob("lib/*/site-packages/ray")
    return any(text in file.read_text() for folder in folders if (file := Path(folder, path)).exists())


def needs(what, path, text=""):
    return pytest.mark.skipif(not ray_has(path, text), reason=f"this Ray lacks {what}")


def end_session(process):
    """Ends a process that leads a session, with all that it started."""
    for other in psutil.process_iter():
        with suppress(OSError):
            if os.getsid(other.pid) == process.pid:
                os.kill(other.pid, signal.SIGKILL)
    process.wait()


class Head:
    def __init__(self, folder, options, rays_autoscaler):
        self.folder, self._options, self.port = folder, [*options], free_port()
        self.address, self._variables = f"{HOST}:{self.port}", {}
        if rays_autoscaler:
            file, self._variables = rays_autoscaler
            file = {**file, "provider": {**file["provider"], "gcs_address": self.address}}
            self._options.append(f"--autoscaling-config={write_yaml(folder / 'cluster.yaml', file)}")
        else:
            self._options.append("--no-monitor")

    def start(self):
        command = [RAY, "start", "--block", "--head", f"--node-ip-address={HOST}", f"--port={self.port}"]
        command += ["--include-dashboard=false", "--dashboard-agent-listen-port=0", "--num-cpus=0", *LIGHT_WORKERS]
        log = self.folder / "head.log"
        with log.open("w") as file:
            self._process = subprocess.Popen(
                [*command, *self._options],
                env=os.environ | self._variables,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        wait_for(lambda: "--block" in log.read_text() or self._process.poll() is not None, 180, log.read_text)
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        end_session(self._process)
        (self.folder / "ray" / "ray_current_cluster").unlink(missing_ok=True)

    def status(self):
        command = [RAY, "status", "-v", f"--address={self.address}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout

    @contextmanager
    def driver(self):
        """A function that runs code in one Ray driver, and returns what the code leaves in `answer`."""
        with (self.folder / "driver.log").open("a") as log:
            process = subprocess.Popen(
                [PYTHON, "-c", _DRIVER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={**os.environ, "RAY_ADDRESS": self.address},
                start_new_session=True,
            )

        def run(code):
            print(repr(textwrap.dedent(code)), file=process.stdin, flush=True)
            for line in process.stdout:
                word, _, value = line.partition(" ")
                assert word != "failed", eval(value)
                if word == "answer":
                    return eval(value)
            raise AssertionError((self.folder / "driver.log").read_text())

        with process:
            try:
                yield run
            finally:
                end_session(process)


@contextmanager
def ray_head(*options, wants_token=True, rays_autoscaler=None):
    """While it lasts, this process and its children have a private home that holds the head's token.

    `rays_autoscaler` is a cluster file and the head's variables, for a head that runs Ray's own autoscaler.
    """
    # Not under pytest's folder: the path of a socket may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as name:
        home = Path(name)
        # Without this file a head asks the clouds' metadata addresses where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / ".ray").mkdir()
        (home / ".ray" / "auth_token").write_text(TOKEN)
        environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        environment |= {"HOME": name, "RAY_TMPDIR": name, "PYTHONUNBUFFERED": "1", "RAY_USAGE_STATS_ENABLED": "0"}
        environment["RAY_AUTH_MODE"] = "token" if wants_token else "disabled"
        environment["PATH"] = f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}"
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_prestart_worker_first_driver": "0"}
        # A busy test machine is slow, which is no reason to declare a node dead.
        environment |= {"RAY_health_check_timeout_ms": "30000", "RAY_raylet_start_wait_time_s": "120"}
        environment |= {"RAY_enable_worker_prestart": "0", "RAY_memory_monitor_refresh_ms": "0"}
        with mock.patch.dict(os.environ, environment, clear=True):
            head = Head(home, options, rays_autoscaler)
            try:
                head.start()
                yield head
            finally:
                head.stop()


def cluster_file(types, **settings):
    """In Ray's dialect. It names no address, so the loop finds the head on this machine."""
    return {
        "max_workers": 5,
        "idle_timeout_minutes": 0.1,
        "interval": 0.5,
        "provider": {"type": "local"},
        "engine": {"worker_options": LIGHT_WORKERS},
        "head_node_type": "head",
        "available_node_types": {"head": {"resources": {"CPU": 0}}, **types},
        **settings,
    }
