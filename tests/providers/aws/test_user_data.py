"""User data, run by bash on this machine, with the machine's own files and `poweroff` swapped for stand-ins."""

import email
import http.server
import os
import pwd
import socket
import subprocess
import sys
import threading

import boto3
import pytest

from autoscaler.providers.aws.user_data import SecretSource, user_data
from tests.support.ec2 import REGION, moto_server
from tests.support.ec2_account import aws_config

ID = "i-0123456789abcdef0"
SAY_ID = 'echo "$AUTOSCALER_NODE_ID"'


class Machine:
    def __init__(self, root):
        self.root = root

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def run(self, join_script, *, setup=(), own="", run_as="root", secrets=None, at="/tmp/script", **environment):
        kind = aws_config({"m5.large": {"setup_commands": list(setup)}}).types[0]
        script = user_data(kind, join_script, own, run_as, secrets)
        assert script.count("poweroff") == 1
        script = script.replace("poweroff", f"touch {self.root}/off")
        if run_as == "root":
            # Root's login shell would run this machine's own profile, which may be slow or have effects.
            script = script.replace('runuser -l "$user" -s /bin/bash', "bash")
        for folder in ("/var/lib/cloud/", "/run/cloud-init/", "/sys/"):
            script = script.replace(folder, f"{self.root}{folder}")
        command = ["bash", self.write(at, script)]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=100)

    @property
    def is_off(self):
        return (self.root / "off").exists()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def metadata():
    """An IMDSv2 service on loopback: its URL, and the requests that it has had."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            self.answer(self.path == "/latest/api/token", "the-token")

        def do_GET(self):
            self.answer(self.headers["X-aws-ec2-metadata-token"] == "the-token", ID)

        def answer(self, is_allowed, body):
            seen.append(self.path)
            self.send_response(200 if is_allowed else 401)
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", seen
        server.shutdown()


def test_the_id_comes_from_the_environment_then_cloud_init_then_the_metadata_service(machine, metadata):
    url, seen = metadata
    asking = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": url, "AWS_EC2_METADATA_DISABLED": "false"}
    without = machine.run(SAY_ID, **asking | {"AWS_EC2_METADATA_DISABLED": "True"})
    assert (without.stdout.strip(), "found no instance id" in without.stderr, seen) == (socket.gethostname(), True, [])
    assert machine.run(SAY_ID, **asking).stdout.strip() == ID
    assert seen == ["/latest/api/token", "/latest/meta-data/instance-id"]
    machine.write("/var/lib/cloud/data/instance-id", "i-00000000\n")
    assert machine.run(SAY_ID, **asking).stdout.strip() == "i-00000000"
    assert machine.run(SAY_ID, **asking, AUTOSCALER_NODE_ID="given").stdout.strip() == "given"
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("change", "powers_off"),
    [
        ({}, True),
        ({"setup": ["false"]}, True),
        ({"at": "/home/me/copy"}, False),
        ({"AUTOSCALER_NODE_ID": "i-00000000"}, False),
        ({"hardware": "a laptop"}, False),
    ],
)
def test_it_powers_off_only_the_instance_that_booted_with_it(machine, change, powers_off):
    options = {"at": "/var/lib/cloud/instance/scripts/part-001", "hardware": ID, **change}
    machine.write("/var/lib/cloud/data/instance-id", ID + "\n")
    machine.write("/sys/class/dmi/id/board_asset_tag", options.pop("hardware") + "\n")
    machine.run("true", **options)
    assert machine.is_off == powers_off


def test_the_users_script_then_the_set_up_then_the_worker_run_and_text_stays_text(machine):
    setup = ["export WORD='set up'", "cat <<END_OF_FILE\n$WORD\nEND_OF_FILE"]
    done = machine.run('echo "worker $WORD"; exit 3', setup=setup, own=f"#!{sys.executable}\nprint('$first'); exit(1)")
    assert (done.stdout.splitlines(), done.returncode) == (["$first", "set up", "worker set up"], 3)
    failed = machine.run("echo worker", setup=["false"])
    assert (failed.stdout, failed.returncode) == ("", 1)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_run_as_is_a_login_shell_in_the_users_home(machine):
    done = machine.run(f"id -un; pwd -P; shopt -q login_shell && {SAY_ID}", run_as="daemon", AUTOSCALER_NODE_ID="a b")
    assert done.stdout.splitlines()[-3:] == ["daemon", os.path.realpath(pwd.getpwnam("daemon").pw_dir), "a b"]


def test_cloud_config_and_mime_are_kept_as_parts_before_the_script():
    def parts(text):
        found = email.message_from_string(text).get_payload()
        return [(part.get_content_type(), part.get_payload(decode=True).decode()) for part in found]

    kind, own = aws_config().types[0], "#cloud-config\npackages: [é]\n"
    whole, script = user_data(kind, "join", own, "root", None), user_data(kind, "join", "", "root", None)
    assert parts(whole) == [("text/cloud-config", own), ("text/x-shellscript", script)]
    assert parts(user_data(kind, "join", whole, "root", None)) == [*parts(whole), ("text/x-shellscript", script)]


def test_the_worker_gets_the_secrets_by_the_cli_or_by_boto3(account, machine):
    secret = "two\nlines, it's $(not run)"
    with moto_server() as url:
        account.start(provider={"endpoint_url": url, "secret_parameter": "/team/"}, secrets={"KEY": secret})
        account.launch()
        source = SecretSource("/team/ours/secrets", REGION, url)
        value = boto3.client("ssm", REGION).get_parameter(Name=source.name, WithDecryption=True)["Parameter"]["Value"]
        stored = machine.write("/stored", value)
        for cli, python in ((f'echo "$@" >&2; cat {stored}', "false"), ("return 127", sys.executable)):
            setup = [f"aws() {{ {cli}; }}", "set -x"]
            done = machine.run("printenv KEY", setup=setup, secrets=source, AUTOSCALER_PYTHON=python)
            assert (done.stdout, "lines" in done.stderr) == (secret + "\n", False)
    setup = ["aws() { false; }; sleep() { :; }"]
    done = machine.run("echo worker", setup=setup, secrets=source, AUTOSCALER_PYTHON="false")
    assert (done.stdout, "cannot read /team/ours/secrets" in done.stderr) == ("", True)
