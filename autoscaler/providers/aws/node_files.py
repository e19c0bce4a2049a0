"""The files of node/ as they are sent to instances: without comments and annotations, since user data is small."""

import functools
import re
from importlib.resources import files

from autoscaler.model.minify import shortened

_MAIN = "import importlib, sys\nimportlib.import_module('node.' + sys.argv[1]).main(*sys.argv[2:])"


def shipped(*names: str) -> dict[str, str]:
    """By their paths in the node's folder."""
    return dict(map(_shipped, names))


@functools.cache
def _shipped(name: str) -> tuple[str, str]:
    if name == "__main__.py":
        return "tools/__main__.py", _MAIN
    text = files(__package__).joinpath("node", name).read_text(encoding="utf-8")
    if name.endswith(".sh"):
        return name, re.sub(r"(?m)^ *# .*\n|^\n", "", text)
    return f"tools/node/{name}", shortened(text)
