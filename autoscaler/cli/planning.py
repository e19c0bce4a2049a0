"""The `plan` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from autoscaler.cli.options import AsJson, ConfigPath, Online
from autoscaler.cli.terminal import complain


def plan(
    config: ConfigPath,
    demand: Annotated[Path, typer.Argument(metavar="DEMAND", help="A YAML or JSON file of demand and existing nodes.")],
    as_json: AsJson = False,
    online: Online = False,
) -> None:
    """Show what the loop would do for a demand file.

    It makes one decision, and changes nothing. A plan with demand that cannot be placed still exits with 0.
    """
    from autoscaler.service.offline import resolve_types
    from autoscaler.service.one_plan import decide_once
    from autoscaler.service.plugins import read_config

    loaded = read_config(config)
    resolved = resolve_types(loaded, online)
    decision = decide_once(loaded, resolved.types, demand, unknown_sizes=() if online else tuple(resolved.unusable))
    for warning in (*loaded.warnings, *resolved.warnings):
        complain("warning", warning)
    print(json.dumps(decision.plain()) if as_json else decision.text())
