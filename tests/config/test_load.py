import pytest

from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import read_config

CLEAN = """\
cluster_name: demo
max_workers: 10
available_instance_types:
  small:
    resources: {CPU: 4, memory: 1000000000}
    price: 0.2
    labels: {version: "1.10", country: "no"}
  large:
    resources: {CPU: 4, memory: 1000000000}
    price: 0.8
"""
MERGED = """\
cluster_name: demo
max_workers: 10
available_instance_types:
  small:
    <<: &base {resources: {CPU: 4, memory: 1000000000}, price: 0.2}
    labels: {version: "1.10", country: "no"}
  large: {price: 0.8, <<: *base}
"""
SAVED_AS = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "Windows code page": f"# café\n{CLEAN}".encode("cp1252"),
    "no-break spaces": CLEAN.replace("  ", "\u00a0\u00a0").encode(),
    "document marks": f"---\n{CLEAN}---\n".encode(),
    "merges": MERGED.encode(),
    "anchors in a key of their own": ("x-base: &price 0.2\n" + CLEAN.replace("price: 0.2", "price: *price")).encode(),
    "quoted numbers": CLEAN.replace("4,", "'4',").replace(": 10\n", ': "10"\n').encode(),
    "leading zero": CLEAN.replace(": 10\n", ": 010\n").encode(),
    "exponent": CLEAN.replace("1000000000", "1e9").encode(),
    "dollar sign": CLEAN.replace("0.2", "$0.20").encode(),
    "bare labels": CLEAN.replace('"', "").encode(),
    "letter case": CLEAN.replace("CPU", "cpu").replace("memory", "Memory").encode(),
    "empty keys": f"{CLEAN}    labels:\n    node_config:\n    max_workers:\nengine:\n".encode(),
}


def load(tmp_path, content):
    path = tmp_path / "c.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(path)


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    config, clean = load(tmp_path, content), load(tmp_path, CLEAN)
    assert (config.types, config.settings.max_workers) == (clean.types, 10)


def test_empty_resources_are_no_error(tmp_path):
    config = load(tmp_path, "available_instance_types:\n  m5.large:\n    resources:\n  m5.xlarge:\n")
    assert [kind.resources for kind in config.types] == [{}, {}]
    assert "c.yaml:2: available_instance_types.m5.large: has no resources" in config.warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_workers", "max_worker", "c.yaml:2: max_worker: unknown key (did you mean max_workers?)"),
        ("price: 0.8", "prize: 0.8", ":10: available_instance_types.large.prize: unknown key (did you mean price?)"),
        ("large", "small", "c.yaml:8: small is given twice, first on line 4"),
        ("CPU: 4", "CPU: -4", ":5: available_instance_types.small.resources.CPU: expected a number, not below 0"),
        ("CPU: 4", "CPU: .nan", ":5: available_instance_types.small.resources.CPU: expected a number"),
        ("CPU: 4", "CPU: yes", ":5: available_instance_types.small.resources.CPU: expected a number, got True"),
        ("1000000000", "16", "resources.memory: without a unit, 16 means 16 bytes (did you mean 16GiB or 16MiB?)"),
        (": 10\n", ": 2.5\n", ":2: max_workers: expected a whole number"),
        ("price: 0.8", "price: 1,800", ":10: available_instance_types.large.price: expected dollars an hour"),
        ("price: 0.8", "min_workers: 11", ":2: max_workers: 10 is below the types' min_workers, which add up to 11"),
        (
            "price: 0.8",
            "min_workers: 3\n    max_workers: 2",
            ":10: available_instance_types.large.min_workers: 3 is over",
        ),
        ("price: 0.8", "market: cheap", "market: expected spot, on-demand or both"),
        ("price: 0.8", "dedicated: maybe", "dedicated: expected true or false"),
        ("demo", "a*", ":1: cluster_name: expected up to 63 letters"),
        ("demo", "../up", ":1: cluster_name: expected up to 63 letters"),
        ("max_workers: 10", "provider: {type: locall}", ":2: provider.type: expected one of aws, local"),
        ("max_workers: 10", "provider: {type: local, max_node: 1}", "provider.max_node: unknown key (did you mean"),
        ("max_workers: 10", "interval: 0", ":2: interval: expected a duration above zero"),
        ("    price: 0.2", "\tprice: 0.2", ":6: is not valid YAML: indent with spaces, not tabs"),
        ("demo", "!!python/object/apply:os.getcwd []", ":1: tag:yaml.org,2002:python/object"),
        ("demo", "&a [*a]", ":1: *a names no anchor above it"),
        (CLEAN, "# nothing\n", "c.yaml: is empty"),
        (CLEAN, "- a\n", "c.yaml:1: expected a mapping"),
        (CLEAN, "max_workers: 1\n", "available_instance_types: is required"),
        (CLEAN, f"{CLEAN}---\n{CLEAN}", "c.yaml:11: a second document"),
    ],
)
def test_bad_input_gets_one_line_that_says_where_and_what(tmp_path, old, new, message):
    with pytest.raises(BadInput) as refusal:
        load(tmp_path, CLEAN.replace(old, new, 1))
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def alias_bomb():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (alias_bomb, "1,000,000 values"),
        (lambda: "a: " + "[" * 100_000, "32 levels"),
        (lambda: "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)), "32 levels"),
        (lambda: "#" * (17 * 2**20), "16 MiB"),
        (lambda: "available_instance_types:\n" + "".join(f"  t{n}:\n" for n in range(5001)), "5,000"),
        (lambda: CLEAN.replace(": 10\n", f": {10**12}\n"), "1,000,000,000"),
    ],
)
def test_input_past_a_limit_is_refused_with_the_limit(tmp_path, make, limit):
    with pytest.raises(BadInput, match=f"limit of {limit}"):
        load(tmp_path, make())
