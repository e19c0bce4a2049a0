"""Writes the generated part of each page in docs/reference/ from the code: python -m tools.reference

A page's text above MARK is written by hand, and is kept.
"""

import ast
import inspect
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import typer
from pydantic import BaseModel

from autoscaler import cli
from autoscaler.api.access import Viewer
from autoscaler.api.app import create_app
from autoscaler.api.metrics import render_metrics
from autoscaler.config import fields, schema
from autoscaler.config.demand_file import GangEntry
from autoscaler.config.software import Mirrors
from autoscaler.control.journal import log
from autoscaler.control.ports.engine import EngineContext
from autoscaler.control.ports.provider import Head
from autoscaler.engines.dask.settings import TlsFiles
from autoscaler.model.values import format_duration
from autoscaler.service.plugins import BUILT_IN, create_engine, find_plugin, read_config
from autoscaler.sim.replay import Replay
from autoscaler.sim.workload import Workload

ROOT = Path(__file__).parents[1]
COMMAND = "python -m tools.reference"
MARK = f"<!-- `{COMMAND}` writes the rest of this page from the code. Edit the descriptions there. -->"

# The heading of each mapping's table.
HEADINGS = {
    schema.ConfigFile: "The cluster",
    schema.TypeEntry: "A type",
    schema.HeadEntry: "The head",
    schema.ApiEntry: "The API",
    schema.ConsolidationEntry: "Consolidation",
    Mirrors: "Mirrors",
    fields.BundleEntry: "Bundles",
    TlsFiles: "TLS files",
    fields.DemandEntry: "Demand",
    GangEntry: "Gangs",
}
DURATION = "[duration](formats.md#durations)"
# By the first of an annotation, a key's name and a Python type that is listed.
KINDS = {
    **dict.fromkeys((fields.Duration, fields.PositiveDuration, "walltime"), DURATION),
    **dict.fromkeys((fields.Amounts, "resources", "max_resources"), "[resources](formats.md#amounts)"),
    **dict.fromkeys(("memory", "memory_unit"), "[size](formats.md#amounts)"),
    schema.IdleTimeout: f"{DURATION} or `auto`",
    fields.Price: "[price](formats.md#prices)",
    fields.LabelSelector: "[selector](formats.md#label-selectors)",
    schema.PluginEntry: "name or mapping",
    "market": "text",
    bool: "true or false",
    int: "whole number",
    float: "number",
    str: "text",
}
# Each public module, with the classes that its functions return and that it does not export.
MODULES = {
    "autoscaler": {"Nodes": "autoscaler.client.capacity", "Offer": "autoscaler.client.capacity"},
    "autoscaler.dask": {},
    "autoscaler.tune": {},
    "autoscaler.plugin": {},
}


class Undescribed(Exception):
    pass


def described(text, what):
    if not (text or "").strip():
        raise Undescribed(f"{what} has no description; write one in the code, and run `{COMMAND}`")
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n"))


def table(headers, rows):
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in (headers, *rows)]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|---" * len(headers) + "|", *lines[1:]])


def quoted(words, between=", "):
    return between.join(f"`{word}`" for word in words)


def config_page():
    on_http_page = (fields.DemandEntry, GangEntry, TlsFiles)
    sections = {model: heading for model, heading in HEADINGS.items() if model not in on_http_page}
    for role, names in BUILT_IN.items():
        sections |= {find_plugin(role, name).Settings: f"{role.capitalize()} `{name}`" for name in names}
    for model, heading in (*sections.items(), (TlsFiles, HEADINGS[TlsFiles])):
        yield from (f"## {heading}", described(model.__doc__, heading), keys_table(model))


def keys_table(model):
    hints, rows = typing.get_type_hints(model, include_extras=True), []
    for key, field in model.model_fields.items():
        meaning, _, default = described(field.description, f"the key {model.__name__}.{key}").partition(" Default: ")
        if aliases := [alias for alias, name in getattr(model, "ALIASES", {}).items() if name == key]:
            meaning += f" Also spelled {quoted(aliases)}."
        kind = kind_of(hints[key], key)
        rows.append((f"`{key}`", kind, default.removesuffix(".") or default_of(field, kind), meaning))
    return table(("Key", "Type", "Default", "Meaning"), rows)


def kind_of(hint, key=""):
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if known := next((kind for each in (hint, key) for name, kind in KINDS.items() if name == each), None):
        return known
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return kind_of(inner[0])
    if origin is typing.Literal or (inspect.isclass(hint) and issubclass(hint, str)):
        return quoted(inner or hint, " or ")
    if origin in (list, tuple):
        return re.sub(r"\b(mapping|selector)\b(?![-#s])", r"\1s", f"list of {kind_of(inner[0])}")
    if origin in (dict, Mapping):
        return f"mapping of names to {kind_of(inner[1])}" if inner[1] in list(HEADINGS) else "mapping"
    in_a_sentence = re.sub(r"^[A-Z](?![A-Z])", lambda first: first[0].lower(), HEADINGS[hint])
    return f"[{in_a_sentence}](#{HEADINGS[hint].lower().replace(' ', '-')})"


def default_of(field, kind):
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int | float):
        return f"`{format_duration(value) if kind == DURATION else value}`"
    return "none" if field.default_factory or not value else quoted([value] if isinstance(value, str) else value)


def commands_page():
    commands = typer.main.get_command(cli.app).commands
    helps = {name: described(command.help, f"the command {name}") for name, command in commands.items()}
    yield "## All commands"
    yield table(("Command", "What it does"), [(f"[`{n}`](#{n})", text.split("\n")[0]) for n, text in helps.items()])
    for name, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = [each.metavar if each.required else f"[{each.metavar}]" for each in arguments]
        usage[:0] = ["[OPTIONS]"] * (len(arguments) < len(command.params))
        usage += ["[LUIGI'S ARGUMENTS]"] * bool(command.context_settings.get("allow_extra_args"))
        yield from (f"## `{name}`", f"```text\n{' '.join(['autoscaler', name, *usage])}\n```", helps[name])
        if command.params:
            yield table(("Argument", "Default", "Meaning"), [option_row(name, each) for each in command.params])


def option_row(command, option):
    meaning, _, default = described(option.help, f"{option.opts[0]} of {command}").partition(" [default: ")
    if option.default is not None and option.default is not False and not option.required:
        default = default or f"`{option.default}`"
    if option.param_type_name == "argument":
        names = [option.metavar]
    else:
        value = "" if option.is_flag else option.metavar or "VALUE"
        names = [f"{flag} {value}".strip() for flag in option.opts]
    return quoted(names), "required" if option.required else default.removesuffix("]"), meaning


def python_page():
    """Reads the source and imports nothing, so that the page does not depend on what is installed."""
    for module, unexported in MODULES.items():
        tree = parsed(module)
        homes = {
            name.name: node.module for node in tree.body if isinstance(node, ast.ImportFrom) for name in node.names
        }
        (exported,) = (node.value for node in tree.body if ast.unparse(node).startswith("__all__ ="))
        homes = {name: homes[name] for name in ast.literal_eval(exported)} | unexported
        yield from (f"## `{module}`", described(ast.get_docstring(tree), module))
        for name in sorted(homes, key=lambda name: name[0].isupper()):
            (node,) = (each for each in parsed(homes[name]).body if getattr(each, "name", "") == name)
            yield from (f"### `{name}`", f"```text\n{declaration(node, homes[name])}\n```")
            yield described(ast.get_docstring(node), f"{module}.{name}")
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and method.name[0] != "_" and (doc := ast.get_docstring(method)):
                    yield f"#### `{name}.{method.name}`"
                    yield from (f"```text\n{signature(method, method.name)}\n```", described(doc, method.name))


def source(module):
    path = ROOT / module.replace(".", "/")
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8")


def parsed(module):
    return ast.parse(source(module))


def declaration(node, module):
    """A function's signature, or a class with its constructor and with its fields and their comments."""
    if isinstance(node, ast.FunctionDef):
        return signature(node, node.name)
    bases, lines = ", ".join(map(ast.unparse, node.bases)), source(module).splitlines()
    shown = [f"class {node.name}({bases})" if bases else f"class {node.name}"]
    for each in node.body:
        if isinstance(each, ast.AnnAssign | ast.Assign) and not ast.unparse(each).startswith(("_", "model_config")):
            first = each.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            shown += lines[first : each.end_lineno]
        elif getattr(each, "name", "") == "__init__" and node.name not in ("Capacity", "ResourceRequest"):
            shown += ["", signature(each, node.name).removesuffix(" -> None")]
    return "\n".join(shown)


def signature(node, name):
    result = ast.unparse(node.returns).strip("'")
    decorators = list(map(ast.unparse, node.decorator_list))
    if {"property", "cached_property"} & set(decorators):
        return f"{name}: {result}"
    text = ast.unparse(node.args).replace("_UNSET", "...").replace("DEFAULT_REQUEST", "'default'").replace("=", " = ")
    parts = [part for part in re.split(r", (?![^\[]*\])", text) if part not in ("self", "cls", "**unknown: Never")]
    listed = ", ".join(parts) if len(text) < 80 else "".join(f"\n    {part}," for part in parts) + "\n"
    return "".join(f"@{each}\n" for each in decorators) + f"{name}({listed}) -> {result}"


def sample_loop():
    """A loop with all that a route or a metric depends on: the push engine, a node, a head and limits."""
    limits = {"max_workers": 1, "max_hourly_cost": 1, "max_resources": {"CPU": 1}}
    catalogue = {"a": {"resources": {"CPU": 1}, "min_workers": 1}}
    config = read_config({**limits, "engine": "push", "available_instance_types": catalogue})
    loop = Replay(config, Workload(())).loop
    log.disabled, was_disabled = True, log.disabled
    loop.tick()
    log.disabled = was_disabled
    loop.engine = create_engine(EngineContext(config, ROOT))
    loop.view = replace(loop.view, head=Head("head", "a", 1.0, "running"))
    return loop


def http_page():
    guard, viewer = create_app(sample_loop(), "token"), Viewer("token")
    groups, bodies = {}, {}
    for path, operations in guard._app.openapi()["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {re.sub(r'[{](.*?)[}]', lambda found: found[1].upper(), path)}"
            meaning = described(operation.get("description"), f"the route {route}")
            if query := [query_text(each) for each in operation.get("parameters", ()) if each["in"] == "query"]:
                meaning += f" Query: {', '.join(query)}."
            for name in re.findall(r"schemas/(\w+)", str(operation.get("requestBody"))):
                bodies.setdefault(name, []).append(route)
            is_readable = viewer.admits(method.upper(), path, viewer.token)
            token = "none" if operation.get("security") == [] else "read-only" if is_readable else "full"
            groups.setdefault(operation["tags"][0], []).append((f"`{route}`", token, meaning))
    for tag, rows in groups.items():
        yield from (f"## {tag.capitalize()}", table(("Route", "Token", "What it does"), rows))
    yield "## Bodies"
    models = {model.__name__: model for model in subclasses(fields.Section)}
    for name, routes in bodies.items():
        yield from (f"### {quoted(routes, ' and ')}", keys_table(models[name]))
    for model in (fields.BundleEntry, fields.DemandEntry, GangEntry):
        yield from (f"### {HEADINGS[model]}", described(model.__doc__, model.__name__), keys_table(model))


def query_text(parameter):
    default = parameter["schema"].get("default")
    note = " (required)" if parameter["required"] else "" if default in (None, "") else f" (default {default})"
    return f"`{parameter['name']}`{note}"


def subclasses(model: type[BaseModel]):
    return [each for child in model.__subclasses__() for each in (child, *subclasses(child))]


def metrics_page():
    text, rows = render_metrics(sample_loop()).decode(), []
    for name, meaning, kind in re.findall(r"(?m)^# HELP (\S+) ?(.*)\n# TYPE \S+ (\w+)", text):
        labels = dict.fromkeys(re.findall(r'(\w+)="', "".join(re.findall(rf"(?m)^{name}[{{].*", text))))
        rows.append((f"`{name}`", kind, quoted(labels), described(meaning, f"the metric {name}")))
    yield table(("Metric", "Type", "Labels", "Meaning"), rows)


PAGES = {
    ROOT / "docs/reference" / f"{page.__name__.removesuffix('_page')}.md": page
    for page in (config_page, commands_page, python_page, http_page, metrics_page)
}


def page_text(path):
    by_hand = path.read_text(encoding="utf-8").partition(MARK)[0]
    return "\n\n".join([by_hand.rstrip(), MARK, *PAGES[path]()]) + "\n"


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(page_text(path), encoding="utf-8")
