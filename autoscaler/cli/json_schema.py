"""The config's JSON Schema, generated from the classes that check it."""

from importlib.metadata import entry_points
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from autoscaler.config.schema import ConfigFile
from autoscaler.service.plugins import BUILT_IN, find_plugin

Json = dict[str, Any]

_IS_RAY_DIALECT = {"anyOf": [{"required": ["available_node_types"]}, {"required": ["head_node_type"]}]}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> Json:
    plugins = {(role, name): find_plugin(role, name).Settings for role, names in BUILT_IN.items() for name in names}
    models = [(model, "validation") for model in (ConfigFile, *plugins.values())]
    references, generated = models_json_schema(models, schema_generator=_Generator)  # type: ignore[arg-type]
    definitions: dict[str, Json] = generated["$defs"]
    for definition in definitions.values():
        _allow_empty_keys(definition)
    for model in plugins.values():
        keys = definitions[_key(references[model, "validation"])].setdefault("properties", {})
        keys.update({alias: keys[key] for alias, key in getattr(model, "ALIASES", {}).items() if key in keys})
    root = definitions.pop("ConfigFile")
    del definitions["PluginEntry"]
    own_dialect: Json = {"required": root["required"], "propertyNames": {"enum": list(root["properties"])}}
    own_dialect["properties"] = {}
    for role, names in BUILT_IN.items():
        settings = {name: definitions[_key(references[plugins[role, name], "validation"])] for name in names}
        root["properties"][role] = {
            "description": root["properties"][role]["description"],
            **_plugin_entry(role, names),
        }
        own_dialect["properties"][role] = {"allOf": [_if_chosen(name, each) for name, each in settings.items()]}
    for model in set(plugins.values()):
        del definitions[_key(references[model, "validation"])]
    return {
        "$schema": _Generator.schema_dialect,
        "title": "autoscaler config",
        "type": "object",
        "properties": root["properties"],
        # Ray's own cluster files have many more keys, which `autoscaler validate` checks.
        "if": _IS_RAY_DIALECT,
        "else": own_dialect,
        "$defs": definitions,
    }


def _key(reference: Json) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _allow_empty_keys(definition: Json) -> None:
    """A key with nothing after it is the same as one left out."""
    if "properties" not in definition:
        return
    definition["type"] = ["object", "null"]
    for name, field in definition["properties"].items():
        if name in definition.get("required", ()):
            continue
        notes = {key: field.pop(key) for key in ("description", "default") if key in field}
        choices = field["anyOf"] if list(field) == ["anyOf"] else [field]
        if {"type": "null"} not in choices:
            choices.append({"type": "null"})
        definition["properties"][name] = {"anyOf": choices, **notes}


def _plugin_entry(role: str, names: tuple[str, ...]) -> Json:
    known = {"enum": [*names, *sorted(entry_points(group=f"autoscaler.{role}s").names), "none"]}
    return {
        "anyOf": [{"type": "object", "properties": {"type": known}, "required": ["type"]}, known, {"type": "null"}],
    }


def _if_chosen(name: str, settings: Json) -> Json:
    return {
        "if": {"type": "object", "properties": {"type": {"const": name}}, "required": ["type"]},
        "then": {**settings, "title": name, "properties": {"type": {}, **settings["properties"]}},
    }
