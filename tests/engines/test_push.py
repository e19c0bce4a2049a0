import shlex
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError
from starlette.testclient import TestClient

from autoscaler.api.app import create_app
from autoscaler.control.ports.engine import Drain, EngineContext
from autoscaler.engines.push.routes import DemandReport, WorkerReport
from autoscaler.model import limits
from autoscaler.service.plugins import create_engine
from tests.engines.contract import EngineContract, member, pending_cpus
from tests.support.processes import running_loop
from tests.support.world import World, types

WORKER = "/v1/push/workers/w1"
IDLE = {"resources": {"CPU": 2}}
BUSY = {**IDLE, "running": [{"resources": {"CPU": 1}}]}


class Rig:
    """A scheduler of one worker, which speaks to the engine over the real API."""

    def __init__(self):
        self.world = world = World(engine=False)
        world.edit(engine={"type": "push", "command": "work"})
        self.booting = set()
        self.restart()
        world.clock.time = 100
        self.waiting, self.running, self.worker = 0, 0, None

    def restart(self):
        world = self.world
        context = EngineContext(world.config, Path(), world.clock, "http://x", "secret", self.booting.__contains__)
        self.engine = world.engine = create_engine(context)
        world.restart()
        self.http = TestClient(create_app(world.loop, "secret"), headers={"Authorization": "Bearer secret"})

    def as_holder_of(self, token, method, path, body=None):
        return self.http.request(method, path, json=body, headers={"Authorization": f"Bearer {token}"}).status_code

    def join(self):
        self.worker, self.running, self.waiting = "w1", 2, self.waiting - 2
        self.report()
        return self.worker

    def submit(self, count):
        self.waiting += count
        self.report()

    def finish(self):
        self.waiting = self.running = 0
        self.report()
        assert self.engine.drain("w1") is Drain.PENDING
        self.report()

    def report(self):
        self.http.put("/v1/push/demand", json={"demand": [{"resources": {"cpu": 1}, "count": self.waiting}]})
        if self.worker:
            running = [{"resources": {"CPU": 1}, "count": self.running}]
            if self.http.put(WORKER, json={**IDLE, "running": running}).json()["drain"]:
                self.http.post(f"{WORKER}/drain", json={"accepted": True})


@pytest.fixture
def rig():
    return Rig()


class TestPush(EngineContract):
    def test_demand_and_workers_lapse_unless_refreshed(self, rig):
        rig.submit(3)
        rig.join()
        rig.world.clock.time += 29
        assert (pending_cpus(rig), bool(member(rig, "w1"))) == (1, True)
        rig.world.clock.time += 1
        assert (pending_cpus(rig), member(rig, "w1"), rig.engine.observe().unheard) == (0, None, True)

    def test_a_worker_that_says_goodbye_is_not_a_silent_engine(self, rig):
        rig.http.put(WORKER, json=IDLE)
        rig.http.delete(WORKER)
        assert (member(rig, "w1"), rig.engine.observe().unheard) == (None, False)

    def test_sources_add_up_and_each_replaces_its_own(self, rig):
        for source, count in (("a", 5), ("b", 2), ("a", 1)):
            rig.http.put("/v1/push/demand", json={"source": source, "demand": [{**IDLE, "count": count}]})
        assert pending_cpus(rig) == 6

    @pytest.mark.parametrize("refusal", [("POST", f"{WORKER}/drain", {"accepted": False}), ("PUT", WORKER, BUSY)])
    def test_a_drain_is_refused_by_an_answer_or_by_new_work(self, rig, refusal):
        rig.http.put(WORKER, json=IDLE)
        assert rig.engine.drain("w1") is Drain.PENDING
        assert rig.as_holder_of("secret", *refusal) == 200
        assert rig.engine.drain("w1") is Drain.REFUSED
        assert rig.http.post(f"{WORKER}/drain", json={"accepted": True}).status_code == 409

    def test_after_a_restart_an_unknown_worker_has_one_ttl_to_speak(self, rig):
        rig.restart()
        assert rig.engine.drain("w1") is Drain.PENDING
        rig.http.put(WORKER, json=BUSY)
        assert rig.engine.drain("w1") is Drain.REFUSED

    def test_a_workers_token_reports_on_itself_and_does_nothing_else(self, rig):
        token = rig.http.post(f"{WORKER}/token").json()["token"]
        assert rig.as_holder_of(token, "PUT", WORKER, IDLE) == 200
        refused = [
            ("PUT", "/v1/push/workers/w2", IDLE),
            ("POST", "/v1/push/workers/w2/token"),
            ("PUT", "/v1/push/demand", {}),
            ("POST", "/v1/requests", {"num_cpus": 1}),
            ("GET", "/v1/push/workers"),
            ("GET", "/v1/status"),
        ]
        assert {rig.as_holder_of(token, *call) for call in refused} == {401}

    def test_a_worker_whose_token_was_revoked_is_not_taken_for_dead(self, rig):
        world = rig.world
        world.tick = lambda: (world.loop.tick(), world.sleep(25))

        def report():
            rig.http.put("/v1/push/demand", json={"demand": [{"resources": {"CPU": 1}}]})
            rig.as_holder_of(token, "PUT", "/v1/push/workers/i-1", BUSY)

        world.request(1, CPU=1)
        world.tick()
        token = rig.http.post("/v1/push/workers/i-1/token").json()["token"]
        world.run_for(200, report)
        rig.restart()
        token = "made from the loop's former token"
        world.run_for(500, report)
        assert "i-1" not in world.cloud.terminated and "i-1 (s)" in world.problems()
        world.run_for(600, lambda: rig.http.put("/v1/push/demand", json={}))
        assert "i-1" in world.cloud.terminated

    def test_the_join_token_enrols_only_a_node_that_is_booting(self, rig):
        token = rig.engine.secrets()["AUTOSCALER_JOIN_TOKEN"]
        assert token not in rig.engine.join_script(rig.world.config.types[0])
        assert rig.as_holder_of(token, "POST", f"{WORKER}/token") == 401
        rig.booting.add("w1")
        assert rig.as_holder_of(token, "POST", f"{WORKER}/token") == 200
        assert rig.as_holder_of(token, "PUT", WORKER, IDLE) == 401

    def test_a_bad_report_is_refused_and_changes_nothing(self, rig):
        answer = rig.http.put(WORKER, json={**IDLE, "free": {"CPU": 3}})
        assert (answer.status_code, member(rig, "w1")) == (422, None)
        assert answer.json()["detail"].startswith("free: ")


def test_pushed_demand_buys_a_worker_that_joins_and_is_drained_when_the_demand_ends(tmp_path):
    command = shlex.join([sys.executable, str(Path(__file__).parents[2] / "tools" / "push_worker.py")])
    config = {
        "interval": 0.1,
        "idle_timeout": 0.3,
        "provider": "local",
        "engine": {"type": "push", "command": command},
        "available_instance_types": types("s", "g1"),
    }
    with running_loop(tmp_path, config) as loop:
        loop.call("PUT", "/v1/push/demand", {"demand": [{"resources": {"GPU": 1}}], "ttl": "10m"})
        loop.wait_for(lambda: loop.types("ready") == ["g1"])
        loop.call("PUT", "/v1/push/demand", {"ttl": "10m"})
        loop.wait_for(lambda: loop.types() == [])
        assert "drained (idle" in loop.log()


def gang_of(shapes, each=1):
    return {"bundles": [{"CPU": size + 1} for size in range(shapes) for _ in range(each)]}


@pytest.mark.parametrize(
    ("reports", "refusal"),
    [
        ([{"gangs": [gang_of(6), gang_of(5)]}], "over the limit of 10 shapes"),
        ([{"gangs": [gang_of(9)], "demand": [IDLE, IDLE]}], "over the limit of 10 shapes"),
        ([{"gangs": [gang_of(6)]}, {"gangs": [gang_of(5)], "source": "other"}], "over the limit of 10 shapes"),
        ([{"gangs": [gang_of(1, 60), {"bundles": ["never read"] * 41}]}], "over the limit of 100 bundles"),
        ([{"gangs": [{**gang_of(1, 60), "placed_on": [0] * 41}]}], "over the limit of 100 bundles"),
        ([{"gangs": [gang_of(1, 60)]}, {"gangs": [gang_of(1, 41)], "source": "other"}], "limit of 100 bundles"),
        ([{"demand": [[]] * 200}], "over the limit of 200 lists and mappings"),
    ],
)
def test_reports_are_limited_with_the_bundles_of_their_gangs(reports, refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 200)
    monkeypatch.setattr(limits, "MAX_SHAPES", 10)
    monkeypatch.setattr(limits, "MAX_LISTED_BUNDLES", 100)
    http = Rig().http
    *accepted, refused = (http.put("/v1/push/demand", json=report) for report in reports)
    assert [answer.status_code for answer in (*accepted, refused)] == [200] * len(accepted) + [422]
    assert refusal in refused.json()["detail"]


@pytest.mark.parametrize(
    ("schema", "body"),
    [
        *((DemandReport, {"gangs": [{key: [[]] * 9}]}) for key in ("placed_on", "bundles", "bundle_label_selectors")),
        *((DemandReport, {key: [[]] * 9}) for key in ("demand", "gangs")),
        (WorkerReport, {**IDLE, "running": [[]] * 9}),
    ],
)
def test_a_list_is_read_no_further_than_its_first_bad_entry(schema, body):
    with pytest.raises(ValidationError) as refused:
        schema.model_validate(body)
    assert refused.value.error_count() == 1
