"""Finding the head and its token, and the join script, with a stand-in for Ray."""

import json
import os
import re
import subprocess
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from autoscaler.control.ports.engine import EngineContext, Member, Observation
from autoscaler.engines.ray import Settings
from autoscaler.engines.ray.joining import join_script
from autoscaler.engines.ray.labels import for_raylet
from autoscaler.engines.ray.observation import observation_of
from autoscaler.engines.ray.settings import Address, find_head, find_token
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, Shape
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.labels import Selector
from autoscaler.providers.node_script import node_script
from autoscaler.service.plugins import create_engine, read_config
from tests.support.processes import free_port


def config(types=None, **engine):
    types = types or {"a": {"resources": {"CPU": 1}}}
    return read_config({"engine": {"type": "ray", **engine}, "available_instance_types": types})


@pytest.fixture(autouse=True)
def no_ray_here(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("RAY_A")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))


@pytest.fixture
def installed_ray(tmp_path, monkeypatch):
    """A package that has a version and nothing else."""

    def install(version):
        (tmp_path / "ray.py").write_text(f"__version__ = {version!r}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_the_head_is_the_configs_or_the_environments_or_this_machines(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match=r"engine\.address: .*Add `engine: \{type: ray, address: HEAD_IP:6379\}`"):
        find_head(Settings(), config())
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray" / "ray_current_cluster").write_text("10.0.0.1:1")
    for useless in ("auto", "http://head:8265", "ray://head:10001"):
        monkeypatch.setenv("RAY_ADDRESS", useless)
        assert find_head(Settings(), config()) == ("10.0.0.1", 1)
    monkeypatch.setenv("RAY_ADDRESS", "[fd00::2]:2")
    assert find_head(Settings(), config()) == ("[fd00::2]", 2)
    assert find_head(Settings(address="head"), config()) == ("head", 6379)


@pytest.mark.parametrize("address", ["head:0", "head:70000", "a b", "$(reboot):1", 6379, ""])
def test_a_bad_address_is_refused(address):
    with pytest.raises(BadInput, match=r"engine\.address: expected the head's host and port"):
        config(address=address)


def test_the_token_is_found_where_ray_looks(tmp_path, monkeypatch):
    assert find_token(Settings(), config()) is None
    with pytest.raises(BadInput, match="auth token cannot be read"):
        find_token(Settings(auth_mode="token"), config())
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray" / "auth_token").write_text("home\n")
    assert find_token(Settings(), config()) == "home"
    monkeypatch.setenv("RAY_AUTH_TOKEN", "environment")
    assert find_token(Settings(), config()) == "environment"
    (tmp_path / "own").write_bytes(b"\xef\xbb\xbfown\r\n")
    assert find_token(Settings(token_file=str(tmp_path / "own")), config()) == "own"
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    assert find_token(Settings(), config()) is None


def test_a_version_too_old_is_refused_unless_it_is_allowed(installed_ray, tmp_path):
    installed_ray("2.9.3")
    with pytest.raises(BadInput, match=r"Ray 2\.9\.3 is not supported, and this machine has it.*>=2\.44"):
        create_engine(EngineContext(config(address="127.0.0.2:1"), tmp_path))
    allowed = config(address="127.0.0.2:1", allow_untested_version=True)
    with closing(create_engine(EngineContext(allowed, tmp_path))) as engine, pytest.raises(AutoscalerError):
        engine.observe()


def answering(engine, monkeypatch, **state):
    empty = {"python": "3.11.7", "has_monitor": False, "reports_selectors": True, "session": "a"}
    empty |= {"nodes": [], "pending": [], "groups": [], "requested": []}
    monkeypatch.setattr(engine._link, "call", lambda name: {**empty, **state})
    return engine.observe()


def test_it_is_the_heads_version_that_counts(installed_ray, tmp_path, monkeypatch):
    installed_ray("2.61.1")
    chosen = config(address="localhost:1")
    with closing(create_engine(EngineContext(chosen, tmp_path))) as engine:
        assert answering(engine, monkeypatch, version="2.61.1").warnings == ()
        assert "--temp-dir" in join_script(chosen.types[0], Address("a", 1), Settings(), "local", "2.55.0")
        assert "newer than 2.61" in answering(engine, monkeypatch, version="3.0.0.dev0").warnings[0]
        group = {"details": "", "bundles": [], "reports_selectors": False, "same_label": "rack"}
        selectors, version, rack = answering(engine, monkeypatch, version="2.49.2", groups=[group]).warnings
        assert "Ray 2.49.2 does not report a placement group's label selectors" in selectors
        assert "workers need the head's" in version and "share one rack" in rack
        assert engine.head_software().pinned == "ray[default]==2.49.2"
        with pytest.raises(BadInput, match=r"Ray 2\.43\.0 is not supported, and the head has it"):
            answering(engine, monkeypatch, version="2.43.0")


def test_rays_names_for_a_nodes_place_are_ours_unless_the_config_declares_them():
    (kind,) = config({"a": {"labels": {"zone": "b", "ray.io/market-type": "mine"}}}).types
    labels = for_raylet(kind)
    assert (labels["ray.io/availability-zone"], labels["zone"], labels["ray.io/market-type"]) == ("b", "b", "mine")

    selector = [["ray.io/availability-zone", ["b"], False], ["ray.io/market-type", ["mine"], False]]
    node = {"ray_id": "1", "instance_id": "i-1", "status": "IDLE", "idle_s": 0, "total": {}, "free": {}}
    state = {"nodes": [{**node, "labels": {"ray.io/availability-region": "r"}}], "groups": [], "requested": []}
    seen = observation_of({**state, "pending": [{"resources": {}, "selectors": [selector], "count": 1}]}, [kind])
    assert seen.demand[0].shape.selector == Selector.parse({"zone": "b", "ray.io/market-type": "mine"})
    assert seen.members[0].labels.items() >= {"region": "r", "zone": "", "market": "", "provider": ""}.items()


def started(tmp_path, provider, kind, **variables):
    """The resources that `ray start` is told, and its object store."""
    (tmp_path / "ray").write_text('#!/bin/bash\necho "$RAY_OVERRIDE_RESOURCES"; echo "$*"')
    (tmp_path / "ray").chmod(0o755)
    script = join_script(kind, Address("127.0.0.1", free_port()), Settings(rejoin_timeout=0), provider, "2.61.0")
    # Without its supervision, which takes a second.
    script = node_script(kind, script.partition("head_is_up() {")[0] + "run_worker", owns_machine=provider == "aws")
    variables |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "AUTOSCALER_NODE_ID": "i-1"}
    resources, arguments = subprocess.check_output(["bash", "-c", script], env=variables, text=True).splitlines()
    return json.loads(resources), [int(size) for size in re.findall(r"--object-store-memory=(\d+)", arguments)]


@pytest.mark.parametrize(
    ("provider", "memory", "variables", "store"),
    [
        ("sge", 10**9, {}, 3 * 10**8),
        ("slurm", 10**9, {"SLURM_MEM_PER_NODE": "0"}, 3 * 10**8),
        ("slurm", 10**9, {"SLURM_MEM_PER_NODE": "1000"}, 300 * 2**20),
        ("slurm", 10**9, {"SLURM_MEM_PER_CPU": "250", "SLURM_CPUS_ON_NODE": "2"}, 150 * 2**20),
        ("slurm", 10**9, {"RAY_DEFAULT_OBJECT_STORE_MEMORY_PROPORTION": "0.5"}, 5 * 10**8),
        ("slurm", 10**13, {"RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "123456789"}, 123456789),
        ("slurm", 10**8, {}, 8 * 10**7),
        ("local", 10**9, {}, 2 * 10**8),
    ],
)
def test_a_jobs_object_store_follows_its_memory(tmp_path, provider, memory, variables, store):
    (kind,) = config({"a": {"resources": {"CPU": 1, "memory": memory}}}).types
    assert started(tmp_path, provider, kind, **variables) == ({"CPU": 1, "GPU": 0, "memory": memory}, [store])


def test_only_looked_up_memory_leaves_room_for_the_object_store(tmp_path):
    (declared,) = config({"a": {"resources": {"memory": 10**8}}}).types
    assert started(tmp_path, "aws", declared) == ({"CPU": 0, "GPU": 0, "memory": 10**8}, [])
    resources, store = started(tmp_path, "aws", replace(declared, declared={}))
    assert (resources["memory"], store) == (psutil.virtual_memory().total * 7 // 10, [])


def test_the_token_is_a_secret_and_workers_may_have_their_own_address(installed_ray, tmp_path, monkeypatch):
    installed_ray("2.61.1")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "hunter2")
    chosen = config(address="localhost:1", worker_address="10.1.2.3:7")
    with closing(create_engine(EngineContext(chosen, tmp_path))) as engine:
        assert engine.secrets() == {"RAY_AUTH_TOKEN": "hunter2"}
        script = engine.join_script(chosen.types[0])
    assert "RAY_HEAD_ADDRESS=10.1.2.3:7" in script
    assert "hunter2" not in script


@pytest.mark.parametrize("resources", [{}, {"CPU": 2, "memory": 2**30, "$(touch x) '\"": 1}])
def test_a_types_text_reaches_ray_as_it_is_and_a_node_gives_up_on_a_head_that_stays_away(tmp_path, resources):
    name, labels = "a `touch x`", {"it's": '$HOME "b"'}
    (kind,) = config({name: {"resources": resources, "labels": labels}}).types
    (tmp_path / "ray").write_text(
        '#!/bin/bash\nprintf "%s\\n" '
        '"$RAY_OVERRIDE_RESOURCES" "$RAY_OVERRIDE_LABELS" "$RAY_CLOUD_INSTANCE_ID" "${@: -1}"'
    )
    (tmp_path / "ray").chmod(0o755)
    settings = Settings(rejoin_timeout=0, worker_options=["--node-name=a b; touch x"])
    script = join_script(kind, Address("127.0.0.1", free_port()), settings, "local", "2.61.0")
    done = subprocess.run(
        ["bash", "-c", node_script(kind, script, owns_machine=False)],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "AUTOSCALER_NODE_ID": "i-1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    announced, has_labels, node_id, option = done.stdout.splitlines()
    assert json.loads(announced) == {"CPU": 0, "GPU": 0, **resources}
    assert json.loads(has_labels) == {"instance-type": name, **labels}
    assert (node_id, option, done.returncode) == ("i-1", "--node-name=a b; touch x", 1)
    assert not (tmp_path / "x").exists()


def test_new_work_that_was_only_waiting_for_the_heads_next_report_is_no_demand(installed_ray, tmp_path, monkeypatch):
    installed_ray("2.61.1")
    one_cpu, pauses = Resources.parse({"CPU": 1}), []
    full, waiting = (Member("a", one_cpu, Resources(), busy=True),), (Demand(Shape(one_cpu), 1),)
    looks = [Observation(full, waiting), Observation(full), *[Observation(full, waiting)] * 3]
    with closing(create_engine(EngineContext(config(address="localhost:1"), tmp_path))) as engine:
        monkeypatch.setattr(engine, "_look", iter(looks).__next__)
        monkeypatch.setattr("autoscaler.engines.ray.engine.time", SimpleNamespace(sleep=pauses.append))
        assert [engine.observe().demand for _ in range(3)] == [(), waiting, waiting]
    assert len(pauses) == 2
