import gzip

import pytest

from autoscaler.api.catalogue import describe_type
from autoscaler.config.prices import PriceRow, read_price_file
from autoscaler.model.catalogue import PriceSource
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws import catalogue
from autoscaler.providers.aws.cache import Cache
from autoscaler.service.offline import resolve_types
from autoscaler.service.plugins import read_config

SIZE = {"resources": {"CPU": 2}}


@pytest.fixture
def load(tmp_path):
    def load(content, name="prices.csv", types=None, **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(
            {"price_file": str(tmp_path / name), "available_instance_types": types or {"m5.large": SIZE}, **settings}
        )

    return load


def test_the_file_prices_only_the_types_that_have_no_price(load):
    types = {
        "m5.large": SIZE,
        "c5.large": {**SIZE, "price": 1},
        "named": {**SIZE, "node_config": {"InstanceType": "m5.large"}},
        "unlisted": SIZE,
    }
    config = load("instance_type,usd_per_hour,spot\nm5.large,0.096,0.04\nc5.large,0.085,\nunlisted,N/A,\n", types=types)
    assert [(kind.price, kind.spot_price, kind.price_source) for kind in config.types] == [
        (0.096, 0.04, PriceSource.PRICE_FILE),
        (1, None, PriceSource.CONFIG),
        (0.096, 0.04, PriceSource.PRICE_FILE),
        (0.068, None, PriceSource.ESTIMATE),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "instance_type,vcpus,memory_mib,usd_per_hour\nm5.large,2,8192,0.096\n",
        "Prices of July\r\n\r\nInstance Type;vCPUs;Memory (GiB);Price\r\nm5.large;2;8;0,096\r\n;;;\r\n".encode(
            "utf-16"
        ),
        "\ufeffAPI Name\tMemory\tvCPUs\tOn Demand\nm5.large\t8 GiB\t2 vCPUs\t$0.096\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(load, content):
    assert read_price_file(load(content)) == {"m5.large": PriceRow(0.096, cpus=2, memory=8 * 2**30)}


@pytest.mark.parametrize(("name", "content"), [("p.yaml", "m5.large: $0.096\n"), ("p.json", '{"m5.large": 0.096}')])
def test_a_mapping_gives_prices(load, name, content):
    assert load(content, name).types[0].price == 0.096


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.csv", "type,price\nm5.large,cheap\n", r"p\.csv:2: price: expected dollars"),
        ("p.csv", "type,price\nm5.large,-1\n", r"p\.csv:2: .*not below 0"),
        ("p.csv", "type,price\nm5.large,1\nm5.large,2\n", r"p\.csv:3: 'm5.large' is on line 2 too"),
        ("p.csv", "type,price\n,1\n", r"p\.csv:2: has a price and no instance type"),
        ("p.csv", "type,euros\nm5.large,1\n", r"p\.csv:1: the header has no column usd_per_hour"),
        ("p.csv", "type,price\n", "has no prices"),
        ("p.yaml", "a: 1\nb: [1]\n", r"p\.yaml:2: b: expected dollars"),
        ("p.json", "[1]", "expected a mapping"),
    ],
)
def test_a_wrong_file_is_named_with_its_line(load, name, content, message):
    with pytest.raises(BadInput, match=f"price_file: .*{message}"):
        load(content, name)


EXPORTS = {
    "a row for each zone": """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,AvailabilityZone
g4dn.xlarge,T4,1.0,4.0,16.0,0.526,0.2,us-east-1,us-east-1a
g4dn.xlarge,T4,1.0,4.0,16.0,0.526,0.25,us-east-1,us-east-1b
g4dn.xlarge,T4,1.0,4.0,16.0,0.526,,us-east-1,us-east-1c
""",
    "units in the cells": """\
"Name","API Name","Instance Memory","vCPUs","GPUs","On Demand","Linux Spot Minimum cost"
"G4DN Extra Large","g4dn.xlarge","16.0 GiB","4 vCPUs","1","$0.5260 hourly","$0.2500 hourly"
"T3 Micro","t3.micro","1.0 GiB","2 vCPUs for a 2h 24m burst","0","$7.592 monthly","unavailable"
"U Metal","u.metal","6,144.0 GiB","448 vCPUs","0","unavailable","unavailable"
""",
    "the console": """Instance type,vCPUs,Memory (GiB),GPUs,On-Demand Linux pricing,On-Demand Windows pricing
g4dn.xlarge,4,16,1,0.526 USD per Hour,0.71 USD per Hour
""",
    "the price list": """"FormatVersion","v1.0"
"TermType","PricePerUnit","Currency","Instance Type","vCPU","Memory","Tenancy","Operating System","PreInstalledSW","GPU"
"Reserved","0.3","USD","g4dn.xlarge","4","16 GiB","Shared","Linux","NA","1"
"OnDemand","0.7","USD","g4dn.xlarge","4","16 GiB","Shared","Windows","NA","1"
"OnDemand","0.9","USD","g4dn.xlarge","4","16 GiB","Shared","Linux","SQL Web","1"
"OnDemand","0.5260000000","USD","g4dn.xlarge","4","16 GiB","Shared","Linux","NA","1"
""",
}
BY_ZONE = EXPORTS["a row for each zone"]


@pytest.mark.parametrize("name", EXPORTS)
def test_the_usual_exports_are_read_as_they_are_and_also_gzipped(load, name):
    row = read_price_file(load(gzip.compress(EXPORTS[name].encode()), "prices.json"))["g4dn.xlarge"]
    assert (row.price, row.cpus, row.memory, row.gpus) == (0.526, 4, 16 * 2**30, 1)


def test_a_price_for_a_month_becomes_one_for_an_hour(load):
    rows = read_price_file(load(EXPORTS["units in the cells"]))
    assert (rows["t3.micro"].price, rows["t3.micro"].cpus, "u.metal" in rows) == (0.0104, 2, False)


def test_spot_is_priced_by_zone_and_at_the_highest_where_the_zone_is_not_known(load):
    rows = read_price_file(load(BY_ZONE + "inf2.xlarge,Inferentia2,1.0,4.0,16.0,0.76,,us-east-1,us-east-1a\n"))
    assert (rows["g4dn.xlarge"].spot_price, rows["inf2.xlarge"].gpus) == (0.25, 0)
    assert rows["g4dn.xlarge"].spot_by_zone == {"us-east-1a": 0.2, "us-east-1b": 0.25}


def test_of_several_regions_the_providers_is_taken(load):
    text = BY_ZONE + "g4dn.xlarge,T4,1.0,4.0,16.0,0.587,0.3,eu-west-1,eu-west-1a\n"
    assert read_price_file(load(text, provider={"type": "aws", "region": "eu-west-1"}))["g4dn.xlarge"].price == 0.587
    with pytest.raises(BadInput, match="choose a region"):
        load(text)
    with pytest.raises(BadInput, match="and not us-west-2"):
        load(text, provider={"type": "aws", "region": "us-west-2"})


@pytest.mark.parametrize(("written", "prices"), [({}, [0.2, 0.25, 0.25]), ({"spot_price": 0.1}, [0.1] * 3)])
def test_aws_takes_the_files_spot_price_in_each_zone_unless_the_config_has_one(load, written, prices):
    types = {"g4dn.xlarge": {"market": "spot", **written}}
    config = load(BY_ZONE, types=types, provider={"type": "aws", "region": "us-east-1"})
    entries = catalogue.written_entries(config)
    completer = catalogue.Completer(config, Cache(catalogue.settings_of(config), "us-east-1"), "us-east-1", entries)
    kind = completer.completed(entries[0], [catalogue.Place(zone=f"us-east-1{letter}") for letter in "abc"])
    assert [each.price for each in kind.offerings] == prices


@pytest.mark.parametrize("entry", ["{price: 0,192, max_workers: 2}", "\n    price: 0,192", "{price: '$0,192'}"])
def test_a_price_in_a_config_may_have_a_decimal_comma(tmp_path, entry):
    (tmp_path / "c.yaml").write_text(f"available_instance_types:\n  a: {entry}\n")
    assert read_config(tmp_path / "c.yaml").types[0].price == 0.192


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{price: 1,250}", "price: expected dollars an hour, such as 0.20, got '1,250'"),
        ("{" + "<<: {}, " * 51 + "}", "limit of 50"),
    ],
)
def test_a_config_that_is_ambiguous_or_merges_without_end_is_refused(tmp_path, entry, message):
    (tmp_path / "c.yaml").write_text(f"available_instance_types:\n  a: {entry}\n")
    with pytest.raises(BadInput, match=message):
        read_config(tmp_path / "c.yaml")


@pytest.mark.parametrize("name", ["g4dn.xlarge", "g4dn.*"])
def test_types_names_the_file_as_the_source_of_all_that_came_from_it(load, name):
    entry = {"market": "both", "resources": {"licence": 1}}
    config = load(BY_ZONE, types={name: entry}, provider={"type": "aws", "region": "us-east-1"})
    described = describe_type(resolve_types(config).types[0])
    assert [each["price_source"] for each in described["offerings"]] == ["price_file"] * 2
    assert described["resource_sources"] == {
        **dict.fromkeys(("CPU", "GPU", "memory"), "price_file"),
        "licence": "config",
    }


@pytest.mark.parametrize(("written", "source"), [({}, "price_file"), ({"spot_price": 0.25}, "config")])
def test_a_spot_price_is_the_configs_only_where_it_is_written_there(load, written, source):
    config = load(BY_ZONE, types={"g4dn.xlarge": {**SIZE, "market": "spot", **written}})
    assert describe_type(config.types[0])["price_source"] == source


def test_each_provider_gets_its_own_regions_prices(load):
    text = BY_ZONE + "g4dn.xlarge,T4,1.0,4.0,16.0,0.587,0.3,eu-west-1,eu-west-1a\n"
    regions = {name: {"type": "aws", "region": name} for name in ("us-east-1", "eu-west-1")}
    types = {name: {"provider": name, "node_config": {"InstanceType": "g4dn.xlarge"}} for name in regions}
    own = {**SIZE, "price": 0, "provider": "here"}
    config = load(text, types={**types, "own": own}, providers={"here": {"type": "local"}, **regions})
    assert [kind.price for kind in config.types] == [0.526, 0.587, 0]


@pytest.mark.parametrize(("entry", "is_warned"), [({}, True), ({"resources": {"GPU": 1}}, False)])
def test_a_gpu_type_in_a_table_with_no_gpus_is_warned_of(load, entry, is_warned):
    table = "API Name,Instance Memory,vCPUs,On Demand\ng5.4xlarge,64 GiB,16,1.624\nm5.large,8 GiB,2,0.096\n"
    config = load(table, types={"m5.large": {}, "g5.4xlarge": entry}, provider={"type": "aws", "region": "us-east-1"})
    assert any("gives g5.4xlarge no GPU" in each for each in resolve_types(config).warnings) is is_warned
