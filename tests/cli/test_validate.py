"""What `validate` refuses, and what it warns of."""

import socket
from pathlib import Path

import pytest

from tests.support.processes import write_yaml

AWS = {"provider": {"type": "aws", "region": "us-east-1"}, "max_workers": 2}
TYPES = {"available_instance_types": {"m5.large": {"resources": {"CPU": 2}}}}
RAY_TYPES = {"available_node_types": {"m5.large": {"resources": {"CPU": 2}}}}
RAY = {"type": "ray", "address": "10.0.0.5:6379"}
DASK = {"type": "dask", "address": "10.0.0.5:8786"}
LUIGI = {"type": "luigi", "address": "10.0.0.5:8082"}
KEY_ID, SECRET = "AKIA" + "A" * 16, "s" * 40


@pytest.fixture
def validate(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))

    def run(written, *options):
        types = {} if "available_node_types" in written else TYPES
        return cli("validate", write_yaml(Path("c.yaml"), {**AWS, **types, **written}), *options)

    return run


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"max_workers": None}, "set max_workers or max_hourly_cost"),
        ({"engine": "dask"}, "give its address"),
        ({"engine": "dask", "provider": "slurm", "head": "m5.large"}, "give its address"),
        ({**RAY_TYPES, "provider": {"type": "gcp"}}, "nodes cannot be launched on 'gcp'"),
        ({"files": {"~/app": "absent"}}, "files.~/app: there is no file or folder"),
        ({**RAY_TYPES, "file_mounts": {"/app/": "absent"}}, "file_mounts./app/: there is no file or folder"),
        ({"api": {"tls_cert": "absent.pem"}}, "api.tls_cert: there is no file"),
        ({"engine": {**RAY, "token_file": "absent"}}, "auth token cannot be read"),
        ({"engine": {**DASK, "tls": {"ca_file": "absent", "cert": "c.yaml"}}}, "tls.ca_file: there is no file"),
        ({"engine": {**DASK, "worker_options": {"local_directry": "/a"}}}, "did you mean local_directory?"),
    ],
)
def test_a_file_that_run_refuses_is_not_valid(validate, written, cause):
    done = validate(written)
    assert (done.code, done.out) == (2, "")
    assert cause in done.err.partition("c.yaml has 1 problem:")[2]


@pytest.mark.parametrize(
    ("written", "verdict"),
    [
        ({"engine": RAY, "files": {"~/app": "."}}, "is valid: 1 instance type\n"),
        *(({"engine": name, "head": "m5.large"}, "is valid for `autoscaler up`") for name in ("ray", "dask", "luigi")),
        (RAY_TYPES, "is valid for `autoscaler up`"),
        ({"provider": None}, "is valid for `plan` and `simulate`"),
    ],
)
def test_the_verdict_says_what_the_file_is_good_for(validate, written, verdict):
    done = validate(written)
    assert (done.code, done.err, verdict in done.out) == (0, "", True)


def test_a_ray_head_that_has_yet_to_be_started_is_a_warning(validate):
    done = validate({"engine": "ray", "provider": "local"})
    assert (done.code, "no Ray head is named" in done.err) == (0, True)


def commands(engine, *lines):
    return {"engine": engine, "setup_commands": ["true", *lines]}


@pytest.mark.parametrize(
    ("written", "warning"),
    [
        (commands(RAY, "pip install ray==2.9.0"), "setup_commands[1]: ray==2.9.0 is not supported"),
        (commands(RAY, 'pip install -U "ray[default,tune]"==1.3.0 a'), "ray==1.3.0 is not supported"),
        (commands(RAY, "uv pip install 'ray>=2.5,<2.10'"), "ray>=2.5,<2.10 is not"),
        (commands(RAY, "conda install -y ray-default=2.6"), "ray-default=2.6 is not"),
        (commands(RAY, "pip install https://example.com/ray-3.0.0.dev0-cp311-none-any.whl"), "ray-3.0.0.dev0 is not"),
        (commands(DASK, "pip install dask[complete]==2024.1.0"), "dask==2024.1.0 is not"),
        (commands(LUIGI, "pip install luigi~=3.4.0"), "luigi~=3.4.0 is not"),
        ({"engine": DASK, "packages": ["Distributed == 2023.5.0"]}, "packages: Distributed==2023.5.0 is not"),
        ({**RAY_TYPES, "head_setup_commands": ["pip install ray==2.0.0"]}, "head_setup_commands[0]: ray==2.0.0"),
        (
            {**RAY_TYPES, "docker": {"image": "rayproject/ray-ml:1.13.0-py37"}},
            "docker.image: rayproject/ray-ml:1.13.0 is not",
        ),
        ({**RAY_TYPES, "docker": {"image": "rayproject/ray:latest-gpu"}}, "docker.image: rayproject/ray:latest-gpu"),
        ({**RAY_TYPES, "docker": {"worker_image": "example.com:5000/a"}}, "example.com:5000/a names no fixed version"),
        (commands(DASK, "docker pull team/a:latest"), "team/a:latest names no fixed version"),
        (commands(DASK, f"export AWS_ACCESS_KEY_ID={KEY_ID}"), "setup_commands[1]: has an AWS key"),
        (commands(DASK, f"aws configure set aws_secret_access_key {SECRET}"), "has an AWS key"),
        (
            {**RAY_TYPES, "docker": {"image": "a:1", "run_options": [f"-e AWS_SECRET_ACCESS_KEY='{SECRET}'"]}},
            "run_options[0]: has an AWS key",
        ),
    ],
)
def test_what_is_likely_to_go_wrong_is_warned_of(validate, written, warning):
    done = validate(written)
    assert (done.code, done.err.count("warning: "), warning in done.err) == (0, 1, True), done.err
    assert KEY_ID not in done.err and SECRET not in done.err


@pytest.mark.parametrize(
    "written",
    [
        commands(RAY, "pip install ray==2.61.0 'ray>=2' ray==2.61.* xarray==1.0 xgboost-ray==0.1 ray==$V dask==1"),
        commands(RAY, "pip install ray==2.44.0", "docker pull rayproject/ray:2.52.1-py311"),
        commands(RAY, "conda install ray-default=2.61", "echo ray=1", "pip install 'ray>2.61.0'"),
        commands({**RAY, "allow_untested_version": True}, "pip install ray==2.9.0"),
        commands(DASK, "pip install dask-ml==1.0 dask==2027.1.0", "export AWS_SECRET_ACCESS_KEY=$(cat ~/key)"),
        {**RAY_TYPES, "docker": {"image": "team/ray:1.0.0", "head_image": "a@sha256:" + "0" * 64, "worker_image": ""}},
    ],
)
def test_and_nothing_else(validate, written):
    assert validate(written).err == ""


@pytest.mark.parametrize("engine", ["ray", "dask", "luigi"])
def test_online_a_head_that_does_not_answer_is_warned_of(validate, engine):
    with socket.socket() as head:
        head.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{head.getsockname()[1]}"
        written = {"provider": "local", "engine": {"type": engine, "address": address}}
        assert validate(written).err == ""
        done = validate(written, "--online")
        assert (done.code, f"engine.address: nothing answers at {address}" in done.err) == (0, True)
        head.listen()
        assert validate(written, "--online").err == ""


@pytest.mark.parametrize(
    ("entry", "is_warned"),
    [
        ({"market": "spot"}, True),
        ({"node_config": {"InstanceMarketOptions": {"MarketType": "spot"}}}, True),
        ({"market": "both"}, False),
    ],
)
def test_prepaid_on_a_type_that_is_spot_only_is_warned_of(validate, entry, is_warned):
    done = validate({"available_instance_types": {"m5.large": {"resources": {"CPU": 2}, "prepaid": 1, **entry}}})
    assert (done.code, "m5.large.prepaid: has no effect" in done.err) == (0, is_warned)
