"""`validate`."""

import sys

from autoscaler.cli.options import ConfigPath, Online
from autoscaler.model.errors import BadInput


def validate(config: ConfigPath, online: Online = False) -> None:
    """Check a config. It asks nothing of the provider without --online."""
    from autoscaler.service.offline import provider_context, resolve_types
    from autoscaler.service.plugins import create_provider, read_config

    loaded = read_config(config)
    if online and (problems := create_provider(provider_context(loaded)).diagnose(loaded)):
        raise BadInput("\n".join(problems))
    resolved = resolve_types(loaded, online)
    for warning in (*loaded.warnings, *resolved.warnings, *(f"`run` will refuse: {why}" for why in loaded.obstacles)):
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{config} is valid: {len(resolved.types)} instance types")
