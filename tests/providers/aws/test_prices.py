"""Prices that AWS gives in part or in another currency, and the estimates that stand in for the rest."""

from datetime import datetime

import botocore.session
import pytest

from autoscaler.model.catalogue import Market, PriceSource
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import HARDWARE, ON_DEMAND, SPOT
from autoscaler.providers.aws.partitions import partition_of
from autoscaler.providers.aws.pricing import Pricing
from autoscaler.providers.aws.settings import Settings
from autoscaler.service.offline import resolve_types
from tests.support.ec2_account import Ec2World, aws_config

P6, P6_PRICE = "p6-b200.48xlarge", 113.94
MANY = {f"m{number}.large": number / 10 for number in range(1, 13)}


def looking_up(account, **written):
    settings = Settings(**{"region": "us-east-1", **written})
    cache = Cache(settings, settings.region)
    return Pricing(Api(settings, account.clock, account.sleep), cache, account.clock), cache


def test_a_failed_page_loses_nothing_that_was_read_or_known(account, pricing):
    pricing.prices, pricing.page_size, pricing.fails = dict(MANY), 4, lambda page: page == 2
    lookup, cache = looking_up(account)
    (warning,) = lookup.refresh(MANY, ())
    assert cache.values(ON_DEMAND) == dict(list(MANY.items())[:8])
    assert "m10.large and 3 more (GetProducts" in warning
    account.sleep(900)
    assert (lookup.refresh(MANY, ()), cache.values(ON_DEMAND)) == ([], MANY)
    account.sleep(2 * 86400)
    pricing.prices["m1.large"] = 7
    assert (lookup.refresh(MANY, ()), cache.values(ON_DEMAND)) == ([], MANY | {"m1.large": 7})


def test_a_page_that_fails_once_is_asked_for_again_and_a_bad_product_is_passed_over(account, pricing):
    failures = iter([True])
    pricing.prices, pricing.page_size = MANY | {"m2.large": "free", "m3.large": "nan", "m4.large": -1}, 4
    pricing.fails = lambda page: page == 1 and next(failures, False)
    lookup, cache = looking_up(account)
    (warning,) = lookup.refresh(MANY, ())
    assert "m2.large and 2 more (AWS lists none)" in warning
    assert sum(map(bool, cache.values(ON_DEMAND).values())) == 9


def test_spot_prices_that_were_read_or_known_outlast_a_failed_call(account, ec2):
    lookup, cache = looking_up(account)
    names = ["a1.large", *(f"z{number}.large" for number in range(100))]
    for zone in ("us-east-1a", "us-east-1b"):
        ec2.spot_prices = [("a1.large", zone, "0.02", datetime(2026, 1, 1))]
        ec2.before["DescribeSpotPriceHistory"].append(lambda: None)
        ec2.refuse("DescribeSpotPriceHistory", "UnauthorizedOperation")
        lookup.refresh((), names)
        account.sleep(900)
    assert cache.values(SPOT) == {"a1.large": {"us-east-1a": 0.02, "us-east-1b": 0.02}}


def test_each_partition_asks_an_endpoint_that_botocore_knows():
    session = botocore.session.get_session()
    for name in set(session.get_available_partitions()) - {"aws-us-gov"}:
        endpoints = session.get_available_regions("pricing", name)
        for region in session.get_available_regions("ec2", name):
            assert partition_of(region).pricing_region in endpoints, region


def test_chinas_prices_are_found_and_its_estimates_are_in_their_currency(account, pricing):
    written = {"m5.large": {}, "c5.large": {}}
    account.start(written)
    hardware = Cache(Settings(region="us-east-1"), "us-east-1").values(HARDWARE)
    pricing.prices, pricing.currency = {"m5.large": 0.678}, "CNY"
    lookup, cache = looking_up(account, region="cn-north-1")
    cache.store(HARDWARE, hardware, 0)
    warnings = lookup.refresh(written, ())
    assert pricing.clients[-1].meta.endpoint_url == "https://api.pricing.cn-northwest-1.amazonaws.com.cn"
    assert "max_hourly_cost are taken to be in CNY" in warnings[-1]
    listed, guessed = resolve_types(aws_config(written, {"region": "cn-north-1"})).types
    assert listed.price == 0.678 < guessed.price
    cache.store(SPOT, {"c5.large": {"cn-north-1a": 0.2}}, 0)
    (kind,) = resolve_types(aws_config({"c5.large": {"market": "both"}}, {"region": "cn-north-1"})).types
    assert (kind.offerings[0].price, kind.offerings[0].market, kind.price > 0.5) == (0.2, Market.SPOT, True)


def test_govclouds_prices_are_read_with_a_commercial_profile(account, pricing, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile paying]\naws_access_key_id = PAYING\naws_secret_access_key = x\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    pricing.is_down = True
    for missing in ({}, {"pricing_profile": "misspelt"}):
        (warning,) = looking_up(account, region="us-gov-west-1", **missing)[0].refresh(["m5.large"], ())
        assert "pricing_profile" in warning
    pricing.is_down = False
    assert looking_up(account, region="us-gov-west-1", pricing_profile="paying")[0].refresh(["m5.large"], ()) == []
    assert pricing.calls[-1]["regionCode"] == "us-gov-west-1"
    assert pricing.clients[-1]._get_credentials().access_key == "PAYING"


@pytest.mark.parametrize(
    ("known", "entry", "guessed"),
    [
        ("m5.large", {}, "c5.large"),
        ("m5.large", {"price": 40}, "c5.large"),  # a relative weight
        ("m5.24xlarge", {"price": 4.608}, "c5.large"),
        ("p5.48xlarge", {"price": 55.04}, P6),
    ],
)
def test_an_estimate_beats_no_known_price(account, pricing, known, entry, guessed):
    del pricing.prices["c5.large"]
    types = account.start({known: entry, guessed: {}})
    assert types[guessed].price_source is PriceSource.ESTIMATE
    assert types[guessed].price > types[known].price


def test_many_small_nodes_at_an_estimate_do_not_beat_a_large_one_or_the_reverse(account):
    types = account.start({"m5.large": {"price": 1}, "m5.xlarge": {"price": 9}, "m5.24xlarge": {}, "g5.xlarge": {}})
    assert types["m5.24xlarge"].price > 24 * 9
    assert types["g5.xlarge"].price > 10


def test_an_estimate_does_not_beat_a_spot_price_or_hide_it(account, ec2):
    ec2.spot_prices = [(P6, "us-east-1a", "40", datetime(2026, 1, 1))]
    assert account.start({P6: {"market": "both"}})[P6].offerings[0].price == 40
    ec2.spot_prices = [("c5.large", "us-east-1a", "0.03", datetime(2026, 1, 1))]
    types = account.start({"c5.large": {"market": "both"}, "m5.24xlarge": {"price": 4.608}})
    assert types["c5.large"].offerings[0].price == 0.03


@pytest.mark.parametrize("others", [{}, {"m5.large": {}}])
def test_an_estimate_does_not_loosen_the_cost_limit(account, pricing, others):
    world = Ec2World(account, {P6: {}, **others}, max_hourly_cost=300)
    world.request(10, GPU=8)
    world.run_for(10)
    assert 0 < len(world.alive()) * P6_PRICE <= 300


def test_where_every_price_is_an_estimate_each_is_as_it_was(account):
    written = {"m5.large": {}, "g5.xlarge": {}, P6: {}}
    assert [kind.price for kind in account.start(written).values()] == [0.1, 1.0, 21.12]
    assert [kind.price for kind in resolve_types(aws_config(written, max_hourly_cost=9)).types] == [0.1, 1.0, 21.12]
    assert [kind.price for kind in account.start(written, max_hourly_cost=9).values()][:2] == [0.1, 1.0]


def test_a_weight_beside_a_price_from_aws_is_warned_of(account, pricing):
    account.start({"m5.large": {}, "c5.large": {"price": 0.05}})
    assert account.warnings == ""
    account.start({"m5.large": {}, "c5.large": {"price": 2}})
    assert "c5.large.price: is far above" in account.warnings
