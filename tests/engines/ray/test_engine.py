"""The engine against a real Ray: these hold Ray's internal calls to their contract."""

import os
import shlex
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing
from importlib.util import find_spec

import psutil
import pytest

from autoscaler.control.ports.engine import Drain, EngineContext, Report
from autoscaler.engines.ray.gcs import message_classes
from autoscaler.engines.ray.versions import NEWEST
from autoscaler.model.amounts import CPU, GPU, UNIT, Resources
from autoscaler.model.demand import Kind, Shape, Strategy
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.labels import Selector
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Cause, Launch, NodeView, Plan, Snapshot, Unplaced
from autoscaler.providers.node_script import node_script
from autoscaler.service.plugins import create_engine, read_config
from tests.engines.contract import EngineContract, member
from tests.support.processes import wait_for
from tests.support.ray_cluster import LIGHT_WORKERS, NEEDS_RAY, RAY, end_session, needs, ray_has, ray_head

pytestmark = NEEDS_RAY

TYPES = {"two": {"resources": {"CPU": 2, "it's": 3}, "labels": {"team": "ml", "ray.io/accelerator-type": "T4"}}}
TOKENS = ("_private/authentication/__init__.py",)
HOLD = """
import os, time
@ray.remote(num_cpus=1)
def hold(path):
    while not os.path.exists(path):
        time.sleep(0.1)
"""


def shape(labels=None, **resources):
    return Shape(Resources.of(resources), Selector.parse(labels))


@pytest.fixture(scope="module")
def head():
    with ray_head() as head:
        yield head


class Rig:
    def __init__(self, head, folder, stack):
        self.head, self._folder, self._stack = head, folder, stack
        self.config = self.config_with()
        self.engine = self.engine_for(self.config)
        self.nodes, self._run = {}, None

    def config_with(self, **engine):
        engine = {"type": "ray", "worker_options": LIGHT_WORKERS, **engine}
        return read_config({"provider": "local", "engine": engine, "available_instance_types": TYPES})

    def engine_for(self, config):
        return self._stack.enter_context(closing(create_engine(EngineContext(config, self._folder))))

    def run(self, code):
        self._run = self._run or self._stack.enter_context(self.head.driver())
        return self._run(code)

    def join(self, kind=None, **environment):
        kind, node_id = kind or self.config.types[0], f"i-{uuid.uuid4().hex[:8]}"
        script = node_script(kind, self.engine.join_script(kind), owns_machine=False)
        environment |= {"AUTOSCALER_NODE_ID": node_id, "AUTOSCALER_PYTHON": sys.executable, **self.engine.secrets()}
        # A home of its own, so that the token can only have come with the secrets.
        home = self._folder / node_id
        home.mkdir()
        with (home / "log").open("w") as log:
            self.nodes[node_id] = subprocess.Popen(
                ["bash", "-c", script],
                env={**os.environ, "HOME": str(home), **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._stack.callback(self._leave, node_id)
        wait_for(lambda: member(self, node_id) or self.nodes[node_id].poll() is not None, 150, (home / "log").read_text)
        assert self.nodes[node_id].poll() is None, (home / "log").read_text()
        return node_id

    def _leave(self, node_id):
        end_session(self.nodes[node_id])

    def raylet(self, node_id):
        raylets = (each for each in psutil.process_iter(["name"]) if each.info["name"] == "raylet")
        return next(each for each in raylets if os.getsid(each.pid) == self.nodes[node_id].pid)

    def submit(self, count):
        self.run(f"{HOLD}\ntasks = [hold.remote({str(self._folder / 'finish')!r}) for _ in range({count})]")

    def finish(self):
        (self._folder / "finish").touch()
        self.run("ray.get(tasks); del tasks")

    def deadline(self):
        """Of the node that is draining, or 0."""
        return max(self.run("answer = ray._private.state.state.get_draining_nodes()").values(), default=0) / 1000

    def seen(self, condition):
        return wait_for(lambda: condition(now := self.engine.observe()) and now, describe=self.engine.observe)


@pytest.fixture
def rig(head, tmp_path):
    with ExitStack() as stack:
        yield Rig(head, tmp_path, stack)


class TestContract(EngineContract):
    pass


def test_the_messages_are_rays_own():
    from ray.core.generated import autoscaler_pb2, common_pb2

    def kind(field):
        return field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.type

    compared = 0
    for name, ours in message_classes().items():
        theirs = getattr(autoscaler_pb2, name, None) or getattr(common_pb2, name, None)
        for field in theirs.DESCRIPTOR.fields if theirs else ():
            by_name, by_number = ours.DESCRIPTOR.fields_by_name, ours.DESCRIPTOR.fields_by_number
            if own := by_name.get(field.name) or by_number.get(field.number):
                assert (own.name, own.number, own.type) == (field.name, field.number, kind(field))
                compared += 1
    assert compared > 35


@pytest.mark.oldest
def test_a_group_is_served_and_a_closed_node_has_its_deadline_and_departs(rig):
    rig.run("""
        from ray.autoscaler.sdk import request_resources
        request_resources(num_cpus=3)
        group = ray.util.placement_group([{"CPU": 1}] * 2, "STRICT_PACK")
    """)
    seen = rig.seen(lambda now: now.gangs)
    assert [(gang.strategy, gang.bundles) for gang in seen.gangs] == [(Strategy.STRICT_PACK, ((shape(CPU=1), 2),))]
    lacks_selectors = not ray_has("core/generated/autoscaler_pb2.py", "x06labels")
    assert any("does not report the labels" in each for each in seen.warnings) == lacks_selectors
    assert any("ignores the auth token" in each for each in seen.warnings) != ray_has(*TOKENS)

    node_id = rig.join()
    ray_id = rig.run("group.wait(60); answer = ray.util.placement_group_table(group)['bundles_to_node_id'][0]")
    assert member(rig, node_id).labels.items() >= {"team": "ml", "ray.io/node-id": ray_id}.items()
    assert rig.seen(lambda now: not now.gangs).requests[0].bundles == ((shape(CPU=1), 3),)
    assert rig.engine.drain(node_id) is Drain.REFUSED

    rig.engine.evacuate(node_id, ends_at := time.time() + 3600)
    rig.engine.cordon(node_id)
    assert rig.engine.drain(node_id) is Drain.REFUSED
    wait_for(lambda: not member(rig, node_id).free)
    assert wait_for(rig.deadline) == pytest.approx(ends_at, abs=1)
    assert rig.engine_for(rig.config).drain(node_id) is Drain.REFUSED  # as after a restart of the loop

    assert node_id not in rig.engine.observe().departed
    rig.run("request_resources(); ray.util.remove_placement_group(group)")
    rig.seen(lambda now: node_id in now.departed)


@needs("tokens", *TOKENS)
def test_a_wrong_token_is_named_as_the_cause(rig, tmp_path):
    (tmp_path / "token").write_text("00" * 32)
    for settings in ({"token_file": str(tmp_path / "token")}, {"auth_mode": "disabled"}):
        with pytest.raises(AutoscalerError, match="auth token"):
            rig.engine_for(rig.config_with(**settings)).observe()


@needs("fallbacks for label selectors", "remote_function.py", "fallback_strategy")
def test_every_kind_of_demand_is_read_and_reports_reach_ray_status(rig):
    rig.run("""
        from ray.autoscaler.sdk import request_resources
        from ray.util import placement_group, remove_placement_group
        request_resources(num_cpus=3, bundles=[{"GPU": 1}])
        task = ray.remote(lambda: None)
        tasks = [task.options(num_gpus=0.25, label_selector={"team": "!in(a,b)"}).remote() for _ in range(2)]
        tasks.append(task.options(num_cpus=5, label_selector={"ray.io/node-group": "two"}).remote())
        tasks.append(task.options(resources={"node:__internal_head__": 0.001}).remote())
        tasks.append(task.options(label_selector={"team": "x"}, fallback_strategy=[{"label_selector": {"team": "ml"}}])
            .remote())
        strategies = "PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"
        selectors = [{"team": "ml"}, {}]
        groups = [placement_group([{"CPU": 7}] * 2, each, bundle_label_selector=selectors) for each in strategies]
        groups += [placement_group([{"CPU": 9}]) for _ in range(2)]
        tasks.append(task.options(scheduling_strategy=ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(
            groups[0])).remote())
    """)
    expected = {
        shape({"team": "!in(a,b)"}, CPU=1, GPU=0.25): 2,
        shape({"instance-type": "two"}, CPU=5): 1,
        shape(CPU=1, **{"node:__internal_head__": 0.001}): 1,
        (fallback := shape({"team": "ml"}, CPU=1)): 1,
        shape(CPU=9): 2,
    }
    accepted = [expected]
    if not ray_has("_version.py", 'version = "{}.{}.'.format(*NEWEST)):
        # Some earlier heads report a task's first selector alone.
        accepted.append({shape({"team": "x"}, CPU=1) if each == fallback else each: n for each, n in expected.items()})
    seen = rig.seen(lambda now: {each.shape: each.count for each in now.demand} in accepted and len(now.gangs) == 4)
    assert {gang.strategy for gang in seen.gangs} == set(Strategy)
    assert {gang.bundles for gang in seen.gangs} == {((shape({"team": "ml"}, CPU=7), 1), (shape(CPU=7), 1))}
    assert dict(seen.requests[0].bundles) == {shape(CPU=1): 3, shape(GPU=1): 1}
    assert member(rig, "ray-head").free["node:__internal_head__"] == UNIT
    assert seen.warnings == ()

    booting = NodeView("i-booting", "two", State.BOOTING, Resources(), Resources(), {})
    hopeless = Unplaced(Kind.DEMAND, "tasks and actors", shape({"a": "b"}, GPU=64), 1, Cause.IMPOSSIBLE, "too large")
    plan = Plan(launch=(Launch("large", 3, (), ""),), unplaced=(hopeless,))
    rig.engine.report(Report(Snapshot((), (booting,)), plan, {"rare": "out of stock"}))
    status = rig.head.status()
    for text in ("large, 3 launching", "two, booting", "rare: LaunchFailed", "out of stock", "infeasible 1 x {GPU 64}"):
        assert text in status

    rig.run("""
        [ray.cancel(each) for each in tasks], [remove_placement_group(each) for each in groups]
        ray.autoscaler.v2.utils.cached_is_autoscaler_v2 = None  # as in a driver that starts after the first report
        request_resources(bundles=[{"CPU": 2}], bundle_label_selectors=[{"team": "ml"}])
    """)
    assert rig.engine.observe().requests[0].bundles == ((shape({"team": "ml"}, CPU=2), 1),)
    rig.run("ray.autoscaler.v2.utils.cached_is_autoscaler_v2 = False; request_resources(num_cpus=5)")
    assert rig.engine.observe().requests[0].bundles == ((shape(CPU=1), 5),)
    rig.run("request_resources(); ray.autoscaler.v2.utils.cached_is_autoscaler_v2 = None; request_resources()")
    rig.seen(lambda now: not (now.demand or now.gangs or now.requests))


def test_a_node_stays_for_an_object_a_group_and_an_actor_and_a_cordon_ends_it_once_idle(rig):
    rig.engine = rig.engine_for(rig.config_with(close_busy_nodes=True))
    node_id = rig.join()
    joined = member(rig, node_id)
    assert (joined.total[CPU], joined.total["it's"], GPU in joined.total) == (2 * UNIT, 3 * UNIT, False)
    assert joined.labels.items() >= {"team": "ml", "instance-type": "two"}.items()

    rig.run("kept = ray.remote(lambda: bytes(2**20)).remote(); ray.wait([kept], fetch_local=False)")
    wait_for(lambda: member(rig, node_id).free.get(CPU) == 2 * UNIT)
    assert rig.engine.drain(node_id) is Drain.REFUSED

    rig.run("group = ray.util.placement_group([{'CPU': 1}]); group.wait(60); del kept")
    held = wait_for(lambda: (now := member(rig, node_id)).free.get(CPU) == UNIT and now)
    assert set(held.total) == {CPU, "it's", "memory", "object_store_memory"}
    assert rig.engine.drain(node_id) is Drain.REFUSED

    rig.run("""
        class Replica:
            def ping(self): return "pong"
        capped = ray.remote(Replica).options(
            num_cpus=0, resources={"node:__internal_implicit_resource_app": 1, "it's": 1})
        first = capped.remote()
        ray.get(first.ping.remote())
        ray.util.remove_placement_group(group)
        second = capped.remote()
    """)
    (gang,) = rig.seen(lambda now: now.gangs).gangs
    assert (gang.strategy, gang.placed_on) == (Strategy.STRICT_SPREAD, {node_id})
    assert rig.engine.drain(node_id) is Drain.REFUSED

    rig.engine.cordon(node_id)
    wait_for(lambda: not member(rig, node_id).free)
    assert wait_for(rig.deadline) > time.time() + 365 * 86400
    assert rig.run("answer = ray.get(first.ping.remote()); ray.kill(second); ray.kill(first)") == "pong"
    wait_for(lambda: member(rig, node_id) is None)


@pytest.mark.oldest
def test_a_cordoned_node_keeps_the_result_of_its_last_task_and_is_closed_only_for_serve(rig, tmp_path):
    # Ray's 100 ms would let a lucky run pass.
    node_id = rig.join(RAY_raylet_report_resources_period_milliseconds="500")
    rig.run(f"""
        import os, time
        @ray.remote(max_retries=0)
        def large():
            open({str(tmp_path / "started")!r}, "w").close()
            while not os.path.exists({str(tmp_path / "finish")!r}):
                time.sleep(0.1)
            return bytes(2**21)
        result = large.remote()
    """)
    wait_for(lambda: (tmp_path / "started").exists() and member(rig, node_id).free.get(CPU) == UNIT)
    rig.engine.cordon(node_id)
    warnings = rig.engine.observe().warnings
    (tmp_path / "finish").touch()
    rig.run("ray.wait([result], fetch_local=False)")
    wait_for(lambda: not (now := member(rig, node_id)) or now.free.get(CPU) == 2 * UNIT)
    assert rig.engine.drain(node_id) is Drain.REFUSED
    assert rig.run("answer = len(ray.get(result, timeout=60))") == 2**21
    assert any(f"{node_id} takes work until it is idle" in each for each in warnings)

    (tmp_path / "finish").unlink()
    rig.run("""
        task = large.remote()
        class Replica:
            def ping(self): pass
        replica = ray.remote(Replica).options(num_cpus=1, name="replica", namespace="serve").remote()
        ray.get(replica.ping.remote())
    """)
    other = rig.engine_for(rig.config)  # whose looks close nothing
    wait_for(lambda: any(each.id == node_id and CPU not in each.free for each in other.observe().members))
    assert any(node_id in each for each in rig.engine.observe().warnings)
    assert not rig.deadline()
    (tmp_path / "finish").touch()
    wait_for(lambda: not member(rig, node_id).free)
    assert wait_for(rig.deadline) > time.time() + 365 * 86400
    rig.run("ray.kill(replica); del task, result")
    rig.seen(lambda now: node_id in now.departed)


STAND_IN_DOCKER = """#!/bin/bash
# Records its calls, and runs what is meant for the container here, with only the variables that it is passed.
echo "$*" >> "$HOME/docker-calls"
[ "$1" = exec ] || exit 0
shift
passed=()
while [ "$1" = -e ]; do passed+=("$2=${!2}"); shift 2; done
shift
exec env -i HOME="$HOME" IN_CONTAINER=yes "${passed[@]}" "$@"
"""


def test_a_cluster_files_commands_start_a_node_in_its_container_and_it_ends_with_its_raylet(rig, tmp_path):
    (tmp_path / "docker").write_text(STAND_IN_DOCKER)
    (tmp_path / "docker").chmod(0o755)
    path = shlex.quote(f"export PATH={os.path.dirname(RAY)}:$PATH RAY_raylet_start_wait_time_s=120")
    start = f"ray start --address=$RAY_HEAD_IP:{rig.head.port} --node-ip-address=$RAY_HEAD_IP --num-cpus=64"
    file = {
        "docker": {"image": "common", "container_name": "box", "run_options": ["--ulimit nofile=1024"]},
        "initialization_commands": ['echo "first ${IN_CONTAINER:-no}" >> ~/order'],
        "setup_commands": [f"echo {path} >> ~/.bashrc", 'echo "setup $IN_CONTAINER" >> ~/order  # a comment'],
        "worker_start_ray_commands": [f"{start} --dashboard-agent-listen-port=0 {shlex.join(LIGHT_WORKERS)}"],
        "available_node_types": {
            "gpu": {"resources": {"CPU": 1, "GPU": 2}, "labels": {"a": "b"}, "docker": {"worker_image": "own"}}
        },
    }
    node_id = rig.join(read_config(file).types[0], PATH=f"{tmp_path}:{os.environ['PATH']}")

    joined = member(rig, node_id)
    assert (joined.total[CPU], joined.total[GPU], joined.labels["a"]) == (UNIT, 2 * UNIT, "b")
    assert (tmp_path / node_id / "order").read_text() == "first no\nsetup yes\n"
    calls = tmp_path / node_id / "docker-calls"
    assert "pull own\n" in calls.read_text()
    assert "--ulimit nofile=1024 --net=host own bash\n" in calls.read_text()
    wait_for(lambda: "is_ours" in calls.read_text())
    assert rig.nodes[node_id].poll() is None

    rig.raylet(node_id).kill()
    assert rig.nodes[node_id].wait(90) == 1
    assert node_id not in rig.engine.observe().departed


def test_a_node_joins_a_restarted_head_and_nothing_is_let_go_meanwhile(rig, tmp_path):
    node_id = rig.join()
    wait_for(lambda: "--block" in (tmp_path / node_id / "log").read_text())
    raylet = rig.raylet(node_id)
    raylet.suspend()
    rig.head.stop()
    with pytest.raises(AutoscalerError, match="cannot be reached"):
        rig.engine.observe()

    rig.head.start()
    seen = rig.engine.observe()
    assert seen.unheard
    assert [each.id for each in seen.members] == ["ray-head"]
    assert rig.engine.drain(node_id) is Drain.PENDING

    raylet.kill()  # as it does by itself, a minute or so later
    wait_for(lambda: member(rig, node_id), 150)
    assert rig.nodes[node_id].poll() is None


# Last, as Data leaves an actor behind that keeps replacing the head's request.
@pytest.mark.skipif(not find_spec("pyarrow"), reason="Ray Data is not installed (ray[data])")
def test_a_cordon_does_not_stall_a_data_job_whose_only_actor_is_on_the_node(rig, tmp_path):
    rig.engine = rig.engine_for(rig.config_with(close_busy_nodes=True))
    node_id = rig.join()
    rig.run(f"""
        import pathlib, threading, time, ray.data
        folder, rows = pathlib.Path({str(tmp_path)!r}), []
        class Slow:
            def __call__(self, batch):
                (folder / "started").touch()
                while not (folder / "finish").exists():
                    time.sleep(0.1)
                time.sleep(0.3)
                return batch
        job = ray.data.from_items(list(range(12)), override_num_blocks=12)
        job = job.map_batches(Slow, batch_size=None, compute=ray.data.ActorPoolStrategy(size=1))
        threading.Thread(target=lambda: rows.extend(job.take_all())).start()
    """)
    wait_for((tmp_path / "started").exists, 200)
    rig.engine.cordon(node_id)
    warnings = rig.engine.observe().warnings
    (tmp_path / "finish").touch()
    wait_for(lambda: rig.run("answer = len(rows)") == 12)
    assert any(f"{node_id} takes work until its Ray Data job is done" in each for each in warnings)
    rig.run("del job")
    rig.seen(lambda now: node_id in now.departed)
