import pytest

from autoscaler.config.prices import PriceRow, read_price_file
from autoscaler.model.catalogue import PriceSource
from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import read_config

SIZE = {"resources": {"CPU": 2}}


@pytest.fixture
def load(tmp_path):
    def load(content, name="prices.csv", types=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(
            {"price_file": str(tmp_path / name), "available_instance_types": types or {"m5.large": SIZE}}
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
