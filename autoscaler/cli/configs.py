"""`init`, `validate`, `types` and `schema`: the commands that work on a config."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from autoscaler.cli.options import AsJson, ConfigPath, Online, StateDir
from autoscaler.cli.terminal import complain, printable, show
from autoscaler.client.connection import connect
from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.model.values import plural


def init(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write, or - to print the config.")] = Path(
        "autoscaler.yaml"
    ),
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where nodes come from: local, aws, slurm or sge.  [default: local]"),
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What runs tasks: none, dask, ray, luigi or push.  [default: none]"),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="NAME", help="The cluster's name.  [default: my-cluster]")] = None,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Convert this jobqueue.yaml of dask-jobqueue.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file if it exists.")] = False,
) -> None:
    """Write a short, commented config to start from.

    On a terminal it asks for a provider or an engine that you leave out.
    """
    from autoscaler.cli.starter import ENGINES, PROVIDERS, starter_config

    is_printed = str(path) == "-"
    path = path / "autoscaler.yaml" if path.is_dir() else path
    in_the_way = BadInput(f"{path} exists already; choose another name, or overwrite it with --force")
    if path.exists() and not (force or is_printed):
        raise in_the_way
    if source:
        if not is_printed and path.exists() and source.exists() and path.samefile(source):
            raise BadInput(f"{path} is the file that is read; choose another name")
        text, start = _from_jobqueue(source, provider, engine, name), f"HeterogeneousCluster({str(path)!r})"
    else:
        provider = _chosen("provider", provider, [*PROVIDERS])
        is_in_project = not Path.home().resolve().is_relative_to(path.parent.resolve())
        name = "my-cluster" if name is None else name
        text = starter_config(provider, _chosen("engine", engine, [*ENGINES]), name, is_in_project)
        start = f"autoscaler {'run' if PROVIDERS[provider].loop_host else 'up'} {path}"
    if is_printed:
        print(text, end="")
        return
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise in_the_way from None
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None
    print(printable(f"wrote {path}; edit it, check it with `autoscaler validate {path}`, then `{start}`"))


def _from_jobqueue(source: Path, provider: str | None, engine: str | None, name: str | None) -> str:
    from autoscaler.cli.jobqueue import QUEUES, convert
    from autoscaler.cli.starter import checked_name

    _chosen("engine", engine or "dask", ["dask"])
    queue = provider and _chosen("provider", provider, [*QUEUES])
    converted = convert(source.expanduser(), queue or None, None if name is None else checked_name(name))
    for note in converted.notes:
        complain("warning", note)
    return converted.text


def _chosen(role: str, given: str | None, choices: list[str]) -> str:
    if given is None:
        is_asked = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
        given = typer.prompt(f"Which {role} ({', '.join(choices)})", choices[0]) if is_asked else choices[0]
    if (choice := given.strip().lower()) not in choices:
        raise BadInput(
            f"--{role}: expected one of {', '.join(choices)}, got {shown(given)}{did_you_mean(given, choices)}"
        )
    return choice


def validate(
    config: ConfigPath,
    online: Annotated[
        bool,
        typer.Option(
            "--online",
            help="Also ask the provider for everything that would make a launch fail, and warn about a head "
            "that does not answer or a subnet with no route out.",
        ),
    ] = False,
) -> None:
    """Check a config for mistakes.

    It exits with 2 if `run` would refuse the config, or if files that the config names are missing. It says when a
    config is valid only for `up`, or only for `plan` and `simulate`. It warns about an unsupported engine version,
    `latest` images and AWS keys in commands.
    """
    from autoscaler.api.access import exposure_warning
    from autoscaler.service.plugins import read_config
    from autoscaler.service.review import review

    loaded = read_config(config)
    found, api = review(loaded, online), loaded.settings.api
    for warning in dict.fromkeys((*found.warnings, exposure_warning(api.host, has_tls=bool(api.tls_cert)))):
        if warning and warning not in found.problems:
            complain("warning", warning)
    if found.problems:
        listed = "".join(f"\n  - {problem}" for problem in found.problems)
        raise BadInput(f"{config} has {plural(len(found.problems), 'problem')}:{listed}")
    use, note = "", ""
    if found.is_for_up:
        use, note = " for `autoscaler up`", "; `run` by itself would need engine.address"
    elif loaded.provider is None:
        use, note = " for `plan` and `simulate`", "; `run` would need a provider"
    print(printable(f"{config} is valid{use}: {plural(found.type_count, 'instance type')}{note}"))


def types(
    config: Annotated[
        Path | None, typer.Argument(metavar="CONFIG", help="A config file. Without it, the running loop is asked.")
    ] = None,
    as_json: AsJson = False,
    online: Online = False,
    state_dir: StateDir = None,
) -> None:
    """List the instance types, with their sizes and prices.

    It names the source of each size and price: `config`; `price_file`; `provider` (looked up, with --online or on an
    earlier run); `measured` (a node joined with another size, which the ledger remembers); or `estimate` (a price from
    the size alone, marked ~).
    """
    from autoscaler.cli.catalogue import catalogue_text, described_types

    if config is None and (online or state_dir):
        raise BadInput("--online and --state-dir go with a CONFIG")
    described = described_types(config, online, state_dir) if config else connect().call("GET", "/v1/types")
    if as_json:
        print(json.dumps(described))
    else:
        show(*catalogue_text(described))


def schema() -> None:
    """Print the config's JSON Schema, for editors.

    The schema has the keys of the built-in providers and engines. It does not look into `node_config`, and checks
    little of a Ray cluster file, so run `validate` too.
    """
    from autoscaler.cli.json_schema import config_schema

    print(json.dumps(config_schema(), indent=2))
