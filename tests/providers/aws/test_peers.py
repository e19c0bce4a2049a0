"""Two providers of one cluster, with one state folder."""

import json

import pytest

from autoscaler.control.ports.provider import Lease
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.account.record import Record, Stored
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.defaults import record_path
from autoscaler.providers.aws.settings import Settings
from tests.providers.contract import order_for
from tests.support.aws_setup import CLUSTER, NAMES, aws_fixture, client  # noqa: F401
from tests.support.ec2_account import aws_config

LARGE = {"price": 1, "node_config": {"InstanceType": "m5.large"}}
FAR = {"region": "us-east-2"}


class Side:
    def __init__(self, account, name, types, provider=None, secrets=None):
        self.config = aws_config(types, provider, cluster_name=CLUSTER)
        self.provider = account.provider_for(self.config, secrets, name)

    def resolve(self):
        return self.provider.resolve(self.config).types[0]

    def launch(self):
        return [each.id for each in self.provider.launch(order_for(self.provider, self.resolve(), 1, ""))]


def test_in_one_region_the_leases_are_apart_and_the_first_keeps_its_name(account):
    first, second = Side(account, "", {"one": LARGE}).provider, Side(account, "b c", {"two": LARGE}).provider
    leases = Lease("a", 1, 30), Lease("b", 1, 30)
    assert first.replace_lease(Lease(), leases[0]) and second.replace_lease(Lease(), leases[1])
    assert (first.read_lease(), second.read_lease()) == leases
    second.remove_lease()
    assert (
        json.loads(client("ssm").get_parameter(Name="/autoscaler/demo/lease/1")["Parameter"]["Value"])["holder"] == "a"
    )


def test_in_one_region_quotas_are_shared_and_a_reservation_counts_once(account, ec2):
    ec2.reserve("m5.large", "us-east-1a", 3)
    first, second = Side(account, "", {"one": LARGE}), Side(account, "b", {"two": LARGE})
    one, two = first.resolve(), second.resolve()
    assert (one.reserved, two.reserved) == ({"us-east-1a": 3}, {})
    assert one.offerings[0].quota_group == two.offerings[0].quota_group
    second.launch()
    assert (first.resolve().reserved, second.resolve().reserved) == ({"us-east-1a": 2}, {"us-east-1a": 1})
    first.provider.close()
    assert second.resolve().reserved == {"us-east-1a": 3}


def test_in_one_region_the_account_is_prepared_for_both(aws, account):
    named = {"instance_profile": aws.profile("theirs")}
    sides = [Side(account, "", {"one": LARGE}, None, {"A": "x"}), Side(account, "b", {"two": LARGE}, named, {"A": "x"})]
    for side in sides:
        side.resolve()
    for side in sides:
        side.provider.before_launching(lambda *_: None)
    assert "theirs-role" in client("s3").get_bucket_policy(Bucket=NAMES.bucket)["Policy"]
    sides[1] = Side(account, "b", {"two": LARGE}, {"secret_parameter": "/other/"}, {"A": "x"})
    with pytest.raises(BadInput, match="give them the same secret_parameter"):
        sides[1].provider.before_launching(lambda *_: None)


def test_another_region_has_its_own_quotas_and_not_the_heads_record(account, tmp_path, monkeypatch):
    (tmp_path / "config").mkdir()
    (tmp_path / record_path(CLUSTER)).write_text(Stored(Record(key_name="of-the-head")).text())
    monkeypatch.setenv("AUTOSCALER_HEAD", str(tmp_path))
    sides = Side(account, "", {"one": LARGE}), Side(account, "far", {"two": LARGE}, FAR)
    one, two = kinds = [side.resolve() for side in sides]
    assert (one.region, two.region) == ("us-east-1", "us-east-2")
    assert one.offerings[0].quota_group != two.offerings[0].quota_group
    requests = [side.provider.prepare(kind, kind.offerings[0], "") for side, kind in zip(sides, kinds, strict=True)]
    assert [request.get("KeyName") for request in requests] == ["of-the-head", None]
    assert two.fingerprint == one.fingerprint


def test_a_shared_cache_keeps_the_newer_answer():
    first, second = (Cache(Settings(), "us-east-1") for _ in range(2))
    first.store("prices", {"a": 1}, 0)
    second.store("prices", {"a": 2}, 10)
    first.store("prices", {"b": 3}, 20)
    assert Cache(Settings(), "us-east-1").values("prices") == {"a": 2, "b": 3}
