"""Slurm with two compute hosts, each with its own network namespace, GPUs and local folder."""

import os
import re
import shutil
import socket

import pytest

from autoscaler.cli.jobqueue import convert
from autoscaler.control.ports.provider import Misconfigured, Phase, ProviderContext
from autoscaler.service.plugins import create_provider, read_config
from tests.providers.contract import alive, order_for
from tests.support.processes import running_loop, wait_for, write_yaml
from tests.support.queues import output_of, private_queue, queued

pytestmark = pytest.mark.engine

HOSTS, ETH0, IB0 = {"node1", "node2"}, "198.18.2", "198.18.3"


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
    assert f"it left no log: compute hosts must see {folder}" in detail
    assert "job_folder" in detail


def test_with_its_log_elsewhere_a_job_needs_the_folder_only_for_secrets(launch, tmp_path):
    settings = {"job_folder": os.environ["QUEUE_LOCAL_FOLDER"]}
    for name, secrets, outcome in (("plain", {}, "it runs"), ("secret", {"S": "1"}, "no secrets: compute hosts must")):
        log = tmp_path / name
        launch("echo it runs", secrets=secrets, flags=f"--output={log}", **settings)
        wait_for(lambda: log.exists() and outcome in log.read_text())  # noqa: B023
    assert "it runs" not in log.read_text()


def test_another_users_file_in_the_place_of_the_secrets_is_not_run(launch, tmp_path):
    provider = launch("echo it runs", secrets={"S": "1"}, flags="--hold")
    shutil.chown(tmp_path / "jobs" / "secrets", "daemon")
    output_of("scontrol", "release", *(each.removeprefix("slurm-") for each in alive(provider)))
    assert "no secrets" in provider.node_log(ended(provider).id)


@pytest.fixture
def distributed():
    return pytest.importorskip("distributed", reason="needs dask")


def places(client):
    """Of each worker: its host, the network that it listens on, its threads and its GPUs."""
    seen = client.run(lambda dask_worker: (dask_worker.state.nthreads, os.environ.get("CUDA_VISIBLE_DEVICES")))
    hosts = client.run(socket.gethostname)
    return sorted(
        (hosts[address], address.removeprefix("tcp://").rpartition(".")[0], *seen[address]) for address in seen
    )


def test_a_user_of_dask_jobqueue_changes_one_file_and_one_import(distributed, tmp_path):
    from autoscaler.dask import HeterogeneousCluster

    theirs = {"cores": 4, "memory": "2GB", "processes": 2, "interface": "ib0", "job-extra": ["--gres=gpu:2"]}
    theirs["local-directory"] = "$QUEUE_LOCAL_FOLDER/spill"
    converted = convert(write_yaml(tmp_path / "jobqueue.yaml", {"jobqueue": {"slurm": theirs}}), None, None)
    (config := tmp_path / "ours.yaml").write_text(f"interval: 0.5\n{converted.text}")
    file, options = tmp_path / "scheduler.json", {"dashboard_address": ":8788"}

    with HeterogeneousCluster(config, scheduler_options=options, scheduler_file=file) as cluster:
        assert "#SBATCH --cpus-per-task=4\n" in cluster.job_script()
        assert cluster.dashboard_link == f"http://{IB0}.100:8788/status"
        socket.create_connection(("127.0.0.1", 8788)).close()
        cluster.scale(cores=8)
        with distributed.Client(scheduler_file=str(file)) as client:
            client.wait_for_workers(4, timeout=200)
            assert places(client) == [(host, IB0, 2, gpu) for host in ("node1", "node2") for gpu in "01"]
            folders = client.run(lambda dask_worker: dask_worker.local_directory)
            assert all(each.startswith(f"{os.environ['QUEUE_LOCAL_FOLDER']}/spill/") for each in folders.values())
            first, *_, last = sorted(folders)
            made = client.submit(socket.gethostname, workers=[first])
            assert client.submit(lambda there: {there, socket.gethostname()}, made, workers=[last]).result(60) == HOSTS
            del made
            cluster.adapt(maximum_jobs=1)
            wait_for(lambda: len(queued("slurm")) == 1)
    assert (queued("slurm"), file.exists()) == ([], False)


def test_the_scheduler_listens_where_compute_hosts_reach_it(distributed, tmp_path):
    types = {"t": {"resources": {"CPU": 1}, "min_workers": 1}}
    engine = {"type": "dask", "interface": "auto", "scheduler_file": "scheduler.json"}
    config = {"cluster_name": "auto", "provider": "slurm", "engine": engine, "available_instance_types": types}
    with running_loop(tmp_path, config) as loop:
        assert f"whoever can reach the scheduler at tcp://{ETH0}.100:8786" in loop.log()
        with distributed.Client(scheduler_file=str(tmp_path / "scheduler.json")) as client:
            client.wait_for_workers(1, timeout=200)
            assert [place[1] for place in places(client)] == [ETH0]
    output_of("scancel", "--user=root")
