"""The user starts the scheduler and the loop, and only the workers boot."""

import random

import pytest
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT

from tests.support.aws_setup import Setup
from tests.support.boot.network import HOST
from tests.support.iam import RELEASED_POLICY
from tests.support.processes import running_loop

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

BASE = {"cluster_name": "my-cluster", "max_workers": 2, "interval": 1, "idle_timeout": "1h"}
TOLERATED = ("GetParameter", "DeleteParameter", "GetParametersByPath")
AWS = {"type": "aws", "region": "us-east-1"}


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "host": HOST, "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_files_packages_and_a_long_set_up_reach_a_node(cloud, iam, laptop, scheduler):
    blob = random.Random(0).randbytes(30_000).hex()
    laptop.ship("by hand")
    (laptop.project / "synced").write_text("from the loop's machine")
    config = BASE | {
        "provider": AWS | {"run_as": "newcomer"},
        "engine": {"type": "dask", "address": scheduler.scheduler.address},
        "files": {"~/app/shipped.py": "shipped.py"},
        "synced_files": [str(laptop.project / "synced")],
        "workdir": "~/app",
        "packages": ["humanize"],
        "setup_commands": [f"echo {blob} >~/blob"],
        "available_instance_types": {"m5.large": {}},
    }
    code = (
        "__import__('shipped').where()[1], __import__('humanize').ordinal(3), open('../blob').read().strip(), "
        f"open({str(laptop.project / 'synced')!r}).read()"
    )
    with running_loop(laptop.project, config) as loop:
        assert scheduler.submit(eval, code).result(200) == ("by hand", "3rd", blob, "from the loop's machine")
        assert "`files` reach nodes through a bucket, so the account is prepared" in loop.log()
    laptop.run("down", "config.yaml", "--yes", "--all", "--state-dir", "state")
    assert (cloud.ec2.alive(), Setup().state()) == ([], {})


def test_a_released_config_works_with_the_released_permissions(cloud, iam, laptop, scheduler):
    iam.operator = RELEASED_POLICY(ACCOUNT, "my-cluster", "nodes", "queue")
    setup = ["python3 -m venv /opt/worker", ". /opt/worker/bin/activate && pip install --no-compile distributed"]
    config = BASE | {
        "provider": AWS,
        "engine": {"type": "dask", "address": scheduler.scheduler.address},
        "setup_commands": setup,
        "available_instance_types": {"m5.large": {}},
    }
    with running_loop(laptop.project, config) as loop:
        assert scheduler.submit(eval, "__import__('sys').prefix").result(200) == "/opt/worker"
        assert loop.status()["problems"] == [] and "allow ssm:GetParametersByPath" in str(loop.status()["notes"])
    laptop.run("down", "config.yaml", "--yes", "--state-dir", "state")
    assert (cloud.ec2.alive(), Setup().state()) == ([], {})
    optional = {"ec2:DescribeCapacityReservations", *(f"ssm:{each}" for each in TOLERATED)}
    assert {call.action for call in iam.denied} <= optional
    iam.denied.clear()


def test_with_no_bucket_the_console_tells_why_a_node_failed(cloud, iam, laptop):
    types = {"m5.large": {"min_workers": 1, "setup_commands": ["seq 100; false"]}}
    with running_loop(laptop.project, BASE | {"provider": AWS, "available_instance_types": types}) as loop:
        (failure,) = loop.wait_for(lambda: loop.status()["failures"])
        assert failure["reason"].endswith("failed with status 1 in: set-up command `seq 100; false`")
        assert failure["lines"][-2] == "100"
        assert "\n99\n100\n" in loop.call("GET", "/v1/logs", query={"node": cloud.nodes[0].id})["log"]
    laptop.run("down", "config.yaml", "--yes", "--state-dir", "state")
    assert Setup().state() == {}
