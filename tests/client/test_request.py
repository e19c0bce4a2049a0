"""The Python client and `autoscaler request`, against a real loop that they find by themselves."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from autoscaler import AutoscalerError, BadInput, InfeasibleRequest, LoopNotRunning, request_resources
from autoscaler.cli.requesting import request as request_command
from autoscaler.client.discovery import RunningLoop, announced
from autoscaler.service.runtime import Service, config_reader
from tests.support.processes import autoscaler, wait_for
from tests.support.world import types

CATALOGUE = types("s", g1={"labels": {"team": "ml"}})


@pytest.fixture
def service():
    config = {"interval": 0.05, "idle_timeout": 0.1, "provider": "local", "available_instance_types": CATALOGUE}
    with Service(config_reader(config)) as service:
        thread = threading.Thread(target=service.run)
        thread.start()
        yield service
        service.stop()
        thread.join()


def ready(service):
    return sorted(node.type_name for node in service.loop.view.nodes if node.state == "ready")


def test_importing_loads_nothing_heavy():
    heavy = "{'boto3', 'numpy', 'fastapi', 'uvicorn', 'pydantic', 'yaml', 'highspy', 'dask', 'ray', 'typer'}"
    code = f"import sys; from autoscaler import request_resources; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_with_no_loop_the_error_says_how_to_start_one():
    with pytest.raises(LoopNotRunning, match="autoscaler run CONFIG"):
        request_resources(num_cpus=1)
    done = autoscaler("request", "--cpus", 1)
    assert (done.returncode, "autoscaler run CONFIG" in done.stderr) == (1, True)


def test_a_dry_run_swallows_no_request():
    config = {"provider": "local", "available_instance_types": CATALOGUE}
    with Service(config_reader(config), dry_run=True), pytest.raises(LoopNotRunning):
        request_resources(num_cpus=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_cpus": 1.5}, "num_cpus"),
        ({"bundles": {"CPU": 1}}, "bundles: expected a list"),
        ({"bundles": [{"CPU": 1}, {"GPU": -1}]}, r"bundles\[1\]\.GPU"),
        ({"num_cpus": 1, "ttl": "soon"}, "ttl"),
    ],
)
def test_a_bad_argument_is_named_before_any_loop_is_sought(arguments, message):
    with pytest.raises(BadInput, match=message):
        request_resources(**arguments)


def test_rays_call_scales_up_and_an_empty_one_scales_down(service):
    request_resources(4, [{"CPU": 4}], [{"team": "ml"}]).wait(timeout=60)
    assert ready(service) == ["g1", "s"]
    request_resources()
    wait_for(lambda: not service.loop.view.nodes)


def test_a_block_is_renewed_inside_and_released_on_leaving_it_even_by_an_error(service):
    leases = service.loop.requests
    with pytest.raises(KeyError), request_resources(num_cpus=1, name="a/b", ttl=1.5):
        lease = leases.find("a/b")
        first_expiry = leases.expires_at(lease)
        wait_for(lambda: leases.expires_at(leases.find("a/b")) > first_expiry)
        raise KeyError
    assert not leases.all()


def test_a_block_without_a_ttl_gets_one_so_that_it_lapses_if_its_process_dies(service):
    with request_resources(num_cpus=1):
        assert service.loop.requests.find("default").ttl == 60


def test_a_lapsed_request_comes_back_on_renewal_but_a_cleared_one_does_not(service):
    lapsing = request_resources(num_cpus=1, name="lapsing", ttl=0.1)
    cleared = request_resources(num_cpus=1, name="cleared", ttl=600)
    request_resources(name="cleared")
    wait_for(lambda: not service.loop.requests.all())
    revision = lapsing._revision
    lapsing.renew()
    assert lapsing._revision != revision
    with pytest.raises(AutoscalerError, match="cleared"):
        cleared.renew()


def test_wait_gives_the_reason(service):
    with pytest.raises(InfeasibleRequest, match="did you mean GPU"):
        request_resources(bundles=[{"GPUs": 1}]).wait()
    service.loop.overrides.set_paused(True)
    request = request_resources(num_cpus=1)
    wait_for(lambda: "paused" in str(service.loop.view.decision.progress))
    with pytest.raises(TimeoutError, match="paused"):
        request.wait(timeout=0)


def test_a_resize_holds_the_old_node_and_says_when_the_new_one_is_there(service):
    request = request_resources(bundles=[{"CPU": 2}])
    request.wait(60)
    service.loop.overrides.set_paused(True)
    assert not request.resize(bundles=[{"GPU": 1}]).ready
    assert service.loop.requests.find("default").keeps == (service.loop.view.nodes[0].id,)
    service.loop.overrides.set_paused(False)
    request.wait(60)
    wait_for(lambda: ready(service) == ["g1"])


def test_fifty_clients_at_once_lose_no_request(service):
    service.loop.overrides.set_paused(True)
    together = threading.Barrier(50)

    def client(number):
        together.wait()
        for count in (1, 2, number + 1):
            request_resources(num_cpus=count, name=str(number))

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(client, range(50)))
    stored = service.loop.ledger.read("requests", lambda _, row: row["bundles"][0]["count"])
    assert stored == {str(number): number + 1 for number in range(50)}


def test_a_tick_does_not_wait_for_a_client_that_is_writing(service):
    with service.loop.requests._writing:
        ticks = service.loop.view.ticks
        assert wait_for(lambda: service.loop.view.ticks > ticks + 3)


def test_the_shell_command(service):
    done = autoscaler("request", "--cpus", 4, "--bundle", "cpu=4,GPU=1", "--count", 2, "--name", "x", "--wait")
    assert (done.returncode, ready(service)) == (0, ["g1", "g1", "s"]), done.stderr
    for arguments in (["--bundle", "CPU"], [], ["--cpus", 1, "--clear"], ["--bundle", "memory=16"]):
        assert autoscaler("request", "--name", "x", *arguments).returncode == 2
    assert list(service.loop.requests.all()) == ["x"]
    done = autoscaler("request", "--name", "x", "--bundle", "GPU=9", "--wait")
    assert (done.returncode, "autoscaler request --clear --name x" in done.stderr) == (1, True)
    autoscaler("request", "--name", "x", "--clear")
    assert not service.loop.requests.all()


def test_clearing_a_request_that_does_not_exist_names_those_that_still_stand(service, capsys):
    request_resources(num_cpus=1, name="serve")
    request_command(name="srve", clear=True)
    assert capsys.readouterr() == ("", "warning: there was no request named srve; still standing: serve\n")
    for _ in range(2):
        request_command(name="serve", clear=True)
        assert capsys.readouterr() == ("request serve is cleared\n", "")


@pytest.mark.parametrize(
    ("names", "advice"),
    [("ab", "AUTOSCALER_CLUSTER to one of: a, b"), ("aa", r"AUTOSCALER_ADDRESS to one of: .*:1 \(a\)")],
)
def test_of_several_loops_one_is_chosen_by_name_unless_they_share_it(names, advice):
    first, second = (RunningLoop(name, f"http://127.0.0.1:{port}", "") for port, name in enumerate(names, 1))
    with announced(first), announced(second), pytest.raises(AutoscalerError, match=advice):
        request_resources()
