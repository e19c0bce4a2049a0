import pytest
from starlette.testclient import TestClient

from autoscaler.api.app import create_app
from tests.support.world import World, types


@pytest.fixture
def world():
    world = World(types("s", "g1"), max_workers=5)
    world.tick()
    return world


@pytest.fixture
def http(world):
    return TestClient(create_app(world.loop, "secret"), headers={"Authorization": "Bearer secret"})


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic secret", "secret"])
def test_every_route_but_health_wants_the_token(http, header):
    paths = http.get("/openapi.json").json()["paths"]
    calls = [(method, path) for path, methods in paths.items() for method in methods] + [("get", "/openapi.json")]
    answered = [
        path
        for method, path in calls
        if http.request(method, path, headers={"Authorization": header}).status_code != 401
    ]
    assert answered == ["/healthz"]


def test_rays_arguments_add_up_and_a_call_replaces_its_namesake(world, http):
    http.post("/v1/requests", json={"num_cpus": 64})
    http.post("/v1/requests", json={"num_cpus": 4, "bundles": [{"gpu": 1, "CPU": 4}]})
    world.run_to(100)
    assert world.alive() == ["g1", "s"]
    assert http.get("/v1/requests/default").json()["state"] == "met"
    http.post("/v1/requests", json={})
    assert http.get("/v1/requests").json() == []


def test_a_name_is_any_text(http):
    name = "team/a b?<i>é"
    http.put("/v1/requests/team%2Fa%20b%3F%3Ci%3E%C3%A9", json={"num_cpus": 1})
    assert [each["name"] for each in http.get("/v1/requests").json()] == [name]


def test_a_holder_cannot_renew_or_release_the_request_that_replaced_its_own(http):
    old = http.put("/v1/requests/a", json={"num_cpus": 1, "ttl": "1m"}).json()["revision"]
    http.put("/v1/requests/a", json={"num_cpus": 2})
    assert http.patch("/v1/requests/a", json={"revision": old}).status_code == 404
    http.delete("/v1/requests/a", params={"revision": old})
    assert http.get("/v1/requests/a").json()["bundles"][0]["count"] == 2


@pytest.mark.parametrize(("body", "reason"), [({"bundles": [{"GPU": 9}]}, "GPU"), ({"num_cpus": 24}, "max_workers")])
def test_a_request_that_can_never_be_met_says_so_before_the_next_tick(http, body, reason):
    http.post("/v1/requests", json=body)
    answer = http.get("/v1/requests/default").json()
    assert (answer["state"], reason in answer["reason"]) == ("impossible", True)


def test_a_request_that_others_crowd_out_only_waits(world, http):
    http.put("/v1/requests/a", json={"num_cpus": 20, "priority": 1})
    http.put("/v1/requests/b", json={"num_cpus": 4})
    world.run_to(100)
    assert [http.get(f"/v1/requests/{name}").json()["state"] for name in "ab"] == ["met", "waiting"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ('{"num_cpu": 1}', 422, "num_cpu: unknown key (did you mean num_cpus?)"),
        ('{"num_cpus": -1}', 422, "num_cpus: expected a whole number, not below 0"),
        ('{"num_cpus": true}', 422, "num_cpus: expected a whole number"),
        ('{"num_cpus": 1e30}', 422, "over the limit"),
        ('{"bundles": [{"CPU": NaN}]}', 422, "bundles[0].CPU: expected a number"),
        ('{"bundles": [{"memory": 16}]}', 422, "did you mean 16GiB"),
        ('{"bundles": {"CPU": 1}}', 422, "bundles: expected a list"),
        ('{"bundles": [{"CPU": 1}], "bundle_label_selectors": [{}, {}]}', 422, "one for each"),
        ('{"num_cpus": 1, "name": "a\\nb"}', 422, "control"),
        ('{"num_cpus": 1, "\\ud800": 1}', 422, "unknown key"),
        ('{"num_cpus": 1, "ttl": 0}', 422, "ttl: expected a duration above zero"),
        ('{"num_cpus": 1, "num_cpus": 2}', 400, "given twice"),
        ('{"num_cpus": ', 400, "not valid JSON"),
        ("", 422, "required"),
        pytest.param("[" * 100_000, 400, "32 levels", id="deep"),
        pytest.param(" " * (17 * 2**20), 413, "16 MiB", id="large"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause_and_changes_nothing(http, body, status, message):
    http.post("/v1/requests", json={"num_cpus": 3})
    answer = http.post("/v1/requests", content=body)
    assert (answer.status_code, message in answer.json()["detail"]) == (status, True), answer.text
    assert [each["bundles"][0]["count"] for each in http.get("/v1/requests").json()] == [3]
