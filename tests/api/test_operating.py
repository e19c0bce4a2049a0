import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from autoscaler.api.access import Viewer, exposure_warning
from autoscaler.api.status import describe_status
from autoscaler.control.ledger import Ledger
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Demand, Shape
from autoscaler.model.errors import AutoscalerError
from tests.support.served import TOKEN, VIEWER, served
from tests.support.world import World, types


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def busy():
    """Two full nodes, three bundles over the limit, and one failed listing."""
    world = World(types("s", **{'odd"\\type': {"resources": {"disk": 1}}}), max_workers=2)
    world.submit(5, CPU=4, memory="4GiB")
    world.run_to(100)
    world.cloud.fault = lambda call, moment: 1 / 0
    world.tick()
    world.cloud.fault = lambda call, moment: None
    world.tick()
    with served(world) as loop:
        yield loop


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_status_sums_nodes_by_type_and_says_what_waits(busy):
    status = busy.call("GET", "/v1/status")
    assert [(node["id"], node["type"], node["state"], node["fullness"]) for node in status["nodes"]] == [
        ("i-1", "s", "ready", 1),
        ("i-2", "s", "ready", 1),
    ]
    assert status["hourly_cost"] == 0.4
    assert [(kind["states"], kind["use"]) for kind in status["types"]] == [({"ready": 2}, {"CPU": 1, "memory": 0.25})]
    assert [(each["count"], each["stuck"]) for each in status["waiting"]] == [(3, 3)]
    assert [each["count"] for each in status["unplaced"]] == [3]


def test_a_pause_is_named_as_what_demand_waits_for():
    world = World()
    world.loop.overrides.set_paused(True)
    world.submit(8, CPU=1)
    world.tick()
    (waiting,) = describe_status(world.loop)["waiting"]
    assert waiting["reasons"] == [{"count": 8, "reason": "s is not launched: the loop is paused"}]


def test_headroom_waits_only_while_it_is_missing():
    world = World(headroom=[{"resources": {"CPU": 2}, "count": 2}])
    world.run_to(10)
    assert [(each["kind"], each["count"]) for each in describe_status(world.loop)["waiting"]] == [("headroom", 2)]
    world.run_to(100)
    assert describe_status(world.loop)["waiting"] == []


def test_with_no_engine_a_node_is_as_full_as_requests_make_it():
    world = World(engine=False)
    world.request(3, CPU=1)
    world.run_to(100)
    assert [node["fullness"] for node in describe_status(world.loop)["nodes"]] == [0.75]


def test_text_that_utf8_cannot_carry_breaks_no_answer():
    world = World()
    world.engine.describe = lambda: {"address": "\udc80"}
    world.engine.extra_demand.append(Demand(Shape(Resources.of({"\udc80": 1})), 1))
    world.tick()
    with served(world) as loop:
        assert loop.call("GET", "/v1/status")["waiting"][0]["name"] == "{\udc80 1}"


def test_events_are_paged_and_filtered(busy):
    everything = busy.call("GET", "/v1/events")
    assert busy.call("GET", "/v1/events", query={"limit": 1}) == everything[-1:]
    assert busy.call("GET", "/v1/events", query={"after": everything[0]["id"]}) == everything[1:]
    assert [event["kind"] for event in busy.call("GET", "/v1/events", query={"subject": "s"})] == ["launch"]
    with pytest.raises(AutoscalerError, match="after: expected"):
        busy.call("GET", "/v1/events", query={"after": 2**70})


def test_metrics_parse_and_hold_the_right_values(busy, http):
    text = http.get(f"{busy.address}/metrics", headers=bearer(VIEWER.token)).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert all(sample.name.startswith("autoscaler_") for sample in samples)
    values = {(sample.name.removeprefix("autoscaler_"), *sample.labels.values()): sample.value for sample in samples}
    expected = {
        ("nodes", "ready", "s"): 2,
        ("nodes", "ready", 'odd"\\type'): 0,
        ("hourly_cost_dollars",): 0.4,
        ("used", "memory"): 8 * 2**30,
        ("pending_bundles",): 3,
        ("pending_demand", "CPU"): 12,
        ("unplaced_bundles", "limit"): 3,
        ("provider_errors_total", "list"): 1,
        ("provider_errors_total", "launch"): 0,
        ("ticks_total",): 23,
        ("healthy",): 1,
    }
    assert {key: values[key] for key in expected} == expected
    assert values["tick_duration_seconds",] > 0


def test_health_fails_once_ticks_stall_and_only_a_token_learns_why(http):
    world = World()
    world.tick()
    with served(world) as loop:
        url = f"{loop.address}/healthz"
        assert http.get(url).status_code == 200
        world.clock.time += 55
        for headers in ({}, bearer("wrong")):
            answer = http.get(url, headers=headers)
            assert (answer.status_code, answer.json()) == (503, {"status": "failing"})
        assert http.get(url, headers=bearer(TOKEN)).json()["problems"] == ["no tick has finished for 60s"]


def test_the_link_opens_the_dashboard_and_holds_no_token_that_can_change_anything(busy, http):
    link = VIEWER.link(busy.address)
    page = http.get(link)
    assert page.status_code == 200
    assert TOKEN not in link + page.text
    assert "unsafe" not in page.headers["content-security-policy"]
    paths = busy.call("GET", "/openapi.json")["paths"]
    changing = [(method, path) for path, methods in paths.items() for method in methods if method != "get"]
    assert len(changing) >= 8
    for method, path in changing:
        assert http.request(method, busy.address + path, headers=bearer(VIEWER.token)).status_code == 401


def test_logs_take_a_token_of_their_own_which_changes_nothing_either(busy, http):
    logs, reader = f"{busy.address}/v1/logs?node=i-1", Viewer(TOKEN, reads_logs=True).token
    assert [http.get(logs, headers=bearer(token)).status_code for token in (VIEWER.token, reader)] == [401, 200]
    assert reader not in http.get(VIEWER.link(busy.address)).text
    assert http.post(f"{busy.address}/v1/pause", headers=bearer(reader)).status_code == 401


def test_the_cost_route_lists_only_changes(busy):
    assert busy.call("GET", "/v1/cost") == [[0, 0.4]]


@pytest.mark.parametrize(
    "target", ["/", "/?token=wrong", "/?token=é", f"/?token={TOKEN}", f"/metrics?token={VIEWER.token}"]
)
def test_an_address_admits_only_the_viewer_and_only_to_the_page(busy, http, target):
    assert http.get(busy.address + target).status_code == 401


def test_openapi_declares_the_token_for_all_but_health(busy):
    document = busy.call("GET", "/openapi.json")
    assert document["components"]["securitySchemes"] == {"bearer": {"type": "http", "scheme": "bearer"}}
    assert document["security"] == [{"bearer": []}]
    assert [path for path, methods in document["paths"].items() if "security" in methods.get("get", {})] == ["/healthz"]


@pytest.mark.parametrize(
    ("host", "has_tls", "warns"),
    [
        ("127.0.0.1", False, False),
        ("::1", False, False),
        ("localhost", False, False),
        ("0.0.0.0", True, False),
        ("0.0.0.0", False, True),
        ("::", False, True),
        ("head.internal", False, True),
    ],
)
def test_only_plain_http_beyond_loopback_is_warned_of(host, has_tls, warns):
    assert bool(exposure_warning(host, has_tls)) == warns


def crash(world, path):
    world.ledger.close()
    world.ledger = Ledger(path)
    world.restart()


def test_a_pause_survives_a_restart(tmp_path):
    world = World(ledger=Ledger(tmp_path / "ledger"))
    with served(world) as loop:
        loop.call("POST", "/v1/pause")
    crash(world, tmp_path / "ledger")
    world.submit(CPU=1)
    world.run_to(60)
    assert world.alive() == []
    with served(world) as loop:
        loop.call("POST", "/v1/resume")
    crash(world, tmp_path / "ledger")
    world.tick()
    assert world.alive() == ["s"]


def test_a_drain_survives_a_restart_and_kills_no_work(tmp_path):
    world = World(ledger=Ledger(tmp_path / "ledger"))
    world.submit(1, 100, CPU=1)
    world.run_to(70)
    with served(world) as loop:
        assert "once its work is done" in loop.call("POST", "/v1/nodes/i-1/drain")["message"]
    crash(world, tmp_path / "ledger")
    world.run_to(180)
    assert (world.cloud.terminated, world.engine.finished, world.engine.interrupted) == (["i-1"], 1, 0)


def test_a_drain_can_be_called_off():
    world = World()
    world.submit(1, 100, CPU=1)
    world.run_to(70)
    with served(world) as loop:
        with pytest.raises(AutoscalerError, match="nobody has asked"):
            loop.call("DELETE", "/v1/nodes/i-1/drain")
        loop.call("POST", "/v1/nodes/i-1/drain")
        world.tick()
        assert world.cloud.machines["i-1"].cordoned
        loop.call("DELETE", "/v1/nodes/i-1/drain")
    world.run_to(200)
    assert (world.cloud.terminated, world.cloud.machines["i-1"].cordoned) == ([], False)


def test_a_node_is_protected_until_that_is_undone():
    world = World()
    world.submit(1, 10, CPU=1)
    world.run_to(70)
    with served(world) as loop:
        assert "stays up, at $0.20/h" in loop.call("POST", "/v1/nodes/i-1/protect")["message"]
        world.run_to(900)
        (node,) = loop.call("GET", "/v1/status")["nodes"]
        assert node["protected"] and node["why_up"].startswith("it is protected")
        loop.call("DELETE", "/v1/nodes/i-1/protect")
        with pytest.raises(AutoscalerError, match="is not protected"):
            loop.call("DELETE", "/v1/nodes/i-1/protect")
    world.run_for(10)
    assert world.cloud.terminated == ["i-1"]


def test_an_engine_that_cannot_uncordon_gets_a_true_answer():
    world = World()
    world.engine.can_uncordon = False
    world.restart()
    world.submit(1, 100, CPU=1)
    world.run_to(70)
    with served(world) as loop:
        assert "cannot undo" in loop.call("POST", "/v1/nodes/i-1/drain")["message"]
        world.tick()
        with pytest.raises(AutoscalerError, match=r"too late.*goes once its work is done"):
            loop.call("DELETE", "/v1/nodes/i-1/drain")


def test_a_dry_run_does_not_pretend_to_take_orders():
    world = World()
    world.restart(dry_run=True)
    with served(world) as loop, pytest.raises(AutoscalerError, match="dry run"):
        loop.call("POST", "/v1/pause")
