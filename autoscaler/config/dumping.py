"""Writes plain data as a config file that reads back unchanged."""

import json
import math

import yaml


class _Dumper(yaml.SafeDumper):
    """Quotes all text. PyYAML would leave `1e9` bare, which is text to it and a number to our reader."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"'))


def as_yaml(data: object) -> str:
    # By way of JSON, as PyYAML refuses the subclasses that hold line numbers.
    return yaml.dump(json.loads(json.dumps(data)), Dumper=_Dumper, sort_keys=False, width=math.inf)
