"""The examples in configs/ and in the manual are real, and the reference is that of the present code."""

import ast
import re
import shlex
from pathlib import Path

import pytest
import typer
import yaml

from autoscaler.cli import app
from autoscaler.config.demand_file import DemandFile
from autoscaler.config.fields import Section, validated
from autoscaler.providers.aws.account.permissions import manual_policy
from autoscaler.service.plugins import read_config
from tools import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MINIMAL = {"available_instance_types": {"m5.large": {"resources": {"CPU": 2}}}}


def blocks(*languages):
    return [
        pytest.param(found[2], id=f"{page.relative_to(ROOT)}:{text.count(chr(10), 0, found.start()) + 1}")
        for page in PAGES
        for text in [page.read_text()]
        for found in re.finditer(r"(?ms)^```(\w*)\n(.*?)^```", text)
        if found[1] in languages
    ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_each_example_config_is_one_that_run_accepts(path):
    config = read_config(path)
    assert config.provider is not None
    assert config.obstacles == ()


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_examples_are_valid(text, tmp_path):
    data = yaml.safe_load(text)
    if set(data) <= set(DemandFile.model_fields):
        assert validated(DemandFile, data).model_fields_set
        return
    has_types = {"available_instance_types", "available_node_types"} & set(data)
    (tmp_path / "c.yaml").write_text(text if has_types else text + yaml.safe_dump(MINIMAL))
    if "price_file" in data:
        (tmp_path / data["price_file"]).write_text("instance_type,price\nm5.large,0.096\n")
    assert read_config(tmp_path / "c.yaml").types


@pytest.mark.parametrize("text", blocks("python"))
def test_python_examples_compile_and_import_what_exists(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("autoscaler"):
            module = pytest.importorskip(node.module)
            assert [name.name for name in node.names if not hasattr(module, name.name)] == []


@pytest.mark.parametrize("text", blocks("sh", "bash", "console", ""))
def test_shell_examples_name_commands_and_options_that_exist(text):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"(?m)^(?:\$ )?(?:\S*/)?autoscaler ([a-z].*)", text):
        name, *words = shlex.split(re.split(r" [|>#&]| -- ", line.removesuffix("\\"))[0])
        command = commands[name]
        if not command.context_settings.get("ignore_unknown_options"):
            known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= known | {"--help"}


@pytest.mark.parametrize("path", reference.PAGES, ids=lambda path: path.name)
def test_the_reference_is_up_to_date(path):
    is_current = path.read_text(encoding="utf-8") == reference.page_text(path)
    assert is_current, f"docs/reference/{path.name} differs from the code; run `{reference.COMMAND}`"


def test_the_reference_refuses_a_key_with_no_description():
    class Settings(Section):
        colour: str = "red"

    with pytest.raises(reference.Undescribed, match=r"Settings\.colour has no description.*tools\.reference"):
        reference.keys_table(Settings)


def test_the_reference_has_every_metric():
    """Some metrics exist only under a condition, which the generator's loop has to meet."""
    named = re.findall(r'yield _\w+\(\s*"(\w+)"', (ROOT / "autoscaler/api/metrics.py").read_text())
    page = (ROOT / "docs/reference/metrics.md").read_text()
    assert named
    assert [name for name in named if f"`autoscaler_{name}`" not in page] == []


def test_the_manuals_policies_are_the_tables():
    manual = (ROOT / "docs/guides/aws-permissions.md").read_text()
    assert [name for name in ("operator", "head", "node") if manual_policy(name) not in manual] == []
