"""`down` ends the cluster that runs, whatever has become of the shell and the state folder."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.clock import VirtualClock
from autoscaler.control.state.overrides import Overrides
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.service import state_folder
from autoscaler.service.location import Location
from autoscaler.service.plugins import read_config, read_for_ending
from autoscaler.service.shutdown import Shutdown
from autoscaler.service.state_folder import FolderInUse, StateFolder
from tests.support.ec2 import moto_server
from tests.support.processes import COMMAND, autoscaler, running_loop, wait_for, write_yaml

LOCAL = {"provider": "local", "interval": 0.2, "available_instance_types": {"one": {"resources": {"CPU": 1}}}}


@pytest.fixture(scope="module")
def url():
    with moto_server() as address:
        yield address


def on_aws(url, name):
    types = {"m5.large": {"price": 0.1, "min_workers": 2}}
    provider = {"type": "aws", "endpoint_url": url}
    return {
        "cluster_name": name,
        "max_workers": 2,
        "interval": 0.2,
        "provider": provider,
        "available_instance_types": types,
    }


def test_the_region_is_that_of_the_run_and_a_folder_that_cannot_be_written_is_no_obstacle(tmp_path, url, monkeypatch):
    with running_loop(tmp_path, on_aws(url, "west"), env=os.environ | {"AWS_REGION": "us-west-2"}) as loop:
        loop.wait_for(lambda: len(loop.types("ready")) == 2)
    assert "leaving 2 nodes running at $0.20/h" in loop.log()
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    # Root may write to anything, but nobody can open a folder as the lock.
    (loop.state_dir / "lock").unlink()
    (loop.state_dir / "lock").mkdir()
    config = read_config(tmp_path / "config.yaml")
    assert len(Shutdown(config, loop.state_dir).instance_ids()) == 2
    Shutdown(config, loop.state_dir).carry_out()
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    assert Shutdown(config, None).instance_ids() == []


def test_another_account_is_refused_only_while_the_cluster_has_machines(tmp_path):
    config, folder = read_config(on_aws("http://127.0.0.1:1", "ours")), StateFolder("ours", tmp_path)
    Location(config, folder).keep({"region": "us-west-2", "account": "1"})
    Location(config, folder).check({"account": "2"})
    Ledger(folder.ledger).write([("nodes", "i-1", {})])
    with pytest.raises(BadInput, match="has machines in account 1, and these credentials are for 2"):
        Location(config, folder).keep({"account": "2"})
    with pytest.raises(BadInput, match="has machines in region us-west-2, and the file names eu-west-1"):
        Location(config, folder).check({"region": "eu-west-1", "account": "1"})


def test_a_mistake_elsewhere_in_the_file_does_not_keep_the_cluster_running(tmp_path):
    broken = LOCAL | {"cluster_name": "ours", "packages": "gone.txt", "max_workers": "many"}
    assert read_for_ending(write_yaml(tmp_path / "c.yaml", broken)).settings.cluster_name == "ours"
    with pytest.raises(BadInput, match="cluster_nmae"):
        read_for_ending(write_yaml(tmp_path / "c.yaml", LOCAL | {"cluster_nmae": "ours"}))


def test_a_loop_whose_state_folder_has_been_deleted_is_stopped(tmp_path):
    with running_loop(tmp_path, LOCAL) as loop:
        shutil.rmtree(loop.state_dir)
        shutil.rmtree(os.environ["XDG_STATE_HOME"])
        assert autoscaler("down", tmp_path / "config.yaml", "--yes", "--state-dir", loop.state_dir).returncode == 0
        assert loop.process.wait(60) is not None


def test_on_a_network_file_system_one_host_has_the_folder(tmp_path, monkeypatch):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4"), SimpleNamespace(mountpoint=str(tmp_path), fstype="nfs4")]
    monkeypatch.setattr(state_folder.psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(state_folder.fcntl, "flock", lambda *_: None)  # as where locks hold only within a host
    folder, path = StateFolder("default", tmp_path / "state"), write_yaml(tmp_path / "config.yaml", LOCAL)
    with folder.locked():
        first = socket.gethostname()
        monkeypatch.setattr(state_folder.socket, "gethostname", lambda: "second")
        with pytest.raises(FolderInUse, match=f"on the host {first}; if that loop has died, delete"), folder.locked():
            pass
        with pytest.raises(AutoscalerError, match="stop it there first"):
            Shutdown(read_config(path), folder.path).carry_out()
    with folder.locked():
        assert os.readlink(folder.path / "host") == "second"


def test_with_no_stored_region_that_of_the_nodes_zones_or_of_the_running_loop_counts(tmp_path):
    config, folder = read_config(on_aws("http://127.0.0.1:1", "ours")), StateFolder("ours", tmp_path)
    assert Location(config, folder, {"region": "eu-west-1"}).config.provider.settings.region == "eu-west-1"
    node = ("nodes", "i-1", {"offering": {"zone": "us-gov-west-1a"}})
    Ledger(folder.ledger).write([node, ("facts", "cluster", ["ours", "aws", None])])
    assert Location(config, folder).config.provider.settings.region == "us-gov-west-1"


def test_a_loop_whose_file_has_been_given_another_name_is_not_passed_over_in_silence(tmp_path):
    with running_loop(tmp_path, LOCAL):
        renamed = read_config(write_yaml(tmp_path / "config.yaml", LOCAL | {"cluster_name": "other"}))
        with pytest.raises(AutoscalerError, match="this file's loop still runs as cluster default"):
            Shutdown(renamed, None).carry_out()


def test_a_provider_that_does_not_answer_fails_the_command_and_spares_no_others_nodes(tmp_path, url):
    providers = {"cloud": {"type": "aws", "endpoint_url": url, "region": "us-east-1"}, "here": "local"}
    types = {"m5.large": {"provider": "cloud", "price": 0.1, "min_workers": 1}}
    types["one"] = {"provider": "here", "resources": {"CPU": 1}, "min_workers": 1}
    written = {"cluster_name": "two", "max_workers": 2, "interval": 0.2, "providers": providers}
    with running_loop(tmp_path, written | {"available_instance_types": types}) as loop:
        loop.wait_for(lambda: len(loop.types("ready")) == 2)
        loop.process.kill()
    config, clock = read_config(tmp_path / "config.yaml"), VirtualClock()

    def sleep(seconds):
        clock.time += seconds

    def no_route(self):
        raise AutoscalerError("no route")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(AutoscalerError, match=r"^cloud: not every .* no route$"):
        patch.setattr("autoscaler.providers.aws.provider.AwsProvider.list", no_route)
        Shutdown(config, loop.state_dir, clock, lambda seconds: (sleep(seconds), time.sleep(0.02))).carry_out()
    (left,) = Shutdown(config, loop.state_dir).instance_ids()
    assert Shutdown(config, loop.state_dir).carry_out() == [left]


def test_a_pause_ends_with_the_cluster(tmp_path):
    config, folder = read_config(LOCAL), StateFolder("default", tmp_path)
    with folder.locked(), closing(Ledger(folder.ledger)) as ledger:
        Overrides(ledger).set_paused(True)
    Shutdown(config, folder.path).carry_out()
    assert not Overrides(Ledger.copy_of(folder.ledger)).paused


def test_a_loop_that_still_waits_for_its_config_to_be_whole_is_stopped(tmp_path):
    folder, path = StateFolder("default", tmp_path / "state"), write_yaml(tmp_path / "config.yaml", LOCAL)
    folder.path.mkdir()
    write_yaml(folder.path / "last-config", LOCAL | {"max_workers": 1})
    with subprocess.Popen([*COMMAND, "run", path, "--state-dir", folder.path]) as loop:
        try:
            # Each touch starts the wait again.
            wait_for(lambda: path.touch() or folder.holders(), timeout=30)
            assert not folder.ledger.exists()
            Shutdown(read_config(path), folder.path).carry_out()
            assert loop.wait(60) is not None
        finally:
            loop.kill()


def test_a_second_down_waits_for_the_first_and_does_not_take_it_for_a_loop(tmp_path):
    folder, path = StateFolder("default", tmp_path / "state"), write_yaml(tmp_path / "config.yaml", LOCAL)
    command, signals = [*COMMAND, "down", path, "--yes", "--state-dir", folder.path], []
    usual = signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    try:
        with folder.locked(), folder.being_ended():
            second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            assert "waiting for another `autoscaler down`" in second.stderr.readline()
        second.communicate(timeout=60)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert (second.returncode, signals) == (0, [])
