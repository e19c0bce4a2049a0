"""`init --from`: converts a dask-jobqueue file to a config that submits the same jobs."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from autoscaler.cli.jobqueue.job import node_config
from autoscaler.cli.jobqueue.section import Section
from autoscaler.cli.jobqueue.worker import Worker
from autoscaler.config.document import Document, parse_document
from autoscaler.config.load import is_jobqueue_file
from autoscaler.config.text import read_text
from autoscaler.model.errors import BadInput
from autoscaler.model.values import parse_name
from autoscaler.providers import slurm
from autoscaler.service.plugins import read_config

QUEUES = ("slurm", "sge")
_OTHER_QUEUES = ("pbs", "lsf", "moab", "oar", "htcondor", "local")
_OWN_KEYS = {"slurm": {"account", "job-cpu", "job-mem"}, "sge": {"resource-spec"}}
_HEADING = """\
# Use it with `from autoscaler.dask import HeterogeneousCluster`, and check it with `autoscaler validate`.
# Until `scale` or `adapt` is called, the cluster follows the load, with no limit but this one:
# max_workers: 100           # the most jobs, all types together
"""


@dataclass(frozen=True)
class Conversion:
    text: str
    notes: tuple[str, ...]  # one for each key that is not carried over, or not as it stands


def convert(path: Path, provider: str | None, name: str | None) -> Conversion:
    notes: list[str] = []
    document = parse_document(read_text(path), str(path), notes)
    notes = [f"{each}; as in Dask, the last one is used" for each in notes]
    if not is_jobqueue_file(document.data) or not isinstance(document.data["jobqueue"], dict):
        raise BadInput(f"{path}: expected `jobqueue:` with a section such as `slurm:`, that is not commented out")
    for key in (key for key in document.data if key != "jobqueue"):
        notes.append(document.located("is not carried over: it is Dask's own, so keep it where Dask reads it", (key,)))
    provider, sections = _chosen(document, provider, notes)
    shared: dict[tuple[str, ...], tuple[Any, str]] = {}
    types = {each.type_name: _type(each, provider, shared) for each in sections}
    data: dict[str, Any] = {"cluster_name": name} if name else {}
    data |= {"provider": {"type": provider}, "engine": {"type": "dask"}, "available_instance_types": types}
    for (*parents, key), (value, _) in shared.items():
        place = data
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = value
    data["engine"].setdefault("interface", "auto")
    try:
        read_config(data)
    except BadInput as error:
        raise BadInput(f"{path}: would give an invalid {error}") from None
    notes.sort(key=lambda note: int(note.removeprefix(f"{path}:").partition(":")[0]))
    comments = "".join(f"# {' '.join(filter(str.isprintable, note.split()))}\n" for note in notes)
    return Conversion(f"{_HEADING}\n{_as_yaml(data)}{comments and chr(10)}{comments}", tuple(notes))


def _chosen(document: Document, provider: str | None, notes: list[str]) -> tuple[str, list[Section]]:
    """A section with a name of the user's own, for `config_name=`, becomes a further type."""
    sections = [Section(document, name, notes) for name in document.data["jobqueue"]]
    used = [each for each in sections if each.is_used]
    usable = [each for each in used if each.name not in _OTHER_QUEUES]
    if not usable:
        found = f"sets up only {', '.join(each.name for each in used)}" if used else "sets nothing but defaults"
        raise BadInput(document.located(f"{found}; the providers for queues are slurm and sge", ("jobqueue",)))
    if provider is None:
        if len(queues := {_queue_of(each) for each in usable} - {None}) != 1:
            raise BadInput(document.located("say which queue is meant, with --provider slurm or sge", ("jobqueue",)))
        provider = str(queues.pop())
    chosen = [each for each in usable if _queue_of(each) in (provider, None)]
    if not chosen:
        raise BadInput(document.located(f"has no section for {provider}", ("jobqueue",)))
    for each in (each for each in used if each not in chosen):
        notes.append(document.located(f"is not carried over: this config is for {provider}", ("jobqueue", each.name)))
    for each in chosen:
        if each.name == provider and "default" not in document.data["jobqueue"]:
            each.type_name = "default"
    return provider, sorted(chosen, key=lambda each: each.name != provider)


def _queue_of(section: Section) -> str | None:
    if section.name in QUEUES:
        return section.name
    return next((queue for queue, keys in _OWN_KEYS.items() if any(map(section.has, keys))), None)


def _type(section: Section, provider: str, shared: dict[tuple[str, ...], tuple[Any, str]]) -> dict[str, Any]:
    """`shared` gathers the settings that hold for every type, each with the section that gave it."""
    section.checked(None, parse_name, section.type_name)
    worker = Worker(section)
    job = node_config(section, provider, worker.directives)
    for at, (value, key) in worker.settings.items():
        first, giver = shared.setdefault(at, (value, section.name))
        if first != value:
            section.drop(key, f"{'.'.join(at)} applies to every type, and has its value from {giver}")
    section.name_the_rest()
    resources = worker.resources
    if provider == "slurm" and not any(name.lower() == "gpu" for name in resources):
        resources |= {"GPU": count} if (count := slurm.Spec.model_validate(job).gpus) else {}
    entry = {"resources": resources, "processes": worker.processes, "setup_commands": worker.setup_commands}
    return {key: value for key, value in {**entry, "node_config": job}.items() if value}


class _Dumper(yaml.SafeDumper):
    """Leaves bare only text that every reader of YAML takes for text."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]*|[0-9.]+ ?[kKMGT]i?B", text, re.ASCII)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else "|" if "\n" in text else "'")


_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
_Dumper.add_multi_representer(list, _Dumper.represent_list)


def _as_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=math.inf, allow_unicode=True)
