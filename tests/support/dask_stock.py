"""Dask's own scheduler and the join script's workers, in processes that cannot import this package."""

import datetime
import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress

from autoscaler.control.ports.engine import EngineContext
from autoscaler.providers.node_script import node_script
from autoscaler.service.plugins import create_engine, read_config
from tests.support.processes import free_port, wait_for

AWKWARD = "it's $(a) b=c,d"


def engine_for(folder, address, resources, **settings):
    types = {AWKWARD: {"resources": resources}}
    config = read_config(
        {"engine": {"type": "dask", "address": address, **settings}, "available_instance_types": types}
    )
    return create_engine(EngineContext(config, folder)), config.types[0]


class Stock:
    def __init__(self, folder, *options, protocol="tcp"):
        self._folder, self._options, self._nodes = folder, options, []
        self._port = free_port()
        self.address = f"{protocol}://127.0.0.1:{self._port}"
        hiding = folder / "hiding"
        hiding.mkdir()
        (hiding / "autoscaler.py").write_text("raise ImportError('not installed here')")
        self._environment = {**os.environ, "PYTHONPATH": str(hiding), "DASK_TEMPORARY_DIRECTORY": str(folder)}

    def __enter__(self):
        ready = self._folder / f"{uuid.uuid4().hex}.json"
        options = ["--host", self.address, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", ready]
        self.scheduler = self._spawn([sys.executable, "-m", "dask", "scheduler", *options, *self._options], {})
        wait_for(ready.exists, describe=self.log)
        return self

    def __exit__(self, *_):
        for process in (*self._nodes, self.scheduler):
            _kill(process)

    def restart(self):
        _kill(self.scheduler)
        self.__enter__()

    def join(self, engine, kind):
        node_id = f"i-{uuid.uuid4().hex[:8]}"
        script = node_script(kind, engine.join_script(kind), owns_machine=False)
        variables = {"AUTOSCALER_NODE_ID": node_id, "AUTOSCALER_PYTHON": sys.executable, **engine.secrets()}
        self._nodes.append(self._spawn(["bash", "-c", script], variables))
        return node_id

    def log(self):
        return (self._folder / "dask.log").read_text()

    def _spawn(self, command, variables):
        with (self._folder / "dask.log").open("a") as log:
            options = {"stdout": log, "stderr": log, "cwd": self._folder, "start_new_session": True}
            return subprocess.Popen(command, env=self._environment | variables, **options)


def _kill(process):
    with suppress(ProcessLookupError):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def write_certificates(folder):
    """An authority, and a certificate that it has signed. Returns the engine's `tls` section."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    folder.mkdir(exist_ok=True)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca_file", "cert")}
    names = {name: x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in keys}
    for name, key in keys.items():
        draft = x509.CertificateBuilder(
            names["ca_file"], names[name], key.public_key(), x509.random_serial_number(), now - day, now + day
        ).add_extension(x509.BasicConstraints(ca=name == "ca_file", path_length=None), critical=True)
        signed = draft.sign(keys["ca_file"], hashes.SHA256())
        (folder / f"{name}.pem").write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    private = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "key.pem").write_bytes(keys["cert"].private_bytes(*private))
    return {name: str(folder / f"{name}.pem") for name in ("ca_file", "cert", "key")}
