"""`trial` and `logs` with processes as nodes, and what the commands for a head say where there can be none."""

import pytest

from autoscaler.cli.steps import Steps
from autoscaler.client.discovery import state_home
from autoscaler.model.errors import AutoscalerError
from autoscaler.service.plugins import read_config
from autoscaler.service.trial import Trial
from tests.support.processes import autoscaler, running_loop, write_yaml

TYPES = {
    "cheap": {"resources": {"CPU": 1}, "price": 1, "setup_commands": ["printf 'all \\033[1mset\\033[0m\\a\\n'"]},
    "broken": {"resources": {"CPU": 1, "odd": 1}, "price": 2, "setup_commands": ["true", "echo no such thing; exit 4"]},
}
CONFIG = {"provider": "local", "interval": 0.2, "available_instance_types": TYPES}
FAILURE = "failed with status 4 in: set-up command `echo no such thing; exit 4`"


def test_a_trial_shows_the_log_of_a_node_that_works_and_the_cause_for_one_that_does_not(tmp_path):
    path = write_yaml(tmp_path / "config.yaml", CONFIG)
    passed, failed, unknown = (autoscaler("trial", path, *name) for name in ([], ["broken"], ["chaep"]))
    assert (passed.returncode, failed.returncode, unknown.returncode) == (0, 1, 2)
    assert "\nall set\\x07\n" in passed.stdout and " was set up after " in passed.stdout
    assert failed.stderr.endswith(f"{FAILURE}\nno such thing\n") and "did you mean cheap?" in unknown.stderr
    assert {oct(each.stat().st_mode & 0o777) for each in (state_home(), *state_home().iterdir())} == {"0o700"}
    assert "terminated 0 instances" in autoscaler("down", path, "--yes").stdout


def test_with_several_providers_a_trial_uses_the_types_own_and_up_is_refused(tmp_path):
    types = {"cheap": {**TYPES["cheap"], "provider": "b"}}
    config = {"providers": {"a": "local", "b": "local"}, "available_instance_types": types}
    path = write_yaml(tmp_path / "config.yaml", config)
    assert " was set up after " in autoscaler("trial", path).stdout
    assert "`up` takes one `provider`" in autoscaler("up", path, "--dry-run").stderr


@pytest.mark.engine
def test_a_trial_sees_a_worker_join_with_or_without_a_loop_and_the_loop_leaves_it_alone(tmp_path):
    pytest.importorskip("distributed")
    path = write_yaml(tmp_path / "config.yaml", CONFIG | {"engine": "dask"})
    assert " joined after " in autoscaler("trial", path).stdout
    with running_loop(tmp_path, path) as loop:
        assert " joined after " in autoscaler("trial", path).stdout
        assert (loop.status()["nodes"], loop.status()["problems"]) == ([], [])


def test_status_quotes_a_failed_set_up_and_its_log_outlives_the_node_and_the_loop(tmp_path, cli):
    with running_loop(tmp_path, CONFIG) as loop:
        cli("request", "--bundle", "odd=1")
        (failure,) = loop.wait_for(lambda: loop.status()["failures"])
        node = failure["lines"][-1].split()[2].rstrip("`")
        assert f"{FAILURE}\n    no such thing\n" in cli("status").out
        loop.wait_for(lambda: not loop.types())
        log = cli("logs", node).out
        assert "\nno such thing\n" in log and cli("logs", "../lock").code == 2
    assert cli("logs", node, "--config", tmp_path / "config.yaml", "--state-dir", loop.state_dir).out == log


def test_up_points_to_run_for_a_provider_with_no_head(tmp_path):
    done = autoscaler("up", write_yaml(tmp_path / "config.yaml", CONFIG))
    assert (done.returncode, "start the loop here with `autoscaler run`" in done.stderr) == (2, True)


def test_run_points_to_up_for_a_file_whose_scheduler_only_that_starts(tmp_path, cli):
    cli("init", tmp_path, "--provider", "aws", "--engine", "dask")
    done = autoscaler("run", tmp_path / "autoscaler.yaml")
    assert (done.returncode, "`autoscaler up` starts one" in done.stderr) == (2, True)


def test_a_step_that_follows_an_unfinished_one_starts_its_own_line(capsys):
    with Steps() as steps:
        steps.begin("set up")
        steps.begin("terminate the node")
        steps.end(0)
    assert capsys.readouterr().out == "  set up ... \n  terminate the node ... 0s\n"


def test_a_trial_fails_if_its_node_outlives_the_call_to_terminate_it(tmp_path, monkeypatch):
    path = write_yaml(tmp_path / "config.yaml", CONFIG)
    with monkeypatch.context() as patch:
        patch.setattr("autoscaler.service.trial._GONE_WITHIN", 0.0, raising=False)
        patch.setattr("autoscaler.providers.local.LocalProvider.terminate", lambda *_: None)
        with pytest.raises(AutoscalerError, match="still exists"):
            Trial(read_config(path), Steps()).run(None)
    assert "terminated 1 instance" in autoscaler("down", path, "--yes").stdout
