import json

import pytest

from tests.support.processes import write_yaml
from tests.support.world import types

EVERYTHING = {
    "demand": [{"resources": {"CPU": 3}, "count": 5}, {"resources": {"GPU": 0.5}, "count": 3, "priority": 1}],
    "gangs": [
        {"strategy": "STRICT_SPREAD", "bundles": [{"CPU": 2}, {"CPU": 1, "memory": "1GiB"}]},
        {"name": "pair", "strategy": "strict_pack", "bundles": [{"CPU": 4}, {"CPU": 4}, {"CPU": 1}]},
    ],
    "requests": [{"name": "train", "num_cpus": 80, "bundles": [{"GPU": 1}]}],
}


@pytest.fixture
def plan(cli, tmp_path):
    def run(demand, *flags, catalogue=None, **settings):
        config = {"available_instance_types": catalogue or types("s", "l", "g1"), **settings}
        write_yaml(tmp_path / "config.yaml", config)
        write_yaml(tmp_path / "demand.yaml", demand)
        done = cli("plan", tmp_path / "config.yaml", tmp_path / "demand.yaml", *flags)
        return json.loads(done.out) if "--json" in flags else done

    return run


@pytest.mark.parametrize("state", ["booting", "ready"])
def test_launches_of_every_kind_fed_back_as_nodes_launch_nothing_more(plan, state):
    headroom = [{"resources": {"CPU": 4}}, {"resources": {"GPU": 1}}]
    first = plan(EVERYTHING, "--json", headroom=headroom)
    held = {key for entry in first["launch"] for hold in entry["holds"] for key in hold}
    assert held >= {"demand", "gang", "request", "headroom"}
    assert 0 < first["lower_bound"] <= first["hourly_cost"]
    again = plan(
        {**EVERYTHING, "nodes": [entry | {"state": state} for entry in first["launch"]]}, "--json", headroom=headroom
    )
    assert (again["launch"], again["terminate"], again["unplaced"]) == ([], [], [])


def test_unplaced_entries_point_into_the_file(plan):
    demand = {
        "demand": [{"resources": {"CPU": 1}}, {"resources": {"GPU": 16}, "count": 4}],
        "gangs": [{"name": "1", "bundles": [{"CPU": 1}]}, {"bundles": [{"CPU": 99}]}],
        "requests": [{"num_cpus": 1}, {"name": "big", "bundles": [{"CPU": 99}]}],
    }
    unplaced = plan(demand, "--json")["unplaced"]
    pointers = [
        {key: entry[key] for key in ("demand", "gang", "request", "count") if key in entry} for entry in unplaced
    ]
    assert pointers == [{"gang": 1, "count": 1}, {"demand": 1, "count": 4}, {"request": 1, "count": 1}]
    assert unplaced[1]["reason"].startswith("needs 16 GPU; the most on any type is 1 (g1);")


def test_the_text_gives_each_decision_with_its_reason(plan):
    demand = {
        "demand": [{"resources": {"CPU": 4}, "count": 4}, {"resources": {"GPUs": 1}}],
        "nodes": [{"id": "a", "type": "s"}, {"id": "b", "type": "tiny", "idle_s": "10m"}],
    }
    done = plan(demand, catalogue=types("s", "l", "g1", tiny={"resources": {"CPU": 1}, "price": 0.1}))
    assert (done.code, done.out.splitlines()) == (
        0,
        [
            "launch 3 x s at $0.20/h each for pending 3 x {CPU 4}, as the cheapest fit",
            "  next best: 1 x l at $0.80/h",
            "terminate b: idle for 10m",
            "keep a: needed for pending 1 x {CPU 4}",
            "cannot place 1 x {GPUs 1}: needs GPUs, an unknown resource: no type has it (did you mean GPU?)"
            "; if not, add it to a type's resources in available_instance_types",
            "the launches cost $0.60/h, the cheapest possible",
        ],
    )


@pytest.mark.parametrize(("running", "launches"), [([0.6, 0.6], 1), ([0.4, 0.4, 0.4], 0), ([1], 0), ([0.6] * 3, 1)])
def test_running_bundles_fill_gpu_devices_one_at_a_time(plan, running, launches):
    demand = {
        "demand": [{"resources": {"GPU": 0.6}}],
        "nodes": [{"type": "two", "running": [{"GPU": share} for share in running]}],
    }
    decided = plan(demand, "--json", catalogue={"two": {"resources": {"GPU": 2}, "price": 2}})
    assert len(decided["launch"]) == launches


def test_an_empty_demand_file_has_nothing_to_do(plan):
    assert plan({}).out == "nothing to do\n"


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        ({"demands": []}, "did you mean demand?"),
        ({"demand": [{"resources": {"memory": 16}}]}, "did you mean 16GiB"),
        ({"demand": [{"resources": {"CPU": 1}, "count": -1}]}, "not below 0"),
        ({"gangs": [{"strategy": "APART", "bundles": []}]}, "STRICT_SPREAD"),
        ({"requests": [{"name": "a"}, {"name": "a"}]}, "a is given twice"),
        ({"nodes": [{"type": "g11"}]}, "did you mean g1?"),
        ({"nodes": [{"type": "s", "running": [{"CPU": 5}]}]}, "adds up to {CPU 5}"),
        ({"nodes": [{"type": "s", "holds": [{"demand": 0}]}]}, "there is no demand with index 0"),
        ({"nodes": [{"type": "s", "count": 10**9}]}, "over the limit of 200,000 nodes"),
    ],
)
def test_a_bad_demand_file_gets_one_message_that_says_where(plan, demand, message):
    done = plan(demand)
    assert (done.code, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert "demand.yaml:" in done.err
    assert message in done.err


@pytest.mark.parametrize("key", ["gangs", "requests"])
def test_the_shapes_of_all_gangs_or_requests_are_limited_together(plan, key, monkeypatch):
    monkeypatch.setattr("autoscaler.model.limits.MAX_SHAPES", 3)
    assert "over the limit of 3 shapes" in plan({key: [{"bundles": [{"CPU": 1}, {"CPU": 2}]} for _ in "ab"]}).err


@pytest.mark.parametrize(
    ("catalogue", "unknown", "cost"),
    [
        ({"m5.large": {"min_workers": 2}}, ["m5.large"], "cannot tell what the launches cost"),
        ({"m5.large": {"min_workers": 2, "price": 0.1}}, ["m5.large"], "the launches cost $0.20/h"),
        ({"m5.large": {"resources": {"CPU": 2}, "price": 0.1}, "c5.*": {}}, ["c5.*"], "the launches cost $0.10/h"),
    ],
)
def test_with_unknown_sizes_it_says_that_it_cannot_tell(plan, catalogue, unknown, cost):
    demand, aws = {"demand": [{"resources": {"CPU": 1}}]}, {"type": "aws", "region": "us-east-1"}
    text = plan(demand, catalogue=catalogue, provider=aws).out
    assert text.startswith(f"cannot tell what a loop would do: the size of {unknown[0]} is not known offline")
    assert text.endswith(f"\n{cost}\n")
    assert "$0.00" not in text
    decided = plan(demand, "--json", catalogue=catalogue, provider=aws)
    assert (decided["unknown_sizes"], decided["lower_bound"]) == (unknown, 0)
    assert plan(demand, "--json")["unknown_sizes"] == []
