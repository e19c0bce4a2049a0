import re
import shutil
import subprocess
import time

import psutil
import pytest

from autoscaler.control.ports.clock import VirtualClock
from autoscaler.control.ports.provider import Phase, ProviderContext
from autoscaler.service.plugins import create_provider, read_config
from tests.providers.batch.suite import QueueSuite
from tests.providers.contract import order_for
from tests.support.processes import wait_for
from tests.support.queues import output_of, private_queue, queued

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def queue():
    with private_queue("sge") as name:
        yield name


class TestGridEngine(QueueSuite):
    WHY_STUCK = "cannot run in queue"
    OTHER_JOB = ("qsub", "-terse", "-h")
    HOLD, RELEASE, BRIEF_ANSWER = "-h", ("qrls",), "-terse"

    def test_an_error_state_is_broken_with_its_cause(self, provider, kinds):
        instance = self.listed(provider, kinds["no log"], lambda each: each.phase is Phase.BROKEN)
        assert "can't open output file" in instance.detail
        assert "job_folder" not in instance.detail

    def test_a_held_job_is_listed(self, provider, kinds):
        instance = self.listed(provider, kinds["stuck"], lambda each: True)
        output_of("qhold", instance.id.removeprefix("sge-"))
        wait_for(lambda: [(each.phase, each.detail[:7]) for each in provider.list()] == [(Phase.PENDING, "on hold")])


@pytest.fixture
def site(queue, tmp_path):
    """Makes a provider for one type, after a change to the site's definitions, which is undone afterwards."""
    stock, providers = output_of("qconf", "-sc"), []

    def define(text):
        (tmp_path / "complex").write_text(text)
        subprocess.run(["qconf", "-Mc", tmp_path / "complex"], capture_output=True, timeout=60)  # fails with no change

    def site(spec, resource="none", consumable="NO", clock=None):
        define(re.sub(rf"(?m)^({resource}(?: +\S+){{4}} +)NO", rf"\g<1>{consumable}", stock))
        types = {"wide": {"resources": {"CPU": 4, "memory": "400MiB"}, "node_config": {"pe": "smp", **spec}}}
        config = read_config({"cluster_name": tmp_path.name, "provider": "sge", "available_instance_types": types})
        providers.append(create_provider(ProviderContext(config, tmp_path, clock or VirtualClock(time.time()))))
        return providers[-1], config

    yield site
    for provider in providers:
        provider.terminate([each.id for each in provider.list()])
    wait_for(lambda: not queued("sge"))
    define(stock)


def test_the_stock_mem_free_is_asked_for_in_full(site):
    provider, config = site({})
    (instance,) = provider.launch(order_for(provider, config.types[0]))
    shown = " ".join(output_of("qstat", "-j", instance.id.removeprefix("sge-")).split())
    assert "smp range: 4" in shown
    assert "mem_free=400M" in shown
    assert provider.resolve(config).warnings == ()


@pytest.mark.parametrize("consumable", ["NO", "YES", "JOB"])
def test_a_job_gets_its_types_memory_however_the_site_counts_it(site, consumable):
    provider, config = site({"memory_resource": "h_vmem"}, "h_vmem", consumable)
    (instance,) = provider.launch(order_for(provider, config.types[0], join_script='echo "limit $(ulimit -v)"'))
    limit = wait_for(lambda: re.search(r"limit (\w+)\n", provider.node_log(instance.id) or ""))
    assert limit[1] == str(400 * 1024)


def test_a_job_that_cannot_reach_the_job_folder_names_the_remedy(site, tmp_path):
    provider, config = site({"flags": "-h"})
    (instance,) = provider.launch(order_for(provider, config.types[0]))
    shutil.rmtree(tmp_path / "jobs")
    output_of("qrls", instance.id.removeprefix("sge-"))
    (broken,) = wait_for(lambda: [each for each in provider.list() if each.phase is Phase.BROKEN])
    assert "set the provider's job_folder" in broken.detail


def test_a_type_with_all_of_a_hosts_memory_asks_for_what_can_be_free(site):
    wait_for(lambda: re.search(r"mem_total.>[0-9]", output_of("qhost", "-xml")))
    provider, config = site({"memory": psutil.virtual_memory().total})
    (request,) = re.findall(r"mem_free=(\d+)M", " ".join(order_for(provider, config.types[0]).request["arguments"]))
    assert int(request) * 2**20 == pytest.approx(0.9 * psutil.virtual_memory().total, rel=0.02)
    assert ["more memory than any host has free" in each for each in provider.resolve(config).warnings] == [True]


def test_a_consumable_mem_free_is_asked_for_by_the_slot(site):
    provider, config = site({}, "mem_free", "YES")
    assert "mem_free=100M" in order_for(provider, config.types[0]).request["arguments"]


def test_an_environment_that_spreads_a_job_over_hosts_is_doubted(site, tmp_path):
    (tmp_path / "mpi").write_text(output_of("qconf", "-sp", "smp").replace("smp", "mpi").replace("pe_slots", "fill_up"))
    output_of("qconf", "-Ap", tmp_path / "mpi")
    provider, config = site({"pe": "mpi"})
    (warning,) = provider.resolve(config).warnings
    assert "mpi spreads a job over hosts" in warning


@pytest.mark.parametrize(
    ("spec", "keeps_its_place"),
    [
        ({}, True),
        ({"resource_spec": "mem_free=1M", "flags": "-l swap_free=0"}, True),
        ({"pe": "smp 400"}, False),
        ({"walltime": "99:00:00", "resource_spec": "mem_free=1M"}, False),
    ],
)
def test_only_a_job_that_no_queue_could_ever_take_is_not_counted_as_queued(site, spec, keeps_its_place):
    output_of("qmod", "-d", "*")
    try:
        provider, config = site(spec, clock=VirtualClock(time.time() + 3600))
        provider.launch(order_for(provider, config.types[0]))
        assert [(each.phase, each.queued) for each in provider.list()] == [(Phase.PENDING, keeps_its_place)]
    finally:
        output_of("qmod", "-e", "*")
