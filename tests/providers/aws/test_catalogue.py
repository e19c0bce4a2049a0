"""Sizes, prices and offerings, and entries that stand for many types."""

import os
from datetime import datetime
from pathlib import Path

import pytest

from autoscaler.model.catalogue import Market, PriceSource
from autoscaler.model.errors import BadInput
from autoscaler.service.offline import resolve_types
from tests.support.ec2_account import aws_config

GIB = 2**30
TABLE = """instance_type,vcpus,memory_mib,gpus,gpu_model,architecture,usd_per_hour
m6i.large,2,8192,0,,x86_64,0.096
m6i.xlarge,4,16384,0,,x86_64,0.192
m6g.xlarge,4,16384,0,,arm64,0.154
t3.xlarge,4,16384,0,,x86_64,0.1664
g5.xlarge,4,16384,1,A10G,x86_64,1.006
g6f.xlarge,4,16384,0,L4,x86_64,0.2375
Total,22,90112,1,,,1.8519
"""


@pytest.fixture
def price_file(tmp_path):
    (tmp_path / "prices.csv").write_text(TABLE)
    return str(tmp_path / "prices.csv")


def priced(types):
    return {name: (kind.price, kind.price_source) for name, kind in types.items()}


def test_sizes_are_looked_up_and_declared_ones_override_key_by_key(account):
    types = account.start(
        {
            "m5.large": {},
            "g5.xlarge": {"resources": {"memory": "16GiB", "GPU": 0, "licence": 1}},
            "g6f.large": {"resources": {"memory": "1GiB"}},
            "inf2.24xlarge": {"resources": {"memory": "1GiB"}},
            "c5.xlarge": {
                "resources": {"memory": 0},
                "node_config": {"CpuOptions": {"CoreCount": 2, "ThreadsPerCore": 1}},
            },
        }
    )
    assert {name: kind.resources.plain() for name, kind in types.items()} == {
        "m5.large": {"CPU": 2, "memory": int(8192 * 0.925) * 2**20},
        "g5.xlarge": {"CPU": 4, "memory": 16 * GIB, "licence": 1},
        "g6f.large": {"CPU": 2, "GPU": 1, "memory": GIB},
        "inf2.24xlarge": {"CPU": 96, "neuron_cores": 12, "memory": GIB},
        "c5.xlarge": {"CPU": 2},
    }
    assert "is more than" not in account.warnings


def test_a_declaration_beyond_the_hardware_stands_with_a_warning(account):
    kind = account.start({"m5.large": {"resources": {"CPU": 4, "GPU": 1, "memory": "9GiB"}}})["m5.large"]
    assert kind.resources.plain() == {"CPU": 4, "GPU": 1, "memory": 9 * GIB}
    assert "resources.memory: 9GiB is more than m5.large has (8GiB)" in account.warnings
    assert account.warnings.count("is more than") == 3


def test_ray_tasks_can_ask_for_a_gpu_model(account):
    kind = account.start({"g5.xlarge": {}}, engine={"type": "ray", "address": "127.0.0.1:6379"})["g5.xlarge"]
    assert (kind.resources.plain()["accelerator_type:A10G"], kind.labels) == (1, {"ray.io/accelerator-type": "A10G"})
    assert len(account.launch()) == 1


def test_a_misspelt_type_is_refused_and_a_retired_one_is_warned_of(account):
    with pytest.raises(BadInput, match=r"no type m5.xlage in us-east-1 \(did you mean m5.xlarge\?\)") as caught:
        account.start({"m5.xlage": {"resources": {"CPU": 4}}})
    assert caught.value.at == ("available_instance_types", "m5.xlage")
    assert list(account.start({"p2.xlarge": {"resources": {"CPU": 4}}, "head": {"max_workers": 0}})) == [
        "p2.xlarge",
        "head",
    ]
    assert "EC2 has no type p2.xlarge" in account.warnings


def test_offerings_are_type_by_zone_by_market_at_the_newest_spot_price(account, ec2):
    _, (in_a, in_b, in_e) = account.subnets("a", "b", "e")
    ec2.spot_prices = [
        ("m5.large", "us-east-1a", "0.05", datetime(2026, 1, 2)),
        ("m5.large", "us-east-1a", "0.02", datetime(2026, 1, 1)),
        ("m5.large", "us-east-1b", "0.04", datetime(2026, 1, 1)),
    ]
    entry = {"price": 0.096, "market": "both", "subnets": [in_e, in_a, in_b]}  # m5 is not sold in zone e
    types = account.start({"m5.large": entry, "c5.large": {}, "g5.xlarge": {}}, {"availability_zones": None})
    assert [(each.price, each.market, each.zone, each.subnet) for each in types["m5.large"].offerings] == [
        (0.04, Market.SPOT, "us-east-1b", in_b),
        (0.05, Market.SPOT, "us-east-1a", in_a),
        (0.096, Market.ON_DEMAND, "us-east-1a", in_a),
        (0.096, Market.ON_DEMAND, "us-east-1b", in_b),
    ]
    groups = [kind.offerings[-1].quota_group for kind in types.values()]
    assert groups == ["standard on-demand instances"] * 2 + ["G and VT on-demand instances"]
    kind = account.start(provider={"availability_zones": "us-east-1c, us-east-1a"})["m5.xlarge"]
    assert [each.zone for each in kind.offerings] == ["us-east-1c", "us-east-1a"]


def test_motos_prices_leave_estimates_that_are_shown_as_such(account):
    types = account.start({"m5.large": {"market": "spot"}, "m5.24xlarge": {"resources": {"CPU": 2}}})
    assert priced(types) == {"m5.large": (0.1, PriceSource.ESTIMATE), "m5.24xlarge": (4.8, PriceSource.ESTIMATE)}
    assert {each.price for each in types["m5.large"].offerings} == {0.1}
    assert "no on-demand price for m5.24xlarge and 1 more" in account.warnings


def test_the_config_comes_before_the_price_file_and_that_before_aws(account, pricing, price_file):
    types = account.start({"m6i.large": {"price": 1}, "m6i.xlarge": {}, "m5.large": {}}, price_file=price_file)
    assert priced(types) == {
        "m6i.large": (1, PriceSource.CONFIG),
        "m6i.xlarge": (0.192, PriceSource.PRICE_FILE),
        "m5.large": (0.096, PriceSource.PROVIDER),
    }
    assert [(call["instanceType"], call["regionCode"]) for call in pricing.calls] == [("m5.large", "us-east-1")]


def test_known_prices_outlast_an_outage_which_is_asked_only_once(account, pricing):
    written = {"m5.large": {}, "c5.large": {}}
    before = account.start(written)
    account.sleep(30 * 86400)
    pricing.is_down, pricing.calls = True, []
    assert account.start(written) == account.resolve() == before
    assert (len(pricing.calls), account.warnings) == (1, "")
    account.sleep(900)
    pricing.is_down, pricing.prices["m5.large"] = False, 0.2
    after = account.resolve()["m5.large"]
    assert (after.price, after.fingerprint) == (0.2, before["m5.large"].fingerprint)


def test_a_wide_catalogue_is_paged_and_priced_in_one_query(account, ec2, pricing):
    types = account.start({"m5*": {}, "c5*": {}, "r5*": {}})
    assert len(types) > 100
    assert (len(ec2.sent("DescribeInstanceTypes")), len(pricing.calls)) == (2, 1)
    assert types["c5.large"].price == 0.085


def test_a_pattern_stands_for_its_types_and_an_explicit_entry_wins(account):
    written = {"m6?.large": {"max_workers": 2, "labels": {"a": "b"}}, "m6i.large": {"min_workers": 1}}
    types = account.start(written)
    assert {name: (kind.min_workers, kind.max_workers, kind.labels) for name, kind in types.items()} == {
        "m6a.large": (0, 2, {"a": "b"}),
        "m6g.large": (0, 2, {"a": "b"}),
        "m6i.large": (1, None, {}),
    }
    assert "applies to each type" in account.config.warnings[0]
    assert account.order(name="m6g.large").request["InstanceType"] == "m6g.large"
    assert list(account.start(written, {"node_config": {"ImageId": account.image()}})) == ["m6a.large", "m6i.large"]
    with pytest.raises(BadInput, match="matches no type"):
        account.start({"m66.*": {}})


@pytest.mark.parametrize(
    ("name", "match", "expected"),
    [
        ("m6i.*", None, ["m6i.large", "m6i.xlarge"]),
        ("any", {"cpu": {"min": 4}, "GPU": 0}, ["m6i.xlarge"]),
        ("any", {"memory": ["8GiB", "15GiB"]}, ["m6i.large"]),
        ("any", {"GPU": {"min": 1}}, ["g5.xlarge"]),
        ("any", {"CPU": {"min": 4}}, ["g5.xlarge", "m6i.xlarge"]),
        ("g*", {"GPU": {"max": 0.5}}, ["g6f.xlarge"]),
        ("any", {"architecture": "aarch64"}, ["m6g.xlarge"]),
        ("t3.*", {"CPU": 4}, ["t3.xlarge"]),
    ],
)
def test_a_price_file_sizes_and_expands_offline(price_file, name, match, expected):
    resolved = resolve_types(aws_config({name: {"match": match}}, price_file=price_file))
    assert ([kind.name for kind in resolved.types], resolved.warnings) == (expected, ())
    assert all(kind.price_source is PriceSource.PRICE_FILE and kind.resources for kind in resolved.types)


def test_offline_commands_know_what_was_looked_up_and_say_what_was_not(account, pricing):
    written = {"m5.large": {}, "m6i.*": {}}
    assert [warning.split(": ")[2][:19] for warning in resolve_types(aws_config(written)).warnings] == [
        "the types that it s",
        "its size is not kno",
    ]
    account.start({"m5.large": {}, "m6i.large": {}})
    (warning,) = resolve_types(aws_config(written)).warnings
    assert "m6i.*: the types that it stands for are not known" in warning
    online, offline = account.start(written), resolve_types(aws_config(written))
    assert offline.warnings == ()
    assert [(kind.resources, kind.price) for kind in offline.types] == [(k.resources, k.price) for k in online.values()]
    assert resolve_types(aws_config(written, {"endpoint_url": "http://127.0.0.1:1"})).warnings
    (file,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json")
    file.write_text(file.read_text()[:50])
    assert account.start(written) == online


def test_a_type_that_a_pattern_passes_over_stays_while_it_has_nodes(account, few_families):
    own_image = {"node_config": {"ImageId": account.image()}, "price": 1}
    passed_over = {"m1.large", "p3dn.24xlarge"}
    pattern = {"small": {"match": {"CPU": 2, "GPU": 0}}, "large": {"match": {"CPU": 96, "GPU": 8}}}
    account.start(dict.fromkeys(passed_over, own_image))
    ids = [each for name in passed_over for each in account.launch(name=name)]
    assert passed_over < account.start(pattern).keys()
    account.provider.terminate(ids)
    account.provider.list()
    assert not passed_over & account.resolve().keys()


def test_under_ray_looked_up_memory_leaves_room_for_the_object_store(account):
    types = {"m5.large": {}, "m5.xlarge": {"resources": {"memory": "15GiB"}}}
    plain, ray = account.start(types), account.start(types, engine={"type": "ray", "address": "127.0.0.1:6379"})
    shares = [ray[name].resources["memory"] / plain[name].resources["memory"] for name in types]
    assert shares == [pytest.approx(0.7, abs=0.001), 1]


def zones_of(kind):
    return "".join(each.zone[-1:] for each in kind.offerings)


def test_offline_zones_come_from_the_config_or_from_earlier_look_ups(account):
    _, (in_b, in_e, in_a) = account.subnets("b", "e", "a")
    written = {
        "m5.large": {},
        "c5.large": {"node_config": {"Placement": {"AvailabilityZone": "us-east-1c"}}},
        "m5.xlarge": {"subnets": [in_b, in_e, in_a]},
    }
    before = resolve_types(aws_config(written)).types
    assert [zones_of(kind) for kind in before] == ["", "c", ""]
    narrowed = aws_config(written, {"availability_zones": ["us-east-1d", "us-east-1a"]})
    assert [zones_of(kind) for kind in resolve_types(narrowed).types] == ["da", "c", "da"]
    online, offline = account.start(written).values(), resolve_types(aws_config(written)).types
    assert [zones_of(kind) for kind in offline] == [zones_of(kind) for kind in online] == ["abcdf", "c", "ba"]
    assert [zones_of(kind) for kind in resolve_types(narrowed).types] == ["da", "c", "a"]
    described = {(kind.name, kind.region, kind.fingerprint) for kind in (*before, *online, *offline)}
    assert sorted(each[:2] for each in described) == [(name, "us-east-1") for name in sorted(written)]


def test_offline_the_region_may_be_the_profiles(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile far]\nregion = eu-west-3\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    configs = (aws_config(provider={"region": None, "profile": profile}) for profile in ("far", "missing"))
    assert [resolve_types(config).types[0].region for config in configs] == ["eu-west-3", ""]
