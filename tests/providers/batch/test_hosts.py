"""Slurm with two compute hosts, each with its own network namespace, GPUs and local folder."""

import os
import re

import pytest

from autoscaler.control.ports.provider import Misconfigured, Phase, ProviderContext
from autoscaler.service.plugins import create_provider, read_config
from tests.providers.contract import alive, order_for
from tests.support.processes import wait_for
from tests.support.queues import private_queue, queued

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module", autouse=True)
def queue():
    with private_queue("slurm", hosts=2) as name:
        yield name


@pytest.fixture
def launch(tmp_path):
    providers = []

    def launch(script, count=1, secrets=None, **settings):
        written = {"cluster_name": tmp_path.name, "provider": {"type": "slurm", **settings}}
        config = read_config({**written, "available_instance_types": {"t": {"resources": {"CPU": 1}}}})
        providers.append(provider := create_provider(ProviderContext(config, tmp_path, secrets=lambda: secrets or {})))
        provider.launch(order_for(provider, config.types[0], count, script))
        return provider

    yield launch
    for provider in providers:
        provider.terminate(list(alive(provider)))
    wait_for(lambda: not queued("slurm"))


def ended(provider):
    return wait_for(lambda: [each for each in provider.list() if each.phase is Phase.ENDED])[0]


def test_each_job_has_a_gpu_of_its_own_and_one_too_many_stays_queued(launch):
    provider = launch('echo "got $(hostname):$CUDA_VISIBLE_DEVICES"; sleep 600', count=5, gres="gpu:1")

    def gpus():
        return sorted(re.findall(r"got (.*)\n", "".join(provider.node_log(each) or "" for each in alive(provider))))

    wait_for(lambda: len(gpus()) == 4)
    assert gpus() == ["node1:0", "node1:1", "node2:0", "node2:1"]
    assert sorted(each.queued for each in provider.list()) == [False] * 4 + [True]


def test_more_gpus_than_one_host_has_are_refused(launch):
    with pytest.raises(Misconfigured, match="node configuration is not available"):
        launch("", gres="gpu:3")


def test_a_job_folder_that_is_not_shared_is_named_as_the_cause(launch):
    folder = os.environ["QUEUE_LOCAL_FOLDER"]
    detail = ended(launch("", job_folder=folder)).detail
    assert f"it left no log: compute nodes must see {folder}" in detail
    assert "job_folder" in detail


def test_with_its_log_elsewhere_a_job_needs_the_folder_only_for_secrets(launch, tmp_path):
    settings = {"job_folder": os.environ["QUEUE_LOCAL_FOLDER"]}
    for name, secrets, outcome in (("plain", {}, "it runs"), ("secret", {"S": "1"}, "no secrets: compute nodes must")):
        log = tmp_path / name
        launch("echo it runs", secrets=secrets, flags=f"--output={log}", **settings)
        wait_for(lambda: log.exists() and outcome in log.read_text())  # noqa: B023
    assert "it runs" not in log.read_text()
