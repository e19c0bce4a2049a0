import json
import sys
from itertools import product
from pathlib import Path

import jsonschema
import pytest
import yaml

from autoscaler.cli.json_schema import config_schema
from autoscaler.control.ledger import Ledger
from autoscaler.model.amounts import Resources
from autoscaler.model.errors import BadInput
from autoscaler.providers.local import LocalProvider
from autoscaler.service.plugins import BUILT_IN, read_config
from tests.support.processes import write_yaml
from tests.support.world import World, types

EXAMPLES = sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))


@pytest.fixture(scope="module")
def schema():
    generated = json.loads(json.dumps(config_schema()))
    jsonschema.Draft202012Validator.check_schema(generated)
    return jsonschema.Draft202012Validator(generated)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("provider", "engine"), list(product(BUILT_IN["provider"], (*BUILT_IN["engine"], "none"))))
def test_init_writes_a_config_that_run_accepts(cli, schema, provider, engine):
    assert cli("init", "--provider", provider, "--engine", engine).code == 0
    config = read_config(Path("autoscaler.yaml"))
    assert (config.provider.name, config.engine.name if config.engine else "none") == (provider, engine)
    assert (config.obstacles, config.warnings) == ((), ())
    schema.validate(yaml.safe_load(Path("autoscaler.yaml").read_text()))


def test_init_overwrites_only_when_told_to(cli):
    Path("mine.yaml").write_text("precious")
    done = cli("init", "mine.yaml")
    assert (done.code, Path("mine.yaml").read_text()) == (2, "precious")
    assert "--force" in done.err
    assert cli("init", "mine.yaml", "--force").code == 0
    assert Path("mine.yaml").read_text() == cli("init", "-").out


def test_init_asks_on_a_terminal_for_what_was_left_out(cli, monkeypatch):
    asked = []
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setattr("typer.prompt", lambda question, default: asked.append(question) or "Dask")
    cli("init", "--provider", "local")
    assert (len(asked), read_config(Path("autoscaler.yaml")).engine.name) == (1, "dask")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--engine", "dsak"], "did you mean dask?"),
        (["--name", "a\nmax_workers: 9"], "--name: "),
        (["missing/a.yaml"], "cannot be written"),
    ],
)
def test_init_writes_nothing_from_bad_input(cli, arguments, cause):
    done = cli("init", *arguments)
    assert (done.code, list(Path().iterdir())) == (2, [])
    assert cause in done.err


@pytest.mark.parametrize("name", ["null", "1.10", "no", "2026-13-45"])
def test_a_name_that_yaml_would_misread_stays_a_name(cli, name):
    assert yaml.safe_load(cli("init", "-", "--name", name).out)["cluster_name"] == name


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_fit_the_schema(schema, example):
    schema.validate(yaml.safe_load(example.read_text()))


@pytest.mark.parametrize(
    "written",
    [
        {"provider": "local", "engine": None},
        {"idle_timeout": None, "api": None, "available_instance_types": {"a": None}},
        {"provider": {"type": "sge", "pe": "smp"}},
        {"idle_timeout": "auto", "max_hourly_cost": "$5/h", "setup_commands": "true"},
    ],
)
def test_the_schema_takes_what_the_loader_takes(schema, written):
    config = {"available_instance_types": types("s"), **written}
    read_config(config)
    schema.validate(config)


@pytest.mark.parametrize(
    "typo",
    [
        {"max_worker": 3},
        {"max_workers": "ten"},
        {"max_hourly_cost": -1},
        {"api": {"prot": 1}},
        {"provider": {"type": "awz"}},
        {"provider": {"type": "aws", "regoin": "us-east-1"}},
        {"provider": {"type": "local", "region": "us-east-1"}},
        {"engine": {"type": "dask", "adress": "tcp://127.0.0.1:1"}},
        {"available_instance_types": {"a": {"resource": {"CPU": 1}}}},
        {"available_instance_types": None},
    ],
)
def test_the_schema_refuses_what_the_loader_refuses(schema, typo):
    config = {"available_instance_types": types("s"), **typo}
    with pytest.raises(BadInput):
        read_config(config)
    assert not schema.is_valid(config)


def test_types_tell_the_source_of_each_price_and_mark_estimates(cli):
    Path("prices.csv").write_text("instance_type,usd_per_hour\nlisted,0.5\n")
    sized = {"resources": {"CPU": 2}}
    catalogue = types("s", listed=sized, guessed=sized, cheap={**sized, "market": "spot", "spot_price": 0.01})
    path = write_yaml(Path("c.yaml"), {"price_file": "prices.csv", "available_instance_types": catalogue})
    assert [(kind["price"], kind["price_source"]) for kind in json.loads(cli("types", path, "--json").out)] == [
        (0.2, "config"),
        (0.5, "price_file"),
        (0.068, "estimate"),
        (0.01, "config"),
    ]
    assert [line.split()[0] for line in cli("types", path).out.splitlines() if "~$" in line] == ["guessed"]


def test_types_take_measured_sizes_from_a_stopped_loops_ledger(cli, tmp_path):
    world = World(ledger=Ledger(tmp_path / "ledger.db"))
    world.cloud.real_sizes["s"] = Resources.parse({"CPU": 4, "memory": "15GiB"})
    world.submit(CPU=1)
    world.run_to(300)
    world.ledger.close()
    path = write_yaml(Path("c.yaml"), world.written)
    (kind,) = json.loads(cli("types", path, "--state-dir", tmp_path, "--json").out)
    assert (kind["resources"]["memory"], kind["resource_sources"]["memory"]) == (15 * 2**30, "measured")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["c.yaml", "ledger.db"]
    (tmp_path / "ledger.db").write_text("not a database, but long enough to be looked at" * 10)
    done = cli("types", path, "--state-dir", tmp_path)
    assert "16GiB" in done.out
    assert "measured sizes are left out" in done.err


def test_validate_online_lists_every_problem_once(cli, monkeypatch):
    def resolve(self, config):
        raise BadInput("has no such size", "available_instance_types", "s")

    monkeypatch.setattr(LocalProvider, "resolve", resolve)
    path = write_yaml(Path("c.yaml"), {"provider": "local", "available_instance_types": types("s")})
    assert cli("validate", path).code == 0
    for found in (["no image", "no subnet"], ["no image", "no subnet", "s: has no such size"]):
        monkeypatch.setattr(LocalProvider, "diagnose", lambda self, config, found=found: found)
        done = cli("validate", path, "--online")
        assert done.code == 2
        assert done.err.startswith("error: c.yaml has 3 problems:\n  - no image\n  - no subnet\n")
        assert done.err.count("has no such size") == 1


def test_validate_warns_of_an_open_api(cli):
    path = write_yaml(Path("c.yaml"), {"api": {"host": "0.0.0.0"}, "available_instance_types": types("s")})
    done = cli("validate", path)
    assert (done.code, "without TLS" in done.err) == (0, True)


def test_several_providers_are_refused_for_a_head_in_the_same_words_wherever_it_is_noticed(cli):
    written = {"providers": {"a": "local", "b": "local"}, "available_instance_types": types(s={"provider": "a"})}
    with_head = cli("validate", write_yaml(Path("c.yaml"), {**written, "head": "m5.large"})).err
    for_up = cli("up", write_yaml(Path("c.yaml"), written), "--dry-run").err
    assert with_head.partition("head: ")[2] == for_up.partition("providers: ")[2] != ""


def test_types_show_the_limit_that_the_types_of_one_entry_share(cli):
    Path("prices.csv").write_text(
        "type,price,vcpus,memory_gib\nm5.large,0.1,2,8\nm5.xlarge,0.2,4,16\nc5.large,0.1,2,4\n"
    )
    catalogue = {"m5.*": {"total_max_workers": 7}, "c5.large": {}}
    written = {"provider": {"type": "aws", "region": "us-east-1"}, "price_file": "prices.csv"}
    path = write_yaml(Path("c.yaml"), {**written, "available_instance_types": catalogue})
    lines = cli("types", path).out.splitlines()
    assert [line.split()[0] for line in lines if "total_max_workers of 7 for m5.*" in line] == ["m5.large", "m5.xlarge"]
    limits = {kind["name"]: kind["total_max_workers"] for kind in json.loads(cli("types", path, "--json").out)}
    assert limits == {"m5.large": 7, "m5.xlarge": 7, "c5.large": None}
