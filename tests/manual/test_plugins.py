"""The manual's examples of a provider and an engine work."""

import importlib
import json
import os
import subprocess
import sys
import tomllib

import pytest
import yaml

from autoscaler.plugin import Drain, ProviderContext
from autoscaler.service.plugins import create_provider, read_config
from tests.providers.contract import ProviderContract
from tests.support.processes import running_loop
from tests.support.walkthrough import code_blocks, files_of

PAGE = "developing/plugins.md"


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The page's config, with its plug-ins installed as the page says."""
    blocks, site = dict(code_blocks(PAGE)), tmp_path / "site"
    for folder in (metadata := site / "mine-1.dist-info", tmp_path / "machines", tmp_path / "queue/jobs"):
        folder.mkdir(parents=True)
    for name, text in files_of(PAGE).items():
        (site / name).write_text(text)
    groups = tomllib.loads(blocks["toml"])["project"]["entry-points"]
    entries = (f"[{group}]\n{name} = {module}\n" for group in groups for name, module in groups[group].items())
    (metadata / "entry_points.txt").write_text("".join(entries))
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    yield yaml.safe_load(blocks["text"].replace("/mnt", str(tmp_path)))
    for name in files_of(PAGE):
        sys.modules.pop(name.removesuffix(".py"), None)


class TestTheProvider(ProviderContract):
    @pytest.fixture
    def new_provider(self, config, tmp_path):
        return lambda name="ours": create_provider(
            ProviderContext(read_config(config | {"cluster_name": name}), tmp_path)
        )

    @pytest.fixture
    def kind(self, config):
        return read_config(config).types[0]


def test_the_engine_gives_up_only_a_node_with_no_job_and_lists_no_dead_worker(config, tmp_path):
    engine = importlib.import_module("my_queue").create(read_config(config).engine.settings, None)
    for name in ("busy", "idle", "dead"):
        (tmp_path / "queue/workers" / name).mkdir(parents=True)
        os.utime(tmp_path / "queue/workers" / name, (0, 0) if name == "dead" else None)
    (tmp_path / "queue/workers/busy/job").touch()
    assert [engine.drain(name) for name in ("busy", "idle", "unknown")] == [Drain.REFUSED, Drain.DONE, Drain.DONE]
    assert [(member.id, member.busy) for member in engine.observe().members] == [("busy", True)]


@pytest.mark.engine
def test_together_they_run_a_job_and_scale_back_to_zero(config, tmp_path):
    (tmp_path / "queue/jobs/first").write_text('echo "$AUTOSCALER_NODE_ID" >ran-on')
    with running_loop(tmp_path, config | {"interval": 0.2, "idle_timeout": 2}) as loop:
        (file,) = loop.wait_for(lambda: list(tmp_path.glob("machines/default/*.json")))
        machine = json.loads(file.read_text())
        with subprocess.Popen(["bash", "-c", machine["script"]], env=os.environ | machine["environment"]) as node:
            try:
                loop.wait_for(lambda: not file.exists() and not loop.types())
            finally:
                node.kill()
    assert (tmp_path / "queue/ran-on").read_text() == f"{file.stem}\n"
